/* functions.h: graph/function.h on vectors. Each is right to a few units in the last place, but for
 * the tails of erf and GELU, which are right to 2e-7. */
#pragma once

#include "cpu/simd/vector.h"

#include <math.h>

INLINE vec absolute(vec x)
{
    return (vec)((ivec)x & INT32_MAX);
}

INLINE vec copy_sign(vec size, vec x)
{
    return (vec)((ivec)size | ((ivec)x & INT32_MIN));
}

/* The highest power's coefficient comes first. */
INLINE vec polynomial(vec x, const float *coefficients, const int count)
{
    vec sum = splat(coefficients[0]);
    UNROLL
    for (int i = 1; i < count; i++)
        sum = mul_add(sum, x, splat(coefficients[i]));
    return sum;
}

#define POLYNOMIAL(x, ...)                                                                         \
    polynomial(x, (const float[]){__VA_ARGS__},                                                    \
               (int)(sizeof((const float[]){__VA_ARGS__}) / sizeof(float)))

/* e^x - 1 by Taylor's series, for |x| up to ln(2) / 2. */
INLINE vec small_exp_minus_one(vec x)
{
    return x * POLYNOMIAL(x, 1 / 720.0F, 1 / 120.0F, 1 / 24.0F, 1 / 6.0F, 0.5F, 1);
}

/* e^x = 2^n * e^r with a small r. Adding 1.5 * 2^23 rounds to n, and leaves it in the low bits. */
INLINE vec exponential(vec x)
{
    const float rounder = 0x1.8p23F, ln2_head = 0x1.63p-1F, ln2_tail = -2.12194440e-4F;
    x = clip(x, -104, 89); /* beyond these it is 0 or infinite anyway */
    const vec shifted = mul_add(x, splat((float)M_LOG2E), splat(rounder)), n = shifted - rounder;
    const vec r = mul_add(n, splat(-ln2_tail), mul_add(n, splat(-ln2_head), x));
    /* The minimax polynomial for |r| <= ln(2) / 2; it is off by 9e-8 at most. */
    const vec power =
        POLYNOMIAL(r, 0.00829031319F, 0.0418979396F, 0.166676363F, 0.499991495F, 0.999999707F, 1);
#ifdef CVD_SIMD_AVX512
    return _mm512_scalef_ps(power, n);
#else
    /* In two steps, since 2^n itself may not be a float. */
    const uvec biased = (uvec)shifted - (uvec)splat(rounder) + 2 * 127, half = biased >> 1;
    return power * (vec)(half << 23) * (vec)((biased - half) << 23);
#endif
}

INLINE vec exp_minus_one(vec x)
{
    return blend(absolute(x) < 0.34F, small_exp_minus_one(x), exponential(x) - 1);
}

/* x / (1 + e^-t) */
INLINE vec gated(vec x, vec t)
{
    return x / (1 + exponential(-t));
}

INLINE vec hyperbolic_tangent(vec x)
{
    const vec e = exp_minus_one(-2 * absolute(x));
    return copy_sign(absolute(e / (e + 2)), x);
}

/* tanh(ln(1 + e)) is n / (n + 2) for n = e * (e + 2). */
INLINE vec mish(vec x)
{
    const vec e = exponential(at_most(x, splat(20))), n = e * (e + 2);
    return x * (n / (n + 2));
}

/* 1 - erf(x) for x >= 0: Abramowitz and Stegun's formula 7.1.26. */
INLINE vec error_tail(vec x)
{
    const vec t = 1 / mul_add(x, splat(0.3275911F), splat(1));
    return t * exponential(-x * x) *
           POLYNOMIAL(t, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F);
}

INLINE vec error_function(vec x)
{
    const vec series = x * (float)M_2_SQRTPI *
                       POLYNOMIAL(x * x, -1 / 1320.0F, 1 / 216.0F, -1 / 42.0F, 0.1F, -1 / 3.0F, 1);
    return blend(absolute(x) < 0.5F, series, copy_sign(1 - error_tail(absolute(x)), x));
}

INLINE vec gelu(vec x)
{
    const vec tail = 0.5F * error_tail(absolute(x) * (float)M_SQRT1_2);
    return x * blend(x < 0, tail, 1 - tail);
}

/* To a multiple of `gap`, a power of two: the sum has no bits below that. For |x| < 2^22 * gap. */
INLINE vec round_to(vec x, vec gap)
{
    const vec rounder = gap * 0x1.8p23F;
    return x + rounder - rounder;
}

INLINE vec round_within(vec x, float least, float most)
{
    return round_to(clip(x, least, most), splat(1));
}

INLINE vec round_e4m3(vec x)
{
    x = clip(x, -448, 448);
    const vec power = (vec)((ivec)x & (ivec)splat(INFINITY)); /* the exponent's bits alone */
    return round_to(x, at_least(power, splat(0x1p-6F)) / 8);
}

/* FORMULA(kind, value) in terms of the vectors x and y and the floats alpha and beta. */
#define VECTOR_FORMULAS(FORMULA)                                                                   \
    FORMULA(CVD_FN_COPY, x)                                                                        \
    FORMULA(CVD_FN_NEG, -x)                                                                        \
    FORMULA(CVD_FN_ABS, absolute(x))                                                               \
    FORMULA(CVD_FN_EXP, exponential(x))                                                            \
    FORMULA(CVD_FN_ERF, error_function(x))                                                         \
    FORMULA(CVD_FN_TANH, hyperbolic_tangent(x))                                                    \
    FORMULA(CVD_FN_SIGMOID, gated(splat(1), x))                                                    \
    FORMULA(CVD_FN_MISH, mish(x))                                                                  \
    FORMULA(CVD_FN_SOFTSIGN, x / (1 + absolute(x)))                                                \
    FORMULA(CVD_FN_SILU, gated(x, (alpha * x)))                                                    \
    FORMULA(CVD_FN_GELU, gelu(x))                                                                  \
    FORMULA(CVD_FN_GELU_TANH, gated(x, 1.59576912F * (x + 0.044715F * x * x * x)))                 \
    FORMULA(CVD_FN_HARD_SIGMOID, clip(beta + alpha * x, 0, 1))                                     \
    FORMULA(CVD_FN_HARD_SWISH, clip(beta + alpha * x, 0, 1) * x)                                   \
    FORMULA(CVD_FN_CLIP, clip(x, alpha, beta))                                                     \
    FORMULA(CVD_FN_LEAKY_RELU, blend(x < 0, (alpha * x), x))                                       \
    FORMULA(CVD_FN_ELU, blend(x < 0, (alpha * exp_minus_one(x)), (beta * x)))                      \
    FORMULA(CVD_FN_QUANTISE_INT8, round_within(x / alpha, -128 - beta, 127 - beta) * alpha)        \
    FORMULA(CVD_FN_QUANTISE_UINT8, round_within(x / alpha, -beta, 255 - beta) * alpha)             \
    FORMULA(CVD_FN_QUANTISE_FP8, round_e4m3(x / alpha) * alpha)                                    \
    FORMULA(CVD_FN_ADD, x + y)                                                                     \
    FORMULA(CVD_FN_SUB, x - y)                                                                     \
    FORMULA(CVD_FN_MUL, (x * y))                                                                   \
    FORMULA(CVD_FN_DIV, x / y)                                                                     \
    FORMULA(CVD_FN_MIN, -larger(-x, -y))                                                           \
    FORMULA(CVD_FN_MAX, larger(x, y))                                                              \
    FORMULA(CVD_FN_PRELU, blend(x < 0, (y * x), x))
