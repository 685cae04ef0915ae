/* cover.h: the groups of layers that could each be one step, and the cheapest set of them that
 * runs every layer once. */
#pragma once

#include "backend/step.h"

/* Others read its results only after its last layer, so the step runs in that layer's turn. */
typedef struct {
    int layers[CVD_MAX_NODES]; /* ascending, and less than CVD_MAX_GROUP_SPAN apart */
    int layer_count;
} cvd_group;

enum { CVD_MAX_GROUPS_PER_LAYER = 16, CVD_MAX_GROUP_SPAN = 64 };

/* Appends what a step of these layers is called: their names, joined by "+". */
void cvd_layers_name(const cvd_graph *graph, const int *layers, int count, cvd_text *out);

/* The fused groups that end at this layer; returns how many. */
int cvd_groups_ending_at(const cvd_graph *graph, int layer,
                         cvd_group out[CVD_MAX_GROUPS_PER_LAYER]);

/* Group i is layer i alone, for each layer; the fused groups follow. The caller frees *out. */
cvd_status cvd_groups_list(const cvd_graph *graph, cvd_group **out, int *count, cvd_error *err);

/* groups are laid out as above, and costs[i] is INFINITY for one that cannot run. Fills chosen
 * (room for layer_count) with group indices in running order. A tie goes to unfused layers.
 * *chosen_count is 0 if there is no cover. */
cvd_status cvd_cover_choose(int layer_count, const cvd_group *groups, const double *costs,
                            int group_count, int *chosen, int *chosen_count, cvd_error *err);
