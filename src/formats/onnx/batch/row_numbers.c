#include "formats/onnx/batch/row_numbers.h"

#include "graph/build/batch.h"

#include <math.h>

static bool is(const cvd_onnx_node *node, const char *names)
{
    return cvd_onnx_find_word(names, node->known->name) != NULL;
}

static bool is_numbered(const cvd_array *x)
{
    return x && x->row_step;
}

/* Whether x is this one number, which does not depend on the batch size. */
static bool equals(const cvd_array *x, double value)
{
    return cvd_array_count(x) == 1 && cvd_array_at(x, 0).value == value &&
           !cvd_array_at(x, 0).times_batch;
}

static bool counts_rows(const cvd_onnx_node *node)
{
    cvd_array *const *in = node->inputs;
    return is(node, "Range") && cvd_array_is_constant(in[0]) && cvd_array_is_constant(in[1]) &&
           in[0]->type == CVD_TYPE_INT64 && equals(in[0], 0) && equals(in[2], 1) &&
           cvd_array_count(in[1]) == 1 && !is_numbered(in[0]) && !is_numbered(in[1]) &&
           !is_numbered(in[2]) && cvd_array_at(in[1], 0).times_batch &&
           cvd_array_at(in[1], 0).value >= 1;
}

bool cvd_onnx_has_row_numbers(const cvd_onnx_node *node)
{
    for (int i = 0; i < node->input_count; i++)
        if (is_numbered(node->inputs[i]))
            return true;
    return counts_rows(node);
}

static cvd_array *filled_like(cvd_builder *b, const cvd_array *x, double value, cvd_type type)
{
    return cvd_build_broadcast(b, cvd_build_retype(b, cvd_build_scalar(b, value), type), x);
}

static cvd_array *numbered(cvd_builder *b, const cvd_array *first_row, cvd_array *step)
{
    if (!first_row || !step)
        return NULL;
    if (!cvd_array_is_batched(first_row) || !cvd_array_is_constant(first_row))
        return cvd_build_fail_batch(b);
    cvd_array *result = cvd_build_with_batch(b, first_row, first_row->batch);
    if (result)
        result->row_step = step;
    return result;
}

static cvd_array *lower_range(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    const int64_t count = cvd_onnx_clamp(cvd_array_at(node->inputs[1], 0).value);
    cvd_array *range = cvd_build_with_batch(b, cvd_build_range(b, 0, 1, count, CVD_TYPE_INT64),
                                            (cvd_batch_factor){0, count});
    return numbered(b, range, filled_like(b, range, (double)count, CVD_TYPE_INT64));
}

/* A step of NaN marks elements that are not known, of which only the shape may be used. */
static cvd_array *lower_unknown(const cvd_onnx_node *node)
{
    const cvd_array *result = node->known->lower(node);
    return numbered(node->b, result, filled_like(node->b, result, NAN, CVD_TYPE_FLOAT));
}

/* The operator is linear in its first `operands` inputs together, so it applies to steps too. A
 * product is linear in just one of its factors. */
static cvd_array *lower_linear(const cvd_onnx_node *node, int operands)
{
    cvd_builder *b = node->b;
    cvd_onnx_node on_steps = *node;
    if (!(on_steps.inputs = cvd_builder_alloc(b, node->input_count, sizeof(cvd_array *))))
        return NULL;
    const bool multiplies = is(node, "Mul");
    for (int i = 0, count = 0; i < node->input_count; i++) {
        cvd_array *x = on_steps.inputs[i] = node->inputs[i];
        if (!x)
            continue;
        if (!cvd_array_is_constant(x) ||
            (is_numbered(x) &&
             (i >= operands || x->row_step->type != CVD_TYPE_INT64 || (multiplies && ++count > 1))))
            return cvd_build_fail_batch(b);
        if (is_numbered(x))
            on_steps.inputs[i] = x->row_step;
        else if (i < operands && !multiplies)
            on_steps.inputs[i] = filled_like(b, x, 0, x->type);
    }
    const cvd_array *first_row = b->failed ? NULL : node->known->lower(node);
    if (first_row && first_row->type != CVD_TYPE_INT64)
        return cvd_build_fail_batch(b);
    return first_row ? numbered(b, first_row, node->known->lower(&on_steps)) : NULL;
}

/* Whether each row's indices stay in that row of x. They come in tuples, of which element `place`
 * is on the batch axis. */
static bool picks_own_row(const cvd_array *x, const cvd_array *indices, int64_t tuple, int place)
{
    const int64_t inner = x->batch.inner;
    bool own = x->shape.dims[x->batch.axis] == inner && place < tuple;
    for (int64_t i = 0, count = cvd_array_count(indices); own && i < count; i++) {
        const cvd_number index = cvd_array_at(indices, i),
                         step = cvd_array_at(indices->row_step, i);
        own = !index.times_batch && !step.times_batch &&
              (i % tuple == place
                   ? step.value == (double)inner && index.value >= 0 && index.value < (double)inner
                   : step.value == 0);
    }
    return own;
}

/* The lookup is then that of a batch of one, and its result has the indices' batch axis. */
static cvd_array *lower_lookup(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    cvd_array *x = node->inputs[0];
    const cvd_array *indices = node->inputs[1];
    if (is_numbered(x) || !is_numbered(indices) || x->shape.rank == 0)
        return cvd_build_fail_batch(b);
    const bool by_tuples = is(node, "GatherND");
    const int last = indices->shape.rank - 1, rows = b->graph->file_batch;
    const int axis =
        by_tuples ? 0 : cvd_onnx_axis(node, cvd_onnx_int(node, "axis", 0), x->shape.rank);
    /* A file with a fixed batch may have written out a mask that is the same for each row. */
    if (rows > 1 && !cvd_array_is_batched(x) && x->shape.dims[axis] >= rows)
        x = cvd_build_one_row(b, x, (cvd_batch_factor){axis, x->shape.dims[axis] / rows}, rows);
    if (!cvd_array_is_batched(x))
        return cvd_build_fail_batch(b);
    const bool own = by_tuples
                         ? !cvd_onnx_int(node, "batch_dims", 0) && indices->batch.axis < last &&
                               picks_own_row(x, indices, indices->shape.dims[last], x->batch.axis)
                         : cvd_is_batch_axis(x, axis) && picks_own_row(x, indices, 1, 0);
    if (!own)
        return cvd_build_fail_batch(b);
    cvd_array *inputs[] = {cvd_build_with_batch(b, x, CVD_NO_BATCH),
                           cvd_build_with_batch(b, indices, CVD_NO_BATCH)};
    cvd_onnx_node one_row = *node;
    one_row.inputs = inputs;
    one_row.input_count = 2;
    return b->failed ? NULL
                     : cvd_build_with_batch(b, node->known->lower(&one_row),
                                            cvd_batch_at(indices, axis + indices->batch.axis));
}

cvd_array *cvd_onnx_lower_row_numbers(const cvd_onnx_node *node)
{
    if (counts_rows(node))
        return lower_range(node);
    if (is(node, "Shape Size"))
        return node->known->lower(node);
    if (is(node, "Cast Expand Flatten Identity Reshape Squeeze Tile Transpose Unsqueeze"))
        return lower_linear(node, 1);
    if (is(node, "Add Concat Mul Sub"))
        return lower_linear(node, node->input_count);
    if (is(node, "Max")) /* with which exporters broadcast indices against each other */
        return lower_unknown(node);
    return is(node, "Gather GatherND") ? lower_lookup(node) : cvd_build_fail_batch(node->b);
}
