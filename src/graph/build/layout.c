/* The layout of an array in its tensor, and the copies that change it. */
#include "graph/build/internal.h"

#include <stdlib.h>
#include <string.h>

/* Tokens have no height and width of their own. They take those of a recent convolution with as
 * many pixels, so that a later one can add its input as a residual, or see them as a map again. */
static void copy_recent_lines(const cvd_graph *graph, cvd_shape *tensor)
{
    enum { RECENT_LAYERS = 64 };
    for (int l = graph->layer_count - 1; l >= cvd_max(graph->layer_count - RECENT_LAYERS, 0); l--) {
        const int64_t *dims = graph->tensors[graph->layers[l].outputs[0]].shape.dims;
        if (graph->layers[l].operation.op == CVD_OP_CONV && dims[0] == tensor->dims[0] &&
            dims[2] * dims[3] == tensor->dims[2] * tensor->dims[3]) {
            tensor->dims[2] = dims[2];
            tensor->dims[3] = dims[3];
            return;
        }
    }
}

cvd_place cvd_place_by_axis(const cvd_builder *b, const cvd_array *like, int channel_axis)
{
    const cvd_shape *shape = &like->shape;
    cvd_place place = {
        .array = {
            .shape = *shape, .batch = like->batch, .type = like->type, .tensor = CVD_NO_TENSOR}};
    int64_t images = 1, channels = 1, pixels = 1, width = 0;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        const int64_t size = shape->dims[axis];
        if (axis == channel_axis || channel_axis == CVD_FLAT) {
            place.array.steps[axis].channels = size > 1 ? (int)channels : 0;
            channels *= size;
            continue;
        }
        place.array.steps[axis].pixels = size > 1 ? (int)pixels : 0;
        if (axis == 0 && !b->graph->batched) {
            images = size;
        } else {
            pixels *= size;
            width = width ? width : size;
        }
    }
    width = cvd_max(width, 1);
    place.tensor =
        (cvd_shape){4, {b->graph->batched ? CVD_BATCH : images, channels, pixels / width, width}};
    if (channel_axis == shape->rank - 1)
        copy_recent_lines(b->graph, &place.tensor);
    return place;
}

int cvd_array_channel_axis(const cvd_array *x)
{
    int best = CVD_FLAT;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        const int step = abs(x->steps[axis].channels);
        if (step > 0 && (best == CVD_FLAT || step < abs(x->steps[best].channels)))
            best = axis;
    }
    for (int axis = 1; best == CVD_FLAT && axis < x->shape.rank; axis++)
        if (x->shape.dims[axis] == 1)
            best = axis;
    return best;
}

bool cvd_array_fills_tensor(const cvd_builder *b, const cvd_array *x)
{
    if (cvd_array_is_constant(x) || x->start.pixels || x->start.channels ||
        cvd_array_count(x) != cvd_shape_elements(&b->graph->tensors[x->tensor].shape))
        return false;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (x->shape.dims[axis] > 1 && !x->steps[axis].pixels && !x->steps[axis].channels)
            return false;
    return true;
}

cvd_place cvd_place_like(const cvd_builder *b, const cvd_array *x)
{
    if (cvd_array_fills_tensor(b, x))
        return (cvd_place){b->graph->tensors[x->tensor].shape, *x};
    return cvd_place_by_axis(b, x, cvd_array_channel_axis(x));
}

bool cvd_array_same_steps(const cvd_array *x, const cvd_array *y)
{
    return memcmp(x->steps, y->steps, (size_t)x->shape.rank * sizeof *x->steps) == 0;
}

bool cvd_array_is_at(const cvd_builder *b, const cvd_array *x, const cvd_place *place)
{
    if (!cvd_array_fills_tensor(b, x) || !cvd_array_same_steps(x, &place->array))
        return false;
    const int64_t *dims = b->graph->tensors[x->tensor].shape.dims;
    return dims[0] == place->tensor.dims[0] && dims[1] == place->tensor.dims[1];
}

cvd_array *cvd_build_copy(cvd_builder *b, cvd_array *x, const cvd_place *place)
{
    const cvd_operation copy = {.op = CVD_OP_MAP, .map.function.kind = CVD_FN_COPY};
    return cvd_build_nest(b, copy, x, NULL, place);
}

static cvd_array *store(cvd_builder *b, cvd_array *x, int channel_axis, bool same_lines)
{
    if (!x)
        return NULL;
    const cvd_place place = cvd_place_by_axis(b, x, channel_axis);
    for (cvd_array *known = x; known; known = known->copy)
        if (cvd_array_is_at(b, known, &place) &&
            (!same_lines ||
             cvd_shape_equal(&b->graph->tensors[known->tensor].shape, &place.tensor)))
            return known;
    return x->copy = cvd_build_copy(b, x, &place);
}

cvd_array *cvd_build_store(cvd_builder *b, cvd_array *x, int channel_axis)
{
    return store(b, x, channel_axis, false);
}

cvd_array *cvd_build_store_image(cvd_builder *b, cvd_array *x)
{
    return store(b, x, 1, true);
}

cvd_array *cvd_build_on_device(cvd_builder *b, cvd_array *x)
{
    return x && cvd_array_is_constant(x) ? cvd_build_store(b, x, CVD_FLAT) : x;
}
