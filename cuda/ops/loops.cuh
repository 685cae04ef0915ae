/* loops.cuh: what the kernels of the general operations share. Their arguments are indexed at run
 * time, so they are __grid_constant__, which spares each thread a copy of its own. */
#pragma once

#include "common/element.cuh"
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"

extern "C" {
#include "backend/formulas.h"
}

using cvd_loop_call = cvd_call<cvd_loop_args>;
using cvd_loop_kernel = void (*)(cvd_loop_args);

/* Binds the kernel whose threads each move 16 bytes if the sweep allows, and else the other. */
inline cvd_status cvd_loop_call_bind(void *state, cvd_loop_kernel packed, cvd_loop_kernel single,
                                     const cvd_step *step, const cvd_binding *binding,
                                     cvd_error *err)
{
    const int width = int(16 / cvd_dtype_bytes(cvd_precision_storage(step->precision)));
    cvd_loop_args args;
    CVD_TRY(cvd_loop_args_bind(&args, step, nullptr, binding, err));
    const bool packs = cvd_loops_vectorise(&args, width);
    *static_cast<cvd_loop_call *>(state) = {
        args, packs ? packed : single,
        cvd_blocks_for(args.coalesced.outer.items / (packs ? width : 1))};
    return CVD_OK;
}

template <class T>
__device__ __forceinline__ float cvd_operand(const cvd_loop_args &a, int operand, int64_t offset)
{
    if (a.in_weights[operand])
        return static_cast<const float *>(a.d_operands[operand])[offset];
    return float(static_cast<const T *>(a.d_operands[operand])[offset]);
}

/* N items of the fastest outer loop. */
template <class T, int N>
__device__ __forceinline__ void cvd_load_operand(float (&to)[N], const cvd_loop_args &a,
                                                 int operand, int64_t offset)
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
