#include "ops/layer_norm_tiling.h"

#include "backend/loops.h"
#include "base/arith.h"
#include "runtime/table.h"

#include <math.h>

enum { WARP_SHIFT = 5, MOST_TURNS = 8, MOST_PIXELS = 1 << 30 };

/* More than this takes so many registers that few warps fit a multiprocessor. */
enum { EASY_LANE_CHANNELS = 32 };

static const cvd_view *input_of(const cvd_step *step)
{
    return cvd_node_input(step, &step->nodes[0], 0);
}

static const cvd_view *output_of(const cvd_step *step)
{
    return cvd_node_output(step, &step->nodes[step->node_count - 1]);
}

static int pack_width(const cvd_step *step)
{
    return 16 / (int)cvd_dtype_bytes(input_of(step)->type);
}

/* Whether the loops are a single one of this size and these strides. */
static bool is_run(const cvd_loops *loops, int64_t size, int64_t x_stride, int64_t y_stride)
{
    return loops->count == 1 && loops->items == size &&
           (size == 1 ||
            (loops->strides[0][CVD_X] == x_stride && loops->strides[0][CVD_OUT] == y_stride));
}

static bool is_over_channels(const cvd_step *step)
{
    const cvd_node *node = &step->nodes[0];
    if (node->operation.op != CVD_OP_NORMALISE ||
        node->operation.normalise.nest.operands[0].in_weights)
        return false;
    const cvd_view *x = input_of(step), *y = cvd_node_output(step, node);
    const cvd_coalesced coalesced = cvd_coalesce_loops(step, node);
    return coalesced.starts[CVD_X] == 0 && x->dims[CVD_C] == y->dims[CVD_C] &&
           is_run(&coalesced.inner, y->dims[CVD_C], 1, 1) &&
           is_run(&coalesced.outer, cvd_view_pixels(y), x->strides[CVD_W], y->strides[CVD_W]);
}

/* The fewest packs per lane that a kernel has and that hold a pixel; 0 if none do. */
static int lane_packs_for(const cvd_step *step, int team_shift)
{
#define LISTED(count) count,
    static const int counts[] = {CVD_NORM_LANE_PACKS(LISTED)};
#undef LISTED
    for (size_t i = 0; i < CVD_COUNT(counts); i++) {
        const int channels = counts[i] * pack_width(step);
        if (channels <= CVD_NORM_MOST_LANE_CHANNELS &&
            channels << team_shift >= input_of(step)->dims[CVD_C])
            return counts[i];
    }
    return 0;
}

const char *cvd_norm_refusal(const cvd_step *step)
{
    if (!is_over_channels(step))
        return "normalises only each pixel over all of its channels";
    if (step->node_count > 1 && (!cvd_step_matches(step, cvd_offer_norm_scale) ||
                                 step->nodes[0].operation.activation != CVD_ACTIVATION_NONE))
        return "fuses only a scale";
    const cvd_view *x = input_of(step), *y = output_of(step);
    const int width = pack_width(step);
    if (x->dims[CVD_C] % width || x->strides[CVD_W] % width || y->strides[CVD_W] % width)
        return "needs channels and pitches that are multiples of 16 bytes";
    if (!lane_packs_for(step, WARP_SHIFT))
        return "takes up to 1,536 channels";
    return cvd_view_pixels(y) > MOST_PIXELS ? "takes up to 2^30 pixels" : NULL;
}

cvd_norm_tiling cvd_norm_make_tiling(const cvd_step *step, const cvd_config *config)
{
    const cvd_view *x = input_of(step), *y = output_of(step);
    const int width = pack_width(step);
    cvd_norm_tiling tiling = {.pixels = (int)cvd_view_pixels(y),
                              .packs = (int)x->dims[CVD_C] / width,
                              .x_pitch = (int)x->strides[CVD_W] / width,
                              .y_pitch = (int)y->strides[CVD_W] / width,
                              .team_shift = config->numbers[0],
                              .lane_packs = lane_packs_for(step, config->numbers[0]),
                              .turns = config->numbers[1]};
    const int64_t teams = CVD_NORM_THREADS >> tiling.team_shift;
    tiling.blocks = (int)cvd_ceil_div(tiling.pixels, teams * tiling.turns);
    return tiling;
}

/* A warp's instructions count where pixels are many, and their latency where they are few. */
static double estimate_s(const cvd_step *step, const cvd_gpu *gpu, const cvd_norm_tiling *tiling)
{
    const double channels = tiling->lane_packs * pack_width(step);
    const double turn_cycles = 30 + 10 * channels + 10 * tiling->team_shift;
    const double block_cycles = 40 + 4 * channels + tiling->turns * turn_cycles;
    const double busy_cycles = cvd_gpu_busiest_blocks(gpu, tiling->blocks) * block_cycles;
    const double chain_cycles = tiling->turns * (2 * turn_cycles + 50 * tiling->team_shift);
    return cvd_gpu_streaming_s(cvd_step_bytes(step)) +
           (busy_cycles / 4 + chain_cycles / 2) / CVD_GPU_CLOCK_HZ;
}

size_t cvd_norm_configs(const cvd_step *step, const cvd_gpu *gpu, cvd_config *out)
{
    size_t count = 0;
    for (int shift = 0; shift <= WARP_SHIFT; shift++) {
        const int lane_packs = lane_packs_for(step, shift);
        /* A lone lane would read half of each sector at a time. */
        if (lane_packs == 0 || (shift == 0 && lane_packs > 1))
            continue;
        if (shift < WARP_SHIFT && lane_packs * pack_width(step) > EASY_LANE_CHANNELS)
            continue;
        for (int turns = 1; turns <= MOST_TURNS; turns *= 2) {
            cvd_config config = {.numbers = {shift, turns}};
            const cvd_norm_tiling tiling = cvd_norm_make_tiling(step, &config);
            if (turns > 1 && tiling.blocks < gpu->multiprocessors)
                break;
            config.estimate_s = estimate_s(step, gpu, &tiling);
            cvd_config_print(&config, "lanes=%d turns=%d", 1 << shift, turns);
            out[count++] = config;
        }
        if (lane_packs == 1)
            break;
    }
    return count;
}
