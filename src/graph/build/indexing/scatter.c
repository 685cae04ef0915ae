/* The ways to scatter. An assignment at constant places becomes copies, and all else a `scatter`.
 */
#include "graph/build/indexing/indices.h"

/* The indices have the shape of the updates. */
static cvd_array *scatter_constants(cvd_builder *b, const cvd_array *x, const cvd_array *indices,
                                    const cvd_array *updates, int axis,
                                    cvd_scatter_reduction reduction)
{
    static const cvd_function_kind kinds[] = {CVD_FN_COPY, CVD_FN_ADD, CVD_FN_MUL, CVD_FN_MAX,
                                              CVD_FN_MIN};
    const int64_t count = cvd_array_count(updates);
    cvd_array *result = indices && cvd_builder_spend(b, count) ? cvd_build_blank(b, x) : NULL;
    for (int64_t i = 0, size = cvd_array_count(x); result && i < size; i++)
        cvd_array_put(b, result, i, cvd_array_at(x, i));
    for (int64_t i = 0; result && i < count; i++) {
        const int64_t place = cvd_indexed_place(x, indices, axis, i);
        cvd_array_put(b, result, place,
                      cvd_number_apply(b, (cvd_function){.kind = kinds[reduction]},
                                       cvd_type_is_integer(x->type), cvd_array_at(updates, i),
                                       cvd_array_at(result, place)));
    }
    return b->failed ? NULL : result;
}

static cvd_array *add_scatter(cvd_builder *b, cvd_array *x, cvd_array *indices, cvd_array *updates,
                              int axis, cvd_scatter_reduction reduction)
{
    const bool shared = cvd_array_count(indices) != cvd_array_count(updates);
    int channel_axis = cvd_array_channel_axis(cvd_array_is_constant(x) ? updates : x);
    channel_axis = shared && channel_axis <= axis ? CVD_FLAT : channel_axis;
    const cvd_operation scatter = {
        .op = CVD_OP_SCATTER,
        .scatter = {cvd_lines_along(&x->shape, axis, channel_axis), reduction}};
    const cvd_place place = cvd_place_by_axis(b, x, channel_axis);
    x = cvd_build_store(b, x, channel_axis);
    indices = cvd_build_store(b, indices, shared ? CVD_FLAT : channel_axis);
    updates = cvd_build_store(b, updates, channel_axis);
    if (!x || !indices || !updates)
        return NULL;
    return cvd_build_layer_at(b, &scatter, (int[]){x->tensor, indices->tensor, updates->tensor}, 3,
                              &place);
}

/* The updates differ from x only along the axis. The checked indices have their shape, or that with
 * ones after the axis. Integers that can overflow are combined in 64 bits, and then wrapped. */
static cvd_array *scatter(cvd_builder *b, cvd_array *x, cvd_array *indices, cvd_array *updates,
                          int axis, cvd_scatter_reduction reduction)
{
    if (!x || !indices || !updates)
        return NULL;
    if (cvd_array_count(updates) == 0)
        return x;
    const cvd_type type = x->type;
    const bool widens = cvd_type_is_integer(type) && reduction != CVD_SCATTER_REPLACE;
    x = widens ? cvd_build_cast(b, x, CVD_TYPE_INT64) : x;
    updates = cvd_build_cast(b, updates, widens ? CVD_TYPE_INT64 : type);
    if (!x || !updates)
        return NULL;
    const bool folds = cvd_array_is_constant(x) && cvd_array_is_constant(indices) &&
                       cvd_array_is_constant(updates) && reduction != CVD_SCATTER_MEAN;
    return cvd_build_cast(b,
                          folds ? scatter_constants(b, x, cvd_build_broadcast(b, indices, updates),
                                                    updates, axis, reduction)
                                : add_scatter(b, x, indices, updates, axis, reduction),
                          type);
}

static cvd_array *join(cvd_builder *b, cvd_array *const *parts, int count, int axis)
{
    return b->failed ? NULL : cvd_build_concat(b, parts, count, axis);
}

/* Indices may cover only a corner of the other axes, from `other` on. The rest of x is kept. */
static cvd_array *scatter_corner(cvd_builder *b, cvd_array *x, cvd_array *indices,
                                 cvd_array *updates, int axis, cvd_scatter_reduction reduction,
                                 int other)
{
    if (!x || !indices || other == x->shape.rank)
        return scatter(b, x, indices, updates, axis, reduction);
    const int64_t size = x->shape.dims[other], covered = indices->shape.dims[other];
    if (other == axis || covered == size)
        return scatter_corner(b, x, indices, updates, axis, reduction, other + 1);
    cvd_array *corner = scatter_corner(b, cvd_build_slice(b, x, other, 0, covered, 1), indices,
                                       updates, axis, reduction, other + 1);
    return join(b,
                (cvd_array *[]){corner, cvd_build_slice(b, x, other, covered, size - covered, 1)},
                2, other);
}

cvd_array *cvd_build_scatter_elements(cvd_builder *b, cvd_array *x, cvd_array *indices,
                                      cvd_array *updates, int axis, cvd_scatter_reduction reduction)
{
    if (!x || !indices || !updates || !cvd_builder_keeps_rows(b, x, 1U << axis))
        return NULL;
    if (!cvd_same_batch(x, indices) || !cvd_same_batch(x, updates))
        return cvd_build_fail_batch(b);
    bool fits = indices->shape.rank == x->shape.rank && updates->shape.rank == x->shape.rank;
    for (int i = 0; i < x->shape.rank; i++)
        fits &= indices->shape.dims[i] == updates->shape.dims[i] &&
                (i == axis || indices->shape.dims[i] <= x->shape.dims[i]);
    if (!fits)
        return cvd_build_fail(b, "indices %s and updates %s do not suit axis %d of shape %s",
                              cvd_shape_format(&indices->shape).text,
                              cvd_shape_format(&updates->shape).text, axis,
                              cvd_shape_format(&x->shape).text);
    const int64_t extent = x->shape.dims[axis];
    return scatter_corner(b, x, cvd_build_checked_indices(b, indices, -extent, extent), updates,
                          axis, reduction, 0);
}

/* Linear indices that name `count` places along an axis of `extent`, and with each of them every
 * place along the axes before it and the `inner` places after it. */
typedef struct {
    const cvd_array *linear;
    int64_t extent, count, inner;
} slab;

static int64_t slab_place(const slab *s, int64_t i)
{
    return cvd_index_at(s->linear, i * s->inner, 0) / s->inner % s->extent;
}

static bool is_slab(const slab *s)
{
    for (int64_t i = 0, total = cvd_array_count(s->linear); i < total; i++) {
        const int64_t line = i / s->inner;
        const int64_t place = line / s->count * s->extent + slab_place(s, line % s->count);
        if (cvd_index_at(s->linear, i, 0) != place * s->inner + i % s->inner)
            return false;
    }
    return true;
}

/* A run of places is a concat. Any others are picked from x and the updates side by side. */
static cvd_array *assign_slab(cvd_builder *b, cvd_array *x, cvd_array *updates, int axis,
                              const slab *s)
{
    const int64_t first = slab_place(s, 0), end = first + s->count;
    bool is_run = true;
    for (int64_t i = 0; is_run && i < s->count; i++)
        is_run = slab_place(s, i) == first + i;
    if (is_run)
        return join(b,
                    (cvd_array *[]){cvd_build_slice(b, x, axis, 0, first, 1), updates,
                                    cvd_build_slice(b, x, axis, end, s->extent - end, 1)},
                    3, axis);
    cvd_table *table = cvd_builder_table(b, s->extent, 1);
    for (int64_t i = 0; table && i < s->extent + s->count; i++)
        table->taps[i < s->extent ? i : slab_place(s, i - s->extent)] = (cvd_tap){(float)i, 1};
    return cvd_build_resample(b, join(b, (cvd_array *[]){x, updates}, 2, axis), axis, table);
}

/* NULL without a failure if the constant indices are no slab along any of the first axes. */
static cvd_array *try_assignment(cvd_builder *b, cvd_array *x, const cvd_array *linear,
                                 cvd_array *updates, int axes)
{
    const int64_t total = cvd_array_count(linear), places = cvd_shape_product(&x->shape, 0, axes);
    for (int axis = axes - 1; total > 0 && axis >= 0; axis--) {
        const int64_t extent = x->shape.dims[axis], others = places / extent;
        const slab s = {linear, extent, total / others,
                        cvd_shape_product(&x->shape, axis + 1, axes)};
        if (total % others != 0 || extent + s.count > CVD_MOST_TABLE_INDEX || !is_slab(&s))
            continue;
        cvd_shape shape = x->shape;
        shape.dims[axis] = s.count;
        updates = cvd_build_reshape(b, cvd_build_cast(b, updates, x->type), &shape, x->batch);
        return assign_slab(b, x, updates, axis, &s);
    }
    return NULL;
}

cvd_array *cvd_build_scatter_nd(cvd_builder *b, cvd_array *x, cvd_array *indices,
                                cvd_array *updates, cvd_scatter_reduction reduction)
{
    cvd_array *linear = x && indices && updates ? cvd_build_linear_indices(b, indices, x, 0) : NULL;
    if (!linear)
        return NULL;
    const int picks = linear->shape.rank, axes = (int)indices->shape.dims[picks];
    if (cvd_array_is_batched(indices) || updates->batch.inner != x->batch.inner ||
        (cvd_array_is_batched(x) && updates->batch.axis - picks != x->batch.axis - axes))
        return cvd_build_fail_batch(b);
    bool fits = updates->shape.rank == picks + x->shape.rank - axes;
    for (int i = 0; fits && i < updates->shape.rank; i++)
        fits = updates->shape.dims[i] ==
               (i < picks ? linear->shape.dims[i] : x->shape.dims[i - picks + axes]);
    if (!fits)
        return cvd_build_fail(b, "updates %s do not suit indices %s into shape %s",
                              cvd_shape_format(&updates->shape).text,
                              cvd_shape_format(&indices->shape).text,
                              cvd_shape_format(&x->shape).text);
    if (cvd_array_count(updates) == 0)
        return x;
    if (reduction == CVD_SCATTER_REPLACE && cvd_array_is_constant(linear) &&
        !(cvd_array_is_constant(x) && cvd_array_is_constant(updates))) {
        cvd_array *assigned = try_assignment(b, x, linear, updates, axes);
        if (assigned || b->failed)
            return assigned;
    }
    linear = cvd_build_merge_axes(b, linear, 0, picks);
    for (int axis = axes; axis < x->shape.rank; axis++)
        linear = cvd_build_unsqueeze(b, linear, 1);
    cvd_array *rows = cvd_build_merge_axes(b, x, 0, axes);
    rows = scatter(b, rows, linear, cvd_build_merge_axes(b, updates, 0, picks), 0, reduction);
    return cvd_build_reshape(b, rows, &x->shape, x->batch);
}

cvd_array *cvd_build_unpool(cvd_builder *b, cvd_array *x, cvd_array *indices,
                            const cvd_shape *shape)
{
    if (!x || !indices || !cvd_builder_keeps_rows(b, x, ~0U) ||
        !cvd_builder_keeps_rows(b, indices, ~0U) || !cvd_builder_admits(b, shape))
        return NULL;
    if (!cvd_shape_equal(&x->shape, &indices->shape))
        return cvd_build_fail(b, "indices %s do not have the shape of its input, %s",
                              cvd_shape_format(&indices->shape).text,
                              cvd_shape_format(&x->shape).text);
    const cvd_shape flat = {1, {cvd_shape_elements(shape)}};
    cvd_array *zero = cvd_build_retype(b, cvd_build_scalar(b, 0), x->type);
    indices = cvd_build_checked_indices(b, indices, 0, flat.dims[0]);
    indices = cvd_build_merge_axes(b, indices, 0, x->shape.rank);
    x = cvd_build_merge_axes(b, x, 0, x->shape.rank);
    x = scatter(b, cvd_build_expand(b, zero, &flat, CVD_NO_BATCH), indices, x, 0,
                CVD_SCATTER_REPLACE);
    return cvd_build_reshape(b, x, shape, CVD_NO_BATCH);
}
