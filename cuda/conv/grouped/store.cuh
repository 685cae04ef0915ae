/* store.cuh: a predicated store in a handful of instructions. Written in C++, it becomes a branch
 * around 64-bit index arithmetic, which costs more than the nine multiply-adds of a 3x3 filter. */
#pragma once

#include "common/word.cuh"

namespace patch
{

#define CVD_STORE_IF(type, operands, ...)                                                          \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global." type " [%1], " operands     \
                 "; }" ::"r"(int(wanted)),                                                         \
                 "l"(d_to), __VA_ARGS__                                                            \
                 : "memory")

template <int BYTES>
CVD_DEVICE void store_words_if(bool wanted, const char *d_to,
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
CVD_DEVICE void store_if(bool wanted, const char *d_to, const float (&sums)[N], float least)
{
    constexpr int BYTES = N * sizeof(T);
    uint32_t words[(BYTES + 3) / 4];
#pragma unroll
    for (int i = 0; i < (BYTES + 3) / 4; i++) {
        const int first = i * cvd_word<T>::COUNT;
        const float values[] = {cvd_at_least(sums[first], least),
                                first + 1 < N ? cvd_at_least(sums[first + 1], least) : 0};
        words[i] = cvd_word<T>::round(values);
    }
    store_words_if<BYTES>(wanted, d_to, words);
}

} // namespace patch
