#include "graph/passes/simulate.h"

#include "graph/passes/passes.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    cvd_graph *graph;
    const cvd_scales *scales;
    cvd_quant_type type;
    /* These are indexed by the layers and tensors of the original graph. */
    bool *chosen;
    cvd_quant_use *uses;
    int *rounded; /* each tensor's rounded copy; 0 until there is one */
} simulation;

static cvd_status quantise_weights(const simulation *s, int l, cvd_error *err)
{
    cvd_layer *layer = &s->graph->layers[l];
    const cvd_layer_scales *own = &s->scales->layers[l];
    const size_t filters = (size_t)layer->operation.conv.filters;
    const size_t each = cvd_layer_weight_count(s->graph, layer) / filters;
    layer->weight_scales = calloc(filters, sizeof *layer->weight_scales);
    if (!layer->weight_scales)
        return cvd_graph_out_of_memory(err);
    float *weight = layer->weights;
    for (int k = 0; k < layer->operation.conv.filters; k++) {
        const cvd_function quantiser = cvd_filter_quantiser(own, s->type, k);
        for (size_t i = 0; i < each; i++, weight++)
            *weight = (float)cvd_function_value(quantiser, *weight, 0);
        layer->weight_scales[k] = quantiser.alpha;
        layer->bias[k] += own->bias_shifts[s->type][k];
    }
    return CVD_OK;
}

/* Appends the tensor's quantiser to the graph, where it is out of order until rewire ends. */
static cvd_status add_quantiser(const simulation *s, int tensor, cvd_error *err)
{
    const cvd_tensor source = s->graph->tensors[tensor];
    const cvd_operation quantiser = {
        .op = CVD_OP_MAP,
        .map = {cvd_nest_elementwise(&source.shape, 1),
                cvd_tensor_quantiser(&s->scales->tensors[tensor], s->type)}};
    const cvd_conversion_name name =
        cvd_name_conversion(s->graph, tensor, cvd_quant_type_name(s->type));
    return cvd_graph_add_layer(s->graph, name.text, &quantiser, &tensor, 1, &source.shape,
                               &s->rounded[tensor], err);
}

/* Copies the layers to `ordered`, with each quantiser just before its first reader. */
static cvd_status rewire(const simulation *s, cvd_layer *ordered, cvd_error *err)
{
    cvd_graph *graph = s->graph;
    int count = 0;
    for (int l = 0; l < s->scales->layer_count; l++) {
        const char *reason = s->scales->layers[l].fp16_reason[s->type];
        if (s->chosen[l])
            CVD_TRY(quantise_weights(s, l, err));
        else if (reason && !(graph->layers[l].fp16_reason = strdup(reason)))
            return cvd_graph_out_of_memory(err);
        for (int i = 0; i < graph->layers[l].input_count; i++) {
            const int tensor = graph->layers[l].inputs[i];
            if (!s->uses[tensor].quantised &&
                !(s->chosen[l] && cvd_conv_quantises_input(graph, &graph->layers[l], i)))
                continue;
            if (!s->rounded[tensor]) {
                CVD_TRY(add_quantiser(s, tensor, err));
                ordered[count++] = graph->layers[graph->layer_count - 1];
            }
            graph->layers[l].inputs[i] = s->rounded[tensor];
        }
        ordered[count++] = graph->layers[l];
    }
    memcpy(graph->layers, ordered, (size_t)count * sizeof *ordered);
    return cvd_pass_remove_dead(graph, err);
}

cvd_status cvd_graph_simulate(cvd_graph *graph, const cvd_scales *scales, cvd_quant_type type,
                              const bool *chosen, cvd_error *err)
{
    const size_t tensors = (size_t)graph->tensor_count, layers = (size_t)graph->layer_count;
    const simulation s = {.graph = graph,
                          .scales = scales,
                          .type = type,
                          .chosen = calloc(layers + 1, sizeof *s.chosen),
                          .uses = calloc(tensors, sizeof *s.uses),
                          .rounded = calloc(tensors, sizeof *s.rounded)};
    cvd_layer *ordered = calloc(layers + tensors, sizeof *ordered);
    cvd_status status;
    if (s.chosen && s.uses && s.rounded && ordered) {
        for (int l = 0; l < graph->layer_count; l++)
            s.chosen[l] = chosen ? chosen[l] : cvd_scales_choose(scales, graph, l, type);
        cvd_mark_quant_uses(graph, s.chosen, s.uses);
        status = rewire(&s, ordered, err);
    } else {
        status = cvd_graph_out_of_memory(err);
    }
    free(s.chosen);
    free(s.uses);
    free(s.rounded);
    free(ordered);
    return status;
}
