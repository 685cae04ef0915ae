/* im2col + GEMM: each pixel's window is copied into a row of a matrix, which cuBLASLt multiplies by
 * the filters, adding bias and residual in its epilogue. */
#include "common/element.cuh"
#include "conv/im2col/cublaslt.h"
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"

extern "C" {
#include "backend/epilogue.h"
#include "conv/im2col/tiling.h"
}

#include <cstdio>
#include <initializer_list>

namespace
{

enum { SUGGESTIONS = 2, MOST_THIN_SLICES = 128 };

struct im2col_args {
    const void *d_x;
    void *d_matrix;
    int64_t first_pixel, packs;
    int row_packs;
    cvd_conv conv;
};

/* Writes a slice of the im2col matrix.
 * Reads    d_x [N][H][W][pitch]; pixels outside the image count as zero.
 * Writes   d_matrix [pixel][R][S][C], from first_pixel on, each row padded with zeros.
 * Threads  one per N channels of the matrix. */
template <class T, int N>
__global__ void cvd_im2col(const im2col_args a)
{
    const cvd_conv &conv = a.conv;
    cvd_await_inputs();
    CVD_FOR_EACH (i, a.packs) {
        int64_t n = i;
        const int column = cvd_divmod(&n, a.row_packs) * N;
        n += a.first_pixel;
        const int q = cvd_divmod(&n, conv.q), p = cvd_divmod(&n, conv.p);
        const int tap = column / conv.c, r = tap / conv.s;
        const int h = p * conv.stride_h - conv.pad_top + r * conv.dilation_h;
        const int w = q * conv.stride_w - conv.pad_left + tap % conv.s * conv.dilation_w;
        float values[N] = {};
        if (r < conv.r && h >= 0 && h < conv.h && w >= 0 && w < conv.w)
            cvd_load<T>(values, a.d_x,
                        ((n * conv.h + h) * conv.w + w) * conv.x_pitch + column % conv.c);
        cvd_store<T>(a.d_matrix, i * N, values);
    }
}

struct gemm_state {
    cvd_im2col_tiling tiling;
    cvd_kernel_call<im2col_args> copy;
    cvd_launch activation; /* zeroed if there is none */
    cublasLtMatmulDescOpaque_t matmul;
    cublasLtMatrixLayoutOpaque_t weights, matrix, residual, y;
    cublasLtMatmulAlgo_t algorithm;
    const void *d_weights;
    const uint8_t *d_residual;
    uint8_t *d_y;
    void *d_library_workspace;
    int64_t element_bytes;
};

cvd_status checked(cvd_error *err, cublasStatus_t rc, const char *action)
{
    if (rc == CUBLAS_STATUS_SUCCESS)
        return CVD_OK;
    return cvd_fail(err, rc == CUBLAS_STATUS_ALLOC_FAILED ? CVD_ENOMEM : CVD_EDEVICE,
                    "cuBLASLt: %s: %s", action, cvd_cublaslt()->GetStatusString(rc));
}

const char *refusal(const cvd_step *step, const cvd_device *device)
{
    if (const char *reason = cvd_refuse_fused(step, device))
        return reason;
    const cvd_conv conv = cvd_node_conv(step, &step->nodes[0]);
    if (step->precision == CVD_BFLOAT16 && cvd_cuda_gpu(device)->major < 8)
        return "needs compute capability 8.0 for bf16";
    if (conv.groups != 1)
        return "does not take groups";
    if ((conv.y_pitch | conv.residual_pitch) *
            cvd_dtype_bytes(cvd_precision_storage(step->precision)) % 16 !=
        0)
        return "needs output pixels that are a multiple of 16 bytes apart";
    if (cvd_conv_pixels(&conv) > INT32_MAX)
        return "counts pixels in 31 bits";
    return cvd_cublaslt() ? nullptr : "cuBLASLt is not installed";
}

cvd_config make_config(const cvd_step *step, int suggestion, int room_mib)
{
    const double flops_per_s[CVD_PRECISION_COUNT] = {40e12, 220e12, 450e12, 450e12};
    const cvd_im2col_tiling tiling = cvd_im2col_make_tiling(step, room_mib);
    const double copy_s = tiling.copies ? cvd_gpu_streaming_s(2.0 * tiling.matrix_bytes) : 0;
    const double estimate_s = tiling.slices * (copy_s + 3 * CVD_GPU_LAUNCH_S) +
                              2 * cvd_gpu_streaming_s(cvd_step_bytes(step)) +
                              cvd_step_flops(step) / flops_per_s[step->precision];
    cvd_config config = {.numbers = {suggestion, room_mib},
                         .workspace_bytes = tiling.matrix_bytes + tiling.library_bytes,
                         .estimate_s = estimate_s * (1 + 0.01 * suggestion + 0.1 / room_mib)};
    /* Another release of the library may suggest other kernels, with other bits. */
    snprintf(config.text, sizeof config.text, "cublaslt=%zu suggestion=%d room=%dMiB",
             cvd_cublaslt()->GetVersion(), suggestion + 1, room_mib);
    return config;
}

size_t configs(const cvd_step *step, const cvd_device *, cvd_config *out)
{
    size_t count = 0;
    for (int suggestion = 0; suggestion < SUGGESTIONS; suggestion++)
        out[count++] = make_config(step, suggestion, 128);
    /* Thinner slices, for low workspace limits. */
    for (const int room_mib : {16, 2})
        if (out[count - 1].workspace_bytes > size_t(room_mib) << 20 &&
            cvd_im2col_make_tiling(step, room_mib).slices <= MOST_THIN_SLICES)
            out[count++] = make_config(step, 0, room_mib);
    return count;
}

template <class Value>
cvd_status set(gemm_state *state, cublasLtMatmulDescAttributes_t key, Value value, cvd_error *err)
{
    return checked(
        err, cvd_cublaslt()->MatmulDescSetAttribute(&state->matmul, key, &value, sizeof value),
        "describe a GEMM");
}

template <class Value>
cvd_status prefer(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t key,
                  Value value, cvd_error *err)
{
    return checked(
        err, cvd_cublaslt()->MatmulPreferenceSetAttribute(preference, key, &value, sizeof value),
        "state a preference");
}

/* The library is column-major, so it sees y [filters x pixels] = weights^T * matrix + residual. */
cvd_status describe(gemm_state *state, const cvd_step *step, const void *d_bias, cvd_error *err)
{
    const cvd_cublaslt_api *api = cvd_cublaslt();
    const cvd_conv &conv = state->copy.args.conv;
    const cvd_im2col_tiling &tiling = state->tiling;
    const cvd_filter filter = cvd_node_filter(step, &step->nodes[0]);
    const cudaDataType type = step->precision == CVD_FP16       ? CUDA_R_16F
                              : step->precision == CVD_BFLOAT16 ? CUDA_R_16BF
                                                                : CUDA_R_32F;
    const auto lay_out = [&](auto *layout, int64_t rows, int64_t columns, int64_t pitch) {
        return checked(
            err, api->MatrixLayoutInit_internal(layout, sizeof *layout, type, rows, columns, pitch),
            "describe a matrix");
    };
    CVD_TRY(lay_out(&state->weights, tiling.depth, conv.k, cvd_filter_row_pitch(&filter)));
    CVD_TRY(lay_out(&state->matrix, tiling.depth, tiling.slice_pixels, tiling.pitch));
    CVD_TRY(lay_out(&state->y, conv.k, tiling.slice_pixels, conv.y_pitch));
    CVD_TRY(lay_out(&state->residual, conv.k, tiling.slice_pixels,
                    conv.residual_pitch ? conv.residual_pitch : conv.y_pitch));

    const cublasComputeType_t arithmetic =
        step->precision == CVD_TF32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    CVD_TRY(checked(
        err,
        api->MatmulDescInit_internal(&state->matmul, sizeof state->matmul, arithmetic, CUDA_R_32F),
        "describe a GEMM"));
    CVD_TRY(set(state, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T, err));
    CVD_TRY(set(state, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS, err));
    return set(state, CUBLASLT_MATMUL_DESC_BIAS_POINTER, d_bias, err);
}

cvd_status choose_kernel(gemm_state *state, cvd_cuda_stream *stream, int suggestion, cvd_error *err)
{
    const cvd_cublaslt_api *api = cvd_cublaslt();
    CVD_TRY(cvd_cuda_select(stream->device, err));
    if (!stream->cublaslt)
        CVD_TRY(checked(err, api->Create(&stream->cublaslt), "start"));

    cublasLtMatmulPreferenceOpaque_t preference;
    CVD_TRY(
        checked(err, api->MatmulPreferenceInit_internal(&preference, sizeof preference), "start"));
    CVD_TRY(prefer(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                   uint64_t(state->tiling.library_bytes), err));
    /* The other split-K reductions round the partial sums to the output's type. */
    CVD_TRY(prefer(&preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                   uint32_t(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE), err));
    if (state->tiling.in_wider_buffer)
        CVD_TRY(prefer(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, uint32_t(16), err));
    /* A slice starts at any pixel. */
    CVD_TRY(prefer(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t(16), err));
    CVD_TRY(prefer(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t(16), err));

    cublasLtMatmulHeuristicResult_t found[SUGGESTIONS];
    int count = 0;
    CVD_TRY(checked(err,
                    api->MatmulAlgoGetHeuristic(stream->cublaslt, &state->matmul, &state->weights,
                                                &state->matrix, &state->residual, &state->y,
                                                &preference, SUGGESTIONS, found, &count),
                    "find a kernel"));
    if (count == 0)
        return cvd_fail(err, CVD_EDEVICE, "cuBLASLt has no kernel for this GEMM");
    state->algorithm = found[cvd_min(suggestion, count - 1)].algo;
    return CVD_OK;
}

/* The activation is a pass of its own, since some of the library's ReLUs turn NaN into zero. */
cvd_status bind_activation(cvd_launch *out, const cvd_step *step, const cvd_binding *binding,
                           cvd_error *err)
{
    const cvd_node *node = &step->nodes[0];
    if (node->operation.activation == CVD_ACTIVATION_NONE)
        return CVD_OK;
    cvd_step pass = *step;
    pass.nodes[0] = {.operation = {CVD_OP_IDENTITY, node->operation.activation},
                     .input_count = 1,
                     .inputs = {node->output},
                     .output = node->output};
    const cvd_candidate elementwise = {&cvd_cuda_elementwise};
    return cvd_launch_bind(out, &elementwise, &pass, binding, err);
}

void unbind(void *state)
{
    cvd_launch_unbind(&static_cast<gemm_state *>(state)->activation);
}

cvd_status bind(void *memory, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    auto *state = static_cast<gemm_state *>(memory);
    const cvd_node *node = &step->nodes[0];
    const cvd_epilogue epilogue = cvd_epilogue_match(step, 0, {});
    const cvd_conv conv = cvd_epilogue_conv(step, 0, &epilogue);
    const cvd_dtype type = cvd_precision_storage(step->precision);
    const cvd_im2col_tiling &tiling = state->tiling =
        cvd_im2col_make_tiling(step, config->numbers[1]);
    state->element_bytes = int64_t(cvd_dtype_bytes(type));
    state->d_y = static_cast<uint8_t *>(binding->d_values[epilogue.output]);
    if (conv.residual_pitch)
        state->d_residual = static_cast<uint8_t *>(binding->d_values[epilogue.residual]);
    state->d_library_workspace = static_cast<uint8_t *>(binding->d_workspace) + tiling.matrix_bytes;

    const int widest = int(16 / state->element_bytes);
    const int width = (conv.c | conv.x_pitch) % widest == 0 ? widest : 1;
    const int row_packs = int(tiling.pitch / width);
    const int64_t packs = tiling.slice_pixels * row_packs;
    state->copy = {
        {binding->d_values[node->inputs[0]], binding->d_workspace, 0, packs, row_packs, conv},
        CVD_PACKED_KERNEL_FOR(cvd_im2col, type, width),
        cvd_blocks_for(packs)};

    cvd_filter filter = cvd_node_filter(step, node);
    const cvd_packing rows = cvd_pack_filter_rows(&filter);
    CVD_TRY(cvd_weight_pool_get(binding->weights, &rows, &state->d_weights, err));
    filter.weights = epilogue.bias;
    const cvd_packing bias = cvd_pack_bias(&filter);
    const void *d_bias;
    CVD_TRY(cvd_weight_pool_get(binding->weights, &bias, &d_bias, err));

    CVD_TRY(bind_activation(&state->activation, step, binding, err));
    CVD_TRY(describe(state, step, d_bias, err));
    return choose_kernel(state, static_cast<cvd_cuda_stream *>(binding->stream), config->numbers[0],
                         err);
}

cvd_status run(const void *memory, cvd_stream *stream, cvd_error *err)
{
    gemm_state state = *static_cast<const gemm_state *>(memory); /* the library takes no const */
    im2col_args &args = state.copy.args;
    const float one = 1, residual_weight = state.d_residual ? 1 : 0;
    for (int64_t slice = 0; slice < state.tiling.slices; slice++) {
        args.first_pixel = cvd_im2col_slice_start(&state.tiling, slice);
        if (state.tiling.copies)
            CVD_TRY(state.copy.enqueue(stream, err));
        const int64_t scale = args.first_pixel * state.element_bytes;
        uint8_t *d_y = state.d_y + scale * args.conv.y_pitch;
        const uint8_t *d_residual =
            state.d_residual ? state.d_residual + scale * args.conv.residual_pitch : d_y;
        const cublasStatus_t rc = cvd_cublaslt()->Matmul(
            static_cast<cvd_cuda_stream *>(stream)->cublaslt, &state.matmul, &one, state.d_weights,
            &state.weights, state.tiling.copies ? args.d_matrix : args.d_x, &state.matrix,
            &residual_weight, d_residual, &state.residual, d_y, &state.y, &state.algorithm,
            state.d_library_workspace, state.tiling.library_bytes, cvd_cuda_handle(stream));
        CVD_TRY(checked(err, rc, "multiply"));
    }
    const cvd_launch &activation = state.activation;
    return activation.algorithm ? activation.algorithm->run(activation.state, stream, err) : CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_im2col_gemm = {
    .name = "im2col_gemm",
    .revision = 1,
    .ops = 1U << CVD_OP_CONV,
    .refusal = refusal,
    .configs = configs,
    .state_bytes = sizeof(gemm_state),
    .bind = bind,
    .run = run,
    .unbind = unbind,
};
