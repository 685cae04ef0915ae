/* wgmma.cuh: Hopper's warpgroup MMA, sums[64 x N] += A[64 x 32 bytes] * B[N x 32 bytes]. Thread t
 * of the 128 holds, in sums[4j + 2h + e], row 16 (t / 32) + t % 32 / 4 + 8h and column 8j + 2 (t %
 * 4) + e. Between wgmma_fence and wgmma_wait nothing else may touch these accumulators. */
#pragma once

#include "common/mma.cuh"
#include "common/quantised.cuh"
#include "conv/hopper/tma.cuh"

#include <type_traits>

namespace hopper
{

template <class T>
using sum_of = std::conditional_t<std::is_integral_v<T>, int, float>;

/* The matrix descriptor of rows of 128 bytes with the 128-byte swizzle, aligned to 1024 bytes. */
CVD_DEVICE uint64_t swizzled_descriptor(uint32_t address)
{
    return (address & 0x3ffff) >> 4 | 1ULL << 16 | (1024ULL >> 4) << 32 | 1ULL << 62;
}

/* That of rows 16 bytes apart, with each row's second 16 bytes gap_bytes further on. */
CVD_DEVICE uint64_t unswizzled_descriptor(uint32_t address, uint32_t gap_bytes)
{
    return (address & 0x3ffff) >> 4 | uint64_t(gap_bytes >> 4) << 16 | (128ULL >> 4) << 32;
}

CVD_DEVICE uint64_t descriptor_at(uint64_t descriptor, int bytes)
{
    return descriptor + (bytes >> 4);
}

/* Keeps the compiler from moving its own use of the sums across this point. */
CVD_DEVICE void fence_sums(float &sum)
{
    asm volatile("" : "+f"(sum)::"memory");
}

CVD_DEVICE void fence_sums(int &sum)
{
    asm volatile("" : "+r"(sum)::"memory");
}

template <class Sum, int COUNT>
CVD_DEVICE void fence_sums(Sum (&sums)[COUNT])
{
#pragma unroll
    for (Sum &sum : sums)
        fence_sums(sum);
}

/* For sums that are a struct's members. In a large kernel the compiler fails to unroll a loop over
 * their range, and then keeps the struct in memory. */
template <class Sum, int COUNT>
CVD_DEVICE void fence_member_sums(Sum (&sums)[COUNT])
{
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        fence_sums(sums[i]);
}

CVD_DEVICE void wgmma_fence()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

CVD_DEVICE void wgmma_commit()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* Waits until all but the latest PENDING committed groups are done. */
template <int PENDING>
CVD_DEVICE void wgmma_wait()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

/* The instruction names each accumulator, so its operand lists are spelled out. */
/* clang-format off */
#define CVD_NAMES_32 \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, " \
    "%12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, " \
    "%24, %25, %26, %27, %28, %29, %30, %31"
#define CVD_NAMES_56 CVD_NAMES_32 ", " \
    "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, " \
    "%44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55"
#define CVD_NAMES_64 CVD_NAMES_56 ", " \
    "%56, %57, %58, %59, %60, %61, %62, %63"
#define CVD_NAMES_128 CVD_NAMES_64 ", " \
    "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, " \
    "%76, %77, %78, %79, %80, %81, %82, %83, %84, %85, %86, %87, " \
    "%88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, " \
    "%100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
    "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, " \
    "%124, %125, %126, %127"
#define CVD_SUMS_4(as, i) as(sums[i]), as(sums[i + 1]), as(sums[i + 2]), as(sums[i + 3])
#define CVD_SUMS_8(as, i) CVD_SUMS_4(as, i), CVD_SUMS_4(as, i + 4)
#define CVD_SUMS_24(as, i) CVD_SUMS_8(as, i), CVD_SUMS_8(as, i + 8), CVD_SUMS_8(as, i + 16)
#define CVD_SUMS_32(as, i) CVD_SUMS_24(as, i), CVD_SUMS_8(as, i + 24)
#define CVD_SUMS_56(as, i) CVD_SUMS_32(as, i), CVD_SUMS_24(as, i + 32)
#define CVD_SUMS_64(as, i) CVD_SUMS_32(as, i), CVD_SUMS_32(as, i + 32)
#define CVD_SUMS_128(as, i) CVD_SUMS_64(as, i), CVD_SUMS_64(as, i + 64)

#define CVD_WGMMA(shape, as, count, operands, ...) \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" shape " {" CVD_NAMES_##count "}, " \
                 operands ";" : CVD_SUMS_##count(as, 0) : __VA_ARGS__)

/* The first 1 keeps the sums, and the others the operands' signs. Only 16-bit types can be
 * transposed. */
#define CVD_WGMMA_OF_T(columns, count, operands, untransposed, ...) \
    if constexpr (std::is_same_v<T, half>) \
        CVD_WGMMA(#columns "k16.f32.f16.f16", "+f", count, operands ", 1, 1, 1" untransposed, \
                  __VA_ARGS__); \
    else if constexpr (std::is_same_v<T, bfloat>) \
        CVD_WGMMA(#columns "k16.f32.bf16.bf16", "+f", count, operands ", 1, 1, 1" untransposed, \
                  __VA_ARGS__); \
    else if constexpr (std::is_same_v<T, uint8_t>) \
        CVD_WGMMA(#columns "k32.s32.u8.s8", "+r", count, operands ", 1", __VA_ARGS__); \
    else if constexpr (std::is_same_v<T, int8_t>) \
        CVD_WGMMA(#columns "k32.s32.s8.s8", "+r", count, operands ", 1", __VA_ARGS__); \
    else if constexpr (std::is_same_v<T, e4m3>) \
        CVD_WGMMA(#columns "k32.f32.e4m3.e4m3", "+f", count, operands ", 1, 1, 1", __VA_ARGS__); \
    else \
        CVD_WGMMA(#columns "k8.f32.tf32.tf32", "+f", count, operands ", 1, 1, 1", __VA_ARGS__)

/* wgmma<T>(sums, a, b), with A in shared memory or in registers. T is A's type, and float for
 * tf32. B is of that type too, but always signed. */
#define CVD_DEFINE_WGMMA(columns, count, n0, n1, n2, n3, n4) \
    template <class T> \
    CVD_DEVICE void wgmma(sum_of<T> (&sums)[count], uint64_t a, uint64_t b) \
    { \
        CVD_WGMMA_OF_T(columns, count, n0 ", " n1, ", 0, 0", "l"(a), "l"(b)); \
    } \
    template <class T> \
    CVD_DEVICE void wgmma(sum_of<T> (&sums)[count], const uint4 &a, uint64_t b) \
    { \
        CVD_WGMMA_OF_T(columns, count, "{" n0 ", " n1 ", " n2 ", " n3 "}, " n4, ", 0", \
                       "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b)); \
    }
CVD_DEFINE_WGMMA(64, 32, "%32", "%33", "%34", "%35", "%36")
CVD_DEFINE_WGMMA(112, 56, "%56", "%57", "%58", "%59", "%60")
CVD_DEFINE_WGMMA(128, 64, "%64", "%65", "%66", "%67", "%68")
CVD_DEFINE_WGMMA(256, 128, "%128", "%129", "%130", "%131", "%132")

/* As wgmma in 8 bits, but it overwrites the accumulators instead of adding to them. */
template <class T>
CVD_DEVICE void wgmma_overwrite(sum_of<T> (&sums)[32], const uint4 &a, uint64_t b)
{
    if constexpr (std::is_same_v<T, uint8_t>)
        CVD_WGMMA("64k32.s32.u8.s8", "=r", 32, "{%32, %33, %34, %35}, %36, 0",
                  "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b));
    else
        CVD_WGMMA("64k32.f32.e4m3.e4m3", "=f", 32, "{%32, %33, %34, %35}, %36, 0, 1, 1",
                  "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b));
}
/* clang-format on */

/* A warp's 16 rows of an A operand. Lane l gives the address of row l % 16, half l / 16. */
CVD_DEVICE uint4 load_fragment(uint32_t address)
{
    uint32_t a[4];
    cvd_ldmatrix_x4(a, address);
    return {a[0], a[1], a[2], a[3]};
}

} // namespace hopper
