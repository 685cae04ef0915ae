/* numerics.h: what an operator does to the range and the digits of its numbers. From this
 * passes/half_precision.h works out which tensors half precision cannot hold. */
#pragma once

#include "graph/operation.h"

typedef enum {
    CVD_MAKES_FEATURES, /* as a convolution does: it reads and writes half precision */
    CVD_MOVES,          /* each result is one of its inputs, or that with another sign */
    CVD_ADDS,           /* or does anything else that keeps the size of large numbers */
    CVD_ADDS_EPSILON,   /* or sets a lower bound, too small for fp16 */
    CVD_MULTIPLIES,
    CVD_DIVIDES,
    CVD_SQUARES, /* or takes a higher power */
    CVD_EXPONENTIATES,
    CVD_TAKES_ROOT, /* or a negative power */
    CVD_TAKES_LOGARITHM,
    CVD_SATURATES,
    CVD_NORMALISES,
    CVD_COMPARES, /* its results are truths or indices */
    CVD_ROUNDS,   /* or takes a remainder */
    CVD_NARROWS,  /* to a small integer type */
    CVD_OSCILLATES,
    CVD_SUMS,
    CVD_AVERAGES,
    CVD_TAKES_NORM,
    CVD_MULTIPLIES_MATRICES, /* which are both computed */
    CVD_EFFECT_COUNT
} cvd_effect;

/* An operator that says nothing gets all its float tensors in one type. */
typedef struct {
    cvd_effect effect;
    /* Takes the place of `effect` where that depends on the attributes or the weights. */
    cvd_effect (*effect_of)(const cvd_operation *operation, const float *weights);
    /* A bit for each input that holds boxes or places to sample. Its kernels must read those in
     * fp32, whatever type the other tensors have. */
    unsigned coordinate_inputs;
    /* If it is not 0, its nest's operands from this one on are masks, which are added before a
     * softmax. Its kernels can read those in fp32. */
    int first_mask;
    bool mixes_types; /* it has a kernel for any mixture of float types */
} cvd_numerics;

#define CVD_FP16_LARGEST 65504.0F
#define CVD_FP16_LEAST_NORMAL 0x1p-14F
