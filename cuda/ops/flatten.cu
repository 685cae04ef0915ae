/* Flatten, which has to move data because channels come first in its order and last in memory. */
#include "common/element.cuh"
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"

namespace
{

struct flatten_args {
    const void *d_x;
    void *d_y;
    int64_t elements;
    int channels, pixels, x_pitch, y_pitch;
    cvd_activation activation;
};
using flatten_call = cvd_kernel_call<flatten_args>;

/* Reads    d_x [N][pixel][pitch].
 * Writes   d_y [N][channel * pixels + pixel].
 * Threads  one per output. */
template <class T>
__global__ void cvd_flatten(const flatten_args a)
{
    cvd_await_inputs();
    CVD_FOR_EACH (i, a.elements) {
        int64_t n = i;
        const int pixel = cvd_divmod(&n, a.pixels), c = cvd_divmod(&n, a.channels);
        float value[1];
        cvd_load<T>(value, a.d_x, (n * a.pixels + pixel) * a.x_pitch + c);
        cvd_store<T>(a.d_y, n * a.y_pitch + c * a.pixels + pixel, value, a.activation);
    }
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *, const cvd_binding *binding,
                cvd_error *)
{
    const cvd_node *node = &step->nodes[0];
    const cvd_view *x = cvd_node_input(step, node, 0), *y = cvd_node_output(step, node);
    const flatten_args args = {.d_x = binding->d_values[node->inputs[0]],
                               .d_y = binding->d_values[node->output],
                               .elements = y->dims[CVD_N] * y->dims[CVD_C],
                               .channels = int(x->dims[CVD_C]),
                               .pixels = int(x->dims[CVD_H] * x->dims[CVD_W]),
                               .x_pitch = int(x->strides[CVD_W]),
                               .y_pitch = int(y->strides[CVD_W]),
                               .activation = node->operation.activation};
    *static_cast<flatten_call *>(state) = {args, CVD_KERNEL_FOR(cvd_flatten, x->type),
                                           cvd_blocks_for(args.elements)};
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_flatten = {
    .name = "flatten",
    .revision = 1,
    .ops = 1U << CVD_OP_FLATTEN,
    .is_baseline = true,
    .state_bytes = sizeof(flatten_call),
    .bind = bind,
    .run = flatten_call::run,
};
