/* slices.h: algorithms that pass transformed tiles through the workspace do so a slice at a time.
 * Small slices stay in the L2 cache, and large ones need fewer launches. */
#pragma once

#include "backend/algorithm.h"
#include "base/arith.h"
#include "common/gpu.h"

enum { CVD_SLICE_SIZES = 2, CVD_SMALL_SLICE_BYTES = 32 << 20, CVD_LARGE_SLICE_BYTES = 256 << 20 };

/* The tiles in each of the fewest, equal slices that keep to a budget; at least one. */
static inline int64_t cvd_slice_tiles(int64_t tiles, size_t tile_bytes, size_t budget_bytes)
{
    const int64_t most = cvd_max((int64_t)(budget_bytes / tile_bytes), 1);
    return cvd_ceil_div(tiles, cvd_ceil_div(tiles, most));
}

/* The slice sizes worth a try, in tiles. Gives their number. */
static inline int cvd_slice_sizes(int64_t tiles, size_t tile_bytes, int64_t out[CVD_SLICE_SIZES])
{
    out[0] = cvd_slice_tiles(tiles, tile_bytes, CVD_LARGE_SLICE_BYTES);
    out[1] = cvd_slice_tiles(tiles, tile_bytes, CVD_SMALL_SLICE_BYTES);
    return out[0] == out[1] ? 1 : 2;
}

/* One buffer of a slice, rounded up so that the next is aligned. */
static inline size_t cvd_slice_bytes(int64_t tiles, size_t tile_bytes)
{
    return (size_t)cvd_round_up(tiles * (int64_t)tile_bytes, CVD_ALIGNMENT);
}

/* The time to read or write a slice of this size once. */
static inline double cvd_slice_pass_s(size_t bytes)
{
    const double cache_gain = bytes <= CVD_SMALL_SLICE_BYTES ? 1.6 : 1;
    return (double)bytes / (cache_gain * CVD_GPU_MEMORY_BYTES_PER_S);
}
