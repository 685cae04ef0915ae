#include "graph/quantisation/eligibility.h"

#include "graph/activation.h"

#include <stdio.h>
#include <string.h>

/* An int32 holds a sum of this many products of up to 255 x 128. */
enum { MOST_INT8_TERMS = INT32_MAX / (255 * 128), MOST_IMAGE_CHANNELS = 4 };

const char *cvd_quant_refusal(const cvd_graph *graph, const cvd_layer *conv, cvd_quant_type type)
{
    if (!cvd_layer_is_dense_conv(conv))
        return "grouped and depthwise convolutions have no 8-bit kernel";
    const size_t terms = cvd_layer_weight_count(graph, conv) / (size_t)conv->operation.conv.filters;
    return type == CVD_QUANT_INT8 && terms > MOST_INT8_TERMS ? "its sums could overflow 32 bits"
                                                             : NULL;
}

const char *cvd_quant_fp16_reason(const cvd_graph *graph, const cvd_layer *conv,
                                  cvd_quant_type type)
{
    const char *refusal = cvd_quant_refusal(graph, conv, type);
    if (refusal)
        return refusal;
    return graph->tensors[conv->inputs[0]].shape.dims[1] <= MOST_IMAGE_CHANNELS
               ? "faster in fp16: it has too few channels for the 8-bit kernels"
               : NULL;
}

/* The layer behind a tensor that has one reader, if it is a convolution. */
static int private_conv(const cvd_graph *graph, int tensor)
{
    const int layer = cvd_private_producer(graph, tensor);
    return layer != CVD_NO_LAYER && graph->layers[layer].operation.op == CVD_OP_CONV ? layer
                                                                                     : CVD_NO_LAYER;
}

int cvd_layer_projection(const cvd_graph *graph, const cvd_layer *conv)
{
    const int layer = conv->input_count > 1 ? private_conv(graph, conv->inputs[1]) : CVD_NO_LAYER;
    if (layer == CVD_NO_LAYER)
        return CVD_NO_LAYER;
    const cvd_layer *projection = &graph->layers[layer];
    const cvd_operation *operation = &projection->operation;
    return operation->conv.groups == 1 && operation->conv.window.size[0] == 1 &&
                   operation->conv.window.size[1] == 1 && projection->input_count == 1 &&
                   operation->activation == CVD_ACTIVATION_NONE
               ? layer
               : CVD_NO_LAYER;
}

int cvd_layer_activates(const cvd_graph *graph, const cvd_layer *layer)
{
    if (!cvd_operation_is_activation(&layer->operation) ||
        !cvd_shape_equal(&graph->tensors[layer->inputs[0]].shape,
                         &graph->tensors[layer->outputs[0]].shape))
        return CVD_NO_LAYER;
    return private_conv(graph, layer->inputs[0]);
}

void cvd_mark_quant_uses(const cvd_graph *graph, const bool *chosen, cvd_quant_use *uses)
{
    memset(uses, 0, (size_t)graph->tensor_count * sizeof *uses);
    for (int l = graph->layer_count - 1; l >= 0; l--) {
        const cvd_layer *layer = &graph->layers[l];
        cvd_quant_use *result = &uses[layer->outputs[0]];
        result->quantised = result->wanted;
        for (int i = 0; chosen[l] && i < layer->input_count; i++)
            uses[layer->inputs[i]].wanted |= cvd_conv_quantises_input(graph, layer, i);
        if (layer->operation.op == CVD_OP_MAX_POOL)
            uses[layer->inputs[0]].wanted |= result->wanted;
    }
    for (int i = 0; i < graph->output_count; i++)
        uses[graph->outputs[i].tensor].quantised = false;
    for (int l = 0; l < graph->layer_count; l++) {
        const cvd_layer *layer = &graph->layers[l];
        const int conv = cvd_layer_activates(graph, layer);
        uses[layer->outputs[0]].quantised &= layer->operation.op == CVD_OP_MAX_POOL
                                                 ? uses[layer->inputs[0]].quantised
                                                 : chosen[conv == CVD_NO_LAYER ? l : conv];
    }
}

cvd_conversion_name cvd_name_conversion(const cvd_graph *graph, int tensor, const char *type)
{
    cvd_conversion_name name;
    const int producer = graph->tensors[tensor].producer;
    if (producer == CVD_NO_LAYER)
        snprintf(name.text, sizeof name.text, "input_%d#%s", tensor, type);
    else
        snprintf(name.text, sizeof name.text, "%.300s#%s", graph->layers[producer].name, type);
    return name;
}
