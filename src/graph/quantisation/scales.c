#include "graph/quantisation/scales.h"

#include "base/hash.h"

#include <stdlib.h>

/* The weights of a loop nest are left out, as they are often tables that depend on the input's
 * shape. PRelu's slopes count, because they are trained. */
static uint64_t hash_weights(const cvd_graph *graph)
{
    uint64_t hash = CVD_HASH_START;
    for (int l = 0; l < graph->layer_count; l++) {
        const cvd_layer *layer = &graph->layers[l];
        if (cvd_operation_nest(&layer->operation) &&
            cvd_operation_function(&layer->operation).kind != CVD_FN_PRELU)
            continue;
        hash = cvd_hash_floats(hash, layer->weights, cvd_layer_weight_count(graph, layer));
        hash = cvd_hash_floats(hash, layer->bias, cvd_layer_bias_count(graph, layer));
    }
    return hash;
}

static uint64_t hash_pixel_scaling(const cvd_graph *graph)
{
    uint64_t hash = CVD_HASH_START;
    for (const cvd_port *port = graph->inputs; port < graph->inputs + graph->input_count; port++) {
        const size_t channels = (size_t)graph->tensors[port->tensor].shape.dims[1];
        hash = cvd_hash_floats(hash, port->pixel_gain, channels);
        for (size_t c = 0; c < channels; c++) /* the sum turns -0 into 0 */
            hash = cvd_hash_floats(hash, &(float){port->pixel_bias[c] + 0.0F}, 1);
    }
    return hash;
}

static bool is_never_negative(const cvd_layer *layer, const cvd_tensor_scales *tensors)
{
    const cvd_operator *definition = cvd_operator_of(layer->operation.op);
    bool inputs_are = true;
    for (int i = 0; i < layer->input_count; i++)
        inputs_are &= tensors[layer->inputs[i]].never_negative;
    return layer->operation.activation == CVD_ACTIVATION_RELU ||
           (definition->is_never_negative &&
            definition->is_never_negative(&layer->operation, layer->weights, inputs_are));
}

static bool fill(cvd_scales *scales, const cvd_graph *graph)
{
    scales->tensors = calloc((size_t)graph->tensor_count + 1, sizeof *scales->tensors);
    scales->layers = calloc((size_t)graph->layer_count + 1, sizeof *scales->layers);
    if (!scales->tensors || !scales->layers)
        return false;
    scales->tensor_count = graph->tensor_count;
    scales->layer_count = graph->layer_count;
    scales->weights_hash = hash_weights(graph);
    scales->pixels_hash = hash_pixel_scaling(graph);
    for (int l = 0; l < graph->layer_count; l++) {
        const cvd_layer *layer = &graph->layers[l];
        scales->tensors[layer->outputs[0]].never_negative =
            is_never_negative(layer, scales->tensors);
        cvd_layer_scales *own = &scales->layers[l];
        for (int type = 0; cvd_layer_is_dense_conv(layer) && type < CVD_QUANT_TYPES; type++) {
            own->weight_scales[type] = calloc((size_t)layer->operation.conv.filters, sizeof(float));
            own->bias_shifts[type] = calloc((size_t)layer->operation.conv.filters, sizeof(float));
            if (!own->weight_scales[type] || !own->bias_shifts[type])
                return false;
        }
    }
    return true;
}

cvd_status cvd_scales_create(cvd_scales **out, const cvd_graph *graph, cvd_error *err)
{
    cvd_scales *scales = calloc(1, sizeof *scales);
    if (!scales || !fill(scales, graph)) {
        cvd_scales_destroy(scales);
        return cvd_fail(err, CVD_ENOMEM, "out of memory for the scales");
    }
    *out = scales;
    return CVD_OK;
}

void cvd_scales_destroy(cvd_scales *scales)
{
    if (!scales)
        return;
    for (int l = 0; l < scales->layer_count; l++) {
        for (int type = 0; type < CVD_QUANT_TYPES; type++) {
            free(scales->layers[l].weight_scales[type]);
            free(scales->layers[l].bias_shifts[type]);
            free(scales->layers[l].fp16_reason[type]);
        }
    }
    free(scales->tensors);
    free(scales->layers);
    free(scales);
}

cvd_function cvd_tensor_quantiser(const cvd_tensor_scales *tensor, cvd_quant_type type)
{
    const cvd_dtype whole = tensor->never_negative ? CVD_U8 : CVD_I8;
    return cvd_fake_quantiser(
        (cvd_quantisation){type == CVD_QUANT_FP8 ? CVD_F8 : whole, tensor->scale[type]});
}

cvd_function cvd_filter_quantiser(const cvd_layer_scales *layer, cvd_quant_type type, int filter)
{
    return cvd_fake_quantiser((cvd_quantisation){type == CVD_QUANT_FP8 ? CVD_F8 : CVD_I8,
                                                 layer->weight_scales[type][filter]});
}

bool cvd_scales_choose(const cvd_scales *scales, const cvd_graph *graph, int layer,
                       cvd_quant_type type)
{
    const cvd_layer *conv = &graph->layers[layer];
    return cvd_layer_is_dense_conv(conv) && !cvd_quant_refusal(graph, conv, type) &&
           !scales->layers[layer].fp16_reason[type];
}
