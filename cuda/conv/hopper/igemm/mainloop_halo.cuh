/* mainloop_halo.cuh: the main loop that loads each pixel once, not once per tap.
 *
 * Where the output is as large as the input, a tap of consecutive output pixels is consecutive
 * input pixels. So one patch, the tile's pixels with a halo before and after, serves all taps of a
 * block of channels. Warps gather their rows from it with ldmatrix, and a lane whose tap falls
 * outside the image reads zeros instead. Steps go tap by tap within a block, and the stages hold
 * only weights. */
#pragma once

#include "conv/hopper/igemm/tile.cuh"

namespace hopper
{

/* Goes through the weights, which are packed tap by tap, in the order of the steps. */
struct halo_weights {
    const uint8_t *d_next;
    int64_t tap_bytes,
        block_bytes; /* to the next tap, and from a block's last to the next's first */
    int taps, taps_left;

    CVD_DEVICE halo_weights(const igemm_args &a, int block, int tap, int filter)
        : d_next(weights_at(a, tap * a.tiling.channel_blocks + block, filter)),
          tap_bytes(a.tiling.channel_blocks * a.step_bytes), taps(a.conv.r * a.conv.s),
          taps_left(taps - tap)
    {
        block_bytes = a.step_bytes - (taps - 1) * tap_bytes;
    }
    CVD_DEVICE const uint8_t *take()
    {
        const uint8_t *d_taken = d_next;
        const bool next_block = --taps_left == 0;
        taps_left = next_block ? taps : taps_left;
        d_next += next_block ? block_bytes : tap_bytes;
        return d_taken;
    }
};

/* Weights do not depend on the layer before, so they load while that is still running. Gives the
 * number of steps whose weights are on their way. */
template <class Tile>
CVD_DEVICE int load_first_weights(const igemm_args &a, uint32_t shared, igemm_barriers *barriers,
                                  halo_weights *weights, int steps)
{
    const bool resident = a.tiling.choice.resident;
    const int count = resident ? steps : min(a.tiling.choice.stages, steps);
    if (resident)
        barriers->weights.arrive_expect_tx(count * Tile::WEIGHT_BYTES);
#pragma unroll 1
    for (int step = 0; step < count; step++) {
        mbarrier *landed = resident ? &barriers->weights : &barriers->full[step];
        if (!resident)
            landed->arrive_expect_tx(Tile::WEIGHT_BYTES);
        load_weights<Tile>(a, shared, step, weights->take(), landed);
    }
    if (count < steps)
        prefetch_weights(a);
    return count;
}

/* Fills the next patch. load(to, row, landed) fetches the box that starts at one of its rows. */
template <class Load>
CVD_DEVICE void fill_patch(const cvd_igemm_tiling &tiling, uint32_t shared,
                           igemm_barriers *barriers, ring_cursor *patch, Load load)
{
    const int slot = patch->slot;
    barriers->patch_empty[slot].wait(patch->parity ^ 1);
    barriers->patch_full[slot].arrive_expect_tx(tiling.patch_rows * CVD_TILE_ROW_BYTES);
#pragma unroll 1
    for (int row = 0; row < tiling.patch_rows; row += tiling.box_rows)
        load(shared + (slot * tiling.patch_rows + row) * CVD_TILE_ROW_BYTES, row,
             &barriers->patch_full[slot]);
    patch->advance(tiling.choice.patches);
}

template <class Tile>
CVD_DEVICE void load_patch(const igemm_args &a, uint32_t shared, igemm_barriers *barriers,
                           int block, int tile_pixel, ring_cursor *patch)
{
    const int first = tile_pixel - a.conv.pad_top * a.conv.w - a.conv.pad_left;
    fill_patch(a.tiling, shared, barriers, patch, [&](uint32_t to, int row, mbarrier *landed) {
        tma_load_2d(to, &a.x[0], block * Tile::DEPTH, first + row, landed);
    });
}

template <class Tile>
CVD_DEVICE void load_volume_patch(const igemm_args &a, uint32_t shared, igemm_barriers *barriers,
                                  int block, int tile_pixel, ring_cursor *patch)
{
    const cvd_volume_patch at =
        cvd_volume_patch_at(&a.conv, a.tiling.plane_blocks, tile_pixel, block);
    fill_patch(a.tiling, shared, barriers, patch, [&](uint32_t to, int row, mbarrier *landed) {
        tma_load_3d(to, &a.x[0], at.block * Tile::DEPTH, at.pixel + row, at.volume, landed);
    });
}

/* The producer of the halo main loop. */
template <class Tile>
CVD_DEVICE void produce_halo(const igemm_args &a, uint32_t shared, igemm_barriers *barriers,
                             const igemm_share &share)
{
    const cvd_igemm_tiling &tiling = a.tiling;
    const int taps = a.conv.r * a.conv.s, stages = tiling.choice.stages;
    const int first_block = unsigned(share.first_step) / taps;
    const int first_tap = share.first_step - first_block * taps;
    tile_origin origin = origin_of<Tile>(a, share.first_tile);
    halo_weights weights(a, first_block, first_tap, origin.filter);
    int loaded = load_first_weights<Tile>(a, shared, barriers, &weights, share.steps);
    ring_cursor stage = {loaded - 1}, patch;
    stage.advance(stages);
    await_inputs();

#pragma unroll 1
    for (int tile = share.first_tile;;) {
#pragma unroll 1
        for (int block = first_block, end = -first_tap; end < share.steps; block++) {
            if (is_deep<Tile>(a))
                load_volume_patch<Tile>(a, shared, barriers, block, origin.pixel, &patch);
            else
                load_patch<Tile>(a, shared, barriers, block, origin.pixel, &patch);
            end = min(end + taps, share.steps);
#pragma unroll 1
            for (; loaded < end; loaded++, stage.advance(stages)) {
                barriers->empty[stage.slot].wait(stage.parity ^ 1);
                barriers->full[stage.slot].arrive_expect_tx(Tile::WEIGHT_BYTES);
                load_weights<Tile>(a, shared, stage.slot, weights.take(),
                                   &barriers->full[stage.slot]);
            }
        }
        tile += share.tile_stride;
        if (tile >= tile_count(a))
            return prefetch_upcoming(a);
        origin = origin_of<Tile>(a, tile);
        weights = halo_weights(a, first_block, first_tap, origin.filter);
        loaded = tiling.choice.resident ? loaded : 0;
    }
}

/* A tap's offset from the window's corner. */
struct halo_tap {
    int down = 0, right = 0;

    CVD_DEVICE halo_tap(const cvd_conv &conv, unsigned step)
    {
        const unsigned row = step / conv.s;
        down = row % conv.r * conv.dilation_h;
        right = (step - row * conv.s) * conv.dilation_w;
    }
    /* True if the new step starts a block of channels. */
    CVD_DEVICE bool advance(const cvd_conv &conv)
    {
        const bool next_row = (right += conv.dilation_w) == conv.s * conv.dilation_w;
        right = next_row ? 0 : right;
        down += next_row ? conv.dilation_h : 0;
        const bool next_block = down == conv.r * conv.dilation_h;
        down = next_block ? 0 : down;
        return next_block;
    }
};

/* The tile row that a lane fetches for its warp, and the corner of that row's window. */
struct halo_row {
    int row, h, w;

    static CVD_DEVICE int within_tile(int slab)
    {
        return slab * 64 + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 16;
    }
    CVD_DEVICE void locate(const cvd_conv &conv, int tile_pixel, int slab)
    {
        row = within_tile(slab);
        const unsigned pixel = tile_pixel + row, line = pixel / conv.w;
        h = int(line % conv.h) - conv.pad_top;
        w = int(pixel - line * conv.w) - conv.pad_left;
    }
    /* The address of a tap's first 32 bytes. A tap in the padding reads zeros from the same
     * banks. */
    CVD_DEVICE uint32_t address(const cvd_conv &conv, int down, int right, uint32_t patch,
                                uint32_t zeros) const
    {
        const int index = row + down * conv.w + right;
        const bool inside =
            unsigned(h + down) < unsigned(conv.h) && unsigned(w + right) < unsigned(conv.w);
        return (inside ? patch + index * CVD_TILE_ROW_BYTES : zeros) +
               (((index & 7) ^ (threadIdx.x % 32 / 16)) << 4);
    }
};

/* Adds one tile's steps to a warpgroup's sums. Each group of wgmmas takes some 128 cycles, long
 * enough to hide the next group's ldmatrix. Resident weights are all in shared memory already, and
 * need no mbarriers. */
template <class Tile>
CVD_DEVICE void mainloop_halo(typename Tile::sums_type &sums, const igemm_args &a, uint32_t shared,
                              igemm_barriers *barriers, const halo_row (&rows)[Tile::SLABS],
                              halo_tap at, int steps, igemm_cursor *cursor)
{
    constexpr int GROUP = Tile::HALO_GROUP;
    const cvd_igemm_tiling &tiling = a.tiling;
    const bool streams = !tiling.choice.resident, signals = threadIdx.x % 32 == 0;
    const uint64_t first_weights = swizzled_descriptor(shared + tiling.weights_offset);
    const uint32_t zeros = cvd_shared_address(barriers->zeros);
    const int patch_bytes = tiling.patch_rows * CVD_TILE_ROW_BYTES;
    ring_cursor &stage = cursor->stage, &patch = cursor->patch;
    stage.slot = streams ? stage.slot : 0;
    uint32_t addresses[Tile::SLABS];
    const auto locate = [&] {
#pragma unroll
        for (int slab = 0; slab < Tile::SLABS; slab++)
            addresses[slab] = rows[slab].address(a.conv, at.down, at.right,
                                                 shared + patch.slot * patch_bytes, zeros);
    };
    const auto issue_group = [&](int first) {
        const uint64_t weights = descriptor_at(first_weights, stage.slot * Tile::WEIGHT_BYTES);
        uint4 fragments[GROUP][Tile::SLABS];
#pragma unroll
        for (int i = 0; i < GROUP * Tile::SLABS; i++)
            fragments[i / Tile::SLABS][i % Tile::SLABS] =
                load_fragment(addresses[i % Tile::SLABS] ^ (first + i / Tile::SLABS) * 32);
        if (first == 0 && streams)
            barriers->full[stage.slot].wait(stage.parity);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < GROUP * Tile::SLABS; i++)
            wgmma<typename Tile::T>(sums[i % Tile::SLABS],
                                    fragments[i / Tile::SLABS][i % Tile::SLABS],
                                    descriptor_at(weights, (first + i / Tile::SLABS) * 32));
        wgmma_commit();
    };

    /* Returns false after the last step. The next step's addresses are computed while the wgmmas
     * run. */
    int previous = 0;
    bool releases = false;
    const auto take_step = [&] {
#pragma unroll
        for (int first = 0; first < Tile::SLICES; first += GROUP) {
            if (first > 0)
                wgmma_wait<1>();
            issue_group(first);
        }
        const bool more = --steps > 0, ends_patch = at.advance(a.conv) | !more;
        ring_cursor next_patch = patch;
        next_patch.advance(tiling.choice.patches);
        const int spent_patch = patch.slot;
        patch.slot = ends_patch ? next_patch.slot : patch.slot;
        locate();
        wgmma_wait<1>();
        if (releases)
            barriers->empty[previous].arrive();
        releases = streams && signals;
        previous = stage.slot;
        stage.advance(tiling.choice.stages);
        if (__builtin_expect(ends_patch, 0)) {
            patch.parity = next_patch.parity;
            if (signals)
                barriers->patch_empty[spent_patch].arrive();
            if (more)
                barriers->patch_full[patch.slot].wait(patch.parity);
        }
        return more;
    };

    for (auto &slab : sums)
        fence_sums(slab);
    locate();
    barriers->patch_full[patch.slot].wait(patch.parity);
    /* A group's registers are in use until the next has been issued, so an iteration has two
     * groups. */
    while (take_step() && (GROUP < Tile::SLICES || take_step())) {
    }
    wgmma_wait<0>();
    if (releases)
        barriers->empty[previous].arrive();
    for (auto &slab : sums)
        fence_sums(slab);
}

} // namespace hopper
