#include "graph/passes/half_precision.h"

#include "graph/activation.h"
#include "graph/passes/hazards.h"
#include "graph/passes/passes.h"
#include "graph/quantisation/eligibility.h"

#include <stdlib.h>
#include <string.h>

static const char *const shares_type = "its layer has no kernel for mixed types";

typedef struct {
    cvd_graph *graph;
    cvd_layer_verdict *verdicts;
    int *converted;     /* each tensor's copy in the other float type; 0 until there is one */
    cvd_layer *ordered; /* the layers so far, with the conversions among them */
    int count;
} converter;

static bool is_wide(const cvd_graph *graph, int tensor)
{
    return graph->tensors[tensor].storage == CVD_STORED_FP32;
}

static void set_reason(cvd_tensor *tensor, const char *reason)
{
    tensor->storage = reason ? CVD_STORED_FP32 : CVD_STORED_FLOAT;
    tensor->fp32_reason = reason;
}

/* Whether the layer multiplies two tensors, or squares one, and leaves each element in its place.
 */
static bool is_plain_product(const cvd_graph *graph, const cvd_layer *map)
{
    const cvd_function_kind kind = cvd_operation_function(&map->operation).kind;
    const cvd_loop_nest *nest = &map->operation.map.nest;
    bool plain = kind == CVD_FN_MUL ? map->input_count == 2
                                    : kind == CVD_FN_POW && map->input_count == 1 &&
                                          nest->weight_count == 1 && map->weights[0] == 2;
    for (int i = 0; plain && i < map->input_count; i++)
        plain = cvd_operand_follows(nest, i, true) &&
                cvd_tensor_is_plain_float(&graph->tensors[map->inputs[i]]) &&
                cvd_shape_equal(&graph->tensors[map->inputs[i]].shape,
                                &graph->tensors[map->outputs[0]].shape);
    return plain && map->operation.activation == CVD_ACTIVATION_NONE;
}

/* A reduction can multiply as it goes, so the large tensor of products is never stored. */
static void fold_products(const converter *c, int l)
{
    cvd_layer *sum = &c->graph->layers[l];
    if (sum->operation.op != CVD_OP_REDUCE || sum->operation.reduce.nest.operand_count != 1 ||
        sum->operation.reduce.fold > CVD_FOLD_MEAN || sum->input_count != 1 ||
        !is_wide(c->graph, sum->inputs[0]))
        return;
    const int producer = cvd_private_producer(c->graph, sum->inputs[0]);
    if (producer == CVD_NO_LAYER || !is_plain_product(c->graph, &c->graph->layers[producer]))
        return;
    const cvd_layer *map = &c->graph->layers[producer];
    cvd_loop_nest *nest = &sum->operation.reduce.nest;
    nest->operands[nest->operand_count++] = nest->operands[0];
    sum->inputs[0] = map->inputs[0];
    sum->inputs[sum->input_count++] = map->inputs[map->input_count - 1];
}

/* Appends a layer that copies the tensor into the other float type. */
static cvd_status add_conversion(converter *c, int from, int *to, cvd_error *err)
{
    cvd_graph *graph = c->graph;
    const cvd_shape shape = graph->tensors[from].shape;
    const cvd_operation copy = {.op = CVD_OP_MAP, .map.nest = cvd_nest_elementwise(&shape, 1)};
    const bool widens = !is_wide(graph, from);
    CVD_TRY(cvd_graph_add_layer(graph,
                                cvd_name_conversion(graph, from, widens ? "fp32" : "half").text,
                                &copy, &from, 1, &shape, to, err));
    set_reason(&graph->tensors[*to], widens ? "the next layer works in fp32" : NULL);
    c->ordered[c->count++] = graph->layers[graph->layer_count - 1];
    return CVD_OK;
}

static cvd_status convert_input(converter *c, int *input, bool wide, cvd_error *err)
{
    if (!cvd_tensor_is_plain_float(&c->graph->tensors[*input]) || is_wide(c->graph, *input) == wide)
        return CVD_OK;
    if (!c->converted[*input])
        CVD_TRY(add_conversion(c, *input, &c->converted[*input], err));
    *input = c->converted[*input];
    return CVD_OK;
}

/* The layer at that place in the order writes fp32 into a new tensor, and a conversion fills the
 * old one. */
static cvd_status convert_output(converter *c, int place, int output, cvd_error *err)
{
    const int half = c->ordered[place].outputs[output];
    if (c->graph->tensors[half].storage != CVD_STORED_FLOAT)
        return CVD_OK;
    int wide;
    set_reason(&c->graph->tensors[half], shares_type);
    CVD_TRY(add_conversion(c, half, &wide, err));
    set_reason(&c->graph->tensors[half], NULL);
    set_reason(&c->graph->tensors[wide], shares_type);
    cvd_layer *conversion = &c->ordered[c->count - 1];
    c->ordered[place].outputs[output] = conversion->inputs[0] = wide;
    conversion->outputs[0] = half;
    return CVD_OK;
}

static cvd_status place_layer(converter *c, int l, cvd_error *err)
{
    cvd_layer layer = c->graph->layers[l];
    const cvd_layer_verdict verdict = c->verdicts[l];
    const unsigned own_type = verdict.mixes_types ? ~0U : verdict.own_type;
    bool wide = verdict.wide_inputs & ~own_type;
    for (int i = 0; i < layer.output_count; i++)
        wide |= is_wide(c->graph, layer.outputs[i]);
    for (int i = 0; i < layer.input_count; i++)
        if (!(own_type >> i & 1))
            CVD_TRY(convert_input(c, &layer.inputs[i], wide, err));
    const int place = c->count++;
    c->ordered[place] = layer;
    for (int i = 0; wide && !verdict.mixes_types && i < layer.output_count; i++)
        CVD_TRY(convert_output(c, place, i, err));
    return CVD_OK;
}

static cvd_status rewrite(converter *c, cvd_error *err)
{
    cvd_graph *graph = c->graph;
    /* Each tensor is converted once for its readers, and perhaps once after its producer. */
    c->converted = calloc((size_t)graph->tensor_count, sizeof *c->converted);
    c->ordered =
        calloc((size_t)graph->layer_count + 2 * (size_t)graph->tensor_count, sizeof *c->ordered);
    if (!c->converted || !c->ordered)
        return cvd_graph_out_of_memory(err);
    for (int l = 0, end = graph->layer_count; l < end; l++) {
        fold_products(c, l);
        CVD_TRY(place_layer(c, l, err));
    }
    memcpy(graph->layers, c->ordered, (size_t)c->count * sizeof *c->ordered);
    return cvd_pass_remove_dead(graph, err);
}

cvd_status cvd_graph_protect_half_precision(cvd_graph *graph, cvd_error *err)
{
    cvd_tensor_verdict *tensors = calloc((size_t)graph->tensor_count + 1, sizeof *tensors);
    converter c = {.graph = graph,
                   .verdicts = calloc((size_t)graph->layer_count + 1, sizeof *c.verdicts)};
    cvd_status status = tensors && c.verdicts ? cvd_find_hazards(graph, tensors, c.verdicts, err)
                                              : cvd_graph_out_of_memory(err);
    bool any = false;
    for (int t = 0; status == CVD_OK && t < graph->tensor_count; t++) {
        if (tensors[t].reason)
            set_reason(&graph->tensors[t], tensors[t].reason);
        any |= tensors[t].reason != NULL;
    }
    if (any)
        status = rewrite(&c, err);
    free(tensors);
    free(c.verdicts);
    free(c.converted);
    free(c.ordered);
    return status;
}
