#include "graph/build/recurrence.h"

#include "graph/build/internal.h"

static cvd_array *shaped(cvd_builder *b, cvd_array *x, cvd_shape shape)
{
    return x ? cvd_build_reshape(b, x, &shape, x->batch) : NULL;
}

static bool is_all(const cvd_array *x, double value)
{
    bool all = cvd_array_is_constant(x);
    for (int64_t i = 0; all && i < cvd_array_count(x); i++)
        all = cvd_array_at(x, i).value == value && !cvd_array_at(x, i).times_batch;
    return all;
}

/* The input's biases plus the recurrence's, but for the one that a GRU's reset gate multiplies. */
static cvd_array *hoisted_bias(cvd_builder *b, const cvd_cell *cell, cvd_array *biases)
{
    const int64_t rows = (int64_t)cell->gates * cell->hidden;
    const int64_t summed = cell->linear_before_reset ? rows - cell->hidden : rows;
    cvd_array *bias = cvd_build_binary(b, CVD_FN_ADD, cvd_build_slice(b, biases, 1, 0, summed, 1),
                                       cvd_build_slice(b, biases, 1, rows, summed, 1));
    if (summed < rows)
        bias = cvd_build_concat(
            b, (cvd_array *[]){bias, cvd_build_slice(b, biases, 1, summed, cell->hidden, 1)}, 2, 1);
    return shaped(b, bias, (cvd_shape){1, {cvd_cell_directions(cell) * rows}});
}

/* The input's share of every gate at every step is one product, which is raced as a convolution. */
static cvd_array *multiply_input(cvd_builder *b, const cvd_cell *cell,
                                 const cvd_recurrent_layer *layer)
{
    const int64_t *dims = layer->input_weights->shape.dims;
    cvd_array *matrix =
        shaped(b, layer->input_weights, (cvd_shape){2, {dims[0] * dims[1], dims[2]}});
    cvd_array *gates =
        cvd_build_matmul(b, cvd_build_on_device(b, layer->x), cvd_build_move_axis(b, matrix, 0, 1));
    if (layer->biases)
        gates = cvd_build_binary(b, CVD_FN_ADD, gates, hoisted_bias(b, cell, layer->biases));
    return cvd_build_store(b, gates, 2);
}

/* [sequences, 1, states x directions x hidden] */
static cvd_array *first_states(cvd_builder *b, const cvd_cell *cell,
                               const cvd_recurrent_layer *layer)
{
    const int64_t sequences = layer->x->shape.dims[0], directions = cvd_cell_directions(cell);
    const cvd_shape shape = {3, {sequences, directions, cell->hidden}};
    cvd_array *parts[2];
    for (int i = 0; i < cvd_cell_states(cell); i++) {
        cvd_array *part = layer->first[i] ? layer->first[i] : cvd_build_scalar(b, 0);
        parts[i] = shaped(b, cvd_build_expand(b, part, &shape, layer->x->batch),
                          (cvd_shape){3, {sequences, 1, directions * cell->hidden}});
    }
    cvd_array *all = cvd_cell_states(cell) > 1 ? cvd_build_concat(b, parts, 2, 2) : parts[0];
    return cvd_build_store(b, all, 2);
}

/* [sequences, count, 1]: whether each of the first `count` steps is within its sequence's length.
 */
static cvd_array *steps_in_use(cvd_builder *b, const cvd_recurrent_layer *layer, int64_t count)
{
    cvd_array *lengths = cvd_build_unsqueeze(b, cvd_build_unsqueeze(b, layer->lengths, 1), 2);
    cvd_array *steps = cvd_build_unsqueeze(b, cvd_build_range(b, 0, 1, count, CVD_TYPE_INT64), 1);
    return cvd_build_expand(b, cvd_build_binary(b, CVD_FN_LESS, steps, lengths),
                            &(cvd_shape){3, {layer->x->shape.dims[0], count, 1}}, layer->x->batch);
}

static bool fill_weights(cvd_builder *b, const cvd_cell *cell, const cvd_recurrent_layer *layer,
                         float *weights)
{
    const cvd_array *vectors = layer->peepholes;
    if (cell->linear_before_reset && layer->biases)
        vectors = cvd_build_slice(b, layer->biases, 1, (2L * cell->gates - 1) * cell->hidden,
                                  cell->hidden, 1);
    return !b->failed && cvd_array_read(b, layer->weights, weights) &&
           (!vectors || cvd_array_read(b, vectors, weights + cvd_cell_vectors_at(cell, 0)));
}

static cvd_place place_of(const cvd_builder *b, const cvd_array *x, int64_t steps, int64_t channels)
{
    const cvd_array like = {.shape = {3, {x->shape.dims[0], steps, channels}}, .batch = x->batch};
    return cvd_place_by_axis(b, &like, 2);
}

static cvd_recurrent_result split_outputs(cvd_builder *b, const cvd_cell *cell, cvd_array *y)
{
    const int64_t sequences = y->shape.dims[0], width = y->shape.dims[2];
    const int64_t directions = cvd_cell_directions(cell);
    const cvd_place place = place_of(b, y, 1, cvd_cell_states(cell) * width);
    cvd_array *states = cvd_build_clone(b, &place.array);
    if (states)
        states->tensor = y->tensor + 1;
    cvd_recurrent_result result = {
        .y = shaped(b, y, (cvd_shape){4, {sequences, cell->steps, directions, cell->hidden}})};
    for (int i = 0; i < cvd_cell_states(cell); i++)
        result.last[i] = shaped(b, cvd_build_slice(b, states, 2, i * width, width, 1),
                                (cvd_shape){3, {sequences, directions, cell->hidden}});
    return result;
}

cvd_recurrent_result cvd_build_recurrence(cvd_builder *b, const cvd_recurrent_layer *layer)
{
    const cvd_recurrent_result failure = {0};
    if (b->failed || !cvd_builder_keeps_rows(b, layer->x, 1U << 1 | 1U << 2))
        return failure;
    cvd_operation operation = {.op = CVD_OP_RECURRENT, .recurrent = layer->cell};
    cvd_cell *cell = &operation.recurrent;
    cell->steps = (int)layer->x->shape.dims[1];
    cell->peepholes = layer->peepholes != NULL;

    const bool ragged = layer->lengths && !is_all(layer->lengths, cell->steps);
    bool starts_at_zero = !ragged;
    for (int i = 0; i < cvd_cell_states(cell); i++)
        starts_at_zero &= !layer->first[i] || is_all(layer->first[i], 0);
    const cvd_array *arrays[] = {
        multiply_input(b, cell, layer), starts_at_zero ? NULL : first_states(b, cell, layer),
        ragged ? cvd_build_store(b, steps_in_use(b, layer, cell->steps), 2) : NULL};
    int inputs[CVD_COUNT(arrays)], count = 0;
    for (; count < (int)CVD_COUNT(arrays) && arrays[count]; count++)
        inputs[count] = arrays[count]->tensor;
    if (b->failed || !cvd_builder_spend(b, cvd_array_count(layer->weights)))
        return failure;

    const cvd_place place =
        place_of(b, layer->x, cell->steps, (int64_t)cvd_cell_directions(cell) * cell->hidden);
    cvd_array *y = cvd_build_layer_at(b, &operation, inputs, count, &place);
    if (!y || !fill_weights(b, cell, layer, cvd_builder_producer(b, y)->weights))
        return failure;
    cvd_recurrent_result result = split_outputs(b, cell, y);
    /* An empty sequence ends at zero instead of its first state, as in ONNX Runtime. */
    for (int i = 0; ragged && i < cvd_cell_states(cell); i++)
        if (layer->first[i])
            result.last[i] =
                cvd_build_binary(b, CVD_FN_MASK, result.last[i], steps_in_use(b, layer, 1));
    return b->failed ? failure : result;
}
