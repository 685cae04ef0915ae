/* buckets.h: the batch sizes that have a plan. */
#pragma once

#include "planner/memory_plan.h"

enum { CVD_MAX_BATCH = 4096, CVD_MAX_BUCKETS = 13 };

/* Writes 1, 2, 4, ... and max_batch itself, and returns how many that is. A graph that is not
 * batched has the one bucket 1. */
int cvd_bucket_sizes(const cvd_graph *graph, int max_batch, int out[CVD_MAX_BUCKETS]);
