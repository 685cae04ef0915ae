/* Operators that read or write the elements which indices choose. */
#include "formats/onnx/node.h"

#include "graph/build/indexing/indexing.h"

#include <inttypes.h>

static int axis_of(const cvd_onnx_node *node)
{
    return cvd_onnx_axis(node, cvd_onnx_int(node, "axis", 0), node->inputs[0]->shape.rank);
}

static cvd_array *lower_gather(const cvd_onnx_node *node)
{
    return cvd_build_take(node->b, node->inputs[0], node->inputs[1], axis_of(node));
}

static cvd_array *lower_gather_elements(const cvd_onnx_node *node)
{
    return cvd_build_gather_elements(node->b, node->inputs[0], node->inputs[1], axis_of(node));
}

static cvd_array *lower_gather_nd(const cvd_onnx_node *node)
{
    const int64_t shared = cvd_onnx_int(node, "batch_dims", 0);
    if (shared < 0 || shared >= node->inputs[0]->shape.rank)
        return cvd_build_fail(node->b, "batch_dims is %" PRId64 ", for %d axes", shared,
                              node->inputs[0]->shape.rank);
    return cvd_build_gather_nd(node->b, node->inputs[0], node->inputs[1], (int)shared);
}

/* In the order of cvd_scatter_reduction. */
#define REDUCTION "reduction=none|add|mul|max|min|mean"

static cvd_scatter_reduction reduction_of(const cvd_onnx_node *node)
{
    return (cvd_scatter_reduction)cvd_onnx_choice(node, "reduction");
}

static cvd_array *lower_scatter_elements(const cvd_onnx_node *node)
{
    return cvd_build_scatter_elements(node->b, node->inputs[0], node->inputs[1], node->inputs[2],
                                      axis_of(node), reduction_of(node));
}

static cvd_array *lower_scatter_nd(const cvd_onnx_node *node)
{
    return cvd_build_scatter_nd(node->b, node->inputs[0], node->inputs[1], node->inputs[2],
                                reduction_of(node));
}

static cvd_array *count_from(cvd_builder *b, int64_t first, int64_t count)
{
    return cvd_build_range(b, (double)first, 1, count, CVD_TYPE_INT64);
}

/* ONNX defines the result for an index that is out of range: every element is off. */
static cvd_array *lower_one_hot(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    const int rank = node->inputs[0]->shape.rank + 1;
    const int axis = cvd_onnx_axis(node, cvd_onnx_int(node, "axis", -1), rank);
    const int64_t depth = cvd_onnx_integer(node, cvd_onnx_get_list(node, 1, NULL), 0, 0);
    if (depth < 1)
        return cvd_build_fail(b, "its depth is %" PRId64 "; it must be above 0", depth);
    cvd_array *values = cvd_build_reshape(b, node->inputs[2], &(cvd_shape){1, {2}}, CVD_NO_BATCH);
    cvd_array *indices = cvd_build_cast(b, node->inputs[0], CVD_TYPE_INT64);
    cvd_array *negative = cvd_build_binary(b, CVD_FN_LESS, indices, cvd_build_scalar(b, 0));
    cvd_array *turn = cvd_build_binary(b, CVD_FN_MASK, count_from(b, depth, 1), negative);
    turn = indices ? cvd_build_reshape(b, turn, &indices->shape, indices->batch) : NULL;
    indices = cvd_build_unsqueeze(b, cvd_build_binary(b, CVD_FN_ADD, indices, turn), axis);
    cvd_array *classes = count_from(b, 0, depth);
    for (int i = axis + 1; i < rank; i++)
        classes = cvd_build_unsqueeze(b, classes, 1);
    cvd_array *hot = cvd_build_binary(b, CVD_FN_EQUAL, indices, classes);
    if (!hot)
        return NULL;
    cvd_shape choices = hot->shape;
    choices.dims[rank - 1] = 2;
    return cvd_build_gather(b, cvd_build_expand(b, values, &choices, CVD_NO_BATCH), hot, rank - 1);
}

static cvd_array *lower_triangle(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    cvd_array *x = node->inputs[0], *k = cvd_onnx_input(node, 1);
    const int rank = x->shape.rank;
    if (rank < 2)
        return cvd_build_fail(b, "%s is not a matrix", cvd_shape_format(&x->shape).text);
    if (!cvd_builder_keeps_rows(b, x, 3U << (rank - 2)))
        return NULL;
    cvd_array *rows = cvd_build_unsqueeze(b, count_from(b, 0, x->shape.dims[rank - 2]), 1);
    const bool upper = cvd_onnx_int(node, "upper", 1);
    /* Columns are counted from one beside, so that the comparison takes in the diagonal. */
    cvd_array *columns = count_from(b, upper ? 1 : -1, x->shape.dims[rank - 1]);
    if (k) {
        k = cvd_build_cast(b, cvd_build_reshape(b, k, &(cvd_shape){0}, CVD_NO_BATCH),
                           CVD_TYPE_INT64);
        k = cvd_build_unary(b, (cvd_function){CVD_FN_CLIP, -0x1p32F, 0x1p32F}, k);
        rows = cvd_build_binary(b, CVD_FN_ADD, rows, k);
    }
    cvd_array *kept =
        cvd_build_binary(b, CVD_FN_LESS, upper ? rows : columns, upper ? columns : rows);
    return cvd_onnx_select(b, kept, x, cvd_build_retype(b, cvd_build_scalar(b, 0), x->type));
}

const cvd_onnx_operator cvd_onnx_gathering[] = {
    {"Gather", lower_gather, 2, "axis", 0},
    {"GatherElements", lower_gather_elements, 2, "axis", 0},
    {"GatherND", lower_gather_nd, 2, "batch_dims", 0},
    {"Scatter", lower_scatter_elements, 3, "axis", 0},
    {"ScatterElements", lower_scatter_elements, 3, "axis " REDUCTION, 0},
    {"ScatterND", lower_scatter_nd, 3, REDUCTION, 0},
    {"OneHot", lower_one_hot, 3, "axis", 0, CVD_INPUT(1)},
    {"Trilu", lower_triangle, 1, "upper", 0},
    {0},
};
