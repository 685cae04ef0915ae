/* Pools and depthwise convolutions through volumes, each in one pass. */
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"

extern "C" {
#include "backend/volume.h"
#include "common/packing.h"
}

namespace
{

struct sliding_args {
    const void *d_x, *d_residual, *d_weights;
    const float *d_bias;
    void *d_y;
    int64_t packs;
    cvd_conv conv;
    cvd_pool_mode mode;
};
using sliding_call = cvd_kernel_call<sliding_args>;

/* Calls take(values, tap) for the pixels of a box. Neighbours in a row are loaded together. */
template <class T, int N, class Take>
CVD_DEVICE void for_each_tap(const sliding_args &a, const cvd_tap_box &box, int channel, Take take)
{
    constexpr int AT_ONCE = 3;
    const cvd_conv &conv = a.conv;
    const int64_t across = int64_t(conv.dilation_w) * conv.x_pitch;
    for (int i = 0; i < box.planes.count; i++)
        for (int j = 0; j < box.rows.count; j++) {
            const int64_t at = cvd_box_pixel(&conv, &box, i, j) * conv.x_pitch + channel;
            const int64_t tap = cvd_box_tap(&conv, &box, i, j);
            for (int first = 0; first < box.columns.count; first += AT_ONCE) {
                cvd_pack<T, N> packs[AT_ONCE];
#pragma unroll
                for (int s = 0; s < AT_ONCE; s++)
                    packs[s] = cvd_load_pack<T, N>(
                        a.d_x, at + min(first + s, box.columns.count - 1) * across);
#pragma unroll
                for (int s = 0; s < AT_ONCE; s++)
                    if (first + s < box.columns.count)
                        take(packs[s].values, tap + first + s);
            }
        }
}

/* Reads    d_x [volumes][D][H][W][pitch].
 * Writes   d_y [volumes][O][P][Q][pitch].
 * Threads  one per N channels of an output pixel, channel fastest. */
template <class T, int N>
__global__ void cvd_pool3d(const __grid_constant__ sliding_args a)
{
    const bool maximum = a.mode == CVD_POOL_MAX;
    cvd_await_inputs();
    CVD_FOR_EACH (item, a.packs) {
        int64_t pixel = item;
        const int channel = cvd_divmod(&pixel, a.conv.c / N) * N;
        const cvd_tap_box box = cvd_box_at(&a.conv, pixel);
        float results[N];
        for (float &result : results)
            result = maximum ? -INFINITY : 0;
        for_each_tap<T, N>(a, box, channel, [&](const T(&values)[N], int64_t) {
#pragma unroll
            for (int i = 0; i < N; i++) {
                const float value = float(values[i]);
                const float larger = value > results[i] || isnan(value) ? value : results[i];
                results[i] = maximum ? larger : results[i] + value;
            }
        });
        const float gain = 1 / cvd_box_divisor(&a.conv, &box, a.mode);
        for (float &result : results)
            result *= gain;
        cvd_store<T>(a.d_y, pixel * a.conv.y_pitch + channel, results, a.conv.activation);
    }
}

/* Likewise, with d_weights [T][R][S][C]. d_residual may be null, or d_y. */
template <class T, int N>
__global__ void cvd_depthwise3d(const __grid_constant__ sliding_args a)
{
    cvd_await_inputs();
    CVD_FOR_EACH (item, a.packs) {
        int64_t pixel = item;
        const int channel = cvd_divmod(&pixel, a.conv.c / N) * N;
        float sums[N], residual[N] = {};
        cvd_load_floats(sums, a.d_bias, channel);
        if (a.d_residual)
            cvd_load<T>(residual, a.d_residual, pixel * a.conv.residual_pitch + channel);
        for_each_tap<T, N>(
            a, cvd_box_at(&a.conv, pixel), channel, [&](const T(&values)[N], int64_t tap) {
                const auto weights = cvd_load_pack<T, N>(a.d_weights, tap * a.conv.c + channel);
#pragma unroll
                for (int i = 0; i < N; i++)
                    sums[i] += float(values[i]) * float(weights.values[i]);
            });
        for (int i = 0; i < N; i++)
            sums[i] += residual[i];
        cvd_store<T>(a.d_y, pixel * a.conv.y_pitch + channel, sums, a.conv.activation);
    }
}

/* Each tap is read through L1. */
size_t configs(const cvd_step *step, const cvd_device *device, cvd_config *out)
{
    const double terms_per_s = 4e12;
    const cvd_node *node = &step->nodes[0];
    const size_t count = cvd_plain_config(step, device, out);
    out->estimate_s += cvd_node_terms(step, node) *
                       double(cvd_view_elements(cvd_node_output(step, node))) / terms_per_s;
    return count;
}

sliding_args args_of(const cvd_step *step, const cvd_binding *binding)
{
    const cvd_node *node = &step->nodes[0];
    return {.d_x = binding->d_values[node->inputs[0]],
            .d_residual = node->input_count > 1 ? binding->d_values[node->inputs[1]] : nullptr,
            .d_y = binding->d_values[node->output],
            .packs = cvd_view_elements(cvd_node_output(step, node)) / cvd_pack_width(step),
            .conv = cvd_node_conv(step, node)};
}

cvd_status bind_pool(void *state, const cvd_step *step, const cvd_config *,
                     const cvd_binding *binding, cvd_error *)
{
    sliding_args args = args_of(step, binding);
    args.mode = step->nodes[0].operation.pool.mode;
    const cvd_dtype type = cvd_precision_storage(step->precision);
    *static_cast<sliding_call *>(state) = {
        args, CVD_PACKED_KERNEL_FOR(cvd_pool3d, type, cvd_pack_width(step)),
        cvd_blocks_for(args.packs)};
    return CVD_OK;
}

const char *depthwise_refusal(const cvd_step *step, const cvd_device *device)
{
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    return cvd_conv_is_depthwise(&conv) ? cvd_refuse_fused(step, device)
                                        : "needs one filter per channel";
}

cvd_status bind_depthwise(void *state, const cvd_step *step, const cvd_config *,
                          const cvd_binding *binding, cvd_error *err)
{
    const cvd_node *node = &step->nodes[0];
    sliding_args args = args_of(step, binding);
    const cvd_filter filter = cvd_node_filter(step, node);
    const cvd_packing packing = cvd_pack_filters_last(&filter);
    CVD_TRY(cvd_weight_pool_get(binding->weights, &packing, &args.d_weights, err));
    CVD_TRY(cvd_weight_pool_floats(binding->weights, node->bias, filter.k, filter.k, &args.d_bias,
                                   err));
    const cvd_dtype type = cvd_precision_storage(step->precision);
    *static_cast<sliding_call *>(state) = {
        args, CVD_PACKED_KERNEL_FOR(cvd_depthwise3d, type, cvd_pack_width(step)),
        cvd_blocks_for(args.packs)};
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_pool3d = {
    .name = "pool3d",
    .revision = 1,
    .ops = 1U << CVD_OP_POOL3D,
    .is_baseline = true,
    .configs = configs,
    .state_bytes = sizeof(sliding_call),
    .bind = bind_pool,
    .run = sliding_call::run,
};

const cvd_algorithm cvd_cuda_depthwise3d = {
    .name = "depthwise3d",
    .revision = 1,
    .ops = 1U << CVD_OP_CONV3D,
    .in_place = true,
    .refusal = depthwise_refusal,
    .configs = configs,
    .state_bytes = sizeof(sliding_call),
    .bind = bind_depthwise,
    .run = sliding_call::run,
};
