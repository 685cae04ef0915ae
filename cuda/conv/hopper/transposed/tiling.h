/* tiling.h: a convolution and the copy that interleaves its phases, as one Hopper GEMM. */
#pragma once

#include "conv/hopper/igemm/tiling.h"
#include "conv/hopper/transposed/phases.h"

typedef struct {
    cvd_step conv; /* the step without its copy, but with that one's ReLU */
    cvd_fused_gemm gemm;
    cvd_phases phases;
} cvd_transposed;

/* False if the step is not of that kind. */
bool cvd_step_transposed(const cvd_step *step, cvd_transposed *out);

const char *cvd_transposed_refusal(const cvd_step *step, const cvd_gpu *gpu);
/* These are configurations of the implicit GEMM for `conv`. */
size_t cvd_transposed_configs(const cvd_step *step, const cvd_gpu *gpu,
                              cvd_config out[CVD_MAX_CONFIGS]);
