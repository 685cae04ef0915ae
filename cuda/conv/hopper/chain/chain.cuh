/* chain.cuh: convolutions in a row as one kernel. conv/hopper/chain/tiling.h has the idea and the
 * terms. */
#pragma once

#include "conv/hopper/chain/producer.cuh"
#include "conv/hopper/quantised_relu_epilogue.cuh"

namespace hopper
{

/* A band of one of the chain's products in fp16, which becomes SLICES fragments of the next. The
 * filter is the first of the sums. */
template <class Tile, bool QUANTISED = Tile::QUANTISED>
struct chain_band : igemm_band<Tile> {
    static constexpr int SLICES = 4;

    /* Once for all bands of the sums. */
    static CVD_INLINE void begin(const igemm_args &product, typename Tile::sums_type &sums)
    {
        bend_sums<Tile>(product.epilogue, sums);
    }
    CVD_INLINE void keep(const igemm_args &product, const typename Tile::sums_type &sums, int,
                         int band)
    {
        this->template round<false>(sums, band, word_clamp<half>(product.epilogue));
    }
    CVD_INLINE void send(const igemm_args &product, const typename Tile::sums_type &sums, int,
                         int band, uint8_t *buffer, int warpgroup)
    {
        this->finish(sums, band, word_clamp<half>(product.epilogue), buffer, warpgroup,
                     product.d_residual);
    }
};

template <class Tile>
struct chain_band<Tile, true> : plain_band<Tile> {
    static constexpr int SLICES = 2;

    static CVD_INLINE void begin(const igemm_args &, typename Tile::sums_type &)
    {
    }
    CVD_INLINE void keep(const igemm_args &product, const typename Tile::sums_type &sums,
                         int filter, int band)
    {
        this->template encode<false>(product, sums, filter, band);
    }
    CVD_INLINE void send(const igemm_args &product, const typename Tile::sums_type &sums,
                         int filter, int band, uint8_t *buffer, int warpgroup)
    {
        this->finish(product, sums, filter, band, buffer, warpgroup);
    }
};

/* A multiplying warpgroup. Products are issued a slot or a step at a time, and a slot is given back
 * once the group after its last one is under way. */
template <class Chain>
struct chain_multiplier {
    using Wide = typename Chain::Wide;
    using Chunk = typename Chain::Chunk;
    using T = typename Chain::T;
    static constexpr int SLICES = CVD_TILE_ROW_BYTES / 32, NONE = -1;
    static constexpr int BAND_SLICES = chain_band<Chunk>::SLICES,
                         HEAD_SLICES = Chain::SLOT_STEPS * BAND_SLICES;

    const chain_args &a;
    uint8_t *memory;
    chain_barriers *barriers;
    int warpgroup;
    igemm_multiplier<Wide> feed = {a.front, shared_address(memory), barriers, warpgroup};
    ring_cursor input = {}, buffer = {};
    int spent = NONE; /* the slot that the latest group was the last to read */

    uint4 head[Chain::HEAD ? HEAD_SLICES : 1];
    typename Chunk::sums_type middle;
    typename Wide::sums_type tail[Chain::TAIL_SLOTS];

    CVD_INLINE uint64_t await_slot()
    {
        const ring_cursor &stage = feed.cursor.stage;
        if (!a.front.tiling.choice.resident)
            barriers->full[stage.slot].wait(stage.parity);
        return swizzled_operand(feed.shared + a.front.tiling.weights_offset +
                                stage.slot * Wide::WEIGHT_BYTES);
    }

    CVD_INLINE void release_slot()
    {
        if (spent != NONE && !a.front.tiling.choice.resident && threadIdx.x % 32 == 0)
            barriers->empty[spent].arrive();
        spent = NONE;
    }

    CVD_INLINE void end_group(bool ends_slot)
    {
        commit_products();
        await_products<1>();
        release_slot();
        if (ends_slot) {
            spent = feed.cursor.stage.slot;
            feed.cursor.stage.advance(a.front.tiling.choice.stages);
        }
    }

    /* Pinning the middle's sums once they are spent would keep their registers taken. */
    template <bool MIDDLE_IS_SPENT = false>
    CVD_INLINE void drain()
    {
        await_products<0>();
        release_slot();
        if constexpr (!MIDDLE_IS_SPENT)
            pin_members(middle[0]);
        for (auto &part : tail)
            pin_members(part[0]);
    }

    CVD_INLINE void compute_head()
    {
        typename Wide::sums_type sums;
        start_sums<Wide>(sums, a.front.d_bias);
        if constexpr (Wide::SLICES == 2) /* in 8 bits, a narrow head is a 3x3 */
            multiply_3x3_halos<Wide>(sums[0], a.front, feed.shared, barriers, feed.rows[0],
                                     a.front.tiling.channel_blocks, &feed.cursor);
        else
            feed.add_steps(sums, 0, a.front.tiling.steps, nullptr);
        chain_band<Wide>::begin(a.front, sums);
#pragma unroll
        for (int index = 0; index < Wide::BANDS; index++) {
            chain_band<Wide> band;
            band.keep(a.front, sums, 0, index);
#pragma unroll
            for (int slice = 0; slice < BAND_SLICES; slice++)
                head[index * BAND_SLICES + slice] = band.fragment(slice);
        }
    }

    CVD_INLINE void issue_middle()
    {
        if constexpr (Chain::HEAD > 0) {
            const uint64_t weights = await_slot();
            begin_products();
            if constexpr (Chain::QUANTISED)
                multiply_afresh<T>(middle[0], head[0], weights);
#pragma unroll
            for (int i = Chain::QUANTISED; i < HEAD_SLICES; i++)
                multiply<T>(
                    middle[0], head[i],
                    operand_after(weights, i / SLICES * Chunk::WEIGHT_BYTES + i % SLICES * 32));
            end_group(true);
        }
        const int steps = a.layout.input_steps;
        uint64_t x = swizzled_operand(feed.shared + a.layout.inputs_offset +
                                      input.slot * steps * Chunk::X_BYTES +
                                      warpgroup * 64 * CVD_TILE_ROW_BYTES);
        uint64_t weights = 0;
#pragma unroll 1
        for (int step = 0; step < steps; step++, x = operand_after(x, Chunk::X_BYTES)) {
            const int in_slot = step % Chain::SLOT_STEPS;
            weights = in_slot ? operand_after(weights, Chunk::WEIGHT_BYTES) : await_slot();
            begin_products();
#pragma unroll
            for (int slice = 0; slice < SLICES; slice++)
                multiply<T>(middle[0], operand_after(x, slice * 32),
                            operand_after(weights, slice * 32));
            end_group(in_slot == Chain::SLOT_STEPS - 1 || step == steps - 1);
        }
    }

    CVD_INLINE void issue_tail(const uint4 (&fragments)[SLICES])
    {
#pragma unroll
        for (auto &part : tail) {
            const uint64_t weights = await_slot();
            begin_products();
#pragma unroll
            for (int slice = 0; slice < SLICES; slice++)
                multiply<T>(part[0], fragments[slice], operand_after(weights, slice * 32));
            end_group(true);
        }
    }

    template <class Tile>
    CVD_INLINE void send(chain_band<Tile> &band, const igemm_args &product,
                         const typename Tile::sums_type &sums, int filter, int index)
    {
        barriers->vacant[0][buffer.slot].wait(buffer.parity);
        band.send(product, sums, filter, index,
                  memory + a.front.tiling.output_offset + buffer.slot * Chain::BUFFER_BYTES,
                  warpgroup);
        if (threadIdx.x % 32 == 0)
            barriers->filled[0][buffer.slot].arrive();
        buffer.advance(a.front.tiling.choice.buffers);
    }

    /* Fills BAND_SLICES fragments. */
    CVD_INLINE void finish_chunk(int chunk, uint4 *fragments)
    {
        chain_band<Chunk> band;
        band.begin(a.middle, middle);
        if (buffers_middle(a))
            send(band, a.middle, middle, chunk * CVD_CHAIN_CHUNK, 0);
        else
            band.keep(a.middle, middle, chunk * CVD_CHAIN_CHUNK, 0);
#pragma unroll
        for (int slice = 0; slice < BAND_SLICES; slice++) {
            uint4 &f = fragments[slice] = band.fragment(slice);
            asm volatile("" : "+r"(f.x), "+r"(f.y), "+r"(f.z), "+r"(f.w)::"memory");
        }
    }

    CVD_INLINE void finish_tail()
    {
#pragma unroll
        for (int part = 0; part < Chain::TAIL_SLOTS; part++) {
            chain_band<Wide>::begin(a.tail, tail[part]);
#pragma unroll
            for (int index = 0; index < Wide::BANDS; index++) {
                chain_band<Wide> band;
                if (part * Wide::BANDS + index < a.layout.tail_bands)
                    send(band, a.tail, tail[part], part * Chain::SLOT_ROWS, index);
            }
        }
    }

    CVD_INLINE void start_chunk(int chunk)
    {
        if constexpr (Chain::QUANTISED && Chain::HEAD > 0) /* its first product starts afresh */
            return;
        start_sums<Chunk>(middle, a.middle.d_bias + chunk * CVD_CHAIN_CHUNK);
        pin_members(middle[0]);
    }

    /* Where a step of the tail takes two chunks: finishes the first, and sums the second. */
    CVD_INLINE void pair_up(int chunk, uint4 *fragments)
    {
        if constexpr (Chain::STEP_CHUNKS > 1) {
            finish_chunk(chunk, fragments);
            start_chunk(chunk + 1);
            issue_middle();
            drain();
        }
    }

    CVD_INLINE void compute_tile()
    {
        if (a.front.tiling.choice.resident)
            feed.cursor.stage.slot = 0;
        if constexpr (Chain::HEAD > 0)
            compute_head();
#pragma unroll
        for (int part = 0; part < Chain::TAIL_SLOTS; part++) {
            start_sums<Wide>(tail[part], a.tail.d_bias + part * Chain::SLOT_ROWS);
            pin_members(tail[part][0]);
        }
        start_chunk(0);
        if (a.layout.input_steps > 0)
            barriers->input_full[input.slot].wait(input.parity);
        issue_middle();
        drain();

        uint4 fragments[SLICES], *last_fragments = fragments + SLICES - BAND_SLICES;
        pair_up(0, fragments);
#pragma unroll 1
        for (int chunk = Chain::STEP_CHUNKS; chunk < a.layout.chunks; chunk += Chain::STEP_CHUNKS) {
            finish_chunk(chunk - 1, last_fragments);
            start_chunk(chunk);
            issue_tail(fragments);
            if constexpr (Chain::WARPGROUPS == 3 && Chain::HEAD == 128)
                drain<true>(); /* which frees the fragments' registers for the middle's sums */
            issue_middle();
            drain();
            pair_up(chunk, fragments);
        }
        if (a.layout.input_steps > 0 && threadIdx.x % 32 == 0)
            barriers->input_empty[input.slot].arrive();
        input.advance(a.layout.inputs);
        finish_chunk(a.layout.chunks - 1, last_fragments);
        issue_tail(fragments);
        drain<Chain::QUANTISED>();
        finish_tail();
    }

    CVD_INLINE void prefetch_bias(const igemm_args &product) const
    {
        constexpr int TERMS = Chain::QUANTISED ? 2 : 1; /* for each filter */
        for (int i = threadIdx.x * 8; i < TERMS * product.conv.k; i += 128 * Chain::WARPGROUPS * 8)
            prefetch_to_l1(product.d_bias + i);
    }

    /* As feed.aim_at, without divisions, which a coded tile is too short to hide. */
    CVD_INLINE void aim_quickly(int tile)
    {
        halo_row &mine = feed.rows[0];
        mine.row = halo_row::within_tile(warpgroup);
        const int place = a.front.backwards ? a.front.tiling.row_tiles - 1 - tile : tile;
        int pixel = place * Wide::ROWS + mine.row;
        mine.w = cvd_divide_off(&pixel, a.layout.width) - a.front.conv.pad_left;
        mine.h = cvd_divide_off(&pixel, a.layout.height) - a.front.conv.pad_top;
    }

    CVD_INLINE void run()
    {
        if (Chain::HEAD)
            prefetch_bias(a.front);
        prefetch_bias(a.middle);
        prefetch_bias(a.tail);
        if (a.front.tiling.choice.resident)
            barriers->weights.wait(0);
        await_inputs();
#pragma unroll 1
        for (int tile = blockIdx.x; tile < a.front.tiling.row_tiles; tile += gridDim.x) {
            if constexpr (Chain::QUANTISED)
                aim_quickly(tile);
            else
                feed.aim_at(origin_of<Wide>(a.front, tile).pixel);
            compute_tile();
        }
    }
};

/* tail(middle(head(x))), each with its epilogue, in fp16 or 8 bits.
 * Reads    the first product's inputs, the residuals and the weights, through the copy engine.
 * Writes   a.tail.y, and a.middle.y if it has memory, which may be that of its residual.
 * Threads  the multiplying warpgroups, then one whose first three warps move data. Block b takes
 *          tiles b, b + grid, and so on. */
template <class Chain>
__global__ void __launch_bounds__(128 * (Chain::WARPGROUPS + 1), 1)
    cvd_chain_kernel(const __grid_constant__ chain_args a)
{
    /* Where an even share of the registers is too few for the sums, the movers give up theirs. */
    constexpr int HELD =
        (Chain::TAIL_SLOTS * Chain::SLOT_ROWS + Chain::HEAD / 2) / 2 + 8 * Chain::QUANTISED;
    constexpr int RAISED = Chain::WARPGROUPS == 3 && HELD > 64    ? 160
                           : Chain::WARPGROUPS == 3               ? 152
                           : Chain::WARPGROUPS == 2 && HELD > 128 ? 240
                           : Chain::WARPGROUPS == 2 && HELD > 64  ? 232
                                                                  : 0;
    constexpr int LOWERED = Chain::WARPGROUPS == 3 ? 512 - 3 * RAISED : 504 - 2 * RAISED;
    if (a.front.tiling.choice.eager)
        cvd_admit_next_kernel();
    extern __shared__ __align__(1024) uint8_t memory[];
    auto *barriers = reinterpret_cast<chain_barriers *>(memory + a.front.tiling.barrier_offset);
    const int warp = warp_index(), mover = warp - 4 * Chain::WARPGROUPS;
    if (mover == 0 && is_elected()) {
        init_all(barriers->input_full, 1);
        init_all(barriers->input_empty, 4 * Chain::WARPGROUPS);
        publish_barriers();
    }
    init_barriers<typename Chain::Wide, true>(a.front, barriers, warp);
    __syncthreads();

    if (mover < 0) {
        if constexpr (RAISED > 0)
            asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(RAISED));
        chain_multiplier<Chain>{a, memory, barriers, warp / 4}.run();
        return;
    }
    if constexpr (RAISED > 0)
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(LOWERED));
    if (!is_elected())
        return;
    if (mover == 0)
        load_chain_weights<Chain>(a, shared_address(memory), barriers);
    else if (mover == 1)
        load_chain_inputs<Chain>(a, shared_address(memory), barriers);
    else if (mover == 2)
        store_chain_bands<Chain>(a, shared_address(memory), barriers);
}

using chain_kernel = void (*)(chain_args);

#define CVD_CHAIN_KERNEL(...) cvd_chain_kernel<chain_tile<T, __VA_ARGS__>>,

/* By cvd_igemm_choice.kernel. Each type's are built in a file of their own. */
template <class T>
chain_kernel chain_kernel_at(int index)
{
    if constexpr (sizeof(T) == 1) {
        const chain_kernel kernels[] = {CVD_CHAIN_QUANT_TILES(CVD_CHAIN_KERNEL)};
        return kernels[index - CVD_CHAIN_FIRST_QUANT_KERNEL];
    } else {
        const chain_kernel kernels[] = {CVD_CHAIN_TILES(CVD_CHAIN_KERNEL)};
        return kernels[index];
    }
}

chain_kernel chain_kernel_fp16(int index);
chain_kernel chain_kernel_u8(int index);
chain_kernel chain_kernel_f8(int index);

} // namespace hopper
