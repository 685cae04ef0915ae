/* butterfly.cuh: merges a value across a team of a block's threads, in a fixed order. */
#pragma once

#include "runtime/launch.cuh"

/* The team is the threads whose indices differ only in the bits from `first` up to, but not
 * including, `end`; both are powers of two. Every member gets the result, and the whole block must
 * call it. `merge` must be commutative. */
template <class V, int N, class Merge>
CVD_DEVICE void cvd_butterfly(V (&values)[N], int first, int end, Merge merge)
{
    constexpr int WORDS = sizeof(V) / sizeof(int);
    __shared__ V cells[N][CVD_BLOCK_THREADS];
    int distance = first;
    for (; distance < end && distance < 32; distance *= 2) {
#pragma unroll
        for (V &value : values) {
            int words[WORDS];
            memcpy(words, &value, sizeof value);
#pragma unroll
            for (int &word : words)
                word = __shfl_xor_sync(~0U, word, distance);
            V other;
            memcpy(&other, words, sizeof other);
            value = merge(value, other);
        }
    }
    if (distance >= end)
        return;
    __syncthreads(); /* the last call's readers are done */
#pragma unroll
    for (int i = 0; i < N; i++)
        cells[i][threadIdx.x] = values[i];
    __syncthreads();
    const int leader = threadIdx.x & ~(end - distance);
#pragma unroll
    for (int i = 0; i < N; i++) {
        values[i] = cells[i][leader];
        for (int other = distance; other < end; other += distance)
            values[i] = merge(values[i], cells[i][leader + other]);
    }
}
