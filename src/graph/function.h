/* function.h: the arithmetic of the general operations, and its definition in double precision. */
#pragma once

#include <stdbool.h>

/* Of one number x, or from CVD_FN_ADD on of two, x and y. Truth is 1 and falsehood 0. */
typedef enum {
    CVD_FN_COPY,
    CVD_FN_NEG,
    CVD_FN_ABS,
    CVD_FN_EXP,
    CVD_FN_LOG,
    CVD_FN_SQRT,
    CVD_FN_FLOOR,
    CVD_FN_CEIL,
    CVD_FN_ROUND, /* ties to even */
    CVD_FN_TRUNC,
    CVD_FN_SIN,
    CVD_FN_COS,
    CVD_FN_ERF,
    CVD_FN_TANH,
    CVD_FN_SIGMOID,
    CVD_FN_SOFTPLUS,
    CVD_FN_MISH,
    CVD_FN_SILU, /* x * sigmoid(alpha * x) */
    CVD_FN_GELU,
    CVD_FN_GELU_TANH,
    CVD_FN_HARD_SIGMOID, /* alpha * x + beta, clipped to [0, 1] */
    CVD_FN_HARD_SWISH,   /* x times that */
    CVD_FN_CLIP,         /* no less than alpha, and then no more than beta */
    CVD_FN_LEAKY_RELU,   /* alpha * x below 0 */
    CVD_FN_ELU,          /* alpha * (exp(x) - 1) below 0, and beta * x above */
    /* x as 8 bits would hold it, which is ONNX's QuantizeLinear and then DequantizeLinear. alpha is
     * the scale and beta the zero point. x / alpha is taken in fp32, saturates, and is rounded with
     * ties to even. */
    CVD_FN_QUANTISE_INT8,
    CVD_FN_QUANTISE_UINT8,
    CVD_FN_QUANTISE_FP8, /* E4M3, whose zero point is 0 */
    CVD_FN_ADD,
    CVD_FN_SUB,
    CVD_FN_MUL,
    CVD_FN_DIV,
    CVD_FN_POW,
    CVD_FN_MIN,
    CVD_FN_MAX,
    CVD_FN_PRELU, /* y * x below 0 */
    CVD_FN_EQUAL,
    CVD_FN_LESS,
    CVD_FN_MASK, /* x where y is true, and elsewhere 0 whatever x is */
    CVD_FN_COUNT
} cvd_function_kind;

typedef struct {
    cvd_function_kind kind;
    float alpha, beta; /* 0 unless the kind uses them */
} cvd_function;

/* How many numbers become one. */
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

/* Both are part of cache keys. */
const char *cvd_function_name(cvd_function_kind kind);
const char *cvd_fold_name(cvd_fold fold);

static inline bool cvd_function_is_binary(cvd_function_kind kind)
{
    return kind >= CVD_FN_ADD;
}

static inline bool cvd_function_quantises(cvd_function_kind kind)
{
    return kind >= CVD_FN_QUANTISE_INT8 && kind <= CVD_FN_QUANTISE_FP8;
}

/* The numbers that a quantising function's type holds, before the zero point and the scale. */
typedef struct {
    float least, most;
} cvd_quant_range;

cvd_quant_range cvd_function_range(cvd_function_kind kind);

double cvd_function_value(cvd_function function, double x, double y);
