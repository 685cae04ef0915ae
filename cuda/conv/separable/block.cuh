/* block.cuh: what the phases of a separable kernel share, and the loading of a block's input. See
 * conv/separable/tiling.h. */
#pragma once

#include "common/mma.cuh"
#include "conv/grouped/patch.cuh"

extern "C" {
#include "conv/separable/tiling.h"
}

namespace separable
{

/* The parameters of one convolution. The bias is padded to whole groups. */
struct parameters {
    const char *d_weights;
    const float *d_bias;
    cvd_epilogue_args epilogue;
};

struct arguments {
    const void *d_x, *d_residual;
    void *d_y;
    parameters expand, depthwise, project;
    bool backwards;
    cvd_separable_tiling tiling;
};

/* Offsets into a warp's own memory. The expansion's fragments follow the taps. */
enum { EXPAND_BIAS = 0, DEPTHWISE_BIAS = CVD_GROUP_BIAS_BYTES, TAPS = 2 * CVD_GROUP_BIAS_BYTES };

template <class V>
CVD_DEVICE V &as(char *address)
{
    return *reinterpret_cast<V *>(address);
}

/* As cvd_word_clamp<half>, through intrinsics that compute capability 7.5 has too. */
struct pair_clamp {
    half2 least, most;

    CVD_DEVICE explicit pair_clamp(const cvd_epilogue_args &epilogue)
        : least(__float2half2_rn(epilogue.least)), most(__float2half2_rn(epilogue.most))
    {
    }

    CVD_DEVICE uint32_t operator()(float first, float second) const
    {
        const half2 result =
            __hmin2_nan(__hmax2_nan(__floats2half2_rn(first, second), least), most);
        uint32_t bits;
        memcpy(&bits, &result, sizeof bits);
        return bits;
    }

    /* Writes 16 pixels of a group. Each lane names 16 bytes, as for cvd_ldmatrix_x4. */
    CVD_DEVICE void store(uint32_t address, const float (&sums)[2][4]) const
    {
        const pair_clamp &clamp = *this;
        cvd_stmatrix_x4(address, {clamp(sums[0][0], sums[0][1]), clamp(sums[0][2], sums[0][3]),
                                  clamp(sums[1][0], sums[1][1]), clamp(sums[1][2], sums[1][3])});
    }
};

/* A group's bias, arranged as the sums of its two halves are. */
CVD_DEVICE void load_bias(float (&sums)[2][4], char *bias)
{
#pragma unroll
    for (int h = 0; h < 2; h++) {
        const float2 pair = as<float2>(bias + (h * 4 + threadIdx.x % 4) * sizeof(float2));
        sums[h][0] = sums[h][2] = pair.x;
        sums[h][1] = sums[h][3] = pair.y;
    }
}

/* Starts copying a group's weights and biases to the warp's own memory. */
template <int SIZE>
CVD_DEVICE void fetch_group(char *own, const arguments &a, int group)
{
    constexpr int TAP_BYTES = CVD_TAP_BYTES(SIZE), WARP_BYTES = 32 * CVD_PIECE_BYTES;
    const int first = threadIdx.x % 32 * CVD_PIECE_BYTES;
    const int fragment_bytes = a.tiling.depth * CVD_FRAGMENT_BYTES;
    const char *d_fragments = a.expand.d_weights + int64_t(group) * fragment_bytes;
#pragma unroll 1
    for (int i = first; i < fragment_bytes; i += WARP_BYTES)
        cvd_cp_async_16(own + TAPS + TAP_BYTES + i, d_fragments + i);
#pragma unroll
    for (int i = 0; i < TAP_BYTES; i += WARP_BYTES)
        if (first + i < TAP_BYTES)
            cvd_cp_async_16(own + TAPS + first + i,
                            a.depthwise.d_weights + group * TAP_BYTES + first + i);
    if (first < CVD_GROUP_BIAS_BYTES) {
        const int channel = group * CVD_GROUP_CHANNELS + first / sizeof(float);
        cvd_cp_async_16(own + DEPTHWISE_BIAS + first, a.depthwise.d_bias + channel);
        if (fragment_bytes)
            cvd_cp_async_16(own + EXPAND_BIAS + first, a.expand.d_bias + channel);
    }
    cvd_cp_async_commit();
}

/* The pixels of the patch that a block copies. */
template <int STRIDE>
struct held_pixels {
    int width, count;
    unsigned reciprocal; /* exact, as a patch has under 2^12 pixels in rows of under 2^6 */

    CVD_DEVICE explicit held_pixels(const cvd_separable_tile &tile)
        : width(tile.columns.held), count(tile.rows.held * width),
          reciprocal((1U << 18) / unsigned(max(width, 1)) + 1)
    {
    }

    /* Gives where the pixel of this index, counted along the rows, lies in shared memory. */
    CVD_DEVICE int locate(int index, int &row, int &column) const
    {
        row = int(index * reciprocal >> 18);
        column = index - row * width;
        return row * width + cvd_separable_place(column, width, STRIDE);
    }
};

/* Notes each pixel's slot in a plane, and the spare slot for those that fill up the last 16. No
 * pixel has a slot of the padding, so zeros written there once serve all of the warp's groups. */
template <int STRIDE>
CVD_DEVICE void prepare_planes(char *memory, char *own, const cvd_separable_tiling &tiling,
                               const cvd_separable_tile &tile, const held_pixels<STRIDE> &held)
{
    const int slots = tiling.patch_rows * tiling.patch_columns;
    uint16_t *places = &as<uint16_t>(memory + tiling.memory.places);
#pragma unroll 1
    for (int i = threadIdx.x; i < ((held.count + 15) & ~15); i += blockDim.x) {
        int row, column;
        const int pixel = held.locate(i, row, column);
        const int slot =
            (row + tile.rows.first_held) * tiling.patch_columns +
            cvd_separable_place(column + tile.columns.first_held, tiling.patch_columns, STRIDE);
        places[i < held.count ? pixel : i] = (i < held.count ? slot : slots) * CVD_PIECE_BYTES;
    }
    if (held.count < slots)
        for (int i = threadIdx.x % 32; i < 2 * (slots + 1); i += 32)
            as<uint4>(own + tiling.memory.planes + i * CVD_PIECE_BYTES) = {};
}

/* Waits for earlier kernels, and then copies the pixels, with zeros around the image and up to a
 * whole group of channels. */
template <int STRIDE>
CVD_DEVICE void load_input(char *memory, const arguments &a, const cvd_separable_tile &tile,
                           const held_pixels<STRIDE> &held)
{
    const cvd_separable_tiling &tiling = a.tiling;
    const cvd_conv &conv = tiling.conv;
    const char *d_image = patch::image_at<half>(a.d_x, tile.image, conv.h * conv.w, conv.x_pitch);
    const int top = tile.rows.corner + tile.rows.first_held;
    const int left = tile.columns.corner + tile.columns.first_held;
    cvd_grid_dependency_wait();
#pragma unroll 2
    for (int i = threadIdx.x; i < held.count * tiling.input_pieces.value; i += blockDim.x) {
        int index = i, row, column;
        const int byte = cvd_divide_off(&index, tiling.input_pieces) * CVD_PIECE_BYTES;
        char *to = memory + held.locate(index, row, column) * tiling.memory.pixel_bytes + byte;
        const unsigned h = top + row, w = left + column;
        const bool exists =
            h < unsigned(conv.h) && w < unsigned(conv.w) && byte < 2 * tiling.input_channels;
        const unsigned offset = exists ? (h * conv.w + w) * 2 * conv.x_pitch + byte : 0;
        cvd_cp_async_16(to, d_image + offset, exists ? CVD_PIECE_BYTES : 0);
    }
    patch::await_copies();
}

} // namespace separable
