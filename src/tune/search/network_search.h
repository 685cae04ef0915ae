/* network_search.h: the last stage of a race, inside the whole network. Launches overlap and share
 * the device's caches there, so the fastest candidate alone is often not the best in its place. */
#pragma once

#include "tune/process/client.h"
#include "tune/search/plan_builder.h"

/* Whether the plan has several steps, and runs quickly enough to be timed many times. */
bool cvd_network_search_suits(const cvd_plan *plan);

/* Swaps in the covers and then the rivals that make the network faster, and sets the plan's
 * times and hash. The problems' results must be loaded. If the racing process fails, that costs a
 * warning, and the plan keeps what was gained so far. Starts the racer if need be, and leaves
 * it running. */
cvd_status cvd_network_search_run(const cvd_plan_builder *builder, cvd_racer_client *racer,
                                  cvd_plan *plan, cvd_error *err);
