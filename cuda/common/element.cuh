/* element.cuh: kernels compute in fp32 whatever the storage type; this is the way in and out. */
#pragma once

#include "runtime/runtime.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

using bfloat = __nv_bfloat16;

/* N neighbouring channels, moved in one access. */
template <class T, int N>
struct alignas(sizeof(T) * N) cvd_pack {
    T values[N];
};

template <class T, int N>
__device__ __forceinline__ void cvd_load(float (&to)[N], const void *d_base, int64_t index)
{
    const auto pack =
        *reinterpret_cast<const cvd_pack<T, N> *>(static_cast<const T *>(d_base) + index);
#pragma unroll
    for (int i = 0; i < N; i++)
        to[i] = float(pack.values[i]);
}

/* Keeps NaN, which fmaxf would drop. */
__device__ __forceinline__ float cvd_activate(float value, cvd_activation activation)
{
    return activation == CVD_ACTIVATION_RELU && value < 0 ? 0 : value;
}

template <class T, int N>
__device__ __forceinline__ void cvd_store(void *d_base, int64_t index, const float (&from)[N],
                                          cvd_activation activation)
{
    cvd_pack<T, N> pack;
#pragma unroll
    for (int i = 0; i < N; i++)
        pack.values[i] = T(cvd_activate(from[i], activation));
    *reinterpret_cast<cvd_pack<T, N> *>(static_cast<T *>(d_base) + index) = pack;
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
