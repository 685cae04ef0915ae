/* fusion.h: how an algorithm offers to run several layers as one step.
 *
 * A pattern looks back from a layer, collects a group with the helpers below, and offers it. It
 * goes by structure alone. Sizes and precisions are left to the algorithm's refusal. */
#pragma once

#include "backend/step.h"

enum { CVD_MAX_GROUP_SPAN = 64 };

/* Other layers may read its results only after its last layer, in whose turn the step runs. */
typedef struct {
    int layers[CVD_MAX_NODES]; /* ascending, and less than CVD_MAX_GROUP_SPAN apart */
    int layer_count;
} cvd_group;

/* Whoever collects offers starts its own struct with this. */
typedef struct cvd_offers {
    void (*receive)(struct cvd_offers *self, const cvd_group *group);
} cvd_offers;

/* Calls cvd_offer for any number of groups that end at layer `last`. */
typedef void cvd_pattern(const cvd_graph *graph, int last, cvd_offers *out);

/* Passes over a group of one layer, and one that spans too many. */
void cvd_offer(cvd_offers *out, const cvd_group *group);

/* Adds the layer to the group and returns it. NULL for CVD_NO_LAYER, for another operation, or if
 * the group is full. */
const cvd_layer *cvd_group_add(cvd_group *group, const cvd_graph *graph, int layer, cvd_op op);

/* Likewise for the layer behind a tensor, which must have no reader but the one in the group. */
static inline const cvd_layer *cvd_group_add_producer(cvd_group *group, const cvd_graph *graph,
                                                      int tensor, cvd_op op)
{
    return cvd_group_add(group, graph, cvd_private_producer(graph, tensor), op);
}

/* Likewise for a convolution that is this layer, or whose only reader is this activation layer.
 * It adds both, and returns the convolution. After NULL the group is of no use. */
const cvd_layer *cvd_group_add_conv(cvd_group *group, const cvd_graph *graph, int layer);

/* Whether the pattern offers the whole step. A refusal starts with this, and can then rely on the
 * nodes' operations and on which reads which. */
bool cvd_step_matches(const cvd_step *step, cvd_pattern *pattern);

/* Patterns that both backends have: a convolution and its activation, and a depthwise convolution
 * with a 1x1 before it, after it or both. */
cvd_pattern cvd_offer_conv_activation, cvd_offer_conv3d_activation, cvd_offer_separable;

static inline bool cvd_layer_is_1x1(const cvd_layer *conv)
{
    return conv->operation.conv.window.size[0] == 1 && conv->operation.conv.window.size[1] == 1;
}
