/* The direct convolution, which is the baseline and takes any layer. */
#include "common/relu_epilogue.cuh"
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"

namespace
{

struct direct_args {
    const void *d_x, *d_weights;
    cvd_relu_epilogue epilogue;
    int64_t outputs;
    cvd_conv conv;
};
using direct_call = cvd_kernel_call<direct_args>;

/* y = relu(bias + conv(x) + residual), straight from the definition.
 * Reads    d_x [N][H][W][pitch], d_weights [R][S][C / groups][K], d_residual like d_y or null.
 * Writes   d_y [N][P][Q][pitch], which may be d_residual.
 * Threads  one per output, filter fastest: a warp shares its input and reads weights in a line. */
template <class T>
__global__ void cvd_direct(const direct_args a)
{
    const cvd_conv &conv = a.conv;
    const int group_channels = conv.c / conv.groups, group_filters = conv.k / conv.groups;
    cvd_await_inputs();
    CVD_FOR_EACH (i, a.outputs) {
        int64_t pixel = i;
        const int k = cvd_divmod(&pixel, conv.k);
        int64_t n = pixel;
        const int q = cvd_divmod(&n, conv.q), p = cvd_divmod(&n, conv.p);
        const T *image = static_cast<const T *>(a.d_x) + n * conv.h * conv.w * conv.x_pitch +
                         k / group_filters * group_channels;
        float sum = a.epilogue.d_bias[k];
        for (int r = 0; r < conv.r; r++)
            for (int s = 0; s < conv.s; s++) {
                const int h = p * conv.stride_h - conv.pad_top + r * conv.dilation_h;
                const int w = q * conv.stride_w - conv.pad_left + s * conv.dilation_w;
                if (h < 0 || h >= conv.h || w < 0 || w >= conv.w)
                    continue;
                const T *x = image + (int64_t(h) * conv.w + w) * conv.x_pitch;
                const T *weight = static_cast<const T *>(a.d_weights) +
                                  (int64_t(r) * conv.s + s) * group_channels * conv.k + k;
                float tap_sum = 0;
                for (int c = 0; c < group_channels; c++, weight += conv.k)
                    tap_sum += float(x[c]) * float(*weight);
                sum += tap_sum;
            }
        if (a.epilogue.d_residual)
            sum += float(
                static_cast<const T *>(a.epilogue.d_residual)[pixel * conv.residual_pitch + k]);
        static_cast<T *>(a.epilogue.d_y)[pixel * conv.y_pitch + k] =
            T(cvd_activate(sum, conv.activation));
    }
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *, const cvd_binding *binding,
                cvd_error *err)
{
    const cvd_node *node = &step->nodes[0];
    const cvd_conv conv = cvd_node_conv(step, node);
    direct_args args = {
        .d_x = binding->d_values[node->inputs[0]],
        .outputs = cvd_conv_pixels(&conv) * conv.k,
        .conv = conv,
    };
    const cvd_filter filter = cvd_node_filter(step, node);
    const cvd_packing packing = cvd_pack_filters_last(&filter);
    CVD_TRY(cvd_weight_pool_get(binding->weights, &packing, &args.d_weights, err));
    CVD_TRY(cvd_relu_epilogue_bind(&args.epilogue, step, binding, err));
    *static_cast<direct_call *>(state) = {
        args, CVD_KERNEL_FOR(cvd_direct, cvd_precision_storage(step->precision)),
        cvd_blocks_for(args.outputs)};
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_direct = {
    .name = "direct",
    .revision = 1,
    .ops = 1U << CVD_OP_CONV,
    .is_baseline = true,
    .in_place = true,
    .configs = cvd_direct_config,
    .state_bytes = sizeof(direct_call),
    .bind = bind,
    .run = direct_call::run,
};
