/* tiling.h: F(2x2, 3x3), F(4x4, 3x3) and F(2x2, 5x5), in three stages per slice of tiles.
 * Transformed inputs are fp32 [tile][point][channel] and their products [tile][point][filter], so
 * the middle stage is a 1x1 convolution with a group per point, which fma_igemm's kernel runs. */
#pragma once

#include "conv/gemm/tiling.h"

typedef struct {
    cvd_conv conv;
    int outputs, points; /* along one side of a tile */
    int tiles_down, tiles_across;
    int channels, filters; /* rounded up to four */
    int64_t tiles, slice_tiles;
    /* The workspace holds the inputs from offset 0, then the products, then the GEMM's own. */
    size_t products_offset, partials_offset;
} cvd_winograd_tiling;

const char *cvd_winograd_refusal(const cvd_step *step);
size_t cvd_winograd_configs(const cvd_step *step, const cvd_gpu *gpu,
                            cvd_config out[CVD_MAX_CONFIGS]);
cvd_winograd_tiling cvd_winograd_make_tiling(const cvd_step *step, const cvd_config *config);
cvd_gemm_tiling cvd_winograd_gemm(const cvd_winograd_tiling *tiling, const cvd_config *config);

/* The filters, transformed in double, as the GEMM's weights. The tiling must outlive it. */
cvd_packing cvd_pack_winograd(const cvd_winograd_tiling *tiling, const float *weights);
