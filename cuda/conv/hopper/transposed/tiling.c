#include "conv/hopper/transposed/tiling.h"

#include "base/arith.h"
#include "runtime/table.h"

/* Loops that count through the input's pixels or phases, with their steps in the output's pixels.
 */
typedef struct {
    struct {
        int64_t size, from, to;
    } axes[CVD_MAX_RANK + 1];
    int count;
} loops;

static void add_loop(loops *list, int64_t size, int64_t from, int64_t to)
{
    int place = list->count++;
    for (; place > 0 && list->axes[place - 1].from > from; place--)
        list->axes[place] = list->axes[place - 1];
    list->axes[place].size = size;
    list->axes[place].from = from;
    list->axes[place].to = to;
}

/* Gives how many indices the loops count, `unit` apart and without a gap, or 0 if they do not. */
static int64_t make_spread(const loops *list, int64_t unit, cvd_spread *out)
{
    *out = (cvd_spread){.stride = list->count ? (int)list->axes[0].to : 0};
    for (int i = 0; i < CVD_SPREAD_JUMPS; i++)
        out->periods[i] = cvd_divisor_make(1);
    int64_t count = 1;
    for (int i = 0, jumps = 0; i < list->count; count *= list->axes[i++].size) {
        if (list->axes[i].from != count * unit)
            return 0;
        const int64_t jump =
            i ? list->axes[i].to - list->axes[i - 1].size * list->axes[i - 1].to : 0;
        if (jump == 0)
            continue;
        if (jumps == CVD_SPREAD_JUMPS || jump != (int)jump)
            return 0;
        out->periods[jumps] = cvd_divisor_make((int)count);
        out->jumps[jumps++] = (int)jump;
    }
    return count;
}

typedef struct {
    loops pixels, phases;
    int channels, channel_step; /* of the output, and their distance among the filters */
} copy_loops;

/* False unless the operation is a copy that turns some of the channels into pixels. */
static bool sort_loops(const cvd_operation *copy, copy_loops *out)
{
    if (copy->op != CVD_OP_MAP || copy->map.function.kind != CVD_FN_COPY)
        return false;
    const cvd_loop_nest *nest = &copy->map.nest;
    const cvd_access *x = &nest->operands[0];
    *out = (copy_loops){0};
    for (int axis = 0; axis < nest->rank; axis++) {
        const cvd_stride from = x->steps[axis], to = nest->output.steps[axis];
        const int size = nest->sizes[axis];
        if (size == 1)
            continue;
        if ((from.pixels != 0) == (from.channels != 0))
            return false;
        if (to.channels == 0) {
            add_loop(from.pixels ? &out->pixels : &out->phases, size, from.pixels + from.channels,
                     to.pixels);
            continue;
        }
        if (to.channels != 1 || from.pixels || out->channels)
            return false;
        out->channels = size;
        out->channel_step = from.channels;
    }
    return !x->start.pixels && !x->start.channels && out->channels && out->phases.count;
}

void cvd_offer_transposed(const cvd_graph *graph, int last, cvd_offers *out)
{
    cvd_group group = {0};
    copy_loops sorted;
    const cvd_layer *copy = cvd_group_add(&group, graph, last, CVD_OP_MAP);
    if (!copy || copy->input_count != 1 || !sort_loops(&copy->operation, &sorted))
        return;
    const cvd_layer *conv = cvd_group_add_producer(&group, graph, copy->inputs[0], CVD_OP_CONV);
    conv = conv ? conv : cvd_group_add_producer(&group, graph, copy->inputs[0], CVD_OP_CONV3D);
    if (conv && conv->input_count == 1 && conv->operation.conv.groups == 1)
        cvd_offer(out, &group);
}

bool cvd_step_transposed(const cvd_step *step, cvd_transposed *out)
{
    const cvd_node *copy = &step->nodes[1];
    copy_loops sorted;
    if (!cvd_step_matches(step, cvd_offer_transposed) || !sort_loops(&copy->operation, &sorted))
        return false;
    const cvd_view *sums = cvd_node_input(step, copy, 0), *y = cvd_node_output(step, copy);
    const int64_t images = sums->dims[CVD_N], phases = sums->dims[CVD_C] / sorted.channels;
    if (copy->operation.map.nest.per_image && images > 1)
        add_loop(&sorted.pixels, images, cvd_view_pixels(sums) / images,
                 cvd_view_pixels(y) / images);
    const bool channel_major = sorted.channel_step != 1;
    out->phases = (cvd_phases){cvd_divisor_make(sorted.channels), .pitch = (int)y->strides[CVD_W]};
    if (phases * sorted.channels != sums->dims[CVD_C] ||
        (channel_major && sorted.channel_step != phases) ||
        make_spread(&sorted.phases, channel_major ? 1 : sorted.channels, &out->phases.phases) !=
            phases ||
        make_spread(&sorted.pixels, 1, &out->phases.pixels) != cvd_view_pixels(sums))
        return false;

    out->conv = *step;
    out->conv.node_count = 1;
    out->conv.values[copy->output].role = CVD_VALUE_INNER;
    out->conv.values[copy->inputs[0]].role = CVD_VALUE_OUTPUT;
    if (copy->operation.activation != CVD_ACTIVATION_NONE)
        out->conv.nodes[0].operation.activation = copy->operation.activation;
    const bool is_gemm = cvd_step_fused_gemm(&out->conv, &out->gemm);
    out->gemm.phases = channel_major ? (int)phases : 0;
    return is_gemm;
}

const char *cvd_transposed_refusal(const cvd_step *step, const cvd_gpu *gpu)
{
    cvd_transposed layer;
    if (!cvd_step_transposed(step, &layer))
        return "runs a convolution and the copy that interleaves its phases";
    const int64_t bytes = (int64_t)cvd_dtype_bytes(layer.gemm.input.type);
    if ((layer.phases.channels.value | layer.phases.pitch) * bytes % 16 != 0)
        return "writes 16 bytes of channels at a time";
    return cvd_igemm_refusal(&layer.conv, gpu, CVD_IGEMM_IM2COL);
}

/* Only the persistent kernels have their results in buffers, from which to interleave them. */
size_t cvd_transposed_configs(const cvd_step *step, const cvd_gpu *gpu,
                              cvd_config out[CVD_MAX_CONFIGS])
{
    cvd_transposed layer;
    cvd_step_transposed(step, &layer);
    const size_t count = cvd_igemm_configs(&layer.conv, gpu, CVD_IGEMM_IM2COL, out);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (cvd_igemm_make_tiling(&layer.conv, gpu, &out[i]).choice.buffers > 0)
            out[kept++] = out[i];
    return kept;
}
