/* formulas.h: graph/function.h as kernels compute it. Both backends compile this, so the tests of
 * the CPU check the GPU's formulas too. */
#pragma once

#include "backend/loops.h"
#include "base/half.h"

#include <math.h>

/* These keep NaN, which fmaxf and fminf would drop. */
CVD_EVERYWHERE float cvd_larger(float x, float y)
{
    return x > y || x != x ? x : y;
}

CVD_EVERYWHERE float cvd_smaller(float x, float y)
{
    return x < y || x != x ? x : y;
}

CVD_EVERYWHERE float cvd_clip(float x, float least, float most)
{
    x = x < least ? least : x;
    return x > most ? most : x;
}

CVD_EVERYWHERE float cvd_softplus(float x)
{
    return x > 20 ? x : log1pf(expf(x));
}

CVD_EVERYWHERE float cvd_modulo(float x, float y)
{
    const float rest = fmodf(x, y);
    return rest == 0 ? copysignf(0, y) : (rest < 0) != (y < 0) ? rest + y : rest;
}

/* The nearest E4M3 number: eight to each power of two, and 2^-9 apart below 2^-6. */
CVD_EVERYWHERE float cvd_round_e4m3(float x)
{
    int exponent = 0;
    x = cvd_clip(x, -448, 448);
    (void)frexpf(fmaxf(fabsf(x), 0.015625F), &exponent);
    return ldexpf(rintf(ldexpf(x, 4 - exponent)), exponent - 4);
}

/* FORMULA(kind, value) for each function, in terms of the floats x, y, alpha and beta. A list, so
 * that a kernel can put its switch outside its loop. */
#define CVD_FORMULAS(FORMULA)                                                                      \
    FORMULA(CVD_FN_COPY, x)                                                                        \
    FORMULA(CVD_FN_NEG, -x)                                                                        \
    FORMULA(CVD_FN_ABS, fabsf(x))                                                                  \
    FORMULA(CVD_FN_EXP, expf(x))                                                                   \
    FORMULA(CVD_FN_LOG, logf(x))                                                                   \
    FORMULA(CVD_FN_SQRT, sqrtf(x))                                                                 \
    FORMULA(CVD_FN_FLOOR, floorf(x))                                                               \
    FORMULA(CVD_FN_CEIL, ceilf(x))                                                                 \
    FORMULA(CVD_FN_ROUND, rintf(x))                                                                \
    FORMULA(CVD_FN_TRUNC, truncf(x))                                                               \
    FORMULA(CVD_FN_SIN, sinf(x))                                                                   \
    FORMULA(CVD_FN_COS, cosf(x))                                                                   \
    FORMULA(CVD_FN_ERF, erff(x))                                                                   \
    FORMULA(CVD_FN_TANH, tanhf(x))                                                                 \
    FORMULA(CVD_FN_SIGMOID, 1 / (1 + expf(-x)))                                                    \
    FORMULA(CVD_FN_SOFTPLUS, cvd_softplus(x))                                                      \
    FORMULA(CVD_FN_MISH, (x * tanhf(cvd_softplus(x))))                                             \
    FORMULA(CVD_FN_SILU, x / (1 + expf(-alpha * x)))                                               \
    FORMULA(CVD_FN_GELU, 0.5F * x * (1 + erff(x * 0.70710678F)))                                   \
    FORMULA(CVD_FN_GELU_TANH, x / (1 + expf(-1.59576912F * (x + 0.044715F * x * x * x))))          \
    FORMULA(CVD_FN_HARD_SIGMOID, cvd_clip(beta + alpha * x, 0, 1))                                 \
    FORMULA(CVD_FN_HARD_SWISH, cvd_clip(beta + alpha * x, 0, 1) * x)                               \
    FORMULA(CVD_FN_CLIP, cvd_clip(x, alpha, beta))                                                 \
    FORMULA(CVD_FN_LEAKY_RELU, x < 0 ? alpha * x : x)                                              \
    FORMULA(CVD_FN_ELU, x < 0 ? alpha * expm1f(x) : beta * x)                                      \
    FORMULA(CVD_FN_SIGN, x > 0 ? 1.0F : x < 0 ? -1.0F : x)                                         \
    FORMULA(CVD_FN_ATAN, atanf(x))                                                                 \
    FORMULA(CVD_FN_SOFTSIGN, x / (1 + fabsf(x)))                                                   \
    FORMULA(CVD_FN_THRESHOLDED_RELU, x <= alpha ? 0 : x)                                           \
    FORMULA(CVD_FN_SCALED_TANH, (alpha * tanhf(beta * x)))                                         \
    FORMULA(CVD_FN_AFFINE, beta + alpha * x)                                                       \
    FORMULA(CVD_FN_TAN, tanf(x))                                                                   \
    FORMULA(CVD_FN_ASIN, asinf(x))                                                                 \
    FORMULA(CVD_FN_ACOS, acosf(x))                                                                 \
    FORMULA(CVD_FN_SINH, sinhf(x))                                                                 \
    FORMULA(CVD_FN_COSH, coshf(x))                                                                 \
    FORMULA(CVD_FN_ASINH, asinhf(x))                                                               \
    FORMULA(CVD_FN_ACOSH, acoshf(x))                                                               \
    FORMULA(CVD_FN_ATANH, atanhf(x))                                                               \
    FORMULA(CVD_FN_ROUND_FP16, cvd_half_to_float(cvd_half_from_float(x)))                          \
    FORMULA(CVD_FN_ROUND_BF16, cvd_bfloat_to_float(cvd_bfloat_from_float(x)))                      \
    FORMULA(CVD_FN_WRAP, truncf(x) - beta * floorf((truncf(x) - alpha) / beta))                    \
    FORMULA(CVD_FN_QUANTISE_INT8, rintf(cvd_clip(x / alpha, -128 - beta, 127 - beta)) * alpha)     \
    FORMULA(CVD_FN_QUANTISE_UINT8, rintf(cvd_clip(x / alpha, -beta, 255 - beta)) * alpha)          \
    FORMULA(CVD_FN_QUANTISE_FP8, cvd_round_e4m3(x / alpha) * alpha)                                \
    FORMULA(CVD_FN_ADD, x + y)                                                                     \
    FORMULA(CVD_FN_SUB, x - y)                                                                     \
    FORMULA(CVD_FN_MUL, (x * y))                                                                   \
    FORMULA(CVD_FN_DIV, x / y)                                                                     \
    FORMULA(CVD_FN_POW, y == 2 ? x * x : powf(x, y))                                               \
    FORMULA(CVD_FN_MIN, cvd_smaller(x, y))                                                         \
    FORMULA(CVD_FN_MAX, cvd_larger(x, y))                                                          \
    FORMULA(CVD_FN_PRELU, x < 0 ? y * x : x)                                                       \
    FORMULA(CVD_FN_EQUAL, x == y ? 1.0F : 0.0F)                                                    \
    FORMULA(CVD_FN_LESS, x < y ? 1.0F : 0.0F)                                                      \
    FORMULA(CVD_FN_FMOD, fmodf(x, y))                                                              \
    FORMULA(CVD_FN_MOD, cvd_modulo(x, y))                                                          \
    FORMULA(CVD_FN_MASK, y != 0 ? x : -0.0F)

#ifdef __CUDA_ARCH__
#define CVD_UNROLL_ON_GPU _Pragma("unroll")
#else
#define CVD_UNROLL_ON_GPU
#endif

/* out = function(xs, ys). Inlined, so that a constant count keeps a GPU thread's values in
 * registers and gives the CPU vector code. */
CVD_EVERYWHERE __attribute__((always_inline)) void
cvd_apply(cvd_function function, int count, const float *xs, const float *ys, float *out)
{
    const float alpha = function.alpha, beta = function.beta;
    switch (function.kind) {
#define APPLY(kind, formula)                                                                       \
    case kind:                                                                                     \
        CVD_UNROLL_ON_GPU for (int i = 0; i < count; i++)                                          \
        {                                                                                          \
            const float x = xs[i], y = ys[i];                                                      \
            (void)y;                                                                               \
            out[i] = (formula);                                                                    \
        }                                                                                          \
        break;
        CVD_FORMULAS(APPLY)
#undef APPLY
    case CVD_FN_COUNT:
        break;
    }
}

/* The partial result of a reduction. */
typedef struct {
    float value;
    int index; /* of the largest term */
} cvd_partial;

CVD_EVERYWHERE cvd_partial cvd_fold_nothing(cvd_fold fold)
{
    cvd_partial nothing = {0, INT32_MAX};
    if (fold == CVD_FOLD_PRODUCT)
        nothing.value = 1;
    else if (fold == CVD_FOLD_MIN)
        nothing.value = INFINITY;
    else if (fold == CVD_FOLD_MAX || fold == CVD_FOLD_ARGMAX)
        nothing.value = -INFINITY;
    return nothing;
}

CVD_EVERYWHERE cvd_partial cvd_fold_merge(cvd_fold fold, cvd_partial a, cvd_partial b)
{
    if (fold == CVD_FOLD_ARGMAX) { /* NaN counts as the largest, as in PyTorch */
        const bool a_is_nan = a.value != a.value, b_is_nan = b.value != b.value;
        if (a.value == b.value || (a_is_nan && b_is_nan))
            return a.index < b.index ? a : b;
        return a.value > b.value || a_is_nan ? a : b;
    }
    a.value = fold == CVD_FOLD_PRODUCT ? a.value * b.value
              : fold == CVD_FOLD_MAX   ? cvd_larger(a.value, b.value)
              : fold == CVD_FOLD_MIN   ? cvd_smaller(a.value, b.value)
                                       : a.value + b.value;
    return a;
}

CVD_EVERYWHERE cvd_partial cvd_fold_take(cvd_fold fold, cvd_partial so_far, float x, int64_t index)
{
    const cvd_partial term = {fold == CVD_FOLD_L2 ? x * x : x, (int)index};
    return cvd_fold_merge(fold, so_far, term);
}

CVD_EVERYWHERE float cvd_fold_result(cvd_fold fold, cvd_partial all, int64_t terms)
{
    return fold == CVD_FOLD_MEAN     ? all.value / (float)terms
           : fold == CVD_FOLD_L2     ? sqrtf(all.value)
           : fold == CVD_FOLD_ARGMAX ? (float)all.index
                                     : all.value;
}

/* A resample's fold is a sum or a maximum. */
CVD_EVERYWHERE float cvd_tap_take(cvd_fold fold, float so_far, float x, float coefficient)
{
    return fold == CVD_FOLD_MAX ? cvd_larger(so_far, x * coefficient) : so_far + x * coefficient;
}
