/* The time of a separable kernel, from counts of its instructions. */
#include "conv/separable/tiling.h"

#include "base/arith.h"

/* What one warp does for one group. */
typedef struct {
    double instructions, products, shared_cycles;
    double latency_cycles; /* if it had its multiprocessor to itself */
} work;

/* For 16 pixels of one group of channels. */
static double epilogue_instructions(const cvd_separable_part *part)
{
    return cvd_epilogue_activates(&part->epilogue) ? 56 : 20;
}

static double held_pixels(const cvd_separable_tiling *tiling)
{
    if (!tiling->depth)
        return tiling->patch_rows * tiling->patch_columns;
    return fmin(tiling->patch_rows, tiling->conv.h) * fmin(tiling->patch_columns, tiling->conv.w);
}

static void add_expansion(work *sum, const cvd_separable_tiling *tiling)
{
    const double runs = ceil(held_pixels(tiling) / CVD_WALKERS), depth = tiling->depth;
    const double instructions = runs * (5 * depth + epilogue_instructions(&tiling->expand));
    sum->instructions += instructions;
    sum->products += runs * depth * 2;
    sum->shared_cycles += runs * (5 * depth + 6) + 4 * depth;
    sum->latency_cycles += ceil(runs / 4) * (60 + 40 * depth) + 2 * instructions;
}

static void add_depthwise(work *sum, const cvd_separable_tiling *tiling)
{
    const double size = tiling->conv.r, steps = tiling->band_rows;
    const double lines = (steps - 1) * tiling->conv.stride_h + size;
    const double epilogue = epilogue_instructions(&tiling->depthwise);
    sum->instructions +=
        60 + 2 * size * size + lines * (2 * size + 12) + steps * (size * (size + 1) + epilogue);
    sum->products += steps * size * size;
    sum->shared_cycles += (lines * size + steps) * 4 * (tiling->across_bits < 3 ? 1.5 : 1) + 20;
    sum->latency_cycles += 200 + lines * 60 + steps * (12 * size * (size + 1) + 2 * epilogue);
}

/* Gives the latency of the projection or of the copy that takes its place. */
static double add_output(work *sum, const cvd_separable_tiling *tiling)
{
    const double steps = tiling->band_rows;
    if (tiling->project.node == CVD_NO_NODE) {
        sum->instructions += 40 + steps * 7;
        sum->shared_cycles += steps * 8;
        return 100 + (100 + 20 * steps) * tiling->slab_groups / tiling->warps;
    }
    const double filters = tiling->filter_groups.value;
    const double shares = ceil(steps / tiling->projected_steps) * filters;
    sum->instructions += shares * (25 + 280.0 / tiling->groups);
    sum->products += steps * filters * 2;
    sum->shared_cycles += (steps * filters + shares) * 4;
    return ceil(shares / tiling->warps) *
           (900 + tiling->groups * (60 + 10.0 * tiling->projected_steps));
}

static double resident_blocks(const cvd_separable_tiling *tiling)
{
    const int warps = 4 * (512 / CVD_SEPARABLE_REGISTERS(tiling->conv.r));
    return (double)cvd_min(warps / tiling->warps, cvd_gpu_blocks_by_memory(tiling->memory.total));
}

static double l2_bytes_per_block(const cvd_separable_tiling *tiling)
{
    const int projected = tiling->project.node == CVD_NO_NODE ? 0 : tiling->filter_groups.value;
    const double weights = tiling->memory.planes + projected * CVD_FRAGMENT_BYTES;
    const double outputs = (double)tiling->tile_rows * tiling->tile_columns * CVD_GROUP_BYTES *
                           (projected ? projected : tiling->slab_groups);
    return weights * tiling->slab_groups + outputs +
           held_pixels(tiling) * tiling->input_pieces.value * CVD_PIECE_BYTES;
}

/* A multiprocessor's limits overlap, though not perfectly: hence a norm, and not their maximum. */
double cvd_separable_estimate_s(const cvd_separable_tiling *tiling, const cvd_step *step,
                                const cvd_gpu *gpu)
{
    const double launch_s = 1.25e-6, l2_bytes_per_cycle = 30;
    const double issued_per_cycle = 3.4, product_cycles = 1.7, shared_slowdown = 1.2;
    const double setup_instructions = 350, copy_instructions = 35, first_wait_cycles = 900;

    work group = {0};
    if (tiling->depth)
        add_expansion(&group, tiling);
    add_depthwise(&group, tiling);
    const double output_cycles = add_output(&group, tiling);
    const double copies = held_pixels(tiling) * tiling->input_pieces.value / 32;
    const double instructions = tiling->slab_groups * group.instructions +
                                tiling->warps * setup_instructions + copies * copy_instructions;
    const double alone_cycles =
        first_wait_cycles + 2 * copy_instructions * copies / tiling->warps + output_cycles +
        ceil((double)tiling->slab_groups / tiling->warps) * group.latency_cycles;
    const double blocks = cvd_gpu_busiest_blocks(gpu, tiling->blocks);
    const double resident = resident_blocks(tiling);
    const double limits[] = {
        blocks * instructions / issued_per_cycle,
        blocks * tiling->slab_groups * group.products * product_cycles,
        blocks * tiling->slab_groups * group.shared_cycles * shared_slowdown,
        ceil(blocks / resident) * alone_cycles,
        blocks * l2_bytes_per_block(tiling) / l2_bytes_per_cycle,
        cvd_gpu_uncached_cycles(step),
    };
    double squares = 0;
    for (size_t i = 0; i < CVD_COUNT(limits); i++)
        squares += limits[i] * limits[i];
    /* While a block waits for its input, only other blocks keep the multiprocessor busy. */
    const double idle_cycles = (blocks - 1) * 2 * first_wait_cycles / (resident * resident);
    return launch_s + (sqrt(squares) + idle_cycles) / CVD_GPU_CLOCK_HZ;
}
