/* network_timing.h: a whole network on made-up weights and inputs, inside the racing process. It is
 * only timed: its outputs mean nothing. One thread uses it. */
#pragma once

#include "tune/process/protocol.h"

typedef struct cvd_network_timing cvd_network_timing;

/* All networks given to it must come from one graph, since it keeps their packed weights. */
cvd_status cvd_network_timing_create(cvd_network_timing **out, cvd_device *device, cvd_error *err);
void cvd_network_timing_destroy(cvd_network_timing *timer); /* accepts NULL */

/* Replays the network once to warm the caches, and then for about budget_s. */
cvd_status cvd_network_timing_time(cvd_network_timing *timer, const cvd_network_layout *layout,
                                   const cvd_placed_step *steps, double budget_s, cvd_timing *out,
                                   cvd_error *err);
