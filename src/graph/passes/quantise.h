/* quantise.h: turns a graph that rounds in floating point into one that stores 8-bit tensors. */
#pragma once

#include "graph/graph.h"

/* The graph comes from cvd_graph_simulate or from a quantised model. Its results do not change.
 *
 * A convolution runs in 8 bits if its input comes from a quantiser of this type and its weights are
 * quantised values. It then gets weight scales, and any other gets its reason to stay in fp16.
 * Those convolutions, additions, max pools and identities can read and write quantised tensors, and
 * such a convolution's activation can write one. For all other layers, and for the network's inputs
 * and outputs, an identity converts.
 *
 * It fails if no convolution runs in 8 bits. Indices change. After a failure the graph can only be
 * destroyed. */
cvd_status cvd_graph_quantise(cvd_graph *graph, cvd_quant_type type, cvd_error *err);

/* Whether any of its layers quantises. */
bool cvd_graph_has_quantisers(const cvd_graph *graph);
