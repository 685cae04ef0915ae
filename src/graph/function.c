#include "graph/function.h"

#include "base/half.h"

#include <math.h>

const char *cvd_function_name(cvd_function_kind kind)
{
#define NAME(kind, name, value) name,
    static const char *const names[] = {CVD_FUNCTIONS(NAME)};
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

static double clip(double x, double least, double most)
{
    return smaller(larger(x, least), most);
}

/* The remainder with the sign of the divisor. */
static double modulo(double x, double y)
{
    const double rest = fmod(x, y);
    return rest == 0 ? copysign(0, y) : (rest < 0) != (y < 0) ? rest + y : rest;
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

/* The division is in fp32, as in ONNX: a more exact quotient may lie on the other side of a tie. */
static double fake_quantise(cvd_function function, double x)
{
    const cvd_quant_range range = cvd_function_range(function.kind);
    const double steps =
        clip((float)x / function.alpha, range.least - function.beta, range.most - function.beta);
    if (function.kind != CVD_FN_QUANTISE_FP8)
        return rint(steps) * function.alpha;
    const double gap = fabs(steps) >= 0x1p-6 ? ldexp(1, ilogb(steps) - 3) : 0x1p-9;
    return rint(steps / gap) * gap * function.alpha;
}

double cvd_function_value(cvd_function function, double x, double y)
{
    const double alpha = function.alpha, beta = function.beta;
#define VALUE(kind, name, value)                                                                   \
    case kind:                                                                                     \
        return (value);
    switch (function.kind) {
        CVD_FUNCTIONS(VALUE) /* NOLINT(bugprone-branch-clone): the quantisers share one formula */
    default:
        return NAN;
    }
}
