/* Softmax over the channels. */
#include "common/element.cuh"
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"

namespace
{

struct softmax_args {
    const void *d_x;
    void *d_y;
    int64_t pixels;
    int channels, x_pitch, y_pitch;
};
using softmax_call = cvd_kernel_call<softmax_args>;

/* Reads    d_x [pixel][pitch], three times.
 * Writes   d_y [pixel][pitch]. The results are positive, so a fused ReLU has nothing to do.
 * Threads  one warp per pixel. */
template <class T>
__global__ void cvd_softmax(const softmax_args a)
{
    const int lane = threadIdx.x % 32;
    cvd_await_inputs();
    CVD_FOR_EACH (i, a.pixels * 32) {
        const T *x = static_cast<const T *>(a.d_x) + i / 32 * a.x_pitch;
        T *y = static_cast<T *>(a.d_y) + i / 32 * a.y_pitch;
        float largest = -INFINITY, sum = 0;
        for (int c = lane; c < a.channels; c += 32)
            largest = fmaxf(largest, float(x[c]));
        for (int distance = 1; distance < 32; distance *= 2)
            largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, distance));
        for (int c = lane; c < a.channels; c += 32)
            sum += expf(float(x[c]) - largest);
        for (int distance = 1; distance < 32; distance *= 2)
            sum += __shfl_xor_sync(~0U, sum, distance);
        for (int c = lane; c < a.channels; c += 32)
            y[c] = T(expf(float(x[c]) - largest) / sum);
    }
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *, const cvd_binding *binding,
                cvd_error *)
{
    const cvd_node *node = &step->nodes[0];
    const cvd_view *x = cvd_node_input(step, node, 0), *y = cvd_node_output(step, node);
    const softmax_args args = {.d_x = binding->d_values[node->inputs[0]],
                               .d_y = binding->d_values[node->output],
                               .pixels = x->dims[CVD_N] * x->dims[CVD_H] * x->dims[CVD_W],
                               .channels = int(x->dims[CVD_C]),
                               .x_pitch = int(x->strides[CVD_W]),
                               .y_pitch = int(y->strides[CVD_W])};
    *static_cast<softmax_call *>(state) = {args, CVD_KERNEL_FOR(cvd_softmax, x->type),
                                           cvd_blocks_for(args.pixels * 32)};
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_softmax = {
    .name = "softmax",
    .revision = 1,
    .ops = 1U << CVD_OP_SOFTMAX,
    .is_baseline = true,
    .state_bytes = sizeof(softmax_call),
    .bind = bind,
    .run = softmax_call::run,
};
