/* The ways to gather. All become a `gather` layer, or a table if the indices are constants. */
#include "graph/build/indexing/indices.h"

static cvd_array *gather_constants(cvd_builder *b, const cvd_array *x, const cvd_array *indices,
                                   int axis, const cvd_array *like)
{
    cvd_array *result = cvd_build_blank(b, like);
    for (int64_t i = 0, count = cvd_array_count(like); result && i < count; i++)
        cvd_array_put(b, result, i, cvd_array_at(x, cvd_indexed_place(x, indices, axis, i)));
    return b->failed ? NULL : result;
}

cvd_array *cvd_build_gather(cvd_builder *b, cvd_array *x, cvd_array *indices, int axis)
{
    if (!x || !indices)
        return NULL;
    const cvd_array like = {.shape = indices->shape, .batch = indices->batch, .type = x->type};
    if (cvd_array_count(indices) == 0 ||
        (cvd_array_is_constant(x) && cvd_array_is_constant(indices)))
        return gather_constants(b, x, indices, axis, &like);
    const cvd_operation gather = {
        .op = CVD_OP_GATHER,
        .gather.nest = {.marked = 1U << axis, .extent = (int)x->shape.dims[axis]}};
    cvd_array reached = *x;
    for (int i = 0; i < x->shape.rank; i++)
        reached.shape.dims[i] = i == axis ? x->shape.dims[i] : indices->shape.dims[i];
    const cvd_place place = cvd_place_by_axis(b, &like, cvd_array_channel_axis(x));
    return cvd_build_nest(b, gather, cvd_build_clone(b, &reached), indices, &place);
}

cvd_array *cvd_build_gather_elements(cvd_builder *b, cvd_array *x, cvd_array *indices, int axis)
{
    if (!x || !indices || !cvd_builder_keeps_rows(b, x, 1U << axis))
        return NULL;
    bool fits = indices->shape.rank == x->shape.rank;
    for (int i = 0; i < x->shape.rank; i++)
        fits &= i == axis || indices->shape.dims[i] <= x->shape.dims[i];
    const bool rows_match = cvd_same_batch(x, indices) &&
                            x->shape.dims[x->batch.axis] == indices->shape.dims[x->batch.axis];
    if (cvd_array_is_batched(x) ? !rows_match
                                : cvd_array_is_batched(indices) && indices->batch.axis != axis)
        return cvd_build_fail_batch(b);
    if (!fits)
        return cvd_build_fail(b, "indices %s do not suit axis %d of shape %s",
                              cvd_shape_format(&indices->shape).text, axis,
                              cvd_shape_format(&x->shape).text);
    const int64_t extent = x->shape.dims[axis];
    return cvd_build_gather(b, x, cvd_build_checked_indices(b, indices, -extent, extent), axis);
}

/* A table becomes a slice where it can, and otherwise runs on the fast kernels. */
static cvd_array *take_by_table(cvd_builder *b, cvd_array *x, const cvd_array *indices, int axis)
{
    cvd_table *table = cvd_builder_table(b, cvd_array_count(indices), 1);
    for (int64_t i = 0; table && i < table->size; i++)
        table->taps[i] = (cvd_tap){(float)cvd_index_at(indices, i, x->shape.dims[axis]), 1};
    return cvd_build_resample(b, x, axis, table);
}

/* The indices are [shared axes..., count], and are repeated along the other axes of x. */
static cvd_array *take_by_list(cvd_builder *b, cvd_array *x, const cvd_array *list, int axis)
{
    if (!list)
        return NULL;
    const int shared = list->shape.rank - 1;
    cvd_array indices = *list;
    indices.shape = x->shape;
    indices.shape.dims[axis] = list->shape.dims[shared];
    for (int i = shared; i < CVD_MAX_RANK; i++)
        indices.steps[i] = i == axis ? list->steps[shared] : (cvd_stride){0};
    indices.batch = cvd_is_batch_axis(list, shared) ? cvd_batch_at(list, axis) : x->batch;
    return cvd_builder_admits(b, &indices.shape)
               ? cvd_build_gather(b, x, cvd_build_clone(b, &indices), axis)
               : NULL;
}

/* The indices are checked. Their first `shared` axes are those of x, and the rest replace `axis`.
 */
static cvd_array *take(cvd_builder *b, cvd_array *x, cvd_array *indices, int axis, int shared)
{
    if (!x || !indices)
        return NULL;
    const bool x_shares = cvd_array_is_batched(x) && x->batch.axis < shared;
    const bool indices_share = cvd_array_is_batched(indices) && indices->batch.axis < shared;
    if (x_shares || indices_share ? !cvd_same_batch(x, indices)
                                  : cvd_array_is_batched(x) && cvd_array_is_batched(indices))
        return cvd_build_fail_batch(b);
    const int picks = indices->shape.rank - shared;
    cvd_shape shape = {.rank = x->shape.rank - 1 + picks};
    if (shape.rank > CVD_MAX_RANK)
        return cvd_build_fail(b, "it makes a tensor of more than %d axes", CVD_MAX_RANK);
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = i < axis           ? x->shape.dims[i]
                        : i < axis + picks ? indices->shape.dims[i - axis + shared]
                                           : x->shape.dims[i - picks + 1];
    const cvd_batch_factor batch =
        cvd_array_is_batched(x)
            ? cvd_batch_at(x, x->batch.axis + (x->batch.axis > axis ? picks - 1 : 0))
            : cvd_batch_at(indices, indices->batch.axis - shared + axis);
    const bool tabular = cvd_array_is_constant(indices) && !cvd_array_is_batched(indices) &&
                         shared == 0 && x->shape.dims[axis] <= CVD_MOST_TABLE_INDEX;
    cvd_array *taken =
        tabular
            ? take_by_table(b, x, indices, axis)
            : take_by_list(b, x, cvd_build_merge_axes(b, indices, shared, shared + picks), axis);
    return cvd_build_reshape(b, taken, &shape, batch);
}

cvd_array *cvd_build_take(cvd_builder *b, cvd_array *x, cvd_array *indices, int axis)
{
    if (!x || !cvd_builder_keeps_rows(b, x, 1U << axis))
        return NULL;
    const int64_t extent = x->shape.dims[axis];
    return take(b, x, cvd_build_checked_indices(b, indices, -extent, extent), axis, 0);
}

cvd_array *cvd_build_gather_nd(cvd_builder *b, cvd_array *x, cvd_array *indices, int shared_axes)
{
    cvd_array *linear = x && indices ? cvd_build_linear_indices(b, indices, x, shared_axes) : NULL;
    if (!linear)
        return NULL;
    for (int axis = 0; axis < shared_axes; axis++) {
        if (indices->shape.dims[axis] == x->shape.dims[axis])
            continue;
        if (cvd_is_batch_axis(x, axis) || cvd_is_batch_axis(indices, axis))
            return cvd_build_fail_batch(b);
        return cvd_build_fail(b, "indices %s and shape %s differ in their first %d axes",
                              cvd_shape_format(&indices->shape).text,
                              cvd_shape_format(&x->shape).text, shared_axes);
    }
    const int end = shared_axes + (int)indices->shape.dims[indices->shape.rank - 1];
    return take(b, cvd_build_merge_axes(b, x, shared_axes, end), linear, shared_axes, shared_axes);
}
