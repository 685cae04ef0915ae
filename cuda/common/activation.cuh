/* activation.cuh: an epilogue's activation, applied to a thread's accumulators. */
#pragma once

#include "common/element.cuh"

extern "C" {
#include "common/epilogue.h"
}

template <cvd_fast_kind KIND, bool PRECISE>
CVD_DEVICE void cvd_apply_activation_as(const cvd_fast_activation &activation, float *values,
                                        int count)
{
#pragma unroll
    for (int i = 0; i < count; i++)
        values[i] = cvd_fast_value(KIND, &activation, values[i], PRECISE);
}

/* Works in place on COUNT registers. PRECISE is for fp32, which cannot use tanh.approx. */
template <int COUNT, bool PRECISE = false>
CVD_DEVICE void cvd_apply_activation(const cvd_fast_activation &activation, float *values)
{
    if (activation.kind == CVD_FAST_NONE)
        return;
    if (activation.kind == CVD_FAST_SWISH)
        cvd_apply_activation_as<CVD_FAST_SWISH, PRECISE>(activation, values, COUNT);
    else if (activation.kind == CVD_FAST_GELU)
        cvd_apply_activation_as<CVD_FAST_GELU, PRECISE>(activation, values, COUNT);
    else
        cvd_apply_activation_as<CVD_FAST_HARD, PRECISE>(activation, values, COUNT);
}
