/* Rules for the operators that cut, join or pad along an axis. */
#include "formats/onnx/counted/counted.h"

/* A bound of a slice, counted from the start, and from `least` to the size less `margin`. */
static cvd_size slice_bound(cvd_builder *b, cvd_size bound, cvd_size size, int64_t least,
                            int64_t margin)
{
    bound = cvd_size_with(b, CVD_FN_MIN, cvd_size_with(b, CVD_FN_MAX, bound, -size.most - 1),
                          size.most);
    bound = cvd_size_select(b, cvd_size_with(b, CVD_FN_LESS, bound, 0),
                            cvd_size_apply(b, CVD_FN_ADD, bound, size), bound);
    return cvd_size_apply(b, CVD_FN_MIN, cvd_size_with(b, CVD_FN_MAX, bound, least),
                          cvd_size_with(b, CVD_FN_SUB, size, margin));
}

static void slice_axis(cvd_builder *b, cvd_counted *x, int axis, cvd_size start, cvd_size end,
                       int64_t step)
{
    const cvd_size size = x->sizes[axis];
    const int64_t back = step < 0;
    /* A start past the count needs no clamping, since the slice is empty either way. */
    const cvd_size first = !back && cvd_size_is_known(start) && start.least >= 0
                               ? cvd_size_with(b, CVD_FN_MIN, start, size.most)
                               : slice_bound(b, start, size, 0, back);
    const cvd_size count =
        cvd_size_of_range(b, first, slice_bound(b, end, size, -back, back), step);
    x->sizes[axis] = count;
    if (cvd_size_is_known(first))
        x->padded = cvd_build_slice(b, x->padded, axis, first.least, count.most, step);
    else
        x->padded = cvd_build_pick(
            b, x->padded, axis,
            cvd_build_binary(b, CVD_FN_ADD,
                             cvd_build_range(b, 0, (double)step, count.most, CVD_TYPE_INT64),
                             first.value));
}

cvd_array *cvd_counted_slice(const cvd_onnx_node *node)
{
    cvd_counted x = cvd_counted_of(node->inputs[0]);
    const cvd_size_list starts = cvd_onnx_get_sizes(node, 1, "starts");
    const cvd_size_list ends = cvd_onnx_get_sizes(node, 2, "ends");
    const cvd_onnx_list steps = cvd_onnx_get_list(node, 4, NULL);
    int axes[CVD_MAX_RANK];
    const int axis_count =
        cvd_onnx_axes(node, cvd_onnx_get_list(node, 3, "axes"), x.padded->shape.rank, axes);
    if (starts.count != ends.count || starts.count > axis_count)
        return cvd_build_fail(node->b, "its starts, ends and axes differ in number");
    for (int i = 0; i < starts.count; i++) {
        const int64_t step = cvd_onnx_integer(node, steps, i, 1),
                      longest = x.sizes[axes[i]].most + 1;
        if (step == 0)
            return cvd_build_fail(node->b, "a step is 0");
        slice_axis(node->b, &x, axes[i], starts.sizes[i], ends.sizes[i],
                   cvd_min(cvd_max(step, -longest), longest));
    }
    return cvd_build_counted(node->b, x.padded, x.sizes);
}

cvd_array *cvd_counted_split(const cvd_onnx_node *node)
{
    cvd_counted x = cvd_counted_of(node->inputs[0]);
    const int axis = cvd_onnx_axis(node, cvd_onnx_int(node, "axis", 0), x.padded->shape.rank);
    if (!cvd_size_is_known(x.sizes[axis]))
        return cvd_onnx_refuse_counted(node, "split an axis");
    node->outputs[0] = cvd_onnx_lower_padded(node, NULL, 0);
    for (int i = 0; i < node->output_count && node->outputs[i]; i++) {
        x.sizes[axis] = cvd_known_size(node->outputs[i]->shape.dims[axis]);
        node->outputs[i] = cvd_build_counted(node->b, node->outputs[i], x.sizes);
    }
    return node->outputs[0];
}

/* The parts lie end to end with their padding. Gives the places of the elements in use. */
static cvd_array *places_between_gaps(const cvd_onnx_node *node, int axis, int64_t capacity)
{
    cvd_builder *b = node->b;
    cvd_array *places = cvd_build_places(b, capacity);
    for (int64_t i = 0, start = 0; i < node->input_count - 1; i++) {
        const cvd_size size = cvd_counted_of(node->inputs[i]).sizes[axis];
        if (!cvd_size_is_known(size)) {
            cvd_array *last = cvd_size_array(b, cvd_size_with(b, CVD_FN_ADD, size, start - 1));
            cvd_array *gap =
                cvd_size_array(b, cvd_size_apply(b, CVD_FN_SUB, cvd_known_size(size.most), size));
            cvd_array *past = cvd_build_binary(b, CVD_FN_LESS, last, places);
            places = cvd_build_binary(b, CVD_FN_ADD, places,
                                      cvd_build_binary(b, CVD_FN_MASK, gap, past));
        }
        start += size.most;
    }
    return places;
}

cvd_array *cvd_counted_concat(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    cvd_counted all = cvd_counted_of(node->inputs[0]);
    const int rank = all.padded->shape.rank;
    const int axis = cvd_onnx_axis(node, cvd_onnx_int(node, "axis", 1), rank);
    bool has_gaps = false;
    for (int i = 1; i < node->input_count; i++) {
        const cvd_counted part = cvd_counted_of(node->inputs[i]);
        if (part.padded->shape.rank != rank)
            return cvd_build_fail(b, "its inputs differ in their numbers of axes");
        has_gaps |= !cvd_size_is_known(all.sizes[axis]);
        for (int a = 0; a < rank; a++)
            all.sizes[a] = a == axis ? cvd_size_apply(b, CVD_FN_ADD, all.sizes[a], part.sizes[a])
                                     : cvd_require_equal(b, all.sizes[a], part.sizes[a]);
    }
    const cvd_size total = all.sizes[axis];
    cvd_array **parts = cvd_builder_alloc(b, node->input_count, sizeof(cvd_array *));
    for (int i = 0; parts && i < node->input_count; i++) {
        const cvd_counted part = cvd_counted_of(node->inputs[i]);
        all.sizes[axis] = part.sizes[axis];
        parts[i] = cvd_build_fitted(b, part.padded, all.sizes);
    }
    all.sizes[axis] = total;
    cvd_array *joined = cvd_onnx_lower_padded(node, parts, node->input_count);
    if (has_gaps)
        joined = cvd_build_pick(b, joined, axis, places_between_gaps(node, axis, total.most));
    return cvd_build_counted(b, joined, all.sizes);
}

static void pad_axis(cvd_builder *b, cvd_counted *x, int axis, cvd_size before, cvd_size after,
                     cvd_array *fill)
{
    const cvd_size old = x->sizes[axis];
    const cvd_size size = x->sizes[axis] = cvd_require_capacity(
        b, cvd_size_apply(b, CVD_FN_ADD, old, cvd_size_apply(b, CVD_FN_ADD, before, after)));
    cvd_array *places =
        cvd_build_binary(b, CVD_FN_SUB, cvd_build_places(b, size.most), cvd_size_array(b, before));
    cvd_array *inside = cvd_build_binary(b, CVD_FN_LESS, places, cvd_size_array(b, old));
    if (cvd_size_is(before, 0)) {
        x->padded = cvd_build_with_capacity(b, x->padded, axis, size.most);
    } else {
        x->padded = cvd_build_pick(b, x->padded, axis, places);
        inside = cvd_build_binary(
            b, CVD_FN_MIN, inside,
            cvd_build_binary(b, CVD_FN_LESS, cvd_size_array(b, cvd_known_size(-1)), places));
    }
    x->padded =
        cvd_build_fill_unless(b, cvd_build_along(b, inside, x->padded, axis), x->padded, fill);
}

cvd_array *cvd_counted_pad(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    cvd_counted x = cvd_counted_of(node->inputs[0]);
    if (cvd_onnx_choice(node, "mode") != 0)
        return cvd_onnx_refuse_counted(node, "use a mode other than \"constant\" for a tensor");
    const cvd_size_list pads = cvd_onnx_get_sizes(node, 1, "pads");
    const cvd_onnx_list value = cvd_onnx_get_list(node, 2, "value");
    cvd_array *fill = value.count > 0 ? cvd_build_reshape(b, (cvd_array *)value.numbers,
                                                          &(cvd_shape){0}, CVD_NO_BATCH)
                                      : NULL;
    int axes[CVD_MAX_RANK];
    const int count =
        cvd_onnx_axes(node, cvd_onnx_get_list(node, 3, NULL), x.padded->shape.rank, axes);
    if (pads.count != 2 * count)
        return cvd_build_fail(b, "it has %d pads for %d axes", pads.count, count);
    for (int i = 0; i < count; i++)
        if (!cvd_size_is(pads.sizes[i], 0) || !cvd_size_is(pads.sizes[count + i], 0))
            pad_axis(b, &x, axes[i], pads.sizes[i], pads.sizes[count + i], fill);
    return cvd_build_counted(b, x.padded, x.sizes);
}
