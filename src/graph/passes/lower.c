/* Turns linear layers into convolutions, which leaves most flattens unused. Weights [K][C * H * W]
 * are, byte for byte, those of an H x W convolution over [C, H, W]. So a linear layer can read the
 * tensor from before a flatten, and nothing has to be reordered. */
#include "graph/passes/passes.h"

/* The tensor that a plain flatten made this one from, or else the tensor itself. */
static int before_flatten(const cvd_graph *graph, int tensor)
{
    const int producer = graph->tensors[tensor].producer;
    if (producer == CVD_NO_LAYER)
        return tensor;
    const cvd_layer *layer = &graph->layers[producer];
    const bool plain_flatten =
        layer->operation.op == CVD_OP_FLATTEN && layer->operation.activation == CVD_ACTIVATION_NONE;
    return plain_flatten ? layer->inputs[0] : tensor;
}

static int extent_of(const cvd_shape *shape, int axis)
{
    return shape->rank == 4 ? (int)shape->dims[2 + axis] : 1;
}

static void lower_linear(cvd_operation *operation, const cvd_shape *input)
{
    const int filters = operation->linear.features;
    operation->op = CVD_OP_CONV;
    operation->conv.filters = filters;
    operation->conv.groups = 1;
    operation->conv.window = (cvd_window){
        .size = {extent_of(input, 0), extent_of(input, 1)}, .stride = {1, 1}, .dilation = {1, 1}};
}

void cvd_pass_lower(cvd_graph *graph)
{
    for (int l = 0; l < graph->layer_count; l++) {
        cvd_layer *layer = &graph->layers[l];
        const cvd_op op = layer->operation.op;
        const bool flattens = op == CVD_OP_LINEAR || op == CVD_OP_FLATTEN;
        for (int i = 0; i < layer->input_count; i++) {
            const int source = before_flatten(graph, layer->inputs[i]);
            const cvd_shape *shape = &graph->tensors[source].shape;
            if (flattens || (extent_of(shape, 0) == 1 && extent_of(shape, 1) == 1))
                layer->inputs[i] = source;
        }
        if (op == CVD_OP_LINEAR)
            lower_linear(&layer->operation, &graph->tensors[layer->inputs[0]].shape);
    }
}
