/* single_wave.cuh: the implicit GEMM for layers whose tiles all run at once. With no next tile to
 * overlap, the quickest epilogue stores straight from the registers. */
#pragma once

#include "conv/hopper/igemm/epilogue.cuh"
#include "conv/hopper/igemm/mainloop.cuh"

namespace hopper
{

/* A consumer warpgroup. */
template <class Tile>
CVD_DEVICE void compute_single_tile(const igemm_args &a, uint32_t shared, igemm_barriers *barriers,
                                    int warpgroup)
{
    using T = typename Tile::T;
    using band_type = igemm_band<Tile>;
    const tile_origin origin = origin_of<Tile>(a, blockIdx.x);
    const int lane = threadIdx.x % 32;
    const int pixel = origin.pixel + warpgroup * 64 + threadIdx.x / 32 % 4 * 16 + lane / 4;
    const int filter = origin.filter + lane % 4 * Tile::RUN;
    /* Calls action(i, address) for those of a band's pieces that exist. */
    const auto visit = [&](const void *d_tensor, int pitch, int band, auto action) {
        T *d_run = static_cast<T *>(const_cast<void *>(d_tensor)) + int64_t(pixel) * pitch + filter;
#pragma unroll
        for (int i = 0; i < band_type::PIECES; i++) {
            const int row = i / 2 * 8, column = band * Tile::BAND + i % 2 * band_type::PIECE;
            if (pixel + row < a.tiling.pixels && filter + column < a.conv.k)
                action(i, reinterpret_cast<uint4 *>(d_run + int64_t(row) * pitch + column));
        }
    };

    const cvd_word_clamp<T> clamp(a.epilogue);
    igemm_consumer<Tile> consumer = {a, shared, barriers, warpgroup};
    typename Tile::sums_type sums;
    start_sums<Tile>(sums, a.d_bias + origin.filter);
    consumer.locate_rows(origin.pixel);
    if (a.tiling.choice.resident)
        barriers->weights.wait(0);
    await_inputs();

    /* The residual is loaded now, so that the main loop hides its latency. */
    band_type bands[Tile::BANDS] = {};
    if (a.d_residual)
#pragma unroll
        for (int band = 0; band < Tile::BANDS; band++)
            visit(a.d_residual, a.conv.residual_pitch, band,
                  [&](int i, const uint4 *d_from) { bands[band].pieces[i] = *d_from; });

    consumer.add_steps(sums, 0, a.tiling.steps, nullptr);
    activate_sums<Tile>(a.epilogue, sums);
#pragma unroll
    for (int band = 0; band < Tile::BANDS; band++) {
        if (a.d_residual)
            bands[band].template round<true>(sums, band, clamp);
        else
            bands[band].template round<false>(sums, band, clamp);
        visit(a.d_y, a.conv.y_pitch, band,
              [&](int i, uint4 *d_to) { *d_to = bands[band].pieces[i]; });
    }
}

/* A GEMM with its epilogue (conv/hopper/fused_gemm.h), in fp16, bf16 or tf32 with fp32 sums.
 * Reads    a.x and packed weights through TMA, and a.d_residual.
 * Writes   a.d_y, which may be a.d_residual.
 * Threads  the consumer warpgroups, then a producer warp. One block per tile.
 * Needs    filters that fill whole pieces of 16 bytes. */
template <class Tile>
__global__ void __launch_bounds__(32 * (Tile::MATH_WARPS + 1), Tile::BLOCKS)
    cvd_igemm_single_wave(const __grid_constant__ igemm_args a)
{
    static_assert(Tile::TEAMS == 1 && Tile::SLABS == 1);
    if (!enter_block(a))
        return;
    extern __shared__ __align__(1024) uint8_t memory[];
    auto *barriers = reinterpret_cast<igemm_barriers *>(memory + a.tiling.barrier_offset);
    const int warp = cvd_warp_index();
    init_barriers<Tile, false>(a, barriers, warp);
    __syncthreads();

    if (warp < Tile::MATH_WARPS)
        compute_single_tile<Tile>(a, cvd_shared_address(memory), barriers, warp / 4);
    else if (elect_one())
        run_producer<Tile>(a, cvd_shared_address(memory), barriers,
                           {int(blockIdx.x), tile_count(a), 0, a.tiling.steps});
}

} // namespace hopper
