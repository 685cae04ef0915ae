/* Operations that only change how elements are addressed. */
#include "graph/build/internal.h"

#include <assert.h>
#include <inttypes.h>

static cvd_stride times(cvd_stride stride, int64_t factor)
{
    return (cvd_stride){(int)(stride.pixels * factor), (int)(stride.channels * factor)};
}

static bool is_times(cvd_stride product, cvd_stride stride, int64_t factor)
{
    return product.pixels == stride.pixels * factor && product.channels == stride.channels * factor;
}

/* Working from the last axis, each new axis is cut from a run of contiguous old ones. */
bool cvd_array_view_as(cvd_array *x, const cvd_shape *shape)
{
    cvd_stride steps[CVD_MAX_RANK] = {{0}}, step = {0};
    int old = x->shape.rank;
    int64_t left = 1; /* of the run, in steps */
    for (int axis = shape->rank - 1; axis >= 0 && cvd_array_count(x) > 0; axis--) {
        const int64_t size = shape->dims[axis];
        assert(size > 0);
        while (left % size != 0) {
            if (x->shape.dims[--old] == 1)
                continue;
            if (left == 1)
                step = x->steps[old];
            else if (!is_times(x->steps[old], step, left))
                return false;
            left *= x->shape.dims[old];
        }
        steps[axis] = times(step, size > 1);
        left /= size;
        step = times(step, left > 1 ? size : 0);
    }
    x->shape = *shape;
    for (int axis = 0; axis < CVD_MAX_RANK; axis++)
        x->steps[axis] = steps[axis];
    return true;
}

static cvd_array *copy_constant(cvd_builder *b, const cvd_array *x)
{
    cvd_array *dense = cvd_build_blank(b, x);
    if (dense && dense->host_type == CVD_HOST_F32)
        return cvd_array_read(b, x, (float *)dense->constants) ? dense : NULL;
    for (int64_t i = 0, count = cvd_array_count(x); dense && i < count; i++)
        cvd_array_put(b, dense, i, cvd_array_at(x, i));
    return dense;
}

/* Whether x ends with channels that the shape's last axis takes whole. These are a token's
 * features, as opposed to the few channels that a pixel shuffle moves into an image's width. */
static bool keeps_features_last(const cvd_builder *b, const cvd_array *x, const cvd_shape *shape)
{
    const int last = x->shape.rank - 1;
    const int64_t features = x->shape.dims[last], wanted = shape->dims[shape->rank - 1];
    return x->steps[last].channels == 1 && wanted % features == 0 &&
           (shape->rank <= 3 || wanted == features ||
            features == b->graph->tensors[x->tensor].shape.dims[1]);
}

/* Splits the axes of x wherever one of the shape ends. False if the two do not nest. */
static bool split_to_suit(cvd_array *x, const cvd_shape *shape)
{
    cvd_shape split = {0};
    int own = 0, other = 0;
    for (int64_t own_left = 1, other_left = 1, done = 1; done < cvd_array_count(x);) {
        while (own_left == 1)
            own_left = x->shape.dims[own++];
        while (other_left == 1)
            other_left = shape->dims[other++];
        const int64_t size = cvd_min(own_left, other_left);
        if (own_left % size != 0 || other_left % size != 0 || split.rank == CVD_MAX_RANK)
            return false;
        split.dims[split.rank++] = size;
        own_left /= size;
        other_left /= size;
        done *= size;
    }
    return cvd_array_view_as(x, &split);
}

/* NULL without a failure means that one copy cannot give the shape this channel axis. */
static cvd_array *try_copy(cvd_builder *b, cvd_array *x, const cvd_shape *shape, int channel_axis)
{
    cvd_array like = *x;
    like.shape = *shape;
    cvd_place place = cvd_place_by_axis(b, &like, channel_axis);
    return cvd_array_view_as(&place.array, &x->shape) ? cvd_build_copy(b, x, &place) : NULL;
}

/* A copy of x that strides can give the shape: laid out as tokens or an image if it can be. */
static cvd_array *copy_for_reshape(cvd_builder *b, cvd_array *x, const cvd_shape *shape)
{
    if (cvd_array_is_constant(x))
        return copy_constant(b, x);
    cvd_array *copy = NULL;
    const bool is_matrix = shape->rank == 2 && shape->dims[0] > 1;
    if (is_matrix || (shape->rank > 1 && keeps_features_last(b, x, shape)))
        copy = try_copy(b, x, shape, shape->rank - 1);
    if (!copy && shape->rank > 2)
        copy = try_copy(b, x, shape, 1);
    /* What an earlier reshape had to put in one pixel gets its channels back. */
    const int64_t *tensor = b->graph->tensors[x->tensor].shape.dims;
    cvd_array split = *x;
    if (!copy && shape->rank > 2 && tensor[2] * tensor[3] == 1 && split_to_suit(&split, shape))
        copy = try_copy(b, &split, shape, 1);
    return copy ? copy : cvd_build_store(b, x, CVD_FLAT);
}

static int64_t elements_after(const cvd_shape *shape, int axis)
{
    int64_t count = 1;
    while (++axis < shape->rank)
        count *= shape->dims[axis];
    return count;
}

/* Sets the factor's inner size. Rows stay apart if as many elements lie inside it as in x. */
static bool place_batch(const cvd_array *x, const cvd_shape *shape, cvd_batch_factor *batch)
{
    if (!cvd_array_is_batched(x) || batch->inner == 0)
        return !cvd_array_is_batched(x) && batch->inner == 0;
    if (batch->axis >= shape->rank)
        return false;
    const int64_t size = shape->dims[batch->axis], after = elements_after(shape, batch->axis);
    if (cvd_array_count(x) == 0 || cvd_shape_elements(shape) == 0) {
        batch->inner = cvd_max(size, 1);
        return true;
    }
    const int64_t inside = x->batch.inner * elements_after(&x->shape, x->batch.axis);
    batch->inner = inside / after;
    return inside % after == 0 && size % batch->inner == 0;
}

cvd_array *cvd_build_reshape(cvd_builder *b, cvd_array *x, const cvd_shape *shape,
                             cvd_batch_factor batch)
{
    if (!x || !cvd_builder_admits(b, shape))
        return NULL;
    if (!place_batch(x, shape, &batch))
        return cvd_build_fail_batch(b);
    if (cvd_shape_elements(shape) != cvd_array_count(x))
        return cvd_build_fail(b, "cannot reshape %s to %s", cvd_shape_format(&x->shape).text,
                              cvd_shape_format(shape).text);
    /* A reshape that undoes another needs no copy, and a pass drops the first one's. */
    cvd_array view =
        x->unreshaped && cvd_shape_equal(&x->unreshaped->shape, shape) ? *x->unreshaped : *x;
    const bool copies = !cvd_array_view_as(&view, shape);
    if (copies) {
        const cvd_array *copy = copy_for_reshape(b, x, shape);
        if (!copy)
            return NULL;
        view = *copy;
        cvd_array_view_as(&view, shape);
    }
    view.batch = batch;
    cvd_array *result = cvd_build_clone(b, &view);
    if (result && copies && !cvd_array_is_constant(x))
        result->unreshaped = x;
    return result;
}

cvd_array *cvd_build_unsqueeze(cvd_builder *b, cvd_array *x, int axis)
{
    if (!x)
        return NULL;
    if (x->shape.rank == CVD_MAX_RANK)
        return cvd_build_fail(b, "it needs a tensor of more than %d axes", CVD_MAX_RANK);
    cvd_shape shape = {.rank = x->shape.rank + 1};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = i == axis ? 1 : x->shape.dims[i - (i > axis)];
    return cvd_build_reshape(b, x, &shape,
                             cvd_batch_at(x, x->batch.axis + (axis <= x->batch.axis)));
}

cvd_array *cvd_build_squeeze(cvd_builder *b, cvd_array *x, unsigned axes)
{
    if (!x || !cvd_builder_keeps_rows(b, x, axes))
        return NULL;
    cvd_shape shape = {0};
    cvd_batch_factor batch = CVD_NO_BATCH;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (cvd_is_batch_axis(x, axis))
            batch = cvd_batch_at(x, shape.rank);
        if (!cvd_axis_in(axes, axis))
            shape.dims[shape.rank++] = x->shape.dims[axis];
    }
    return cvd_build_reshape(b, x, &shape, batch);
}

cvd_array *cvd_build_transpose(cvd_builder *b, cvd_array *x, const int order[CVD_MAX_RANK])
{
    if (!x)
        return NULL;
    cvd_array *view = cvd_build_clone(b, x);
    for (int axis = 0; view && axis < x->shape.rank; axis++) {
        view->shape.dims[axis] = x->shape.dims[order[axis]];
        view->steps[axis] = x->steps[order[axis]];
        if (cvd_is_batch_axis(x, order[axis]))
            view->batch.axis = axis;
    }
    return view;
}

cvd_array *cvd_build_move_axis(cvd_builder *b, cvd_array *x, int from, int to)
{
    int order[CVD_MAX_RANK];
    for (int axis = 0; axis < CVD_MAX_RANK; axis++) {
        const int other = axis - (axis > to);
        order[axis] = axis == to ? from : other + (other >= from);
    }
    return cvd_build_transpose(b, x, order);
}

cvd_array *cvd_build_slice(cvd_builder *b, cvd_array *x, int axis, int64_t first, int64_t count,
                           int64_t step)
{
    if (!x)
        return NULL;
    if (cvd_is_batch_axis(x, axis))
        return cvd_build_fail_batch(b);
    cvd_array view = *x;
    const cvd_stride skipped = times(x->steps[axis], count > 0 ? first : 0);
    view.start.pixels += skipped.pixels;
    view.start.channels += skipped.channels;
    view.shape.dims[axis] = count;
    view.steps[axis] = times(x->steps[axis], count > 1 ? step : 0);
    return cvd_build_clone(b, &view);
}

static cvd_array *expand_into(cvd_builder *b, const cvd_array *x, const cvd_shape *shape,
                              cvd_batch_factor batch, cvd_array *out)
{
    if (!x)
        return NULL;
    cvd_array view = *x;
    const int rank = view.shape.rank = (int)cvd_max(x->shape.rank, shape->rank);
    const cvd_batch_factor own_batch = cvd_batch_at(x, x->batch.axis + rank - x->shape.rank);
    batch.axis += rank - shape->rank;
    view.batch = own_batch.inner || !batch.inner ? own_batch : batch;
    for (int axis = 0; axis < rank; axis++) {
        const int own = axis - (rank - x->shape.rank), other = axis - (rank - shape->rank);
        const int64_t size = own < 0 ? 1 : x->shape.dims[own];
        const int64_t wanted = other < 0 ? 1 : shape->dims[other];
        const int64_t own_inner = axis == own_batch.axis ? own_batch.inner : 0;
        const int64_t inner = axis == batch.axis ? batch.inner : 0;
        if (inner && own_inner ? size != wanted || inner != own_inner
            : inner            ? size != 1 || own_batch.inner
                               : own_inner && wanted != 1)
            return cvd_build_fail_batch(b);
        if (size != wanted && size != 1 && wanted != 1)
            return cvd_build_fail(b, "shapes %s and %s do not broadcast",
                                  cvd_shape_format(&x->shape).text, cvd_shape_format(shape).text);
        view.shape.dims[axis] = size == 1 ? wanted : size;
        view.steps[axis] = size == 1 ? (cvd_stride){0} : x->steps[own];
    }
    *out = view;
    return cvd_builder_admits(b, &view.shape) ? out : NULL;
}

cvd_array *cvd_build_expand(cvd_builder *b, cvd_array *x, const cvd_shape *shape,
                            cvd_batch_factor batch)
{
    cvd_array view;
    return expand_into(b, x, shape, batch, &view) ? cvd_build_clone(b, &view) : NULL;
}

cvd_array *cvd_build_broadcast_briefly(cvd_builder *b, cvd_array *x, const cvd_array *like,
                                       cvd_array *room)
{
    if (!x || !like || !cvd_array_is_constant(x) || x->dynamic)
        return cvd_build_broadcast(b, x, like);
    return expand_into(b, x, &like->shape, like->batch, room);
}

cvd_array *cvd_build_broadcast(cvd_builder *b, cvd_array *x, const cvd_array *like)
{
    return like ? cvd_build_expand(b, x, &like->shape, like->batch) : NULL;
}

cvd_array *cvd_build_along(cvd_builder *b, cvd_array *vector, const cvd_array *like, int axis)
{
    if (!vector || !like)
        return NULL;
    if (axis >= like->shape.rank || cvd_array_count(vector) != like->shape.dims[axis])
        return cvd_build_fail(b, "%" PRId64 " parameters do not suit axis %d of shape %s",
                              cvd_array_count(vector), axis, cvd_shape_format(&like->shape).text);
    cvd_shape shape = {.rank = like->shape.rank - axis};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = i ? 1 : like->shape.dims[axis];
    return cvd_build_reshape(b, vector, &shape, CVD_NO_BATCH);
}
