/* persistent.cuh: the persistent implicit GEMM, in which a block computes one tile after
 * another. */
#pragma once

#include "conv/hopper/igemm/mainloop.cuh"
#include "conv/hopper/quantised_relu_epilogue.cuh"

namespace hopper
{

/* A team's output buffers each hold one band of a tile. */
template <class Tile>
CVD_DEVICE int buffer_offset(const igemm_args &a, int team, int slot)
{
    const int bytes =
        Tile::QUANTISED ? cvd_quant_buffer_bytes(&a.requant, Tile::ROWS) : Tile::X_BYTES;
    return a.tiling.output_offset + (team * a.tiling.choice.buffers + slot) * bytes;
}

/* A team's store thread. It stores each filled buffer through TMA, and then loads the residual of a
 * later band into it, so that no consumer waits for global memory. */
template <class Tile>
CVD_DEVICE void store_bands(const igemm_args &a, uint32_t shared, igemm_barriers *barriers,
                            int team)
{
    const int first_tile = blockIdx.x + team * gridDim.x, tile_stride = Tile::TEAMS * gridDim.x;
    const int tiles = tile_count(a), buffers = a.tiling.choice.buffers;
    if (a.mapped_filters > 0)
        prefetch_tensor_map(&a.y);
    if (a.d_residual)
        prefetch_tensor_map(&a.residual);

    int next_tile = first_tile, next_band = 0;
    ring_cursor next_buffer;
    const auto hand_over = [&] {
        mbarrier *vacant = &barriers->vacant[team][next_buffer.slot];
        if (a.d_residual) {
            const tile_origin origin = origin_of<Tile>(a, next_tile);
            const int start =
                Tile::QUANTISED ? cvd_quant_residual_start(&a.requant) * Tile::ROWS : 0;
            vacant->arrive_expect_tx(Tile::QUANTISED
                                         ? cvd_quant_row_bytes(a.requant.residual) * Tile::ROWS
                                         : Tile::X_BYTES);
            tma_load_2d(shared + buffer_offset<Tile>(a, team, next_buffer.slot) + start,
                        &a.residual, origin.filter + next_band * Tile::BAND, origin.pixel, vacant);
        } else {
            vacant->arrive();
        }
        next_buffer.advance(buffers);
        if (++next_band == Tile::BANDS) {
            next_band = 0;
            next_tile += tile_stride;
        }
    };

    await_inputs();
    for (int slot = 0; slot < buffers && next_tile < tiles; slot++)
        hand_over();
    ring_cursor buffer;
    for (int tile = first_tile; tile < tiles; tile += tile_stride) {
        const tile_origin origin = origin_of<Tile>(a, tile);
        for (int band = 0; band < Tile::BANDS; band++, buffer.advance(buffers)) {
            barriers->filled[team][buffer.slot].wait(buffer.parity);
            if (a.mapped_filters > 0)
                tma_store_2d(&a.y, origin.filter + band * Tile::BAND, origin.pixel,
                             shared + buffer_offset<Tile>(a, team, buffer.slot));
            if (band > 0 && next_tile < tiles) {
                tma_store_wait<1>();
                hand_over();
            }
        }
        tma_store_wait<0>();
        if (next_tile < tiles)
            hand_over();
    }
}

/* TMA stores whole 16-byte pieces, even past a tensor's edge, so each warp stores the last few
 * filters of its rows itself. T is the output's type. */
template <class Tile, class T>
CVD_DEVICE void store_ragged_filters(const igemm_args &a, int tile, int band, const uint8_t *buffer,
                                     int warpgroup)
{
    constexpr int ROW_BYTES = Tile::BAND * sizeof(T),
                  SWIZZLE = ROW_BYTES == CVD_TILE_ROW_BYTES ? 16 : 0;
    const tile_origin origin = origin_of<Tile>(a, tile);
    const unsigned column = a.mapped_filters - origin.filter - band * Tile::BAND;
    const int lane = threadIdx.x % 32;
    const int row =
        (warpgroup * Tile::SLABS + lane / 16) * 64 + threadIdx.x / 32 % 4 * 16 + lane % 16;
    if (column >= Tile::BAND || lane / 16 >= Tile::SLABS || origin.pixel + row >= a.tiling.pixels)
        return;
    const T *from = reinterpret_cast<const T *>(buffer + row * ROW_BYTES +
                                                (column * sizeof(T) ^ row % 8 * SWIZZLE));
    T *to = static_cast<T *>(a.d_y) + int64_t(origin.pixel + row) * a.conv.y_pitch;
#pragma unroll 1
    for (int filter = a.mapped_filters; filter < a.conv.k; filter++)
        to[filter] = *from++;
}

/* The rows of a transposed convolution's tile belong to scattered pixels, so each warp stores its
 * own. Eight lanes take a row of the band. */
template <class Tile>
CVD_DEVICE void store_phases(const igemm_args &a, int tile, int band, const uint8_t *buffer,
                             int warpgroup)
{
    using T = typename Tile::T;
    const tile_origin origin = origin_of<Tile>(a, tile);
    const int lane = threadIdx.x % 32, piece = lane % 8;
    const int column = origin.filter + band * Tile::BAND + piece * (Tile::BAND / 8);
    T *d_column = static_cast<T *>(a.d_y) + cvd_phases_column(&a.phases, column);
    const int first_row = warpgroup * Tile::SLABS * 64 + threadIdx.x / 32 % 4 * 16 + lane / 8;
#pragma unroll 1
    for (int i = 0; i < 4 * Tile::SLABS; i++) {
        const int row = first_row + i / 4 * 64 + i % 4 * 4, pixel = origin.pixel + row;
        const uint4 bits =
            reinterpret_cast<const uint4 *>(buffer + row * CVD_TILE_ROW_BYTES)[piece ^ row % 8];
        if (column < a.conv.k && pixel < a.tiling.pixels)
            __stwb(reinterpret_cast<uint4 *>(d_column + cvd_phases_row(&a.phases, pixel)), bits);
    }
}

/* A consumer's epilogue for one tile. */
template <class Tile, bool QUANTISED = Tile::QUANTISED>
struct tile_epilogue {
    const igemm_args &a;
    const cvd_word_clamp<typename Tile::T> clamp{a.epilogue};

    /* Runs before a tile's main loop, with this tile's first filter and the next tile's bias. */
    CVD_DEVICE void prefetch(int, const float *d_next_bias) const
    {
        if (threadIdx.x % 128 < Tile::COLUMNS / 8)
            prefetch_to_l1(d_next_bias + threadIdx.x % 128 * 8);
    }
    CVD_DEVICE void begin(typename Tile::sums_type &sums) const
    {
        activate_sums<Tile>(a.epilogue, sums);
    }
    CVD_DEVICE void finish(const typename Tile::sums_type &sums, int, int band, uint8_t *buffer,
                           int warpgroup) const
    {
        igemm_band<Tile>().finish(sums, band, clamp, buffer, warpgroup, a.d_residual);
    }
    CVD_DEVICE void store_ragged(int tile, int band, const uint8_t *buffer, int warpgroup) const
    {
        if (Tile::SLICES == 0 && a.phases.channels.value)
            store_phases<Tile>(a, tile, band, buffer, warpgroup);
        else
            store_ragged_filters<Tile, typename Tile::T>(a, tile, band, buffer, warpgroup);
    }
};

/* The same with requantisation. */
template <class Tile>
struct tile_epilogue<Tile, true> {
    const igemm_args &a;

    CVD_DEVICE void prefetch(int filter, const float *) const
    {
        if (threadIdx.x % 128 < Tile::COLUMNS / 4)
            prefetch_to_l1(a.d_bias + 2 * filter + threadIdx.x % 128 * 8);
    }
    CVD_DEVICE void begin(typename Tile::sums_type &) const
    {
    }
    CVD_DEVICE void finish(const typename Tile::sums_type &sums, int filter, int band,
                           uint8_t *buffer, int warpgroup) const
    {
        if constexpr (quant_relu_band<Tile>::POSSIBLE)
            if (a.requant.relu_only)
                return quant_relu_band<Tile>().finish(a, sums, filter, band, buffer, warpgroup);
        quant_band<Tile> results;
        results.scale(a, sums, filter, band);
        results.finish(a, buffer, warpgroup);
    }
    CVD_DEVICE void store_ragged(int tile, int band, const uint8_t *buffer, int warpgroup) const
    {
        if (a.requant.output == CVD_F16)
            store_ragged_filters<Tile, half>(a, tile, band, buffer, warpgroup);
        else
            store_ragged_filters<Tile, uint8_t>(a, tile, band, buffer, warpgroup);
    }
};

/* A consumer warpgroup. */
template <class Tile>
CVD_DEVICE void compute_tiles(const igemm_args &a, uint8_t *memory, igemm_barriers *barriers,
                              int team, int warpgroup)
{
    const int steps = a.tiling.steps, stages = a.tiling.choice.stages;
    const tile_epilogue<Tile> epilogue = {a};
    /* With a second main loop here, the compiler would serialise the wgmmas. */
    igemm_consumer<Tile, false> consumer = {a, cvd_shared_address(memory), barriers, warpgroup};
    ring_cursor buffer;
    int turn_parity = team == 0;
    if (team > 0)
        consumer.cursor.stage.skip(steps, stages);

    typename Tile::sums_type sums;
    int tile = blockIdx.x + team * gridDim.x;
    const tile_origin first = origin_of<Tile>(a, tile);
    start_sums<Tile>(sums, a.d_bias + first.filter);
    consumer.locate_rows(first.pixel);
    if (a.tiling.choice.resident)
        barriers->weights.wait(0);
    await_inputs();

    for (int next_tile, filter = first.filter; tile < tile_count(a); tile = next_tile) {
        next_tile = tile + Tile::TEAMS * gridDim.x;
        const tile_origin next = origin_of<Tile>(a, next_tile);
        const float *d_next_bias = a.d_bias + next.filter;
        epilogue.prefetch(filter, d_next_bias);

        if constexpr (Tile::TEAMS > 1) {
            barriers->turn[team].wait(turn_parity);
            turn_parity ^= 1;
        }
        consumer.add_steps(sums, 0, steps, Tile::TEAMS > 1 ? &barriers->turn[team ^ 1] : nullptr);
        epilogue.begin(sums);
#pragma unroll
        for (int band = 0; band < Tile::BANDS; band++, buffer.advance(a.tiling.choice.buffers)) {
            uint8_t *to = memory + buffer_offset<Tile>(a, team, buffer.slot);
            barriers->vacant[team][buffer.slot].wait(buffer.parity);
            epilogue.finish(sums, filter, band, to, warpgroup);
            if (a.mapped_filters < a.conv.k) {
                epilogue.store_ragged(tile, band, to, warpgroup);
                __syncwarp();
            }
            if (threadIdx.x % 32 == 0)
                barriers->filled[team][buffer.slot].arrive();
        }
        if (next_tile >= tile_count(a))
            return;
        if constexpr (Tile::TEAMS > 1)
            consumer.cursor.stage.skip(steps, stages);
        filter = next.filter;
        start_sums<Tile>(sums, d_next_bias);
        consumer.locate_rows(next.pixel);
    }
}

/* A warp-specialised GEMM with its epilogue (conv/hopper/fused_gemm.h), in fp16, bf16, tf32 or 8
 * bits.
 * Reads    a.x, a.residual and packed weights, all through TMA.
 * Writes   a.y through TMA; it may be the residual's memory.
 * Threads  the consumer warpgroups, a producer warp, then a store warp per team. Block b takes
 *          tiles b, b + grid, ..., and two teams take those in turn (ping-pong).
 * Needs    two stages unless the block has one step in all, and two buffers unless a tile is one
 *          band. */
template <class Tile>
__global__ void __launch_bounds__(32 * (Tile::MATH_WARPS + 1 + Tile::TEAMS), Tile::BLOCKS)
    cvd_igemm_persistent(const __grid_constant__ igemm_args a)
{
    if (!enter_block(a))
        return;
    extern __shared__ __align__(1024) uint8_t memory[];
    auto *barriers = reinterpret_cast<igemm_barriers *>(memory + a.tiling.barrier_offset);
    const int warp = cvd_warp_index();
    init_barriers<Tile, true>(a, barriers, warp);
    __syncthreads();

    if (warp < Tile::MATH_WARPS)
        compute_tiles<Tile>(a, memory, barriers, Tile::TEAMS > 1 ? warp / Tile::TEAM_WARPS : 0,
                            warp / 4 % Tile::WARPGROUPS);
    else if (!elect_one())
        return;
    else if (warp == Tile::MATH_WARPS)
        run_producer<Tile>(a, cvd_shared_address(memory), barriers,
                           {int(blockIdx.x), int(gridDim.x), 0, a.tiling.steps});
    else
        store_bands<Tile>(a, cvd_shared_address(memory), barriers, warp - Tile::MATH_WARPS - 1);
}

} // namespace hopper
