/* Rules for the operators that read or write by indices. */
#include "formats/onnx/counted/counted.h"

/* The padded indices into `depth` axes of these sizes, with 0 in their padding. Where a size is not
 * known, or if `from_start` asks for it, they are checked here and none is left negative. */
static cvd_array *usable_indices(cvd_builder *b, const cvd_counted *indices, const cvd_size *sizes,
                                 int depth, bool from_start)
{
    if (!indices->padded || !cvd_type_is_integer(indices->padded->type))
        return cvd_build_fail(b, "its indices must be integers");
    for (int axis = 0; axis < depth; axis++)
        from_start |= !cvd_size_is_known(sizes[axis]);
    if (!from_start)
        return cvd_build_fill_padding(b, indices, ~0U, NULL);
    cvd_array *limits =
        cvd_build_size_list(b, sizes, &(cvd_shape){depth > 1, {depth}}, CVD_TYPE_INT64);
    cvd_array *given = cvd_build_cast(b, indices->padded, CVD_TYPE_INT64);
    cvd_array *negative = cvd_build_binary(b, CVD_FN_LESS, given, cvd_build_scalar(b, 0));
    cvd_array *places =
        cvd_build_binary(b, CVD_FN_ADD, given, cvd_build_binary(b, CVD_FN_MASK, limits, negative));
    cvd_array *inside = cvd_build_binary(
        b, CVD_FN_MIN, cvd_build_binary(b, CVD_FN_LESS, places, limits),
        cvd_build_binary(b, CVD_FN_LESS, cvd_size_array(b, cvd_known_size(-1)), places));
    cvd_array *used = cvd_build_in_use(b, indices, ~0U);
    inside = cvd_build_binary(b, CVD_FN_MIN, inside, used);
    cvd_build_require(b, cvd_build_binary(b, CVD_FN_EQUAL, inside, used),
                      "an index is outside its axis");
    return cvd_build_fill_unless(b, inside, places, NULL);
}

/* The result's axes are the first `before` of x, the first `picks` of the indices, and those of x
 * from `after` on. */
static cvd_array *gather(const cvd_onnx_node *node, int before, int picks, int after)
{
    const cvd_counted x = cvd_counted_of(node->inputs[0]),
                      indices = cvd_counted_of(node->inputs[1]);
    cvd_array *padded;
    if (picks == 1 && after == before + 1 && cvd_indices_suit(node->inputs[1], x.sizes[before])) {
        padded = cvd_build_pick(node->b, x.padded, before, indices.padded);
    } else {
        cvd_array *inputs[] = {
            x.padded, usable_indices(node->b, &indices, x.sizes + before, after - before, false)};
        padded = cvd_onnx_lower_padded(node, inputs, 2);
    }
    cvd_size sizes[CVD_MAX_RANK];
    for (int axis = 0; padded && axis < padded->shape.rank; axis++)
        sizes[axis] = axis < before           ? x.sizes[axis]
                      : axis < before + picks ? indices.sizes[axis - before]
                                              : x.sizes[axis - before - picks + after];
    return cvd_build_counted(node->b, padded, sizes);
}

cvd_array *cvd_counted_gather(const cvd_onnx_node *node)
{
    const int axis =
        cvd_onnx_axis(node, cvd_onnx_int(node, "axis", 0), node->inputs[0]->shape.rank);
    return gather(node, axis, node->inputs[1]->shape.rank, axis + 1);
}

/* How many axes of x an index of GatherND or ScatterND names; 0 after a failure. */
static int index_depth(const cvd_onnx_node *node)
{
    const cvd_counted indices = cvd_counted_of(node->inputs[1]);
    const int last = indices.padded->shape.rank - 1;
    if (last >= 0 && cvd_size_is_known(indices.sizes[last]) && indices.sizes[last].most > 0 &&
        indices.sizes[last].most <= node->inputs[0]->shape.rank)
        return (int)indices.sizes[last].most;
    (void)cvd_build_fail(node->b, "the last axis of its indices does not suit its data");
    return 0;
}

cvd_array *cvd_counted_gather_nd(const cvd_onnx_node *node)
{
    if (cvd_onnx_int(node, "batch_dims", 0) != 0)
        return cvd_onnx_refuse_counted(node, "have batch_dims with a tensor");
    const int depth = index_depth(node);
    return depth ? gather(node, 0, node->inputs[1]->shape.rank - 1, depth) : NULL;
}

cvd_array *cvd_counted_gather_elements(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    const cvd_counted x = cvd_counted_of(node->inputs[0]);
    cvd_counted indices = cvd_counted_of(node->inputs[1]);
    const int rank = x.padded->shape.rank;
    const int axis = cvd_onnx_axis(node, cvd_onnx_int(node, "axis", 0), rank);
    for (int a = 0; a < rank; a++)
        if (a != axis)
            indices.sizes[a] = cvd_require_within(b, indices.sizes[a], x.sizes[a],
                                                  "its indices are larger than its data");
    indices.padded = cvd_build_fitted(b, indices.padded, indices.sizes);
    cvd_array *inputs[] = {x.padded, usable_indices(b, &indices, x.sizes + axis, 1, false)};
    return cvd_build_counted(b, cvd_onnx_lower_padded(node, inputs, 2), indices.sizes);
}

/* The updates in the padding go to a spare place at the end of the first axis. */
cvd_array *cvd_counted_scatter_nd(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    const cvd_counted x = cvd_counted_of(node->inputs[0]);
    cvd_counted indices = cvd_counted_of(node->inputs[1]),
                updates = cvd_counted_of(node->inputs[2]);
    const int depth = index_depth(node), picks = indices.padded->shape.rank - 1;
    if (!depth || updates.padded->shape.rank != picks + x.padded->shape.rank - depth)
        return cvd_build_fail(b, "its updates do not suit its indices and data");
    for (int axis = 0; axis < updates.padded->shape.rank; axis++) {
        const cvd_size wanted = axis < picks ? indices.sizes[axis] : x.sizes[axis - picks + depth];
        cvd_require_equal(b, updates.sizes[axis], wanted);
        updates.sizes[axis] = wanted;
    }
    cvd_size spare[CVD_MAX_RANK] = {cvd_known_size(x.sizes[0].most)};
    cvd_array *places = cvd_build_fill_unless(
        b, cvd_build_in_use(b, &indices, ~0U), usable_indices(b, &indices, x.sizes, depth, true),
        cvd_build_size_list(b, spare, &(cvd_shape){1, {depth}}, CVD_TYPE_INT64));
    cvd_array *inputs[] = {cvd_build_with_capacity(b, x.padded, 0, x.sizes[0].most + 1), places,
                           cvd_build_fitted(b, updates.padded, updates.sizes)};
    return cvd_build_counted(b, cvd_onnx_lower_padded(node, inputs, 3), x.sizes);
}

/* A keypoint detector samples a descriptor at each point that it has found. */
cvd_array *cvd_counted_grid_sample(const cvd_onnx_node *node)
{
    const cvd_counted grid = cvd_counted_of(node->inputs[1]);
    const int last = grid.padded->shape.rank - 1;
    if (cvd_array_is_counted(node->inputs[0]) || !cvd_size_is_known(grid.sizes[0]) ||
        !cvd_size_is_known(grid.sizes[last]))
        return cvd_onnx_refuse_counted(node, "take anything but a list of places");
    cvd_array *padded = cvd_onnx_lower_padded(node, NULL, 0);
    cvd_size sizes[CVD_MAX_RANK];
    for (int axis = 0; padded && axis <= last; axis++)
        sizes[axis] = axis < 2 ? cvd_known_size(padded->shape.dims[axis]) : grid.sizes[axis - 1];
    return cvd_build_counted(node->b, padded, sizes);
}
