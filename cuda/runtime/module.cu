/* The module's one exported function, and the list of its algorithms. */
#include "runtime/algorithms.h"

template <const cvd_algorithm &ALGORITHM>
static const cvd_algorithm *completed(cvd_pattern *pattern)
{
    static cvd_algorithm copy = ALGORITHM;
    copy.offer = pattern;
    copy.refusal = copy.refusal ? copy.refusal : cvd_refuse_fused;
    copy.configs = copy.configs ? copy.configs : cvd_plain_config;
    return &copy;
}

#define ROW(name, pattern) completed<cvd_cuda_##name>(pattern),
#if CVD_CUDA_HOPPER
#define HOPPER_ROW ROW
#else
#define HOPPER_ROW(name, pattern)
#endif
#define PORTABLE_ROW(name, ...) ROW(name, cvd_offer_nothing)
static const cvd_algorithm *const algorithms[] = {CVD_CUDA_ALGORITHMS(
    ROW, HOPPER_ROW) CVD_PORTABLE_KERNELS(PORTABLE_ROW) CVD_COOPERATIVE_KERNELS(PORTABLE_ROW)};

const cvd_backend cvd_cuda_backend = {
    .abi = CVD_BACKEND_ABI,
    .algorithms = algorithms,
    .algorithm_count = CVD_COUNT(algorithms),
    .stages_rows = true,
    .open = cvd_cuda_open,
    .close = cvd_cuda_close,
    .alloc = cvd_cuda_alloc,
    .release = cvd_cuda_release,
    .upload = cvd_cuda_copy,
    .download = cvd_cuda_copy,
    .fill = cvd_cuda_fill,
    .stream_create = cvd_cuda_stream_create,
    .stream_destroy = cvd_cuda_stream_destroy,
    .program_create = cvd_cuda_program_create,
    .program_destroy = cvd_cuda_program_destroy,
    .program_time = cvd_cuda_program_time,
    .ingest = cvd_cuda_ingest,
    .program_run = cvd_cuda_program_run,
    .egress = cvd_cuda_egress,
    .wait = cvd_cuda_wait,
    .read_gauges = cvd_cuda_read_gauges,
    .open_shared = cvd_cuda_open_shared,
    .close_shared = cvd_cuda_close_shared,
};

extern "C" __attribute__((visibility("default"))) const cvd_backend *cvd_module_backend()
{
    return &cvd_cuda_backend;
}
