#include "graph/passes/passes.h"

#include "graph/passes/simplify.h"

#include <stdlib.h>

cvd_status cvd_graph_optimise(cvd_graph *graph, cvd_error *err)
{
    cvd_pass_lower(graph);
    CVD_TRY(cvd_pass_remove_dead(graph, err)); /* an unused reader must not stand in fusion's way */
    CVD_TRY(cvd_pass_attention(graph, err));
    CVD_TRY(cvd_pass_remove_dead(graph, err));
    CVD_TRY(cvd_pass_fuse(graph, err));
    return cvd_pass_remove_dead(graph, err);
}

cvd_status cvd_graph_simplify(cvd_graph *graph, cvd_error *err)
{
    CVD_TRY(cvd_pass_join_norms(graph, err));
    CVD_TRY(cvd_pass_remove_dead(graph, err));
    CVD_TRY(cvd_pass_pick_shuffled_channels(graph, err));
    return cvd_pass_remove_dead(graph, err);
}

/* Goes backwards, so that all of a layer's readers are counted before it is reached. */
static void release_unused_layers(cvd_graph *graph)
{
    for (int t = 0; t < graph->tensor_count; t++)
        graph->tensors[t].readers = 0;
    for (int i = 0; i < graph->output_count; i++)
        graph->tensors[graph->outputs[i].tensor].readers++;
    for (int l = graph->layer_count - 1; l >= 0; l--) {
        cvd_layer *layer = &graph->layers[l];
        bool used = false;
        for (int i = 0; i < layer->output_count; i++)
            used |= graph->tensors[layer->outputs[i]].readers > 0;
        if (!used)
            cvd_layer_release(layer);
        for (int i = 0; i < layer->input_count; i++)
            graph->tensors[layer->inputs[i]].readers++;
    }
}

cvd_status cvd_pass_remove_dead(cvd_graph *graph, cvd_error *err)
{
    int *new_index = calloc((size_t)graph->tensor_count + 1, sizeof *new_index);
    if (!new_index)
        return cvd_graph_out_of_memory(err);
    release_unused_layers(graph);

    /* An input stays even if nothing reads it, and so does each output of a layer that stays. Those
     * are marked from the layers, since a tensor's producer is stale after layers have moved. */
    for (const cvd_layer *l = graph->layers; l < graph->layers + graph->layer_count; l++)
        for (int i = 0; i < l->output_count; i++)
            new_index[l->outputs[i]] = true;
    int tensor_count = 0;
    for (int t = 0; t < graph->tensor_count; t++) {
        if (graph->tensors[t].producer != CVD_NO_LAYER && !new_index[t])
            continue;
        new_index[t] = tensor_count;
        graph->tensors[tensor_count++] = graph->tensors[t];
    }
    graph->tensor_count = tensor_count;

    int layer_count = 0;
    for (int l = 0; l < graph->layer_count; l++) {
        cvd_layer layer = graph->layers[l];
        if (layer.output_count == 0)
            continue;
        for (int i = 0; i < layer.input_count; i++)
            layer.inputs[i] = new_index[layer.inputs[i]];
        for (int i = 0; i < layer.output_count; i++) {
            layer.outputs[i] = new_index[layer.outputs[i]];
            graph->tensors[layer.outputs[i]].producer = layer_count;
        }
        graph->layers[layer_count++] = layer;
    }
    graph->layer_count = layer_count;

    for (int i = 0; i < graph->input_count; i++)
        graph->inputs[i].tensor = new_index[graph->inputs[i].tensor];
    for (int i = 0; i < graph->output_count; i++)
        graph->outputs[i].tensor = new_index[graph->outputs[i].tensor];
    free(new_index);
    return CVD_OK;
}
