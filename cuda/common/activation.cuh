/* activation.cuh: common/epilogue.h on a thread's sums. */
#pragma once

#include "common/element.cuh"

extern "C" {
#include "common/epilogue.h"
}

template <cvd_curve_kind KIND, bool PRECISE>
__device__ __forceinline__ void cvd_apply_activation_as(const cvd_curve &curve, float *values,
                                                        int count)
{
#pragma unroll
    for (int i = 0; i < count; i++)
        values[i] = cvd_curve_value(KIND, &curve, values[i], PRECISE);
}

/* Applies the curve to COUNT values in registers, in place. PRECISE is for fp32 arithmetic. */
template <int COUNT, bool PRECISE = false>
__device__ __forceinline__ void cvd_apply_activation(const cvd_curve &curve, float *values)
{
    if (curve.kind == CVD_CURVE_NONE)
        return;
    if (curve.kind == CVD_CURVE_SWISH)
        cvd_apply_activation_as<CVD_CURVE_SWISH, PRECISE>(curve, values, COUNT);
    else if (curve.kind == CVD_CURVE_GELU)
        cvd_apply_activation_as<CVD_CURVE_GELU, PRECISE>(curve, values, COUNT);
    else
        cvd_apply_activation_as<CVD_CURVE_HARD, PRECISE>(curve, values, COUNT);
}
