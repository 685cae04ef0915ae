/* call.cuh: launching the Hopper implicit GEMM, as a layer or as a stage of another algorithm. */
#pragma once

#include "conv/hopper/igemm/tile.cuh"

namespace hopper
{

using igemm_call = cvd_kernel_call<igemm_args>;

/* Fills a zeroed call. */
cvd_status bind_igemm(igemm_call *call, const cvd_step *step, const cvd_fused_gemm *gemm,
                      const cvd_igemm_tiling *tiling, const cvd_binding *binding, cvd_error *err);

/* As cvd_algorithm.run and .weights, for a state that starts with an igemm_call. */
cvd_status run_igemm(const void *state, cvd_stream *stream, cvd_error *err);
cvd_device_span igemm_weights(const void *state);

} // namespace hopper
