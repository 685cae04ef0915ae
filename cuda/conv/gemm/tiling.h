/* tiling.h: tiles, weights and costs of the portable implicit GEMMs, fma_igemm and mma_igemm.
 * Each group is a GEMM with a row per output pixel and a column per filter. Its sum runs over
 * [R][S][channels] in steps of 64 bytes of operands, so one step may span several taps.
 * With a depth, the rows R run on through the filter's planes. */
#pragma once

#include "backend/weights.h"
#include "common/divisor.h"
#include "common/gpu.h"

/* The compiled tiles, as X(a warp's rows, a warp's columns, warps side by side, blocks). A block
 * has four warps, and registers allow `blocks` of them on a multiprocessor. */
#define CVD_GEMM_FMA_TILES(X)                                                                      \
    X(64, 32, 2, 3)                                                                                \
    X(32, 32, 2, 4)                                                                                \
    X(32, 32, 1, 4)                                                                                \
    X(16, 32, 2, 5)
#define CVD_GEMM_TILES(X) CVD_GEMM_FMA_TILES(X) X(64, 64, 2, 2) /* the widest is last */

enum {
    CVD_GEMM_WARPS = 4,
    CVD_GEMM_STEP_BYTES = 64,
    CVD_GEMM_ROW_BYTES = 80,    /* in shared memory: eight rows then lie in different banks */
    CVD_GEMM_WINDOW_BYTES = 16, /* a row's note of where its window lies */
    CVD_GEMM_PANEL_FILTERS = 32,
    CVD_GEMM_PANEL_BYTES = CVD_GEMM_PANEL_FILTERS * CVD_GEMM_STEP_BYTES,
    CVD_GEMM_FMA_STAGES = 3, /* to fit compute capability 7.5's 64 KB */
    CVD_GEMM_MMA_STAGES = 4,
    CVD_GEMM_MAX_CONFIGS = 5,
};

typedef struct {
    cvd_conv conv;
    cvd_precision precision;
    bool tensor_cores; /* without them operands become fp32, whatever the storage */
} cvd_gemm_problem;

typedef struct {
    int tile;  /* place in CVD_GEMM_TILES */
    int split; /* blocks that share one tile's sum */
} cvd_gemm_choice;

typedef struct {
    int r, s, c;
} cvd_gemm_place;

typedef struct {
    cvd_gemm_problem problem;
    cvd_gemm_choice choice;
    int pixels, channels, filters; /* the last two count one group's */
    int operand_bytes;
    int width;     /* channels per copy: 16 bytes' worth, or one */
    int tap_depth; /* channels, rounded up to that */
    int step_depth, steps;
    cvd_gemm_place advance; /* step_depth as digits, to be added with carries */
    int panels;             /* of weights, per group and step */
    int tile_rows, tile_columns, row_tiles, column_tiles;
    int shared_bytes;
    int partial_pitch; /* a split's sums are fp32 [split][pixel][partial_pitch] in the workspace */
    int64_t grid;
    size_t workspace_bytes;
    cvd_divisor plane_rows; /* R */
} cvd_gemm_tiling;

/* The corner of an output pixel's window in a volume, which may lie in the padding. */
typedef struct {
    int64_t offset;
    unsigned w; /* a negative one wraps, so one comparison checks both ends */
    int16_t h, d;
} cvd_volume_corner;

/* A tap's distance from that corner. */
typedef struct {
    int64_t offset;
    int down, across;
    bool exists; /* the last step may run past the filter */
    int back;
} cvd_gemm_tap;

/* Rows past the end lie behind the volume, and read nothing. */
CVD_HOST_DEVICE cvd_volume_corner cvd_volume_corner_at(const cvd_gemm_tiling *tiling, int pixel,
                                                       int group)
{
    const cvd_conv *conv = &tiling->problem.conv;
    const int line = pixel / conv->q, plane = line / conv->p, volume = plane / conv->o;
    const int d = (plane - volume * conv->o) * conv->stride_d - conv->pad_front;
    const int h = (line - plane * conv->p) * conv->stride_h - conv->pad_top;
    const int w = (pixel - line * conv->q) * conv->stride_w - conv->pad_left;
    const int64_t first = (((int64_t)volume * conv->d + d) * conv->h + h) * conv->w + w;
    const cvd_volume_corner corner = {first * conv->x_pitch + (int64_t)group * tiling->channels,
                                      (unsigned)w, (int16_t)h,
                                      (int16_t)(pixel < tiling->pixels ? d : conv->d)};
    return corner;
}

CVD_HOST_DEVICE cvd_gemm_tap cvd_volume_tap_at(const cvd_gemm_tiling *tiling, cvd_gemm_place at)
{
    const cvd_conv *conv = &tiling->problem.conv;
    int t = at.r;
    const int down = cvd_divide_off(&t, tiling->plane_rows) * conv->dilation_h;
    const int back = t * conv->dilation_d, across = at.s * conv->dilation_w;
    const int64_t pixels = ((int64_t)back * conv->h + down) * conv->w + across;
    const cvd_gemm_tap tap = {pixels * conv->x_pitch + at.c, down, across, t < conv->t, back};
    return tap;
}

CVD_HOST_DEVICE bool cvd_volume_has_tap(const cvd_conv *conv, cvd_volume_corner corner,
                                        const cvd_gemm_tap *tap)
{
    return tap->exists & ((unsigned)(corner.d + tap->back) < (unsigned)conv->d) &
           ((unsigned)(corner.h + tap->down) < (unsigned)conv->h) &
           (corner.w + (unsigned)tap->across < (unsigned)conv->w);
}

CVD_HOST_DEVICE cvd_gemm_place cvd_gemm_place_at(const cvd_gemm_tiling *tiling, unsigned depth)
{
    const unsigned tap = depth / (unsigned)tiling->tap_depth,
                   row = (unsigned)tiling->problem.conv.s;
    const cvd_gemm_place at = {(int)(tap / row), (int)(tap % row),
                               (int)(depth % (unsigned)tiling->tap_depth)};
    return at;
}

/* The place one step further on, without a division. */
CVD_HOST_DEVICE cvd_gemm_place cvd_gemm_next_place(const cvd_gemm_tiling *tiling, cvd_gemm_place at)
{
    at.c += tiling->advance.c;
    const bool next_tap = at.c >= tiling->tap_depth;
    at.c -= next_tap ? tiling->tap_depth : 0;
    at.s += tiling->advance.s + next_tap;
    const bool next_row = at.s >= tiling->problem.conv.s;
    at.s -= next_row ? tiling->problem.conv.s : 0;
    at.r += tiling->advance.r + next_row;
    return at;
}

/* Where mma_igemm can run, fp32 arithmetic is not worth tuning, and gets one configuration. */
static inline bool cvd_gemm_fma_is_outrun(cvd_precision precision, const cvd_gpu *gpu)
{
    return precision != CVD_FP32 && gpu->major >= 8;
}

cvd_gemm_problem cvd_gemm_step_problem(const cvd_step *step, bool tensor_cores);
const char *cvd_gemm_refusal(const cvd_gemm_problem *problem, const cvd_gpu *gpu);

/* The most promising configurations, best first. Their numbers start with tile and split. */
size_t cvd_gemm_configs(const cvd_gemm_problem *problem, const cvd_gpu *gpu,
                        cvd_config out[CVD_GEMM_MAX_CONFIGS]);
cvd_gemm_tiling cvd_gemm_make_tiling(const cvd_gemm_problem *problem, const cvd_config *config);

/* Weights are [group][step][panel], so that a tile's are one plain copy whatever its shape. A panel
 * is [depth][filter] for FMA, and mma.sync's B fragments, [8 filters][lane][16 bytes], otherwise.
 * The index counts operands; depth is tap * tap_depth + channel. */
size_t cvd_gemm_weight_bytes(const cvd_gemm_tiling *tiling);
int64_t cvd_gemm_weight_index(const cvd_gemm_tiling *tiling, int group, int filter, int depth);

/* The tiling must outlive the packing. */
cvd_packing cvd_pack_gemm_panels(const cvd_gemm_tiling *tiling, const float *weights);
