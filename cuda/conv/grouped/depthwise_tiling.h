/* depthwise_tiling.h: the kernels for one filter per channel. A thread sums a strip of neighbouring
 * outputs, so that each input that it converts to fp32 serves several of them. */
#pragma once

#include "common/packing.h"
#include "conv/grouped/patch_tiling.h"

enum {
    CVD_ROLLING_SLAB = 32, /* channels per block */
    CVD_ROLLING_STRIP = 7, /* outputs side by side per thread */
    CVD_STREAM_ROWS = 8,   /* of the patch that a streaming block holds */
    CVD_GENERAL_STRIP = 14,
    CVD_TAP_RUN = 8, /* taps of a filter row that are loaded at once */
};

/* What a rolling kernel is compiled to keep within. Each is the most for some number of warps. */
#define CVD_ROLLING_REGISTERS(size, stride, channels)                                              \
    ((size) * (channels) > 6 ? 168 : (size) * (channels) > 3 ? 128 : (stride) > 1 ? 80 : 64)

typedef enum {
    CVD_DEPTHWISE_ROLLING,   /* 3x3, 5x5 and 7x7, with the filter in registers */
    CVD_DEPTHWISE_STREAMING, /* the same at stride 1, copying later rows while it sums */
    CVD_DEPTHWISE_GENERAL
} cvd_depthwise_kernel;

typedef struct {
    cvd_patch_tiling patch;
    cvd_depthwise_kernel kernel;
    int channels;       /* per thread */
    int band_rows;      /* per thread */
    cvd_divisor strips; /* across a tile */
} cvd_depthwise_tiling;

const char *cvd_depthwise_refusal(const cvd_step *step, const cvd_gpu *gpu);
size_t cvd_depthwise_configs(const cvd_step *step, const cvd_gpu *gpu,
                             cvd_config out[CVD_MAX_CONFIGS]);
cvd_depthwise_tiling cvd_depthwise_make_tiling(const cvd_step *step, const cvd_config *config);

/* [piece of channels][r][run of taps][channel of the piece][CVD_TAP_RUN], with zeros up to whole
 * runs and to a multiple of CVD_ROLLING_SLAB channels. */
cvd_packing cvd_pack_tap_runs(const cvd_filter *filter);
