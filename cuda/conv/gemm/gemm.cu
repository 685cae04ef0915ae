/* The host side of fma_igemm and mma_igemm, and their split-K reduction. */
#include "conv/gemm/gemm.cuh"
#include "runtime/algorithms.h"

namespace
{

/* Adds up the partial sums of split-K, always in the same order.
 * Reads    d_partials [split][pixels][pitch].
 * Writes   the output, through the epilogue.
 * Threads  one per four filters of a pixel. */
__global__ void cvd_split_k_reduce(const cvd_split_k_args a)
{
    const int64_t part = int64_t(a.pixels) * a.pitch;
    cvd_await_inputs();
    CVD_FOR_EACH (i, part / 4) {
        float sums[1][4] = {};
#pragma unroll 8
        for (int s = 0; s < a.split; s++) {
            float values[4];
            cvd_load<float>(values, a.d_partials, s * part + i * 4);
            for (int j = 0; j < 4; j++)
                sums[0][j] += values[j];
        }
        int64_t pixel = i;
        const int k = cvd_divmod(&pixel, a.pitch / 4) * 4;
        cvd_finish_fours(a.epilogue, {pixel, 1, 1}, k, a.filters, sums);
    }
}

template <bool TENSOR_CORES>
const char *refusal(const cvd_step *step, const cvd_device *device)
{
    if (const char *reason = cvd_refuse_fused(step, device))
        return reason;
    const cvd_gemm_problem problem = cvd_gemm_step_problem(step, TENSOR_CORES);
    return cvd_gemm_refusal(&problem, cvd_cuda_gpu(device));
}

template <bool TENSOR_CORES>
size_t configs(const cvd_step *step, const cvd_device *device, cvd_config *out)
{
    const cvd_gemm_problem problem = cvd_gemm_step_problem(step, TENSOR_CORES);
    return cvd_gemm_configs(&problem, cvd_cuda_gpu(device), out);
}

template <bool TENSOR_CORES>
cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    const cvd_node *node = &step->nodes[0];
    const cvd_gemm_problem problem = cvd_gemm_step_problem(step, TENSOR_CORES);
    cvd_gemm_args args = {.d_x = binding->d_values[node->inputs[0]],
                          .x_type = cvd_precision_storage(step->precision),
                          .tiling = cvd_gemm_make_tiling(&problem, config)};
    const cvd_packing packing = cvd_pack_gemm_panels(&args.tiling, node->weights);
    CVD_TRY(cvd_weight_pool_get(binding->weights, &packing, &args.d_weights, err));
    CVD_TRY(cvd_relu_epilogue_bind(&args.epilogue, step, binding, err));
    return cvd_gemm_prepare(static_cast<cvd_gemm_launch *>(state), args, binding->d_workspace,
                            binding->stream->device, err);
}

template <bool TENSOR_CORES>
constexpr cvd_algorithm algorithm(const char *name, cvd_op op)
{
    return {.name = name,
            .revision = 3,
            .ops = 1U << op,
            .in_place = true,
            .refusal = refusal<TENSOR_CORES>,
            .configs = configs<TENSOR_CORES>,
            .state_bytes = sizeof(cvd_gemm_launch),
            .bind = bind<TENSOR_CORES>,
            .run = cvd_gemm_run};
}

} // namespace

cvd_status cvd_gemm_prepare(cvd_gemm_launch *out, const cvd_gemm_args &args, void *d_workspace,
                            const cvd_device *device, cvd_error *err)
{
    const cvd_gemm_tiling &tiling = args.tiling;
    const bool deep = tiling.problem.conv.t > 0;
    const cvd_gemm_kernel kernel =
        tiling.problem.tensor_cores
            ? cvd_mma_kernel(tiling.choice.tile, tiling.problem.precision, deep)
            : cvd_fma_kernel(tiling.choice.tile, deep);
    out->gemm = {args, kernel, unsigned(tiling.grid), 32 * CVD_GEMM_WARPS,
                 unsigned(tiling.shared_bytes)};
    if (tiling.choice.split > 1) {
        out->gemm.args.epilogue = {
            .d_y = d_workspace, .y_pitch = tiling.partial_pitch, .type = CVD_F32};
        out->sum = {{static_cast<const float *>(d_workspace), args.epilogue, tiling.choice.split,
                     tiling.pixels, tiling.problem.conv.k, tiling.partial_pitch},
                    cvd_split_k_reduce,
                    cvd_blocks_for(int64_t(tiling.pixels) * tiling.partial_pitch / 4)};
    }
    CVD_TRY(cvd_cuda_select(device, err));
    return cvd_cuda(err,
                    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                         tiling.shared_bytes),
                    "load a kernel");
}

cvd_status cvd_gemm_run(const void *launch, cvd_stream *stream, cvd_error *err)
{
    const auto *self = static_cast<const cvd_gemm_launch *>(launch);
    CVD_TRY(self->gemm.enqueue(stream, err));
    return self->gemm.args.tiling.choice.split > 1 ? self->sum.enqueue(stream, err) : CVD_OK;
}

const cvd_algorithm cvd_cuda_fma_igemm = algorithm<false>("fma_igemm", CVD_OP_CONV);
const cvd_algorithm cvd_cuda_mma_igemm = algorithm<true>("mma_igemm", CVD_OP_CONV);
const cvd_algorithm cvd_cuda_fma_igemm3d = algorithm<false>("fma_igemm3d", CVD_OP_CONV3D);
const cvd_algorithm cvd_cuda_mma_igemm3d = algorithm<true>("mma_igemm3d", CVD_OP_CONV3D);
