/* The module's one exported function, and the list of its algorithms. */
#include "runtime/algorithms.h"

static const cvd_algorithm *const algorithms[] = {
#if CVD_CUDA_HOPPER
    &cvd_cuda_hopper_chain,
    &cvd_cuda_hopper_igemm,
    &cvd_cuda_hopper_halo,
    &cvd_cuda_hopper_stem,
#endif
    &cvd_cuda_fma_igemm,
    &cvd_cuda_mma_igemm,
    &cvd_cuda_winograd,
    &cvd_cuda_fft,
    &cvd_cuda_tiled_direct,
    &cvd_cuda_im2col_gemm,
    &cvd_cuda_direct,
    &cvd_cuda_pool,
    &cvd_cuda_global_pool,
    &cvd_cuda_elementwise,
    &cvd_cuda_flatten,
    &cvd_cuda_softmax,
    &cvd_cuda_map,
    &cvd_cuda_reduce,
    &cvd_cuda_normalise,
    &cvd_cuda_resample,
    &cvd_cuda_concat,
    &cvd_cuda_depthwise,
    &cvd_cuda_banded,
    &cvd_cuda_grouped,
#if CVD_CUDA_HOPPER
    &cvd_cuda_squeeze_excite,
#endif
    &cvd_cuda_layer_norm,
    &cvd_cuda_max_pool,
    &cvd_cuda_separable,
    &cvd_cuda_quantised_direct,
    &cvd_cuda_requantise,
};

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
};

extern "C" __attribute__((visibility("default"))) const cvd_backend *cvd_module_backend()
{
    return &cvd_cuda_backend;
}
