/* patch.cuh: what the depthwise and grouped kernels share: a block's tile, the copy of its input
 * patch to shared memory, and the epilogue. conv/grouped/patch_tiling.h has the terms. */
#pragma once

#include "common/cp_async.cuh"
#include "conv/grouped/store.cuh"
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"
#include "runtime/shared_memory.h"

extern "C" {
#include "conv/grouped/patch_tiling.h"
}

namespace patch
{

/* A kernel's arguments. Tiling has a cvd_patch_tiling named patch. */
template <class Tiling>
struct arguments {
    const void *d_x, *d_residual, *d_weights;
    const float *d_bias;
    void *d_y;
    cvd_epilogue_args epilogue;
    bool relu_only; /* the epilogue is a ReLU at most */
    bool backwards;
    Tiling tiling;
};

struct tile {
    int image, slab;
    int p, q;          /* its first output */
    int rows, columns; /* of it that lie inside the output; perhaps none */
};

CVD_DEVICE void locate_on_axis(int &index, const cvd_patch_axis &axis, int outputs, int &first,
                               int &count)
{
    first = cvd_divide_off(&index, axis.tiles) * axis.tile * axis.dilation.value;
    first += cvd_divide_off(&index, axis.phases);
    count = min(axis.tile, cvd_divide(outputs - first + axis.dilation.value - 1, axis.dilation));
}

/* Slabs come first, so that blocks which run together read whole pixels between them. */
template <class Args>
CVD_DEVICE tile locate(const Args &a)
{
    const cvd_patch_tiling &tiling = a.tiling.patch;
    int index = a.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    tile at;
    at.slab = cvd_divide_off(&index, tiling.slabs);
    locate_on_axis(index, tiling.columns, tiling.conv.q, at.q, at.columns);
    locate_on_axis(index, tiling.rows, tiling.conv.p, at.p, at.rows);
    at.image = index;
    return at;
}

/* An image of an activation. Offsets within it take 32 bits. */
template <class T>
CVD_DEVICE const char *image_at(const void *d_base, int image, int pixels, int pitch)
{
    return static_cast<const char *>(d_base) +
           uint64_t(unsigned(image)) * unsigned(pixels * pitch * sizeof(T));
}

CVD_DEVICE void await_copies()
{
    cvd_cp_async_commit();
    cvd_cp_async_wait<0>();
    __syncthreads();
}

/* Starts copying the slab's weights to the start of shared memory. */
template <class Args>
CVD_DEVICE void copy_weights(char *memory, const Args &a, const tile &at)
{
    const int bytes = a.tiling.patch.weight_bytes;
    const char *d_slab = static_cast<const char *>(a.d_weights) + int64_t(at.slab) * bytes;
    for (int i = threadIdx.x * CVD_PIECE_BYTES; i < bytes; i += blockDim.x * CVD_PIECE_BYTES)
        cvd_cp_async_16(memory + i, d_slab + i);
}

/* Waits for earlier kernels, and then fills the patch, with zeros around the image and after its
 * last piece of channels. A thread copies down a column, which takes few instructions a piece. */
template <class T, class Args>
CVD_DEVICE void load(char *memory, const Args &a, const tile &at, int first_channel)
{
    const cvd_patch_tiling &tiling = a.tiling.patch;
    const cvd_conv &conv = tiling.conv;
    const int first_row = cvd_divide(threadIdx.x, tiling.copiers), step = tiling.rows_at_once;
    const int top = at.p * conv.stride_h - conv.pad_top + first_row * conv.dilation_h;
    const int left = at.q * conv.stride_w - conv.pad_left;
    const char *d_image = image_at<T>(a.d_x, at.image, conv.h * conv.w, conv.x_pitch);
    const unsigned pitch = conv.x_pitch * sizeof(T), jump = pitch * conv.w * step * conv.dilation_h;
    const int count = first_row < step ? tiling.columns.patch * tiling.pieces.value : 0;
    cvd_await_inputs();
#pragma unroll 1
    for (int i = threadIdx.x - first_row * tiling.copiers.value; i < count;
         i += tiling.copiers.value) {
        int column = i, h = top;
        const int piece = cvd_divide_off(&column, tiling.pieces),
                  w = left + column * conv.dilation_w;
        const int c = first_channel + piece * int(CVD_PIECE_BYTES / sizeof(T));
        const unsigned height = unsigned(w) < unsigned(conv.w) && c < conv.c ? conv.h : 0;
        unsigned offset = (unsigned(top) * conv.w + w) * pitch + c * sizeof(T);
        char *to = memory + tiling.weight_bytes + first_row * tiling.row_bytes +
                   column * tiling.pixel_bytes + piece * CVD_PIECE_BYTES;
#pragma unroll 1
        for (int rest = tiling.rows.patch - first_row; rest > 0; rest -= 4 * step)
#pragma unroll
            for (int row = 0; row < 4; row++) {
                if (row * step < rest)
                    cvd_cp_async_16(to, d_image + offset,
                                    unsigned(h) < height ? CVD_PIECE_BYTES : 0);
                h += step * conv.dilation_h;
                offset += jump;
                to += step * tiling.row_bytes;
            }
    }
    await_copies();
}

/* The index of one of the tile's pixels in its image. */
CVD_DEVICE unsigned output_pixel(const cvd_conv &conv, const tile &at, int row, int column)
{
    return unsigned(at.p + row * conv.dilation_h) * conv.q + at.q + column * conv.dilation_w;
}

/* The epilogue for N channels of one image. */
template <class T, int N>
struct output {
    const char *d_y, *d_residual;
    unsigned y_pitch, residual_pitch; /* bytes */
    cvd_epilogue_args epilogue;
    bool relu_only;

    template <class Args>
    CVD_DEVICE output(const Args &a, const tile &at, int channel)
    {
        const cvd_conv &conv = a.tiling.patch.conv;
        const int pixels = conv.p * conv.q;
        d_y = image_at<T>(a.d_y, at.image, pixels, conv.y_pitch) + channel * sizeof(T);
        d_residual =
            image_at<T>(a.d_residual, at.image, pixels, conv.residual_pitch) + channel * sizeof(T);
        y_pitch = conv.y_pitch * sizeof(T);
        residual_pitch = conv.residual_pitch * sizeof(T);
        epilogue = a.epilogue;
        relu_only = a.relu_only;
    }

    /* All of the epilogue but the lower bound, which the store applies. */
    template <int COUNT, class Offset, class Wanted>
    CVD_DEVICE void begin_epilogue(float (&sums)[COUNT][N], Offset offset, Wanted wanted) const
    {
        cvd_apply_activation<COUNT * N, sizeof(T) == 4>(epilogue.activation, &sums[0][0]);
        if (residual_pitch) {
#pragma unroll
            for (int i = 0; i < COUNT; i++) {
                float residual[N];
                cvd_load<T>(residual, d_residual + (wanted(i) ? offset(i, residual_pitch) : 0), 0);
#pragma unroll
                for (int c = 0; c < N; c++)
                    sums[i][c] += residual[c];
            }
        }
        if (epilogue.most < INFINITY) {
#pragma unroll
            for (int i = 0; i < COUNT * N; i++)
                sums[i / N][i % N] = cvd_at_most(sums[i / N][i % N], epilogue.most);
        }
    }

    /* Applies the epilogue and stores. If wanted(i), sums[i] lies offset(i, pitch) bytes into its
     * image. The channels must exist. All loads come before any store, so that they overlap. */
    template <int COUNT, class Offset, class Wanted>
    CVD_DEVICE void finish(float (&sums)[COUNT][N], Offset offset, Wanted wanted) const
    {
        if (!relu_only)
            begin_epilogue(sums, offset, wanted);
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            store_if<T>(wanted(i), d_y + offset(i, y_pitch), sums[i], epilogue.least);
    }

    /* Finishes the first `count` of COUNT pixels that lie `spacing` apart. */
    template <int COUNT>
    CVD_DEVICE void finish_strip(float (&sums)[COUNT][N], unsigned first, int spacing,
                                 int count) const
    {
        const auto offset = [=](int i, unsigned pitch) {
            return first * pitch + i * uint64_t(spacing * pitch);
        };
        finish(sums, offset, [=](int i) { return i < count; });
    }
};

/* Fills in a call whose tiling is set. The bias is padded to whole slabs of any kernel. */
template <class Args>
cvd_status bind(cvd_kernel_call<Args> *call, void (*kernel)(Args), const cvd_step *step,
                const cvd_config *config, const cvd_packing &packing, const cvd_binding *binding,
                cvd_error *err)
{
    const cvd_epilogue epilogue = cvd_gpu_epilogue_at(step, 0);
    Args &a = call->args;
    const cvd_patch_tiling tiling = a.tiling.patch;
    a.d_x = binding->d_values[step->nodes[0].inputs[0]];
    a.d_residual = tiling.conv.residual_pitch ? binding->d_values[epilogue.residual] : nullptr;
    a.d_y = binding->d_values[epilogue.output];
    a.epilogue = cvd_epilogue_args_of(&epilogue);
    a.relu_only = !cvd_epilogue_activates(&epilogue) && !tiling.conv.residual_pitch &&
                  epilogue.most == INFINITY;
    a.backwards = binding->depth % 2 != 0;
    CVD_TRY(cvd_weight_pool_get(binding->weights, &packing, &a.d_weights, err));
    CVD_TRY(cvd_weight_pool_floats(binding->weights, epilogue.bias, tiling.conv.k,
                                   cvd_round_up(tiling.conv.k, 64), &a.d_bias, err));
    const int64_t shared_bytes =
        cvd_max(tiling.shared_bytes, config->numbers[CVD_PATCH_CLAIMED_BYTES]);
    *call = {a, kernel, unsigned(tiling.blocks), unsigned(tiling.threads), unsigned(shared_bytes)};
    const cvd_device *device = binding->stream->device;
    return cvd_allow_shared_memory(kernel, cvd_patch_shared_limit(cvd_cuda_gpu(device)), device,
                                   err);
}

} // namespace patch
