/* The plain kernel of LSTM, GRU and RNN, which reads all its weights from memory at each step. */
#include "runtime/algorithms.h"
#include "runtime/launch.cuh"

extern "C" {
#include "backend/recurrence/plain.h"
}

namespace
{

using plain_call = cvd_kernel_call<cvd_recurrence>;

/* Threads  a block for each sequence in each direction, and a thread for each row of weights. */
__global__
__launch_bounds__(CVD_MOST_LANES) void cvd_recurrent(const __grid_constant__ cvd_recurrence r)
{
    cvd_await_inputs();
    for (int64_t line = blockIdx.x; line < r.sequences * cvd_cell_directions(&r.cell);
         line += gridDim.x)
        cvd_plain_recurrence_line(&r, cvd_team{int(threadIdx.x), int(blockDim.x), nullptr, nullptr},
                                  line);
}

size_t configs(const cvd_step *step, const cvd_device *device, cvd_config *out)
{
    const double step_s = 3e-6, block_bytes_per_s = 60e9;
    const cvd_cell *cell = &step->nodes[0].operation.recurrent;
    const double waves = cvd_gpu_busiest_blocks(
        cvd_cuda_gpu(device), cvd_recurrence_sequences(step) * cvd_cell_directions(cell));
    const double bytes = double(cvd_cell_matrices_at(cell, 1) * sizeof(float));
    const size_t count = cvd_plain_config(step, device, out);
    out[0].workspace_bytes = cvd_plain_recurrence_workspace_bytes(step);
    out[0].estimate_s += waves * cell->steps * (step_s + bytes / block_bytes_per_s);
    return count;
}

cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                const cvd_binding *binding, cvd_error *err)
{
    cvd_recurrence r;
    CVD_TRY(cvd_plain_recurrence_bind(&r, step, config, binding, err));
    const int64_t lines = r.sequences * cvd_cell_directions(&r.cell);
    const int64_t threads = cvd_round_up(r.cell.gates * r.cell.hidden, CVD_WARP);
    *static_cast<plain_call *>(state) = {r, cvd_recurrent, unsigned(cvd_min(lines, 1 << 20)),
                                         unsigned(cvd_min(threads, CVD_MOST_LANES))};
    return CVD_OK;
}

} // namespace

const cvd_algorithm cvd_cuda_recurrent = {
    .name = "recurrent",
    .revision = 1,
    .ops = 1U << CVD_OP_RECURRENT,
    .is_baseline = true,
    .configs = configs,
    .state_bytes = sizeof(plain_call),
    .bind = bind,
    .run = plain_call::run,
};
