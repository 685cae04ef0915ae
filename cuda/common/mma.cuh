/* mma.cuh: ldmatrix, stmatrix and mma.sync, for a warp's tile of 16 rows and 8 columns that is 32
 * bytes deep. Counted in bytes, the fragments of fp16, bf16 and tf32 have the same layout. */
#pragma once

#include "common/element.cuh"

#include <type_traits>

/* Loads an A fragment. Lanes 0 to 15 address the first 16 bytes of a row each, and the others the
 * second 16. */
CVD_DEVICE void cvd_ldmatrix_x4(uint32_t (&rows)[4], uint32_t shared_address)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(rows[0]), "=r"(rows[1]), "=r"(rows[2]), "=r"(rows[3])
                 : "r"(shared_address)
                 : "memory");
}

/* Loads four 8 x 8 matrices of 16-bit elements, each transposed. Lanes 8i to 8i + 7 address the
 * rows of matrix i. */
CVD_DEVICE void cvd_ldmatrix_x4_transposed(uint32_t (&words)[4], uint32_t shared_address)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address)
                 : "memory");
}

/* Rounds a fragment of floats to tf32, since tensor cores would truncate. Others stay as they are.
 */
template <class T>
CVD_DEVICE void cvd_round_fragment([[maybe_unused]] uint32_t (&words)[4])
{
    if constexpr (std::is_same_v<T, float>)
#pragma unroll
        for (uint32_t &word : words)
            asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
}

/* Stores a fragment, with the addressing of cvd_ldmatrix_x4. */
CVD_DEVICE void cvd_stmatrix_x4(uint32_t shared_address, const uint32_t (&rows)[4])
{
#if __CUDA_ARCH__ >= 900
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address),
        "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3])
        : "memory");
#else
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const uint32_t to = __shfl_sync(~0U, shared_address, 8 * i + lane / 4) + lane % 4 * 4;
        asm volatile("st.shared.b32 [%0], %1;" ::"r"(to), "r"(rows[i]) : "memory");
    }
#endif
}

/* Loads a B fragment. Lanes 0 to 7 address the first 16 bytes of a column each, and lanes 8 to 15
 * the second 16. */
CVD_DEVICE void cvd_ldmatrix_x2(uint32_t (&columns)[2], uint32_t shared_address)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(columns[0]), "=r"(columns[1])
                 : "r"(shared_address)
                 : "memory");
}

#define CVD_MMA(type)                                                                              \
    asm("mma.sync.aligned.m16n8k8.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, "            \
        "{%4, %5}, {%6}, {%0, %1, %2, %3};"                                                        \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : "r"(upper_rows), "r"(lower_rows), "r"(column))

/* As cvd_mma below, but 16 bytes deep and only in 16-bit types. */
template <class T>
CVD_DEVICE void cvd_mma_k8(float (&sums)[4], uint32_t upper_rows, uint32_t lower_rows,
                           uint32_t column)
{
    if constexpr (std::is_same_v<T, half>)
        CVD_MMA("f16");
    else
#if __CUDA_ARCH__ >= 800
        CVD_MMA("bf16");
#else
        __trap();
#endif
}

#undef CVD_MMA

#define CVD_MMA(shape, type)                                                                       \
    asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, "          \
        "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                            \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(low), "r"(high))

/* Lane 4g + t gives word t of both halves of column g, and sums columns 2t and 2t + 1 of rows g and
 * g + 8. T = float stands for tf32. Before compute capability 8.0 there is only fp16. */
template <class T>
CVD_DEVICE void cvd_mma(float (&sums)[4], const uint32_t (&rows)[4], uint32_t low, uint32_t high)
{
#if __CUDA_ARCH__ >= 800
    if constexpr (std::is_same_v<T, half>)
        CVD_MMA("m16n8k16", "f16");
    else if constexpr (std::is_same_v<T, bfloat>)
        CVD_MMA("m16n8k16", "bf16");
    else
        CVD_MMA("m16n8k8", "tf32");
#else
    cvd_mma_k8<T>(sums, rows[0], rows[1], low);
    cvd_mma_k8<T>(sums, rows[2], rows[3], high);
#endif
}

#undef CVD_MMA
