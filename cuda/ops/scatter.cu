/* Runs the passes of backend/portable/indexing/scatter.h, as a launch each. */
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"

extern "C" {
#include "backend/portable/indexing/scatter.h"
}

namespace
{

/* Threads  one per item of the pass. */
__global__ void cvd_scatter_one_pass(const __grid_constant__ cvd_scatter_args a)
{
    cvd_await_inputs();
    CVD_FOR_EACH (item, a.items[a.pass])
        cvd_scatter_item(&a, item);
}

size_t configs(const cvd_step *step, const cvd_device *device, cvd_config *out)
{
    const size_t count = cvd_plain_config(step, device, out);
    out[0].workspace_bytes = cvd_scatter_workspace_bytes(step);
    out[0].estimate_s *= CVD_SCATTER_PASSES;
    return count;
}

cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    cvd_kernel_call<cvd_scatter_args> call = {*static_cast<const cvd_scatter_args *>(state),
                                              cvd_scatter_one_pass, 0};
    for (int pass = 0; pass < CVD_SCATTER_PASSES; pass++) {
        call.args.pass = cvd_scatter_pass(pass);
        call.grid = cvd_blocks_for(call.args.items[pass]);
        if (call.grid > 0)
            CVD_TRY(call.enqueue(stream, err));
    }
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_scatter = {
    .name = "scatter",
    .revision = 1,
    .ops = 1U << CVD_OP_SCATTER,
    .takes = CVD_TAKES_UNQUANTISED,
    .is_baseline = true,
    .configs = configs,
    .state_bytes = sizeof(cvd_scatter_args),
    .bind = cvd_scatter_bind,
    .run = run,
};
