#include "graph/quantisation/scales.h"

#include "base/hash.h"

#include <stdlib.h>

/* A general layer's weights are left out, as they are often tables that follow the input's shape.
 * PRelu's slopes are trained. */
static uint64_t hash_weights(const cvd_graph *graph)
{
    uint64_t hash = CVD_HASH_START;
    for (int l = 0; l < graph->layer_count; l++) {
        const cvd_layer *layer = &graph->layers[l];
        if (cvd_op_is_general(layer->operation.op) &&
            layer->operation.function.kind != CVD_FN_PRELU)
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

static bool map_is_never_negative(const cvd_operation *map, bool operands_are)
{
    switch (map->function.kind) {
    case CVD_FN_ABS:
    case CVD_FN_EXP:
    case CVD_FN_SQRT:
    case CVD_FN_SIGMOID:
    case CVD_FN_SOFTPLUS:
    case CVD_FN_HARD_SIGMOID:
        return true;
    case CVD_FN_CLIP:
        return map->function.beta >= 0 && (map->function.alpha >= 0 || operands_are);
    case CVD_FN_COPY:
    case CVD_FN_ADD:
    case CVD_FN_MUL:
    case CVD_FN_MIN:
    case CVD_FN_MAX:
        return operands_are;
    default:
        return false;
    }
}

static bool is_never_negative(const cvd_layer *layer, const cvd_tensor_scales *tensors)
{
    const cvd_operation *operation = &layer->operation;
    if (operation->activation == CVD_ACTIVATION_RELU)
        return true;
    bool operands_are = true;
    for (int i = 0; i < layer->input_count; i++)
        operands_are &= tensors[layer->inputs[i]].never_negative;
    for (int i = 0; i < operation->weight_count; i++) /* a table's index -1 is no operand */
        operands_are &= layer->weights[i] >= 0 || (operation->op == CVD_OP_RESAMPLE && i % 2 == 0 &&
                                                   i + 1 < operation->weight_count);
    switch (operation->op) {
    case CVD_OP_SOFTMAX:
        return true;
    case CVD_OP_MAP:
        return map_is_never_negative(operation, operands_are);
    case CVD_OP_ADD:
    case CVD_OP_IDENTITY:
    case CVD_OP_MAX_POOL:
    case CVD_OP_AVG_POOL:
    case CVD_OP_GLOBAL_AVG_POOL:
    case CVD_OP_FLATTEN:
    case CVD_OP_REDUCE:
    case CVD_OP_RESAMPLE:
    case CVD_OP_CONCAT:
        return operands_are;
    default:
        return false;
    }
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
            own->weight_scales[type] = calloc((size_t)layer->operation.filters, sizeof(float));
            own->bias_shifts[type] = calloc((size_t)layer->operation.filters, sizeof(float));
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
