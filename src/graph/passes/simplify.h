/* simplify.h: rewrites what exporters spell out in many layers. It runs after any quantising, so
 * scales files and layer lists keep naming the layers that the model's file gave. */
#pragma once

#include "graph/graph.h"

/* Indices may change. After a failure the graph can only be destroyed. */
cvd_status cvd_graph_simplify(cvd_graph *graph, cvd_error *err);

/* Its two parts. They leave unused layers, and stale counts of readers. */
cvd_status cvd_pass_join_norms(cvd_graph *graph, cvd_error *err);
cvd_status cvd_pass_pick_shuffled_channels(cvd_graph *graph, cvd_error *err);

static inline bool cvd_tensor_has_network_type(const cvd_graph *graph, int tensor)
{
    return graph->tensors[tensor].storage == CVD_STORED_FLOAT &&
           !cvd_is_quantised(graph->tensors[tensor].quantisation);
}
