/* Convolutions of narrow groups, as a small GEMM per bundle of 16 filters. */
#include "common/mma.cuh"
#include "conv/grouped/patch.cuh"

extern "C" {
#include "conv/grouped/grouped_tiling.h"
}

namespace
{

using grouped_args = patch::arguments<cvd_grouped_tiling>;
using grouped_call = cvd_kernel_call<grouped_args>;
using grouped_kernel = void (*)(grouped_args);

/* Where a pixel's first tap lies in the patch. Pixels past the tile repeat its last one. */
CVD_DEVICE int window_offset(const cvd_grouped_tiling &tiling, int pixel)
{
    const cvd_patch_tiling &patch = tiling.patch;
    pixel = min(pixel, patch.rows.tile * patch.columns.tile - 1);
    const int row = cvd_divide(pixel, tiling.columns), column = pixel - row * tiling.columns.value;
    return row * patch.conv.stride_h * patch.row_bytes +
           column * patch.conv.stride_w * patch.pixel_bytes;
}

template <class T, int BLOCKS>
struct tensor_cores {
    uint32_t windows[BLOCKS];
    float sums[BLOCKS][2][4];

    CVD_DEVICE tensor_cores(const cvd_grouped_tiling &tiling, const char *inputs, int first_pixel)
    {
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int b = 0; b < BLOCKS; b++)
            windows[b] = cvd_shared_address(inputs) + lane / 16 * CVD_PIECE_BYTES +
                         window_offset(tiling, first_pixel + 16 * b + lane % 16);
    }

    CVD_DEVICE float &sum(int pixel, int filter)
    {
        return sums[pixel / 2][filter / 2][pixel % 2 * 2 + filter % 2];
    }

    CVD_DEVICE void multiply(int offset, const char *weights)
    {
        const uint4 columns = reinterpret_cast<const uint4 *>(weights)[threadIdx.x % 32];
        uint32_t rows[BLOCKS][4];
#pragma unroll
        for (int b = 0; b < BLOCKS; b++)
            cvd_ldmatrix_x4(rows[b], windows[b] + offset);
#pragma unroll
        for (int b = 0; b < BLOCKS; b++) {
            cvd_mma<T>(sums[b][0], rows[b], columns.x, columns.y);
            cvd_mma<T>(sums[b][1], rows[b], columns.z, columns.w);
        }
    }
};

template <class T, int BLOCKS>
struct fp32_pipes {
    const char *windows[2 * BLOCKS];
    float sums[2 * BLOCKS][4];

    CVD_DEVICE fp32_pipes(const cvd_grouped_tiling &tiling, const char *inputs, int first_pixel)
    {
#pragma unroll
        for (int i = 0; i < 2 * BLOCKS; i++)
            windows[i] = inputs + window_offset(tiling, first_pixel + 8 * i + threadIdx.x % 32 / 4);
    }

    CVD_DEVICE float &sum(int pixel, int filter)
    {
        return sums[pixel][filter];
    }

    CVD_DEVICE void multiply(int offset, const char *weights)
    {
#pragma unroll
        for (int piece = 0; piece < CVD_SLICE_PIECES; piece++) {
            float filters[4][4];
#pragma unroll
            for (int k = 0; k < 4; k++)
                cvd_load<T>(filters[k], weights, ((piece * 4 + k) * 4 + threadIdx.x % 4) * 4);
#pragma unroll
            for (int i = 0; i < 2 * BLOCKS; i++) {
                float x[4];
                cvd_load<T>(x, windows[i] + offset, piece * 4);
#pragma unroll
                for (int c = 0; c < 4; c++)
#pragma unroll
                    for (int k = 0; k < 4; k++)
                        sums[i][k] = fmaf(x[c], filters[k][c], sums[i][k]);
            }
        }
    }
};

template <class Core>
CVD_DEVICE void sum_bundle(Core &core, const cvd_patch_tiling &tiling, int slices,
                           const char *weights)
{
#pragma unroll 1
    for (int slice = 0; slice < slices; slice++) {
        const int first = slice * CVD_SLICE_PIECES * CVD_PIECE_BYTES;
#pragma unroll 1
        for (int r = 0; r < tiling.conv.r; r++) {
            const int line = first + r * tiling.row_bytes;
            int s = 0;
#pragma unroll 1
            for (; s + 3 <= tiling.conv.s; s += 3) /* three taps' loads overlap */
#pragma unroll
                for (int i = 0; i < 3; i++, weights += CVD_SLICE_WEIGHT_BYTES)
                    core.multiply(line + (s + i) * tiling.pixel_bytes, weights);
#pragma unroll 1
            for (; s < tiling.conv.s; s++, weights += CVD_SLICE_WEIGHT_BYTES)
                core.multiply(line + s * tiling.pixel_bytes, weights);
        }
    }
}

template <int PIXELS, class Core, class Output>
CVD_DEVICE void store_sums(Core &core, const Output &output, const cvd_grouped_tiling &tiling,
                           const patch::tile &at, int first_pixel)
{
    float sums[PIXELS][4];
    unsigned pixels[PIXELS];
    bool inside[PIXELS];
#pragma unroll
    for (int i = 0; i < PIXELS; i++) {
        int row = first_pixel + 8 * i;
        const int column = cvd_divide_off(&row, tiling.columns);
        inside[i] = row < at.rows && column < at.columns;
        pixels[i] = patch::output_pixel(tiling.patch.conv, at, row, column);
#pragma unroll
        for (int k = 0; k < 4; k++)
            sums[i][k] = core.sum(i, k);
    }
    output.finish(
        sums, [&](int i, unsigned pitch) { return pixels[i] * pitch; },
        [&](int i) { return inside[i]; });
}

/* One tile of a grouped convolution, with its epilogue.
 * Reads    d_x [N][H][W][pitch], d_weights as cvd_pack_bundles, d_residual like d_y or null.
 * Writes   d_y [N][P][Q][pitch], which may be d_residual.
 * Threads  a warp keeps to one bundle, and takes the tile's pixels 16 * BLOCKS at a time. Lane
 *          4g + t sums filters 4t to 4t + 3 of every eighth pixel from g on. */
template <class T, int BLOCKS, template <class, int> class Core>
__global__ void __launch_bounds__(CVD_PATCH_MAX_THREADS, 1) cvd_grouped(const grouped_args a)
{
    extern __shared__ __align__(16) char memory[];
    cvd_launch_dependents();
    const cvd_grouped_tiling &tiling = a.tiling;
    const patch::tile at = patch::locate(a);
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32,
              in_slab = warp & (tiling.bundles - 1);
    const int index = at.slab * tiling.bundles + in_slab;
    const int filter = index * CVD_BUNDLE_FILTERS + lane % 4 * 4;
    const int first_piece = cvd_bundle_at(tiling.groups, at.slab * tiling.bundles).first_piece;
    const cvd_bundle bundle = cvd_bundle_at(tiling.groups, index);
    const int shift = __ffs(tiling.bundles) - 1, warp_pixel = (warp >> shift) * 16 * BLOCKS;
    const int turn_pixels = (blockDim.x / 32 >> shift) * 16 * BLOCKS;
    const char *weights = memory + in_slab * (tiling.patch.weight_bytes >> shift);
    const char *inputs =
        memory + tiling.patch.weight_bytes + (bundle.first_piece - first_piece) * CVD_PIECE_BYTES;
    const patch::output<T, 4> output(a, at, filter);
    float bias[4];
    cvd_load<float>(bias, a.d_bias, filter);
    patch::copy_weights(memory, a, at);
    patch::load<T>(memory, a, at, first_piece * tiling.groups.piece_channels.value);
    if (index * CVD_BUNDLE_FILTERS >= tiling.groups.filters)
        return;

#pragma unroll 1
    for (int pixel = warp_pixel; pixel < at.rows * tiling.columns.value; pixel += turn_pixels) {
        Core<T, BLOCKS> core(tiling, inputs, pixel);
#pragma unroll
        for (int i = 0; i < 8 * BLOCKS; i++)
            core.sum(i / 4, i % 4) = bias[i % 4];
        sum_bundle(core, tiling.patch, bundle.slices, weights);
        if (filter < tiling.groups.filters)
            store_sums<2 * BLOCKS>(core, output, tiling, at, pixel + lane / 4);
        __syncwarp();
    }
}

template <class T>
grouped_kernel kernel_for(const cvd_grouped_tiling &tiling)
{
    const bool wide = tiling.warp_pixels == 64;
    if constexpr (std::is_same_v<T, float>)
        if (!tiling.tensor_cores)
            return wide ? cvd_grouped<T, 4, fp32_pipes> : cvd_grouped<T, 2, fp32_pipes>;
    return wide ? cvd_grouped<T, 4, tensor_cores> : cvd_grouped<T, 2, tensor_cores>;
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    auto *call = static_cast<grouped_call *>(state);
    const cvd_dtype type = cvd_precision_storage(step->precision);
    const cvd_grouped_tiling tiling =
        cvd_grouped_make_tiling(step, cvd_cuda_gpu(binding->stream->device), config);
    const cvd_grouped_filter filter = {cvd_node_filter(step, &step->nodes[0]), tiling.groups,
                                       tiling.tensor_cores};
    call->args.tiling = tiling;
    return patch::bind(call, CVD_KERNEL_FOR(kernel_for, type)(tiling), step, config,
                       cvd_pack_bundles(&filter), binding, err);
}

} // namespace

const cvd_algorithm cvd_cuda_grouped = {
    .name = "grouped",
    .revision = 2,
    .ops = 1U << CVD_OP_CONV,
    .in_place = true,
    .refusal = cvd_refusal_on_gpu<cvd_grouped_refusal>,
    .configs = cvd_configs_on_gpu<cvd_grouped_configs>,
    .state_bytes = sizeof(grouped_call),
    .bind = bind,
    .run = grouped_call::run,
};
