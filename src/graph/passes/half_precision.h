/* half_precision.h: keeps in fp32 the tensors for which fp16 or bf16 lacks the range or the digits.
 */
#pragma once

#include "graph/graph.h"

/* For a graph that will run in a half type, after any quantising. It marks those tensors
 * CVD_STORED_FP32, and adds a conversion wherever an operator cannot mix types. A graph with no
 * such tensor is left as it is. Otherwise indices change, and after a failure the graph can only be
 * destroyed. */
cvd_status cvd_graph_protect_half_precision(cvd_graph *graph, cvd_error *err);
