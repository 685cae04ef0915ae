/* split_k.cuh: split-K over a cluster, for layers with too few tiles to fill the card. Each block
 * sums some of a tile's steps. They exchange partial sums through distributed shared memory, and
 * each then reduces some of the rows and runs their epilogue. */
#pragma once

#include "common/word.cuh"
#include "conv/hopper/igemm/mainloop.cuh"

namespace hopper
{

/* A warpgroup's 64 rows are 8 groups of 8, dealt out in order to the blocks. A block receives
 * [sender][group][piece][lane], where a piece is four channels of each lane's runs. */
template <class Tile>
struct split_exchange {
    static constexpr int PIECES = Tile::COLUMNS / 16, RUN_PIECES = Tile::RUN / 4;
    static constexpr int GROUP_BYTES = PIECES * CVD_IGEMM_PIECE_BYTES;
    /* For finishing, a thread has four channels in every ROW_STRIDE-th row of the block's. */
    static constexpr int ROW_THREADS = Tile::COLUMNS / 4, ROW_STRIDE = 128 / ROW_THREADS;
    static constexpr int MOST_ROWS = 32 / ROW_STRIDE;

    uint32_t to[2], counters[2]; /* in the owners of the thread's upper and lower row */
    const uint8_t *from;

    /* Computes every address ahead of the main loop, to keep that off the critical path. */
    CVD_DEVICE split_exchange(uint8_t *inbox, mbarrier *landed, int rank, int split, int row,
                              int column)
    {
        const int groups = 8 / split;
#pragma unroll
        for (int lower_row = 0; lower_row < 2; lower_row++) {
            const unsigned group = threadIdx.x / 32 % 4 * 2 + lower_row, owner = group * split / 8;
            const int slot = rank * groups + (group & (groups - 1));
            to[lower_row] = map_to_block(cvd_shared_address(inbox), owner) + slot * GROUP_BYTES +
                            threadIdx.x % 32 * 16;
            counters[lower_row] = map_to_block(cvd_shared_address(landed), owner);
            asm volatile("" : "+r"(to[lower_row]), "+r"(counters[lower_row]));
        }
        const int piece = column / Tile::BAND * RUN_PIECES + column % Tile::RUN / 4;
        const int lane = row * 4 + column % Tile::BAND / Tile::RUN;
        from = inbox + piece * CVD_IGEMM_PIECE_BYTES + lane * 16;
    }

    CVD_DEVICE void send_sums(const float (&sums)[Tile::COLUMNS / 2]) const
    {
#pragma unroll
        for (int lower_row = 0; lower_row < 2; lower_row++)
#pragma unroll
            for (int piece = 0; piece < PIECES; piece++) {
                const auto sum = [&](int i) {
                    return sums[Tile::sum_index(piece / RUN_PIECES, lower_row,
                                                piece % RUN_PIECES * 4 + i)];
                };
                st_async(to[lower_row] + piece * CVD_IGEMM_PIECE_BYTES, counters[lower_row], sum(0),
                         sum(1), sum(2), sum(3));
            }
    }

    /* A thread reads the same addresses whatever the split. It adds them pairwise until one
     * sender's rows are left, so the order of the sum is fixed. */
    CVD_DEVICE void add_parts(float (&values)[2 * MOST_ROWS][4], int split) const
    {
#pragma unroll
        for (int i = 0; i < 2 * MOST_ROWS; i++)
            cvd_load<float>(values[i],
                            from + i * ROW_STRIDE / 8 * GROUP_BYTES + i * ROW_STRIDE % 8 * 4 * 16,
                            0);
#pragma unroll
        for (int ways = 2; ways <= 8; ways *= 2)
#pragma unroll
            for (int i = 0; i < 2 * MOST_ROWS / ways * 4; i++)
                if (ways <= split || ways == 2)
                    values[i / 4][i % 4] += values[i / 4 + 2 * MOST_ROWS / ways][i % 4];
    }
};

/* A consumer warpgroup. */
template <class Tile>
CVD_DEVICE void compute_part(const igemm_args &a, uint8_t *memory, igemm_barriers *barriers,
                             int warpgroup, int rank, const igemm_share &share)
{
    using T = typename Tile::T;
    using exchange_type = split_exchange<Tile>;
    using packed = std::conditional_t<sizeof(T) == 2, uint2, uint4>; /* four values */
    constexpr int ROWS = exchange_type::MOST_ROWS, ROW_STRIDE = exchange_type::ROW_STRIDE;
    const int split = a.tiling.choice.split, t = threadIdx.x % 128, block_rows = 64 / split;
    const int row = t / exchange_type::ROW_THREADS, column = t % exchange_type::ROW_THREADS * 4;
    mbarrier *landed = &barriers->parts[warpgroup];
    if (t == 0)
        landed->arrive_expect_tx(64 * Tile::COLUMNS * sizeof(float));
    const exchange_type exchange(memory + a.tiling.output_offset +
                                     warpgroup * 8 * exchange_type::GROUP_BYTES,
                                 landed, rank, split, row, column);

    const tile_origin origin = origin_of<Tile>(a, share.first_tile);
    const int pixel = origin.pixel + warpgroup * 64 + rank * block_rows + row;
    const int filter = origin.filter + column;
    const int rows_left = filter < a.conv.k ? min(block_rows - row, a.tiling.pixels - pixel) : 0;
    T *d_y = static_cast<T *>(a.d_y) + int64_t(pixel) * a.conv.y_pitch + filter;
    const T *d_residual =
        static_cast<const T *>(a.d_residual) + int64_t(pixel) * a.conv.residual_pitch + filter;
    float bias[4];
    cvd_load<float>(bias, a.d_bias, filter);
    const cvd_word_clamp<T> clamp(a.epilogue);
    igemm_consumer<Tile> consumer = {a, cvd_shared_address(memory), barriers, warpgroup};
    consumer.locate_rows(origin.pixel);
    if (a.tiling.choice.resident)
        barriers->weights.wait(0);
    await_inputs();

    /* The residual is loaded now, so that the main loop hides its latency. */
    packed residuals[ROWS] = {};
#pragma unroll
    for (int i = 0; i < ROWS; i++)
        if (a.d_residual && i * ROW_STRIDE < rows_left)
            residuals[i] = *reinterpret_cast<const packed *>(
                d_residual + int64_t(i * ROW_STRIDE) * a.conv.residual_pitch);

    typename Tile::sums_type sums = {};
    consumer.add_steps(sums, share.first_step, share.steps, nullptr);
    exchange.send_sums(sums[0]);
    landed->wait_for_cluster(0);

    float values[2 * ROWS][4];
    exchange.add_parts(values, split);
#pragma unroll
    for (int i = 0; i < 4 * ROWS; i++)
        values[i / 4][i % 4] += bias[i % 4];
    if (__builtin_expect(a.epilogue.activation.kind != CVD_FAST_NONE, 0))
        cvd_apply_activation<4 * ROWS>(a.epilogue.activation, values[0]);
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        cvd_pack<T, 4> residual;
        memcpy(&residual, &residuals[i], sizeof residual);
#pragma unroll
        for (int j = 0; j < 4; j++)
            values[i][j] += float(residual.values[j]);
        uint32_t words[sizeof(T)];
#pragma unroll
        for (int j = 0; j < int(sizeof(T)); j++)
            words[j] = clamp(values[i] + j * cvd_word<T>::COUNT);
        packed results;
        memcpy(&results, words, sizeof results);
        if (i * ROW_STRIDE < rows_left) /* the compiler would split a plain store up */
            __stwb(reinterpret_cast<packed *>(d_y + int64_t(i * ROW_STRIDE) * a.conv.y_pitch),
                   results);
    }
}

/* A GEMM with its epilogue (conv/hopper/fused_gemm.h), in fp16, bf16 or tf32 with fp32 sums.
 * Reads    a.x and packed weights through TMA, and a.d_residual.
 * Writes   a.d_y, which may be a.d_residual.
 * Threads  the consumer warpgroups, then a producer warp. One cluster per tile.
 * Needs    a filter count that divides by 4, and at least one step per block. */
template <class Tile>
__global__ void __launch_bounds__(32 * (Tile::MATH_WARPS + 1), Tile::BLOCKS)
    cvd_igemm_split_k(const __grid_constant__ igemm_args a)
{
    static_assert(Tile::TEAMS == 1 && Tile::SLABS == 1 && Tile::WARPGROUPS <= 2);
    if (!enter_block(a))
        return;
    extern __shared__ __align__(1024) uint8_t memory[];
    auto *barriers = reinterpret_cast<igemm_barriers *>(memory + a.tiling.barrier_offset);
    const int warp = cvd_warp_index(), split = a.tiling.choice.split, rank = blockIdx.x % split;
    init_barriers<Tile, false>(a, barriers, warp);
    __syncthreads();
    cluster_sync();

    const int first_step = a.tiling.steps * rank / split;
    const igemm_share share = {int(blockIdx.x / split), tile_count(a), first_step,
                               a.tiling.steps * (rank + 1) / split - first_step};
    if (warp < Tile::MATH_WARPS)
        compute_part<Tile>(a, memory, barriers, warp / 4, rank, share);
    else if (elect_one())
        run_producer<Tile>(a, cvd_shared_address(memory), barriers, share);
}

} // namespace hopper
