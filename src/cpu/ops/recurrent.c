/* The plain kernel of LSTM, GRU and RNN, with a thread for each sequence in each direction. */
#include "backend/recurrence/plain.h"
#include "cpu/layer.h"

static void walk_lines(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    for (int64_t line = first; line < end; line++)
        cvd_plain_recurrence_line(context, (cvd_team){.lanes = 1}, line);
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const cvd_recurrence *r = state;
    cvd_cpu_loop(stream, r->sequences * cvd_cell_directions(&r->cell),
                 r->cell.steps * cvd_cell_matrices_at(&r->cell, 1), walk_lines, r);
    return CVD_OK;
}

/* Its weights are laid out for a GPU, so racing it on a large layer would take seconds. */
static const char *refusal(const cvd_step *step, const cvd_device *device)
{
    const double most_flops = 2e7;
    return cvd_step_flops(step) > most_flops ? "too slow to race on a layer of this size"
                                             : cvd_cpu_layer_refusal(step, device);
}

static size_t configs(const cvd_step *step, const cvd_device *device, cvd_config *out)
{
    const double scalar_flops_per_s = 1e9;
    const size_t count = cvd_cpu_layer_configs(step, device, out);
    out[0].workspace_bytes = cvd_plain_recurrence_workspace_bytes(step);
    out[0].estimate_s += cvd_step_flops(step) / scalar_flops_per_s;
    return count;
}

const cvd_algorithm cvd_cpu_recurrent = {
    .name = "recurrent",
    .revision = 1,
    .ops = 1U << CVD_OP_RECURRENT,
    .is_baseline = true,
    .refusal = refusal,
    .configs = configs,
    .state_bytes = sizeof(cvd_recurrence),
    .bind = cvd_plain_recurrence_bind,
    .run = run,
};
