/* gemm.cuh: launching a portable implicit GEMM, as a layer or as one stage of another algorithm. */
#pragma once

#include "common/relu_epilogue.cuh"
#include "runtime/launch.cuh"

extern "C" {
#include "conv/gemm/tiling.h"
}

struct cvd_gemm_args {
    const void *d_x, *d_weights;
    cvd_dtype x_type;
    cvd_relu_epilogue epilogue; /* with split-K, it only stores to the workspace */
    cvd_gemm_tiling tiling;
};

struct cvd_split_k_args {
    const float *d_partials;
    cvd_relu_epilogue epilogue;
    int split, pixels, filters, pitch;
};

struct cvd_gemm_launch {
    cvd_kernel_call<cvd_gemm_args> gemm;
    cvd_kernel_call<cvd_split_k_args> sum; /* only with split-K */
};

using cvd_gemm_kernel = void (*)(cvd_gemm_args);
cvd_gemm_kernel cvd_fma_kernel(int tile, bool deep);
cvd_gemm_kernel cvd_mma_kernel(int tile, cvd_precision precision, bool deep);

/* args.epilogue is that of the final output. d_workspace holds args.tiling.workspace_bytes. */
cvd_status cvd_gemm_prepare(cvd_gemm_launch *out, const cvd_gemm_args &args, void *d_workspace,
                            const cvd_device *device, cvd_error *err);

/* As cvd_algorithm.run, for a cvd_gemm_launch. */
cvd_status cvd_gemm_run(const void *launch, cvd_stream *stream, cvd_error *err);
