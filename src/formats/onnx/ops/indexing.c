/* Operators that pick, repeat, join or add up elements along axes. */
#include "formats/onnx/node.h"

#include "graph/build/indexing/indexing.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static cvd_array *lower_concat(const cvd_onnx_node *node)
{
    const int axis =
        cvd_onnx_axis(node, cvd_onnx_int(node, "axis", 1), node->inputs[0]->shape.rank);
    return cvd_build_concat(node->b, node->inputs, node->input_count, axis);
}

static cvd_array *lower_split(const cvd_onnx_node *node)
{
    cvd_array *x = node->inputs[0];
    const int axis = cvd_onnx_axis(node, cvd_onnx_int(node, "axis", 0), x->shape.rank);
    const cvd_onnx_list sizes = cvd_onnx_get_list(node, 1, "split");
    if (cvd_is_batch_axis(x, axis))
        return cvd_build_fail_batch(node->b);
    const int64_t extent = x->shape.dims[axis], even = cvd_ceil_div(extent, node->output_count);
    int64_t first = 0;
    for (int i = 0; i < node->output_count && first <= extent; i++) {
        const int64_t size = cvd_onnx_integer(node, sizes, i, cvd_min(even, extent - first));
        if (size >= 0 && size <= extent - first)
            node->outputs[i] = cvd_build_slice(node->b, x, axis, first, size, 1);
        first += size >= 0 ? size : extent + 1;
    }
    if (first != extent || (sizes.count > 0 && sizes.count != node->output_count))
        return cvd_build_fail(node->b, "its %d parts do not add up to axis %d of shape %s",
                              node->output_count, axis, cvd_shape_format(&x->shape).text);
    return node->outputs[0];
}

static int64_t slice_bound(int64_t bound, int64_t extent, int64_t least, int64_t most)
{
    return cvd_min(cvd_max(bound < 0 ? bound + extent : bound, least), most);
}

static cvd_array *lower_slice(const cvd_onnx_node *node)
{
    cvd_array *x = node->inputs[0];
    const cvd_onnx_list starts = cvd_onnx_get_list(node, 1, "starts"),
                        ends = cvd_onnx_get_list(node, 2, "ends");
    const cvd_onnx_list steps = cvd_onnx_get_list(node, 4, NULL);
    int axes[CVD_MAX_RANK];
    const int axis_count =
        cvd_onnx_axes(node, cvd_onnx_get_list(node, 3, "axes"), x->shape.rank, axes);
    if (starts.count != ends.count || starts.count > axis_count)
        return cvd_build_fail(node->b, "its starts, ends and axes differ in number");
    for (int i = 0; x && i < starts.count; i++) {
        const int64_t extent = x->shape.dims[axes[i]], step = cvd_onnx_integer(node, steps, i, 1);
        const int64_t start = cvd_onnx_integer(node, starts, i, 0);
        if (step == 0)
            return cvd_build_fail(node->b, "a step is 0");
        if (cvd_is_batch_axis(x, axes[i]) && start == 0 && step == 1) {
            const cvd_number end = cvd_array_at(ends.numbers, i);
            if (end.value >=
                (end.times_batch ? (double)extent : INT32_MAX)) /* all rows, however many */
                continue;
        }
        const int64_t back = step < 0, first = slice_bound(start, extent, 0, extent - back);
        const int64_t end =
            slice_bound(cvd_onnx_integer(node, ends, i, 0), extent, -back, extent - back);
        const int64_t count =
            cvd_ceil_div(cvd_max(back ? first - end : end - first, 0), llabs(step));
        x = cvd_build_slice(node->b, x, axes[i], first, count, step);
    }
    return x;
}

typedef enum { CONSTANT, REFLECT, EDGE, WRAP } padding;
#define PAD_MODE "mode=constant|reflect|edge|wrap"

static int64_t modulo(int64_t x, int64_t period)
{
    return (x % period + period) % period;
}

/* The source index for a position in the padded axis; -1 where the constant goes. */
static int64_t padded_index(padding mode, int64_t at, int64_t extent)
{
    if (at >= 0 && at < extent)
        return at;
    if (mode == CONSTANT || extent == 0)
        return -1;
    if (mode == WRAP)
        return modulo(at, extent);
    if (mode == EDGE || extent == 1)
        return at < 0 ? 0 : extent - 1;
    at = modulo(at, 2 * (extent - 1));
    return at < extent ? at : 2 * (extent - 1) - at;
}

/* Negative padding crops, and does so first. */
static cvd_array *pad_axis(cvd_builder *b, cvd_array *x, int axis, padding mode, int64_t before,
                           int64_t after, float fill)
{
    if (cvd_is_batch_axis(x, axis))
        return cvd_build_fail_batch(b);
    const int64_t cropped = cvd_max(-before, 0),
                  kept = x->shape.dims[axis] - cropped - cvd_max(-after, 0);
    if (kept < 0 && (mode != CONSTANT || x->shape.dims[axis] + before + after < 0))
        return cvd_build_fail(b, "it crops more than all of axis %d", axis);
    cvd_table *table = cvd_builder_table(b, x->shape.dims[axis] + before + after, 1);
    if (!table)
        return NULL;
    table->fill = fill;
    for (int64_t i = 0; i < table->size; i++) {
        const int64_t index = padded_index(mode, i - cvd_max(before, 0), kept);
        table->taps[i] = (cvd_tap){index < 0 ? -1 : (float)(index + cropped), 1};
    }
    return cvd_build_resample(b, x, axis, table);
}

static cvd_array *lower_pad(const cvd_onnx_node *node)
{
    cvd_array *x = node->inputs[0];
    const padding mode = (padding)cvd_onnx_choice(node, "mode");
    const cvd_onnx_list pads = cvd_onnx_get_list(node, 1, "pads");
    const cvd_onnx_list value = cvd_onnx_get_list(node, 2, "value");
    float fill = (float)cvd_onnx_number(node, value, 0, 0);
    int axes[CVD_MAX_RANK];
    const int count = cvd_onnx_axes(node, cvd_onnx_get_list(node, 3, NULL), x->shape.rank, axes);
    if (pads.count != 2 * (int64_t)count)
        return cvd_build_fail(node->b, "it has %" PRId64 " pads for %d axes", pads.count, count);
    /* A table's fill is a float. An integer too large for that is taken off x and added back, which
     * is exact because integers wrap. */
    cvd_array *offset = NULL;
    if (mode == CONSTANT && cvd_type_is_integer(x->type) && cvd_onnx_input(node, 2) &&
        fabsf(fill) >= 0x1p24F) {
        offset = cvd_build_reshape(node->b, cvd_onnx_input(node, 2), &(cvd_shape){0}, CVD_NO_BATCH);
        x = cvd_build_binary(node->b, CVD_FN_SUB, x, offset);
        fill = 0;
    }
    for (int i = 0; x && i < count; i++) {
        const int64_t before = cvd_onnx_integer(node, pads, i, 0),
                      after = cvd_onnx_integer(node, pads, count + i, 0);
        if (before != 0 || after != 0)
            x = pad_axis(node->b, x, axes[i], mode, before, after, fill);
    }
    return offset ? cvd_build_binary(node->b, CVD_FN_ADD, x, offset) : x;
}

/* Repeats the batch axis, or makes one by repeating an axis `count` times for each row. */
static cvd_array *tile_batch(cvd_builder *b, cvd_array *x, int axis, int64_t count, bool per_row)
{
    cvd_shape joined = x->shape;
    joined.dims[axis] *= count;
    x = cvd_build_unsqueeze(b, x, axis);
    if (!x)
        return NULL;
    cvd_shape repeats = x->shape;
    for (int i = 0; i < repeats.rank; i++)
        repeats.dims[i] = i == axis ? count : 1;
    x = cvd_build_expand(b, x, &repeats,
                         per_row ? (cvd_batch_factor){axis, cvd_max(count, 1)} : CVD_NO_BATCH);
    return x ? cvd_build_reshape(b, x, &joined, cvd_batch_at(x, axis)) : NULL;
}

static cvd_array *lower_tile(const cvd_onnx_node *node)
{
    cvd_array *x = node->inputs[0];
    const cvd_onnx_list repeats = cvd_onnx_get_list(node, 1, NULL);
    if (repeats.count != x->shape.rank)
        return cvd_build_fail(node->b, "it has %" PRId64 " repeats for %d axes", repeats.count,
                              x->shape.rank);
    for (int axis = 0; x && axis < repeats.count; axis++) {
        const cvd_number times = cvd_array_at(repeats.numbers, axis);
        const int64_t count = cvd_min(cvd_max(cvd_onnx_clamp(times.value), 0), INT32_MAX);
        if (times.times_batch || (count != 1 && cvd_is_batch_axis(x, axis)))
            x = tile_batch(node->b, x, axis, count, times.times_batch);
        else if (count != 1)
            x = pad_axis(node->b, x, axis, WRAP, 0, (count - 1) * x->shape.dims[axis], 0);
    }
    return x;
}

static cvd_array *lower_cumulative_sum(const cvd_onnx_node *node)
{
    cvd_array *x = node->inputs[0];
    const int64_t given = cvd_onnx_integer(node, cvd_onnx_get_list(node, 1, NULL), 0, 0);
    const int axis = cvd_onnx_axis(node, given, x->shape.rank);
    return cvd_build_cumulative_sum(node->b, x, axis, cvd_onnx_int(node, "exclusive", 0),
                                    cvd_onnx_int(node, "reverse", 0));
}

const cvd_onnx_operator cvd_onnx_indexing[] = {
    {"Concat", lower_concat, CVD_ALL_INPUTS, "axis", 0},
    {"Split", lower_split, 1, "axis split num_outputs", 0, CVD_INPUTS_FROM(1), CVD_EXTRA_OUTPUTS},
    {"Slice", lower_slice, 1, "starts ends axes", 0, CVD_INPUTS_FROM(1)},
    {"Pad", lower_pad, 1, PAD_MODE " pads value", 0, CVD_INPUTS_FROM(1)},
    {"CumSum", lower_cumulative_sum, 2, "exclusive reverse", 0, CVD_INPUTS_FROM(1)},
    {"Tile", lower_tile, 2, "", 0, CVD_INPUTS_FROM(1)},
    {0},
};
