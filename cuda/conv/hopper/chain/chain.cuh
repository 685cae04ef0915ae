/* chain.cuh: back-to-back GEMMs in one kernel. conv/hopper/chain/tiling.h has the idea and the
 * terms. */
#pragma once

#include "conv/hopper/chain/producer.cuh"
#include "conv/hopper/quantised_relu_epilogue.cuh"

namespace hopper
{

/* The epilogue for a band of one of the chain's GEMMs in fp16. Its results become SLICES A
 * fragments of the next GEMM. `stage` also leaves them in a buffer for a TMA store. */
template <class Tile, bool QUANTISED = Tile::QUANTISED>
struct chain_band : igemm_band<Tile> {
    static constexpr int SLICES = 4;

    /* Once for all bands of the sums. */
    static CVD_DEVICE void begin(const igemm_args &gemm, typename Tile::sums_type &sums)
    {
        activate_sums<Tile>(gemm.epilogue, sums);
    }
    CVD_DEVICE void round_only(const igemm_args &gemm, const typename Tile::sums_type &sums, int,
                               int band)
    {
        this->template round<false>(sums, band, cvd_word_clamp<half>(gemm.epilogue));
    }
    CVD_DEVICE void stage(const igemm_args &gemm, const typename Tile::sums_type &sums, int,
                          int band, uint8_t *buffer, int warpgroup)
    {
        this->finish(sums, band, cvd_word_clamp<half>(gemm.epilogue), buffer, warpgroup,
                     gemm.d_residual);
    }
};

template <class Tile>
struct chain_band<Tile, true> : quant_relu_band<Tile> {
    static constexpr int SLICES = 2;

    static CVD_DEVICE void begin(const igemm_args &, typename Tile::sums_type &)
    {
    }
    CVD_DEVICE void round_only(const igemm_args &gemm, const typename Tile::sums_type &sums,
                               int filter, int band)
    {
        this->template quantise<false>(gemm, sums, filter, band);
    }
    CVD_DEVICE void stage(const igemm_args &gemm, const typename Tile::sums_type &sums, int filter,
                          int band, uint8_t *buffer, int warpgroup)
    {
        this->finish(gemm, sums, filter, band, buffer, warpgroup);
    }
};

/* A consumer warpgroup. It commits a group of wgmmas per slot of weights or per step, and releases
 * a slot once the group after the last one that reads it has been issued. */
template <class Chain>
struct chain_consumer {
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
    igemm_consumer<Wide> mainloop = {a.front, cvd_shared_address(memory), barriers, warpgroup};
    ring_cursor input = {}, buffer = {};
    int spent = NONE; /* the slot that the latest group was the last to read */

    uint4 head[Chain::HEAD ? HEAD_SLICES : 1];
    typename Chunk::sums_type middle;
    typename Wide::sums_type tail[Chain::TAIL_SLOTS];

    CVD_DEVICE uint64_t await_slot()
    {
        const ring_cursor &stage = mainloop.cursor.stage;
        if (!a.front.tiling.choice.resident)
            barriers->full[stage.slot].wait(stage.parity);
        return swizzled_descriptor(mainloop.shared + a.front.tiling.weights_offset +
                                   stage.slot * Wide::WEIGHT_BYTES);
    }

    CVD_DEVICE void release_slot()
    {
        if (spent != NONE && !a.front.tiling.choice.resident && threadIdx.x % 32 == 0)
            barriers->empty[spent].arrive();
        spent = NONE;
    }

    CVD_DEVICE void end_group(bool ends_slot)
    {
        wgmma_commit();
        wgmma_wait<1>();
        release_slot();
        if (ends_slot) {
            spent = mainloop.cursor.stage.slot;
            mainloop.cursor.stage.advance(a.front.tiling.choice.stages);
        }
    }

    /* Fencing the middle GEMM's sums after their last use would keep their registers allocated. */
    template <bool MIDDLE_IS_SPENT = false>
    CVD_DEVICE void drain()
    {
        wgmma_wait<0>();
        release_slot();
        if constexpr (!MIDDLE_IS_SPENT)
            fence_member_sums(middle[0]);
        for (auto &part : tail)
            fence_member_sums(part[0]);
    }

    CVD_DEVICE void compute_head()
    {
        typename Wide::sums_type sums;
        start_sums<Wide>(sums, a.front.d_bias);
        if constexpr (Wide::SLICES == 2) /* in 8 bits, a narrow head is a 3x3 */
            mainloop_halo_3x3<Wide>(sums[0], a.front, mainloop.shared, barriers, mainloop.rows[0],
                                    a.front.tiling.channel_blocks, &mainloop.cursor);
        else
            mainloop.add_steps(sums, 0, a.front.tiling.steps, nullptr);
        chain_band<Wide>::begin(a.front, sums);
#pragma unroll
        for (int index = 0; index < Wide::BANDS; index++) {
            chain_band<Wide> band;
            band.round_only(a.front, sums, 0, index);
#pragma unroll
            for (int slice = 0; slice < BAND_SLICES; slice++)
                head[index * BAND_SLICES + slice] = band.fragment(slice);
        }
    }

    CVD_DEVICE void issue_middle()
    {
        if constexpr (Chain::HEAD > 0) {
            const uint64_t weights = await_slot();
            wgmma_fence();
            if constexpr (Chain::QUANTISED)
                wgmma_overwrite<T>(middle[0], head[0], weights);
#pragma unroll
            for (int i = Chain::QUANTISED; i < HEAD_SLICES; i++)
                wgmma<T>(
                    middle[0], head[i],
                    descriptor_at(weights, i / SLICES * Chunk::WEIGHT_BYTES + i % SLICES * 32));
            end_group(true);
        }
        const int steps = a.layout.input_steps;
        uint64_t x = swizzled_descriptor(mainloop.shared + a.layout.inputs_offset +
                                         input.slot * steps * Chunk::X_BYTES +
                                         warpgroup * 64 * CVD_TILE_ROW_BYTES);
        uint64_t weights = 0;
#pragma unroll 1
        for (int step = 0; step < steps; step++, x = descriptor_at(x, Chunk::X_BYTES)) {
            const int in_slot = step % Chain::SLOT_STEPS;
            weights = in_slot ? descriptor_at(weights, Chunk::WEIGHT_BYTES) : await_slot();
            wgmma_fence();
#pragma unroll
            for (int slice = 0; slice < SLICES; slice++)
                wgmma<T>(middle[0], descriptor_at(x, slice * 32),
                         descriptor_at(weights, slice * 32));
            end_group(in_slot == Chain::SLOT_STEPS - 1 || step == steps - 1);
        }
    }

    CVD_DEVICE void issue_tail(const uint4 (&fragments)[SLICES])
    {
#pragma unroll
        for (auto &part : tail) {
            const uint64_t weights = await_slot();
            wgmma_fence();
#pragma unroll
            for (int slice = 0; slice < SLICES; slice++)
                wgmma<T>(part[0], fragments[slice], descriptor_at(weights, slice * 32));
            end_group(true);
        }
    }

    template <class Tile>
    CVD_DEVICE void stage(chain_band<Tile> &band, const igemm_args &gemm,
                          const typename Tile::sums_type &sums, int filter, int index)
    {
        barriers->vacant[0][buffer.slot].wait(buffer.parity);
        band.stage(gemm, sums, filter, index,
                   memory + a.front.tiling.output_offset + buffer.slot * Chain::BUFFER_BYTES,
                   warpgroup);
        if (threadIdx.x % 32 == 0)
            barriers->filled[0][buffer.slot].arrive();
        buffer.advance(a.front.tiling.choice.buffers);
    }

    /* Fills BAND_SLICES fragments. */
    CVD_DEVICE void finish_chunk(int chunk, uint4 *fragments)
    {
        chain_band<Chunk> band;
        band.begin(a.middle, middle);
        if (buffers_middle(a))
            stage(band, a.middle, middle, chunk * CVD_CHAIN_CHUNK, 0);
        else
            band.round_only(a.middle, middle, chunk * CVD_CHAIN_CHUNK, 0);
#pragma unroll
        for (int slice = 0; slice < BAND_SLICES; slice++) {
            uint4 &f = fragments[slice] = band.fragment(slice);
            asm volatile("" : "+r"(f.x), "+r"(f.y), "+r"(f.z), "+r"(f.w)::"memory");
        }
    }

    CVD_DEVICE void finish_tail()
    {
#pragma unroll
        for (int part = 0; part < Chain::TAIL_SLOTS; part++) {
            chain_band<Wide>::begin(a.tail, tail[part]);
#pragma unroll
            for (int index = 0; index < Wide::BANDS; index++) {
                chain_band<Wide> band;
                if (part * Wide::BANDS + index < a.layout.tail_bands)
                    stage(band, a.tail, tail[part], part * Chain::SLOT_ROWS, index);
            }
        }
    }

    CVD_DEVICE void start_chunk(int chunk)
    {
        if constexpr (Chain::QUANTISED && Chain::HEAD > 0) /* its first wgmma overwrites the sums */
            return;
        start_sums<Chunk>(middle, a.middle.d_bias + chunk * CVD_CHAIN_CHUNK);
        fence_member_sums(middle[0]);
    }

    /* Where a step of the tail takes two chunks: finishes the first, and sums the second. */
    CVD_DEVICE void pair_up(int chunk, uint4 *fragments)
    {
        if constexpr (Chain::STEP_CHUNKS > 1) {
            finish_chunk(chunk, fragments);
            start_chunk(chunk + 1);
            issue_middle();
            drain();
        }
    }

    CVD_DEVICE void compute_tile()
    {
        if (a.front.tiling.choice.resident)
            mainloop.cursor.stage.slot = 0;
        if constexpr (Chain::HEAD > 0)
            compute_head();
#pragma unroll
        for (int part = 0; part < Chain::TAIL_SLOTS; part++) {
            start_sums<Wide>(tail[part], a.tail.d_bias + part * Chain::SLOT_ROWS);
            fence_member_sums(tail[part][0]);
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

    CVD_DEVICE void prefetch_bias(const igemm_args &gemm) const
    {
        constexpr int TERMS = Chain::QUANTISED ? 2 : 1; /* for each filter */
        for (int i = threadIdx.x * 8; i < TERMS * gemm.conv.k; i += 128 * Chain::WARPGROUPS * 8)
            prefetch_to_l1(gemm.d_bias + i);
    }

    /* As mainloop.locate_rows, but without divisions, which an 8-bit tile is too short to hide. */
    CVD_DEVICE void locate_rows_quickly(int tile)
    {
        halo_row &mine = mainloop.rows[0];
        mine.row = halo_row::within_tile(warpgroup);
        const int place = a.front.backwards ? a.front.tiling.row_tiles - 1 - tile : tile;
        int pixel = place * Wide::ROWS + mine.row;
        mine.w = cvd_divide_off(&pixel, a.layout.width) - a.front.conv.pad_left;
        mine.h = cvd_divide_off(&pixel, a.layout.height) - a.front.conv.pad_top;
    }

    CVD_DEVICE void run()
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
                locate_rows_quickly(tile);
            else
                mainloop.locate_rows(origin_of<Wide>(a.front, tile).pixel);
            compute_tile();
        }
    }
};

/* tail(middle(head(x))), each a GEMM with its epilogue, in fp16 or 8 bits.
 * Reads    the first GEMM's inputs, the residuals and the weights, through TMA.
 * Writes   a.tail.y, and a.middle.y if it has memory, which may be that of its residual.
 * Threads  the consumer warpgroups, then one whose first three warps are the producers. Block b
 *          takes tiles b, b + grid, and so on. */
template <class Chain>
__global__ void __launch_bounds__(128 * (Chain::WARPGROUPS + 1), 1)
    cvd_chain_kernel(const __grid_constant__ chain_args a)
{
    /* Where an even share of registers is too small for the sums, the producers give up theirs. */
    constexpr int HELD =
        (Chain::TAIL_SLOTS * Chain::SLOT_ROWS + Chain::HEAD / 2) / 2 + 8 * Chain::QUANTISED;
    constexpr int RAISED = Chain::WARPGROUPS == 3 && HELD > 64    ? 160
                           : Chain::WARPGROUPS == 3               ? 152
                           : Chain::WARPGROUPS == 2 && HELD > 128 ? 240
                           : Chain::WARPGROUPS == 2 && HELD > 64  ? 232
                                                                  : 0;
    constexpr int LOWERED = Chain::WARPGROUPS == 3 ? 512 - 3 * RAISED : 504 - 2 * RAISED;
    if (a.front.tiling.choice.eager)
        cvd_launch_dependents();
    extern __shared__ __align__(1024) uint8_t memory[];
    auto *barriers = reinterpret_cast<chain_barriers *>(memory + a.front.tiling.barrier_offset);
    const int warp = cvd_warp_index(), producer = warp - 4 * Chain::WARPGROUPS;
    if (producer == 0 && elect_one()) {
        init_all(barriers->input_full, 1);
        init_all(barriers->input_empty, 4 * Chain::WARPGROUPS);
        fence_barrier_init();
    }
    init_barriers<typename Chain::Wide, true>(a.front, barriers, warp);
    __syncthreads();

    if (producer < 0) {
        if constexpr (RAISED > 0)
            asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(RAISED));
        chain_consumer<Chain>{a, memory, barriers, warp / 4}.run();
        return;
    }
    if constexpr (RAISED > 0)
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(LOWERED));
    if (!elect_one())
        return;
    if (producer == 0)
        load_chain_weights<Chain>(a, cvd_shared_address(memory), barriers);
    else if (producer == 1)
        load_chain_inputs<Chain>(a, cvd_shared_address(memory), barriers);
    else if (producer == 2)
        store_chain_bands<Chain>(a, cvd_shared_address(memory), barriers);
}

#define CVD_CHAIN_KERNEL(...) cvd_chain_kernel<chain_tile<T, __VA_ARGS__>>,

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

} // namespace hopper
