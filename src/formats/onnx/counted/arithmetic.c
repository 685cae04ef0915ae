/* Rules for the operators that compute with elements. */
#include "formats/onnx/counted/counted.h"

#include <math.h>

/* Only a size that is known to be 1 broadcasts. */
cvd_array *cvd_counted_elementwise(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    if (cvd_onnx_attribute(node, "axis"))
        return cvd_onnx_refuse_counted(node, "broadcast by \"axis\" with a tensor");
    const int count = cvd_onnx_is(node, "CastLike") ? 1 : node->input_count;
    cvd_size aligned[CVD_MAX_RANK], *const end = aligned + CVD_MAX_RANK;
    for (cvd_size *size = aligned; size < end; size++)
        *size = cvd_known_size(1);
    for (int i = 0; i < count; i++) {
        const cvd_counted x = cvd_counted_of(node->inputs[i]);
        for (int axis = 0; x.padded && axis < x.padded->shape.rank; axis++) {
            cvd_size *size = end - x.padded->shape.rank + axis;
            if (!cvd_size_is(x.sizes[axis], 1))
                *size = cvd_size_is(*size, 1) ? x.sizes[axis]
                                              : cvd_require_equal(b, *size, x.sizes[axis]);
        }
    }
    cvd_array **inputs = cvd_builder_alloc(b, count, sizeof(cvd_array *));
    for (int i = 0; inputs && i < count; i++) {
        cvd_counted x = cvd_counted_of(node->inputs[i]);
        for (int axis = 0; x.padded && axis < x.padded->shape.rank; axis++)
            if (!cvd_size_is(x.sizes[axis], 1))
                x.sizes[axis] = end[axis - x.padded->shape.rank];
        inputs[i] = cvd_build_fitted(b, x.padded, x.sizes);
    }
    cvd_array *padded = cvd_onnx_lower_padded(node, inputs, count);
    return padded ? cvd_build_counted(b, padded, end - padded->shape.rank) : NULL;
}

/* The number that changes nothing in the node's fold; NULL for 0. */
static cvd_array *neutral_element(const cvd_onnx_node *node)
{
    const cvd_type type = node->inputs[0]->type;
    const bool lowest = cvd_onnx_is(node, "ReduceMax ArgMax Softmax LogSoftmax");
    if (!lowest && !cvd_onnx_is(node, "ReduceMin ArgMin"))
        return cvd_onnx_is(node, "ReduceProd") ? cvd_build_scalar(node->b, 1) : NULL;
    if (!cvd_type_is_integer(type))
        return cvd_build_scalar(node->b, lowest ? -INFINITY : INFINITY);
    return cvd_size_array(
        node->b, cvd_known_size(lowest ? cvd_type_of(type)->least : cvd_type_of(type)->most));
}

/* Gives a result the sizes of x, without these axes or with 1 for them. */
static cvd_array *after_folding(const cvd_onnx_node *node, cvd_array *padded, unsigned axes)
{
    const cvd_counted x = cvd_counted_of(node->inputs[0]);
    cvd_size sizes[CVD_MAX_RANK];
    for (int axis = 0, kept = 0; axis < x.padded->shape.rank; axis++)
        if (!cvd_axis_in(axes, axis) || cvd_onnx_int(node, "keepdims", 1))
            sizes[kept++] = cvd_axis_in(axes, axis) ? cvd_known_size(1) : x.sizes[axis];
    return cvd_build_counted(node->b, padded, sizes);
}

/* The mean of no elements is 0, as in ONNX Runtime. */
static cvd_array *mean_of(const cvd_onnx_node *node, cvd_array *filled, unsigned axes)
{
    cvd_builder *b = node->b;
    const cvd_counted x = cvd_counted_of(node->inputs[0]);
    cvd_size terms = cvd_known_size(1);
    for (int axis = 0; axis < x.padded->shape.rank; axis++)
        if (cvd_axis_in(axes, axis))
            terms = cvd_size_apply(b, CVD_FN_MUL, terms, x.sizes[axis]);
    if (cvd_type_is_integer(x.padded->type))
        filled = cvd_build_cast(b, filled, CVD_TYPE_INT64);
    cvd_array *mean =
        cvd_build_binary(b, CVD_FN_DIV, cvd_build_reduce(b, CVD_FOLD_SUM, filled, axes),
                         cvd_size_array(b, cvd_size_with(b, CVD_FN_MAX, terms, 1)));
    mean = cvd_build_cast(b, mean, x.padded->type);
    return cvd_onnx_int(node, "keepdims", 1) ? mean : cvd_build_squeeze(b, mean, axes);
}

cvd_array *cvd_counted_reduce(const cvd_onnx_node *node)
{
    const cvd_counted x = cvd_counted_of(node->inputs[0]);
    const cvd_onnx_list given = cvd_onnx_get_list(node, 1, "axes");
    const int rank = x.padded->shape.rank;
    const unsigned axes = given.count > 0 ? cvd_onnx_axis_set(node, given, rank)
                          : cvd_onnx_int(node, "noop_with_empty_axes", 0) ? 0
                                                                          : (1U << rank) - 1;
    cvd_array *filled = cvd_build_fill_padding(node->b, &x, axes, neutral_element(node));
    return after_folding(node,
                         cvd_onnx_is(node, "ReduceMean") && axes & cvd_counted_axes(&x)
                             ? mean_of(node, filled, axes)
                             : cvd_onnx_lower_padded(node, &filled, 1),
                         axes);
}

cvd_array *cvd_counted_argmax(const cvd_onnx_node *node)
{
    const cvd_counted x = cvd_counted_of(node->inputs[0]);
    const int axis = cvd_onnx_axis(node, cvd_onnx_int(node, "axis", 0), x.padded->shape.rank);
    cvd_array *filled = cvd_build_fill_padding(node->b, &x, 1U << axis, neutral_element(node));
    cvd_array *index = cvd_onnx_lower_padded(node, &filled, 1);
    if (!cvd_size_is_known(x.sizes[axis])) {
        const cvd_size last = cvd_size_with(node->b, CVD_FN_SUB, x.sizes[axis], 1);
        cvd_build_require(node->b, cvd_build_cast(node->b, x.sizes[axis].value, CVD_TYPE_BOOL),
                          "its axis has no elements");
        /* With select_last_index, the padding wins a tie with elements as extreme as itself. */
        index = cvd_build_binary(node->b, CVD_FN_MIN, index, cvd_size_array(node->b, last));
    }
    return after_folding(node, index, 1U << axis);
}

cvd_array *cvd_counted_softmax(const cvd_onnx_node *node)
{
    const cvd_counted x = cvd_counted_of(node->inputs[0]);
    const bool flattens = node->opset < 13;
    const int axis =
        cvd_onnx_axis(node, cvd_onnx_int(node, "axis", flattens ? 1 : -1), x.padded->shape.rank);
    cvd_array *filled =
        cvd_build_fill_padding(node->b, &x, (flattens ? ~0U : 1U) << axis, neutral_element(node));
    return cvd_build_counted(node->b, cvd_onnx_lower_padded(node, &filled, 1), x.sizes);
}

/* Detectors multiply each box's coefficients with a matrix of mask prototypes. */
cvd_array *cvd_counted_matmul(const cvd_onnx_node *node)
{
    cvd_counted x = cvd_counted_of(node->inputs[0]);
    const cvd_array *y = node->inputs[1];
    if (cvd_array_is_counted(y) || y->shape.rank != 2 ||
        !cvd_size_is_known(x.sizes[x.padded->shape.rank - 1]))
        return cvd_onnx_refuse_counted(node, "multiply anything but the rows of a tensor");
    x.sizes[x.padded->shape.rank - 1] = cvd_known_size(y->shape.dims[1]);
    return cvd_build_counted(node->b, cvd_onnx_lower_padded(node, NULL, 0), x.sizes);
}
