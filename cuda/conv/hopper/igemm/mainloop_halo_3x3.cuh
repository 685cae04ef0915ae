/* mainloop_halo_3x3.cuh: the halo main loop unrolled for a 3x3 filter, for a single narrow
 * warpgroup or a chain's narrow head in 8 bits. There a tap's address takes longer to compute than
 * its wgmmas run, and no other warpgroup fills the gap, so the nine addresses are computed once. */
#pragma once

#include "conv/hopper/igemm/mainloop_halo.cuh"

namespace hopper
{

template <class Tile>
constexpr bool has_3x3_halos = Tile::ROWS == 64 && Tile::COLUMNS == 64 && Tile::SLICES == 4;

/* As mainloop_halo, over whole blocks of channels. */
template <class Tile>
CVD_DEVICE void mainloop_halo_3x3(sum_of<typename Tile::T> (&sums)[Tile::COLUMNS / 2],
                                  const igemm_args &a, uint32_t shared, igemm_barriers *barriers,
                                  const halo_row &row, int blocks, igemm_cursor *cursor)
{
    constexpr int TAPS = 9;
    const cvd_igemm_tiling &tiling = a.tiling;
    const bool streams = !tiling.choice.resident, signals = threadIdx.x % 32 == 0;
    const uint64_t first_weights = swizzled_descriptor(shared + tiling.weights_offset);
    const uint32_t zeros = cvd_shared_address(barriers->zeros); /* which lie after the patches */
    ring_cursor &stage = cursor->stage, &patch = cursor->patch;
    stage.slot = streams ? stage.slot : 0;
    uint32_t addresses[TAPS];
#pragma unroll
    for (int tap = 0; tap < TAPS; tap++)
        addresses[tap] = row.address(a.conv, tap / 3 * a.conv.dilation_h,
                                     tap % 3 * a.conv.dilation_w, shared, zeros);

    int previous = 0;
    bool releases = false;
    fence_sums(sums);
#pragma unroll 1
    for (; blocks > 0; blocks--, patch.advance(tiling.choice.patches)) {
        const int offset = patch.slot * tiling.patch_rows * CVD_TILE_ROW_BYTES;
        uint4 fragments[TAPS][Tile::SLICES];
        const auto gather = [&](int tap) {
            const uint32_t address = addresses[tap] + (addresses[tap] < zeros ? offset : 0);
#pragma unroll
            for (int i = 0; i < Tile::SLICES; i++)
                fragments[tap][i] = load_fragment(address ^ i * 32);
        };
        barriers->patch_full[patch.slot].wait(patch.parity);
        gather(0);
#pragma unroll
        for (int tap = 0; tap < TAPS; tap++, stage.advance(tiling.choice.stages)) {
            const uint64_t weights = descriptor_at(first_weights, stage.slot * Tile::WEIGHT_BYTES);
            if (streams)
                barriers->full[stage.slot].wait(stage.parity);
            wgmma_fence();
#pragma unroll
            for (int i = 0; i < Tile::SLICES; i++)
                wgmma<typename Tile::T>(sums, fragments[tap][i], descriptor_at(weights, i * 32));
            wgmma_commit();
            if (tap + 1 < TAPS)
                gather(tap + 1);
            wgmma_wait<1>();
            if (releases)
                barriers->empty[previous].arrive();
            releases = streams && signals;
            previous = stage.slot;
        }
        if (signals)
            barriers->patch_empty[patch.slot].arrive();
    }
    wgmma_wait<0>();
    if (releases)
        barriers->empty[previous].arrive();
    fence_sums(sums);
}

} // namespace hopper
