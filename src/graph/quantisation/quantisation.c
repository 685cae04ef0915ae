#include "graph/quantisation/quantisation.h"

#include <float.h>
#include <math.h>

const char *cvd_quant_type_name(cvd_quant_type type)
{
    return type == CVD_QUANT_INT8 ? "int8" : "fp8";
}

cvd_function cvd_fake_quantiser(cvd_quantisation quantisation)
{
    const cvd_function_kind kind = quantisation.type == CVD_F8   ? CVD_FN_QUANTISE_FP8
                                   : quantisation.type == CVD_U8 ? CVD_FN_QUANTISE_UINT8
                                                                 : CVD_FN_QUANTISE_INT8;
    return (cvd_function){kind, quantisation.scale, 0};
}

cvd_quantisation cvd_quantisation_of(cvd_function function)
{
    if (!cvd_function_quantises(function.kind))
        return (cvd_quantisation){0};
    if (function.kind == CVD_FN_QUANTISE_FP8)
        return (cvd_quantisation){CVD_F8, function.alpha};
    const float least = cvd_function_range(function.kind).least - function.beta;
    if (least != 0 && least != -128)
        return (cvd_quantisation){0};
    return (cvd_quantisation){least == 0 ? CVD_U8 : CVD_I8, function.alpha};
}

static bool are_quantised(const float *weights, size_t count, cvd_quantisation quantisation)
{
    const float slack = 1e-5F; /* for the few fp32 roundings that a weight has been through */
    const cvd_function quantiser = cvd_fake_quantiser(quantisation);
    for (size_t i = 0; i < count; i++)
        if (!(fabs(cvd_function_value(quantiser, weights[i], 0) - weights[i]) <=
              slack * fabsf(weights[i])))
            return false;
    return true;
}

/* Tries each quantised value that the largest weight could have. In E4M3 only the three bits of the
 * fraction matter, since doubling a value gives another. */
float cvd_find_weight_scale(const float *weights, size_t count, cvd_dtype type)
{
    float largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = fmaxf(largest, fabsf(weights[i]));
    largest = largest > 0 ? largest : FLT_EPSILON;
    const bool whole = type != CVD_F8;
    for (int top = whole ? 128 : 448; top > (whole ? 0 : 224); top -= whole ? 1 : 16) {
        const float scale = largest / (float)top;
        if (isnormal(scale) && are_quantised(weights, count, (cvd_quantisation){type, scale}))
            return scale;
    }
    return 0;
}
