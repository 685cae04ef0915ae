/* banded_tiling.h: large depthwise filters on tensor cores. One row of a filter, applied to one row
 * of a channel, is a product with a banded matrix whose rows are that filter row, each one place
 * further right. A block takes 8 channels, a warp each. */
#pragma once

#include "common/packing.h"
#include "conv/grouped/patch_tiling.h"

enum {
    CVD_BANDED_CHANNELS = 8,
    CVD_BANDED_SPAN = 16,        /* the columns of input, and of output, in one product */
    CVD_BANDED_LEAD = 8,         /* zeros before a channel's first filter row */
    CVD_BANDED_ZERO_BYTES = 256, /* that stand in for rows above and below the image */
};

typedef struct {
    int spans; /* of input under one span of output: 2 or 3 */
    int shift; /* zeros put before each filter row, so that the image starts with a span */
} cvd_band;

/* A filter row and the zeros after it. */
CVD_HOST_DEVICE int cvd_band_pitch(int spans)
{
    return spans * CVD_BANDED_SPAN - CVD_BANDED_LEAD;
}

/* The floats in a row of a tile's sums, padded so that a warp's stores share no bank. */
CVD_HOST_DEVICE int cvd_banded_sum_pitch(int tile)
{
    return tile + 32 / tile;
}

/* Shared memory holds the weights, the zeros and a plane per channel, and at the end the sums. A
 * plane leaves out rows and spans that are all padding, and patch's sizes are the most that stay.
 */
typedef struct {
    cvd_patch_tiling patch; /* its tiles are 16x16 or 32x32 */
    cvd_band band;
    int plane_bytes;
} cvd_banded_tiling;

const char *cvd_banded_refusal(const cvd_step *step, const cvd_gpu *gpu);
size_t cvd_banded_configs(const cvd_step *step, const cvd_gpu *gpu,
                          cvd_config out[CVD_MAX_CONFIGS]);
cvd_banded_tiling cvd_banded_make_tiling(const cvd_step *step, const cvd_config *config);

typedef struct {
    cvd_filter filter; /* first, as a packing's context is the filter's address */
    cvd_band band;
} cvd_banded_filter;

/* Per channel: CVD_BANDED_LEAD zeros, then [r][cvd_band_pitch]. Any row of a band is a run of it.
 */
cvd_packing cvd_pack_bands(const cvd_banded_filter *banded);
