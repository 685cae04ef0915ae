/* A deep copy of a graph, for a pass to change. */
#include "graph/graph.h"

#include <stdlib.h>
#include <string.h>

/* Returns NULL for no items. The capacity is a power of two, as graph.c expects when it grows
 * one. */
static void *duplicate_array(const void *items, int count, size_t item_bytes, bool *failed)
{
    size_t capacity = 1;
    while (capacity < (size_t)count)
        capacity *= 2;
    void *copy = count > 0 ? malloc(capacity * item_bytes) : NULL;
    *failed |= count > 0 && !copy;
    return copy ? memcpy(copy, items, (size_t)count * item_bytes) : NULL;
}

static void *duplicate(const void *from, size_t bytes, bool *failed)
{
    void *copy = from ? malloc(bytes) : NULL;
    *failed |= from && !copy;
    return copy ? memcpy(copy, from, bytes) : NULL;
}

static char *duplicate_text(const char *text, bool *failed)
{
    return text ? duplicate(text, strlen(text) + 1, failed) : NULL;
}

static void deepen_ports(const cvd_graph *graph, cvd_port *ports, int count, bool *failed)
{
    for (cvd_port *port = ports; port < ports + count; port++) {
        const size_t bytes = (size_t)graph->tensors[port->tensor].shape.dims[1] * sizeof(float);
        port->name = duplicate_text(port->name, failed);
        port->counted_by = duplicate_text(port->counted_by, failed);
        port->checks = duplicate_text(port->checks, failed);
        port->pixel_gain = duplicate(port->pixel_gain, bytes, failed);
        port->pixel_bias = duplicate(port->pixel_bias, bytes, failed);
    }
}

static void deepen_layer(const cvd_graph *graph, cvd_layer *layer, bool *failed)
{
    layer->name = duplicate(layer->name, strlen(layer->name) + 1, failed);
    layer->borrows_weights = false;
    layer->weights =
        duplicate(layer->weights, cvd_layer_weight_count(graph, layer) * sizeof(float), failed);
    const size_t bias_bytes = cvd_layer_bias_count(graph, layer) * sizeof(float);
    layer->bias = duplicate(layer->bias, bias_bytes, failed);
    layer->weight_scales = duplicate(layer->weight_scales, bias_bytes, failed);
    if (layer->fp16_reason)
        layer->fp16_reason = duplicate(layer->fp16_reason, strlen(layer->fp16_reason) + 1, failed);
}

cvd_status cvd_graph_copy(cvd_graph **out, const cvd_graph *graph, cvd_error *err)
{
    cvd_graph *copy;
    CVD_TRY(cvd_graph_create(&copy, graph->batched, err));
    bool failed = false;
    copy->tensors =
        duplicate_array(graph->tensors, graph->tensor_count, sizeof(cvd_tensor), &failed);
    copy->layers = duplicate_array(graph->layers, graph->layer_count, sizeof(cvd_layer), &failed);
    copy->inputs = duplicate_array(graph->inputs, graph->input_count, sizeof(cvd_port), &failed);
    copy->outputs = duplicate_array(graph->outputs, graph->output_count, sizeof(cvd_port), &failed);
    if (!failed) { /* While its counts are 0, destroying the copy leaves the original whole. */
        copy->tensor_count = graph->tensor_count;
        copy->layer_count = graph->layer_count;
        copy->input_count = graph->input_count;
        copy->output_count = graph->output_count;
        copy->batch_was_open = graph->batch_was_open;
        copy->file_batch = graph->file_batch;
        copy->hidden_output_count = graph->hidden_output_count;
        for (int l = 0; l < graph->layer_count; l++)
            deepen_layer(graph, &copy->layers[l], &failed);
        deepen_ports(graph, copy->inputs, graph->input_count, &failed);
        deepen_ports(graph, copy->outputs, graph->output_count, &failed);
    }
    if (failed) {
        cvd_graph_destroy(copy);
        return cvd_fail(err, CVD_ENOMEM, "out of memory for a copy of the graph");
    }
    *out = copy;
    return CVD_OK;
}
