/* Arithmetic on indices, and the checks that they are in range. */
#include "graph/build/indexing/indices.h"

#include <inttypes.h>

enum { MOST_TRACED_LAYERS = 16 };

int64_t cvd_shape_product(const cvd_shape *shape, int first, int end)
{
    int64_t product = 1;
    for (int axis = first; axis < end; axis++)
        product *= shape->dims[axis];
    return product;
}

cvd_array *cvd_build_merge_axes(cvd_builder *b, cvd_array *x, int first, int end)
{
    if (!x || first == end)
        return cvd_build_unsqueeze(b, x, first);
    const int removed = end - first - 1, batch = x->batch.axis;
    cvd_shape shape = {.rank = x->shape.rank - removed};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = x->shape.dims[axis > first ? axis + removed : axis];
    shape.dims[first] = cvd_shape_product(&x->shape, first, end);
    return cvd_build_reshape(
        b, x, &shape, cvd_batch_at(x, batch >= end ? batch - removed : (int)cvd_min(batch, first)));
}

cvd_array *cvd_build_integer(cvd_builder *b, int64_t value)
{
    return cvd_build_retype(b, cvd_build_scalar(b, (double)value), CVD_TYPE_INT64);
}

/* The one positive number that a map has as its second operand, or 0. */
static int64_t constant_divisor(const cvd_layer *map)
{
    const cvd_loop_nest *nest = &map->operation.map.nest;
    const bool single = nest->operands[1].in_weights && nest->weight_count == 1;
    return single ? cvd_max(cvd_truncate(map->weights[0]), 0) : 0;
}

/* Whether the layers that make a tensor of integers prove that all lie from 0 to below `limit`. */
static bool stays_below(const cvd_graph *graph, int tensor, int64_t limit)
{
    for (int traced = 0; traced < MOST_TRACED_LAYERS; traced++) {
        const cvd_tensor *made = &graph->tensors[tensor];
        if (made->producer == CVD_NO_LAYER || made->storage != CVD_STORED_INT64)
            return false;
        const cvd_layer *layer = &graph->layers[made->producer];
        const cvd_operation *operation = &layer->operation;
        const cvd_loop_nest *nest = cvd_operation_nest(operation);
        if (operation->op == CVD_OP_REDUCE && operation->reduce.fold == CVD_FOLD_ARGMAX)
            return cvd_nest_count(nest, nest->marked) <= limit;
        if (operation->op == CVD_OP_TOP_K && tensor == layer->outputs[1])
            return graph->tensors[layer->inputs[0]].shape.dims[1] <= limit;
        if ((operation->op != CVD_OP_MAP && operation->op != CVD_OP_GATHER) ||
            nest->operands[0].in_weights)
            return false;
        const cvd_function function = cvd_operation_function(operation);
        if (function.kind == CVD_FN_MOD)
            return constant_divisor(layer) > 0 && constant_divisor(layer) <= limit;
        if (function.kind == CVD_FN_DIV)
            limit *= cvd_min(constant_divisor(layer), CVD_MAX_ELEMENTS);
        else if (function.kind == CVD_FN_WRAP)
            limit = cvd_min(limit, cvd_truncate(function.alpha + function.beta));
        else if (function.kind != CVD_FN_COPY)
            return false;
        limit = cvd_min(limit, CVD_MAX_ELEMENTS);
        tensor = layer->inputs[0];
    }
    return false;
}

static cvd_array *check_constant(cvd_builder *b, cvd_array *indices, int64_t least, int64_t extent)
{
    cvd_array distinct = *indices;
    for (int axis = 0; axis < distinct.shape.rank; axis++)
        if (!distinct.steps[axis].channels)
            distinct.shape.dims[axis] = cvd_min(distinct.shape.dims[axis], 1);
    for (int64_t i = 0, count = cvd_array_count(&distinct); i < count; i++) {
        const cvd_number number = cvd_array_at(&distinct, i);
        const int64_t index = cvd_number_whole(number);
        if (number.times_batch)
            return cvd_build_fail_batch(b);
        if (index < least || index >= extent)
            return cvd_build_fail(b, "index %" PRId64 " is outside an axis of %" PRId64, index,
                                  extent);
    }
    return indices;
}

cvd_array *cvd_build_checked_indices(cvd_builder *b, cvd_array *indices, int64_t least,
                                     int64_t extent)
{
    indices = cvd_build_cast(b, indices, CVD_TYPE_INT64);
    if (!indices || cvd_array_count(indices) == 0)
        return indices;
    if (cvd_array_is_constant(indices))
        return check_constant(b, indices, least, extent);
    if (extent == 0)
        return cvd_build_fail(b, "it indexes an empty axis");
    if (stays_below(b->graph, indices->tensor, extent))
        return indices;
    cvd_array *nearest = cvd_build_binary(b, CVD_FN_MAX, indices, cvd_build_integer(b, least));
    nearest = cvd_build_binary(b, CVD_FN_MIN, nearest, cvd_build_integer(b, extent - 1));
    cvd_build_require(b, cvd_build_binary(b, CVD_FN_EQUAL, nearest, indices),
                      "an index is out of range; each must be from %" PRId64 " to %" PRId64, least,
                      extent - 1);
    return b->failed ? NULL : indices;
}

int64_t cvd_index_at(const cvd_array *indices, int64_t i, int64_t extent)
{
    const int64_t index = cvd_number_whole(cvd_array_at(indices, i));
    return index < 0 ? index + extent : index;
}

int64_t cvd_indexed_place(const cvd_array *x, const cvd_array *indices, int axis, int64_t i)
{
    const int64_t index = cvd_index_at(indices, i, x->shape.dims[axis]);
    int64_t place = 0, stride = 1;
    for (int a = x->shape.rank - 1; a >= 0; a--) {
        place += (a == axis ? index : i % indices->shape.dims[a]) * stride;
        stride *= x->shape.dims[a];
        i /= indices->shape.dims[a];
    }
    return place;
}

/* Constants are added up in place, since a slice assignment may have one for every element. */
static cvd_array *append_index(cvd_builder *b, cvd_array *linear, cvd_array *index, int64_t extent)
{
    if (!index)
        return NULL;
    if (cvd_array_is_constant(index)) {
        linear = linear ? linear : cvd_build_blank(b, index);
        for (int64_t i = 0, count = cvd_array_count(index); linear && i < count; i++) {
            const int64_t before = cvd_number_whole(cvd_array_at(linear, i));
            cvd_array_put(b, linear, i,
                          cvd_whole_number(before * extent + cvd_index_at(index, i, extent)));
        }
        return linear;
    }
    if (!linear) /* If this one is negative, the sum counts from the end as well. */
        return index;
    cvd_array *size = cvd_build_integer(b, extent);
    if (!stays_below(b->graph, index->tensor, extent))
        index = cvd_build_binary(b, CVD_FN_MOD, index, size);
    return cvd_build_binary(b, CVD_FN_ADD, cvd_build_binary(b, CVD_FN_MUL, linear, size), index);
}

cvd_array *cvd_build_linear_indices(cvd_builder *b, cvd_array *indices, const cvd_array *x,
                                    int first)
{
    const int last = indices->shape.rank - 1;
    const int64_t axes = last >= first ? indices->shape.dims[last] : 0;
    if (axes < 1 || axes > x->shape.rank - first)
        return cvd_build_fail(b, "indices %s do not name places in shape %s",
                              cvd_shape_format(&indices->shape).text,
                              cvd_shape_format(&x->shape).text);
    if (!cvd_builder_keeps_rows(b, x, ((1U << axes) - 1) << first))
        return NULL;
    cvd_array *linear = NULL;
    for (int i = 0; i < axes && !b->failed; i++) {
        const int64_t extent = x->shape.dims[first + i];
        cvd_array *index =
            cvd_build_squeeze(b, cvd_build_slice(b, indices, last, i, 1, 1), 1U << last);
        linear =
            append_index(b, linear, cvd_build_checked_indices(b, index, -extent, extent), extent);
    }
    return b->failed ? NULL : linear;
}

cvd_line_layout cvd_lines_along(const cvd_shape *shape, int axis, int channel_axis)
{
    int64_t inner = axis == channel_axis ? 1 : cvd_shape_product(shape, axis + 1, shape->rank);
    if (channel_axis != CVD_FLAT && channel_axis < axis)
        inner *= shape->dims[channel_axis];
    return (cvd_line_layout){(int)shape->dims[axis], (int)inner};
}
