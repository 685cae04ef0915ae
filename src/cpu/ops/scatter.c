/* Runs the passes of backend/portable/indexing/scatter.h, one after the other. */
#include "backend/portable/indexing/scatter.h"
#include "cpu/layer.h"

enum { ITEM_WORK = 16 };

static size_t configs(const cvd_step *step, const cvd_device *device, cvd_config *out)
{
    const size_t count = cvd_cpu_layer_configs(step, device, out);
    out[0].workspace_bytes = cvd_scatter_workspace_bytes(step);
    return count;
}

static void run_items(const void *args, int64_t first, int64_t end, int slot)
{
    (void)slot;
    for (int64_t item = first; item < end; item++)
        cvd_scatter_item(args, item);
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    cvd_scatter_args a = *(const cvd_scatter_args *)state;
    for (a.pass = 0; a.pass < CVD_SCATTER_PASSES; a.pass++)
        if (a.items[a.pass] > 0)
            cvd_cpu_loop(stream, a.items[a.pass], ITEM_WORK, run_items, &a);
    return CVD_OK;
}

const cvd_algorithm cvd_cpu_scatter = {
    .name = "scatter",
    .revision = 1,
    .ops = 1U << CVD_OP_SCATTER,
    .takes = CVD_TAKES_UNQUANTISED,
    .is_baseline = true,
    .refusal = cvd_cpu_layer_refusal,
    .configs = configs,
    .state_bytes = sizeof(cvd_scatter_args),
    .bind = cvd_scatter_bind,
    .run = run,
};
