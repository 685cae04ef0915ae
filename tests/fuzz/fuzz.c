#include "fuzz.h"

#include "graph/infer.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

static void check_layer(const cvd_graph *graph, const cvd_layer *layer)
{
    cvd_shape inputs[CVD_MAX_LAYER_INPUTS] = {0};
    cvd_error err;
    for (int i = 0; i < layer->input_count; i++)
        inputs[i] = graph->tensors[layer->inputs[i]].shape;
    const cvd_shape *output = &graph->tensors[layer->outputs[0]].shape;
    const cvd_operator *definition = cvd_operator_of(layer->operation.op);
    cvd_inferred inferred;
    if (definition->shape_is_given &&
        cvd_infer_layer(&layer->operation, inputs, layer->input_count, output, &inferred, &err))
        abort();
    if (definition->check_weights &&
        definition->check_weights(&layer->operation, layer->weights, &err))
        abort();
}

static void check_ports(const cvd_graph *graph, const cvd_port *ports, int count)
{
    for (int i = 0; i < count; i++)
        assert(cvd_shape_elements(&ports[i].shape) + cvd_port_is_empty(&ports[i]) ==
               cvd_shape_elements(&graph->tensors[ports[i].tensor].shape));
}

int fuzz_load(const uint8_t *data, size_t size, const char *path, const char *model_path,
              const cvd_load_options *options)
{
    FILE *file = fopen(path, "wb");
    assert(file);
    fwrite(data, 1, size, file);
    fclose(file);

    cvd_model *model = NULL;
    cvd_error err = {0};
    if (cvd_model_load(&model, model_path, options, &err)) {
        assert(err.text[0]);
        return 0;
    }
    const cvd_graph *graph = model->graph;
    for (int i = 0; i < graph->layer_count; i++)
        check_layer(graph, &graph->layers[i]);
    check_ports(graph, graph->inputs, graph->input_count);
    check_ports(graph, graph->outputs, graph->output_count);
    cvd_model_destroy(model);
    return 0;
}
