#include "conv/gemm/tiling.h"

#include "backend/element.h"
#include "base/arith.h"
#include "common/packing.h"

#include <math.h>

enum { LEAST_GROUP_FILTERS = 8, LEAST_SPLIT_STEPS = 4, CONFIGS_PER_TILE = 2 };

typedef struct {
    int rows, columns, blocks;
} tile_shape;

#define SHAPE(rows, columns, across, blocks)                                                       \
    {(rows)*CVD_GEMM_WARPS / (across), (columns) * (across), blocks},
static const tile_shape shapes[] = {CVD_GEMM_TILES(SHAPE)};

enum { WIDEST_TILE = CVD_COUNT(shapes) - 1 };

/* A multiprocessor's cycles, fitted to an H100's times for the layers of common networks. */
typedef struct {
    double per_sum, per_operand_row; /* in each step */
    double pause;                    /* in each step, unless other blocks fill it */
    double per_output;
    double latency; /* of each step's loads, shared among the blocks that run together */
    /* A launch that starts beside the one before it fills some multiprocessors first. The busiest
     * has this many times its share of the blocks, for a whole sum and for a split one. */
    double crowding[2];
} core_costs;

static const core_costs fma_costs = {0.137, 1.25, 166, 0.11, 190, {1.3, 2}};
static const core_costs mma_costs = {0.024, 1.48, 166, 0.19, 0, {1, 1}};

static const int splits[] = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64};

cvd_gemm_problem cvd_gemm_step_problem(const cvd_step *step, bool tensor_cores)
{
    return (cvd_gemm_problem){cvd_node_conv(step, &step->nodes[0]), step->precision, tensor_cores};
}

const char *cvd_gemm_refusal(const cvd_gemm_problem *problem, const cvd_gpu *gpu)
{
    const cvd_conv *conv = &problem->conv;
    if (problem->tensor_cores && gpu->major < 8)
        return "needs compute capability 8.0";
    if (problem->tensor_cores && problem->precision == CVD_FP32)
        return "tensor cores have no fp32";
    if (conv->groups > 1 && conv->k / conv->groups < LEAST_GROUP_FILTERS)
        return "needs 8 filters in a group";
    if (cvd_conv_pixels(conv) > INT32_MAX - 128 ||
        cvd_conv_taps(conv) * cvd_round_up(conv->c, 8) > INT32_MAX / 2)
        return "counts pixels and a filter's weights in 31 bits";
    if (conv->t && cvd_max(conv->d + conv->pad_front + conv->pad_back,
                           conv->h + conv->pad_top + conv->pad_bottom) > INT16_MAX)
        return "counts a volume's depth and height in 15 bits";
    return NULL;
}

static int storage_bytes(const cvd_gemm_problem *problem)
{
    return (int)cvd_dtype_bytes(cvd_precision_storage(problem->precision));
}

static int stages(const cvd_gemm_problem *problem)
{
    return problem->tensor_cores ? CVD_GEMM_MMA_STAGES : CVD_GEMM_FMA_STAGES;
}

static void lay_out_sum(cvd_gemm_tiling *tiling)
{
    const cvd_gemm_problem *problem = &tiling->problem;
    const cvd_conv *conv = &problem->conv;
    tiling->operand_bytes = problem->tensor_cores ? storage_bytes(problem) : (int)sizeof(float);
    const int widest = 16 / tiling->operand_bytes;
    const bool aligned = tiling->operand_bytes == storage_bytes(problem) &&
                         conv->x_pitch % widest == 0 &&
                         (conv->groups == 1 || tiling->channels % widest == 0);
    tiling->width = aligned ? widest : 1;
    tiling->tap_depth = (int)cvd_round_up(tiling->channels, tiling->width);
    tiling->step_depth = CVD_GEMM_STEP_BYTES / tiling->operand_bytes;
    tiling->steps = (int)cvd_ceil_div(cvd_conv_taps(conv) * tiling->tap_depth, tiling->step_depth);
    tiling->plane_rows = cvd_divisor_make(conv->r);
    tiling->advance = cvd_gemm_place_at(tiling, (unsigned)tiling->step_depth);
}

static cvd_gemm_tiling lay_out(const cvd_gemm_problem *problem, cvd_gemm_choice choice)
{
    const cvd_conv *conv = &problem->conv;
    const tile_shape *shape = &shapes[choice.tile];
    cvd_gemm_tiling tiling = {.problem = *problem,
                              .choice = choice,
                              .pixels = (int)cvd_conv_pixels(conv),
                              .channels = conv->c / conv->groups,
                              .filters = conv->k / conv->groups,
                              .tile_rows = shape->rows,
                              .tile_columns = shape->columns,
                              .partial_pitch = (int)cvd_round_up(conv->k, 4)};
    lay_out_sum(&tiling);
    tiling.panels = (int)cvd_ceil_div(tiling.filters, CVD_GEMM_PANEL_FILTERS);
    tiling.row_tiles = (int)cvd_ceil_div(tiling.pixels, shape->rows);
    tiling.column_tiles = (int)cvd_ceil_div(tiling.filters, shape->columns);
    tiling.grid = (int64_t)tiling.row_tiles * tiling.column_tiles * conv->groups * choice.split;
    const int stage_bytes = shape->rows * CVD_GEMM_ROW_BYTES + shape->columns * CVD_GEMM_STEP_BYTES;
    tiling.shared_bytes = stages(problem) * stage_bytes + shape->rows * CVD_GEMM_WINDOW_BYTES;
    if (choice.split > 1)
        tiling.workspace_bytes = sizeof(float) * (size_t)choice.split * (size_t)tiling.pixels *
                                 (size_t)tiling.partial_pitch;
    return tiling;
}

static double compute_cycles(const cvd_gemm_tiling *tiling, const cvd_gpu *gpu)
{
    const core_costs *costs = tiling->problem.tensor_cores ? &mma_costs : &fma_costs;
    const double per_single_copy = 0.18, area = tiling->tile_rows * tiling->tile_columns;
    const double step =
        costs->per_sum * area +
        costs->per_operand_row * (tiling->tile_rows + tiling->tile_columns) +
        (tiling->width > 1 ? 0 : per_single_copy * tiling->tile_rows * tiling->step_depth);
    const double steps = (double)cvd_ceil_div(tiling->steps, tiling->choice.split);
    const double busy = steps * step + costs->per_output * area;
    const double share = (double)tiling->grid / gpu->multiprocessors;
    const double room = shapes[tiling->choice.tile].blocks;
    const double blocks =
        ceil(fmax(share, fmin(room, share * costs->crowding[tiling->choice.split > 1])));
    const double waves = ceil(blocks / room), together = blocks / waves;
    return fmax(blocks * busy + waves * steps * costs->latency / together,
                waves * (busy + steps * costs->pause));
}

static double estimate_s(const cvd_gemm_tiling *tiling, const cvd_gpu *gpu)
{
    const cvd_gemm_problem *problem = &tiling->problem;
    const cvd_conv *conv = &problem->conv;
    const double compute_s = compute_cycles(tiling, gpu) / CVD_GPU_CLOCK_HZ;
    const double elements = (double)conv->n * conv->h * conv->w * conv->c +
                            (double)tiling->pixels * conv->k * (conv->residual_pitch ? 2 : 1);
    const double memory_s =
        (elements * storage_bytes(problem) + (double)cvd_gemm_weight_bytes(tiling)) /
        CVD_GPU_MEMORY_BYTES_PER_S;
    /* The parts are still in L2, which is about twice as fast as memory. */
    const double sum_s =
        tiling->choice.split > 1 ? cvd_gpu_streaming_s((double)tiling->workspace_bytes / 2) : 0;
    return CVD_GPU_LAUNCH_S + fmax(compute_s, memory_s) + fmin(compute_s, memory_s) / 4 + sum_s;
}

static bool is_sensible(const cvd_gemm_tiling *tiling, const cvd_gpu *gpu)
{
    const int split = tiling->choice.split;
    if (tiling->choice.tile == WIDEST_TILE &&
        (!tiling->problem.tensor_cores || tiling->filters <= 64))
        return false;
    /* The narrowest tile gains only where wider ones would have an empty panel. */
    if (tiling->tile_columns == CVD_GEMM_PANEL_FILTERS && tiling->panels % 2 == 0)
        return false;
    return split == 1 || (tiling->steps >= split * LEAST_SPLIT_STEPS &&
                          tiling->grid <= 12L * gpu->multiprocessors);
}

/* "tile=128x64 split=4": a block's pixels x filters, and the blocks that share a sum (split-K). */
size_t cvd_gemm_configs(const cvd_gemm_problem *problem, const cvd_gpu *gpu,
                        cvd_config out[CVD_GEMM_MAX_CONFIGS])
{
    const bool outrun = !problem->tensor_cores && cvd_gemm_fma_is_outrun(problem->precision, gpu);
    cvd_config_list all = {out, 0, outrun ? 1 : CVD_GEMM_MAX_CONFIGS - 1};
    cvd_config best_unsplit;
    cvd_config_list unsplit = {&best_unsplit, 0, 1};
    for (int tile = 0; tile < (int)CVD_COUNT(shapes); tile++) {
        cvd_config best[CONFIGS_PER_TILE];
        cvd_config_list of_tile = {best, 0, CONFIGS_PER_TILE};
        for (size_t i = 0; i < CVD_COUNT(splits); i++) {
            const cvd_gemm_tiling tiling = lay_out(problem, (cvd_gemm_choice){tile, splits[i]});
            if (!is_sensible(&tiling, gpu))
                continue;
            cvd_config config = {.numbers = {tile, splits[i]},
                                 .workspace_bytes = tiling.workspace_bytes,
                                 .estimate_s = estimate_s(&tiling, gpu)};
            cvd_config_print(&config, "tile=%dx%d split=%d", tiling.tile_rows, tiling.tile_columns,
                             splits[i]);
            cvd_config_rank(&of_tile, &config);
            if (splits[i] == 1)
                cvd_config_rank(&unsplit, &config);
        }
        cvd_config_rank_all(&all, &of_tile);
    }
    /* One that needs no workspace is always on offer, for low limits. */
    for (size_t i = 0; i < all.count; i++)
        if (out[i].workspace_bytes == 0)
            return all.count;
    if (unsplit.count > 0)
        out[all.count++] = best_unsplit;
    return all.count;
}

cvd_gemm_tiling cvd_gemm_make_tiling(const cvd_gemm_problem *problem, const cvd_config *config)
{
    return lay_out(problem, (cvd_gemm_choice){config->numbers[0], config->numbers[1]});
}

size_t cvd_gemm_weight_bytes(const cvd_gemm_tiling *tiling)
{
    /* A ragged last tile reads on past the last filter, into columns that are never stored. */
    const int64_t spare = shapes[WIDEST_TILE].columns / CVD_GEMM_PANEL_FILTERS - 1;
    const int64_t panels = (int64_t)tiling->problem.conv.groups * tiling->steps * tiling->panels;
    return (size_t)(panels + spare) * CVD_GEMM_PANEL_BYTES;
}

int64_t cvd_gemm_weight_index(const cvd_gemm_tiling *tiling, int group, int filter, int depth)
{
    /* Shifts, as this runs once per weight. */
    const int word_shift = tiling->operand_bytes == 2, step_shift = 4 + word_shift;
    const int in_step = depth & (tiling->step_depth - 1),
              in_panel = filter % CVD_GEMM_PANEL_FILTERS;
    const int64_t step = (int64_t)group * tiling->steps + (depth >> step_shift);
    const int64_t panel = step * tiling->panels + filter / CVD_GEMM_PANEL_FILTERS;
    const int64_t first = panel * CVD_GEMM_PANEL_FILTERS * tiling->step_depth;
    if (!tiling->problem.tensor_cores)
        return first + (int64_t)in_step * CVD_GEMM_PANEL_FILTERS + in_panel;
    /* Of a filter's sixteen 32-bit words, each of four lanes takes every fourth. */
    const int word = in_step >> word_shift, place = in_panel * 16 + word % 4 * 4 + word / 4;
    return first + (place << word_shift) + (in_step & word_shift);
}

static cvd_precision operand_precision(const cvd_gemm_problem *problem)
{
    return problem->tensor_cores ? problem->precision : CVD_FP32;
}

static void pack_panels(void *packed, const float *source, const void *context)
{
    const cvd_gemm_tiling *tiling = context;
    const cvd_conv *conv = &tiling->problem.conv;
    const cvd_precision precision = operand_precision(&tiling->problem);
    for (int group = 0; group < conv->groups; group++)
        for (int k = 0; k < tiling->filters; k++)
            for (int c = 0; c < tiling->channels; c++)
                for (int tap = 0; tap < cvd_conv_taps(conv); tap++, source++)
                    cvd_element_put(packed, cvd_precision_storage(precision),
                                    (size_t)cvd_gemm_weight_index(tiling, group, k,
                                                                  tap * tiling->tap_depth + c),
                                    precision == CVD_TF32 ? cvd_round_to_tf32(*source) : *source);
}

cvd_packing cvd_pack_gemm_panels(const cvd_gemm_tiling *tiling, const float *weights)
{
    return cvd_packing_make(weights, cvd_gemm_weight_bytes(tiling), pack_panels, tiling,
                            "%s panels, %d groups, %d deep",
                            cvd_precision_name(operand_precision(&tiling->problem)),
                            tiling->problem.conv.groups, tiling->tap_depth);
}
