/* layer_traits.h: what one layer does to its numbers, given its shapes and its constants. */
#pragma once

#include "graph/graph.h"

typedef struct {
    cvd_effect effect;
    unsigned coordinate_inputs, mask_inputs;
    bool is_long;        /* each result has many terms */
    bool is_dense;       /* it makes features with weights of its own */
    bool shrinks;        /* it scales by a small constant, as the second half of a mean does */
    bool large_constant; /* one is finite, but not in fp16 */
    bool grid_constant;  /* they differ from place to place, as anchors do */
} cvd_layer_traits;

cvd_layer_traits cvd_layer_traits_of(const cvd_graph *graph, const cvd_layer *layer);
