/* producer.cuh: the three threads that issue a chain's TMA loads and stores, and what they share
 * with the consumer warpgroups. conv/hopper/chain/tiling.h has the terms. */
#pragma once

#include "conv/hopper/igemm/mainloop.cuh"

extern "C" {
#include "conv/hopper/chain/tiling.h"
}

namespace hopper
{

struct chain_args {
    igemm_args front, middle, tail;
    cvd_chain_layout layout;
};

using chain_kernel = void (*)(chain_args);

/* The kernel for cvd_igemm_choice.kernel. The files kernels_*.cu instantiate it. */
template <class T>
chain_kernel chain_kernel_at(int index);

template <class Element, int WARPGROUP_COUNT, int HEAD_COLUMNS, int TAIL_COLUMNS>
struct chain_tile {
    using T = Element;
    static constexpr bool QUANTISED = sizeof(T) == 1;
    static constexpr int WARPGROUPS = WARPGROUP_COUNT, HEAD = HEAD_COLUMNS;
    static constexpr int SLOT_ROWS = CVD_CHAIN_SLOT_ROWS(HEAD, TAIL_COLUMNS);
    static constexpr int SLOT_STEPS = SLOT_ROWS / CVD_CHAIN_CHUNK;
    static constexpr int TAIL_SLOTS = TAIL_COLUMNS / SLOT_ROWS;
    /* A slot's worth of columns, which is all of the head or a part of the tail; and a chunk. */
    using Wide =
        igemm_tile<T, 1, WARPGROUPS, 1, SLOT_ROWS, 1, CVD_CHAIN_HEAD_SLICES(HEAD, QUANTISED)>;
    using Chunk = igemm_tile<T, 1, WARPGROUPS, 1, CVD_CHAIN_CHUNK, 1, 0>;
    /* The chunks behind a step of the tail, and the middle's steps that come from the head. */
    static constexpr int STEP_CHUNKS = Chunk::DEPTH / CVD_CHAIN_CHUNK;
    static constexpr int HEAD_STEPS = (HEAD + Chunk::DEPTH - 1) / Chunk::DEPTH;
    static constexpr int BUFFER_BYTES = Chunk::X_BYTES / STEP_CHUNKS;
};

struct chain_barriers : igemm_barriers {
    mbarrier input_full[CVD_CHAIN_MAX_INPUTS], input_empty[CVD_CHAIN_MAX_INPUTS];
};
static_assert(sizeof(chain_barriers) <= CVD_CHAIN_BARRIER_BYTES);

/* Whether the middle GEMM's chunks pass through the output buffers. */
CVD_DEVICE bool buffers_middle(const chain_args &a)
{
    return a.middle.d_y || a.middle.d_residual;
}

/* The producer of weights. They do not depend on the layer before, so it puts off the PDL wait
 * until the ring is full. */
template <class Chain>
CVD_DEVICE void load_chain_weights(const chain_args &a, uint32_t shared, chain_barriers *barriers)
{
    constexpr int SLOT_BYTES = Chain::Wide::WEIGHT_BYTES, STEP_BYTES = Chain::Chunk::WEIGHT_BYTES;
    const cvd_igemm_tiling &tiling = a.front.tiling;
    const bool resident = tiling.choice.resident;
    ring_cursor stage;
    bool awaited = false;

    /* Fills the next slot with `count` parts that lie `gap` bytes apart. */
    const auto fill = [&](const uint8_t *d_from, int count, int bytes, int64_t gap) {
        mbarrier *landed = resident ? &barriers->weights : &barriers->full[stage.slot];
        if (stage.parity && !awaited) {
            if (Chain::HEAD)
                prefetch_weights(a.front);
            prefetch_weights(a.middle);
            prefetch_weights(a.tail);
            await_inputs();
            awaited = true;
        }
        if (!resident) {
            barriers->empty[stage.slot].wait(stage.parity ^ 1);
            landed->arrive_expect_tx(count * bytes);
        }
        for (int i = 0; i < count; i++)
            tma_load_bulk(shared + tiling.weights_offset + stage.slot * SLOT_BYTES + i * bytes,
                          d_from + i * gap, bytes, landed);
        stage.advance(tiling.choice.stages);
    };

    const int head_steps = Chain::HEAD ? tiling.steps : 0, steps = a.middle.tiling.steps;
    if (resident)
        barriers->weights.arrive_expect_tx(
            head_steps * SLOT_BYTES +
            a.layout.chunks *
                (steps * STEP_BYTES + Chain::TAIL_SLOTS * SLOT_BYTES / Chain::STEP_CHUNKS));
    for (int tile = blockIdx.x; tile < tiling.row_tiles; tile += gridDim.x) {
        halo_weights head(a.front, 0, 0, 0);
#pragma unroll 1
        for (int step = 0; step < head_steps; step++)
            fill(head.take(), 1, SLOT_BYTES, 0);
        for (int chunk = 0; chunk < a.layout.chunks; chunk++) {
            constexpr int APART = Chain::QUANTISED ? Chain::HEAD_STEPS : 0;
            if (APART > 0)
                fill(a.middle.d_weights + chunk * STEP_BYTES, APART, STEP_BYTES, 0);
            for (int step = APART; step < steps; step += Chain::SLOT_STEPS)
                fill(a.middle.d_weights + step * a.middle.step_bytes + chunk * STEP_BYTES,
                     min(Chain::SLOT_STEPS, steps - step), STEP_BYTES, a.middle.step_bytes);
            if ((chunk + 1) % Chain::STEP_CHUNKS != 0)
                continue;
#pragma unroll 1
            for (int part = 0; part < Chain::TAIL_SLOTS; part++)
                fill(a.tail.d_weights + chunk / Chain::STEP_CHUNKS * a.tail.step_bytes +
                         part * SLOT_BYTES,
                     1, SLOT_BYTES, 0);
        }
        if (resident)
            return;
    }
}

/* The producer of the head's patches and the middle GEMM's inputs. */
template <class Chain>
CVD_DEVICE void load_chain_inputs(const chain_args &a, uint32_t shared, chain_barriers *barriers)
{
    using Tile = typename Chain::Wide;
    const int steps = a.layout.input_steps;
    const step_place<Tile> first(a.middle, steps ? Chain::HEAD_STEPS : 0);
    prefetch_side_maps(a.middle);
    if (!Chain::HEAD)
        prefetch_tensor_map(&a.middle.x[0]);
    await_inputs();

    ring_cursor patch, input;
    for (int tile = blockIdx.x; tile < a.front.tiling.row_tiles; tile += gridDim.x) {
        const int pixel = origin_of<Tile>(a.front, tile).pixel;
        for (int block = 0; Chain::HEAD && block < a.front.tiling.channel_blocks; block++)
            load_patch<Tile>(a.front, shared, barriers, block, pixel, &patch);
        if (steps == 0)
            continue;
        const window_origin from(a.middle, pixel);
        mbarrier *landed = &barriers->input_full[input.slot];
        barriers->input_empty[input.slot].wait(input.parity ^ 1);
        landed->arrive_expect_tx(steps * Tile::X_BYTES);
        uint32_t to = shared + a.layout.inputs_offset + input.slot * steps * Tile::X_BYTES;
        for_each_source<Tile>(a.middle, from, first, steps, [&](int count, auto load) {
#pragma unroll 1
            for (; count > 0; count--, to += Tile::X_BYTES)
                load(to, landed);
        });
        input.advance(a.layout.inputs);
    }
}

/* Goes through the bands that pass the output buffers: a tile's chunks, then its tail. */
struct band_cursor {
    int tile = blockIdx.x, band; /* the tail's bands count from layout.chunks */
    ring_cursor buffer;

    CVD_DEVICE explicit band_cursor(const chain_args &a)
        : band(buffers_middle(a) ? 0 : a.layout.chunks)
    {
    }
    CVD_DEVICE bool is_done(const chain_args &a) const
    {
        return tile >= a.front.tiling.row_tiles;
    }
    CVD_DEVICE const igemm_args &gemm(const chain_args &a) const
    {
        return band < a.layout.chunks ? a.middle : a.tail;
    }
    CVD_DEVICE int filter(const chain_args &a) const
    {
        return (band < a.layout.chunks ? band : band - a.layout.chunks) * CVD_CHAIN_CHUNK;
    }
    CVD_DEVICE void advance(const chain_args &a)
    {
        buffer.advance(a.front.tiling.choice.buffers);
        if (++band < a.layout.chunks + a.layout.tail_bands)
            return;
        band = buffers_middle(a) ? 0 : a.layout.chunks;
        tile += gridDim.x;
    }
};

/* The store thread. It stores each filled buffer, and then loads the residual of a later band into
 * it. */
template <class Chain>
CVD_DEVICE void store_chain_bands(const chain_args &a, uint32_t shared, chain_barriers *barriers)
{
    using Tile = typename Chain::Chunk;
    const auto address = [&](const band_cursor &at) {
        return shared + a.front.tiling.output_offset + at.buffer.slot * Chain::BUFFER_BYTES;
    };
    band_cursor next(a);
    const auto hand_over = [&] {
        if (next.is_done(a))
            return;
        mbarrier *vacant = &barriers->vacant[0][next.buffer.slot];
        if (next.gemm(a).d_residual) {
            vacant->arrive_expect_tx(Chain::BUFFER_BYTES);
            tma_load_2d(address(next), &next.gemm(a).residual, next.filter(a),
                        origin_of<Tile>(a.front, next.tile).pixel, vacant);
        } else {
            vacant->arrive();
        }
        next.advance(a);
    };

    if (a.middle.d_residual)
        prefetch_tensor_map(&a.middle.residual);
    if (a.middle.d_y)
        prefetch_tensor_map(&a.middle.y);
    prefetch_tensor_map(&a.tail.y);
    await_inputs();
#pragma unroll 1
    for (int slot = 0; slot < a.front.tiling.choice.buffers; slot++)
        hand_over();
    for (band_cursor at(a); !at.is_done(a); at.advance(a)) {
        const int pixel = origin_of<Tile>(a.front, at.tile).pixel;
        barriers->filled[0][at.buffer.slot].wait(at.buffer.parity);
        if (at.gemm(a).d_y)
            tma_store_2d(&at.gemm(a).y, at.filter(a), pixel, address(at));
        if (!next.is_done(a))
            tma_store_wait<0>();
        hand_over();
    }
    tma_store_wait<0>();
}

} // namespace hopper
