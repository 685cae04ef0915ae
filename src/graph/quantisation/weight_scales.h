/* weight_scales.h: finds the scales again in weights that were dequantised. That also works after a
 * batch norm has been folded into them, and in a layer list that `convd convert` wrote. */
#pragma once

#include "graph/quantisation/quantisation.h"

/* A scale of which each of the filter's weights is a code of this type; 0 if there is none. */
float cvd_find_weight_scale(const float *weights, size_t count, cvd_dtype type);
