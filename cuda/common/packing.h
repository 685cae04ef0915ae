/* packing.h: the arrangements in which the GPU's kernels read weights. Each function describes one
 * for the weight pool; the filter must outlive the packing. */
#pragma once

#include "backend/weights.h"

typedef struct {
    const float *weights; /* [k][c][r][s] */
    int k, c, r, s;       /* c counts one group's channels, and r the rows of all planes */
    cvd_precision precision;
    const float *scales; /* in 8 bits, one for each of k; else NULL */
} cvd_filter;

cvd_filter cvd_node_filter(const cvd_step *step, const cvd_node *node);

/* The type of its packed weights. */
cvd_dtype cvd_filter_type(const cvd_filter *filter);

/* Tensor cores cut a float down to tf32's ten bits; rounding first removes that bias. */
float cvd_round_to_tf32(float value);

/* A packing of so many elements of that type, with the filter as its context. */
cvd_packing cvd_filter_packing(const cvd_filter *filter, const char *name, int64_t elements,
                               cvd_packer *pack);

/* [r][s][c][k]: neighbouring threads read neighbouring filters. It also packs 8-bit weights. */
cvd_packing cvd_pack_filters_last(const cvd_filter *filter);

/* [k][r][s][c], each filter padded with zeros to a multiple of 16 bytes. */
cvd_packing cvd_pack_filter_rows(const cvd_filter *filter);
int64_t cvd_filter_row_pitch(const cvd_filter *filter);

/* One value per filter, in the precision's storage type. filter->weights is the bias here. */
cvd_packing cvd_pack_bias(const cvd_filter *filter);

/* The tiles of cvd_pack_fused_gemm. */
enum { CVD_TILE_ROW_BYTES = 128, CVD_WIDEST_TILE = 256 };
int cvd_swizzled_rows(int k); /* padded k */

typedef struct {
    cvd_filter filter; /* first, as a packing's context is the filter's address */
    int rows, slices;  /* it is padded to rows x 4 slices taps */
    int twin_row; /* unless 0, filters 32 to 63 repeat the first 32, so many rows further down */
} cvd_stem_filter;

/* wgmma A fragments, [64 filters][filter row][32 bytes of taps][thread][16 bytes], with each tap
 * padded to 4 channels. */
cvd_packing cvd_pack_stem_fragments(const cvd_stem_filter *stem);
