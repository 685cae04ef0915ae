/* simulate.h: makes a graph round in floating point as it would in 8 bits. */
#pragma once

#include "graph/quantisation/scales.h"

/* Rounds the weights, input and residual of the chosen convolutions and shifts their biases, in
 * place. `chosen` has a flag for each layer; NULL stands for all that can run in the type and that
 * the scales do not keep in fp16. eligibility.h says which other readers see a tensor rounded. The
 * layers get their weight scales, or the scales' reasons for fp16.
 *
 * Indices change, so the scales no longer suit the graph. After a failure it can only be destroyed.
 */
cvd_status cvd_graph_simulate(cvd_graph *graph, const cvd_scales *scales, cvd_quant_type type,
                              const bool *chosen, cvd_error *err);
