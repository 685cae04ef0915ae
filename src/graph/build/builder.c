/* The builder's memory and errors, and how layers get into its graph. */
#include "graph/build/internal.h"

#include "graph/build/counted.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct cvd_block {
    struct cvd_block *next;
    max_align_t items[];
};

void cvd_builder_free(cvd_builder *b)
{
    while (b->blocks) {
        struct cvd_block *block = b->blocks;
        b->blocks = block->next;
        free(block);
    }
}

void *cvd_builder_alloc(cvd_builder *b, int64_t count, size_t item_bytes)
{
    if (b->failed)
        return NULL;
    struct cvd_block *block = calloc(1, sizeof *block + (size_t)count * item_bytes);
    if (!block)
        return cvd_build_fail(b, "out of memory for %" PRId64 " items", count);
    block->next = b->blocks;
    b->blocks = block;
    return block->items;
}

void cvd_builder_set_error(cvd_builder *b, bool needs_fixed_batch, const char *format, ...)
{
    if (b->failed)
        return;
    b->failed = true;
    b->needs_fixed_batch |= needs_fixed_batch;
    b->error.status = CVD_EINVAL;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(b->error.text, sizeof b->error.text, format, arguments);
    va_end(arguments);
}

bool cvd_builder_admits(cvd_builder *b, const cvd_shape *shape)
{
    cvd_shape solid = *shape; /* an empty array's other axes must multiply without overflow too */
    bool negative = false;
    for (int axis = 0; axis < shape->rank; axis++) {
        negative |= shape->dims[axis] < 0;
        solid.dims[axis] = cvd_max(shape->dims[axis], 1);
    }
    if (negative)
        cvd_builder_set_error(b, false, "a shape has a negative size");
    else if (cvd_shape_elements(&solid) > CVD_MAX_ELEMENTS)
        cvd_builder_set_error(b, false, "shape %s passes the limit of %d elements",
                              cvd_shape_format(shape).text, CVD_MAX_ELEMENTS);
    return !b->failed;
}

bool cvd_builder_spend(cvd_builder *b, int64_t constants)
{
    if (constants > b->constant_budget)
        cvd_builder_set_error(b, false, "it makes more constants than a file of this size may");
    if (!b->failed)
        b->constant_budget -= constants;
    return !b->failed;
}

bool cvd_builder_keeps_rows(cvd_builder *b, const cvd_array *x, unsigned axes)
{
    if (cvd_array_is_batched(x) && cvd_axis_in(axes, x->batch.axis))
        (void)cvd_build_fail_batch(b);
    return !b->failed;
}

cvd_array *cvd_build_clone(cvd_builder *b, const cvd_array *like)
{
    if (cvd_array_is_counted(like))
        return cvd_build_fail(b, "it cannot take a tensor whose size depends on the data");
    cvd_array *array = like ? cvd_builder_alloc(b, 1, sizeof *array) : NULL;
    if (!array)
        return NULL;
    *array = *like;
    array->copy = array->unreshaped = array->row_step = NULL;
    array->dynamic = NULL;
    array->formula = (cvd_formula){0};
    array->padding = (cvd_padded){0};
    array->quantisation = (cvd_quantised){0};
    for (int axis = 0; axis < CVD_MAX_RANK; axis++)
        if (axis >= array->shape.rank || array->shape.dims[axis] <= 1)
            array->steps[axis] = (cvd_stride){0};
    return array;
}

cvd_array *cvd_build_with_file_type(cvd_builder *b, const cvd_array *constant, int file_type)
{
    cvd_array *result = cvd_build_clone(b, constant);
    if (result)
        result->file_type = file_type;
    return result;
}

cvd_layer *cvd_builder_producer(const cvd_builder *b, const cvd_array *x)
{
    const int producer =
        cvd_array_is_constant(x) ? CVD_NO_LAYER : b->graph->tensors[x->tensor].producer;
    return producer == CVD_NO_LAYER ? NULL : &b->graph->layers[producer];
}

static cvd_array *add_layer(cvd_builder *b, const cvd_operation *operation, const int *inputs,
                            int input_count, const cvd_shape *given, cvd_array *result)
{
    char name[288];
    if (++b->name_uses == 1)
        snprintf(name, sizeof name, "%s", b->name);
    else
        snprintf(name, sizeof name, "%.255s#%d", b->name, b->name_uses);
    b->failed = cvd_graph_add_layer(b->graph, name, operation, inputs, input_count, given,
                                    &result->tensor, &b->error) != CVD_OK;
    if (b->failed)
        return NULL;
    b->graph->tensors[result->tensor].storage = cvd_type_storage(result->type);
    return result;
}

cvd_array *cvd_build_layer(cvd_builder *b, const cvd_operation *operation, cvd_array *x,
                           const cvd_array *addend, const cvd_array *view)
{
    cvd_array *result = x ? cvd_build_clone(b, view) : NULL;
    if (!result)
        return NULL;
    const int inputs[] = {x->tensor, addend ? addend->tensor : CVD_NO_TENSOR};
    return add_layer(b, operation, inputs, addend ? 2 : 1, NULL, result);
}

cvd_array *cvd_build_layer_at(cvd_builder *b, const cvd_operation *operation, const int *inputs,
                              int input_count, const cvd_place *place)
{
    if (cvd_array_count(&place->array) == 0)
        return cvd_build_fail(b, "its result is empty, with shape %s",
                              cvd_shape_format(&place->array.shape).text);
    cvd_array *result = cvd_build_clone(b, &place->array);
    const cvd_loop_nest *nest = cvd_operation_nest(operation);
    if (!result || !cvd_builder_spend(b, nest ? nest->weight_count : 0))
        return NULL;
    return add_layer(b, operation, inputs, input_count, &place->tensor, result);
}

static cvd_access access_of(const cvd_array *x)
{
    cvd_access access = {.start = x->start};
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (x->shape.dims[axis] > 1)
            access.steps[axis] = x->steps[axis];
    return access;
}

/* A constant as weights: dense, and without the repeats that broadcasting made. */
static cvd_access pack_constant(cvd_array *constant)
{
    cvd_access access = {.in_weights = true};
    int stride = 1;
    for (int axis = constant->shape.rank - 1; axis >= 0; axis--) {
        if (constant->steps[axis].channels == 0)
            constant->shape.dims[axis] = 1;
        else
            access.steps[axis].channels = stride;
        stride *= (int)constant->shape.dims[axis];
    }
    return access;
}

cvd_array *cvd_build_nest(cvd_builder *b, cvd_operation operation, cvd_array *x, cvd_array *y,
                          const cvd_place *place)
{
    x = cvd_build_exact(b, x);
    y = cvd_build_exact(b, y);
    if (!x || b->failed)
        return NULL;
    if (cvd_array_count(x) == 0)
        return cvd_build_fail(b, "it works on an empty tensor, of shape %s",
                              cvd_shape_format(&x->shape).text);
    cvd_loop_nest *nest = cvd_operation_nest(&operation);
    const cvd_shape *loops = nest->extent ? &place->array.shape : &x->shape;
    nest->rank = loops->rank;
    for (int axis = 0; axis < nest->rank; axis++)
        nest->sizes[axis] = (int)loops->dims[axis];
    nest->per_image = b->graph->batched;
    nest->operand_count = y ? 2 : 1;
    nest->output = access_of(&place->array);

    int inputs[CVD_MAX_OPERANDS], input_count = 0;
    cvd_array weights;
    for (int i = 0; i < nest->operand_count; i++) {
        const cvd_array *operand = i ? y : x;
        if (cvd_array_is_constant(operand)) {
            assert(nest->weight_count == 0);
            weights = *operand;
            nest->operands[i] = pack_constant(&weights);
            nest->weight_count = (int)cvd_array_count(&weights);
        } else {
            nest->operands[i] = access_of(operand);
            inputs[input_count++] = operand->tensor;
        }
    }
    cvd_array *result = cvd_build_layer_at(b, &operation, inputs, input_count, place);
    if (result && input_count < nest->operand_count &&
        !cvd_array_read(b, &weights, cvd_builder_producer(b, result)->weights))
        return NULL;
    return result;
}
