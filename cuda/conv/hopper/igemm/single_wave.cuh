/* single_wave.cuh: the implicit GEMM for layers whose tiles all run at once. With no next tile to
 * overlap, results leave soonest straight from the registers. */
#pragma once

#include "conv/hopper/igemm/epilogue.cuh"
#include "conv/hopper/igemm/mainloop.cuh"

namespace hopper
{

/* The whole life of a multiplying warpgroup. */
template <class Tile>
CVD_INLINE void compute_lone_tile(const igemm_args &a, uint32_t shared, igemm_barriers *barriers,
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

    const word_clamp<T> clamp(a.epilogue);
    igemm_multiplier<Tile> multiplier = {a, shared, barriers, warpgroup};
    typename Tile::sums_type sums;
    start_sums<Tile>(sums, a.d_bias + origin.filter);
    multiplier.aim_at(origin.pixel);
    if (a.tiling.choice.resident)
        barriers->weights.wait(0);
    await_inputs();

    /* Asked for now and first used after the products, which hide the wait. */
    band_type bands[Tile::BANDS] = {};
    if (a.d_residual)
#pragma unroll
        for (int band = 0; band < Tile::BANDS; band++)
            visit(a.d_residual, a.conv.residual_pitch, band,
                  [&](int i, const uint4 *d_from) { bands[band].pieces[i] = *d_from; });

    multiplier.add_steps(sums, 0, a.tiling.steps, nullptr);
    bend_sums<Tile>(a.epilogue, sums);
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

/* A product with its epilogue (conv/hopper/fused_gemm.h), in fp16, bf16 or tf32 with fp32 sums.
 * Reads    a.x and packed weights through the copy engine, and a.d_residual.
 * Writes   a.d_y, which may be a.d_residual.
 * Threads  the multiplying warpgroups, then a loading warp. One block per tile.
 * Needs    filters that fill whole pieces of 16 bytes. */
template <class Tile>
__global__ void __launch_bounds__(32 * (Tile::MATH_WARPS + 1), Tile::BLOCKS)
    cvd_igemm_direct(const __grid_constant__ igemm_args a)
{
    static_assert(Tile::TEAMS == 1 && Tile::SLABS == 1);
    if (a.tiling.choice.eager)
        cvd_admit_next_kernel();
    if (only_holds_place(a))
        return;
    extern __shared__ __align__(1024) uint8_t memory[];
    auto *barriers = reinterpret_cast<igemm_barriers *>(memory + a.tiling.barrier_offset);
    const int warp = warp_index();
    init_barriers<Tile, false>(a, barriers, warp);
    __syncthreads();

    if (warp < Tile::MATH_WARPS)
        compute_lone_tile<Tile>(a, shared_address(memory), barriers, warp / 4);
    else if (is_elected())
        load_operands<Tile>(a, shared_address(memory), barriers,
                            {int(blockIdx.x), tile_count(a), 0, a.tiling.steps});
}

} // namespace hopper
