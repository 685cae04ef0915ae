/* A concat, a channel shuffle and a split, as in ShuffleNet, copy every channel three times. Here
 * the concat becomes a *pool* of channels in any order, and each copy after it picks its own from
 * the pool by a table. Where a half is only passed on to the next concat, that extends the pool
 * instead, which planner/placement.h then does without copying. So a channel moves once, when a
 * layer needs it, and not at all if a convolution can have its weights permuted. */
#include "base/arith.h"
#include "graph/passes/simplify.h"

#include <stdlib.h>
#include <string.h>

/* A pool's parts are padded to whole packs, so that each starts at 16 bytes in any float type. Its
 * spent channels only take up room, which MOST_POOL_GROWTH bounds. */
enum { PACK_CHANNELS = 8, MOST_POOL_GROWTH = 10, MOST_CHANNELS = 4096 };

typedef struct {
    int pool;
    int *picks; /* by channel, its place in the pool; NULL if the tensor has no pool */
    int count;  /* of the picks. A pool itself keeps those for the concat that it was. */
    bool extended;
} picking;

static int channels_of(const cvd_graph *graph, int tensor)
{
    return (int)graph->tensors[tensor].shape.dims[1];
}

static int64_t pixels_of(const cvd_graph *graph, int tensor)
{
    return cvd_shape_elements(&graph->tensors[tensor].shape) / channels_of(graph, tensor);
}

/* Whether the layer is a copy that leaves each element in its pixel. */
static bool moves_channels(const cvd_graph *graph, const cvd_layer *layer)
{
    if (layer->operation.op != CVD_OP_MAP || layer->operation.map.function.kind != CVD_FN_COPY ||
        layer->input_count != 1 || channels_of(graph, layer->outputs[0]) > MOST_CHANNELS)
        return false;
    const cvd_loop_nest *nest = &layer->operation.map.nest;
    bool moves = cvd_tensor_has_network_type(graph, layer->inputs[0]) &&
                 cvd_tensor_has_network_type(graph, layer->outputs[0]) &&
                 pixels_of(graph, layer->inputs[0]) == pixels_of(graph, layer->outputs[0]) &&
                 nest->operands[0].start.pixels == 0;
    for (int axis = 0; axis < nest->rank; axis++) {
        const cvd_stride own = nest->operands[0].steps[axis], out = nest->output.steps[axis];
        moves &= own.pixels == out.pixels && !(out.pixels && own.channels);
    }
    return moves;
}

static int source_channel(const cvd_layer *copy, int channel)
{
    const cvd_loop_nest *nest = &copy->operation.map.nest;
    int source = nest->operands[0].start.channels;
    for (int axis = 0; axis < nest->rank; axis++)
        if (nest->output.steps[axis].channels)
            source += channel / nest->output.steps[axis].channels % nest->sizes[axis] *
                      nest->operands[0].steps[axis].channels;
    return source;
}

/* The concat of an image's channels that only this copy reads, if the copy shuffles them. */
static cvd_layer *shuffled_concat(const cvd_graph *graph, const cvd_layer *copy)
{
    const int producer = cvd_private_producer(graph, copy->inputs[0]);
    const int channels = channels_of(graph, copy->outputs[0]);
    cvd_layer *concat = producer == CVD_NO_LAYER ? NULL : &graph->layers[producer];
    return concat && concat->operation.op == CVD_OP_CONCAT && !concat->operation.concat.run &&
                   concat->operation.activation == CVD_ACTIVATION_NONE &&
                   pixels_of(graph, copy->inputs[0]) > 1 &&
                   channels == channels_of(graph, copy->inputs[0]) && source_channel(copy, 1) != 1
               ? concat
               : NULL;
}

static bool is_dense_conv(const cvd_layer *layer)
{
    return layer->operation.op == CVD_OP_CONV && layer->operation.conv.groups == 1 &&
           !layer->weight_scales;
}

static bool append_zeros(float **values, size_t count, size_t new_count)
{
    float *grown = reallocarray(*values, new_count, sizeof *grown);
    if (grown) {
        memset(grown + count, 0, (new_count - count) * sizeof *grown);
        *values = grown;
    }
    return grown != NULL;
}

/* Gives a convolution that only the pool reads some more filters, which nothing picks. */
static cvd_status pad_part(cvd_graph *graph, int tensor, cvd_error *err)
{
    const int producer = cvd_private_producer(graph, tensor);
    cvd_layer *conv = producer == CVD_NO_LAYER ? NULL : &graph->layers[producer];
    const size_t filters = (size_t)channels_of(graph, tensor);
    const size_t padded = (size_t)cvd_round_up((int64_t)filters, PACK_CHANNELS);
    if (!conv || !is_dense_conv(conv) || conv->input_count > 1 || padded == filters)
        return CVD_OK;
    const size_t each = cvd_layer_weight_count(graph, conv) / filters;
    cvd_layer_note_change(conv, padded);
    if ((conv->weights && !append_zeros(&conv->weights, filters * each, padded * each)) ||
        !append_zeros(&conv->bias, filters, padded))
        return cvd_graph_out_of_memory(err);
    conv->operation.conv.filters = (int)padded;
    graph->tensors[tensor].shape.dims[1] = (int64_t)padded;
    return CVD_OK;
}

/* The input whose pool the concat can extend, or -1. */
static int passed_on_input(const cvd_graph *graph, const picking *all, const cvd_layer *concat)
{
    for (int i = 0; i < concat->input_count; i++) {
        const picking *own = &all[concat->inputs[i]];
        if (own->picks && !all[own->pool].extended &&
            channels_of(graph, own->pool) % PACK_CHANNELS == 0 &&
            channels_of(graph, own->pool) <= MOST_POOL_GROWTH * own->count)
            return i;
    }
    return -1;
}

static cvd_status make_pool(cvd_graph *graph, picking *all, cvd_layer *concat, cvd_error *err)
{
    const int pool = concat->outputs[0], count = channels_of(graph, pool);
    /* Padding and reused pools must not take it past the limit on a tensor's size. */
    if (pixels_of(graph, pool) * (MOST_POOL_GROWTH + PACK_CHANNELS) * count > CVD_MAX_ELEMENTS)
        return CVD_OK;
    int *picks = calloc((size_t)count, sizeof *picks);
    if (!picks)
        return cvd_graph_out_of_memory(err);
    all[pool] = (picking){pool, picks, count, false};
    const int passed = passed_on_input(graph, all, concat);
    int parts[CVD_MAX_LAYER_INPUTS], part_count = 0, end = 0;
    if (passed >= 0) {
        parts[part_count++] = all[concat->inputs[passed]].pool;
        all[parts[0]].extended = true;
        end = channels_of(graph, parts[0]);
    }
    for (int i = 0; i < concat->input_count; i++) {
        const int input = concat->inputs[i];
        for (int c = 0; c < channels_of(graph, input); c++)
            *picks++ = i == passed ? all[input].picks[c] : end + c;
        if (i == passed)
            continue;
        CVD_TRY(pad_part(graph, input, err));
        parts[part_count++] = input;
        end += channels_of(graph, input);
    }
    memcpy(concat->inputs, parts, (size_t)part_count * sizeof *parts);
    graph->tensors[pool].shape.dims[1] = end;
    return CVD_OK;
}

/* Turns the copy into a `resample` of its input's pool. */
static cvd_status pick_from_pool(cvd_graph *graph, picking *all, cvd_layer *copy, cvd_error *err)
{
    const picking from = all[copy->inputs[0]];
    const size_t count = (size_t)channels_of(graph, copy->outputs[0]);
    picking own = {from.pool, calloc(count, sizeof *own.picks), (int)count, false};
    float *table = calloc(2 * count + 1, sizeof *table);
    if (!own.picks || !table) {
        free(own.picks);
        free(table);
        return cvd_graph_out_of_memory(err);
    }
    for (size_t c = 0; c < count; c++) {
        own.picks[c] = from.picks[source_channel(copy, (int)c)];
        table[2 * c] = (float)own.picks[c];
        table[2 * c + 1] = 1;
    }
    cvd_loop_nest nest = cvd_nest_elementwise(&graph->tensors[copy->outputs[0]].shape, 1);
    nest.marked = 1U << 1;
    nest.extent = channels_of(graph, from.pool);
    nest.weight_count = 2 * own.count + 1;
    nest.operands[0].steps[1].channels = 1;
    copy->operation = (cvd_operation){.op = CVD_OP_RESAMPLE,
                                      .activation = copy->operation.activation,
                                      .resample = {nest, CVD_FOLD_SUM, 1}};
    free(copy->weights);
    copy->weights = table;
    copy->inputs[0] = from.pool;
    if (copy->operation.activation == CVD_ACTIVATION_NONE)
        all[copy->outputs[0]] = own;
    else
        free(own.picks);
    return CVD_OK;
}

static bool is_permutation(const picking *own)
{
    bool seen[MOST_CHANNELS] = {false};
    for (int c = 0; c < own->count; c++) {
        if (seen[own->picks[c]])
            return false;
        seen[own->picks[c]] = true;
    }
    return true;
}

/* If the convolution reads all of a pool, it can read that as it lies. */
static cvd_status permute_weights(cvd_graph *graph, const picking *own, cvd_layer *conv,
                                  cvd_error *err)
{
    if (!cvd_shape_equal(&graph->tensors[own->pool].shape,
                         &graph->tensors[conv->inputs[0]].shape) ||
        !is_permutation(own))
        return CVD_OK;
    const size_t count = cvd_layer_weight_count(graph, conv), channels = (size_t)own->count;
    const size_t taps = count / channels / (size_t)conv->operation.conv.filters;
    for (size_t c = 0; c < channels; c++)
        cvd_layer_note_change(conv, (uint64_t)own->picks[c]);
    conv->inputs[0] = own->pool;
    if (!conv->weights)
        return CVD_OK;
    float *weights = calloc(count, sizeof *weights);
    if (!weights)
        return cvd_graph_out_of_memory(err);
    for (size_t line = 0; line < count / taps; line++)
        memcpy(weights + (line - line % channels + (size_t)own->picks[line % channels]) * taps,
               conv->weights + line * taps, taps * sizeof *weights);
    free(conv->weights);
    conv->weights = weights;
    return CVD_OK;
}

static cvd_status rewrite(cvd_graph *graph, picking *all, cvd_layer *layer, cvd_error *err)
{
    const picking *input = layer->input_count > 0 ? &all[layer->inputs[0]] : NULL;
    if (input && input->picks && is_dense_conv(layer))
        return permute_weights(graph, input, layer, err);
    if (!input || !moves_channels(graph, layer))
        return CVD_OK;
    cvd_layer *concat = shuffled_concat(graph, layer);
    if (concat)
        CVD_TRY(make_pool(graph, all, concat, err));
    return input->picks ? pick_from_pool(graph, all, layer, err) : CVD_OK;
}

cvd_status cvd_pass_pick_shuffled_channels(cvd_graph *graph, cvd_error *err)
{
    picking *all = calloc((size_t)graph->tensor_count + 1, sizeof *all);
    if (!all)
        return cvd_graph_out_of_memory(err);
    cvd_status status = CVD_OK;
    for (int l = 0; status == CVD_OK && l < graph->layer_count; l++)
        status = rewrite(graph, all, &graph->layers[l], err);
    for (int t = 0; t < graph->tensor_count; t++)
        free(all[t].picks);
    free(all);
    return status;
}
