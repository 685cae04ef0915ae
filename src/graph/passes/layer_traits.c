#include "graph/passes/layer_traits.h"

#include <math.h>

/* A product with a matrix no larger than this converts boxes, and makes no features. */
enum { BOX_NUMBERS = 4, LONG_SUM_TERMS = 32 };

static void view_dims(const cvd_shape *shape, int64_t dims[CVD_VIEW_RANK])
{
    for (int axis = 0; axis < CVD_VIEW_RANK; axis++)
        dims[axis] = axis < shape->rank && shape->dims[axis] != CVD_BATCH ? shape->dims[axis] : 1;
}

static double count_terms(const cvd_graph *graph, const cvd_layer *layer)
{
    int64_t inputs[CVD_MAX_LAYER_INPUTS][CVD_VIEW_RANK], output[CVD_VIEW_RANK];
    cvd_operands x = {
        .operation = &layer->operation, .input_count = layer->input_count, .output_dims = output};
    view_dims(&graph->tensors[layer->outputs[0]].shape, output);
    for (int i = 0; i < layer->input_count; i++) {
        view_dims(&graph->tensors[layer->inputs[i]].shape, inputs[i]);
        x.input_dims[i] = inputs[i];
    }
    const cvd_operator *definition = cvd_operator_of(layer->operation.op);
    return definition->terms ? definition->terms(&x) : 1;
}

static bool touches_quantised(const cvd_graph *graph, const cvd_layer *layer)
{
    bool touches = cvd_is_quantised(graph->tensors[layer->outputs[0]].quantisation);
    for (int i = 0; i < layer->input_count; i++)
        touches |= cvd_is_quantised(graph->tensors[layer->inputs[i]].quantisation);
    return touches;
}

typedef struct {
    float least, most; /* of the finite magnitudes */
    bool on_half_grid; /* all are whole or half numbers, as the centres of cells are */
} spread;

static spread spread_of(const float *numbers, size_t count)
{
    spread all = {INFINITY, 0, true};
    for (size_t i = 0; i < count; i++) {
        const float size = fabsf(numbers[i]);
        all.least = size < all.least ? size : all.least;
        all.most = size > all.most && size < INFINITY ? size : all.most;
        all.on_half_grid = all.on_half_grid && numbers[i] > -1 && 2 * size == floorf(2 * size);
    }
    return all;
}

/* The largest finite magnitude. It reads all of a model's weights for each size that a request
 * chooses, so it is written in lanes that the compiler vectorises. */
static float largest_of(const float *numbers, size_t count)
{
    enum { LANES = 16 };
    float most[LANES] = {0};
    const size_t whole = count - count % LANES;
    for (size_t first = 0; first < whole; first += LANES) {
        for (size_t lane = 0; lane < LANES; lane++) {
            const float size = fabsf(numbers[first + lane]), finite = size < INFINITY ? size : 0;
            most[lane] = finite > most[lane] ? finite : most[lane];
        }
    }
    return fmaxf(spread_of(most, LANES).most,
                 whole < count ? spread_of(numbers + whole, count - whole).most : 0);
}

static int count_moving_axes(const cvd_loop_nest *nest, const cvd_access *access)
{
    int count = 0;
    for (int axis = 0; axis < nest->rank; axis++)
        count += access->steps[axis].channels != 0;
    return count;
}

static void note_operand(cvd_layer_traits *traits, const cvd_layer *layer,
                         const cvd_loop_nest *nest, int operand)
{
    const spread all = spread_of(layer->weights, (size_t)nest->weight_count);
    const bool divisor = traits->effect == CVD_DIVIDES && operand == 1;
    const float largest = divisor ? 1 / all.least : all.most;
    traits->large_constant = largest > CVD_FP16_LARGEST && largest < INFINITY;
    traits->shrinks =
        (divisor || traits->effect == CVD_MULTIPLIES) && largest * LONG_SUM_TERMS <= 1;
    traits->grid_constant =
        nest->weight_count > BOX_NUMBERS && all.least < all.most &&
        (all.on_half_grid ? all.most > 1 : count_moving_axes(nest, &nest->operands[operand]) > 1);
    if (traits->effect == CVD_MOVES || (divisor && !traits->large_constant))
        traits->effect = CVD_ADDS;
}

static void note_weights(cvd_layer_traits *traits, const cvd_graph *graph, const cvd_layer *layer)
{
    const size_t count = cvd_layer_weight_count(graph, layer);
    const float gain = largest_of(layer->weights, count);
    const float offset = spread_of(layer->bias, cvd_layer_bias_count(graph, layer)).most;
    traits->large_constant = fmaxf(gain, offset) > CVD_FP16_LARGEST;
    traits->shrinks = traits->effect != CVD_MAKES_FEATURES && gain * LONG_SUM_TERMS <= 1;
    if (traits->effect == CVD_MAKES_FEATURES && count <= (size_t)BOX_NUMBERS * BOX_NUMBERS &&
        count_terms(graph, layer) <= BOX_NUMBERS)
        traits->effect = CVD_SUMS;
    traits->is_dense = traits->effect == CVD_MAKES_FEATURES;
}

static bool multiplies_by_itself(const cvd_layer *layer, const cvd_loop_nest *nest)
{
    if (!nest || layer->input_count != 2 || layer->inputs[0] != layer->inputs[1])
        return false;
    const cvd_stride a = nest->operands[0].start, b = nest->operands[1].start;
    return a.pixels == b.pixels && a.channels == b.channels;
}

cvd_layer_traits cvd_layer_traits_of(const cvd_graph *graph, const cvd_layer *layer)
{
    if (touches_quantised(graph, layer))
        return (cvd_layer_traits){.effect = CVD_MAKES_FEATURES};
    const cvd_operator *definition = cvd_operator_of(layer->operation.op);
    const cvd_numerics *numerics = &definition->numerics;
    const double terms = count_terms(graph, layer);
    cvd_layer_traits traits = {
        .effect = numerics->effect_of ? numerics->effect_of(&layer->operation, layer->weights)
                                      : numerics->effect,
        .coordinate_inputs = numerics->coordinate_inputs,
        .is_long = terms >= LONG_SUM_TERMS};
    const cvd_loop_nest *nest = cvd_operation_nest(&layer->operation);
    if (traits.effect == CVD_MULTIPLIES && multiplies_by_itself(layer, nest))
        traits.effect = CVD_SQUARES;
    if (traits.effect == CVD_MULTIPLIES_MATRICES && terms <= BOX_NUMBERS)
        traits.effect = CVD_SUMS;
    for (int i = 0; nest && i < nest->operand_count; i++)
        if (nest->operands[i].in_weights)
            note_operand(&traits, layer, nest, i);
        else if (numerics->first_mask && i >= numerics->first_mask)
            traits.mask_inputs |= 1U << cvd_nest_input(nest, i);
    if (definition->has_bias)
        note_weights(&traits, graph, layer);
    return traits;
}
