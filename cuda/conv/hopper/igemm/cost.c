/* The implicit GEMM's cost model. Its constants were fitted to 2,900 fp16 timings of the layers in
 * tests/bench/conv_layers.tsv and ResNet-50 on an H100; there its first pick averages 5% slower
 * than the best. A step in 8 bits is taken to cost what one in fp16 does. */
#include "conv/hopper/igemm/tiling.h"

#include "base/arith.h"
#include "common/packing.h"

#include <math.h>

static const double shared_bytes_per_cycle = 107, l2_bytes_per_cycle = 8400; /* the card's */
static const double load_latency_cycles = 650, halo_step_cycles = 300;
static const double start_s = 1.8e-6, late_launch_s = 4.2e-6, exposed_start_s = 1.2e-6;
static const double l2_holds_bytes = 30e6;

/* The larger of two limits, and some more where they are close. */
static double blend(double a, double b, double sharpness)
{
    return pow(pow(a, sharpness) + pow(b, sharpness), 1 / sharpness);
}

/* How a tiling loads its busiest multiprocessor. */
typedef struct {
    double blocks, tiles, block_tiles; /* at once, in all, and for one block */
    double steps;                      /* of a tile */
    double busy_multiprocessors;
} workload;

/* A step takes as long as its products, which read shared memory, as its loads from L2, or as its
 * share of their latency. */
static double step_cycles(const cvd_conv *conv, const cvd_igemm_tiling *tiling,
                          const workload *work)
{
    const cvd_igemm_choice *choice = &tiling->choice;
    const double columns = tiling->tile_columns;
    const double products = tiling->tile_rows / 64.0 * (tiling->slices ? tiling->slices : 4);
    const double x_rows =
        tiling->slices ? (double)tiling->patch_rows / conv->r / conv->s : tiling->tile_rows;
    const double loaded_ahead = choice->resident        ? 1
                                : work->block_tiles > 1 ? 0
                                                        : fmin(1, choice->stages / work->steps);
    const double load_bytes = (x_rows + (1 - loaded_ahead) * columns) * CVD_TILE_ROW_BYTES;
    const double shared_bytes = products * (64 + columns) * 32 + load_bytes / 12;
    const double busy = fmax(products * columns / 2, shared_bytes / shared_bytes_per_cycle);
    const double fetching = load_bytes * work->busy_multiprocessors / l2_bytes_per_cycle;

    double waiting = tiling->slices ? halo_step_cycles : 0;
    if (choice->stages > 1 && choice->stages < work->block_tiles * work->steps)
        waiting = fmax(waiting, load_latency_cycles / (choice->stages - 1));
    return blend(blend(busy, fetching, 4), waiting / work->blocks, 4);
}

static double epilogue_cycles(const cvd_igemm_tiling *tiling, const workload *work,
                              int element_bytes, bool activates)
{
    const double sums = (double)tiling->tile_rows * tiling->tile_columns;
    const double one = tiling->choice.split > 1 ? 410 + 0.29 * sums + 120.0 * tiling->choice.split
                       : tiling->choice.buffers == 0 ? 100 + 0.04 * sums * element_bytes
                                                     : 490 + 0.024 * sums * element_bytes;
    const bool half_hidden = tiling->teams > 1 || work->blocks > 1;
    return (one + (activates ? sums / 16 : 0)) *
           (half_hidden ? (1 + work->tiles) / 2 : work->tiles);
}

double cvd_igemm_estimate_s(const cvd_step *step, const cvd_gpu *gpu,
                            const cvd_igemm_tiling *tiling)
{
    const cvd_igemm_choice *choice = &tiling->choice;
    cvd_fused_gemm gemm;
    cvd_step_fused_gemm(step, &gemm);
    const cvd_conv conv = gemm.sources[0].conv;
    const double parts = (double)tiling->row_tiles * tiling->column_tiles * choice->split;
    workload work = {.blocks = cvd_gpu_busiest_blocks(gpu, tiling->grid),
                     .block_tiles = ceil(parts / tiling->grid),
                     .steps = ceil((double)tiling->steps / choice->split),
                     .busy_multiprocessors = fmin(tiling->grid, gpu->multiprocessors)};
    work.tiles = ceil(parts / work.busy_multiprocessors);
    const int element_bytes = (int)cvd_dtype_bytes(cvd_precision_storage(step->precision));
    double cycles =
        work.tiles * work.steps * step_cycles(&conv, tiling, &work) +
        epilogue_cycles(tiling, &work, element_bytes, cvd_epilogue_activates(&gemm.epilogue));

    const bool sparse = 2 * tiling->grid <= gpu->multiprocessors;
    const bool shares = cvd_gpu_blocks_by_memory(tiling->shared_bytes) >= 2;
    if (choice->eager && !sparse && shares)
        cycles *= 1.3; /* blocks crowd together */
    if (choice->split > 2 && !shares && tiling->grid > 0.9 * gpu->multiprocessors)
        cycles *= 2; /* clusters cannot use every multiprocessor, so some wait */

    /* With no room beside the kernel before it, a block starts and loads its first weights late. */
    const bool exposed = !sparse && (!shares || work.blocks > 1);
    if (exposed)
        cycles += (choice->resident ? work.steps : fmin(choice->stages, work.steps)) *
                  tiling->tile_columns * work.blocks * 1.2;

    double bytes = cvd_step_bytes(step);
    for (int i = 0; i < gemm.source_count; i++) {
        const cvd_conv *c = &gemm.sources[i].conv;
        const double read_share = c->r * c->s == 1 ? 1.0 / c->stride_h / c->stride_w : 1;
        const cvd_view *x = &step->values[gemm.sources[i].value].view;
        const int64_t own_bytes =
            cvd_round_up(c->c * (int64_t)cvd_dtype_bytes(x->type), CVD_PITCH_BYTES);
        bytes -= (1 - read_share) * (double)(cvd_view_pixels(x) * own_bytes);
    }
    const double memory_s =
        bytes / CVD_GPU_MEMORY_BYTES_PER_S * (bytes > l2_holds_bytes ? 1 : 0.65);
    const double seconds =
        start_s + (exposed ? exposed_start_s : 0) + blend(cycles / CVD_GPU_CLOCK_HZ, memory_s, 4);
    return choice->eager ? seconds : blend(seconds, late_launch_s, 6);
}
