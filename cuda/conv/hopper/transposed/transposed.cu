/* A transposed convolution in one launch. persistent.cuh has its stores. */
#include "conv/hopper/igemm/call.cuh"
#include "runtime/algorithms.h"

extern "C" {
#include "conv/hopper/transposed/tiling.h"
}

static cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                       const cvd_binding *binding, cvd_error *err)
{
    auto *call = static_cast<hopper::igemm_call *>(state);
    cvd_transposed layer;
    cvd_step_transposed(step, &layer);
    const cvd_igemm_tiling tiling =
        cvd_igemm_make_tiling(&layer.conv, cvd_cuda_gpu(binding->stream->device), config);
    /* In the whole step the GEMM's output is inner, so it gets no tensor map. */
    CVD_TRY(hopper::bind_igemm(call, step, &layer.gemm, &tiling, binding, err));
    call->args.d_y = binding->d_values[step->nodes[1].output];
    call->args.phases = layer.phases;
    return CVD_OK;
}

const cvd_algorithm cvd_cuda_hopper_transposed = {
    .name = "hopper_transposed",
    .revision = 1,
    .ops = 1U << CVD_OP_CONV | 1U << CVD_OP_CONV3D,
    .refusal = cvd_refusal_on_gpu<cvd_transposed_refusal>,
    .configs = cvd_configs_on_gpu<cvd_transposed_configs>,
    .state_bytes = sizeof(hopper::igemm_call),
    .bind = bind,
    .run = hopper::run_igemm,
    .weights = hopper::igemm_weights,
};
