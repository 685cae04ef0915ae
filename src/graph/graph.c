#include "graph/graph.h"

#include "base/hash.h"
#include "graph/infer.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* Returns the array with room for one more item, or NULL if memory ran out. Capacities are not
 * stored: each is at least the count rounded up to a power of two. */
static void *grow(void *items, int count, size_t item_bytes)
{
    if ((count & (count - 1)) != 0)
        return items;
    return realloc(items, (count > 0 ? 2 * (size_t)count : 1) * item_bytes);
}

static bool reserve_tensor(cvd_graph *graph)
{
    cvd_tensor *tensors = grow(graph->tensors, graph->tensor_count, sizeof *tensors);
    if (tensors)
        graph->tensors = tensors;
    return tensors != NULL;
}

/* Appends a named port; an input has pixel_channels > 0. */
static cvd_status append_port(cvd_port **ports, int *count, const char *name, int tensor,
                              size_t pixel_channels, cvd_error *err)
{
    if (*count == CVD_MAX_PORTS)
        return cvd_fail(err, CVD_EINVAL, "a network has at most %d inputs and as many outputs",
                        CVD_MAX_PORTS);
    for (int i = 0; i < *count; i++)
        if (strcmp((*ports)[i].name, name) == 0)
            return cvd_fail(err, CVD_EINVAL, "\"%s\" is listed twice", name);
    cvd_port *grown = grow(*ports, *count, sizeof *grown);
    if (!grown)
        return cvd_graph_out_of_memory(err);
    *ports = grown;

    cvd_port port = {.name = strdup(name), .tensor = tensor};
    if (pixel_channels > 0) {
        port.pixel_gain = malloc(pixel_channels * sizeof(float));
        port.pixel_bias = calloc(pixel_channels, sizeof(float));
    }
    if (!port.name || (pixel_channels > 0 && (!port.pixel_gain || !port.pixel_bias))) {
        cvd_port_release(&port);
        return cvd_graph_out_of_memory(err);
    }
    for (size_t c = 0; c < pixel_channels; c++)
        port.pixel_gain[c] = 1.0F / 255;
    port.preprocessing = cvd_default_preprocessing;
    grown[(*count)++] = port;
    return CVD_OK;
}

cvd_status cvd_graph_create(cvd_graph **out, bool batched, cvd_error *err)
{
    cvd_graph *graph = calloc(1, sizeof *graph);
    if (!graph)
        return cvd_graph_out_of_memory(err);
    graph->batched = batched;
    *out = graph;
    return CVD_OK;
}

void cvd_layer_note_change(cvd_layer *layer, uint64_t change)
{
    if (layer->origin)
        layer->origin = cvd_hash_number(layer->origin, change);
}

void cvd_layer_release(cvd_layer *layer)
{
    free(layer->name);
    if (!layer->borrows_weights)
        free(layer->weights);
    free(layer->bias);
    free(layer->weight_scales);
    free(layer->fp16_reason);
    *layer = (cvd_layer){0};
}

void cvd_graph_destroy(cvd_graph *graph)
{
    if (!graph)
        return;
    for (int i = 0; i < graph->layer_count; i++)
        cvd_layer_release(&graph->layers[i]);
    for (int i = 0; i < graph->input_count; i++)
        cvd_port_release(&graph->inputs[i]);
    for (int i = 0; i < graph->output_count; i++)
        cvd_port_release(&graph->outputs[i]);
    free(graph->placement);
    free(graph->tensors);
    free(graph->layers);
    free(graph->inputs);
    free(graph->outputs);
    free(graph);
}

size_t cvd_layer_weight_count(const cvd_graph *graph, const cvd_layer *layer)
{
    return cvd_operation_weight_count(&layer->operation, &graph->tensors[layer->inputs[0]].shape);
}

size_t cvd_layer_bias_count(const cvd_graph *graph, const cvd_layer *layer)
{
    return layer->bias ? (size_t)graph->tensors[layer->outputs[0]].shape.dims[1] : 0;
}

cvd_status cvd_graph_add_input(cvd_graph *graph, const char *name, const cvd_shape *shape,
                               int *tensor, cvd_error *err)
{
    /* A copy, since shape may point into the array that is about to move. */
    const cvd_tensor input = {.shape = *shape, .producer = CVD_NO_LAYER};
    CVD_TRY(cvd_check_input_shape(&input.shape, graph->batched, err));
    if (!reserve_tensor(graph))
        return cvd_graph_out_of_memory(err);
    CVD_TRY(append_port(&graph->inputs, &graph->input_count, name, graph->tensor_count,
                        (size_t)input.shape.dims[1], err));
    graph->inputs[graph->input_count - 1].shape = input.shape;
    *tensor = graph->tensor_count++;
    graph->tensors[*tensor] = input;
    return CVD_OK;
}

cvd_status cvd_graph_add_layer(cvd_graph *graph, const char *name, const cvd_operation *operation,
                               const int *inputs, int input_count, const cvd_shape *given,
                               int *tensor, cvd_error *err)
{
    assert(input_count <= CVD_MAX_LAYER_INPUTS);
    if (graph->layer_count == CVD_MAX_LAYERS)
        return cvd_fail(err, CVD_EINVAL, "a network has at most %d layers", CVD_MAX_LAYERS);
    cvd_layer layer = {.operation = *operation, .input_count = input_count};
    cvd_shape shapes[CVD_MAX_LAYER_INPUTS] = {0};
    for (int i = 0; i < input_count; i++) {
        assert(inputs[i] >= 0 && inputs[i] < graph->tensor_count);
        layer.inputs[i] = inputs[i];
        shapes[i] = graph->tensors[inputs[i]].shape;
    }
    cvd_inferred inferred;
    CVD_TRY(cvd_infer_layer(operation, shapes, input_count, given, &inferred, err));

    const cvd_operator *definition = cvd_operator_of(operation->op);
    const bool skips = graph->skips_next_filters &&
                       (operation->op == CVD_OP_CONV || operation->op == CVD_OP_CONV3D);
    const size_t weight_count = skips ? 0 : cvd_operation_weight_count(operation, shapes);
    cvd_layer *layers = grow(graph->layers, graph->layer_count, sizeof *layers);
    graph->layers = layers ? layers : graph->layers;
    bool ok = layers && (layer.name = strdup(name)) &&
              (!weight_count || (layer.weights = calloc(weight_count, sizeof(float)))) &&
              (!definition->has_bias ||
               (layer.bias = calloc((size_t)inferred.outputs[0].dims[1], sizeof(float))));
    const int first = graph->tensor_count;
    for (int i = 0; ok && i <= definition->further_outputs && (ok = reserve_tensor(graph)); i++) {
        layer.outputs[layer.output_count++] = graph->tensor_count;
        graph->tensors[graph->tensor_count++] =
            (cvd_tensor){.shape = inferred.outputs[i], .producer = graph->layer_count};
    }
    if (!ok) {
        graph->tensor_count = first;
        cvd_layer_release(&layer);
        return cvd_graph_out_of_memory(err);
    }
    for (int i = 0; i < input_count; i++)
        graph->tensors[inputs[i]].readers++;
    graph->layers[graph->layer_count++] = layer;
    *tensor = first;
    return CVD_OK;
}

cvd_status cvd_graph_add_output(cvd_graph *graph, const char *name, int tensor, cvd_error *err)
{
    assert(tensor >= 0 && tensor < graph->tensor_count);
    CVD_TRY(append_port(&graph->outputs, &graph->output_count, name, tensor, 0, err));
    graph->outputs[graph->output_count - 1].shape = graph->tensors[tensor].shape;
    graph->outputs[graph->output_count - 1].declared.file_position = graph->output_count - 1;
    graph->tensors[tensor].readers++;
    return CVD_OK;
}
