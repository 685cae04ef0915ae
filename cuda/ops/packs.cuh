/* packs.cuh: packs that stay as they are stored, so that several loads can be on their way before
 * the first is used. */
#pragma once

#include "common/element.cuh"

template <class T, int N>
__device__ __forceinline__ cvd_pack<T, N> cvd_load_pack(const void *d_base, int64_t index)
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
__device__ __forceinline__ void cvd_load_floats(float (&to)[N], const float *d_base, int index)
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
