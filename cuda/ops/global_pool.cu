/* The global average pool. */
#include "common/element.cuh"
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"

#include <cstdio>
#include <initializer_list>

namespace
{

enum { WARP_SHIFT = 5, BLOCK_WARP_SHIFT = 3, LOADS_IN_FLIGHT = 8 };
/* At a higher occupancy, the compiler saves registers by waiting for each load in turn. */
enum { RESIDENT_BLOCKS = 3 };
static_assert(1 << (WARP_SHIFT + BLOCK_WARP_SHIFT) == CVD_BLOCK_THREADS);

struct global_pool_args {
    const void *d_x;
    void *d_y;
    int64_t packs, threads; /* packs of the output */
    int channels, pixels, x_pitch, y_pitch;
    /* The logarithms of how many lanes of a warp share one sum, and of how many warps do: one or
     * the whole block. */
    int lane_shift, warp_shift;
    float pixel_weight;
    cvd_activation activation;
};
using global_pool_call = cvd_kernel_call<global_pool_args>;

/* Adds the other warps' sums to the first one's. The whole block must call it. */
template <int N>
CVD_DEVICE void join_warps(float (&sum)[N])
{
    __shared__ float of_threads[N][CVD_BLOCK_THREADS];
    __syncthreads(); /* the last call's readers are done */
    for (int j = 0; j < N; j++)
        of_threads[j][threadIdx.x] = sum[j];
    __syncthreads();
    if (threadIdx.x < 32)
        for (int other = 32; other < CVD_BLOCK_THREADS; other += 32)
            for (int j = 0; j < N; j++)
                sum[j] += of_threads[j][other + threadIdx.x];
}

/* Reads    d_x [N][pixel][pitch].
 * Writes   d_y [N][pitch].
 * Threads  a warp has 32 / lanes neighbouring packs of N channels. The members of a pack's team
 *          take turns along the pixels; shuffles join their sums, and then shared memory. */
template <class T, int N>
__global__ void __launch_bounds__(CVD_BLOCK_THREADS, RESIDENT_BLOCKS)
    cvd_global_pool(const global_pool_args a)
{
    const int pack_shift = WARP_SHIFT - a.lane_shift, team = 1 << (a.lane_shift + a.warp_shift);
    const int member = (threadIdx.x >> pack_shift) & (team - 1);
    cvd_launch_dependents();
    CVD_FOR_EACH (i, a.threads) {
        int64_t n =
            (i >> (WARP_SHIFT + a.warp_shift) << pack_shift) + (i & ((1 << pack_shift) - 1));
        const int pixels = n < a.packs ? a.pixels : 0;
        const int c = cvd_divmod(&n, a.channels / N) * N;
        const T *d_x = static_cast<const T *>(a.d_x) + (n * a.pixels + member) * a.x_pitch + c;
        const int64_t step = int64_t(team) * a.x_pitch;
        cvd_grid_dependency_wait();
        float sum[N] = {};
#pragma unroll 1
        for (int left = pixels - member; left > 0; left -= LOADS_IN_FLIGHT * team) {
            cvd_pack<T, N> xs[LOADS_IN_FLIGHT] = {};
#pragma unroll
            for (int k = 0; k < LOADS_IN_FLIGHT; k++, d_x += step)
                if (k * team < left)
                    xs[k] = cvd_load_pack<T, N>(d_x, 0);
            for (const cvd_pack<T, N> &x : xs)
                for (int j = 0; j < N; j++)
                    sum[j] += float(x.values[j]);
        }
        for (int distance = 1 << pack_shift; distance < 32; distance *= 2)
            for (float &value : sum)
                value += __shfl_xor_sync(~0U, value, distance);
        if (a.warp_shift)
            join_warps(sum);
        for (float &value : sum)
            value *= a.pixel_weight;
        if (pixels && member == 0)
            cvd_store<T>(a.d_y, n * a.y_pitch + c, sum, a.activation);
    }
}

size_t configs(const cvd_step *step, const cvd_device *, cvd_config *out)
{
    const cvd_view *x = cvd_node_input(step, &step->nodes[0], 0);
    const int64_t pixels = x->dims[CVD_H] * x->dims[CVD_W];
    const double load_s = 0.4e-6, join_s = 0.1e-6;
    size_t count = 0;
    for (const int warp_shift : {0, int(BLOCK_WARP_SHIFT)}) {
        for (int lane_shift = 2; lane_shift <= WARP_SHIFT; lane_shift++) {
            const int lanes = 1 << lane_shift, team = lanes << warp_shift;
            if (warp_shift && team > pixels)
                continue;
            /* More lanes shorten each thread's chain of loads, but read shorter runs of memory. */
            const double stream_s = cvd_gpu_streaming_s(cvd_step_bytes(step) * (1 + lanes / 16.0));
            const double chain_s = double(cvd_ceil_div(pixels, team * LOADS_IN_FLIGHT)) * load_s;
            out[count] = {.numbers = {lane_shift, warp_shift},
                          .estimate_s = stream_s + chain_s + (warp_shift ? join_s : 0)};
            snprintf(out[count++].text, sizeof out->text, "lanes=%d warps=%d", lanes,
                     1 << warp_shift);
        }
    }
    return count;
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *)
{
    const cvd_node *node = &step->nodes[0];
    const cvd_view *x = cvd_node_input(step, node, 0), *y = cvd_node_output(step, node);
    const int width = cvd_pack_width(step);
    const int lane_shift = config->numbers[0], warp_shift = config->numbers[1];
    const int64_t packs = x->dims[CVD_N] * x->dims[CVD_C] / width;
    const global_pool_args args = {.d_x = binding->d_values[node->inputs[0]],
                                   .d_y = binding->d_values[node->output],
                                   .packs = packs,
                                   .threads = cvd_round_up(packs << lane_shift, 32) << warp_shift,
                                   .channels = int(x->dims[CVD_C]),
                                   .pixels = int(x->dims[CVD_H] * x->dims[CVD_W]),
                                   .x_pitch = int(x->strides[CVD_W]),
                                   .y_pitch = int(y->strides[CVD_W]),
                                   .lane_shift = lane_shift,
                                   .warp_shift = warp_shift,
                                   .pixel_weight = 1 / float(x->dims[CVD_H] * x->dims[CVD_W]),
                                   .activation = node->operation.activation};
    *static_cast<global_pool_call *>(state) = {
        args, CVD_PACKED_KERNEL_FOR(cvd_global_pool, x->type, width), cvd_blocks_for(args.threads)};
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_global_pool = {
    .name = "global_pool",
    .revision = 2,
    .ops = 1U << CVD_OP_GLOBAL_AVG_POOL,
    .is_baseline = true,
    .configs = configs,
    .state_bytes = sizeof(global_pool_call),
    .bind = bind,
    .run = global_pool_call::run,
};
