#include "ops/statistics/group_norm_tiling.h"

#include "base/arith.h"
#include "graph/activation.h"
#include "runtime/table.h"

#include <string.h>

enum { BLOCK_SHIFT = 8, MOST_LANE_SHIFT = 4, FEWEST_PIXELS = 16, MOMENT_BYTES = 8 };
enum { FEWEST_THREAD_PIXELS = 4, MOST_THREAD_PIXELS = 256 };

/* Whether the marked axes are just the fastest ones of the pixels and of the channels. */
static bool find_runs(const cvd_loop_nest *nest, int64_t *pixels, int64_t *channels)
{
    int64_t pixel_reach = 1, channel_reach = 1;
    *pixels = *channels = 1;
    for (int axis = 0; axis < nest->rank; axis++) {
        const cvd_stride step = nest->output.steps[axis];
        if (!cvd_axis_in(nest->marked, axis))
            continue;
        *(step.pixels ? pixels : channels) *= nest->sizes[axis];
        pixel_reach = cvd_max(pixel_reach, (int64_t)step.pixels * nest->sizes[axis]);
        channel_reach = cvd_max(channel_reach, (int64_t)step.channels * nest->sizes[axis]);
    }
    return pixel_reach == *pixels && channel_reach == *channels;
}

const char *cvd_group_norm_refusal(const cvd_step *step, const cvd_gpu *gpu)
{
    (void)gpu;
    const cvd_loop_nest *nest = &step->nodes[0].operation.normalise.nest;
    int64_t pixels, channels;
    if (!cvd_operand_follows(nest, 0, true) || !find_runs(nest, &pixels, &channels) ||
        pixels < FEWEST_PIXELS)
        return "normalises only runs of channels over a map of 16 pixels or more";
    bool fuses = step->node_count == 1 || cvd_step_matches(step, cvd_offer_norm_epilogue);
    for (int i = 0; i + 1 < step->node_count; i++)
        fuses &= step->nodes[i].operation.activation == CVD_ACTIVATION_NONE;
    if (!fuses)
        return "fuses only a scale and then an activation";
    for (int v = 1; v < step->value_count; v++)
        if (memcmp(step->values[v].view.dims, step->values[0].view.dims,
                   sizeof step->values->view.dims) != 0)
            return "takes no slice of a tensor";
    return cvd_view_elements(&step->values[0].view) > INT32_MAX ? "takes up to 2^31 elements"
                                                                : NULL;
}

cvd_group_norm_tiling cvd_group_norm_make_tiling(const cvd_step *step, const cvd_config *config)
{
    const cvd_view *x = cvd_node_input(step, step->nodes, 0);
    const cvd_view *y = cvd_node_output(step, &step->nodes[step->node_count - 1]);
    int64_t pixels, group_channels;
    find_runs(&step->nodes[0].operation.normalise.nest, &pixels, &group_channels);
    cvd_group_norm_tiling t = {.images = (int)(cvd_view_pixels(x) / pixels),
                               .pixels = (int)pixels,
                               .channels = (int)x->dims[CVD_C],
                               .group_channels = (int)group_channels,
                               .x_pitch = (int)x->strides[CVD_W],
                               .y_pitch = (int)y->strides[CVD_W],
                               .width = 16 / (int)cvd_dtype_bytes(x->type)};
    if (t.channels % t.width || t.x_pitch % t.width || t.y_pitch % t.width)
        t.width = 1;
    const int lanes = t.channels / t.width;
    while (t.lane_shift < MOST_LANE_SHIFT && 1 << t.lane_shift < lanes)
        t.lane_shift++;
    t.channel_tiles = (int)cvd_ceil_div(lanes, 1 << t.lane_shift);
    t.slab_pixels = config->numbers[0] << (BLOCK_SHIFT - t.lane_shift);
    t.slabs = (int)cvd_ceil_div(t.pixels, t.slab_pixels);
    t.moments_offset_bytes = (size_t)cvd_round_up(
        (int64_t)t.images * t.slabs * t.channels * MOMENT_BYTES, CVD_ALIGNMENT);
    for (int i = 1; i < step->node_count; i++)
        *(step->nodes[i].operation.op == CVD_OP_SCALE ? &t.scale_node : &t.function_node) = i;
    return t;
}

size_t cvd_group_norm_configs(const cvd_step *step, const cvd_gpu *gpu, cvd_config *out)
{
    const double load_s = 0.12e-6, block_s = 1e-6, resident_blocks = 4, passes = 1.5;
    cvd_config_list list = {out, 0, 4};
    for (int each = FEWEST_THREAD_PIXELS; each <= MOST_THREAD_PIXELS; each *= 2) {
        cvd_config config = {.numbers = {each}};
        const cvd_group_norm_tiling t = cvd_group_norm_make_tiling(step, &config);
        const int64_t blocks = (int64_t)t.images * t.slabs * t.channel_tiles;
        const double rounds = ceil(cvd_gpu_busiest_blocks(gpu, blocks) / resident_blocks);
        config.workspace_bytes =
            t.moments_offset_bytes + (size_t)t.images * (size_t)t.channels * MOMENT_BYTES;
        config.estimate_s = cvd_gpu_streaming_s(passes * cvd_step_bytes(step)) + CVD_GPU_LAUNCH_S +
                            0.5 * rounds * (block_s + each * load_s) +
                            load_s * t.slabs * t.group_channels / 256;
        cvd_config_print(&config, "pixels=%d", t.slab_pixels);
        cvd_config_rank(&list, &config);
        if (t.slabs == 1)
            break;
    }
    return list.count;
}
