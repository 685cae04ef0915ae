#include "graph/passes/simulate.h"

#include "graph/passes/passes.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    cvd_graph *graph;
    const cvd_scales *scales;
    cvd_quant_type type;
    /* These go by the layers and tensors of the graph as it was. */
    bool *chosen;
    cvd_quant_use *uses;
    int *twins; /* each tensor's rounded one; 0 until there is one */
} simulation;

static cvd_status out_of_memory(cvd_error *err)
{
    return cvd_fail(err, CVD_ENOMEM, "out of memory for rounding to 8 bits");
}

static cvd_status round_weights(const simulation *s, int l, cvd_error *err)
{
    cvd_layer *layer = &s->graph->layers[l];
    const cvd_layer_scales *own = &s->scales->layers[l];
    const size_t filters = (size_t)layer->operation.conv.filters;
    const size_t each = cvd_layer_weight_count(s->graph, layer) / filters;
    layer->weight_scales = calloc(filters, sizeof *layer->weight_scales);
    if (!layer->weight_scales)
        return out_of_memory(err);
    float *weight = layer->weights;
    for (int k = 0; k < layer->operation.conv.filters; k++) {
        const cvd_function rounding = cvd_filter_quantiser(own, s->type, k);
        for (size_t i = 0; i < each; i++, weight++)
            *weight = (float)cvd_function_value(rounding, *weight, 0);
        layer->weight_scales[k] = rounding.alpha;
        layer->bias[k] += own->bias_shifts[s->type][k];
    }
    return CVD_OK;
}

/* Appends the layer, which is therefore out of order. */
static cvd_status add_twin(const simulation *s, int tensor, cvd_error *err)
{
    const cvd_tensor source = s->graph->tensors[tensor];
    cvd_operation quantiser = {.op = CVD_OP_MAP,
                               .map.function =
                                   cvd_tensor_quantiser(&s->scales->tensors[tensor], s->type),
                               .map.nest = cvd_nest_in_place(&source.shape, 1)};
    quantiser.map.nest.per_image = s->graph->batched;
    return cvd_graph_add_layer(s->graph,
                               cvd_twin_name(s->graph, tensor, cvd_quant_type_name(s->type)).text,
                               &quantiser, &tensor, 1, &source.shape, &s->twins[tensor], err);
}

/* Copies the layers to `ordered`, each twin's just before its first reader. */
static cvd_status rewire(const simulation *s, cvd_layer *ordered, cvd_error *err)
{
    cvd_graph *graph = s->graph;
    int count = 0;
    for (int l = 0; l < s->scales->layer_count; l++) {
        const char *reason = s->scales->layers[l].fp16_reason[s->type];
        if (s->chosen[l])
            CVD_TRY(round_weights(s, l, err));
        else if (reason && !(graph->layers[l].fp16_reason = strdup(reason)))
            return out_of_memory(err);
        for (int i = 0; i < graph->layers[l].input_count; i++) {
            const int tensor = graph->layers[l].inputs[i];
            if (!s->uses[tensor].quantised &&
                !(s->chosen[l] && cvd_conv_quantises_input(graph, &graph->layers[l], i)))
                continue;
            if (!s->twins[tensor]) {
                CVD_TRY(add_twin(s, tensor, err));
                ordered[count++] = graph->layers[graph->layer_count - 1];
            }
            graph->layers[l].inputs[i] = s->twins[tensor];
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
                          .twins = calloc(tensors, sizeof *s.twins)};
    cvd_layer *ordered = calloc(layers + tensors, sizeof *ordered);
    cvd_status status;
    if (s.chosen && s.uses && s.twins && ordered) {
        for (int l = 0; l < graph->layer_count; l++)
            s.chosen[l] = chosen ? chosen[l] : cvd_scales_choose(scales, graph, l, type);
        cvd_mark_quant_uses(graph, s.chosen, s.uses);
        status = rewire(&s, ordered, err);
    } else {
        status = out_of_memory(err);
    }
    free(s.chosen);
    free(s.uses);
    free(s.twins);
    free(ordered);
    return status;
}
