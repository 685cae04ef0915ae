#include "ops/recurrent/persistent_tiling.h"

#include "backend/recurrence/recurrence.h"
#include "base/arith.h"

enum { UNITS, ROWS };
enum { UNITS_PER_WARP = 32 / CVD_UNIT_LANES };

static int depth_for(int hidden)
{
    int depth = 8;
    while (depth * CVD_UNIT_LANES < hidden)
        depth *= 2;
    return depth;
}

static int most_blocks(const cvd_gpu *gpu)
{
    return cvd_gpu_is_hopper(gpu) && gpu->multiprocessors >= CVD_MOST_CLUSTER ? CVD_MOST_CLUSTER
                                                                              : 1;
}

static bool has_usual_functions(const cvd_cell *cell)
{
    const cvd_function *f = cell->functions;
    if (cell->gates == CVD_RNN_GATES)
        return f[0].kind == CVD_FN_TANH;
    return f[0].kind == CVD_FN_SIGMOID && f[1].kind == CVD_FN_TANH &&
           (cell->gates == CVD_GRU_GATES || f[2].kind == CVD_FN_TANH);
}

const char *cvd_persistent_refusal(const cvd_step *step, const cvd_gpu *gpu)
{
    const cvd_cell *cell = &step->nodes[0].operation.recurrent;
    if (step->node_count > 1)
        return "runs one layer at a time";
    if (!has_usual_functions(cell) || cell->peepholes || cell->input_forget)
        return "needs sigmoid and tanh, without peepholes or a coupled forget gate";
    if (cvd_cell_resets_first(cell))
        return "needs a GRU with linear_before_reset";
    if (cvd_recurrence_sequences(step) > INT32_MAX / (2 * CVD_MOST_CLUSTER))
        return "has too many sequences for one grid";
    const int depth = depth_for(cell->hidden);
    return depth > CVD_MOST_DEPTH || cell->hidden > most_blocks(gpu) * CVD_MOST_UNITS(depth)
               ? "its weights do not fit the registers: up to 256 units on Hopper, and else 64"
               : NULL;
}

cvd_persistent_tiling cvd_persistent_tiling_of(const cvd_step *step, const cvd_config *config)
{
    const int hidden = step->nodes[0].operation.recurrent.hidden;
    const int units = config->numbers[UNITS], rows = config->numbers[ROWS];
    return (cvd_persistent_tiling){.depth = depth_for(hidden),
                                   .units = units,
                                   .blocks = (int)cvd_ceil_div(hidden, units),
                                   .rows = rows,
                                   .groups =
                                       (int)cvd_ceil_div(cvd_recurrence_sequences(step), rows)};
}

/* Clusters lie within a group of multiprocessors, which leaves about an eighth of those unused. */
static double estimate_s(const cvd_cell *cell, const cvd_persistent_tiling *t, const cvd_gpu *gpu)
{
    const double step_cycles = t->blocks > 1 ? 700 : 350, prologue_s = 4e-6;
    const double row_cycles = 60 + cell->gates * (t->depth + 8.0) * t->units * CVD_UNIT_LANES / 128;
    const int at_once =
        t->blocks > 1 ? gpu->multiprocessors * 7 / 8 / t->blocks : gpu->multiprocessors;
    const double waves = ceil((double)t->groups * cvd_cell_directions(cell) / fmax(at_once, 1));
    return CVD_GPU_LAUNCH_S +
           waves *
               (prologue_s + cell->steps * (step_cycles + t->rows * row_cycles) / CVD_GPU_CLOCK_HZ);
}

size_t cvd_persistent_configs(const cvd_step *step, const cvd_gpu *gpu, cvd_config *out)
{
    const cvd_cell *cell = &step->nodes[0].operation.recurrent;
    const int64_t most_rows = cvd_min(cvd_recurrence_sequences(step), CVD_UNIT_LANES);
    size_t count = 0;
    for (int blocks = 1; blocks <= most_blocks(gpu); blocks *= 2) {
        const int units = (int)cvd_round_up(cvd_ceil_div(cell->hidden, blocks), UNITS_PER_WARP);
        if (units > CVD_MOST_UNITS(depth_for(cell->hidden)) || (blocks > 1 && units < 16))
            continue;
        for (int rows = 1; rows <= most_rows; rows++) {
            cvd_config *config = &out[count++];
            *config = (cvd_config){.numbers = {[UNITS] = units, [ROWS] = rows}};
            const cvd_persistent_tiling tiling = cvd_persistent_tiling_of(step, config);
            config->estimate_s = estimate_s(cell, &tiling, gpu);
            cvd_config_print(config, "units=%d rows=%d", units, rows);
        }
    }
    return count;
}
