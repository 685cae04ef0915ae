/* placement.h: which tensors lie side by side in the channels of one buffer, so that the concats
 * and slices between them have nothing to copy. planner/placement.h decides that. */
#pragma once

#include "graph/graph.h"

typedef struct {
    int buffer;        /* names it by one of its tensors */
    int first_channel; /* of the tensor, among the buffer's */
    int channels;      /* of the whole buffer */
    bool shared;       /* the buffer has other tensors */
    /* The inputs at either end of the tensor's producer that already lie where it would put them.
     */
    int leading_inputs, trailing_inputs;
} cvd_home;

/* A buffer's channel only ever holds one value, whichever tensors show it. */
typedef struct cvd_placement {
    cvd_graph apart;  /* the same graph with a buffer for each tensor; it owns nothing */
    cvd_home homes[]; /* by tensor */
} cvd_placement;

static inline cvd_home cvd_tensor_home(const cvd_graph *graph, int tensor)
{
    const int channels = (int)graph->tensors[tensor].shape.dims[1];
    return graph->placement ? graph->placement->homes[tensor]
                            : (cvd_home){.buffer = tensor, .channels = channels};
}

/* Whether the layer's output is in place as soon as its inputs are, so that it needs no step. */
static inline bool cvd_layer_is_view(const cvd_graph *graph, int layer)
{
    const cvd_layer *own = &graph->layers[layer];
    return graph->placement && own->input_count > 0 &&
           graph->placement->homes[own->outputs[0]].leading_inputs == own->input_count;
}

static inline const cvd_graph *cvd_graph_apart(const cvd_graph *graph)
{
    return graph->placement ? &graph->placement->apart : graph;
}
