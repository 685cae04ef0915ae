/* Makes an algorithm of each kernel in backend/portable. */
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"

extern "C" {
#include "backend/portable/kernels.h"
}

namespace
{

/* Threads  one per item. */
template <class Args, void (*ITEM)(const Args *, int64_t)>
__global__ void cvd_portable(const __grid_constant__ Args a)
{
    cvd_await_inputs();
    CVD_FOR_EACH (item, a.items.count)
        ITEM(&a, item);
}

template <class Args, cvd_portable_bind *BIND, void (*ITEM)(const Args *, int64_t)>
cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    Args args = {};
    CVD_TRY(BIND(&args, step, config, binding, err));
    /* A few long items are spread over more multiprocessors. */
    const unsigned threads = args.items.count < 1 << 15 ? 64 : CVD_BLOCK_THREADS;
    const int64_t blocks = cvd_min(cvd_ceil_div(args.items.count, threads), 1 << 20);
    *static_cast<cvd_kernel_call<Args> *>(state) = {args, cvd_portable<Args, ITEM>,
                                                    unsigned(blocks), threads};
    return CVD_OK;
}

/* A specialised kernel should be preferred even where nothing is timed. */
size_t configs(const cvd_step *step, const cvd_device *device, cvd_config *out)
{
    const double term_s = 0.05e-6, flops_per_s = 1e12;
    const size_t count = cvd_plain_config(step, device, out);
    out[0].estimate_s = 4 * out[0].estimate_s + term_s * cvd_node_terms(step, &step->nodes[0]) +
                        cvd_step_flops(step) / flops_per_s;
    return count;
}

} // namespace

#define ALGORITHM(kernel, kernel_revision, op, operand_types)                                      \
    const cvd_algorithm cvd_cuda_##kernel = {                                                      \
        .name = #kernel,                                                                           \
        .revision = (kernel_revision),                                                             \
        .ops = 1U << (op),                                                                         \
        .takes = (operand_types),                                                                  \
        .is_baseline = true,                                                                       \
        .configs = configs,                                                                        \
        .state_bytes = sizeof(cvd_kernel_call<cvd_##kernel##_args>),                               \
        .bind = bind<cvd_##kernel##_args, cvd_##kernel##_bind, cvd_##kernel##_item>,               \
        .run = cvd_kernel_call<cvd_##kernel##_args>::run,                                          \
    };

CVD_PORTABLE_KERNELS(ALGORITHM)
