/* The direct convolution in 8 bits, which is the baseline and takes any layer without groups. */
#include "common/quantised.cuh"
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"

extern "C" {
#include "backend/epilogue.h"
}

namespace
{

struct direct_args {
    cvd_quantised_tensor x, residual, y;
    const void *d_weights;
    const float *d_weight_scales, *d_bias;
    int64_t outputs;
    cvd_conv conv;
};
using direct_call = cvd_kernel_call<direct_args>;

/* y = requantise(relu(conv(x) * scales + bias + residual)), straight from the definition.
 * Reads    x [N][H][W][pitch], d_weights [R][S][C][K], and the residual if it has memory.
 * Writes   y [N][P][Q][pitch], which may be the residual.
 * Threads  one per output, filter fastest: a warp shares its input and reads weights in a line. */
template <class Input, class Weight, class Sum>
__global__ void cvd_quantised_direct(const __grid_constant__ direct_args a)
{
    const cvd_conv &conv = a.conv;
    cvd_await_inputs();
    CVD_FOR_EACH (i, a.outputs) {
        int64_t pixel = i;
        const int k = cvd_divmod(&pixel, conv.k);
        int64_t n = pixel;
        const int q = cvd_divmod(&n, conv.q), p = cvd_divmod(&n, conv.p);
        Sum sum = 0;
        for (int r = 0; r < conv.r; r++)
            for (int s = 0; s < conv.s; s++) {
                const int h = p * conv.stride_h - conv.pad_top + r * conv.dilation_h;
                const int w = q * conv.stride_w - conv.pad_left + s * conv.dilation_w;
                if (h < 0 || h >= conv.h || w < 0 || w >= conv.w)
                    continue;
                const Input *x = static_cast<const Input *>(a.x.d_data) +
                                 ((n * conv.h + h) * conv.w + w) * conv.x_pitch;
                const Weight *weight = static_cast<const Weight *>(a.d_weights) +
                                       (int64_t(r) * conv.s + s) * conv.c * conv.k + k;
#pragma unroll 2
                for (int c = 0; c < conv.c; c++, weight += conv.k)
                    sum += Sum(x[c]) * Sum(*weight);
            }
        float result[1] = {};
        if (a.residual.d_data)
            a.residual.load(result, pixel, k);
        result[0] += fmaf(float(sum), a.x.scale * a.d_weight_scales[k], a.d_bias[k]);
        a.y.store(result, pixel, k, conv.activation);
    }
}

const char *refusal(const cvd_step *step, const cvd_device *device)
{
    if (!cvd_node_is_quantised_conv(step, &step->nodes[0]))
        return "needs an input in 8 bits";
    return step->nodes[0].operation.conv.groups > 1 ? "does not take groups"
                                                    : cvd_refuse_fused(step, device);
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *, const cvd_binding *binding,
                cvd_error *err)
{
    const cvd_node *node = &step->nodes[0];
    const cvd_epilogue epilogue = cvd_epilogue_match(step, 0, {});
    const cvd_conv conv = cvd_epilogue_conv(step, 0, &epilogue);
    direct_args args = {.x = cvd_quantised_tensor::of(step, binding, node->inputs[0]),
                        .y = cvd_quantised_tensor::of(step, binding, epilogue.output),
                        .outputs = cvd_conv_pixels(&conv) * conv.k,
                        .conv = conv};
    if (epilogue.residual != CVD_NO_VALUE)
        args.residual = cvd_quantised_tensor::of(step, binding, epilogue.residual);
    const cvd_filter filter = cvd_node_filter(step, node);
    const cvd_packing packing = cvd_pack_filters_last(&filter);
    cvd_weight_pool *pool = binding->weights;
    CVD_TRY(cvd_weight_pool_get(pool, &packing, &args.d_weights, err));
    CVD_TRY(
        cvd_weight_pool_floats(pool, filter.scales, conv.k, conv.k, &args.d_weight_scales, err));
    CVD_TRY(cvd_weight_pool_floats(pool, epilogue.bias, conv.k, conv.k, &args.d_bias, err));
    const auto kernel = args.x.type == CVD_F8   ? cvd_quantised_direct<e4m3, e4m3, float>
                        : args.x.type == CVD_U8 ? cvd_quantised_direct<uint8_t, int8_t, int>
                                                : cvd_quantised_direct<int8_t, int8_t, int>;
    *static_cast<direct_call *>(state) = {args, kernel, cvd_blocks_for(args.outputs)};
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_quantised_direct = {
    .name = "coded_direct",
    .revision = 1,
    .ops = 1U << CVD_OP_CONV,
    .takes = CVD_TAKES_QUANTISED,
    .is_baseline = true,
    .in_place = true,
    .refusal = refusal,
    .configs = cvd_direct_config,
    .state_bytes = sizeof(direct_call),
    .bind = bind,
    .run = direct_call::run,
};
