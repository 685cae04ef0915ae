/* function.h: the elementwise functions that a map applies, and the folds that a reduction uses. */
#pragma once

#include "base/everywhere.h"

#include <stdbool.h>

/* X(kind, name, value) defines each function in double precision, from its operand x and its
 * parameters alpha and beta. Those from CVD_FN_ADD on have a second operand, y. A new function also
 * needs its fp32 formula in backend/formulas.h.
 *
 * A quantiser is ONNX's QuantizeLinear followed by DequantizeLinear, with alpha as the scale and
 * beta as the zero point, which is 0 for fp8 (E4M3). It saturates, and rounds ties to even.
 * `wrap` truncates, and brings the result into the beta integers from alpha on, as a cast does.
 * `mask` fills with -0, because adding that changes no number, not even -0. */
#define CVD_FUNCTIONS(X)                                                                           \
    X(CVD_FN_COPY, "copy", x)                                                                      \
    X(CVD_FN_NEG, "neg", -x)                                                                       \
    X(CVD_FN_ABS, "abs", fabs(x))                                                                  \
    X(CVD_FN_EXP, "exp", exp(x))                                                                   \
    X(CVD_FN_LOG, "log", log(x))                                                                   \
    X(CVD_FN_SQRT, "sqrt", sqrt(x))                                                                \
    X(CVD_FN_FLOOR, "floor", floor(x))                                                             \
    X(CVD_FN_CEIL, "ceil", ceil(x))                                                                \
    X(CVD_FN_ROUND, "round", rint(x))                                                              \
    X(CVD_FN_TRUNC, "trunc", trunc(x))                                                             \
    X(CVD_FN_SIN, "sin", sin(x))                                                                   \
    X(CVD_FN_COS, "cos", cos(x))                                                                   \
    X(CVD_FN_ERF, "erf", erf(x))                                                                   \
    X(CVD_FN_TANH, "tanh", tanh(x))                                                                \
    X(CVD_FN_SIGMOID, "sigmoid", 1 / (1 + exp(-x)))                                                \
    X(CVD_FN_SOFTPLUS, "softplus", softplus(x))                                                    \
    X(CVD_FN_MISH, "mish", (x * tanh(softplus(x))))                                                \
    X(CVD_FN_SILU, "silu", x / (1 + exp(-alpha * x)))                                              \
    X(CVD_FN_GELU, "gelu", x / 2 * erfc(-x / M_SQRT2))                                             \
    X(CVD_FN_GELU_TANH, "gelu_tanh",                                                               \
      x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))))                             \
    X(CVD_FN_HARD_SIGMOID, "hard_sigmoid", clip(beta + alpha * x, 0, 1))                           \
    X(CVD_FN_HARD_SWISH, "hard_swish", clip(beta + alpha * x, 0, 1) * x)                           \
    X(CVD_FN_CLIP, "clip", clip(x, alpha, beta))                                                   \
    X(CVD_FN_LEAKY_RELU, "leaky_relu", x < 0 ? alpha * x : x)                                      \
    X(CVD_FN_ELU, "elu", x < 0 ? alpha * expm1(x) : beta * x)                                      \
    X(CVD_FN_SIGN, "sign", x > 0 ? 1 : x < 0 ? -1 : x)                                             \
    X(CVD_FN_ATAN, "atan", atan(x))                                                                \
    X(CVD_FN_SOFTSIGN, "softsign", x / (1 + fabs(x)))                                              \
    X(CVD_FN_THRESHOLDED_RELU, "thresholded_relu", x <= alpha ? 0 : x)                             \
    X(CVD_FN_SCALED_TANH, "scaled_tanh", (alpha * tanh(beta * x)))                                 \
    X(CVD_FN_AFFINE, "affine", beta + alpha * x)                                                   \
    X(CVD_FN_TAN, "tan", tan(x))                                                                   \
    X(CVD_FN_ASIN, "asin", asin(x))                                                                \
    X(CVD_FN_ACOS, "acos", acos(x))                                                                \
    X(CVD_FN_SINH, "sinh", sinh(x))                                                                \
    X(CVD_FN_COSH, "cosh", cosh(x))                                                                \
    X(CVD_FN_ASINH, "asinh", asinh(x))                                                             \
    X(CVD_FN_ACOSH, "acosh", acosh(x))                                                             \
    X(CVD_FN_ATANH, "atanh", atanh(x))                                                             \
    X(CVD_FN_ROUND_FP16, "round_fp16", cvd_half_to_float(cvd_half_from_float((float)x)))           \
    X(CVD_FN_ROUND_BF16, "round_bf16", cvd_bfloat_to_float(cvd_bfloat_from_float((float)x)))       \
    X(CVD_FN_WRAP, "wrap", trunc(x) - beta * floor((trunc(x) - alpha) / beta))                     \
    X(CVD_FN_QUANTISE_INT8, "quantise_int8", fake_quantise(function, x))                           \
    X(CVD_FN_QUANTISE_UINT8, "quantise_uint8", fake_quantise(function, x))                         \
    X(CVD_FN_QUANTISE_FP8, "quantise_fp8", fake_quantise(function, x))                             \
    X(CVD_FN_ADD, "add", x + y)                                                                    \
    X(CVD_FN_SUB, "sub", x - y)                                                                    \
    X(CVD_FN_MUL, "mul", (x * y))                                                                  \
    X(CVD_FN_DIV, "div", x / y)                                                                    \
    X(CVD_FN_POW, "pow", pow(x, y))                                                                \
    X(CVD_FN_MIN, "min", smaller(x, y))                                                            \
    X(CVD_FN_MAX, "max", larger(x, y))                                                             \
    X(CVD_FN_PRELU, "prelu", x < 0 ? y * x : x)                                                    \
    X(CVD_FN_EQUAL, "equal", x == y)                                                               \
    X(CVD_FN_LESS, "less", x < y)                                                                  \
    X(CVD_FN_FMOD, "fmod", fmod(x, y))                                                             \
    X(CVD_FN_MOD, "mod", modulo(x, y))                                                             \
    X(CVD_FN_MASK, "mask", y != 0 ? x : -0.0)

#define CVD_FN_ENUMERATOR(kind, name, value) kind,
typedef enum { CVD_FUNCTIONS(CVD_FN_ENUMERATOR) CVD_FN_COUNT } cvd_function_kind;

typedef struct {
    cvd_function_kind kind;
    float alpha, beta; /* 0 unless the kind uses them */
} cvd_function;

/* How a reduction combines its terms into one number. */
typedef enum {
    CVD_FOLD_SUM,
    CVD_FOLD_MEAN,
    CVD_FOLD_L2,
    CVD_FOLD_PRODUCT,
    CVD_FOLD_MAX,
    CVD_FOLD_MIN,
    CVD_FOLD_ARGMAX, /* the index of the first of the largest */
    CVD_FOLD_COUNT
} cvd_fold;

/* These names are stored in cache keys and layer lists, so they never change. */
const char *cvd_function_name(cvd_function_kind kind);
const char *cvd_fold_name(cvd_fold fold);

static inline bool cvd_function_is_binary(cvd_function_kind kind)
{
    return kind >= CVD_FN_ADD;
}

/* The usual activations, which are continuous and defined everywhere. */
CVD_EVERYWHERE bool cvd_function_is_activation(cvd_function_kind kind)
{
    return kind >= CVD_FN_ERF && kind <= CVD_FN_ELU;
}

static inline bool cvd_function_quantises(cvd_function_kind kind)
{
    return kind >= CVD_FN_QUANTISE_INT8 && kind <= CVD_FN_QUANTISE_FP8;
}

/* The range of a quantiser's type, before the zero point and the scale are applied. */
typedef struct {
    float least, most;
} cvd_quant_range;

cvd_quant_range cvd_function_range(cvd_function_kind kind);

double cvd_function_value(cvd_function function, double x, double y);
