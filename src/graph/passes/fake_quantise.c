/* Quantisers: the layers that round in floating point as 8 bits would. */
#include "graph/passes/passes.h"

#include "graph/activation.h"

cvd_quantisation cvd_layer_quantisation(const cvd_graph *graph, const cvd_layer *layer)
{
    const cvd_quantisation quantisation =
        cvd_quantisation_of(cvd_operation_function(&layer->operation));
    if (!cvd_is_quantised(quantisation) || layer->input_count != 1 ||
        graph->tensors[layer->inputs[0]].storage != CVD_STORED_FLOAT ||
        !cvd_operand_follows(&layer->operation.map.nest, 0, true) ||
        !cvd_shape_equal(&graph->tensors[layer->inputs[0]].shape,
                         &graph->tensors[layer->outputs[0]].shape))
        return (cvd_quantisation){0};
    return quantisation;
}

static bool only_copies(const cvd_operation *operation)
{
    return operation->op == CVD_OP_FLATTEN ||
           (operation->op == CVD_OP_MAP && operation->map.function.kind == CVD_FN_COPY &&
            operation->map.nest.weight_count == 0);
}

static void swap_with_copy(cvd_graph *graph, cvd_layer *quantiser, cvd_layer *copy)
{
    const cvd_shape *shape = &graph->tensors[copy->outputs[0]].shape;
    const cvd_layer was = *quantiser;
    quantiser->name = copy->name;
    quantiser->operation = copy->operation;
    copy->name = was.name;
    copy->operation = was.operation;
    copy->operation.map.nest = cvd_nest_elementwise(shape, 1);
    graph->tensors[quantiser->outputs[0]].shape = *shape;
}

void cvd_pass_move_quantisers(cvd_graph *graph)
{
    for (cvd_layer *layer = graph->layers; layer < graph->layers + graph->layer_count; layer++) {
        const int producer = cvd_private_producer(graph, layer->inputs[0]);
        if (layer->input_count != 1 || producer == CVD_NO_LAYER)
            continue;
        cvd_layer *before = &graph->layers[producer];
        const cvd_quantisation first = cvd_layer_quantisation(graph, before),
                               own = cvd_layer_quantisation(graph, layer);
        if (!cvd_is_quantised(first))
            continue;
        if (only_copies(&layer->operation)) {
            swap_with_copy(graph, before, layer);
        } else if (own.type == first.type && own.scale == first.scale) {
            layer->inputs[0] = before->inputs[0];
            if (before->operation.activation != CVD_ACTIVATION_NONE)
                layer->operation.activation = before->operation.activation;
            cvd_layer_release(before);
        }
    }
}
