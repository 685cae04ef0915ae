/* The direct convolution through shared memory, for groups too narrow to fill a GEMM's tile. */
#include "common/relu_epilogue.cuh"
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"

extern "C" {
#include "conv/direct/tiling.h"
}

namespace
{

struct tiled_args {
    const void *d_x;
    const float *d_weights;
    cvd_relu_epilogue epilogue;
    cvd_tiled_tiling tiling;
};
using tiled_call = cvd_kernel_call<tiled_args>;

struct tile_place {
    int64_t n;
    int p, q, group, filter_tile;
};

CVD_DEVICE tile_place block_tile(const cvd_tiled_tiling &tiling)
{
    tile_place at;
    at.n = blockIdx.x;
    at.filter_tile = cvd_divmod(&at.n, tiling.filter_tiles);
    at.group = cvd_divmod(&at.n, tiling.conv.groups);
    at.q = cvd_divmod(&at.n, tiling.column_tiles) * tiling.tile_columns;
    at.p = cvd_divmod(&at.n, tiling.row_tiles) * tiling.tile_rows;
    return at;
}

/* A thread keeps to one channel and steps through the patch's pixels, four loads at a time. */
template <class T>
CVD_DEVICE void fetch_patch(float *patch, const tiled_args &a, const tile_place &at,
                            int first_channel, int channels)
{
    constexpr int BATCH = 4;
    const cvd_tiled_tiling &tiling = a.tiling;
    const cvd_conv &conv = tiling.conv;
    const int c = threadIdx.x % channels, stride = CVD_TILED_THREADS / channels;
    const int pixels = tiling.patch_rows * tiling.patch_columns;
    const int rows_on = stride / tiling.patch_columns, columns_on = stride % tiling.patch_columns;
    const int top = at.p * conv.stride_h - conv.pad_top,
              left = at.q * conv.stride_w - conv.pad_left;
    const T *image =
        static_cast<const T *>(a.d_x) + at.n * conv.h * conv.w * conv.x_pitch + first_channel + c;
    int pixel = threadIdx.x / channels;
    if (pixel >= stride)
        return;
    int row = pixel / tiling.patch_columns, column = pixel % tiling.patch_columns;
    for (; pixel < pixels; pixel += BATCH * stride) {
        T values[BATCH];
#pragma unroll
        for (T &value : values) {
            const int h = top + row, w = left + column;
            const bool inside = unsigned(h) < unsigned(conv.h) && unsigned(w) < unsigned(conv.w);
            value = inside ? image[(int64_t(h) * conv.w + w) * conv.x_pitch] : T();
            const bool wraps = column + columns_on >= tiling.patch_columns;
            column += columns_on - (wraps ? tiling.patch_columns : 0);
            row += rows_on + wraps;
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            if (pixel + i * stride < pixels)
                patch[c * tiling.plane + pixel + i * stride] = float(values[i]);
    }
}

/* x points at the window of the thread's first pixel, and its others lie pixel_stride further. */
template <int PIXELS, int FOURS>
CVD_DEVICE void add_channel(float (&sums)[FOURS][PIXELS][4], const float *x, int pixel_stride,
                            const float *weights, const cvd_tiled_tiling &tiling)
{
    const cvd_conv &conv = tiling.conv;
#pragma unroll 1
    for (int r = 0; r < conv.r; r++, x += conv.dilation_h * tiling.patch_columns)
#pragma unroll 1
        for (int s = 0; s < conv.s; s++, weights += 4 * FOURS)
#pragma unroll
            for (int j = 0; j < FOURS; j++) {
                float factors[4];
                cvd_load<float>(factors, weights, 4 * j);
#pragma unroll
                for (int i = 0; i < PIXELS; i++)
#pragma unroll
                    for (int e = 0; e < 4; e++)
                        sums[j][i][e] += x[i * pixel_stride + s * conv.dilation_w] * factors[e];
            }
}

/* Convolves a tile of one group, a chunk of channels at a time.
 * Reads    d_x [N][H][W][pitch], d_weights [group][filter tile][channel][R][S][FILTERS].
 * Writes   the output, through the epilogue.
 * Blocks   [image][row tile][column tile][group][filter tile].
 * Threads  one per column of the tile and PIXELS of its rows, with all FILTERS filters. */
template <int PIXELS, int FILTERS>
__global__ void __launch_bounds__(CVD_TILED_THREADS) cvd_tiled_direct(const tiled_args a)
{
    extern __shared__ __align__(16) float weights[];
    const cvd_tiled_tiling &tiling = a.tiling;
    const cvd_conv &conv = tiling.conv;
    const tile_place at = block_tile(tiling);
    const int channels = conv.c / conv.groups, filters = conv.k / conv.groups;
    const int channel_weights = conv.r * conv.s * FILTERS;
    const int row = threadIdx.x / tiling.tile_columns, column = threadIdx.x % tiling.tile_columns;
    const int rows_apart = tiling.tile_rows / PIXELS,
              row_stride = conv.stride_h * tiling.patch_columns;
    float *patch = weights + tiling.chunk * channel_weights;
    const float *d_weights =
        a.d_weights +
        (int64_t(at.group) * tiling.filter_tiles + at.filter_tile) * channels * channel_weights;
    float sums[FILTERS / 4][PIXELS][4] = {};
    cvd_await_inputs();
    for (int first = 0; first < channels; first += tiling.chunk) {
        const int count = min(tiling.chunk, channels - first), c = at.group * channels + first;
        __syncthreads();
        for (int i = threadIdx.x; i < count * channel_weights / 4; i += CVD_TILED_THREADS)
            reinterpret_cast<float4 *>(weights)[i] = reinterpret_cast<const float4 *>(d_weights)[i];
        d_weights += count * channel_weights;
        if (a.epilogue.type == CVD_F32)
            fetch_patch<float>(patch, a, at, c, count);
        else if (a.epilogue.type == CVD_F16)
            fetch_patch<half>(patch, a, at, c, count);
        else
            fetch_patch<bfloat>(patch, a, at, c, count);
        __syncthreads();
        for (int i = 0; i < count; i++)
            add_channel(sums, patch + i * tiling.plane + row * row_stride + column * conv.stride_w,
                        rows_apart * row_stride, weights + i * channel_weights, tiling);
    }

    const int p = at.p + row, q = at.q + column;
    const cvd_pixel_run pixels = {(at.n * conv.p + p) * conv.q + q, rows_apart * conv.q,
                                  (conv.p - p + rows_apart - 1) / rows_apart};
#pragma unroll
    for (int j = 0; j < FILTERS / 4; j++) {
        const int filter = at.filter_tile * FILTERS + 4 * j;
        if (q < conv.q && filter < filters)
            cvd_finish_fours(a.epilogue, pixels, at.group * filters + filter,
                             (at.group + 1) * filters, sums[j]);
    }
}

template <int PIXELS>
auto kernel_for(int filters)
{
    return filters == CVD_TILED_FEW_FILTERS ? cvd_tiled_direct<PIXELS, CVD_TILED_FEW_FILTERS>
                                            : cvd_tiled_direct<PIXELS, CVD_TILED_MANY_FILTERS>;
}

const char *refusal(const cvd_step *step, const cvd_device *device)
{
    const char *reason = cvd_refuse_fused(step, device);
    return reason ? reason : cvd_tiled_refusal(step, cvd_cuda_gpu(device));
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    const cvd_node *node = &step->nodes[0];
    const cvd_tiled_tiling tiling = cvd_tiled_make_tiling(step, config);
    const cvd_packing packing = cvd_pack_filter_tiles(&tiling, node->weights);
    const void *d_weights;
    CVD_TRY(cvd_weight_pool_get(binding->weights, &packing, &d_weights, err));
    tiled_args args = {.d_x = binding->d_values[node->inputs[0]],
                       .d_weights = static_cast<const float *>(d_weights),
                       .tiling = tiling};
    CVD_TRY(cvd_relu_epilogue_bind(&args.epilogue, step, binding, err));
    const auto kernel = tiling.thread_pixels == 1
                            ? kernel_for<1>(tiling.tile_filters)
                            : kernel_for<CVD_TILED_MANY_PIXELS>(tiling.tile_filters);
    *static_cast<tiled_call *>(state) = {args, kernel, unsigned(tiling.grid), CVD_TILED_THREADS,
                                         unsigned(tiling.shared_bytes)};
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_tiled_direct = {
    .name = "tiled_direct",
    .revision = 1,
    .ops = 1U << CVD_OP_CONV,
    .in_place = true,
    .refusal = refusal,
    .configs = cvd_configs_on_gpu<cvd_tiled_configs>,
    .state_bytes = sizeof(tiled_call),
    .bind = bind,
    .run = tiled_call::run,
};
