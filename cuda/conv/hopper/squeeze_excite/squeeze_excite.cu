/* Squeeze-and-excite in one kernel: see conv/hopper/squeeze_excite/tiling.h. */
#include "common/element.cuh"
#include "conv/hopper/tma.cuh"
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"
#include "runtime/shared_memory.h"

extern "C" {
#include "backend/formulas.h"
#include "conv/hopper/squeeze_excite/tiling.h"
}

namespace
{

using namespace hopper;

struct excite_args {
    const void *d_x, *d_reduce, *d_expand;
    const float *d_reduce_bias, *d_expand_bias;
    void *d_y;
    cvd_excite_tiling tiling;
    float pixel_weight;
    bool backwards;
};
using excite_call = cvd_kernel_call<excite_args>;

enum { LOADS_IN_FLIGHT = 4 };

CVD_DEVICE void start_copy(void *to, const void *d_from)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(cvd_shared_address(to)),
                 "l"(d_from)
                 : "memory");
}

CVD_DEVICE void await_own_copies()
{
    asm volatile("cp.async.wait_all;" ::: "memory");
}

/* The whole block copies `count` pieces of 16 bytes, from the first-th on. */
CVD_DEVICE void start_copies(uint8_t *to, const void *d_from, int first, int count)
{
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += blockDim.x)
        start_copy(to + 16 * i, static_cast<const uint4 *>(d_from) + first + i);
}

CVD_DEVICE float activate(const cvd_excite_layer &layer, float sum)
{
    const float alpha = layer.function.alpha, beta = layer.function.beta;
    [[maybe_unused]] const float y = 1; /* of the formulas that are left out */
    float x = cvd_activate(sum, layer.before);
#define APPLY(function_kind, formula)                                                              \
    if constexpr (CVD_EXCITE_FUNCTIONS >> function_kind & 1)                                       \
        if (layer.function.kind == function_kind)                                                  \
            x = (formula);
    CVD_FORMULAS(APPLY)
#undef APPLY
    return cvd_activate(x, layer.after);
}

/* Sums over 1 << shift neighbouring lanes. The whole warp must call it. */
template <int COUNT>
CVD_DEVICE void add_across_team(float (&values)[COUNT], int shift)
{
#pragma unroll 1
    for (int distance = 1; distance < 1 << shift; distance *= 2)
        for (float &value : values)
            value += __shfl_xor_sync(~0U, value, distance);
}

/* One block's work, phase by phase. */
template <class T>
struct excite_block {
    static constexpr int N = 16 / sizeof(T), QUADS = N / 4;
    using pack_type = cvd_pack<T, N>;
    using quad = cvd_pack<float, 4>;

    const excite_args &a;
    const cvd_excite_tiling &tiling;
    uint8_t *memory;
    int rank, row, pack, rounds, kept_rounds;
    cvd_excite_share share;
    const pack_type *d_x; /* the thread's pack of its first pixel */
    pack_type *d_y;
    int x_step, y_step; /* packs from one round to the next */

    CVD_DEVICE excite_block(const excite_args &args, uint8_t *shared)
        : a(args), tiling(args.tiling), memory(shared)
    {
        const int cluster = blockIdx.x / tiling.blocks;
        rank = blockIdx.x % tiling.blocks;
        row = threadIdx.x / tiling.block_packs;
        pack = threadIdx.x % tiling.block_packs;
        share = cvd_excite_share_of(&tiling, rank);
        rounds = cvd_excite_rounds(&tiling, &share, row, pack);
        kept_rounds = min(rounds, tiling.kept_rounds);
        const int64_t image = a.backwards ? tiling.images - 1 - cluster : cluster;
        const int64_t pixel = image * tiling.pixels + share.first_pixel + row;
        const int x_packs = tiling.x_pitch / N, y_packs = tiling.y_pitch / N;
        d_x = static_cast<const pack_type *>(a.d_x) + pixel * x_packs + share.first_pack + pack;
        d_y = static_cast<pack_type *>(a.d_y) + pixel * y_packs + share.first_pack + pack;
        x_step = tiling.rows * x_packs;
        y_step = tiling.rows * y_packs;
    }

    template <class Item>
    CVD_DEVICE Item *at(int offset) const
    {
        return reinterpret_cast<Item *>(memory + offset);
    }

    CVD_DEVICE pack_type *kept(int round) const
    {
        return at<pack_type>(tiling.memory.kept) + round * tiling.threads + threadIdx.x;
    }

    static CVD_DEVICE pack_type read(const pack_type *from)
    {
        return cvd_load_pack<T, N>(from, 0);
    }

    static CVD_DEVICE float dot(const pack_type *weights, const quad *values)
    {
        const pack_type w = read(weights);
        float sums[QUADS] = {};
#pragma unroll
        for (int q = 0; q < QUADS; q++) {
            const quad v = values[q];
#pragma unroll
            for (int i = 0; i < 4; i++)
                sums[q] = fmaf(float(w.values[4 * q + i]), v.values[i], sums[q]);
        }
        return QUADS == 1 ? sums[0] : sums[0] + sums[QUADS - 1];
    }

    /* Calls use(round, pack) for each of the thread's rounds that shared memory has no room for. */
    template <class Use>
    CVD_DEVICE void read_unkept(Use use) const
    {
#pragma unroll 1
        for (int first = kept_rounds; first < rounds; first += LOADS_IN_FLIGHT) {
            pack_type xs[LOADS_IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < LOADS_IN_FLIGHT; i++)
                xs[i] = read(d_x + min(first + i, rounds - 1) * x_step);
#pragma unroll
            for (int i = 0; i < LOADS_IN_FLIGHT; i++)
                if (first + i < rounds)
                    use(first + i, xs[i]);
        }
    }

    CVD_DEVICE void fetch_weights() const
    {
        const cvd_excite_memory &m = tiling.memory;
        const int first = share.first_pack, count = share.packs;
        const int reduce = tiling.reduce_pitch, expand = N * tiling.expand_pitch;
        start_copies(memory + m.reduce, a.d_reduce, first * reduce, count * reduce);
        start_copies(memory + m.expand, a.d_expand, first * expand, count * expand);
        start_copies(memory + m.reduce_bias, a.d_reduce_bias, 0, tiling.hidden / 4);
        start_copies(memory + m.expand_bias, a.d_expand_bias, first * QUADS, count * QUADS);
    }

    /* Sums the thread's pixels into row_sums. It reads back only its own copies, so it needs no
     * barrier. */
    CVD_DEVICE void sum_pixels() const
    {
#pragma unroll 2
        for (int round = 0; round < kept_rounds; round++)
            start_copy(kept(round), d_x + round * x_step);
        quad sums[QUADS] = {};
        const auto add = [&](int, const pack_type &x) {
#pragma unroll
            for (int i = 0; i < N; i++)
                sums[i / 4].values[i % 4] += float(x.values[i]);
        };
        read_unkept(add);
        await_own_copies();
#pragma unroll 2
        for (int round = 0; round < kept_rounds; round++)
            add(round, read(kept(round)));
        if (row < tiling.rows)
#pragma unroll
            for (int q = 0; q < QUADS; q++)
                at<quad>(
                    tiling.memory.row_sums)[(q * tiling.rows + row) * tiling.row_pitch + pack] =
                    sums[q];
    }

    /* Reduces row_sums to one sum per channel, in `channels`. */
    CVD_DEVICE void sum_rows() const
    {
        const int shift = tiling.sum_shift, lane = threadIdx.x & ((1 << shift) - 1);
        const int quads = share.packs * QUADS;
#pragma unroll 1
        for (int thread = threadIdx.x; (thread & ~31) >> shift < quads; thread += tiling.threads) {
            const int item = thread >> shift, terms = item < quads ? tiling.rows : 0;
            const quad *column = at<quad>(tiling.memory.row_sums) +
                                 item % QUADS * tiling.rows * tiling.row_pitch + item / QUADS;
            quad sum = {};
#pragma unroll 1
            for (int r = lane; r < terms; r += 1 << shift) {
                const quad term = column[r * tiling.row_pitch];
                for (int i = 0; i < 4; i++)
                    sum.values[i] += term.values[i];
            }
            add_across_team(sum.values, shift);
            if (lane == 0 && item < quads)
                at<quad>(tiling.memory.channels)[item] = sum;
        }
    }

    /* The first layer: leaves this block's part of each hidden value in `part`. */
    CVD_DEVICE void reduce(float *part) const
    {
        const int shift = tiling.reduce_shift, lane = threadIdx.x & ((1 << shift) - 1);
#pragma unroll 1
        for (int thread = threadIdx.x; (thread & ~31) >> shift < tiling.hidden;
             thread += tiling.threads) {
            const int item = thread >> shift, terms = item < tiling.hidden ? share.packs : 0;
            float sum[1] = {};
#pragma unroll 1
            for (int p = lane; p < terms; p += 1 << shift)
                sum[0] += dot(at<pack_type>(tiling.memory.reduce) + p * tiling.reduce_pitch + item,
                              at<quad>(tiling.memory.channels) + p * QUADS);
            add_across_team(sum, shift);
            if (lane == 0 && item < tiling.hidden)
                part[item] = sum[0];
        }
    }

    /* Sends this block's part to every block of the cluster. No block can exit before all that is
     * sent to it has arrived, so the kernel needs no final cluster barrier. */
    CVD_DEVICE void exchange(mbarrier *landed) const
    {
        const int quads = tiling.hidden / 4;
        const uint32_t own = cvd_shared_address(at<quad>(tiling.memory.parts) + rank * quads);
        asm volatile("barrier.cluster.wait;" ::: "memory"); /* their barriers are ready */
#pragma unroll 1
        for (int block = threadIdx.x / 32; block < tiling.blocks; block += tiling.threads / 32)
#pragma unroll 1
            for (int q = threadIdx.x % 32; q < quads; q += 32) {
                const quad part = at<quad>(tiling.memory.hidden)[q];
                st_async(map_to_block(own + 16 * q, block),
                         map_to_block(cvd_shared_address(landed), block), part.values[0],
                         part.values[1], part.values[2], part.values[3]);
            }
        __syncthreads(); /* hidden has been read, and may be overwritten */
        landed->wait_for_cluster(0);
    }

    /* Adds up the parts, always in the same order, and applies bias and activation. */
    CVD_DEVICE void finish_hidden() const
    {
#pragma unroll 1
        for (int item = threadIdx.x; item < tiling.hidden; item += tiling.threads) {
            float sum = 0;
#pragma unroll 4
            for (int block = 0; block < tiling.blocks; block++)
                sum += at<float>(tiling.memory.parts)[block * tiling.hidden + item];
            sum = fmaf(sum, a.pixel_weight, at<float>(tiling.memory.reduce_bias)[item]);
            at<float>(tiling.memory.hidden)[item] =
                item < tiling.filters ? activate(tiling.reduce, sum) : 0;
        }
    }

    /* The second layer: leaves the gate of each channel in `channels`. */
    CVD_DEVICE void expand() const
    {
#pragma unroll 1
        for (int c = threadIdx.x; c < share.packs * N; c += tiling.threads) {
            float sum = at<float>(tiling.memory.expand_bias)[c];
#pragma unroll 2
            for (int p = 0; p < tiling.hidden / N; p++)
                sum += dot(at<pack_type>(tiling.memory.expand) + c * tiling.expand_pitch + p,
                           at<quad>(tiling.memory.hidden) + p * QUADS);
            at<float>(tiling.memory.channels)[c] = activate(tiling.expand, sum);
        }
    }

    CVD_DEVICE void scale() const
    {
        quad gates[QUADS];
#pragma unroll
        for (int q = 0; q < QUADS; q++)
            gates[q] = at<quad>(tiling.memory.channels)[pack * QUADS + q];
        const auto store = [&](int round, const pack_type &x) {
            float values[N];
#pragma unroll
            for (int i = 0; i < N; i++)
                values[i] = float(x.values[i]) * gates[i / 4].values[i % 4];
            if (tiling.activation == CVD_ACTIVATION_NONE)
                cvd_store<T>(d_y + round * y_step, 0, values);
            else
                cvd_store<T>(d_y + round * y_step, 0, values, CVD_ACTIVATION_RELU);
        };
        read_unkept(store); /* first, while the cache still has them */
#pragma unroll 2
        for (int round = 0; round < kept_rounds; round++)
            store(round, read(kept(round)));
    }
};

/* y = x * expand(reduce(mean of x over its pixels)).
 * Reads    d_x [N][pixel][pitch], once as far as shared memory keeps it and otherwise twice.
 * Writes   d_y [N][pixel][pitch].
 * Threads  a cluster per image; in a block, `rows` pixels of block_packs packs, pack fastest.
 * Needs    tiling.memory.end bytes of shared memory. */
template <class T>
__global__ void __launch_bounds__(CVD_EXCITE_MOST_THREADS, 1)
    cvd_squeeze_excite(const __grid_constant__ excite_args a)
{
    extern __shared__ __align__(128) uint8_t memory[];
    const cvd_excite_tiling &tiling = a.tiling;
    const bool alone = tiling.blocks == 1;
    mbarrier *landed = reinterpret_cast<mbarrier *>(memory);
    cvd_launch_dependents();
    if (!alone) {
        if (threadIdx.x == 0) {
            landed->init(1);
            landed->arrive_expect_tx(tiling.blocks * tiling.hidden * int(sizeof(float)));
            fence_barrier_init();
        }
        __syncwarp();
        asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
    }
    const excite_block<T> block(a, memory);
    block.fetch_weights();
    cvd_grid_dependency_wait();

    block.sum_pixels();
    __syncthreads();
    block.sum_rows();
    __syncthreads();
    block.reduce(block.template at<float>(alone ? tiling.memory.parts : tiling.memory.hidden));
    __syncthreads();
    if (!alone)
        block.exchange(landed);
    block.finish_hidden();
    __syncthreads();
    block.expand();
    __syncthreads();
    block.scale();
}

cvd_status take_weights(excite_args *args, const cvd_step *step, cvd_weight_pool *pool,
                        cvd_error *err)
{
    const cvd_excite_tiling *tiling = &args->tiling;
    const cvd_node *first = &step->nodes[tiling->reduce.node];
    const cvd_node *second = &step->nodes[tiling->expand.node];
    const cvd_packing reduce = cvd_pack_excite_reduce(tiling, first->weights);
    const cvd_packing expand = cvd_pack_excite_expand(tiling, second->weights);
    const int channels = tiling->packs * tiling->width;
    CVD_TRY(cvd_weight_pool_get(pool, &reduce, &args->d_reduce, err));
    CVD_TRY(cvd_weight_pool_get(pool, &expand, &args->d_expand, err));
    CVD_TRY(cvd_weight_pool_floats(pool, first->bias, tiling->filters, tiling->hidden,
                                   &args->d_reduce_bias, err));
    return cvd_weight_pool_floats(pool, second->bias, channels, channels, &args->d_expand_bias,
                                  err);
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    auto *call = static_cast<excite_call *>(state);
    excite_args &args = call->args;
    const cvd_excite_tiling &tiling = args.tiling = cvd_excite_make_tiling(step, config);
    args.d_x = binding->d_values[step->nodes[0].inputs[0]];
    args.d_y = binding->d_values[step->nodes[step->node_count - 1].output];
    args.pixel_weight = 1 / float(tiling.pixels);
    args.backwards = binding->depth % 2;

    call->kernel = CVD_KERNEL_FOR(cvd_squeeze_excite, tiling.type);
    call->grid = tiling.images * tiling.blocks;
    call->threads = tiling.threads;
    call->shared_bytes = tiling.memory.end;
    call->cluster = tiling.blocks;
    CVD_TRY(cvd_allow_all_shared_memory(call->kernel, binding->stream->device, err));
    if (tiling.blocks > CVD_PORTABLE_CLUSTER)
        CVD_TRY(cvd_cuda(
            err,
            cudaFuncSetAttribute(call->kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
            "allow a large cluster"));
    return take_weights(&args, step, binding->weights, err);
}

} // namespace

const cvd_algorithm cvd_cuda_squeeze_excite = {
    .name = "squeeze_excite",
    .revision = 1,
    .ops = 1U << CVD_OP_GLOBAL_AVG_POOL,
    .refusal = cvd_refusal_on_gpu<cvd_excite_refusal>,
    .configs = cvd_configs_on_gpu<cvd_excite_configs>,
    .state_bytes = sizeof(excite_call),
    .bind = bind,
    .run = excite_call::run,
};
