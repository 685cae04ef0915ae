/* mainloop.cuh: the producer and consumer sides of a tile's main loop, im2col or halo. */
#pragma once

#include "conv/hopper/igemm/mainloop_halo_3x3.cuh"
#include "conv/hopper/igemm/mainloop_im2col.cuh"

namespace hopper
{

/* The producer is one thread, which issues all TMA loads of operands. */
template <class Tile>
CVD_DEVICE void run_producer(const igemm_args &a, uint32_t shared, igemm_barriers *barriers,
                             const igemm_share &share)
{
    if constexpr (Tile::SLICES > 0)
        produce_halo<Tile>(a, shared, barriers, share);
    else
        produce_im2col<Tile>(a, shared, barriers, share);
}

/* A consumer is a warpgroup, which issues the wgmmas. */
template <class Tile, bool UNROLLS_3X3 = has_3x3_halos<Tile>>
struct igemm_consumer {
    static_assert(Tile::SLICES == 0 || Tile::TEAMS == 1, "teams cannot skip each other's patches");
    const igemm_args &a;
    uint32_t shared;
    igemm_barriers *barriers;
    int warpgroup; /* within its team */
    igemm_cursor cursor = {};
    halo_row rows[Tile::SLABS] = {};

    /* This is separate from add_steps so that its divisions can come before the PDL wait. */
    CVD_DEVICE void locate_rows(int tile_pixel)
    {
        if constexpr (Tile::SLICES > 0)
#pragma unroll
            for (int slab = 0; slab < Tile::SLABS; slab++)
                rows[slab].locate(a.conv, tile_pixel, warpgroup * Tile::SLABS + slab);
    }

    /* next_turn, if given, is signalled once the last wgmma has been issued. */
    CVD_DEVICE void add_steps(typename Tile::sums_type &sums, int first_step, int steps,
                              mbarrier *next_turn)
    {
        if constexpr (UNROLLS_3X3)
            if (a.conv.r == 3 && a.conv.s == 3 && first_step % 9 == 0 && steps % 9 == 0)
                return mainloop_halo_3x3<Tile>(sums[0], a, shared, barriers, rows[0], steps / 9,
                                               &cursor);
        if constexpr (Tile::SLICES > 0)
            mainloop_halo<Tile>(sums, a, shared, barriers, rows, halo_tap(a.conv, first_step),
                                steps, &cursor);
        else
            mainloop_im2col<Tile>(sums, a, shared, barriers, warpgroup, steps, &cursor.stage,
                                  next_turn);
    }
};

} // namespace hopper
