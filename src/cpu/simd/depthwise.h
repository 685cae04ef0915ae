/* depthwise.h: depthwise convolution, and that with groups which divide a vector. Lanes are
 * channels. A strip of outputs stays in registers while a line of input slides past a row of the
 * filter, so each input is loaded once for all the taps that use it. With groups, that is done once
 * for each of a group's channels, which a permutation hands to all lanes of the group. */
#pragma once

#include "cpu/simd/map.h"

enum { STRIP = 7 /* outputs */, MOST_TAPS = 7 };

/* What a variant of the kernel is unrolled for. With taps = 1 it suits any filter, a tap at a
 * time. */
typedef struct {
    int taps, stride; /* stride counts steps */
    bool grouped;
} strip_shape;

/* Bit j is set if column left + j * step is in the image. */
INLINE unsigned columns_inside(int64_t left, int64_t step, int64_t width, const int count)
{
    unsigned bits = 0;
    if (left >= 0 && left + (count - 1) * step < width)
        return ~bits;
    for (int j = 0; j < count; j++)
        bits |= (unsigned)(left + j * step >= 0 && left + j * step < width) << j;
    return bits;
}

/* The offset counts from the image, and so may lie outside it where `inside` has no bit. */
INLINE void accumulate_row(vec sums[STRIP], const float *image, int64_t offset, int64_t step,
                           unsigned inside, lane_mask lanes, ivec source, const float *weights,
                           const strip_shape shape)
{
    vec w[MOST_TAPS];
    /* Without this, the compiler hoists the test of each bit out of the loops, and spills them. */
    __asm__ volatile("" : "+r"(inside));
    UNROLL
    for (int s = 0; s < shape.taps; s++)
        w[s] = load(weights + (int64_t)s * LANES);
    UNROLL
    for (int j = 0; j < (STRIP - 1) * shape.stride + shape.taps; j++, offset += step) {
        OPAQUE(offset);
        if (__builtin_expect(!(inside & 1U << j), false))
            continue;
        vec x = load_masked(image + offset, lanes);
        if (shape.grouped)
            x = permute(x, source);
        UNROLL
        for (int s = 0; s < shape.taps; s++)
            if (j >= s && (j - s) % shape.stride == 0 && (j - s) / shape.stride < STRIP)
                sums[(j - s) / shape.stride] = mul_add(x, w[s], sums[(j - s) / shape.stride]);
    }
}

/* The hardware prefetcher misses a strip's strides. Prefetching past the image is harmless. */
INLINE void prefetch_below(const cvd_cpu_depthwise_args *job, int64_t first, int64_t c)
{
    const int64_t line = job->top + (int64_t)(job->r - 1) * job->dilation_h + 1;
    const int64_t count = (int64_t)STRIP * job->stride * job->fresh_lines;
    const float *x =
        job->image + (line * job->width + first * job->stride * job->fresh_lines) * job->pitch + c;
    for (int64_t i = 0; i < count; i++)
        __builtin_prefetch(x + i * job->pitch, 0, 2);
    for (int64_t i = 0; i < STRIP; i++)
        __builtin_prefetch(job->out.y + (job->outputs + first + i) * job->out.y_pitch + c, 1, 2);
}

INLINE void depthwise_line(const cvd_cpu_depthwise_args *args, const strip_shape shape)
{
    const cvd_cpu_depthwise_args job = *args;
    const int group = shape.grouped ? job.group : 1, taps = shape.taps > 1 ? shape.taps : job.s;
    const int reach = (STRIP - 1) * shape.stride + shape.taps;
    const int64_t step = shape.taps > 1 ? 1 : job.stride;
    int first_r = 0, end_r = job.r;
    while (first_r < end_r && job.top + (int64_t)first_r * job.dilation_h < 0)
        first_r++;
    while (first_r < end_r && job.top + (int64_t)(end_r - 1) * job.dilation_h >= job.height)
        end_r--;

    for (int64_t first = 0; first < job.outputs; first += STRIP) {
        const int64_t count = job.outputs - first < STRIP ? job.outputs - first : STRIP;
        const int64_t left = job.left + first * job.stride;
        const unsigned inside = columns_inside(left, step, job.width, reach);
        for (int64_t c = 0; c < job.channels; c += LANES) {
            const lane_mask lanes = mask_for(job.channels - c);
            const float *weights =
                job.weights + (c * job.r + first_r * (int64_t)LANES) * group * taps;
            if (job.fresh_lines && c % LINE_FLOATS == 0)
                prefetch_below(&job, first, c);
            vec sums[STRIP];
            UNROLL
            for (int i = 0; i < STRIP; i++)
                sums[i] = load(job.bias + c);
            for (int r = first_r; r < end_r; r++) {
                const int64_t line = (job.top + (int64_t)r * job.dilation_h) * job.width;
                for (int member = 0; member < group; member++) {
                    const ivec source = (lane_numbers() & -group) + member;
                    for (int s = 0; s < taps;
                         s += shape.taps, weights += (int64_t)shape.taps * LANES) {
                        const int64_t column = left + (int64_t)s * job.dilation_w;
                        accumulate_row(sums, job.image + c, (line + column) * job.pitch,
                                       step * job.pitch,
                                       s ? columns_inside(column, step, job.width, reach) : inside,
                                       lanes, source, weights, shape);
                    }
                }
            }
            cvd_cpu_epilogue out = cvd_cpu_epilogue_at(&job.out, first, c);
            UNROLL
            for (int i = 0; i < STRIP; i++, next_row(&out))
                if (__builtin_expect(i < count, true))
                    finish_sum(&out, 0, sums[i], lanes);
        }
    }
    apply_activation(&job.out, 0, job.outputs, job.channels);
}

/* VARIANT(taps, stride, grouped). The last of each kind takes any filter. */
/* clang-format off */
#define VARIANTS(VARIANT)                                                                                \
    VARIANT(3, 1, 0) VARIANT(3, 2, 0) VARIANT(5, 1, 0) VARIANT(5, 2, 0) VARIANT(7, 1, 0) VARIANT(1, 1, 0)            \
    VARIANT(3, 1, 1) VARIANT(3, 2, 1) VARIANT(1, 1, 1)
/* clang-format on */

#define DEFINE_VARIANT(taps, stride, grouped)                                                      \
    static __attribute__((noinline)) void depthwise_##taps##stride##grouped(                       \
        const cvd_cpu_depthwise_args *job)                                                         \
    {                                                                                              \
        depthwise_line(job, (strip_shape){taps, stride, grouped});                                 \
    }
#define LIST_VARIANT(taps, stride, grouped)                                                        \
    {{taps, stride, grouped}, depthwise_##taps##stride##grouped},

VARIANTS(DEFINE_VARIANT)
static const struct {
    strip_shape shape;
    void (*run)(const cvd_cpu_depthwise_args *job);
} variants[] = {VARIANTS(LIST_VARIANT)};

static bool shape_suits(strip_shape shape, const cvd_cpu_depthwise_args *job)
{
    return shape.grouped == (job->group > 1) &&
           (shape.taps == 1 ||
            (shape.taps == job->s && shape.stride == job->stride && job->dilation_w == 1));
}

static void depthwise(const cvd_cpu_depthwise_args *job)
{
    size_t i = 0;
    while (!shape_suits(variants[i].shape, job))
        i++;
    variants[i].run(job);
}
