/* winograd.h: the transforms of Winograd's filtering for one tile. Lanes are channels.
 * Along an axis, a point's input is the data's product with the polynomial whose roots are all the
 * other points, and output i is the sum of the points' products times their i-th powers. Opposite
 * points share their even and odd terms. */
#pragma once

#include "cpu/simd/map.h"

enum { MOST_POINTS = CVD_MAX_TILE_SIDE + 2 };

/* The product of d[0], d[2], ... with the polynomial in x^2 whose roots are all pairs but one. Its
 * coefficients are constants once this is inlined. */
INLINE vec other_roots(const vec *d, const int outputs, const int left_out)
{
    float coefficients[MOST_POINTS / 2] = {1}; /* the highest power's first */
    int degree = 0;
    UNROLL
    for (int pair = 0; pair < outputs / 2; pair++) {
        const float point = cvd_tile_point(outputs, pair);
        degree += pair != left_out;
        UNROLL
        for (int i = MOST_POINTS / 2 - 1; i > 0; i--)
            if (pair != left_out)
                coefficients[i] -= point * point * coefficients[i - 1];
    }
    vec sum = d[2L * degree];
    UNROLL
    for (int i = 1; i < MOST_POINTS / 2; i++)
        if (i <= degree)
            sum = mul_add(splat(coefficients[i]), d[2L * (degree - i)], sum);
    return sum;
}

INLINE void axis_to_points(const vec *d, vec *points, const int outputs)
{
    points[0] = other_roots(d, outputs, -1);
    points[outputs + 1] = other_roots(d + 1, outputs, -1);
    UNROLL
    for (int pair = 0; pair < outputs / 2; pair++) {
        const vec even = other_roots(d + 2, outputs, pair), odd = other_roots(d + 1, outputs, pair);
        const vec point = splat(cvd_tile_point(outputs, pair));
        points[2 * pair + 1] = mul_add(point, odd, even);
        points[2 * pair + 2] = mul_add(-point, odd, even);
    }
}

INLINE void axis_from_points(const vec *points, vec *y, const int outputs)
{
    UNROLL
    for (int pair = 0; pair < outputs / 2; pair++) {
        const vec plus = points[2 * pair + 1], minus = points[2 * pair + 2];
        float power = 1;
        UNROLL
        for (int i = 0; i < outputs; i++) {
            const vec term = i % 2 ? plus - minus : plus + minus;
            if (pair > 0)
                y[i] = mul_add(splat(power), term, y[i]);
            else if (i == 0 || i == outputs - 1)
                y[i] = mul_add(splat(power), term, points[i ? outputs + 1 : 0]);
            else
                y[i] = power * term;
            power *= cvd_tile_point(outputs, pair);
        }
    }
}

INLINE void tile_to_points(const float *const *pixels, int64_t channels, float *to,
                           int64_t point_stride, const int height, const int width)
{
    for (int64_t c = 0; c < channels; c += LANES) {
        const lane_mask lanes = mask_for(channels - c);
        vec halfway[MOST_POINTS][MOST_POINTS], d[MOST_POINTS], points[MOST_POINTS];
        for (int column = 0; column < width + 2; column++) {
            UNROLL
            for (int row = 0; row < height + 2; row++)
                d[row] = load_masked(pixels[row * (width + 2) + column] + c, lanes);
            axis_to_points(d, points, height);
            UNROLL
            for (int row = 0; row < height + 2; row++)
                halfway[row][column] = points[row];
        }
        float *next = to + c;
        for (int row = 0; row < height + 2; row++) {
            axis_to_points(halfway[row], points, width);
            UNROLL
            for (int column = 0; column < width + 2; column++, next += point_stride) {
                OPAQUE(next);
                store(next, points[column]);
            }
        }
    }
}

INLINE void tile_from_points(const float *from, int64_t point_stride, int64_t channels,
                             const float *bias, int kept_height, int kept_width, int64_t line_rows,
                             const cvd_cpu_epilogue *epilogue, const int height, const int width)
{
    const cvd_cpu_epilogue out = *epilogue;
    for (int64_t c = 0; c < channels; c += LANES) {
        const lane_mask lanes = mask_for(channels - c);
        vec halfway[CVD_MAX_TILE_SIDE][MOST_POINTS], points[MOST_POINTS], y[CVD_MAX_TILE_SIDE];
        for (int column = 0; column < width + 2; column++) {
            UNROLL
            for (int row = 0; row < height + 2; row++)
                points[row] = load(from + (row * (width + 2) + column) * point_stride + c);
            axis_from_points(points, y, height);
            UNROLL
            for (int row = 0; row < height; row++)
                halfway[row][column] = y[row];
        }
        for (int row = 0; row < height && row < kept_height; row++) {
            axis_from_points(halfway[row], y, width);
            cvd_cpu_epilogue line = cvd_cpu_epilogue_at(&out, row * line_rows, c);
            UNROLL
            for (int column = 0; column < width; column++, next_row(&line))
                if (__builtin_expect(column < kept_width, true))
                    finish_sum(&line, 0, y[column] + load(bias + c), lanes);
        }
    }
    for (int row = 0; row < kept_height; row++)
        apply_activation(&out, row * line_rows, kept_width, channels);
}

#define FOR_SHAPE(shape, function, ...)                                                            \
    ((shape) == CVD_TILE_2X2   ? function(__VA_ARGS__, 2, 2)                                       \
     : (shape) == CVD_TILE_4X4 ? function(__VA_ARGS__, 4, 4)                                       \
                               : function(__VA_ARGS__, 4, 6))

static void winograd_input(cvd_tile_shape shape, const float *const *pixels, int64_t channels,
                           float *to, int64_t point_stride)
{
    FOR_SHAPE(shape, tile_to_points, pixels, channels, to, point_stride);
}

static void winograd_output(cvd_tile_shape shape, const float *from, int64_t point_stride,
                            int64_t channels, const float *bias, int height, int width,
                            int64_t line_rows, const cvd_cpu_epilogue *out)
{
    FOR_SHAPE(shape, tile_from_points, from, point_stride, channels, bias, height, width, line_rows,
              out);
}
