/* network.h: a graph's plans on one device, with their weights and their place in a handle's
 * memory. All of that device's workers share it. */
#pragma once

#include "engine/reserve.h"
#include "engine/row.h"
#include "planner/buckets.h"

typedef struct {
    cvd_device *device;
    cvd_weight_pool *weights;
    /* For a model's further shapes: the first shape's pool, and by layer whether its weights are
     * that shape's. Both are set by the owner, and otherwise NULL. */
    cvd_weight_pool *lent_weights;
    const bool *borrows;
    cvd_plan_set plans;
    cvd_row_layout layout;
    /* A handle's device memory holds the arena, the workspace and the incoming rows, in order. */
    size_t workspace_offset, staging_offset;
    cvd_needs needs; /* all but the staging for requests */
} cvd_network;

/* It leaves the device alone. The graph and the plans must outlive the network, and the last plan
 * must be the largest if it is to be warmed. On failure *out is zeroed. */
cvd_status cvd_network_make(cvd_network *out, cvd_device *device, const cvd_graph *graph,
                            cvd_precision precision, const cvd_plan *plans, int count,
                            cvd_error *err);
void cvd_network_free(cvd_network *network); /* accepts a zeroed one */

/* Before it is bound: has every output written as FP32, whatever its type. */
cvd_status cvd_network_output_floats(cvd_network *network, cvd_error *err);

/* The pool that holds a step's packed weights. */
cvd_weight_pool *cvd_network_weights_for(const cvd_network *network, const cvd_choice *choice);
