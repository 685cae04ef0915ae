/* Additions, per-channel scales and ReLUs that were not fused into a convolution. */
#include "common/element.cuh"
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"

namespace
{

struct elementwise_args {
    const void *d_x, *d_addend;   /* d_addend may be null */
    const float *d_gain, *d_bias; /* both may be null */
    void *d_y;
    int64_t packs;
    int channels, x_pitch, addend_pitch, y_pitch;
    cvd_activation activation;
};
using elementwise_call = cvd_kernel_call<elementwise_args>;

/* y = relu(x + addend), relu(x * gain + bias) or relu(x), where the ReLU is optional.
 * Reads    d_x and d_addend [pixel][pitch], d_gain and d_bias [C].
 * Writes   d_y [pixel][pitch].
 * Threads  one per N channels. */
template <class T, int N>
__global__ void cvd_elementwise(const elementwise_args a)
{
    cvd_launch_dependents();
    CVD_FOR_EACH (i, a.packs) {
        int64_t pixel = i;
        const int c = cvd_divmod(&pixel, a.channels / N) * N;
        cvd_grid_dependency_wait();
        const cvd_pack<T, N> x = cvd_load_pack<T, N>(a.d_x, pixel * a.x_pitch + c);
        float values[N], others[N];
        if (a.d_addend) {
            cvd_load<T>(others, a.d_addend, pixel * a.addend_pitch + c);
            for (int j = 0; j < N; j++)
                values[j] = float(x.values[j]) + others[j];
        } else if (a.d_gain) {
            cvd_load_floats(values, a.d_gain, c);
            cvd_load_floats(others, a.d_bias, c);
            for (int j = 0; j < N; j++)
                values[j] = float(x.values[j]) * values[j] + others[j];
        } else {
            for (int j = 0; j < N; j++)
                values[j] = float(x.values[j]);
        }
        cvd_store<T>(a.d_y, pixel * a.y_pitch + c, values, a.activation);
    }
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *, const cvd_binding *binding,
                cvd_error *err)
{
    const cvd_node *node = &step->nodes[0];
    const cvd_view *y = cvd_node_output(step, node);
    const int width = cvd_pack_width(step), channels = int(y->dims[CVD_C]);
    elementwise_args args = {
        .d_x = binding->d_values[node->inputs[0]],
        .d_y = binding->d_values[node->output],
        .packs = y->dims[CVD_N] * y->dims[CVD_H] * y->dims[CVD_W] * (channels / width),
        .channels = channels,
        .x_pitch = int(cvd_node_input(step, node, 0)->strides[CVD_W]),
        .y_pitch = int(y->strides[CVD_W]),
        .activation = node->operation.activation,
    };
    if (node->operation.op == CVD_OP_ADD) {
        args.d_addend = binding->d_values[node->inputs[1]];
        args.addend_pitch = int(cvd_node_input(step, node, 1)->strides[CVD_W]);
    }
    if (node->operation.op == CVD_OP_SCALE) {
        cvd_weight_pool *pool = binding->weights;
        CVD_TRY(cvd_weight_pool_floats(pool, node->weights, channels, channels, &args.d_gain, err));
        CVD_TRY(cvd_weight_pool_floats(pool, node->bias, channels, channels, &args.d_bias, err));
    }
    *static_cast<elementwise_call *>(state) = {
        args, CVD_PACKED_KERNEL_FOR(cvd_elementwise, y->type, width), cvd_blocks_for(args.packs)};
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_elementwise = {
    .name = "elementwise",
    .revision = 2,
    .ops = 1U << CVD_OP_SCALE | 1U << CVD_OP_ADD | 1U << CVD_OP_IDENTITY,
    .is_baseline = true,
    .state_bytes = sizeof(elementwise_call),
    .bind = bind,
    .run = elementwise_call::run,
};
