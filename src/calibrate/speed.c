/* speed.c: finds the convolutions that 8 bits would not make faster. Those that pass codes to each
 * other form a region, which stands or falls as one: it has to gain more than it costs to convert
 * what enters and leaves it. Times are a Hopper GPU's roofline at a large batch, counted in the
 * bytes that its memory would move meanwhile. */
#include "calibrate/calibrate.h"

#include "base/arith.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Tensor cores take 128 bytes of channels at a time, for 64 filters or more, and multiply them for
 * one output in the time of half a byte. A filter larger than 1x1 may take half as many. */
enum { STEP_BYTES = 128, FEWEST_FILTERS = 64, CONVERSION_BYTES = 3 };
static const double step_time = 0.5, least_gain = 0.1;

typedef struct {
    int parent;            /* tensors lead to the one that stands for their region */
    double in_fp16, bytes; /* the region's two times */
    bool converted;        /* to or from codes, by a layer of its own */
} member;

typedef struct {
    const cvd_graph *graph;
    bool *chosen;
    cvd_quant_use *uses;
    member *tensors;
} survey;

static member *region_of(const survey *s, int tensor)
{
    while (s->tensors[tensor].parent != tensor)
        tensor = s->tensors[tensor].parent = s->tensors[s->tensors[tensor].parent].parent;
    return &s->tensors[tensor];
}

static double elements(const survey *s, int tensor)
{
    return (double)cvd_shape_elements(&s->graph->tensors[tensor].shape);
}

static double arithmetic_time(const survey *s, const cvd_layer *conv, int element_bytes)
{
    const cvd_operation *operation = &conv->operation;
    const int64_t bytes = s->graph->tensors[conv->inputs[0]].shape.dims[1] * element_bytes;
    const double taps = (double)operation->window.size[0] * operation->window.size[1];
    const double steps =
        taps > 1 && 2 * bytes <= STEP_BYTES ? 0.5 : (double)cvd_ceil_div(bytes, STEP_BYTES);
    return elements(s, conv->outputs[0]) / operation->filters *
           (double)cvd_round_up(operation->filters, FEWEST_FILTERS) * taps * steps * step_time;
}

static bool passes_quants_on(const survey *s, const cvd_layer *layer)
{
    return s->uses[layer->outputs[0]].quantised && layer->operation.op != CVD_OP_CONV;
}

/* Whether the layer takes this input as codes, where it could be. */
static bool takes_quants(const survey *s, int l, int input)
{
    const cvd_layer *layer = &s->graph->layers[l];
    return s->chosen[l]
               ? cvd_conv_quantises_input(s->graph, layer, input)
               : layer->operation.op == CVD_OP_ADD || layer->operation.op == CVD_OP_MAX_POOL;
}

/* Additions and max pools write codes as they go. */
static bool needs_encoding(const survey *s, int tensor)
{
    const int producer = cvd_private_producer(s->graph, tensor);
    return !s->uses[tensor].quantised &&
           (producer == CVD_NO_LAYER || s->chosen[producer] || !takes_quants(s, producer, 0));
}

static void find_regions(const survey *s)
{
    for (int t = 0; t < s->graph->tensor_count; t++)
        s->tensors[t] = (member){.parent = t};
    for (int l = 0; l < s->graph->layer_count; l++) {
        const cvd_layer *layer = &s->graph->layers[l];
        for (int i = 0; i < layer->input_count; i++) {
            const int tensor = layer->inputs[i];
            if (s->chosen[l] || passes_quants_on(s, layer))
                region_of(s, tensor)->parent = region_of(s, layer->outputs[0])->parent;
            s->tensors[tensor].converted |= takes_quants(s, l, i)
                                                ? s->chosen[l] && needs_encoding(s, tensor)
                                                : s->uses[tensor].quantised;
        }
    }
}

static void add_times(const survey *s)
{
    const cvd_graph *graph = s->graph;
    for (int t = 0; t < graph->tensor_count; t++)
        region_of(s, t)->bytes += s->tensors[t].converted * CONVERSION_BYTES * elements(s, t);
    for (int l = 0; l < graph->layer_count; l++) { /* an activation's codes are its convolution's */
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
        member *region = region_of(s, result);
        region->in_fp16 += fmax(2 * (read + written), arithmetic_time(s, conv, 2));
        region->bytes +=
            fmax(read + (s->uses[result].quantised ? 1 : 2) * written, arithmetic_time(s, conv, 1));
    }
}

static bool spare(const survey *s, cvd_scales *scales, cvd_quant_type type)
{
    const cvd_graph *graph = s->graph;
    for (int l = 0; l < graph->layer_count; l++)
        s->chosen[l] = cvd_scales_choose(scales, graph, l, type) &&
                       !cvd_quant_futility(graph, &graph->layers[l], type);
    cvd_mark_quant_uses(graph, s->chosen, s->uses);
    find_regions(s);
    add_times(s);
    for (int l = 0; l < graph->layer_count; l++) {
        const cvd_layer *layer = &graph->layers[l];
        char **slot = &scales->layers[l].fp16_reason[type];
        if (!cvd_layer_is_dense_conv(layer) || *slot)
            continue;
        const member *region = region_of(s, layer->outputs[0]);
        const char *reason = cvd_quant_futility(graph, layer, type);
        if (!reason && region->bytes > (1 - least_gain) * region->in_fp16)
            reason = "faster in fp16, by estimate: 8 bits save too little to pay for converting";
        if (reason && !(*slot = strdup(reason)))
            return false;
    }
    return true;
}

cvd_status cvd_spare_slower_layers(const cvd_graph *graph, cvd_scales *scales, cvd_quant_type type,
                                   cvd_error *err)
{
    const survey s = {.graph = graph,
                      .chosen = calloc((size_t)graph->layer_count, sizeof *s.chosen),
                      .uses = calloc((size_t)graph->tensor_count, sizeof *s.uses),
                      .tensors = calloc((size_t)graph->tensor_count, sizeof *s.tensors)};
    const bool done = s.chosen && s.uses && s.tensors && spare(&s, scales, type);
    free(s.chosen);
    free(s.uses);
    free(s.tensors);
    return done ? CVD_OK : cvd_fail(err, CVD_ENOMEM, "out of memory for estimating speeds");
}
