#include "conv/grouped/patch_tiling.h"

#include "base/arith.h"
#include "common/epilogue.h"

#include <math.h>

enum { CONFIGS_PER_SIZE = 5 };

int cvd_piece_channels(const cvd_step *step)
{
    return CVD_PIECE_BYTES / (int)cvd_dtype_bytes(cvd_precision_storage(step->precision));
}

cvd_conv cvd_patch_conv(const cvd_step *step)
{
    const cvd_epilogue epilogue = cvd_gpu_epilogue_at(step, 0);
    return cvd_epilogue_conv(step, 0, &epilogue);
}

const char *cvd_patch_refusal(const cvd_step *step)
{
    if (!cvd_step_is_conv_and_epilogue(step))
        return "runs one convolution, with a common activation and an addition at most";
    const cvd_conv conv = cvd_patch_conv(step);
    if (conv.r > CVD_PATCH_MAX_FILTER || conv.s > CVD_PATCH_MAX_FILTER)
        return "takes filters of up to 31x31";
    if (conv.stride_h > 2 || conv.stride_w > 2)
        return "takes strides of 1 and 2";
    if (conv.x_pitch % cvd_piece_channels(step) != 0)
        return "needs input pixels a multiple of 16 bytes apart";
    for (int v = 0; v < step->value_count; v++)
        if (cvd_view_bytes(&step->values[v].view) / (size_t)conv.n > INT32_MAX)
            return "takes images of under 2 GiB each";
    return NULL;
}

const char *cvd_patch_depthwise_refusal(const cvd_step *step)
{
    const cvd_conv conv = cvd_patch_conv(step);
    if (!cvd_conv_is_depthwise(&conv))
        return "needs one filter per channel";
    return cvd_patch_refusal(step);
}

/* The least that any card of the generation allows. */
int cvd_patch_shared_limit(const cvd_gpu *gpu)
{
    return (gpu->major < 8 ? 64 : 99) * 1024;
}

int cvd_patch_even_tile(int outputs, int dilation, int unit, int most)
{
    const int64_t units = cvd_ceil_div(cvd_ceil_div(outputs, dilation), unit);
    return (int)cvd_ceil_div(units, cvd_ceil_div(units, most)) * unit;
}

static cvd_patch_axis make_axis(int outputs, int tile, int taps, int stride, int dilation)
{
    return (cvd_patch_axis){
        .tile = tile,
        .patch = (tile - 1) * stride + taps,
        .dilation = cvd_divisor_make(dilation),
        .phases = cvd_divisor_make((int)cvd_min(dilation, outputs)),
        .tiles = cvd_divisor_make((int)cvd_ceil_div(cvd_ceil_div(outputs, dilation), tile))};
}

cvd_patch_tiling cvd_patch_make_tiling(const cvd_conv *conv, const cvd_patch_request *request)
{
    cvd_patch_tiling tiling = {
        .conv = *conv,
        .rows = make_axis(conv->p, request->rows, conv->r, conv->stride_h, conv->dilation_h),
        .columns =
            make_axis(conv->q, request->columns, request->taps, conv->stride_w, conv->dilation_w),
        .pieces = cvd_divisor_make(request->pieces),
        .slabs = cvd_divisor_make(request->slabs),
        .threads = request->threads,
        .pixel_bytes = request->pixel_bytes,
        .weight_bytes = request->weight_bytes,
    };
    const int row_pieces = tiling.columns.patch * request->pieces;
    tiling.copiers = cvd_divisor_make((int)cvd_min(row_pieces, tiling.threads));
    tiling.rows_at_once = tiling.threads / tiling.copiers.value;
    /* An odd number of pixels starts neighbouring rows in different banks. */
    tiling.row_bytes = (tiling.columns.patch | 1) * tiling.pixel_bytes;
    tiling.shared_bytes = tiling.weight_bytes + tiling.rows.patch * tiling.row_bytes;
    tiling.blocks = (int64_t)conv->n * tiling.slabs.value * tiling.rows.phases.value *
                    tiling.rows.tiles.value * tiling.columns.phases.value *
                    tiling.columns.tiles.value;
    return tiling;
}

static int64_t resident_blocks(const cvd_patch_tiling *tiling, int registers)
{
    const int by_memory = cvd_gpu_blocks_by_memory(tiling->shared_bytes);
    const int warps = 4 * (512 / registers);
    return cvd_min(cvd_min(by_memory, 32), warps * 32 / tiling->threads);
}

/* The blocks of the busiest multiprocessor. Those of an overlapped launch go wherever the launch
 * before leaves room, and so may pile up. */
static double busiest(double mean, double resident)
{
    const double even = ceil(mean);
    return even + (even > resident ? 0.4 * resident : 0.8 * fmin(resident - even, mean));
}

/* A multiprocessor's limits overlap, though not perfectly: hence a norm, and not their maximum.
 * The constants are fitted to races on an H100. */
static double estimate_s(const cvd_patch_search *search, const cvd_patch_tiling *tiling,
                         cvd_patch_work work, double resident)
{
    const double launch_s = 1.25e-6, l2_bytes_per_cycle = 21;
    const double setup_instructions = 100, copy_instructions = 16, issued_per_cycle = 3.9;
    const double latency_cycles = 400, lone_warp_cycles = 2.05, first_bytes_per_cycle = 100;
    const double shared_slowdown = 1.35;

    const double patch = tiling->rows.patch * tiling->columns.patch,
                 tile = tiling->rows.tile * tiling->columns.tile;
    const double sectors =
        (double)cvd_round_up((int64_t)tiling->pieces.value * CVD_PIECE_BYTES, 32);
    const double instructions =
        work.instructions + copy_instructions * patch * tiling->pieces.value / tiling->threads;
    const double mean = (double)tiling->blocks / search->gpu->multiprocessors;
    const double blocks = busiest(mean, resident), warps = blocks * tiling->threads / 32;
    const double first_wait =
        work.streams ? 0 : fmin(blocks, resident) * patch * sectors / first_bytes_per_cycle;
    const double limits[] = {
        first_wait + warps * (instructions + setup_instructions) / issued_per_cycle,
        first_wait + warps * work.shared_cycles * shared_slowdown,
        fmax(1, blocks / resident) * (latency_cycles + lone_warp_cycles * instructions),
        ceil(mean) * ((patch + tile) * sectors + tiling->weight_bytes) / l2_bytes_per_cycle,
        cvd_gpu_uncached_cycles(search->step),
    };
    double cubes = 0;
    for (size_t i = 0; i < CVD_COUNT(limits); i++)
        cubes += limits[i] * limits[i] * limits[i];
    return launch_s + cbrt(cubes) / CVD_GPU_CLOCK_HZ;
}

cvd_patch_search cvd_patch_search_start(const cvd_step *step, const cvd_gpu *gpu,
                                        cvd_config out[CVD_MAX_CONFIGS])
{
    cvd_patch_search search = {.step = step, .gpu = gpu};
    for (size_t i = 0; i < CVD_PATCH_BLOCK_SIZES; i++)
        search.best[i] = (cvd_config_list){out + i * CONFIGS_PER_SIZE, 0, CONFIGS_PER_SIZE};
    return search;
}

size_t cvd_patch_search_end(const cvd_patch_search *search)
{
    size_t count = 0;
    for (size_t size = 0; size < CVD_PATCH_BLOCK_SIZES; size++)
        for (size_t i = 0; i < search->best[size].count; i++)
            search->best[0].configs[count++] = search->best[size].configs[i];
    return count;
}

void cvd_patch_offer(cvd_patch_search *search, cvd_config config, const cvd_patch_tiling *tiling,
                     cvd_patch_work work)
{
    if (tiling->threads % 32 != 0 || tiling->threads > CVD_PATCH_MAX_THREADS ||
        tiling->shared_bytes > cvd_patch_shared_limit(search->gpu) || tiling->blocks > INT32_MAX)
        return;
    cvd_config_list *best = &search->best[(tiling->threads > 64) + (tiling->threads > 128)];
    const int64_t resident = resident_blocks(tiling, work.registers);
    config.estimate_s = estimate_s(search, tiling, work, (double)resident);
    cvd_config_rank(best, &config);

    /* Claiming more shared memory than they need keeps blocks from piling up, but it also makes the
     * next launch's set-up wait. */
    const int64_t even = cvd_ceil_div(tiling->blocks, search->gpu->multiprocessors);
    if (!cvd_gpu_is_hopper(search->gpu) || even < 2 || even >= resident)
        return;
    const double setup_s = 0.4e-6;
    cvd_config_print(&config, " even");
    config.numbers[CVD_PATCH_CLAIMED_BYTES] =
        (int)(CVD_HOPPER_SHARED_BYTES / (even + 1) - CVD_HOPPER_BLOCK_RESERVE_BYTES + 1);
    config.estimate_s = setup_s + estimate_s(search, tiling, work, (double)even);
    cvd_config_rank(best, &config);
}
