/* kernels.h: the microkernels. simd/ defines each once, and compiles it for every instruction set.
 * A kernel runs on the calling thread and touches no element outside its rows and columns. */
#pragma once

#include "cpu/runtime/host.h"
#include "graph/operation.h"

#include <stdint.h>

enum { CVD_MAX_LANES = 16, CVD_MAX_PANEL = 64 /* filters */ };

/* backend/epilogue.h tied to memory, as rows (pixels) of columns (channels). The bias is already in
 * the sums, and the kernels compute
 *     y = activation(clamp(sum + residual, least, most)) */
typedef struct {
    float *y;
    const float *residual; /* may be NULL, or y itself */
    int64_t y_pitch, residual_pitch;
    float least, most;
    cvd_function activation; /* unary, and one that cvd_function_has_kernel */
} cvd_cpu_epilogue;

static inline cvd_cpu_epilogue cvd_cpu_epilogue_at(const cvd_cpu_epilogue *epilogue, int64_t row,
                                                   int64_t column)
{
    cvd_cpu_epilogue moved = *epilogue;
    moved.y += row * epilogue->y_pitch + column;
    if (moved.residual)
        moved.residual += row * epilogue->residual_pitch + column;
    return moved;
}

/* Pixels by one panel of filters:
 *     sum[row][k] = bias[k] + the sum of x[row][piece][offset + i] * weights[piece][i][k]
 * Each sum runs in that order, so a pixel's bits do not depend on the other rows. */
typedef struct {
    int64_t rows, columns; /* columns are at most the kernels' panel */
    const float *const *x; /* a row's pieces follow each other, and rows are x_pitch apart */
    int64_t x_pitch, offset, pieces, piece_floats;
    const float *weights, *bias; /* with columns rounded up to whole vectors, and aligned to one */
    cvd_cpu_epilogue out;
    const float *upcoming; /* weights that are needed next, to be prefetched meanwhile */
} cvd_cpu_gemm_args;

/* Neighbouring outputs of one line of a convolution with as many filters as channels, whose groups
 * divide a vector. A depthwise one has groups of 1. */
typedef struct {
    const float *image;
    int64_t height, width, pitch, channels;
    int64_t top, left, outputs; /* top and left are the first window's; negative in the padding */
    int r, s, stride, dilation_h, dilation_w, group;
    int fresh_lines; /* how many more of the image the next line of outputs needs, to prefetch */
    const float *weights, *bias; /* [vector][R][group][S][lane], and padded to whole vectors */
    cvd_cpu_epilogue out;
} cvd_cpu_depthwise_args;

/* The outputs of one tile of Winograd's filtering with a 3x3 filter. Each side has two more points.
 * Along an axis the points are 0, then pairs of opposites, then infinity. */
typedef enum { CVD_TILE_2X2, CVD_TILE_4X4, CVD_TILE_4X6, CVD_TILE_SHAPES } cvd_tile_shape;

enum { CVD_MAX_TILE_SIDE = 6, CVD_MAX_TILE_POINTS = 6 * 8 };

static inline int cvd_tile_height(cvd_tile_shape shape)
{
    return shape == CVD_TILE_2X2 ? 2 : 4;
}

static inline int cvd_tile_width(cvd_tile_shape shape)
{
    return shape == CVD_TILE_2X2 ? 2 : shape == CVD_TILE_4X4 ? 4 : 6;
}

/* The positive point of a pair. These lose the fewest digits among numbers with exact powers. */
static inline float cvd_tile_point(int outputs, int pair)
{
    if (outputs == 2)
        return 1;
    if (outputs == 4)
        return pair == 0 ? 0.75F : 1.5F;
    return pair == 0 ? 0.5625F : pair == 1 ? 1 : 1.75F;
}

/* out = function(x, y), and then no less than `least`. */
typedef struct {
    cvd_function function;
    float least;
    int64_t rows, columns;
    const float *x, *y; /* y is NULL for a unary function */
    float *out;         /* may be x */
    int64_t x_pitch, y_pitch, out_pitch;
    bool y_repeats; /* one y serves a whole row */
} cvd_map_rows;

/* Whether `map` has a vector form of the function. The others go through the C library. */
bool cvd_function_has_kernel(cvd_function_kind kind);

/* The maximum or the scaled sum of a rectangle of pixels, which is not empty. */
typedef struct {
    const float *corner;
    int64_t rows, columns, down, across, channels;
    bool maximum;
    float gain, least;
    float *y;
} cvd_cpu_pool_args;

/* Rows of x and of out, for normalising. */
typedef struct {
    const float *x;
    float *out;
    int64_t rows, columns, x_pitch, out_pitch;
    float epsilon, least;
} cvd_norm_rows;

/* A block of an attention's scores, [keys][queries], with the queries in whole vectors. Each query
 * has the largest score and the total weight so far. The scores become weights relative to the new
 * largest one, and the sums, [sum_rows][queries], are rescaled to match. */
typedef struct {
    float *scores, *sums, *most, *total;
    int64_t keys, sum_rows, queries;
} cvd_online_softmax_args;

typedef struct {
    cvd_isa isa;
    int lanes, panel, tile_rows; /* floats in a vector; a GEMM tile's columns and rows */
    double flops_per_s;          /* on one core, for the cost model */

    void (*gemm)(const cvd_cpu_gemm_args *job);
    void (*depthwise)(const cvd_cpu_depthwise_args *job);
    /* Point i of the tile goes to to + i * point_stride, as whole vectors. */
    void (*winograd_input)(cvd_tile_shape shape, const float *const *pixels, int64_t channels,
                           float *to, int64_t point_stride);
    /* Keeps the first `height` lines of `width` outputs. Lines lie `line_rows` rows apart in
     * `out`. */
    void (*winograd_output)(cvd_tile_shape shape, const float *from, int64_t point_stride,
                            int64_t channels, const float *bias, int height, int width,
                            int64_t line_rows, const cvd_cpu_epilogue *out);
    void (*map)(const cvd_map_rows *job);
    /* x * weights + bias by column, or x itself where weights is NULL. */
    void (*scale)(const float *x, int64_t x_pitch, int64_t rows, int64_t columns,
                  const float *weights, const float *bias, const cvd_cpu_epilogue *out);
    void (*pool)(const cvd_cpu_pool_args *pooling);
    /* To mean 0 and variance 1: the whole block as one, or each column apart. */
    void (*normalise_whole)(const cvd_norm_rows *block);
    void (*normalise_columns)(const cvd_norm_rows *block);
    void (*softmax)(const float *x, float *y, int64_t count);
    void (*online_softmax)(const cvd_online_softmax_args *job);
} cvd_kernels;

extern const cvd_kernels cvd_kernels_portable;
#ifdef __x86_64__
extern const cvd_kernels cvd_kernels_avx2, cvd_kernels_avx512;
#endif
