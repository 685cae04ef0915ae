/* The walk goes back from the output, past layers that only move, round or rescale numbers, to the
 * layer that gives them their meaning. */
#include "tasks/score_kind.h"

#include <stddef.h>

/* How many sums, joins and poolings the walk follows one behind another. Each multiplies its work.
 */
enum { MOST_JUNCTIONS = 4 };

/* What lies between a layer and the tensor that the walk started from. */
typedef struct {
    bool rescaled;   /* arithmetic with constants */
    bool rounded;    /* quantising, whose own arithmetic gives back the numbers that it took */
    bool wide;       /* quantising over a range that no probability needs */
    bool clipped;    /* a ReLU or a clip */
    bool normalised; /* a batch norm, which ends embeddings and not logits */
} path;

static bool is_map(const cvd_layer *layer, cvd_function_kind kind)
{
    return layer && layer->operation.op == CVD_OP_MAP && layer->operation.map.function.kind == kind;
}

static bool only_moves(const cvd_layer *layer)
{
    const cvd_operation *operation = &layer->operation;
    return operation->op == CVD_OP_FLATTEN || operation->op == CVD_OP_IDENTITY ||
           (operation->op == CVD_OP_RESAMPLE && operation->resample.taps == 1) ||
           is_map(layer, CVD_FN_COPY);
}

static bool rescales(const cvd_layer *layer)
{
    return layer->operation.op == CVD_OP_SCALE || is_map(layer, CVD_FN_ADD) ||
           is_map(layer, CVD_FN_MUL) ||
           ((is_map(layer, CVD_FN_SUB) || is_map(layer, CVD_FN_DIV)) &&
            !layer->operation.map.nest.operands[0].in_weights);
}

/* Adds a layer of one input to the path, unless it gives the numbers a new meaning. */
static bool passes_through(const cvd_layer *layer, path *way)
{
    const cvd_function function = cvd_operation_function(&layer->operation);
    if (layer->operation.op == CVD_OP_MAP && cvd_function_quantises(function.kind)) {
        way->rounded = true;
        way->wide |= function.alpha != 1 &&
                     function.alpha * (cvd_function_range(function.kind).most - function.beta) > 2;
        /* Quantisers drop a ReLU and put the zero point at the start of the range instead. A scale
         * of 1 gives the quantised values themselves, whose zero point is in other layers. */
        way->clipped |=
            function.alpha != 1 && function.beta == cvd_function_range(function.kind).least;
    } else if (is_map(layer, CVD_FN_CLIP)) {
        way->clipped = true;
    } else if (rescales(layer)) {
        way->rescaled = true;
    } else {
        return only_moves(layer) || (way->rounded && is_map(layer, CVD_FN_ROUND));
    }
    return true;
}

/* NULL if the walk reaches an input of the graph. */
static const cvd_layer *find_source(const cvd_graph *graph, int tensor, path *way)
{
    while (graph->tensors[tensor].producer != CVD_NO_LAYER) {
        const cvd_layer *layer = &graph->layers[graph->tensors[tensor].producer];
        way->clipped |= layer->operation.activation == CVD_ACTIVATION_RELU;
        way->normalised |= layer->normalised;
        if (layer->input_count != 1 || !passes_through(layer, way))
            return layer;
        tensor = layer->inputs[0];
    }
    return NULL;
}

static const cvd_layer *source_of_input(const cvd_graph *graph, const cvd_layer *layer, int input)
{
    return input < layer->input_count ? find_source(graph, layer->inputs[input], &(path){0}) : NULL;
}

static bool is_fold(const cvd_layer *layer, cvd_fold fold)
{
    return layer && layer->operation.op == CVD_OP_REDUCE && layer->operation.reduce.fold == fold &&
           layer->operation.reduce.nest.operand_count == 1;
}

static bool is_sum_of_exponentials(const cvd_graph *graph, const cvd_layer *layer)
{
    return is_fold(layer, CVD_FOLD_SUM) && is_map(source_of_input(graph, layer, 0), CVD_FN_EXP);
}

static bool is_softmax(const cvd_graph *graph, const cvd_layer *layer)
{
    return (layer && layer->operation.op == CVD_OP_SOFTMAX) ||
           (is_map(layer, CVD_FN_DIV) && is_map(source_of_input(graph, layer, 0), CVD_FN_EXP) &&
            is_sum_of_exponentials(graph, source_of_input(graph, layer, 1)));
}

static bool is_log_softmax(const cvd_graph *graph, const cvd_layer *layer)
{
    if (is_map(layer, CVD_FN_LOG))
        return is_softmax(graph, source_of_input(graph, layer, 0));
    const cvd_layer *offset = is_map(layer, CVD_FN_SUB) ? source_of_input(graph, layer, 1) : NULL;
    return is_map(offset, CVD_FN_LOG) &&
           is_sum_of_exponentials(graph, source_of_input(graph, offset, 0));
}

static bool has_constant_one(const cvd_layer *layer)
{
    for (int64_t i = 0; i < (int64_t)layer->operation.map.nest.weight_count; i++)
        if (layer->weights[i] != 1)
            return false;
    return layer->operation.map.nest.weight_count > 0;
}

/* Knows 1 / (1 + exp(x)) and exp(x) / (1 + exp(x)). Other constants there scale the sigmoid. */
static cvd_score_kind judge_quotient(const cvd_graph *graph, const cvd_layer *layer)
{
    const int divisor = layer->input_count - 1;
    const cvd_layer *power = source_of_input(graph, layer, divisor);
    if (!is_map(power, CVD_FN_EXP) || source_of_input(graph, layer, 0) != power)
        return CVD_SCORES_UNKNOWN;
    const cvd_layer *sum = &graph->layers[graph->tensors[layer->inputs[divisor]].producer];
    if (!is_map(sum, CVD_FN_ADD))
        return CVD_SCORES_UNKNOWN;
    const bool plain =
        has_constant_one(sum) &&
        (divisor == 0 ? has_constant_one(layer) : layer->inputs[0] == power->outputs[0]);
    return plain ? CVD_SCORES_SIGMOID : CVD_SCORES_SCALED_SIGMOID;
}

/* The passes have made every linear layer a convolution, whose output is a map of 1 x 1. */
static bool is_linear(const cvd_graph *graph, const cvd_layer *layer)
{
    const cvd_shape *map = &graph->tensors[layer->outputs[0]].shape;
    return layer->operation.op == CVD_OP_CONV && layer->operation.conv.groups == 1 &&
           layer->operation.conv.filters > 1 && (map->rank < 4 || map->dims[2] * map->dims[3] == 1);
}

/* Whether each result is one of the inputs' numbers, or a mean of some. */
static bool picks_or_averages(const cvd_layer *layer)
{
    const cvd_op op = layer->operation.op;
    return op == CVD_OP_GLOBAL_AVG_POOL || op == CVD_OP_AVG_POOL || op == CVD_OP_MAX_POOL ||
           op == CVD_OP_POOL3D || op == CVD_OP_CONCAT || is_fold(layer, CVD_FOLD_MEAN) ||
           is_fold(layer, CVD_FOLD_MAX) || is_map(layer, CVD_FN_MAX);
}

static bool adds_up(const cvd_layer *layer)
{
    return layer->operation.op == CVD_OP_ADD || is_map(layer, CVD_FN_ADD) ||
           is_fold(layer, CVD_FOLD_SUM);
}

static bool is_from_softmax(cvd_score_kind kind)
{
    return kind == CVD_SCORES_SOFTMAX || kind == CVD_SCORES_SCALED_SOFTMAX;
}

static bool is_from_sigmoid(cvd_score_kind kind)
{
    return kind == CVD_SCORES_SIGMOID || kind == CVD_SCORES_SCALED_SIGMOID;
}

static cvd_score_kind judge(const cvd_graph *graph, int tensor, int junctions);

/* The kind that the layer's inputs share, from `first` on. */
static cvd_score_kind judge_inputs(const cvd_graph *graph, const cvd_layer *layer, int first,
                                   int junctions)
{
    cvd_score_kind all = CVD_SCORES_UNKNOWN;
    for (int i = first; i < layer->input_count && junctions < MOST_JUNCTIONS; i++) {
        const cvd_score_kind kind = judge(graph, layer->inputs[i], junctions + 1);
        if (i == first || kind == all)
            all = kind;
        else if (is_from_softmax(kind) && is_from_softmax(all))
            all = CVD_SCORES_SCALED_SOFTMAX;
        else if (is_from_sigmoid(kind) && is_from_sigmoid(all))
            all = CVD_SCORES_SCALED_SIGMOID;
        else
            return CVD_SCORES_UNKNOWN;
    }
    return all;
}

static cvd_score_kind judge_source(const cvd_graph *graph, const cvd_layer *layer, int junctions)
{
    if (is_softmax(graph, layer))
        return CVD_SCORES_SOFTMAX;
    if (is_map(layer, CVD_FN_SIGMOID) || is_map(layer, CVD_FN_HARD_SIGMOID))
        return CVD_SCORES_SIGMOID;
    if (is_map(layer, CVD_FN_DIV))
        return judge_quotient(graph, layer);
    if (is_log_softmax(graph, layer))
        return CVD_SCORES_LOGITS;
    if (is_linear(graph, layer)) /* a residual makes it a sum, as of two heads */
        return layer->input_count == 1 ||
                       judge_inputs(graph, layer, 1, junctions) == CVD_SCORES_LOGITS
                   ? CVD_SCORES_LOGITS
                   : CVD_SCORES_UNKNOWN;
    if (!adds_up(layer) && !picks_or_averages(layer))
        return CVD_SCORES_UNKNOWN;
    const cvd_score_kind inputs = judge_inputs(graph, layer, 0, junctions);
    if (inputs == CVD_SCORES_LOGITS) /* a pooled convolution is how embeddings are made */
        return adds_up(layer) && layer->input_count > 1 ? inputs : CVD_SCORES_UNKNOWN;
    if (inputs == CVD_SCORES_SIGMOID && adds_up(layer))
        return CVD_SCORES_SCALED_SIGMOID;
    return inputs == CVD_SCORES_SOFTMAX && adds_up(layer) ? CVD_SCORES_SCALED_SOFTMAX : inputs;
}

static cvd_score_kind judge(const cvd_graph *graph, int tensor, int junctions)
{
    path way = {0};
    const cvd_layer *source = find_source(graph, tensor, &way);
    const cvd_score_kind kind =
        source ? judge_source(graph, source, junctions) : CVD_SCORES_UNKNOWN;
    if (kind == CVD_SCORES_LOGITS && (way.clipped || way.normalised))
        return CVD_SCORES_UNKNOWN;
    if (kind == CVD_SCORES_SIGMOID && way.rescaled && (!way.rounded || way.wide))
        return CVD_SCORES_SCALED_SIGMOID;
    if (kind == CVD_SCORES_SOFTMAX && way.rescaled && !way.rounded)
        return CVD_SCORES_SCALED_SOFTMAX;
    return kind;
}

cvd_score_kind cvd_score_kind_of(const cvd_graph *graph, int tensor)
{
    return judge(graph, tensor, 0);
}
