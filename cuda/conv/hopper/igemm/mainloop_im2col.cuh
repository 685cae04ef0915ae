/* mainloop_im2col.cuh: the main loop for any geometry. The producer keeps a ring of stages filled
 * through TMA, whose im2col mode handles padding, stride and dilation. The consumers multiply each
 * stage as it arrives. */
#pragma once

#include "conv/hopper/igemm/tile.cuh"

namespace hopper
{

/* The input position, as (w, h, n), of the window behind an output pixel. */
CVD_DEVICE int3 window_corner(const cvd_conv &conv, unsigned pixel)
{
    const unsigned row = pixel / conv.q, image = row / conv.p;
    return {int(pixel - row * conv.q) * conv.stride_w - conv.pad_left,
            int(row - image * conv.p) * conv.stride_h - conv.pad_top, int(image)};
}

/* Likewise in the sources after the first, whose filters are 1x1. */
CVD_DEVICE int3 side_corner(const igemm_args &a, unsigned pixel)
{
    const unsigned row = pixel / a.conv.q, image = row / a.conv.p;
    return {int(pixel - row * a.conv.q) * a.side_stride.x,
            int(row - image * a.conv.p) * a.side_stride.y, int(image)};
}

CVD_DEVICE bool side_is_strided(const igemm_args &a)
{
    return a.side_stride.x * a.side_stride.y > 1;
}

/* The source, the channels and the filter tap of a step. */
template <class Tile>
struct step_place {
    int source = 0, steps_left; /* in the source, with this one */
    int channel, down = 0, right = 0;

    CVD_DEVICE step_place(const igemm_args &a, unsigned step)
    {
        for (; step >= unsigned(a.tiling.source_steps[source]); source++)
            step -= a.tiling.source_steps[source];
        steps_left = a.tiling.source_steps[source] - step;
        if (source == 0 && step > 0) {
            const unsigned tap = step / a.tiling.channel_blocks, r = tap / a.conv.s;
            step -= tap * a.tiling.channel_blocks;
            down = r * a.conv.dilation_h;
            right = (tap - r * a.conv.s) * a.conv.dilation_w;
        }
        channel = step * Tile::DEPTH;
    }
};

/* Where a tile's inputs begin. */
struct window_origin {
    int pixel;
    int3 corner = {}, side = {};

    CVD_DEVICE window_origin(const igemm_args &a, int tile_pixel) : pixel(tile_pixel)
    {
        if (!a.pointwise)
            corner = window_corner(a.conv, pixel);
        if (a.tiling.source_count > 1 && side_is_strided(a))
            side = side_corner(a, pixel);
    }
};

/* Calls issue(count, load) for each source that the steps touch, and issue calls load(to, landed)
 * that many times. A single thread needs several cycles per instruction, and a step of a narrow
 * tile lasts only 128, so every possible branch is taken outside that loop. */
template <class Tile, class Issue>
CVD_DEVICE void for_each_source(const igemm_args &a, const window_origin &from, step_place<Tile> at,
                                int steps, Issue issue)
{
#pragma unroll 1
    for (;;) {
        const int count = min(steps, at.steps_left);
        const CUtensorMap *map = &a.x[at.source];
        if (at.source ? side_is_strided(a) : !a.pointwise) {
            const int3 corner = at.source ? from.side : from.corner;
            const int channels = at.source ? 0 : a.tiling.channel_blocks * Tile::DEPTH;
            const int width = a.conv.s * a.conv.dilation_w;
            issue(count, [&](uint32_t to, mbarrier *landed) {
                tma_load_im2col(to, map, at.channel, corner, at.right, at.down, landed);
                const bool next_tap = (at.channel += Tile::DEPTH) == channels;
                at.channel = next_tap ? 0 : at.channel;
                at.right += next_tap ? a.conv.dilation_w : 0;
                at.down += at.right == width ? a.conv.dilation_h : 0;
                at.right = at.right == width ? 0 : at.right;
            });
        } else {
            issue(count, [&](uint32_t to, mbarrier *landed) {
                tma_load_2d(to, map, at.channel, from.pixel, landed);
                at.channel += Tile::DEPTH;
            });
        }
        if ((steps -= count) == 0)
            return;
        at.steps_left = a.tiling.source_steps[++at.source];
        at.channel = at.down = at.right = 0;
    }
}

/* Likewise for the one source of a convolution with a depth. */
template <class Tile, class Issue>
CVD_DEVICE void walk_volume(const igemm_args &a, int pixel, const igemm_share &share, Issue issue)
{
    cvd_volume_load at =
        cvd_volume_load_at(&a.conv, a.tiling.plane_blocks, pixel, share.first_step);
    issue(share.steps, [&](uint32_t to, mbarrier *landed) {
        tma_load_im2col(to, &a.x[0], at.block * Tile::DEPTH, int4{at.w, at.h, at.d, at.volume},
                        int3{at.right, at.down, at.back}, landed);
        cvd_volume_load_advance(&a.conv, a.tiling.plane_blocks, &at);
    });
}

CVD_DEVICE void prefetch_side_maps(const igemm_args &a)
{
#pragma unroll 1
    for (int i = 1; i < a.tiling.source_count; i++)
        prefetch_tensor_map(&a.x[i]);
}

/* The producer of the im2col main loop. */
template <class Tile>
CVD_DEVICE void produce_im2col(const igemm_args &a, uint32_t shared, igemm_barriers *barriers,
                               const igemm_share &share)
{
    const int stages = a.tiling.choice.stages;
    const bool resident = a.tiling.choice.resident;
    const int stage_bytes = Tile::X_BYTES + (resident ? 0 : Tile::WEIGHT_BYTES);
    tile_origin origin = origin_of<Tile>(a, share.first_tile);
    const uint8_t *d_weights = weights_at(a, share.first_step, origin.filter);
    const auto load_next_weights = [&](int slot, mbarrier *landed) {
        load_weights<Tile>(a, shared, slot, d_weights, landed);
        d_weights += a.step_bytes;
    };
    const auto open_stage = [&](int slot) {
        barriers->full[slot].arrive_expect_tx(stage_bytes);
        if (!resident)
            load_next_weights(slot, &barriers->full[slot]);
    };

    /* Weights do not depend on the layer before, so they load while that is still running. */
    if (resident) {
        barriers->weights.arrive_expect_tx(share.steps * Tile::WEIGHT_BYTES);
#pragma unroll 1
        for (int step = 0; step < share.steps; step++)
            load_next_weights(step, &barriers->weights);
    }
    int opened = min(stages, share.steps);
#pragma unroll 1
    for (int step = 0; step < opened; step++)
        open_stage(step);
    if (!resident && opened < share.steps)
        prefetch_weights(a);
    prefetch_side_maps(a);

    ring_cursor stage;
    const auto issue = [&](int count, auto load) {
        if (const int early = min(count, opened)) {
            const int end = stage.slot + early;
            await_inputs();
#pragma unroll 1
            do
                load(shared + stage.slot * Tile::X_BYTES, &barriers->full[stage.slot]);
            while (++stage.slot < end);
            stage.slot--;
            stage.advance(stages);
            opened -= early;
            count -= early;
        }
#pragma unroll 1
        for (; count > 0; count--, stage.advance(stages)) {
            barriers->empty[stage.slot].wait(stage.parity ^ 1);
            open_stage(stage.slot);
            load(shared + stage.slot * Tile::X_BYTES, &barriers->full[stage.slot]);
        }
    };
    const step_place<Tile> first(a, share.first_step);
#pragma unroll 1
    for (int tile = share.first_tile;;) {
        if (is_deep<Tile>(a))
            walk_volume<Tile>(a, origin.pixel, share, issue);
        else
            for_each_source<Tile>(a, window_origin(a, origin.pixel), first, share.steps, issue);
        tile += share.tile_stride;
        if (tile >= tile_count(a))
            return prefetch_upcoming(a);
        origin = origin_of<Tile>(a, tile);
        d_weights = weights_at(a, share.first_step, origin.filter);
    }
}

/* Adds one tile's steps to a warpgroup's sums. */
template <class Tile>
CVD_DEVICE void mainloop_im2col(typename Tile::sums_type &sums, const igemm_args &a,
                                uint32_t shared, igemm_barriers *barriers, int warpgroup, int steps,
                                ring_cursor *stage, mbarrier *next_turn)
{
    constexpr int SLAB_BYTES = 64 * CVD_TILE_ROW_BYTES;
    const uint64_t first_x = swizzled_descriptor(shared + warpgroup * Tile::SLABS * SLAB_BYTES);
    const uint64_t first_weights = swizzled_descriptor(shared + a.tiling.weights_offset);
    const bool signals = threadIdx.x % 32 == 0;
    for (auto &slab : sums)
        fence_sums(slab);

    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        const uint64_t x = descriptor_at(first_x, stage->slot * Tile::X_BYTES);
        const uint64_t weights = descriptor_at(
            first_weights, (a.tiling.choice.resident ? step : stage->slot) * Tile::WEIGHT_BYTES);
        barriers->full[stage->slot].wait(stage->parity);
        wgmma_fence();
#pragma unroll
        for (int bytes = 0; bytes < CVD_TILE_ROW_BYTES; bytes += 32)
#pragma unroll
            for (int slab = 0; slab < Tile::SLABS; slab++)
                wgmma<typename Tile::T>(sums[slab], descriptor_at(x, slab * SLAB_BYTES + bytes),
                                        descriptor_at(weights, bytes));
        wgmma_commit();
        wgmma_wait<1>();
        if (step > 0 && signals)
            barriers->empty[previous].arrive();
        previous = stage->slot;
        stage->advance(a.tiling.choice.stages);
    }
    if (next_turn && signals)
        next_turn->arrive();
    wgmma_wait<0>();
    if (signals)
        barriers->empty[previous].arrive();
    for (auto &slab : sums)
        fence_sums(slab);
}

} // namespace hopper
