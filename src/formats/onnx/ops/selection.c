/* Operators that rank elements, or pick those that meet a condition. Their results are counted. */
#include "graph/build/selection.h"

#include "formats/onnx/counted/counted.h"

static cvd_size one_size(const cvd_onnx_node *node, int input, const char *name)
{
    const cvd_size_list given = cvd_onnx_get_sizes(node, input, name);
    if (given.count == 1)
        return given.sizes[0];
    (void)cvd_build_fail(node->b, "its %s must be one integer", name);
    return cvd_known_size(0);
}

static cvd_array *lower_top_k(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    cvd_counted x = cvd_counted_of(node->inputs[0]);
    const int last = x.padded->shape.rank - 1;
    const int axis = cvd_onnx_axis(node, cvd_onnx_int(node, "axis", -1), last + 1);
    const cvd_size length = x.sizes[axis];
    x.sizes[axis] =
        cvd_require_within(b, one_size(node, 1, "k"), length, "k is larger than its axis");
    const cvd_best best =
        cvd_build_top_k(b, cvd_build_move_axis(b, x.padded, axis, last), x.sizes[axis].most,
                        !cvd_onnx_int(node, "largest", 1), length.value);
    if (node->output_count > 1)
        node->outputs[1] = cvd_build_indices_into(
            b, cvd_build_counted(b, cvd_build_move_axis(b, best.indices, last, axis), x.sizes),
            length);
    return cvd_build_counted(b, cvd_build_move_axis(b, best.values, last, axis), x.sizes);
}

static cvd_array *flattened(cvd_builder *b, cvd_array *x)
{
    if (!x || !cvd_builder_keeps_rows(b, x, ~0U))
        return NULL;
    return x->shape.rank == 1
               ? x
               : cvd_build_reshape(b, x, &(cvd_shape){1, {cvd_array_count(x)}}, CVD_NO_BATCH);
}

/* The row-major places of the elements that are not 0. */
static cvd_counted nonzero_places(cvd_builder *b, cvd_array *x)
{
    x = flattened(b, x);
    if (!x)
        return (cvd_counted){0};
    const int64_t length = cvd_array_count(x);
    const cvd_picked found = cvd_build_nonzero(b, x, cvd_min(length, CVD_MOST_CAPACITY));
    const cvd_size count = cvd_require_capacity(b, cvd_size_between(b, found.count, 0, length));
    return (cvd_counted){cvd_build_fitted(b, found.indices, &count), {count}};
}

/* Joins the coordinates that row-major places have in a shape, along a new first axis. */
static cvd_array *coordinates_of(cvd_builder *b, cvd_array *places, const cvd_shape *shape)
{
    cvd_array *rows[CVD_MAX_RANK] = {0};
    places = cvd_build_unsqueeze(b, places, 0);
    for (int axis = shape->rank - 1; axis > 0; axis--) {
        cvd_array *size = cvd_size_array(b, cvd_known_size(shape->dims[axis]));
        rows[axis] = cvd_build_binary(b, CVD_FN_MOD, places, size);
        places = cvd_build_binary(b, CVD_FN_DIV, places, size);
    }
    rows[0] = places;
    return b->failed ? NULL : cvd_build_concat(b, rows, (int)cvd_max(shape->rank, 1), 0);
}

static cvd_array *lower_nonzero(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    const cvd_counted x = cvd_counted_of(node->inputs[0]);
    const cvd_counted places = nonzero_places(b, cvd_build_fill_padding(b, &x, ~0U, NULL));
    const cvd_size sizes[] = {cvd_known_size(cvd_max(x.padded->shape.rank, 1)), places.sizes[0]};
    cvd_array *found =
        cvd_build_counted(b, coordinates_of(b, places.padded, &x.padded->shape), sizes);
    return x.padded->shape.rank == 1 ? cvd_build_indices_into(b, found, x.sizes[0]) : found;
}

/* Whatever the condition says past the end of the axis is ignored. */
static cvd_array *lower_compress(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    cvd_counted x = cvd_counted_of(node->inputs[0]), condition = cvd_counted_of(node->inputs[1]);
    if (!cvd_onnx_attribute(node, "axis") && x.padded->shape.rank != 1)
        x = cvd_counted_of(flattened(b, node->inputs[0]));
    if (!x.padded || condition.padded->shape.rank != 1)
        return cvd_build_fail(b, "its condition must have one axis");
    const int axis = cvd_onnx_axis(node, cvd_onnx_int(node, "axis", 0), x.padded->shape.rank);
    if (!cvd_builder_keeps_rows(b, x.padded, 1U << axis))
        return NULL;
    condition.sizes[0] = cvd_size_apply(b, CVD_FN_MIN, condition.sizes[0], x.sizes[axis]);
    condition.padded = cvd_build_fitted(b, condition.padded, condition.sizes);
    const cvd_counted places = nonzero_places(b, cvd_build_fill_padding(b, &condition, 1, NULL));
    x.sizes[axis] = places.sizes[0];
    return cvd_build_counted(b, cvd_build_pick(b, x.padded, axis, places.padded), x.sizes);
}

/* Lists the boxes that are kept in each class as rows of an image, a class and a box. */
static cvd_array *list_kept_boxes(cvd_builder *b, cvd_picked kept)
{
    if (!kept.indices)
        return NULL;
    const cvd_shape *shape = &kept.indices->shape;
    cvd_array *boxes = flattened(b, kept.indices);
    cvd_counted places = {.padded = cvd_build_places(b, shape->dims[2])};
    if (cvd_array_count(kept.count) == 1) {
        places.sizes[0] = cvd_size_between(b, kept.count, 0, shape->dims[2]);
    } else {
        places = nonzero_places(b, cvd_build_binary(b, CVD_FN_LESS, places.padded,
                                                    cvd_build_unsqueeze(b, kept.count, 2)));
        boxes = cvd_build_pick(b, boxes, 0, places.padded);
    }
    cvd_array *parts[] = {cvd_build_slice(b, coordinates_of(b, places.padded, shape), 0, 0, 2, 1),
                          cvd_build_unsqueeze(b, boxes, 0)};
    cvd_array *columns = b->failed ? NULL : cvd_build_concat(b, parts, 2, 0);
    return cvd_build_counted(b, cvd_build_move_axis(b, columns, 0, 1),
                             (cvd_size[]){places.sizes[0], cvd_known_size(3)});
}

static cvd_array *threshold_of(const cvd_onnx_node *node, int input)
{
    cvd_array *given = cvd_build_cast(node->b, cvd_onnx_input(node, input), CVD_TYPE_FLOAT);
    return cvd_build_reshape(node->b, given, &(cvd_shape){0}, CVD_NO_BATCH);
}

static cvd_array *lower_nms(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    cvd_counted boxes = cvd_counted_of(node->inputs[0]), scores = cvd_counted_of(node->inputs[1]);
    if (!cvd_builder_keeps_rows(b, boxes.padded, ~0U) ||
        !cvd_builder_keeps_rows(b, scores.padded, ~0U))
        return NULL;
    if (boxes.padded->shape.rank != 3 || scores.padded->shape.rank != 3 ||
        cvd_type_is_integer(scores.padded->type) || !cvd_size_is(boxes.sizes[2], 4) ||
        cvd_counted_axes(&scores) & 3 || !cvd_same_size(boxes.sizes[0], scores.sizes[0]) ||
        (cvd_size_is_known(boxes.sizes[1]) && cvd_size_is_known(scores.sizes[2]) &&
         !cvd_same_size(boxes.sizes[1], scores.sizes[2])))
        return cvd_build_fail(b, "boxes %s do not suit scores %s",
                              cvd_shape_format(&boxes.padded->shape).text,
                              cvd_shape_format(&scores.padded->shape).text);
    const cvd_size count = boxes.sizes[1] = scores.sizes[2] =
        cvd_require_equal(b, boxes.sizes[1], scores.sizes[2]);
    const cvd_size limit = cvd_onnx_input(node, 2) ? one_size(node, 2, "max_output_boxes_per_class")
                                                   : cvd_known_size(0);
    const cvd_suppression nms = {.boxes = cvd_build_fitted(b, boxes.padded, boxes.sizes),
                                 .scores = cvd_build_fitted(b, scores.padded, scores.sizes),
                                 .count = count.value,
                                 .limit = limit.value,
                                 .iou = cvd_onnx_input(node, 3) ? threshold_of(node, 3)
                                                                : cvd_build_scalar(b, 0),
                                 .least_score = threshold_of(node, 4),
                                 .capacity = cvd_min(limit.most, count.most),
                                 .centres = cvd_onnx_int(node, "center_point_box", 0)};
    cvd_array *clipped = cvd_build_unary(b, (cvd_function){CVD_FN_CLIP, 0, 1}, nms.iou);
    cvd_build_require(b, cvd_build_binary(b, CVD_FN_EQUAL, clipped, nms.iou),
                      "iou_threshold must be from 0 to 1");
    if (nms.capacity <= 0 || cvd_array_count(scores.padded) == 0)
        return cvd_build_reshape(b, cvd_build_places(b, 0), &(cvd_shape){2, {0, 3}}, CVD_NO_BATCH);
    cvd_array *kept = list_kept_boxes(b, cvd_build_nms(b, &nms));
    /* The columns of the image and the class are then all 0. */
    const bool one_class = scores.sizes[0].most * scores.sizes[1].most == 1;
    return one_class ? cvd_build_indices_into(b, kept, count) : kept;
}

const cvd_onnx_operator cvd_onnx_selection[] = {
    {"TopK", lower_top_k, 1, "axis largest sorted k", 0, 0, CVD_EXTRA_OUTPUTS},
    {"NonZero", lower_nonzero, 1, "", 0},
    {"Compress", lower_compress, 2, "axis", 0},
    {"NonMaxSuppression", lower_nms, 2, "center_point_box", 0},
    {0},
};
