/* Max and average pools. */
#include "common/element.cuh"
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"

namespace
{

struct pool_args {
    const void *d_x;
    void *d_y;
    int64_t packs;
    cvd_conv pool;
    bool average, count_padding;
};
using pool_call = cvd_kernel_call<pool_args>;

/* Reads    d_x [N][H][W][pitch].
 * Writes   d_y [N][P][Q][pitch].
 * Threads  one per N channels of an output pixel, channel fastest. */
template <class T, int N>
__global__ void cvd_pool(const pool_args a)
{
    const cvd_conv &pool = a.pool;
    cvd_await_inputs();
    CVD_FOR_EACH (i, a.packs) {
        int64_t pixel = i;
        const int c = cvd_divmod(&pixel, pool.c / N) * N;
        int64_t n = pixel;
        const int q = cvd_divmod(&n, pool.q), p = cvd_divmod(&n, pool.p);
        float result[N], values[N];
        for (float &value : result)
            value = a.average ? 0 : -INFINITY;
        int seen = 0;
        for (int r = 0; r < pool.r; r++)
            for (int s = 0; s < pool.s; s++) {
                const int h = p * pool.stride_h - pool.pad_top + r * pool.dilation_h;
                const int w = q * pool.stride_w - pool.pad_left + s * pool.dilation_w;
                if (h < 0 || h >= pool.h || w < 0 || w >= pool.w)
                    continue;
                cvd_load<T>(values, a.d_x, ((n * pool.h + h) * pool.w + w) * pool.x_pitch + c);
                seen++;
                for (int j = 0; j < N; j++)
                    if (a.average)
                        result[j] += values[j];
                    else if (values[j] > result[j] || isnan(values[j]))
                        result[j] = values[j];
            }
        if (a.average)
            for (float &value : result)
                value /= a.count_padding ? float(pool.r) * float(pool.s) : float(seen);
        cvd_store<T>(a.d_y, pixel * pool.y_pitch + c, result, pool.activation);
    }
}

/* A thread waits for each of its loads in turn. */
size_t configs(const cvd_step *step, const cvd_device *device, cvd_config *out)
{
    const int *size = step->nodes[0].operation.pool.window.size;
    const double load_s = 0.1e-6, slowness = 1.5;
    const size_t count = cvd_plain_config(step, device, out);
    out->estimate_s =
        cvd_gpu_streaming_s(slowness * cvd_step_bytes(step)) + load_s * size[0] * size[1];
    return count;
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *, const cvd_binding *binding,
                cvd_error *)
{
    const cvd_node *node = &step->nodes[0];
    const cvd_conv pool = cvd_node_conv(step, node);
    const int width = cvd_pack_width(step);
    const pool_args args = {
        binding->d_values[node->inputs[0]],        binding->d_values[node->output],
        cvd_conv_pixels(&pool) * (pool.c / width), pool,
        node->operation.op == CVD_OP_AVG_POOL,     node->operation.pool.count_padding};
    *static_cast<pool_call *>(state) = {
        args, CVD_PACKED_KERNEL_FOR(cvd_pool, cvd_precision_storage(step->precision), width),
        cvd_blocks_for(args.packs)};
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_pool = {
    .name = "pool",
    .revision = 1,
    .ops = 1U << CVD_OP_MAX_POOL | 1U << CVD_OP_AVG_POOL,
    .is_baseline = true,
    .configs = configs,
    .state_bytes = sizeof(pool_call),
    .bind = bind,
    .run = pool_call::run,
};
