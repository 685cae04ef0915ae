/* weights.h: the scales of a dense convolution's filters. */
#pragma once

#include "graph/quantisation/scales.h"

/* No weight saturates: a filter has too few for clipping to gain anything. */
void cvd_fit_weights(cvd_scales *scales, cvd_quant_type type, const cvd_graph *graph, int layer);

/* A convolution and its projection can share one accumulator if input scale times weight scale is
 * the same for both. For each filter, the layer with the smaller product takes the other's. Their
 * inputs must be of one type. */
void cvd_tie_weights(cvd_scales *scales, cvd_quant_type type, const cvd_graph *graph,
                     const int layers[2]);
