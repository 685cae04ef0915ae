/* The guard takes several layers, whose order depends on the exporter, so it is known by what it
 * does. Comparisons and selections with 0 can tell only four kinds of probability apart, and one of
 * each is tried. */
#include "graph/passes/nan_guard.h"

#include <math.h>
#include <string.h>

enum { MOST_TENSORS = 8, PROBES = 4 };

static const double probes[PROBES] = {NAN, 0, 0.25, 1};

typedef struct {
    int tensor, reads;
    double values[PROBES];
} visit;

typedef struct {
    const cvd_graph *graph;
    int softmax, count;
    visit visits[MOST_TENSORS];
} search;

/* Whether each operand is a constant 0, or is read at the place where the result is written. */
static bool is_elementwise(const cvd_graph *graph, const cvd_layer *layer)
{
    const cvd_loop_nest *nest = &layer->operation.map.nest;
    bool all = true;
    for (int i = 0; i < layer->input_count; i++)
        all &= cvd_shape_equal(&graph->tensors[layer->inputs[i]].shape,
                               &graph->tensors[layer->outputs[0]].shape);
    for (int i = 0; i < nest->weight_count; i++)
        all &= layer->weights[i] == 0;
    for (int i = 0; i < nest->operand_count; i++)
        all &= nest->operands[i].in_weights ||
               memcmp(nest->operands[i].steps, nest->output.steps, sizeof nest->output.steps) == 0;
    return all;
}

/* NULL unless the tensor is such a function of one softmax. Only the last layer may be a sum. */
static const visit *evaluate(search *s, int tensor) /* NOLINT(misc-no-recursion) */
{
    for (visit *known = s->visits; known < s->visits + s->count; known++) {
        if (known->tensor == tensor) {
            known->reads++;
            return known;
        }
    }
    const cvd_tensor *own = &s->graph->tensors[tensor];
    if (s->count == MOST_TENSORS || own->producer == CVD_NO_LAYER ||
        own->storage == CVD_STORED_INT64)
        return NULL;
    const cvd_layer *layer = &s->graph->layers[own->producer];
    const cvd_operation *operation = &layer->operation;
    visit *result = &s->visits[s->count++];
    *result = (visit){.tensor = tensor, .reads = 1};
    if (operation->activation != CVD_ACTIVATION_NONE)
        return NULL;
    if (operation->op == CVD_OP_SOFTMAX && s->softmax < 0) {
        s->softmax = tensor;
        memcpy(result->values, probes, sizeof probes);
        return result;
    }
    const bool maps = operation->op == CVD_OP_MAP && is_elementwise(s->graph, layer);
    const cvd_function function = {.kind = maps ? operation->map.function.kind : CVD_FN_ADD};
    if ((!maps && operation->op != CVD_OP_ADD) ||
        !(function.kind == CVD_FN_EQUAL || function.kind == CVD_FN_MASK ||
          (function.kind == CVD_FN_ADD && result == s->visits)))
        return NULL;
    static const visit zero;
    const visit *operands[2] = {&zero, &zero};
    for (int i = 0, input = 0; i < 2; i++)
        if (!(maps && operation->map.nest.operands[i].in_weights) &&
            !(operands[i] = evaluate(s, layer->inputs[input++])))
            return NULL;
    for (int i = 0; i < PROBES; i++)
        result->values[i] =
            cvd_function_value(function, operands[0]->values[i], operands[1]->values[i]);
    return result;
}

int cvd_guarded_softmax(const cvd_graph *graph, int tensor)
{
    search s = {.graph = graph, .softmax = -1};
    const visit *result = evaluate(&s, tensor);
    bool guards = result != NULL;
    for (int i = 0; guards && i < PROBES; i++)
        guards = result->values[i] == (isnan(probes[i]) ? 0 : probes[i]);
    for (int i = 0; guards && i < s.count; i++)
        guards = s.visits[i].reads == graph->tensors[s.visits[i].tensor].readers;
    return guards ? s.softmax : -1;
}
