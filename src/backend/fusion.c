#include "backend/fusion.h"

#include "graph/activation.h"

#include <string.h>

void cvd_offer(cvd_offers *out, const cvd_group *group)
{
    const int count = group->layer_count;
    if (count > 1 && group->layers[count - 1] - group->layers[0] < CVD_MAX_GROUP_SPAN)
        out->receive(out, group);
}

const cvd_layer *cvd_group_add(cvd_group *group, const cvd_graph *graph, int layer, cvd_op op)
{
    if (layer == CVD_NO_LAYER || graph->layers[layer].operation.op != op ||
        group->layer_count == CVD_MAX_NODES)
        return NULL;
    int place = group->layer_count++;
    for (; place > 0 && group->layers[place - 1] > layer; place--)
        group->layers[place] = group->layers[place - 1];
    group->layers[place] = layer;
    return &graph->layers[layer];
}

const cvd_layer *cvd_group_add_conv(cvd_group *group, const cvd_graph *graph, int layer)
{
    if (layer != CVD_NO_LAYER && cvd_operation_is_activation(&graph->layers[layer].operation) &&
        cvd_group_add(group, graph, layer, CVD_OP_MAP))
        layer = cvd_private_producer(graph, graph->layers[layer].inputs[0]);
    return cvd_group_add(group, graph, layer, CVD_OP_CONV);
}

typedef struct {
    cvd_offers offers;
    int node_count;
    bool found;
} whole_step;

static void note_if_whole(cvd_offers *offers, const cvd_group *group)
{
    whole_step *search = (whole_step *)offers;
    search->found |= group->layer_count == search->node_count;
}

/* The step is shown to the pattern as a graph of its own, with a tensor for each value. */
bool cvd_step_matches(const cvd_step *step, cvd_pattern *pattern)
{
    cvd_tensor tensors[CVD_MAX_VALUES];
    for (int v = 0; v < step->value_count; v++)
        tensors[v] = (cvd_tensor){.producer = CVD_NO_LAYER,
                                  .readers = cvd_step_reads(step, v) +
                                             (step->values[v].role != CVD_VALUE_INNER)};
    cvd_layer layers[CVD_MAX_NODES];
    for (int i = 0; i < step->node_count; i++) {
        const cvd_node *node = &step->nodes[i];
        layers[i] = (cvd_layer){.operation = node->operation,
                                .input_count = node->input_count,
                                .output_count = cvd_node_output_count(node)};
        memcpy(layers[i].inputs, node->inputs, sizeof node->inputs);
        memcpy(layers[i].outputs, node->outputs, sizeof node->outputs);
        for (int j = 0; j < layers[i].output_count; j++)
            tensors[node->outputs[j]].producer = i;
    }
    /* Every kernel applies a final ReLU, so that is no part of a pattern. */
    layers[step->node_count - 1].operation.activation = CVD_ACTIVATION_NONE;

    whole_step search = {{note_if_whole}, step->node_count, false};
    pattern(&(cvd_graph){.tensors = tensors, .layers = layers}, step->node_count - 1,
            &search.offers);
    return search.found;
}

void cvd_offer_conv_activation(const cvd_graph *graph, int last, cvd_offers *out)
{
    cvd_group group = {0};
    if (cvd_group_add_conv(&group, graph, last))
        cvd_offer(out, &group);
}

void cvd_offer_conv3d_activation(const cvd_graph *graph, int last, cvd_offers *out)
{
    cvd_group group = {0};
    const cvd_layer *map = cvd_group_add(&group, graph, last, CVD_OP_MAP);
    if (map && cvd_operation_is_activation(&map->operation) &&
        cvd_group_add_producer(&group, graph, map->inputs[0], CVD_OP_CONV3D))
        cvd_offer(out, &group);
}

static bool is_depthwise(const cvd_layer *conv)
{
    return conv->operation.conv.groups > 1 &&
           conv->operation.conv.groups == conv->operation.conv.filters;
}

void cvd_offer_separable(const cvd_graph *graph, int last, cvd_offers *out)
{
    cvd_group group = {0};
    const cvd_layer *third = cvd_group_add_conv(&group, graph, last), *second, *first;
    if (!third || !(second = cvd_group_add_conv(&group, graph,
                                                cvd_private_producer(graph, third->inputs[0]))))
        return;
    const bool projects = is_depthwise(second) && cvd_layer_is_1x1(third);
    if (projects || (cvd_layer_is_1x1(second) && is_depthwise(third)))
        cvd_offer(out, &group);
    first = cvd_group_add_conv(&group, graph, cvd_private_producer(graph, second->inputs[0]));
    if (projects && first && cvd_layer_is_1x1(first))
        cvd_offer(out, &group);
}
