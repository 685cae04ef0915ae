/* tiling.h: direct convolution through shared memory. A block takes a rectangle of one
 * image's outputs and a few filters of one group, and walks that group's channels in chunks. */
#pragma once

#include "backend/weights.h"
#include "common/gpu.h"

enum {
    CVD_TILED_THREADS = 128,
    CVD_TILED_MANY_PIXELS = 4, /* a thread has one pixel or this many, of one column */
    CVD_TILED_FEW_FILTERS = 4, /* and one of these numbers of filters */
    CVD_TILED_MANY_FILTERS = 16,
    CVD_TILED_SHARED_BYTES = 48 * 1024,
};

typedef struct {
    cvd_conv conv;
    int thread_pixels, tile_filters;
    int tile_rows, tile_columns;
    int row_tiles, column_tiles, filter_tiles; /* the last counts one group's */
    /* Shared memory holds floats: weights [chunk][R][S][tile_filters], then the input, as
     * [chunk][plane], where a plane is patch_rows x patch_columns and padded to an odd size. */
    int chunk, patch_rows, patch_columns, plane, shared_bytes;
    int64_t grid;
} cvd_tiled_tiling;

const char *cvd_tiled_refusal(const cvd_step *step, const cvd_gpu *gpu);
size_t cvd_tiled_configs(const cvd_step *step, const cvd_gpu *gpu, cvd_config out[CVD_MAX_CONFIGS]);
cvd_tiled_tiling cvd_tiled_make_tiling(const cvd_step *step, const cvd_config *config);

/* fp32 [group][filter tile][channel][R][S][tile_filters]. The tiling must outlive the packing. */
cvd_packing cvd_pack_filter_tiles(const cvd_tiled_tiling *tiling, const float *weights);
