/* A hazard, such as being a square, starts at one layer and is carried forwards by the arithmetic
 * that follows, until something like a root brings the numbers back. A tensor needs fp32 if it
 * carries a hazard and a later layer or an output gains from that. So a square that only feeds a
 * convolution stays in half precision, which the convolution would round it to anyway.
 *
 * Some readers need digits whatever came before: a conversion to integers, a sine, and whatever
 * takes coordinates. Such a demand goes backwards, as far as the features that it was made from. */
#include "graph/passes/hazards.h"

#include "graph/passes/layer_traits.h"

#include <stdlib.h>

/* In the order in which they are given as a tensor's reason. */
#define HAZARDS(X)                                                                                 \
    X(LARGE, "it is made with a constant beyond the range of fp16")                                \
    X(MASK, "it is a mask that was sent, which may be beyond the range of fp16")                   \
    X(COORDINATE, "it holds coordinates of boxes or of a grid")                                    \
    X(WHOLE, "it is on its way to becoming a whole number")                                        \
    X(ANGLE, "it is on its way to a sine or a cosine")                                             \
    X(INTEGER, "it is made from wide integers")                                                    \
    X(EPSILON, "it has an epsilon that is too small for fp16")                                     \
    X(SQUARE, "it holds squares, or their sums")                                                   \
    X(EXPONENTIAL, "it holds exponentials that are not yet normalised")                            \
    X(SUM, "it holds long sums or counts")                                                         \
    X(NORM, "it holds norms, or their reciprocals")                                                \
    X(PRODUCT, "it holds products that are yet to be summed or normalised")                        \
    X(DOT, "it holds long dot products that are yet to be normalised")                             \
    X(MEAN, "it holds means that are about to be squared")

#define BIT_NUMBER(name, reason) name##_BIT,
#define BIT(name, reason) name = 1 << name##_BIT,
enum { HAZARDS(BIT_NUMBER) HAZARD_COUNT };
enum { HAZARDS(BIT) };

enum {
    DIGITS = COORDINATE | WHOLE | ANGLE | INTEGER,
    GROWN = LARGE | MASK | SQUARE | EXPONENTIAL | SUM | INTEGER,
    RANGE = GROWN | EPSILON | NORM,
    ANY = DIGITS | RANGE,
    LATENT = PRODUCT | DOT | MEAN /* these are everywhere, so only a reader that names them gains */
};

/* A tensor with no more channels than a box has may be coordinates, even if a convolution reads it.
 * An input with no more than two boxes' numbers may be an image's size. */
enum { BOX_NUMBERS = 4, SIZE_NUMBERS = 8 };

static const struct {
    unsigned carries;   /* from its inputs to its outputs */
    unsigned starts;    /* in its outputs */
    unsigned gains;     /* if its inputs are fp32 for these reasons */
    unsigned demands;   /* of its inputs */
    bool relays_demand; /* from its outputs to its inputs */
} rules[CVD_EFFECT_COUNT] = {
    [CVD_MOVES] = {.carries = ANY | LATENT, .relays_demand = true},
    [CVD_ADDS] = {.carries = ANY | DOT, .relays_demand = true},
    [CVD_ADDS_EPSILON] = {.carries = ANY | DOT, .starts = EPSILON, .relays_demand = true},
    [CVD_MULTIPLIES] = {.carries = ANY | DOT, .relays_demand = true},
    [CVD_DIVIDES] = {.carries = ANY, .gains = RANGE | DOT, .relays_demand = true},
    [CVD_SQUARES] = {.carries = ANY, .starts = SQUARE, .relays_demand = true},
    [CVD_EXPONENTIATES] = {.starts = EXPONENTIAL, .gains = ANY, .relays_demand = true},
    [CVD_TAKES_ROOT] = {.carries = DIGITS, .gains = RANGE | DOT, .relays_demand = true},
    [CVD_TAKES_LOGARITHM] = {.gains = RANGE, .relays_demand = true},
    [CVD_SATURATES] = {.relays_demand = true},
    [CVD_NORMALISES] = {.gains = LARGE | SQUARE | EXPONENTIAL},
    [CVD_COMPARES] = {.gains = ANY},
    [CVD_ROUNDS] = {.carries = ANY, .demands = WHOLE},
    [CVD_NARROWS] = {.demands = WHOLE},
    [CVD_OSCILLATES] = {.demands = ANGLE},
    [CVD_SUMS] = {.carries = ANY, .relays_demand = true},
    [CVD_AVERAGES] = {.carries = ANY,
                      .starts = MEAN,
                      .gains = LARGE | SQUARE | EXPONENTIAL,
                      .relays_demand = true},
    [CVD_TAKES_NORM] = {.carries = DIGITS, .starts = NORM, .gains = GROWN, .relays_demand = true},
    [CVD_MULTIPLIES_MATRICES] = {.carries = LARGE | EXPONENTIAL | SUM | DOT, .starts = PRODUCT},
};

typedef struct {
    unsigned carried, demanded, gainful; /* sets of hazards */
    bool inexact;     /* rounding it loses something, which a copy of a half tensor does not */
    bool is_features; /* a convolution or its like reads it */
    bool precedes_features; /* one comes after it, so it is no part of the network's head */
    bool is_mask;           /* it is on its way to being an attention's mask */
    bool rounded_anyway;    /* and nothing on the way there demands its digits */
} tensor_state;

typedef struct {
    cvd_layer_traits traits;
    unsigned carries, gains; /* its rule's, adjusted to its operands */
} layer_state;

typedef struct {
    const cvd_graph *graph;
    tensor_state *tensors;
    layer_state *layers;
} analysis;

static bool is_float(const analysis *a, int tensor)
{
    return cvd_tensor_is_plain_float(&a->graph->tensors[tensor]);
}

static int64_t elements_of(const analysis *a, int tensor)
{
    return cvd_shape_elements(&a->graph->tensors[tensor].shape);
}

static unsigned hazards_of(const analysis *a, int tensor)
{
    return a->tensors[tensor].carried & a->tensors[tensor].gainful;
}

static tensor_state merge_outputs(const analysis *a, const cvd_layer *layer)
{
    tensor_state all = {0};
    for (int i = 0; i < layer->output_count; i++) {
        const tensor_state *output = &a->tensors[layer->outputs[i]];
        if (is_float(a, layer->outputs[i])) {
            all.carried |= output->carried;
            all.demanded |= output->demanded;
            all.gainful |= output->gainful;
        }
        all.precedes_features |= output->precedes_features;
        all.is_mask |= output->is_mask;
        all.rounded_anyway |= output->rounded_anyway && !output->demanded;
    }
    return all;
}

static unsigned demand_of(const analysis *a, int l, int input, const tensor_state *result)
{
    const cvd_layer *layer = &a->graph->layers[l];
    const cvd_layer_traits *traits = &a->layers[l].traits;
    if (traits->coordinate_inputs >> input & 1)
        return COORDINATE;
    if (!rules[traits->effect].relays_demand)
        return rules[traits->effect].demands;
    if (a->graph->tensors[layer->outputs[0]].storage == CVD_STORED_INT64)
        return WHOLE;
    const bool scaled_by_size =
        traits->effect == CVD_MULTIPLIES && layer->input_count == 2 && !result->precedes_features &&
        a->tensors[layer->inputs[1 - input]].carried & (COORDINATE | INTEGER);
    return result->demanded | (scaled_by_size ? COORDINATE : 0);
}

static void spread_demands(const analysis *a)
{
    for (int l = a->graph->layer_count - 1; l >= 0; l--) {
        const cvd_layer *layer = &a->graph->layers[l];
        const cvd_layer_traits *traits = &a->layers[l].traits;
        const tensor_state result = merge_outputs(a, layer);
        for (int i = 0; i < layer->input_count; i++) {
            tensor_state *input = &a->tensors[layer->inputs[i]];
            const bool coordinates = traits->coordinate_inputs >> i & 1;
            const bool features = traits->effect == CVD_MAKES_FEATURES && !coordinates;
            const bool mask = traits->mask_inputs >> i & 1 ||
                              (result.is_mask && rules[traits->effect].relays_demand);
            input->is_mask |= mask;
            input->is_features |=
                features && a->graph->tensors[layer->inputs[i]].shape.dims[1] > BOX_NUMBERS;
            input->precedes_features |= features || result.precedes_features;
            const unsigned demand = demand_of(a, l, i, &result);
            input->rounded_anyway |= !mask && (features || (result.rounded_anyway && !demand));
            input->demanded = input->is_features ? 0 : input->demanded | demand;
        }
    }
}

/* An integer or FP16 input loses nothing, and one that feeds a convolution gains nothing. */
static bool input_may_be_wide(const analysis *a, const cvd_port *port)
{
    return port->type == CVD_TYPE_FLOAT && !a->tensors[port->tensor].rounded_anyway;
}

static void start_at_inputs(const analysis *a)
{
    for (const cvd_port *port = a->graph->inputs; port < a->graph->inputs + a->graph->input_count;
         port++) {
        tensor_state *input = &a->tensors[port->tensor];
        if (!is_float(a, port->tensor) || !input_may_be_wide(a, port))
            continue;
        const bool is_size =
            !input->precedes_features && elements_of(a, port->tensor) <= SIZE_NUMBERS;
        input->inexact = true;
        input->carried = input->demanded | (is_size ? COORDINATE : 0) | (input->is_mask ? MASK : 0);
    }
}

/* Where statistics meet the features that they normalise, their hazards end. */
static unsigned hazards_that_end(const analysis *a, const cvd_layer *layer, cvd_effect effect)
{
    if (layer->input_count != 2)
        return 0;
    const unsigned first = a->tensors[layer->inputs[0]].carried & ANY;
    const unsigned second = a->tensors[layer->inputs[1]].carried & ANY;
    if (effect == CVD_DIVIDES && second)
        return ANY & ~(first & DIGITS);
    if (effect == CVD_MULTIPLIES && (first | second) & NORM &&
        a->tensors[layer->inputs[first & NORM ? 1 : 0]].carried & DOT)
        return (RANGE | DOT) & ~(LARGE | EXPONENTIAL);
    if ((first && second) || (effect != CVD_MULTIPLIES && effect != CVD_ADDS))
        return 0;
    const bool broadcast =
        elements_of(a, layer->inputs[first ? 0 : 1]) < elements_of(a, layer->outputs[0]);
    return (effect == CVD_MULTIPLIES ? NORM | EPSILON : 0) | (broadcast ? SUM | NORM : 0);
}

static bool converts_integers(const analysis *a, const cvd_layer *layer)
{
    return layer->input_count == 1 && !layer->weights &&
           cvd_operator_of(layer->operation.op)->takes_integers &&
           a->graph->tensors[layer->inputs[0]].storage == CVD_STORED_INT64;
}

static unsigned hazards_that_start(const analysis *a, int l, unsigned read)
{
    const cvd_layer *layer = &a->graph->layers[l];
    const cvd_layer_traits *traits = &a->layers[l].traits;
    const cvd_effect effect = traits->effect;
    unsigned starts = rules[effect].starts;
    if (effect == CVD_SUMS && traits->is_long)
        starts |= SUM;
    if (effect == CVD_MULTIPLIES_MATRICES && traits->is_long)
        starts |= DOT;
    const bool inverts = effect == CVD_DIVIDES && layer->input_count == 1;
    if ((effect == CVD_TAKES_ROOT || inverts) && read & (RANGE | DOT))
        starts |= NORM;
    if (effect == CVD_MOVES && converts_integers(a, layer))
        starts |= INTEGER;
    if (effect == CVD_MULTIPLIES && layer->input_count == 2 &&
        elements_of(a, layer->inputs[0]) == elements_of(a, layer->inputs[1]))
        starts |= PRODUCT;
    if (traits->large_constant && effect != CVD_COMPARES)
        starts |= LARGE;
    if (traits->grid_constant && rules[effect].carries &&
        !a->tensors[layer->outputs[0]].precedes_features)
        starts |= COORDINATE;
    return starts;
}

static void carry_forwards(const analysis *a)
{
    start_at_inputs(a);
    for (int l = 0; l < a->graph->layer_count; l++) {
        const cvd_layer *layer = &a->graph->layers[l];
        layer_state *own = &a->layers[l];
        const cvd_effect effect = own->traits.effect;
        unsigned read = 0;
        bool inexact = false;
        for (int i = 0; i < layer->input_count; i++) {
            read |= a->tensors[layer->inputs[i]].carried;
            inexact |= a->tensors[layer->inputs[i]].inexact;
        }
        const unsigned ending = hazards_that_end(a, layer, effect);
        const bool divides_by_hazard = effect == CVD_DIVIDES && ending;
        own->carries = rules[effect].carries & ~ending;
        own->gains = rules[effect].gains | (own->traits.is_dense ? LARGE : 0) | ending |
                     (own->traits.shrinks ? GROWN : 0) | (divides_by_hazard ? PRODUCT : 0);
        const unsigned carried = (read & own->carries) | hazards_that_start(a, l, read);
        if (effect != CVD_MOVES)
            inexact =
                rules[effect].relays_demand || effect == CVD_ROUNDS || effect == CVD_OSCILLATES;
        for (int i = 0; i < layer->output_count; i++) {
            tensor_state *output = &a->tensors[layer->outputs[i]];
            if (!is_float(a, layer->outputs[i]))
                continue;
            output->inexact = inexact;
            output->carried = carried | (inexact ? output->demanded : 0);
        }
    }
}

/* The hazards for which the layer's input is better in fp32. */
static unsigned gains_of(const analysis *a, int l, int input)
{
    const layer_state *own = &a->layers[l];
    const tensor_state result = merge_outputs(a, &a->graph->layers[l]);
    const unsigned wide = result.carried & result.gainful;
    const cvd_effect effect = own->traits.effect;
    if (demand_of(a, l, input, &result))
        return ANY;
    if (own->traits.mask_inputs >> input & 1)
        return LARGE | MASK;
    return own->gains | (result.gainful & own->carries) |
           (effect == CVD_SUMS && wide & SUM ? PRODUCT : 0) |
           (effect == CVD_SQUARES && wide & SQUARE ? MEAN : 0);
}

static void find_gains(const analysis *a)
{
    for (int i = 0; i < a->graph->output_count; i++)
        a->tensors[a->graph->outputs[i].tensor].gainful = ANY;
    for (int l = a->graph->layer_count - 1; l >= 0; l--) {
        const cvd_layer *layer = &a->graph->layers[l];
        if (a->layers[l].traits.is_dense) /* its kernels would round its own weights */
            a->tensors[layer->outputs[0]].gainful |= LARGE;
        for (int i = 0; i < layer->input_count; i++)
            a->tensors[layer->inputs[i]].gainful |= gains_of(a, l, i);
    }
}

static const char *reason_for(unsigned hazards)
{
#define REASON(name, reason) reason,
    static const char *const reasons[HAZARD_COUNT] = {HAZARDS(REASON)};
    return hazards ? reasons[__builtin_ctz(hazards)] : NULL;
}

static void give_verdicts(const analysis *a, cvd_tensor_verdict *tensors, cvd_layer_verdict *layers)
{
    for (int t = 0; t < a->graph->tensor_count; t++)
        tensors[t].reason = reason_for(hazards_of(a, t));
    for (int l = 0; l < a->graph->layer_count; l++) {
        const cvd_layer *layer = &a->graph->layers[l];
        const cvd_effect effect = a->layers[l].traits.effect;
        const bool is_product = effect == CVD_MAKES_FEATURES || effect == CVD_MULTIPLIES_MATRICES;
        layers[l] = (cvd_layer_verdict){
            .own_type = a->layers[l].traits.coordinate_inputs | a->layers[l].traits.mask_inputs,
            .mixes_types =
                !is_product && cvd_operator_of(layer->operation.op)->numerics.mixes_types};
        for (int i = 0; i < layer->input_count; i++) {
            const int input = layer->inputs[i];
            if (a->tensors[input].carried & gains_of(a, l, i))
                layers[l].wide_inputs |= 1U << i;
            if (a->graph->tensors[input].producer == CVD_NO_LAYER && a->tensors[input].inexact &&
                !tensors[input].reason && tensors[layer->outputs[0]].reason)
                tensors[input].reason = "it feeds arithmetic that needs fp32";
        }
    }
}

cvd_status cvd_find_hazards(const cvd_graph *graph, cvd_tensor_verdict *tensors,
                            cvd_layer_verdict *layers, cvd_error *err)
{
    const analysis a = {graph, calloc((size_t)graph->tensor_count + 1, sizeof *a.tensors),
                        calloc((size_t)graph->layer_count + 1, sizeof *a.layers)};
    const bool allocated = a.tensors && a.layers;
    if (allocated) {
        for (int l = 0; l < graph->layer_count; l++)
            a.layers[l].traits = cvd_layer_traits_of(graph, &graph->layers[l]);
        /* The first round finds the sizes, and the second the boxes that are scaled by them. */
        for (int round = 0; round < 2; round++) {
            spread_demands(&a);
            carry_forwards(&a);
        }
        find_gains(&a);
        give_verdicts(&a, tensors, layers);
    }
    free(a.tensors);
    free(a.layers);
    return allocated ? CVD_OK : cvd_graph_out_of_memory(err);
}
