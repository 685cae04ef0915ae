/* The Hopper implicit GEMM, as one algorithm for each main loop: im2col and halo. */
#include "conv/hopper/igemm/call.cuh"
#include "runtime/algorithms.h"
#include "runtime/shared_memory.h"

namespace
{

using hopper::igemm_call;

hopper::igemm_kernel kernel_at(const cvd_fused_gemm &gemm, int index)
{
    switch (gemm.input.type) {
    case CVD_F16:
        return gemm.quantised ? hopper::igemm_kernel_at<half, true>(index)
                              : hopper::igemm_kernel_at<half>(index);
    case CVD_BF16:
        return hopper::igemm_kernel_at<bfloat>(index);
    case CVD_U8:
        return hopper::igemm_kernel_at<uint8_t>(index);
    case CVD_I8:
        return hopper::igemm_kernel_at<int8_t>(index);
    case CVD_F8:
        return hopper::igemm_kernel_at<e4m3>(index);
    default:
        return hopper::igemm_kernel_at<float>(index);
    }
}

template <cvd_igemm_mainloop MAINLOOP>
const char *refusal(const cvd_step *step, const cvd_device *device)
{
    return cvd_igemm_refusal(step, cvd_cuda_gpu(device), MAINLOOP);
}

template <cvd_igemm_mainloop MAINLOOP>
size_t configs(const cvd_step *step, const cvd_device *device, cvd_config *out)
{
    return cvd_igemm_configs(step, cvd_cuda_gpu(device), MAINLOOP, out);
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    const cvd_igemm_tiling tiling =
        cvd_igemm_make_tiling(step, cvd_cuda_gpu(binding->stream->device), config);
    cvd_fused_gemm gemm;
    cvd_step_fused_gemm(step, &gemm);
    return hopper::bind_igemm(static_cast<igemm_call *>(state), step, &gemm, &tiling, binding, err);
}

template <cvd_igemm_mainloop MAINLOOP>
constexpr cvd_algorithm algorithm(const char *name, int revision, unsigned ops,
                                  cvd_operand_types takes)
{
    return {.name = name,
            .revision = revision,
            .ops = ops,
            .takes = takes,
            .in_place = true,
            .refusal = refusal<MAINLOOP>,
            .configs = configs<MAINLOOP>,
            .state_bytes = sizeof(igemm_call),
            .bind = bind,
            .run = hopper::run_igemm,
            .weights = hopper::igemm_weights};
}

} // namespace

cvd_status hopper::bind_igemm(igemm_call *call, const cvd_step *step, const cvd_fused_gemm *gemm,
                              const cvd_igemm_tiling *tiling, const cvd_binding *binding,
                              cvd_error *err)
{
    call->kernel = kernel_at(*gemm, tiling->choice.kernel);
    call->grid = tiling->grid;
    call->threads = tiling->threads;
    call->shared_bytes = tiling->shared_bytes;
    call->cluster = tiling->choice.split;
    CVD_TRY(cvd_allow_all_shared_memory(call->kernel, binding->stream->device, err));
    return bind_gemm(&call->args, step, gemm, tiling, binding, err);
}

cvd_status hopper::run_igemm(const void *state, cvd_stream *stream, cvd_error *err)
{
    igemm_call call = *static_cast<const igemm_call *>(state);
    igemm_args &args = call.args;
    cvd_neighbours &neighbours = static_cast<cvd_cuda_stream *>(stream)->neighbours;
    args.d_upcoming = static_cast<const uint8_t *>(neighbours.upcoming.d_start);
    args.upcoming_bytes = int(cvd_min(neighbours.upcoming.bytes, CVD_IGEMM_MOST_UPCOMING_BYTES));
    args.upcoming_slice_bytes = cvd_igemm_slice_bytes(&args.tiling, args.upcoming_bytes);
    neighbours.own =
        cvd_igemm_spread(&args.tiling, cvd_cuda_gpu(stream->device), neighbours.before);
    call.grid = neighbours.own.grid;
    call.shared_bytes = neighbours.own.shared_bytes;
    return call.enqueue(stream, err);
}

cvd_device_span hopper::igemm_weights(const void *state)
{
    const igemm_args &args = static_cast<const igemm_call *>(state)->args;
    return {args.d_weights, size_t(args.tiling.steps * args.step_bytes)};
}

const cvd_algorithm cvd_cuda_hopper_igemm = algorithm<CVD_IGEMM_IM2COL>(
    "hopper_igemm", 5, 1U << CVD_OP_CONV | 1U << CVD_OP_CONCAT, CVD_TAKES_BOTH);
const cvd_algorithm cvd_cuda_hopper_halo =
    algorithm<CVD_IGEMM_HALO>("hopper_halo", 5, 1U << CVD_OP_CONV, CVD_TAKES_BOTH);
const cvd_algorithm cvd_cuda_hopper_igemm3d =
    algorithm<CVD_IGEMM_IM2COL>("hopper_igemm3d", 1, 1U << CVD_OP_CONV3D, CVD_TAKES_FLOATS);
const cvd_algorithm cvd_cuda_hopper_halo3d =
    algorithm<CVD_IGEMM_HALO>("hopper_halo3d", 1, 1U << CVD_OP_CONV3D, CVD_TAKES_FLOATS);
