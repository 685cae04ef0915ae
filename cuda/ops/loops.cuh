/* loops.cuh: what the kernels of the general operations share. Their arguments are indexed at run
 * time, so they are __grid_constant__, which spares each thread a copy of its own. */
#pragma once

#include "common/element.cuh"
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"

extern "C" {
#include "backend/formulas.h"
}

template <class T>
CVD_DEVICE float cvd_operand(const cvd_loop_args &a, int operand, int64_t offset)
{
    if (a.in_weights[operand])
        return static_cast<const float *>(a.d_operands[operand])[offset];
    return float(static_cast<const T *>(a.d_operands[operand])[offset]);
}

/* N items of the fastest outer loop. */
template <class T, int N>
CVD_DEVICE void cvd_load_operand(float (&to)[N], const cvd_loop_args &a, int operand,
                                 int64_t offset)
{
    const int64_t stride = a.coalesced.outer.strides[0][operand];
    if (!a.in_weights[operand] && stride == 1) {
        cvd_load<T>(to, a.d_operands[operand], offset);
        return;
    }
#pragma unroll
    for (int i = 0; i < N; i++)
        to[i] = cvd_operand<T>(a, operand, offset + i * stride);
}
