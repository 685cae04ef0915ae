/* mainloop_im2col.cuh: the feed for any geometry. One thread keeps a ring of stages filled through
 * the copy engine, which also does the padding, stride and dilation, and the warpgroups multiply
 * each stage as it lands. */
#pragma once

#include "conv/hopper/igemm/tile.cuh"

namespace hopper
{

/* The input position, as (w, h, n), of the window behind an output pixel. */
CVD_INLINE int3 window_corner(const cvd_conv &conv, unsigned pixel)
{
    const unsigned row = pixel / conv.q, image = row / conv.p;
    return {int(pixel - row * conv.q) * conv.stride_w - conv.pad_left,
            int(row - image * conv.p) * conv.stride_h - conv.pad_top, int(image)};
}

/* Likewise in the sources after the first, whose filters are 1x1. */
CVD_INLINE int3 side_corner(const igemm_args &a, unsigned pixel)
{
    const unsigned row = pixel / a.conv.q, image = row / a.conv.p;
    return {int(pixel - row * a.conv.q) * a.side_stride.x,
            int(row - image * a.conv.p) * a.side_stride.y, int(image)};
}

CVD_INLINE bool side_is_strided(const igemm_args &a)
{
    return a.side_stride.x * a.side_stride.y > 1;
}

/* The source, the channels and the filter tap of a step. */
template <class Tile>
struct step_place {
    int source = 0, steps_left; /* in the source, with this one */
    int channel, down = 0, right = 0;

    CVD_INLINE step_place(const igemm_args &a, unsigned step)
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

    CVD_INLINE window_origin(const igemm_args &a, int tile_pixel) : pixel(tile_pixel)
    {
        if (!a.pointwise)
            corner = window_corner(a.conv, pixel);
        if (a.tiling.source_count > 1 && side_is_strided(a))
            side = side_corner(a, pixel);
    }
};

/* Calls feed(count, load) for each source that the steps touch, and feed calls load(to, landed)
 * that often. A lone thread takes several cycles an instruction, and a narrow tile's step only 128,
 * so every choice that can be is made outside feed's loop. */
template <class Tile, class Feed>
CVD_INLINE void walk_sources(const igemm_args &a, const window_origin &from, step_place<Tile> at,
                             int steps, Feed feed)
{
#pragma unroll 1
    for (;;) {
        const int count = min(steps, at.steps_left);
        const CUtensorMap *map = &a.x[at.source];
        if (at.source ? side_is_strided(a) : !a.pointwise) {
            const int3 corner = at.source ? from.side : from.corner;
            const int channels = at.source ? 0 : a.tiling.channel_blocks * Tile::DEPTH;
            const int width = a.conv.s * a.conv.dilation_w;
            feed(count, [&](uint32_t to, barrier *landed) {
                load_tap(to, map, at.channel, corner, at.right, at.down, landed);
                const bool next_tap = (at.channel += Tile::DEPTH) == channels;
                at.channel = next_tap ? 0 : at.channel;
                at.right += next_tap ? a.conv.dilation_w : 0;
                at.down += at.right == width ? a.conv.dilation_h : 0;
                at.right = at.right == width ? 0 : at.right;
            });
        } else {
            feed(count, [&](uint32_t to, barrier *landed) {
                load_box(to, map, at.channel, from.pixel, landed);
                at.channel += Tile::DEPTH;
            });
        }
        if ((steps -= count) == 0)
            return;
        at.steps_left = a.tiling.source_steps[++at.source];
        at.channel = at.down = at.right = 0;
    }
}

CVD_INLINE void prefetch_side_maps(const igemm_args &a)
{
#pragma unroll 1
    for (int i = 1; i < a.tiling.source_count; i++)
        prefetch_map(&a.x[i]);
}

/* The whole life of the loading thread. */
template <class Tile>
CVD_INLINE void load_windows(const igemm_args &a, uint32_t shared, igemm_barriers *barriers,
                             const igemm_share &share)
{
    const int stages = a.tiling.choice.stages;
    const bool resident = a.tiling.choice.resident;
    const int stage_bytes = Tile::X_BYTES + (resident ? 0 : Tile::WEIGHT_BYTES);
    tile_origin origin = origin_of<Tile>(a, share.first_tile);
    const uint8_t *d_weights = weights_at(a, share.first_step, origin.filter);
    const auto load_next_weights = [&](int slot, barrier *landed) {
        load_weights<Tile>(a, shared, slot, d_weights, landed);
        d_weights += a.step_bytes;
    };
    const auto open_stage = [&](int slot) {
        barriers->full[slot].arrive_expecting(stage_bytes);
        if (!resident)
            load_next_weights(slot, &barriers->full[slot]);
    };

    /* Weights do not depend on the layer before, so they load while that is still running. */
    if (resident) {
        barriers->weights.arrive_expecting(share.steps * Tile::WEIGHT_BYTES);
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
    const auto feed = [&](int count, auto load) {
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
        walk_sources<Tile>(a, window_origin(a, origin.pixel), first, share.steps, feed);
        tile += share.tile_stride;
        if (tile >= tile_count(a))
            return prefetch_upcoming(a);
        origin = origin_of<Tile>(a, tile);
        d_weights = weights_at(a, share.first_step, origin.filter);
    }
}

/* Adds one tile's steps to a warpgroup's sums. */
template <class Tile>
CVD_INLINE void multiply_windows(typename Tile::sums_type &sums, const igemm_args &a,
                                 uint32_t shared, igemm_barriers *barriers, int warpgroup,
                                 int steps, ring_cursor *stage, barrier *next_turn)
{
    constexpr int SLAB_BYTES = 64 * CVD_TILE_ROW_BYTES;
    const uint64_t first_x = swizzled_operand(shared + warpgroup * Tile::SLABS * SLAB_BYTES);
    const uint64_t first_weights = swizzled_operand(shared + a.tiling.weights_offset);
    const bool signals = threadIdx.x % 32 == 0;
    for (auto &slab : sums)
        pin(slab);

    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        const uint64_t x = operand_after(first_x, stage->slot * Tile::X_BYTES);
        const uint64_t weights = operand_after(
            first_weights, (a.tiling.choice.resident ? step : stage->slot) * Tile::WEIGHT_BYTES);
        barriers->full[stage->slot].wait(stage->parity);
        begin_products();
#pragma unroll
        for (int bytes = 0; bytes < CVD_TILE_ROW_BYTES; bytes += 32)
#pragma unroll
            for (int slab = 0; slab < Tile::SLABS; slab++)
                multiply<typename Tile::T>(sums[slab], operand_after(x, slab * SLAB_BYTES + bytes),
                                           operand_after(weights, bytes));
        commit_products();
        await_products<1>();
        if (step > 0 && signals)
            barriers->empty[previous].arrive();
        previous = stage->slot;
        stage->advance(a.tiling.choice.stages);
    }
    if (next_turn && signals)
        next_turn->arrive();
    await_products<0>();
    if (signals)
        barriers->empty[previous].arrive();
    for (auto &slab : sums)
        pin(slab);
}

} // namespace hopper
