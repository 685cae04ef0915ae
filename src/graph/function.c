#include "graph/function.h"

#include <math.h>

const char *cvd_function_name(cvd_function_kind kind)
{
    static const char *const names[CVD_FN_COUNT] = {
        [CVD_FN_COPY] = "copy",
        [CVD_FN_NEG] = "neg",
        [CVD_FN_ABS] = "abs",
        [CVD_FN_EXP] = "exp",
        [CVD_FN_LOG] = "log",
        [CVD_FN_SQRT] = "sqrt",
        [CVD_FN_FLOOR] = "floor",
        [CVD_FN_CEIL] = "ceil",
        [CVD_FN_ROUND] = "round",
        [CVD_FN_TRUNC] = "trunc",
        [CVD_FN_SIN] = "sin",
        [CVD_FN_COS] = "cos",
        [CVD_FN_ERF] = "erf",
        [CVD_FN_TANH] = "tanh",
        [CVD_FN_SIGMOID] = "sigmoid",
        [CVD_FN_SOFTPLUS] = "softplus",
        [CVD_FN_MISH] = "mish",
        [CVD_FN_SILU] = "silu",
        [CVD_FN_GELU] = "gelu",
        [CVD_FN_GELU_TANH] = "gelu_tanh",
        [CVD_FN_HARD_SIGMOID] = "hard_sigmoid",
        [CVD_FN_HARD_SWISH] = "hard_swish",
        [CVD_FN_CLIP] = "clip",
        [CVD_FN_LEAKY_RELU] = "leaky_relu",
        [CVD_FN_ELU] = "elu",
        [CVD_FN_QUANTISE_INT8] = "quantise_int8",
        [CVD_FN_QUANTISE_UINT8] = "quantise_uint8",
        [CVD_FN_QUANTISE_FP8] = "quantise_fp8",
        [CVD_FN_ADD] = "add",
        [CVD_FN_SUB] = "sub",
        [CVD_FN_MUL] = "mul",
        [CVD_FN_DIV] = "div",
        [CVD_FN_POW] = "pow",
        [CVD_FN_MIN] = "min",
        [CVD_FN_MAX] = "max",
        [CVD_FN_PRELU] = "prelu",
        [CVD_FN_EQUAL] = "equal",
        [CVD_FN_LESS] = "less",
        [CVD_FN_MASK] = "mask",
    };
    return names[kind];
}

const char *cvd_fold_name(cvd_fold fold)
{
    static const char *const names[CVD_FOLD_COUNT] = {
        [CVD_FOLD_SUM] = "sum",         [CVD_FOLD_MEAN] = "mean", [CVD_FOLD_L2] = "l2",
        [CVD_FOLD_PRODUCT] = "product", [CVD_FOLD_MAX] = "max",   [CVD_FOLD_MIN] = "min",
        [CVD_FOLD_ARGMAX] = "argmax",
    };
    return names[fold];
}

static double larger(double x, double y)
{
    return isnan(x) || isnan(y) ? NAN : fmax(x, y);
}

static double smaller(double x, double y)
{
    return -larger(-x, -y);
}

static double softplus(double x)
{
    return larger(x, 0) + log1p(exp(-fabs(x)));
}

cvd_quant_range cvd_function_range(cvd_function_kind kind)
{
    return kind == CVD_FN_QUANTISE_INT8    ? (cvd_quant_range){-128, 127}
           : kind == CVD_FN_QUANTISE_UINT8 ? (cvd_quant_range){0, 255}
                                           : (cvd_quant_range){-448, 448};
}

/* The quotient is a float, since a more exact one may lie on the other side of a tie. */
static double quantised(cvd_function function, double x)
{
    const cvd_quant_range quants = cvd_function_range(function.kind);
    const double steps = smaller(larger((float)x / function.alpha, quants.least - function.beta),
                                 quants.most - function.beta);
    if (function.kind != CVD_FN_QUANTISE_FP8)
        return rint(steps) * function.alpha;
    const double gap = fabs(steps) >= 0x1p-6 ? ldexp(1, ilogb(steps) - 3) : 0x1p-9;
    return rint(steps / gap) * gap * function.alpha;
}

double cvd_function_value(cvd_function function, double x, double y)
{
    static double (*const from_libm[CVD_FN_COUNT])(double) = {
        [CVD_FN_ABS] = fabs,    [CVD_FN_EXP] = exp,   [CVD_FN_LOG] = log,    [CVD_FN_SQRT] = sqrt,
        [CVD_FN_FLOOR] = floor, [CVD_FN_CEIL] = ceil, [CVD_FN_ROUND] = rint, [CVD_FN_TRUNC] = trunc,
        [CVD_FN_SIN] = sin,     [CVD_FN_COS] = cos,   [CVD_FN_ERF] = erf,    [CVD_FN_TANH] = tanh,
    };
    const double alpha = function.alpha, beta = function.beta;
    switch (function.kind) {
    case CVD_FN_COPY:
        return x;
    case CVD_FN_NEG:
        return -x;
    case CVD_FN_SIGMOID:
        return 1 / (1 + exp(-x));
    case CVD_FN_SOFTPLUS:
        return softplus(x);
    case CVD_FN_MISH:
        return x * tanh(softplus(x));
    case CVD_FN_SILU:
        return x / (1 + exp(-alpha * x));
    case CVD_FN_GELU:
        return x / 2 * erfc(-x / M_SQRT2);
    case CVD_FN_GELU_TANH:
        return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case CVD_FN_HARD_SIGMOID:
        return smaller(larger(alpha * x + beta, 0), 1);
    case CVD_FN_HARD_SWISH:
        return x * smaller(larger(alpha * x + beta, 0), 1);
    case CVD_FN_CLIP:
        return smaller(larger(x, alpha), beta);
    case CVD_FN_LEAKY_RELU:
        return x < 0 ? alpha * x : x;
    case CVD_FN_ELU:
        return x < 0 ? alpha * expm1(x) : beta * x;
    case CVD_FN_QUANTISE_INT8:
    case CVD_FN_QUANTISE_UINT8:
    case CVD_FN_QUANTISE_FP8:
        return quantised(function, x);
    case CVD_FN_ADD:
        return x + y;
    case CVD_FN_SUB:
        return x - y;
    case CVD_FN_MUL:
        return x * y;
    case CVD_FN_DIV:
        return x / y;
    case CVD_FN_POW:
        return pow(x, y);
    case CVD_FN_MIN:
        return smaller(x, y);
    case CVD_FN_MAX:
        return larger(x, y);
    case CVD_FN_PRELU:
        return x < 0 ? y * x : x;
    case CVD_FN_EQUAL:
        return x == y;
    case CVD_FN_LESS:
        return x < y;
    case CVD_FN_MASK:
        return y != 0 ? x : 0;
    default:
        return from_libm[function.kind](x);
    }
}
