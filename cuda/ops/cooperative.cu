/* Makes an algorithm of each kernel in backend/cooperative. */
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"

extern "C" {
#include "backend/cooperative/kernels.h"
}

namespace
{

/* Threads  a block per line.
 * Needs    whole warps, whose number is a power of two. */
template <class Args, void (*LINE)(const Args *, cvd_team, int64_t)>
__global__ __launch_bounds__(CVD_MOST_LANES) void cvd_cooperative(const __grid_constant__ Args a)
{
    __shared__ cvd_team_memory memory;
    cvd_await_inputs();
    for (int64_t line = blockIdx.x; line < a.lines.x.count; line += gridDim.x) {
        LINE(&a, cvd_team{int(threadIdx.x), int(blockDim.x), &memory, nullptr}, line);
        __syncthreads();
    }
}

template <class Args, cvd_portable_bind *BIND, void (*LINE)(const Args *, cvd_team, int64_t)>
cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    Args args = {};
    CVD_TRY(BIND(&args, step, config, binding, err));
    *static_cast<cvd_kernel_call<Args> *>(state) = {args, cvd_cooperative<Args, LINE>,
                                                    unsigned(cvd_min(args.lines.x.count, 1 << 20)),
                                                    unsigned(config->numbers[0])};
    return CVD_OK;
}

/* Few long lines want large blocks, and many short ones want small blocks. */
template <size_t (*WORKSPACE_BYTES)(const cvd_step *)>
size_t configs(const cvd_step *step, const cvd_device *, cvd_config *out)
{
    const double element_s = 0.3e-6, resident_threads = 1e5;
    const cvd_view *x = cvd_node_input(step, step->nodes, 0);
    size_t count = 0;
    for (int threads = 2 * CVD_WARP; threads <= CVD_MOST_LANES; threads *= 4) {
        const double waves = ceil(double(cvd_view_pixels(x)) * threads / resident_threads);
        cvd_config *config = &out[count++];
        *config = {.numbers = {threads},
                   .workspace_bytes = WORKSPACE_BYTES(step),
                   .estimate_s =
                       cvd_gpu_streaming_s(cvd_step_bytes(step)) +
                       waves * element_s * double(8 + cvd_ceil_div(x->dims[CVD_C], threads))};
        cvd_config_print(config, "threads=%d", threads);
    }
    return count;
}

} // namespace

#define ALGORITHM(kernel, kernel_revision, op)                                                     \
    const cvd_algorithm cvd_cuda_##kernel = {                                                      \
        .name = #kernel,                                                                           \
        .revision = (kernel_revision),                                                             \
        .ops = 1U << (op),                                                                         \
        .takes = CVD_TAKES_UNQUANTISED,                                                            \
        .is_baseline = true,                                                                       \
        .refusal = cvd_cooperative_refusal,                                                        \
        .configs = configs<cvd_##kernel##_workspace_bytes>,                                        \
        .state_bytes = sizeof(cvd_kernel_call<cvd_##kernel##_args>),                               \
        .bind = bind<cvd_##kernel##_args, cvd_##kernel##_bind, cvd_##kernel##_line>,               \
        .run = cvd_kernel_call<cvd_##kernel##_args>::run,                                          \
    };

CVD_COOPERATIVE_KERNELS(ALGORITHM)
