/* store.cuh: a guarded store in a handful of instructions. Written in C++, it becomes a branch
 * around 64-bit index arithmetic, which costs more than the nine multiply-adds of a 3x3 filter. */
#pragma once

#include "common/element.cuh"

#include <type_traits>

namespace patch
{

/* These two keep NaN. */
__device__ __forceinline__ float at_least(float value, float floor)
{
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(floor));
    return value;
#else
    return value < floor ? floor : value;
#endif
}

__device__ __forceinline__ float at_most(float value, float ceiling)
{
#if __CUDA_ARCH__ >= 800
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(ceiling));
    return value;
#else
    return value > ceiling ? ceiling : value;
#endif
}

/* Two values in a 16-bit type, as they lie in memory. */
template <class T>
__device__ __forceinline__ uint32_t round_pair(float first, float second)
{
    uint32_t bits;
    if constexpr (std::is_same_v<T, half>) {
        const half2 pair = __floats2half2_rn(first, second);
        memcpy(&bits, &pair, sizeof bits);
    } else {
        const __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
        memcpy(&bits, &pair, sizeof bits);
    }
    return bits;
}

#define CVD_STORE_IF(type, operands, ...)                                                          \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global." type " [%1], " operands     \
                 "; }" ::"r"(int(wanted)),                                                         \
                 "l"(d_to), __VA_ARGS__                                                            \
                 : "memory")

template <int BYTES>
__device__ __forceinline__ void store_words_if(bool wanted, const char *d_to,
                                               const uint32_t (&words)[(BYTES + 3) / 4])
{
    if constexpr (BYTES == 2)
        CVD_STORE_IF("b16", "%2", "r"(words[0]));
    else if constexpr (BYTES == 4)
        CVD_STORE_IF("b32", "%2", "r"(words[0]));
    else if constexpr (BYTES == 8)
        CVD_STORE_IF("v2.b32", "{%2, %3}", "r"(words[0]), "r"(words[1]));
    else
        CVD_STORE_IF("v4.b32", "{%2, %3, %4, %5}", "r"(words[0]), "r"(words[1]), "r"(words[2]),
                     "r"(words[3]));
}

#undef CVD_STORE_IF

template <class T, int N>
__device__ __forceinline__ void store_if(bool wanted, const char *d_to, const float (&sums)[N],
                                         float floor)
{
    constexpr int BYTES = N * sizeof(T);
    uint32_t words[(BYTES + 3) / 4];
#pragma unroll
    for (int i = 0; i < (BYTES + 3) / 4; i++)
        if constexpr (sizeof(T) == 4)
            words[i] = __float_as_uint(at_least(sums[i], floor));
        else if constexpr (N == 1)
            words[i] = round_pair<T>(at_least(sums[0], floor), 0);
        else
            words[i] =
                round_pair<T>(at_least(sums[2 * i], floor), at_least(sums[2 * i + 1], floor));
    store_words_if<BYTES>(wanted, d_to, words);
}

} // namespace patch
