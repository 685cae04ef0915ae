#include "graph/quantisation/quantisation.h"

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
