/* algorithms.h: the GPU's algorithms, and the pieces that the simple ones share. */
#pragma once

#include "runtime/runtime.h"

extern "C" {
#include "backend/cooperative/table.h"
#include "backend/portable/table.h"
#include "runtime/table.h"
}

#define CVD_DECLARE_ALGORITHM(name, ...) extern const cvd_algorithm cvd_cuda_##name;
CVD_CUDA_ALGORITHMS(CVD_DECLARE_ALGORITHM, CVD_DECLARE_ALGORITHM)
CVD_PORTABLE_KERNELS(CVD_DECLARE_ALGORITHM)
CVD_COOPERATIVE_KERNELS(CVD_DECLARE_ALGORITHM)

/* Tilings are plain C and take a cvd_gpu. These two adapt their functions to cvd_algorithm. */
template <auto REFUSAL>
const char *cvd_refusal_on_gpu(const cvd_step *step, const cvd_device *device)
{
    return REFUSAL(step, cvd_cuda_gpu(device));
}

template <auto CONFIGS>
size_t cvd_configs_on_gpu(const cvd_step *step, const cvd_device *device, cvd_config *out)
{
    return CONFIGS(step, cvd_cuda_gpu(device), out);
}

/* The default refusal, for an algorithm that takes any one layer of its operations. */
inline const char *cvd_refuse_fused(const cvd_step *step, const cvd_device *)
{
    return step->node_count == 1 ? nullptr : "runs one layer at a time";
}

/* The default configs: just one, whose time is bound by memory. */
inline size_t cvd_plain_config(const cvd_step *step, const cvd_device *, cvd_config *out)
{
    out[0] = {.text = "plain", .estimate_s = cvd_gpu_streaming_s(cvd_step_bytes(step))};
    return 1;
}

/* Likewise for a convolution with a thread per output. */
inline size_t cvd_direct_config(const cvd_step *step, const cvd_device *device, cvd_config *out)
{
    /* However few the outputs, each thread walks its whole sum, one load after another. */
    const double flops_per_s = 3e12, term_s = 0.05e-6;
    const cvd_filter filter = cvd_node_filter(step, &step->nodes[0]);
    const double chain_s = term_s * filter.c * filter.r * filter.s;
    const size_t count = cvd_plain_config(step, device, out);
    out[0].estimate_s += fmax(cvd_step_flops(step) / flops_per_s, chain_s);
    return count;
}
