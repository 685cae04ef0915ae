/* memory_plan.h: plans, and where each of their tensors lives. Read-only once made. */
#pragma once

#include "planner/plan.h"

typedef struct {
    const cvd_plan *plan;
    /* By tensor, where its buffer lies in the arena; meaningless for those inside a step. A port
     * starts there, and another tensor its view's start_bytes later. */
    size_t *offsets;
    int *depths; /* by step: see cvd_binding */
} cvd_memory_plan;

/* The plans that a handle runs, one at a time and in the same memory. Within a plan the graph's
 * inputs are never overwritten, so a replay gives the same result, and outputs last to the end. */
typedef struct {
    const cvd_graph *graph;
    cvd_precision precision;
    cvd_memory_plan *plans;
    int count;
    int largest_batch;
    size_t arena_bytes, workspace_bytes; /* enough for any of them */
} cvd_plan_set;

/* The graph and the plans must outlive the set. On failure *out is zeroed. */
cvd_status cvd_plan_set_make(cvd_plan_set *out, const cvd_graph *graph, cvd_precision precision,
                             const cvd_plan *plans, int count, cvd_error *err);
void cvd_plan_set_free(cvd_plan_set *set); /* accepts a zeroed one */
