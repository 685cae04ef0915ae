/* tile.cuh: what all the Hopper implicit-GEMM kernels share. A kernel combines a main loop
 * (mainloop_im2col.cuh or mainloop_halo.cuh) with a tile schedule and its epilogue (persistent.cuh,
 * split_k.cuh or single_wave.cuh). conv/hopper/igemm/tiling.h has the terms and the layout. */
#pragma once

#include "conv/hopper/wgmma.cuh"
#include "runtime/launch.cuh"

extern "C" {
#include "conv/hopper/igemm/depth.h"
#include "conv/hopper/transposed/phases.h"
}

namespace hopper
{

struct igemm_args {
    CUtensorMap x[CVD_MAX_SOURCES], y, residual;
    const uint8_t *d_weights; /* as cvd_pack_fused_gemm */
    const float *d_bias;      /* as cvd_pack_fused_gemm_bias */
    const void *d_residual;   /* may be null, or d_y */
    void *d_y;
    cvd_conv conv; /* of the first source */
    cvd_epilogue_args epilogue;
    int2 side_stride; /* of the other sources, across and down */
    cvd_igemm_tiling tiling;
    int64_t step_bytes;                       /* between two steps' weights */
    int mapped_filters;                       /* those in y: as many as fill whole 16-byte pieces */
    bool pointwise;                           /* the convolution is a plain GEMM */
    bool backwards;                           /* start at the last pixel */
    const uint8_t *d_upcoming;                /* the next layer's weights; may be null */
    int upcoming_bytes, upcoming_slice_bytes; /* in all, and for each block to fetch */
    cvd_requantisation requant;
    cvd_phases phases; /* only for a transposed convolution, whose mapped_filters is 0 */
};

using igemm_kernel = void (*)(igemm_args);

/* The kernel for cvd_igemm_choice.kernel. The files kernels_*.cu instantiate it. */
template <class T, bool QUANTISED = sizeof(T) == 1>
igemm_kernel igemm_kernel_at(int index);

/* Fills zeroed arguments. A source or an output that has no memory gets no map. */
cvd_status bind_gemm(igemm_args *args, const cvd_step *step, const cvd_fused_gemm *gemm,
                     const cvd_igemm_tiling *tiling, const cvd_binding *binding, cvd_error *err);

template <class Element, int TEAM_COUNT, int TEAM_WARPGROUPS, int SLAB_COUNT, int COLUMN_COUNT,
          int BLOCK_COUNT, int HALO_SLICES, bool IS_QUANTISED = sizeof(Element) == 1>
struct igemm_tile {
    using T = Element;
    static constexpr int TEAMS = TEAM_COUNT, WARPGROUPS = TEAM_WARPGROUPS, SLABS = SLAB_COUNT;
    static constexpr int COLUMNS = COLUMN_COUNT, BLOCKS = BLOCK_COUNT;
    static constexpr int SLICES = HALO_SLICES;                             /* 0 without a halo */
    static constexpr int HALO_GROUP = SLABS * COLUMNS >= 128 ? 2 : SLICES; /* slices at a time */
    static constexpr int ROWS = 64 * WARPGROUPS * SLABS;
    static constexpr int TEAM_WARPS = 4 * WARPGROUPS, MATH_WARPS = TEAMS * TEAM_WARPS;
    static constexpr int X_BYTES = ROWS * CVD_TILE_ROW_BYTES;
    static constexpr int WEIGHT_BYTES = COLUMNS * CVD_TILE_ROW_BYTES;
    static constexpr bool QUANTISED = IS_QUANTISED;              /* see cvd_fused_gemm */
    static constexpr int DEPTH = CVD_TILE_ROW_BYTES / sizeof(T); /* the channels of a step */
    /* The columns fall into bands (cvd_fused_gemm_band). Of each, a thread has a run of consecutive
     * channels in two rows. */
    static constexpr int BAND = QUANTISED ? CVD_QUANT_BAND : DEPTH, BANDS = COLUMNS / BAND;
    static constexpr int RUN = BAND / 4;

    using sums_type = sum_of<T>[SLABS][COLUMNS / 2];

    /* The accumulator for channel i of a run. */
    static CVD_DEVICE constexpr int sum_index(int band, int lower_row, int i)
    {
        return band * BAND / 2 + i / 2 * 4 + lower_row * 2 + i % 2;
    }
};

struct igemm_barriers {
    mbarrier full[CVD_IGEMM_MAX_STAGES], empty[CVD_IGEMM_MAX_STAGES];
    mbarrier weights; /* resident ones have landed */
    mbarrier turn[2]; /* a team may start on the stages */
    /* Per team and output buffer: it may be written (and holds the residual); it holds results. */
    mbarrier vacant[2][CVD_IGEMM_MAX_BUFFERS], filled[2][CVD_IGEMM_MAX_BUFFERS];
    mbarrier parts[2]; /* per warpgroup: the cluster's partial sums have landed */
    mbarrier patch_full[CVD_IGEMM_MAX_PATCHES], patch_empty[CVD_IGEMM_MAX_PATCHES];
    alignas(CVD_TILE_ROW_BYTES) uint32_t zeros[32]; /* a pixel of padding, for the halo kernels */
};
static_assert(sizeof(igemm_barriers) <= CVD_IGEMM_BARRIER_BYTES);

/* A block's share of the GEMM: tiles first_tile, first_tile + tile_stride, ..., and of each the
 * same run of steps. */
struct igemm_share {
    int first_tile, tile_stride, first_step, steps;
};

/* How far a warpgroup has come through the rings. */
struct igemm_cursor {
    ring_cursor stage, patch;
};

struct tile_origin {
    int pixel, filter;
};

CVD_DEVICE int tile_count(const igemm_args &a)
{
    return a.tiling.row_tiles * a.tiling.column_tiles;
}

template <class Tile>
CVD_DEVICE tile_origin origin_of(const igemm_args &a, int tile)
{
    const int row = unsigned(tile) / a.tiling.column_tiles,
              column = tile - row * a.tiling.column_tiles;
    return {(a.backwards ? a.tiling.row_tiles - 1 - row : row) * Tile::ROWS,
            column * Tile::COLUMNS};
}

/* Whether the convolution has a depth, which none has in 8 bits. */
template <class Tile>
CVD_DEVICE bool is_deep(const igemm_args &a)
{
    return !Tile::QUANTISED && __builtin_expect(a.conv.t > 0, 0);
}

/* The PDL wait. A kernel that is not eager launches its dependents only after it. */
CVD_DEVICE void await_inputs()
{
    cvd_grid_dependency_wait();
    cvd_launch_dependents();
}

template <int COUNT>
CVD_DEVICE void init_all(mbarrier (&barriers)[COUNT], int arrivals)
{
#pragma unroll
    for (mbarrier &one : barriers)
        one.init(arrivals);
}

/* All warps call this, and __syncthreads must follow. Lanes that each initialised one mbarrier
 * would be serialised, with a fence each, for over a microsecond. So one lane in each of four warps
 * does a share. */
template <class Tile, bool BUFFERED>
CVD_DEVICE void init_barriers(const igemm_args &a, igemm_barriers *barriers, int warp)
{
    if (Tile::SLICES > 0 && warp == 3)
        barriers->zeros[threadIdx.x % 32] = 0;
    if (warp > 3 || !elect_one())
        return;
    if (warp < 2) {
        init_all(warp ? barriers->empty : barriers->full, warp ? Tile::TEAM_WARPS : 1);
    } else if (warp == 2) {
#pragma unroll
        for (int team = 0; BUFFERED && team < Tile::TEAMS; team++) {
            init_all(barriers->vacant[team], 1);
            init_all(barriers->filled[team], Tile::TEAM_WARPS);
        }
    } else {
        prefetch_tensor_map(&a.x[0]);
        barriers->weights.init(1);
        if (Tile::TEAMS > 1)
            init_all(barriers->turn, Tile::TEAM_WARPS);
        if (!BUFFERED)
            init_all(barriers->parts, 1);
        if (Tile::SLICES > 0) {
            init_all(barriers->patch_full, 1);
            init_all(barriers->patch_empty, Tile::TEAM_WARPS);
        }
    }
    fence_barrier_init();
}

/* The start of every kernel. False in a placeholder block, beyond the tiling's grid, which only
 * occupies its multiprocessor until the next kernel's blocks are placed. See cvd_igemm_spread. */
CVD_DEVICE bool enter_block(const igemm_args &a)
{
    constexpr uint32_t HOLD_CYCLES = 3200;
    if (a.tiling.choice.eager)
        cvd_launch_dependents();
    if (blockIdx.x < a.tiling.grid)
        return true;
    await_inputs();
    for (const uint32_t start = clock(); uint32_t(clock()) - start < HOLD_CYCLES;)
        __nanosleep(100);
    return false;
}

/* The weights at a place in their packing, for the filters from `filter` on. */
CVD_DEVICE const uint8_t *weights_at(const igemm_args &a, int place, int filter)
{
    return a.d_weights + place * a.step_bytes + int64_t(filter) * CVD_TILE_ROW_BYTES;
}

template <class Tile>
CVD_DEVICE void load_weights(const igemm_args &a, uint32_t shared, int slot, const uint8_t *d_from,
                             mbarrier *landed)
{
    tma_load_bulk(shared + a.tiling.weights_offset + slot * Tile::WEIGHT_BYTES, d_from,
                  Tile::WEIGHT_BYTES, landed);
}

/* A few stages cover L2's latency but not memory's, and in a network the weights are cold. So each
 * block fetches a slice of them into L2 for all. */
CVD_DEVICE void prefetch_weights(const igemm_args &a)
{
    const int64_t first = int64_t(blockIdx.x) * a.tiling.prefetch_bytes;
    const int64_t left = a.tiling.steps * a.step_bytes - first;
    if (left > 0)
        prefetch_to_l2(a.d_weights + first, int(min(left, int64_t(a.tiling.prefetch_bytes))));
}

/* Likewise for the next layer's, once the block's own loads are on their way. */
CVD_DEVICE void prefetch_upcoming(const igemm_args &a)
{
    const int64_t first = int64_t(blockIdx.x) * a.upcoming_slice_bytes;
    if (first < a.upcoming_bytes)
        prefetch_to_l2(a.d_upcoming + first,
                       min(a.upcoming_bytes - int(first), a.upcoming_slice_bytes));
}

/* Accumulators start from the bias, which saves the epilogue an addition. Quantised ones must be
 * scaled first, and so start from 0. */
template <class Tile>
CVD_DEVICE void start_sums(typename Tile::sums_type &sums, const float *d_bias)
{
    const float4 *run = reinterpret_cast<const float4 *>(d_bias + threadIdx.x % 4 * Tile::RUN);
#pragma unroll
    for (int band = 0; band < Tile::BANDS; band++)
#pragma unroll
        for (int i = 0; i < Tile::RUN; i += 4) {
            const float4 four =
                Tile::QUANTISED ? float4{} : __ldg(run + (band * Tile::BAND + i) / 4);
            const float bias[] = {four.x, four.y, four.z, four.w};
#pragma unroll
            for (int j = 0; j < 8 * Tile::SLABS; j++)
                sums[j / 8][Tile::sum_index(band, j / 4 % 2, i + j % 4)] = bias[j % 4];
        }
}

} // namespace hopper
