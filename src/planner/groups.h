/* groups.h: the groups of layers that could each be one step, as a backend's algorithms offer. */
#pragma once

#include "backend/device.h"

/* Starts zeroed. The caller frees the items, after a failure too. */
typedef struct {
    cvd_group *items;
    int count, capacity;
} cvd_group_list;

/* Appends the fused groups that end at this layer, each once. */
cvd_status cvd_groups_ending_at(cvd_group_list *list, const cvd_backend *backend,
                                const cvd_graph *graph, int layer, cvd_error *err);

/* First comes each layer alone, in order, and then the fused groups. A layer that is only a view
 * (graph/placement.h) is in no group. */
cvd_status cvd_groups_list(cvd_group_list *out, const cvd_backend *backend, const cvd_graph *graph,
                           cvd_error *err);

bool cvd_group_holds(const cvd_group *group, int layer);

/* Appends what a step of these layers is called: their names, joined by "+". */
void cvd_layers_name(const cvd_graph *graph, const int *layers, int count, cvd_text *out);
