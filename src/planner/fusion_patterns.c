/* fusion_patterns.c: the chains of layers that an algorithm may offer to run as one step. */
#include "planner/cover.h"

#include "base/arith.h"
#include "graph/activation.h"
#include "graph/quantisation/eligibility.h"

#include <stdlib.h>
#include <string.h>

static bool conv_then_max_pool(const cvd_graph *graph, int last, cvd_group *out)
{
    const cvd_layer *pool = &graph->layers[last];
    if (pool->operation.op != CVD_OP_MAX_POOL)
        return false;
    const int conv = cvd_private_producer(graph, pool->inputs[0]);
    if (conv == CVD_NO_LAYER || graph->layers[conv].operation.op != CVD_OP_CONV ||
        graph->layers[conv].input_count != 1)
        return false;
    *out = (cvd_group){.layers = {conv, last}, .layer_count = 2};
    return true;
}

/* Appends the convolution that ends at this layer, and the layer too if that is its activation.
 * Gives the convolution, or NULL. The group is in reverse. */
static const cvd_layer *take_conv(const cvd_graph *graph, int last, cvd_group *reversed)
{
    if (last != CVD_NO_LAYER && cvd_operation_is_activation(&graph->layers[last].operation)) {
        reversed->layers[reversed->layer_count++] = last;
        last = cvd_private_producer(graph, graph->layers[last].inputs[0]);
    }
    if (last == CVD_NO_LAYER || graph->layers[last].operation.op != CVD_OP_CONV)
        return NULL;
    reversed->layers[reversed->layer_count++] = last;
    return &graph->layers[last];
}

static cvd_group in_order(const cvd_group *reversed)
{
    cvd_group group = {.layer_count = reversed->layer_count};
    for (int i = 0; i < group.layer_count; i++)
        group.layers[i] = reversed->layers[group.layer_count - 1 - i];
    return group;
}

static bool conv_then_activation(const cvd_graph *graph, int last, cvd_group *out)
{
    cvd_group reversed = {0};
    if (!take_conv(graph, last, &reversed) || reversed.layer_count == 1)
        return false;
    *out = in_order(&reversed);
    return true;
}

/* `kinds` has a letter for each convolution, in order: p for a 1x1 and d for a depthwise one. */
static bool conv_chain(const cvd_graph *graph, int last, const char *kinds, cvd_group *out)
{
    cvd_group reversed = {0};
    for (size_t i = strlen(kinds); i > 0; i--) {
        const cvd_layer *layer = take_conv(graph, last, &reversed);
        if (!layer)
            return false;
        const cvd_operation *conv = &layer->operation;
        if (kinds[i - 1] == 'p' ? conv->conv.window.size[0] != 1 || conv->conv.window.size[1] != 1
                                : conv->conv.groups == 1 || conv->conv.groups != conv->conv.filters)
            return false;
        last = cvd_private_producer(graph, layer->inputs[0]);
    }
    *out = in_order(&reversed);
    return true;
}

static bool depthwise_then_pointwise(const cvd_graph *graph, int last, cvd_group *out)
{
    return conv_chain(graph, last, "dp", out);
}

static bool pointwise_then_depthwise(const cvd_graph *graph, int last, cvd_group *out)
{
    return conv_chain(graph, last, "pd", out);
}

static bool inverted_bottleneck(const cvd_graph *graph, int last, cvd_group *out)
{
    return conv_chain(graph, last, "pdp", out);
}

static bool gate_then_conv(const cvd_graph *graph, int last, cvd_group *out)
{
    cvd_group reversed = {0};
    const cvd_layer *conv = take_conv(graph, last, &reversed);
    const int gate = conv ? cvd_private_producer(graph, conv->inputs[0]) : CVD_NO_LAYER;
    if (gate == CVD_NO_LAYER || cvd_operation_gates(&graph->layers[gate].operation) < 0)
        return false;
    reversed.layers[reversed.layer_count++] = gate;
    *out = in_order(&reversed);
    return true;
}

static bool activation_then_addition(const cvd_graph *graph, int last, cvd_group *out)
{
    const cvd_layer *add = &graph->layers[last];
    if (add->operation.op != CVD_OP_ADD)
        return false;
    const int later = (int)cvd_max(cvd_private_producer(graph, add->inputs[0]),
                                   cvd_private_producer(graph, add->inputs[1]));
    cvd_group reversed = {.layers = {last}, .layer_count = 1};
    const cvd_layer *conv = take_conv(graph, later, &reversed);
    if (!conv || conv->input_count > 1 || reversed.layer_count < 3)
        return false;
    *out = in_order(&reversed);
    return true;
}

/* A global average, two convolutions of it, and the averaged tensor times their result. */
static bool squeeze_and_excite(const cvd_graph *graph, int last, cvd_group *out)
{
    const cvd_layer *product = &graph->layers[last];
    const int gates = cvd_operation_gates(&product->operation);
    if (gates < 0)
        return false;
    cvd_group reversed = {.layers = {last}, .layer_count = 1};
    int layer = cvd_private_producer(graph, product->inputs[gates]);
    for (int i = 0; i < 2; i++) {
        const cvd_layer *conv = take_conv(graph, layer, &reversed);
        if (!conv || conv->input_count > 1)
            return false;
        layer = cvd_private_producer(graph, conv->inputs[0]);
    }
    if (layer == CVD_NO_LAYER || graph->layers[layer].operation.op != CVD_OP_GLOBAL_AVG_POOL ||
        graph->layers[layer].inputs[0] != product->inputs[1 - gates])
        return false;
    reversed.layers[reversed.layer_count++] = layer;
    *out = in_order(&reversed);
    return true;
}

static bool normalise_then_scale(const cvd_graph *graph, int last, cvd_group *out)
{
    const cvd_layer *scale = &graph->layers[last];
    if (scale->operation.op != CVD_OP_SCALE)
        return false;
    const int first = cvd_private_producer(graph, scale->inputs[0]);
    if (first == CVD_NO_LAYER || graph->layers[first].operation.op != CVD_OP_NORMALISE)
        return false;
    *out = (cvd_group){.layers = {first, last}, .layer_count = 2};
    return true;
}

static bool is_dense_1x1(const cvd_layer *layer)
{
    const cvd_operation *conv = &layer->operation;
    return conv->op == CVD_OP_CONV && conv->conv.groups == 1 && conv->conv.window.size[0] == 1 &&
           conv->conv.window.size[1] == 1;
}

/* Adds a layer to a group that is in order; false if it is full, or there is no layer. */
static bool insert(cvd_group *group, int layer)
{
    if (layer == CVD_NO_LAYER || group->layer_count == CVD_MAX_NODES)
        return false;
    int place = group->layer_count++;
    for (; place > 0 && group->layers[place - 1] > layer; place--)
        group->layers[place] = group->layers[place - 1];
    group->layers[place] = layer;
    return true;
}

/* As take_conv, for a dense convolution and a group that is in order. */
static const cvd_layer *insert_conv(const cvd_graph *graph, int last, cvd_group *group)
{
    cvd_group own = {0};
    const cvd_layer *conv = take_conv(graph, last, &own);
    bool fits = conv && conv->operation.conv.groups == 1;
    for (int i = 0; fits && i < own.layer_count; i++)
        fits = insert(group, own.layers[i]);
    return fits ? conv : NULL;
}

static bool projection_then_conv(const cvd_graph *graph, int last, cvd_group *out)
{
    *out = (cvd_group){0};
    const cvd_layer *conv = insert_conv(graph, last, out);
    return conv && insert(out, cvd_layer_projection(graph, conv));
}

/* A convolution in fp16, with its projection if it has one, and its result's conversion to codes.
 */
static bool conv_then_encoding(const cvd_graph *graph, int last, cvd_group *out)
{
    const cvd_layer *identity = &graph->layers[last];
    if (identity->operation.op != CVD_OP_IDENTITY ||
        !cvd_is_quantised(graph->tensors[identity->outputs[0]].quantisation))
        return false;
    *out = (cvd_group){.layers = {last}, .layer_count = 1};
    const cvd_layer *conv =
        insert_conv(graph, cvd_private_producer(graph, identity->inputs[0]), out);
    const int projection = conv ? cvd_layer_projection(graph, conv) : CVD_NO_LAYER;
    if (projection != CVD_NO_LAYER && !graph->layers[projection].weight_scales)
        insert(out, projection);
    return conv && !conv->weight_scales;
}

static bool concat_then_pointwise(const cvd_graph *graph, int last, cvd_group *out)
{
    *out = (cvd_group){0};
    const cvd_layer *conv = insert_conv(graph, last, out);
    if (!conv || !is_dense_1x1(conv))
        return false;
    const int concat = cvd_private_producer(graph, conv->inputs[0]);
    return insert(out, concat) && graph->layers[concat].operation.op == CVD_OP_CONCAT;
}

/* Whether a layer up to `last` reads the reader's first input too. */
static bool has_rival_reader(const cvd_graph *graph, const cvd_layer *reader, int last)
{
    const int tensor = reader->inputs[0];
    for (int i = graph->tensors[tensor].producer + 1; i <= last; i++)
        for (int j = &graph->layers[i] == reader; j < graph->layers[i].input_count; j++)
            if (graph->layers[i].inputs[j] == tensor)
                return true;
    return false;
}

/* Two 1x1 convolutions in a row. Later layers may read the first one's output as well. */
static bool pointwise_chain(const cvd_graph *graph, int last, bool with_head, bool with_projection,
                            cvd_group *out)
{
    *out = (cvd_group){0};
    const cvd_layer *tail = insert_conv(graph, last, out);
    if (!tail || !is_dense_1x1(tail))
        return false;
    const int before = graph->tensors[tail->inputs[0]].producer;
    const cvd_layer *middle = insert_conv(graph, before, out);
    if (!middle || !is_dense_1x1(middle) || last - before >= CVD_MAX_GROUP_SPAN ||
        has_rival_reader(graph, tail, last))
        return false;
    if (with_projection && !insert(out, cvd_layer_projection(graph, middle)))
        return false;
    if (!with_head)
        return true;
    const cvd_layer *head = insert_conv(graph, cvd_private_producer(graph, middle->inputs[0]), out);
    return head && head->input_count == 1 && !is_dense_1x1(head);
}

static bool pointwise_pair(const cvd_graph *graph, int last, cvd_group *out)
{
    return pointwise_chain(graph, last, false, false, out);
}

static bool projected_pair(const cvd_graph *graph, int last, cvd_group *out)
{
    return pointwise_chain(graph, last, false, true, out);
}

static bool conv_then_pair(const cvd_graph *graph, int last, cvd_group *out)
{
    return pointwise_chain(graph, last, true, false, out);
}

static bool conv_then_projected_pair(const cvd_graph *graph, int last, cvd_group *out)
{
    return pointwise_chain(graph, last, true, true, out);
}

/* Each looks back from a group's last layer. */
static bool (*const patterns[])(const cvd_graph *graph, int last, cvd_group *out) = {
    conv_then_max_pool,   conv_then_activation, depthwise_then_pointwise, pointwise_then_depthwise,
    inverted_bottleneck,  gate_then_conv,       activation_then_addition, squeeze_and_excite,
    normalise_then_scale, projection_then_conv, concat_then_pointwise,    pointwise_pair,
    projected_pair,       conv_then_pair,       conv_then_projected_pair, conv_then_encoding,
};

_Static_assert(CVD_COUNT(patterns) <= CVD_MAX_GROUPS_PER_LAYER, "every pattern may match at once");

int cvd_groups_ending_at(const cvd_graph *graph, int layer, cvd_group out[CVD_MAX_GROUPS_PER_LAYER])
{
    int count = 0;
    for (size_t i = 0; i < CVD_COUNT(patterns); i++)
        if (patterns[i](graph, layer, &out[count]) &&
            layer - out[count].layers[0] < CVD_MAX_GROUP_SPAN)
            count++;
    return count;
}

void cvd_layers_name(const cvd_graph *graph, const int *layers, int count, cvd_text *out)
{
    for (int i = 0; i < count; i++)
        cvd_text_printf(out, "%s%s", i ? "+" : "", graph->layers[layers[i]].name);
}

cvd_status cvd_groups_list(const cvd_graph *graph, cvd_group **out, int *count, cvd_error *err)
{
    const size_t most = (size_t)graph->layer_count * (1 + CVD_MAX_GROUPS_PER_LAYER);
    cvd_group *groups = calloc(most + 1, sizeof *groups);
    if (!groups)
        return cvd_fail(err, CVD_ENOMEM, "list steps: out of host memory");
    *count = graph->layer_count;
    for (int layer = 0; layer < graph->layer_count; layer++) {
        groups[layer] = (cvd_group){.layers = {layer}, .layer_count = 1};
        *count += cvd_groups_ending_at(graph, layer, &groups[*count]);
    }
    *out = groups;
    return CVD_OK;
}
