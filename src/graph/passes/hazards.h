/* hazards.h: finds the tensors that half precision would spoil, from a graph's structure alone. */
#pragma once

#include "graph/graph.h"

typedef struct {
    const char *reason; /* why it needs fp32, as a constant sentence; NULL if it does not */
} cvd_tensor_verdict;

typedef struct {
    unsigned wide_inputs; /* a bit for each input that it must not read in half precision */
    unsigned own_type;    /* a bit for each input whose type has no bearing on the others' */
    bool mixes_types;     /* it takes its other inputs in whichever type they have */
} cvd_layer_verdict;

/* Fills a verdict for each tensor and each layer, in linear time. */
cvd_status cvd_find_hazards(const cvd_graph *graph, cvd_tensor_verdict *tensors,
                            cvd_layer_verdict *layers, cvd_error *err);

static inline bool cvd_tensor_is_plain_float(const cvd_tensor *tensor)
{
    return tensor->storage != CVD_STORED_INT64 && !cvd_is_quantised(tensor->quantisation);
}
