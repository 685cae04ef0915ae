/* The simple layers that read or write 8-bit tensors: conversions, additions, activations and max
 * pools. */
#include "common/quantised.cuh"
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"

extern "C" {
#include "backend/formulas.h"
#include "graph/activation.h"
}

#include <cstring>

namespace
{

struct requantise_args {
    cvd_quantised_tensor x, addend, y;
    int64_t packs;
    cvd_conv pool; /* of other layers, only the channels and the activation count */
    cvd_function function;
};
using requantise_call = cvd_kernel_call<requantise_args>;

template <int N>
CVD_DEVICE void find_largest(float (&best)[N], const requantise_args &a, int64_t n, int c)
{
    const cvd_conv &pool = a.pool;
    const int q = cvd_divmod(&n, pool.q), p = cvd_divmod(&n, pool.p);
    for (float &value : best)
        value = -INFINITY;
    for (int r = 0; r < pool.r; r++)
        for (int s = 0; s < pool.s; s++) {
            const int h = p * pool.stride_h - pool.pad_top + r * pool.dilation_h;
            const int w = q * pool.stride_w - pool.pad_left + s * pool.dilation_w;
            if (h < 0 || h >= pool.h || w < 0 || w >= pool.w)
                continue;
            float values[N];
            a.x.load(values, (n * pool.h + h) * pool.w + w, c);
#pragma unroll
            for (int i = 0; i < N; i++)
                best[i] = cvd_larger(best[i], values[i]);
        }
}

/* y = the maximum of x's window, function(x), or x + addend, and then any ReLU.
 * Reads    x and addend, each in its own type and scale.
 * Writes   y in its own, which may be the addend's memory.
 * Threads  one per N channels of an output pixel. */
template <cvd_op OP, int N>
__global__ void cvd_requantise(const __grid_constant__ requantise_args a)
{
    cvd_launch_dependents();
    CVD_FOR_EACH (i, a.packs) {
        int64_t pixel = i;
        const int c = cvd_divmod(&pixel, a.pool.c / N) * N;
        cvd_grid_dependency_wait();
        float values[N], others[N] = {};
        if (OP == CVD_OP_MAX_POOL)
            find_largest(values, a, pixel, c);
        else
            a.x.load(values, pixel, c);
        if (OP == CVD_OP_MAP)
            cvd_apply(a.function, N, values, others, values);
        if (OP == CVD_OP_ADD && a.addend.d_data) {
            a.addend.load(others, pixel, c);
#pragma unroll
            for (int j = 0; j < N; j++)
                values[j] += others[j];
        }
        a.y.store(values, pixel, c, a.pool.activation);
    }
}

template <int N>
auto kernel_for(cvd_op op)
{
    return op == CVD_OP_MAX_POOL ? cvd_requantise<CVD_OP_MAX_POOL, N>
           : op == CVD_OP_MAP    ? cvd_requantise<CVD_OP_MAP, N>
                                 : cvd_requantise<CVD_OP_ADD, N>;
}

const char *refusal(const cvd_step *step, const cvd_device *device)
{
    const cvd_node *node = &step->nodes[0];
    const cvd_view *x = cvd_node_input(step, node, 0), *y = cvd_node_output(step, node);
    if (node->operation.op == CVD_OP_MAP && (!cvd_operation_is_activation(&node->operation) ||
                                             memcmp(x->dims, y->dims, sizeof x->dims) != 0))
        return "takes only maps that leave each element in its place";
    return cvd_refuse_fused(step, device);
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *, const cvd_binding *binding,
                cvd_error *)
{
    const cvd_node *node = &step->nodes[0];
    const cvd_op op = node->operation.op;
    const int width = cvd_pack_width(step);
    requantise_args args = {.x = cvd_quantised_tensor::of(step, binding, node->inputs[0]),
                            .y = cvd_quantised_tensor::of(step, binding, node->output),
                            .packs = cvd_view_elements(cvd_node_output(step, node)) / width,
                            .pool = cvd_node_conv(step, node),
                            .function = cvd_operation_function(&node->operation)};
    if (op == CVD_OP_ADD)
        args.addend = cvd_quantised_tensor::of(step, binding, node->inputs[1]);
    *static_cast<requantise_call *>(state) = {
        args, width > 1 ? kernel_for<8>(op) : kernel_for<1>(op), cvd_blocks_for(args.packs)};
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_requantise = {
    .name = "recode",
    .revision = 1,
    .ops = 1U << CVD_OP_IDENTITY | 1U << CVD_OP_ADD | 1U << CVD_OP_MAP | 1U << CVD_OP_MAX_POOL,
    .takes = CVD_TAKES_QUANTISED,
    .is_baseline = true,
    .in_place = true,
    .refusal = refusal,
    .state_bytes = sizeof(requantise_call),
    .bind = bind,
    .run = requantise_call::run,
};
