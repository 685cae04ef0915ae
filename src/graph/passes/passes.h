/* passes.h: the rewrites behind cvd_graph_optimise. Each takes time linear in the graph's size.
 * A pass removes a layer by releasing it, and leaves the gap for cvd_pass_remove_dead to close. */
#pragma once

#include "graph/graph.h"

/* Drops released layers, layers that no output depends on, and their tensors; renumbers the rest.
 */
cvd_status cvd_pass_remove_dead(cvd_graph *graph, cvd_error *err);

/* Turns linear layers into convolutions, and reads round flattens wherever that is possible. */
void cvd_pass_lower(cvd_graph *graph);

/* Merges scales, sums and activations into the layer that feeds them. */
cvd_status cvd_pass_fuse(cvd_graph *graph, cvd_error *err);
