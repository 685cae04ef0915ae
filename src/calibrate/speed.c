/* speed.c: finds the convolutions that 8 bits would not make faster. Those that pass quantised
 * tensors to each other form a region, which is quantised whole or not at all: it must gain more
 * than it costs to convert what enters and leaves it. Times follow a Hopper GPU's roofline at a
 * large batch, and their unit is the time to move one byte of memory. */
#include "calibrate/calibrate.h"

#include "base/arith.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Tensor cores take 128 bytes of channels at a time, for 64 filters or more, and multiply them for
 * one output in the time of half a byte. A filter larger than 1x1 may take half as many. */
enum { STEP_BYTES = 128, FEWEST_FILTERS = 64, CONVERSION_BYTES = 3 };
static const double STEP_TIME = 0.5, LEAST_GAIN = 0.1;

typedef struct {
    int parent;                /* union-find: the root tensor stands for the region */
    double in_fp16, in_8_bits; /* the region's time */
    bool converted;            /* quantised or dequantised by a separate layer */
} region_node;

typedef struct {
    const cvd_graph *graph;
    bool *chosen;
    cvd_quant_use *uses;
    region_node *tensors;
} speed_model;

static region_node *region_of(const speed_model *s, int tensor)
{
    while (s->tensors[tensor].parent != tensor)
        tensor = s->tensors[tensor].parent = s->tensors[s->tensors[tensor].parent].parent;
    return &s->tensors[tensor];
}

static double elements(const speed_model *s, int tensor)
{
    return (double)cvd_shape_elements(&s->graph->tensors[tensor].shape);
}

static double arithmetic_time(const speed_model *s, const cvd_layer *conv, int element_bytes)
{
    const cvd_operation *operation = &conv->operation;
    const int64_t bytes = s->graph->tensors[conv->inputs[0]].shape.dims[1] * element_bytes;
    const double taps = (double)operation->conv.window.size[0] * operation->conv.window.size[1];
    const double steps =
        taps > 1 && 2 * bytes <= STEP_BYTES ? 0.5 : (double)cvd_ceil_div(bytes, STEP_BYTES);
    return elements(s, conv->outputs[0]) / operation->conv.filters *
           (double)cvd_round_up(operation->conv.filters, FEWEST_FILTERS) * taps * steps * STEP_TIME;
}

static bool stays_quantised(const speed_model *s, const cvd_layer *layer)
{
    return s->uses[layer->outputs[0]].quantised && layer->operation.op != CVD_OP_CONV;
}

/* Whether the layer can read this input in quantised form. */
static bool reads_quantised(const speed_model *s, int l, int input)
{
    const cvd_layer *layer = &s->graph->layers[l];
    return s->chosen[l]
               ? cvd_conv_quantises_input(s->graph, layer, input)
               : layer->operation.op == CVD_OP_ADD || layer->operation.op == CVD_OP_MAX_POOL;
}

/* Additions and max pools can quantise their own output. */
static bool needs_quantising(const speed_model *s, int tensor)
{
    const int producer = cvd_private_producer(s->graph, tensor);
    return !s->uses[tensor].quantised &&
           (producer == CVD_NO_LAYER || s->chosen[producer] || !reads_quantised(s, producer, 0));
}

static void find_regions(const speed_model *s)
{
    for (int t = 0; t < s->graph->tensor_count; t++)
        s->tensors[t] = (region_node){.parent = t};
    for (int l = 0; l < s->graph->layer_count; l++) {
        const cvd_layer *layer = &s->graph->layers[l];
        for (int i = 0; i < layer->input_count; i++) {
            const int tensor = layer->inputs[i];
            if (s->chosen[l] || stays_quantised(s, layer))
                region_of(s, tensor)->parent = region_of(s, layer->outputs[0])->parent;
            s->tensors[tensor].converted |= reads_quantised(s, l, i)
                                                ? s->chosen[l] && needs_quantising(s, tensor)
                                                : s->uses[tensor].quantised;
        }
    }
}

static void add_times(const speed_model *s)
{
    const cvd_graph *graph = s->graph;
    for (int t = 0; t < graph->tensor_count; t++)
        region_of(s, t)->in_8_bits += s->tensors[t].converted * CONVERSION_BYTES * elements(s, t);
    for (int l = 0; l < graph->layer_count; l++) { /* an activation is fused with its conv */
        const int conv = cvd_layer_activates(graph, &graph->layers[l]);
        if (conv != CVD_NO_LAYER)
            s->uses[graph->layers[conv].outputs[0]] = s->uses[graph->layers[l].outputs[0]];
    }
    for (int l = 0; l < graph->layer_count; l++) {
        if (!s->chosen[l])
            continue;
        const cvd_layer *conv = &graph->layers[l];
        const int result = conv->outputs[0];
        const double read =
            elements(s, conv->inputs[0]) + (conv->input_count > 1) * elements(s, result);
        const double written = elements(s, result);
        region_node *region = region_of(s, result);
        region->in_fp16 += fmax(2 * (read + written), arithmetic_time(s, conv, 2));
        region->in_8_bits +=
            fmax(read + (s->uses[result].quantised ? 1 : 2) * written, arithmetic_time(s, conv, 1));
    }
}

static bool mark_slower_layers(const speed_model *s, cvd_scales *scales, cvd_quant_type type)
{
    const cvd_graph *graph = s->graph;
    for (int l = 0; l < graph->layer_count; l++)
        s->chosen[l] = cvd_scales_choose(scales, graph, l, type) &&
                       !cvd_quant_fp16_reason(graph, &graph->layers[l], type);
    cvd_mark_quant_uses(graph, s->chosen, s->uses);
    find_regions(s);
    add_times(s);
    for (int l = 0; l < graph->layer_count; l++) {
        const cvd_layer *layer = &graph->layers[l];
        char **slot = &scales->layers[l].fp16_reason[type];
        if (!cvd_layer_is_dense_conv(layer) || *slot)
            continue;
        const region_node *region = region_of(s, layer->outputs[0]);
        const char *reason = cvd_quant_fp16_reason(graph, layer, type);
        if (!reason && region->in_8_bits > (1 - LEAST_GAIN) * region->in_fp16)
            reason = "faster in fp16, by estimate: 8 bits save too little to pay for converting";
        if (reason && !(*slot = strdup(reason)))
            return false;
    }
    return true;
}

cvd_status cvd_keep_slower_layers_in_fp16(const cvd_graph *graph, cvd_scales *scales,
                                          cvd_quant_type type, cvd_error *err)
{
    const speed_model s = {.graph = graph,
                           .chosen = calloc((size_t)graph->layer_count, sizeof *s.chosen),
                           .uses = calloc((size_t)graph->tensor_count, sizeof *s.uses),
                           .tensors = calloc((size_t)graph->tensor_count, sizeof *s.tensors)};
    const bool done = s.chosen && s.uses && s.tensors && mark_slower_layers(&s, scales, type);
    free(s.chosen);
    free(s.uses);
    free(s.tensors);
    return done ? CVD_OK : cvd_fail(err, CVD_ENOMEM, "out of memory for estimating speeds");
}
