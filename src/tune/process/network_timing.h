/* network_timing.h: a whole network on made-up weights and inputs, inside the racing process. It is
 * only timed: its outputs mean nothing. One thread uses it. */
#pragma once

#include "tune/process/protocol.h"

/* The owner sets the device and zeroes the rest. All networks given to it must come from one graph,
 * since it keeps their packed weights. */
typedef struct {
    cvd_device *device;
    cvd_stream *stream;
    cvd_weight_pool *weights;
    struct cvd_layer_weights **layers;
    int layer_count;
    void *d_arena, *d_workspace;
    size_t arena_bytes, workspace_bytes;
    size_t input_bytes; /* of the arena's start that hold random numbers */
} cvd_network_timing;

void cvd_network_timing_free(cvd_network_timing *timer);

/* Replays the network once to warm the caches, and then for about budget_s. */
cvd_status cvd_network_timing_time(cvd_network_timing *timer, const cvd_network_layout *layout,
                                   const cvd_placed_step *steps, double budget_s, cvd_timing *out,
                                   cvd_error *err);
