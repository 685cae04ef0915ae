/* mainloop.cuh: a tile's feed, whichever it is. */
#pragma once

#include "conv/hopper/igemm/mainloop_halo_3x3.cuh"
#include "conv/hopper/igemm/mainloop_im2col.cuh"

namespace hopper
{

/* The whole life of the loading thread. */
template <class Tile>
CVD_INLINE void load_operands(const igemm_args &a, uint32_t shared, igemm_barriers *barriers,
                              const igemm_share &share)
{
    if constexpr (Tile::SLICES > 0)
        load_halos<Tile>(a, shared, barriers, share);
    else
        load_windows<Tile>(a, shared, barriers, share);
}

/* A warpgroup's side of the feed. */
template <class Tile, bool UNROLLS_3X3 = has_3x3_halos<Tile>>
struct igemm_multiplier {
    static_assert(Tile::SLICES == 0 || Tile::TEAMS == 1, "teams cannot skip each other's patches");
    const igemm_args &a;
    uint32_t shared;
    igemm_barriers *barriers;
    int warpgroup; /* within its team */
    igemm_cursor cursor = {};
    halo_row rows[Tile::SLABS] = {};

    /* Apart from add_steps, so that its divisions can come before the wait for the inputs. */
    CVD_INLINE void aim_at(int tile_pixel)
    {
        if constexpr (Tile::SLICES > 0)
#pragma unroll
            for (int slab = 0; slab < Tile::SLABS; slab++)
                rows[slab].locate(a.conv, tile_pixel, warpgroup * Tile::SLABS + slab);
    }

    /* next_turn, if given, is signalled once the last product is under way. */
    CVD_INLINE void add_steps(typename Tile::sums_type &sums, int first_step, int steps,
                              barrier *next_turn)
    {
        if constexpr (UNROLLS_3X3)
            if (a.conv.r == 3 && a.conv.s == 3 && first_step % 9 == 0 && steps % 9 == 0)
                return multiply_3x3_halos<Tile>(sums[0], a, shared, barriers, rows[0], steps / 9,
                                                &cursor);
        if constexpr (Tile::SLICES > 0)
            multiply_halos<Tile>(sums, a, shared, barriers, rows, halo_tap(a.conv, first_step),
                                 steps, &cursor);
        else
            multiply_windows<Tile>(sums, a, shared, barriers, warpgroup, steps, &cursor.stage,
                                   next_turn);
    }
};

} // namespace hopper
