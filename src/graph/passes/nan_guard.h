/* nan_guard.h: finds Where(IsNaN(p), 0, p), which exporters put after an attention's softmax. */
#pragma once

#include "graph/graph.h"

/* If the tensor is a softmax's output with NaN replaced by 0, laid out alike, and nothing else
 * reads that output or what lies between, this gives the softmax's tensor. Otherwise it gives -1.
 */
int cvd_guarded_softmax(const cvd_graph *graph, int tensor);
