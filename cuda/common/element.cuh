/* element.cuh: loads and stores. Kernels compute in fp32, whatever the storage type. */
#pragma once

#include "runtime/runtime.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define CVD_DEVICE __device__ __forceinline__

using bfloat = __nv_bfloat16;

/* The 32-bit address that PTX instructions take for shared memory. */
CVD_DEVICE uint32_t cvd_shared_address(const void *pointer)
{
    return uint32_t(__cvta_generic_to_shared(pointer));
}

/* The shuffle tells the compiler that all lanes agree, and so branch together. */
CVD_DEVICE int cvd_warp_index()
{
    return __shfl_sync(~0U, threadIdx.x / 32, 0);
}

/* A pack is N neighbouring channels, moved by one vector access. */
template <class T, int N>
struct alignas(sizeof(T) * N) cvd_pack {
    T values[N];
};

template <class T, int N>
CVD_DEVICE void cvd_load(float (&to)[N], const void *d_base, int64_t index)
{
    const auto pack =
        *reinterpret_cast<const cvd_pack<T, N> *>(static_cast<const T *>(d_base) + index);
#pragma unroll
    for (int i = 0; i < N; i++)
        to[i] = float(pack.values[i]);
}

/* Loads without converting, so that several loads can be in flight before the first is used. */
template <class T, int N>
CVD_DEVICE cvd_pack<T, N> cvd_load_pack(const void *d_base, int64_t index)
{
    const T *d_from = static_cast<const T *>(d_base) + index;
    if constexpr (sizeof(T) * N == sizeof(uint4)) { /* a copy of the struct may be split up */
        const uint4 bits = *reinterpret_cast<const uint4 *>(d_from);
        cvd_pack<T, N> pack;
        memcpy(&pack, &bits, sizeof bits);
        return pack;
    } else {
        return *reinterpret_cast<const cvd_pack<T, N> *>(d_from);
    }
}

/* N floats from an index that is a multiple of N. */
template <int N>
CVD_DEVICE void cvd_load_floats(float (&to)[N], const float *d_base, int index)
{
    constexpr int PIECE = N < 4 ? N : 4;
#pragma unroll
    for (int first = 0; first < N; first += PIECE) {
        const auto piece = cvd_load_pack<float, PIECE>(d_base, index + first);
#pragma unroll
        for (int i = 0; i < PIECE; i++)
            to[first + i] = piece.values[i];
    }
}

/* Keeps NaN, which fmaxf would drop. */
CVD_DEVICE float cvd_activate(float value, cvd_activation activation)
{
    return activation == CVD_ACTIVATION_RELU && value < 0 ? 0 : value;
}

template <class T, int N>
CVD_DEVICE void cvd_store(void *d_base, int64_t index, const float (&from)[N],
                          cvd_activation activation = CVD_ACTIVATION_NONE)
{
    cvd_pack<T, N> pack;
#pragma unroll
    for (int i = 0; i < N; i++)
        pack.values[i] = T(cvd_activate(from[i], activation));
    *reinterpret_cast<cvd_pack<T, N> *>(static_cast<T *>(d_base) + index) = pack;
}

/* Stores only the first `count` elements, if that is fewer than the pack has. */
template <class T, int N>
CVD_DEVICE void cvd_store_ragged(void *d_base, int64_t index, const float (&from)[N], int count,
                                 cvd_activation activation = CVD_ACTIVATION_NONE)
{
    if (count >= N) {
        cvd_store<T>(d_base, index, from, activation);
        return;
    }
#pragma unroll
    for (int i = 0; i < N; i += 2) {
        const float pair[] = {from[i], from[i + 1]}, single[] = {from[i]};
        if (i + 1 < count)
            cvd_store<T>(d_base, index + i, pair, activation);
        else if (i < count)
            cvd_store<T>(d_base, index + i, single, activation);
    }
}

/* The channels per access that all of a step's tensors allow: 16 bytes' worth, or one. */
inline int cvd_pack_width(const cvd_step *step)
{
    const int width = int(16 / cvd_dtype_bytes(cvd_precision_storage(step->precision)));
    for (int v = 0; v < step->value_count; v++) {
        const cvd_view &view = step->values[v].view;
        if (view.dims[CVD_C] % width != 0 || view.strides[CVD_W] % width != 0)
            return 1;
    }
    return width;
}

/* The instance of kernel<T> for a storage type, and of kernel<T, N> for a pack width too. */
#define CVD_KERNEL_FOR(kernel, type)                                                               \
    ((type) == CVD_F16 ? kernel<half> : (type) == CVD_BF16 ? kernel<bfloat> : kernel<float>)
#define CVD_PACKED_KERNEL_FOR(kernel, type, width)                                                 \
    ((type) == CVD_F16    ? ((width) > 1 ? kernel<half, 8> : kernel<half, 1>)                      \
     : (type) == CVD_BF16 ? ((width) > 1 ? kernel<bfloat, 8> : kernel<bfloat, 1>)                  \
                          : ((width) > 1 ? kernel<float, 4> : kernel<float, 1>))
