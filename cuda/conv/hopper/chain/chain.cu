/* The Hopper chain as an algorithm. */
#include "conv/hopper/chain/producer.cuh"
#include "runtime/algorithms.h"
#include "runtime/shared_memory.h"

namespace
{

using chain_call = cvd_kernel_call<hopper::chain_args>;

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    const cvd_device *device = binding->stream->device;
    const cvd_chain_tiling tiling = cvd_chain_make_tiling(step, cvd_cuda_gpu(device), config);
    auto *call = static_cast<chain_call *>(state);
    cvd_chain chain;
    cvd_step_chain(step, &chain);
    const cvd_dtype type = chain.middle.input.type;
    const auto kernel_at = type == CVD_U8   ? hopper::chain_kernel_at<uint8_t>
                           : type == CVD_F8 ? hopper::chain_kernel_at<e4m3>
                                            : hopper::chain_kernel_at<half>;
    call->kernel = kernel_at(tiling.front.choice.kernel);
    call->grid = tiling.front.grid;
    call->threads = tiling.front.threads;
    call->shared_bytes = tiling.front.shared_bytes;
    CVD_TRY(cvd_allow_all_shared_memory(call->kernel, device, err));

    hopper::chain_args &args = call->args;
    args.layout = tiling.layout;
    CVD_TRY(hopper::bind_gemm(&args.front, step, chain.has_head ? &chain.head : &chain.middle,
                              &tiling.front, binding, err));
    CVD_TRY(hopper::bind_gemm(&args.middle, step, &chain.middle, &tiling.middle, binding, err));
    return hopper::bind_gemm(&args.tail, step, &chain.tail, &tiling.tail, binding, err);
}

} // namespace

extern const cvd_algorithm cvd_cuda_hopper_chain = {
    .name = "hopper_chain",
    .revision = 3,
    .ops = 1U << CVD_OP_CONV | 1U << CVD_OP_CONCAT,
    .takes = CVD_TAKES_BOTH,
    .in_place = true,
    .refusal = cvd_refusal_on_gpu<cvd_chain_refusal>,
    .configs = cvd_configs_on_gpu<cvd_chain_configs>,
    .state_bytes = sizeof(chain_call),
    .bind = bind,
    .run = chain_call::run,
};
