#include "graph/passes/quantise.h"

#include "graph/passes/passes.h"
#include "graph/quantisation/eligibility.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    bool feeds_8_bits; /* an 8-bit convolution reads it */
    int dequantised;   /* its fp16 copy; 0 until there is one */
} tensor_state;

bool cvd_graph_has_quantisers(const cvd_graph *graph)
{
    for (int l = 0; l < graph->layer_count; l++)
        if (cvd_function_quantises(cvd_operation_function(&graph->layers[l].operation).kind))
            return true;
    return false;
}

static cvd_quantisation quantisation_of(const cvd_graph *graph, const cvd_layer *layer,
                                        cvd_quant_type type)
{
    const cvd_quantisation quantisation = cvd_layer_quantisation(graph, layer);
    return (quantisation.type == CVD_F8) == (type == CVD_QUANT_FP8) ? quantisation
                                                                    : (cvd_quantisation){0};
}

/* Why the convolution's input cannot be stored in this type; NULL if it can. */
static const char *input_fault(const cvd_graph *graph, const cvd_layer *conv, cvd_quant_type type)
{
    const int producer = graph->tensors[conv->inputs[0]].producer;
    const cvd_layer *source = producer == CVD_NO_LAYER ? NULL : &graph->layers[producer];
    if (!source || !cvd_function_quantises(cvd_operation_function(&source->operation).kind))
        return "the layer before it does not quantise";
    if (cvd_is_quantised(quantisation_of(graph, source, type)))
        return NULL;
    const cvd_function quantiser = source->operation.map.function;
    if ((quantiser.kind == CVD_FN_QUANTISE_FP8) != (type == CVD_QUANT_FP8))
        return type == CVD_QUANT_FP8 ? "the model quantises its input to int8"
                                     : "the model quantises its input to fp8";
    return cvd_is_quantised(cvd_quantisation_of(quantiser))
               ? "its input is rearranged as it is quantised"
               : "its input has a zero point; quantise with symmetric activations";
}

/* Leaves conv->weight_scales NULL unless every filter holds quantised values. */
static cvd_status find_weight_scales(const cvd_graph *graph, cvd_layer *conv, cvd_quant_type type,
                                     cvd_error *err)
{
    const size_t filters = (size_t)conv->operation.conv.filters;
    const size_t each = cvd_layer_weight_count(graph, conv) / filters;
    float *scales = calloc(filters, sizeof *scales);
    if (!scales)
        return cvd_graph_out_of_memory(err);
    const cvd_dtype stored = type == CVD_QUANT_FP8 ? CVD_F8 : CVD_I8;
    size_t k = 0;
    while (k < filters &&
           (scales[k] = cvd_find_weight_scale(conv->weights + k * each, each, stored)) > 0)
        k++;
    if (k == filters)
        conv->weight_scales = scales;
    else
        free(scales);
    return CVD_OK;
}

/* Gives the convolution weight scales or a reason to stay in fp16, unless it has one already. */
static cvd_status choose_precision(const cvd_graph *graph, cvd_layer *conv, cvd_quant_type type,
                                   cvd_error *err)
{
    if (conv->weight_scales || conv->fp16_reason)
        return CVD_OK;
    const char *reason = cvd_quant_fp16_reason(graph, conv, type);
    reason = reason ? reason : input_fault(graph, conv, type);
    if (!reason)
        CVD_TRY(find_weight_scales(graph, conv, type, err));
    if (conv->weight_scales)
        return CVD_OK;
    conv->fp16_reason =
        strdup(reason ? reason : "its weights are not quantised symmetrically to 8 bits");
    return conv->fp16_reason ? CVD_OK : cvd_graph_out_of_memory(err);
}

static cvd_status choose_layers(cvd_graph *graph, cvd_quant_type type, tensor_state *tensors,
                                cvd_error *err)
{
    const cvd_layer *example = NULL; /* the last one, since the first is often the image's */
    bool any = false;
    for (cvd_layer *layer = graph->layers; layer < graph->layers + graph->layer_count; layer++) {
        if (layer->operation.op != CVD_OP_CONV)
            continue;
        CVD_TRY(choose_precision(graph, layer, type, err));
        example = layer;
        for (int i = 0; layer->weight_scales && i < layer->input_count; i++)
            any = tensors[layer->inputs[i]].feeds_8_bits = true;
    }
    if (any)
        return CVD_OK;
    if (!example)
        return cvd_fail(err, CVD_EINVAL, "it has no convolution to run in %s; use --precision fp16",
                        cvd_quant_type_name(type));
    return cvd_fail(err, CVD_EINVAL,
                    "none of its convolutions would run in %s, so use --precision fp16; layer "
                    "%.100s, for one, stays in fp16: %.300s",
                    cvd_quant_type_name(type), example->name, example->fp16_reason);
}

static bool takes_quantised(const cvd_layer *layer)
{
    const cvd_op op = layer->operation.op;
    return layer->weight_scales || op == CVD_OP_ADD || op == CVD_OP_MAX_POOL ||
           op == CVD_OP_IDENTITY;
}

static bool activates_8_bits(const cvd_graph *graph, const cvd_layer *layer)
{
    const int conv = cvd_layer_activates(graph, layer);
    return conv != CVD_NO_LAYER && graph->layers[conv].weight_scales;
}

static bool reads_quantised(const cvd_graph *graph, const cvd_layer *layer)
{
    bool reads = false;
    for (int i = 0; i < layer->input_count; i++)
        reads |= cvd_is_quantised(graph->tensors[layer->inputs[i]].quantisation);
    return reads;
}

/* The quantiser's producer, if that can quantise as it writes; else NULL. */
static cvd_layer *quantising_producer(cvd_graph *graph, const cvd_layer *quantiser)
{
    const int input = quantiser->inputs[0], index = cvd_private_producer(graph, input);
    if (index == CVD_NO_LAYER || cvd_is_quantised(graph->tensors[input].quantisation))
        return NULL;
    cvd_layer *producer = &graph->layers[index];
    return takes_quantised(producer) || activates_8_bits(graph, producer) ? producer : NULL;
}

/* A quantiser with no 8-bit layer next to it stays in floating point, where it takes one pass.
 * Quantising and dequantising would take two. */
static void store_quantised(cvd_graph *graph, cvd_quant_type type, const tensor_state *tensors)
{
    for (cvd_layer *layer = graph->layers; layer < graph->layers + graph->layer_count; layer++) {
        const cvd_quantisation quantisation = quantisation_of(graph, layer, type);
        if (!cvd_is_quantised(quantisation))
            continue;
        const int result = layer->outputs[0];
        cvd_layer *producer = quantising_producer(graph, layer);
        if (!tensors[result].feeds_8_bits &&
            !(producer && (reads_quantised(graph, producer) || activates_8_bits(graph, producer))))
            continue;
        graph->tensors[result].quantisation = quantisation;
        if (producer) /* a ReLU may go before the quantiser, which keeps 0 exact */
            cvd_pass_absorb(graph, producer, layer);
        else
            layer->operation =
                (cvd_operation){.op = CVD_OP_IDENTITY, .activation = layer->operation.activation};
    }
}

typedef struct {
    cvd_graph *graph;
    tensor_state *tensors;
    cvd_layer *ordered; /* the layers so far, each conversion just before its first reader */
    int count;
} dequantiser;

/* Gives the tensor itself, or its fp16 copy if it is quantised. */
static cvd_status dequantise(dequantiser *d, int tensor, int *out, cvd_error *err)
{
    cvd_graph *graph = d->graph;
    int *dequantised = &d->tensors[tensor].dequantised;
    if (cvd_is_quantised(graph->tensors[tensor].quantisation) && !*dequantised) {
        CVD_TRY(cvd_graph_add_layer(graph, cvd_name_conversion(graph, tensor, "fp16").text,
                                    &(cvd_operation){.op = CVD_OP_IDENTITY}, &tensor, 1, NULL,
                                    dequantised, err));
        d->ordered[d->count++] = graph->layers[graph->layer_count - 1];
    }
    *out = *dequantised ? *dequantised : tensor;
    return CVD_OK;
}

static cvd_status insert_dequantisers(dequantiser *d, cvd_error *err)
{
    cvd_graph *graph = d->graph;
    for (int l = 0, end = graph->layer_count; l < end; l++) {
        cvd_layer layer = graph->layers[l];
        for (int i = 0; !takes_quantised(&layer) && i < layer.input_count; i++)
            CVD_TRY(dequantise(d, layer.inputs[i], &layer.inputs[i], err));
        d->ordered[d->count++] = layer;
    }
    for (int i = 0; i < graph->output_count; i++)
        CVD_TRY(dequantise(d, graph->outputs[i].tensor, &graph->outputs[i].tensor, err));
    memcpy(graph->layers, d->ordered, (size_t)d->count * sizeof *d->ordered);
    return cvd_pass_remove_dead(graph, err);
}

cvd_status cvd_graph_quantise(cvd_graph *graph, cvd_quant_type type, cvd_error *err)
{
    cvd_pass_move_quantisers(graph);
    CVD_TRY(cvd_pass_remove_dead(graph, err));
    const size_t tensors = (size_t)graph->tensor_count;
    dequantiser d = {.graph = graph,
                     .tensors = calloc(tensors, sizeof *d.tensors),
                     .ordered = calloc((size_t)graph->layer_count + tensors, sizeof *d.ordered)};
    cvd_status status = d.tensors && d.ordered ? choose_layers(graph, type, d.tensors, err)
                                               : cvd_graph_out_of_memory(err);
    if (status == CVD_OK) {
        store_quantised(graph, type, d.tensors);
        status = insert_dequantisers(&d, err);
    }
    free(d.tensors);
    free(d.ordered);
    return status;
}
