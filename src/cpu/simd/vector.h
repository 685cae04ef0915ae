/* vector.h: LANES floats side by side, in the instruction set that the including file has chosen by
 * defining CVD_SIMD_AVX512 or CVD_SIMD_AVX2. With neither, the compiler makes SSE or NEON of it.
 * Arithmetic and comparisons are the operators of GCC's and Clang's vector types. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 64")

/* Hides a pointer's value from the compiler, which would otherwise keep one copy for each unrolled
 * step, and spill them. */
#define OPAQUE(value) __asm__("" : "+r"(value))

#if defined(CVD_SIMD_AVX512)
#include <immintrin.h>
enum { LANES = 16 };
#elif defined(CVD_SIMD_AVX2)
#include <immintrin.h>
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif

enum { LINE_FLOATS = 16 /* in a line of the cache */ };

typedef float vec __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t ivec __attribute__((vector_size(LANES * sizeof(float))));
typedef uint32_t uvec __attribute__((vector_size(LANES * sizeof(float))));

INLINE vec splat(float x)
{
    return x - (vec){0}; /* unlike a sum, this keeps -0 and so costs nothing */
}

INLINE vec load(const float *from)
{
    vec x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void store(float *to, vec x)
{
    memcpy(to, &x, sizeof x);
}

INLINE ivec lane_numbers(void)
{
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    ivec x;
    memcpy(&x, numbers, sizeof x);
    return x;
}

/* `mask` is the result of a comparison. */
INLINE vec blend(ivec mask, vec if_set, vec otherwise)
{
    return (vec)((mask & (ivec)if_set) | (~mask & (ivec)otherwise));
}

/* Each set defines these:
 *   mask_for(left)             the lanes within a row that has `left` floats to go, at least one
 *   load_masked, store_masked  touch those lanes alone; the others load as 0
 *   mul_add(a, b, c)           a * b + c
 *   at_least, at_most          x held to a bound, where a NaN in x stays
 *   permute(x, lanes)          lane i takes x[lanes[i]] */
#if defined(CVD_SIMD_AVX512)

typedef __mmask16 lane_mask;

INLINE lane_mask mask_for(int64_t left)
{
    return (lane_mask)(left >= LANES ? 0xffffU : (1U << left) - 1);
}

INLINE vec load_masked(const float *from, lane_mask lanes)
{
    return _mm512_maskz_loadu_ps(lanes, from);
}

INLINE void store_masked(float *to, vec x, lane_mask lanes)
{
    _mm512_mask_storeu_ps(to, lanes, x);
}

INLINE vec mul_add(vec a, vec b, vec c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vec at_least(vec x, vec bound)
{
    return _mm512_max_ps(bound, x);
}

INLINE vec at_most(vec x, vec bound)
{
    return _mm512_min_ps(bound, x);
}

INLINE vec permute(vec x, ivec lanes)
{
    return _mm512_permutexvar_ps((__m512i)lanes, x);
}

#elif defined(CVD_SIMD_AVX2)

typedef struct {
    ivec mask;
    bool whole;
} lane_mask;

INLINE lane_mask mask_for(int64_t left)
{
    return (lane_mask){lane_numbers() < (int32_t)(left < LANES ? left : LANES), left >= LANES};
}

INLINE vec load_masked(const float *from, lane_mask lanes)
{
    return _mm256_maskload_ps(from, (__m256i)lanes.mask);
}

/* AMD's masked stores take some twenty times as long as plain ones. */
INLINE void store_masked(float *to, vec x, lane_mask lanes)
{
    if (__builtin_expect(lanes.whole, true))
        store(to, x);
    else
        _mm256_maskstore_ps(to, (__m256i)lanes.mask, x);
}

INLINE vec mul_add(vec a, vec b, vec c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vec at_least(vec x, vec bound)
{
    return _mm256_max_ps(bound, x);
}

INLINE vec at_most(vec x, vec bound)
{
    return _mm256_min_ps(bound, x);
}

INLINE vec permute(vec x, ivec lanes)
{
    return _mm256_permutevar8x32_ps(x, (__m256i)lanes);
}

#else

typedef int64_t lane_mask;

INLINE lane_mask mask_for(int64_t left)
{
    return left;
}

static __attribute__((noinline, unused)) vec load_few(const float *from, lane_mask lanes)
{
    return (vec){from[0], lanes > 1 ? from[1] : 0, lanes > 2 ? from[2] : 0};
}

static __attribute__((noinline, unused)) void store_few(float *to, vec x, lane_mask lanes)
{
    for (int64_t lane = 0; lane < lanes; lane++)
        to[lane] = x[lane];
}

INLINE vec load_masked(const float *from, lane_mask lanes)
{
    return __builtin_expect(lanes >= LANES, true) ? load(from) : load_few(from, lanes);
}

INLINE void store_masked(float *to, vec x, lane_mask lanes)
{
    if (__builtin_expect(lanes >= LANES, true))
        store(to, x);
    else
        store_few(to, x, lanes);
}

INLINE vec mul_add(vec a, vec b, vec c)
{
    return a * b + c;
}

INLINE vec at_least(vec x, vec bound)
{
    return blend(x < bound, bound, x);
}

INLINE vec at_most(vec x, vec bound)
{
    return blend(x > bound, bound, x);
}

INLINE vec permute(vec x, ivec lanes)
{
    return (vec){x[lanes[0]], x[lanes[1]], x[lanes[2]], x[lanes[3]]};
}

#endif

INLINE vec clip(vec x, float least, float most)
{
    return at_most(at_least(x, splat(least)), splat(most));
}

/* NaN if either is. */
INLINE vec larger(vec a, vec b)
{
    return blend(b == b, at_least(a, b), b); /* NOLINT(misc-redundant-expression) */
}

INLINE float lane_sum(vec x)
{
    UNROLL
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        x += permute(x, lane_numbers() ^ distance);
    return x[0];
}
