/* quantise.h: turns a graph that rounds in floating point into one that stores 8-bit codes. */
#pragma once

#include "graph/graph.h"

/* The graph comes from cvd_graph_simulate or from a quantised model, and computes the same after.
 *
 * A convolution runs in 8 bits if a quantising layer of this type gives its input and its weights
 * are codes. It then has weight scales and a coded input; any other has its reason for fp16.
 * Codes are read and written by those, and by additions, max pools and identities. An activation
 * of such a convolution may write them too. An identity converts for all other layers, and for the
 * network's inputs and outputs.
 *
 * It fails if no convolution runs in 8 bits. Indices change. After a failure the graph can only be
 * destroyed. */
cvd_status cvd_graph_quantise(cvd_graph *graph, cvd_quant_type type, cvd_error *err);

/* Whether any of its layers quantises. */
bool cvd_graph_has_quantisers(const cvd_graph *graph);
