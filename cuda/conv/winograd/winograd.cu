/* Winograd's minimal filtering: an input transform, a GEMM per point, an output transform. */
#include "conv/gemm/gemm.cuh"
#include "runtime/algorithms.h"

extern "C" {
#include "conv/winograd/tiling.h"
#include "conv/winograd/transforms.h"
}

namespace
{

enum { THREADS = 128 };

struct transform_args {
    const void *d_x;
    float *d_inputs, *d_products;
    cvd_relu_epilogue epilogue;
    int64_t first_tile, tiles; /* of this slice */
    cvd_winograd_tiling tiling;
};

struct tile_origin {
    int64_t n;
    int p, q;
};

CVD_DEVICE tile_origin origin_of(const transform_args &a, int64_t tile_in_slice)
{
    int64_t n = a.first_tile + tile_in_slice;
    const int across = cvd_divmod(&n, a.tiling.tiles_across),
              down = cvd_divmod(&n, a.tiling.tiles_down);
    return {n, down * a.tiling.outputs, across * a.tiling.outputs};
}

template <class T, int POINTS>
CVD_DEVICE void load_patch(float (&patch)[POINTS * POINTS], const transform_args &a,
                           tile_origin tile, int c)
{
    const cvd_conv &conv = a.tiling.conv;
    const int top = tile.p - conv.pad_top, left = tile.q - conv.pad_left;
#pragma unroll
    for (int i = 0; i < POINTS; i++) {
        const T *row = static_cast<const T *>(a.d_x) +
                       ((tile.n * conv.h + top + i) * conv.w + left) * conv.x_pitch + c;
        const bool row_exists = c < conv.c && unsigned(top + i) < unsigned(conv.h);
#pragma unroll
        for (int j = 0; j < POINTS; j++)
            patch[i * POINTS + j] = float(
                row_exists && unsigned(left + j) < unsigned(conv.w) ? row[j * conv.x_pitch] : T());
    }
}

/* The input transform, B^T d B for each patch d.
 * Reads    d_x [N][H][W][pitch]; pixels outside the image and channels past the last are zero.
 * Writes   d_inputs [tile][point][channels].
 * Threads  one per (tile, channel), channel fastest. */
template <class T, int POINTS>
__global__ void __launch_bounds__(THREADS) cvd_winograd_inputs(const transform_args a)
{
    int64_t tile = int64_t(blockIdx.x) * THREADS + threadIdx.x;
    const int c = cvd_divmod(&tile, a.tiling.channels);
    const tile_origin origin = origin_of(a, tile);
    cvd_await_inputs();
    if (tile >= a.tiles)
        return;
    float patch[POINTS * POINTS];
    load_patch<T, POINTS>(patch, a, origin, c);
#pragma unroll
    for (int i = 0; i < POINTS; i++)
        cvd_winograd_input(patch + i * POINTS, 1, POINTS);
#pragma unroll
    for (int j = 0; j < POINTS; j++)
        cvd_winograd_input(patch + j, POINTS, POINTS);
    float *to = a.d_inputs + tile * POINTS * POINTS * a.tiling.channels + c;
#pragma unroll
    for (int point = 0; point < POINTS * POINTS; point++)
        to[point * a.tiling.channels] = patch[point];
}

/* The output transform, A^T m A for each tile m.
 * Reads    d_products [tile][point][filters].
 * Writes   the output, through the epilogue.
 * Threads  one per (tile, four filters), filters fastest. */
template <int POINTS, int OUTPUTS>
__global__ void __launch_bounds__(THREADS) cvd_winograd_outputs(const transform_args a)
{
    const cvd_conv &conv = a.tiling.conv;
    int64_t tile = int64_t(blockIdx.x) * THREADS + threadIdx.x;
    const int k = cvd_divmod(&tile, a.tiling.filters / 4) * 4;
    const tile_origin origin = origin_of(a, tile);
    cvd_await_inputs();
    if (tile >= a.tiles)
        return;
    const float *from = a.d_products + tile * POINTS * POINTS * a.tiling.filters + k;
    float rows[OUTPUTS][POINTS * 4];
#pragma unroll
    for (int j = 0; j < POINTS; j++) {
        float fours[POINTS][4];
#pragma unroll
        for (int i = 0; i < POINTS; i++)
            cvd_load<float>(fours[i], from, (i * POINTS + j) * a.tiling.filters);
#pragma unroll
        for (int e = 0; e < 4; e++) {
            float column[POINTS];
            for (int i = 0; i < POINTS; i++)
                column[i] = fours[i][e];
            cvd_winograd_output(column, 1, POINTS, OUTPUTS);
            for (int i = 0; i < OUTPUTS; i++)
                rows[i][4 * j + e] = column[i];
        }
    }
#pragma unroll
    for (int i = 0; i < OUTPUTS; i++) {
        float sums[OUTPUTS][4];
#pragma unroll
        for (int e = 0; e < 4; e++) {
            cvd_winograd_output(rows[i] + e, 4, POINTS, OUTPUTS);
            for (int j = 0; j < OUTPUTS; j++)
                sums[j][e] = rows[i][4 * j + e];
        }
        const int64_t pixel = (origin.n * conv.p + origin.p + i) * conv.q + origin.q;
        if (origin.p + i < conv.p)
            cvd_finish_fours(a.epilogue, {pixel, 1, conv.q - origin.q}, k, conv.k, sums);
    }
}

using transform_kernel = void (*)(transform_args);

template <class T>
transform_kernel input_kernel(int points)
{
    return points == 4 ? cvd_winograd_inputs<T, 4> : cvd_winograd_inputs<T, 6>;
}

transform_kernel output_kernel(int points, int outputs)
{
    return points == 4    ? cvd_winograd_outputs<4, 2>
           : outputs == 2 ? cvd_winograd_outputs<6, 2>
                          : cvd_winograd_outputs<6, 4>;
}

struct winograd_state {
    cvd_kernel_call<transform_args> inputs, outputs;
    cvd_gemm_launch gemm;
};

const char *refusal(const cvd_step *step, const cvd_device *device)
{
    const char *reason = cvd_refuse_fused(step, device);
    return reason ? reason : cvd_winograd_refusal(step);
}

cvd_status bind(void *memory, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    auto *state = static_cast<winograd_state *>(memory);
    const cvd_node *node = &step->nodes[0];
    const cvd_winograd_tiling tiling = cvd_winograd_make_tiling(step, config);
    auto *d_workspace = static_cast<uint8_t *>(binding->d_workspace);
    transform_args args = {.d_x = binding->d_values[node->inputs[0]],
                           .d_inputs = reinterpret_cast<float *>(d_workspace),
                           .d_products =
                               reinterpret_cast<float *>(d_workspace + tiling.products_offset),
                           .tiling = tiling};
    CVD_TRY(cvd_relu_epilogue_bind(&args.epilogue, step, binding, err));
    state->inputs = {args, CVD_KERNEL_FOR(input_kernel, args.epilogue.type)(tiling.points),
                     unsigned(cvd_ceil_div(tiling.slice_tiles * tiling.channels, THREADS)),
                     THREADS};
    state->outputs = {args, output_kernel(tiling.points, tiling.outputs),
                      unsigned(cvd_ceil_div(tiling.slice_tiles * tiling.filters / 4, THREADS)),
                      THREADS};

    cvd_gemm_args gemm = {
        .d_x = args.d_inputs, .x_type = CVD_F32, .tiling = cvd_winograd_gemm(&tiling, config)};
    gemm.epilogue = {
        .d_y = args.d_products, .y_pitch = gemm.tiling.problem.conv.y_pitch, .type = CVD_F32};
    const cvd_packing packing = cvd_pack_winograd(&tiling, node->weights);
    CVD_TRY(cvd_weight_pool_get(binding->weights, &packing, &gemm.d_weights, err));
    return cvd_gemm_prepare(&state->gemm, gemm, d_workspace + tiling.partials_offset,
                            binding->stream->device, err);
}

/* In a short last slice the GEMM also multiplies rows that nobody reads. */
cvd_status run(const void *memory, cvd_stream *stream, cvd_error *err)
{
    const auto *state = static_cast<const winograd_state *>(memory);
    const cvd_winograd_tiling &tiling = state->inputs.args.tiling;
    cvd_kernel_call<transform_args> inputs = state->inputs, outputs = state->outputs;
    for (int64_t first = 0; first < tiling.tiles; first += tiling.slice_tiles) {
        inputs.args.first_tile = first;
        inputs.args.tiles = cvd_min(tiling.slice_tiles, tiling.tiles - first);
        outputs.args = inputs.args;
        CVD_TRY(inputs.enqueue(stream, err));
        CVD_TRY(cvd_gemm_run(&state->gemm, stream, err));
        CVD_TRY(outputs.enqueue(stream, err));
    }
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_winograd = {
    .name = "winograd",
    .revision = 3,
    .ops = 1U << CVD_OP_CONV,
    .in_place = true,
    .refusal = refusal,
    .configs = cvd_configs_on_gpu<cvd_winograd_configs>,
    .state_bytes = sizeof(winograd_state),
    .bind = bind,
    .run = run,
};
