/* plan.h: how a graph runs at one batch size: which steps cover it, and each step's candidate. */
#pragma once

#include "backend/algorithm.h"

/* One step of a plan. A cvd_step is ten times as large, so cvd_choice_step makes it on demand. */
typedef struct {
    const cvd_graph *graph;
    int batch;
    cvd_precision precision;
    int layer_count, layers[CVD_MAX_NODES]; /* the graph's layer behind each node */
    int tensors[CVD_MAX_VALUES];            /* the graph's tensor behind each value */
    cvd_candidate candidate;
    double seconds; /* as raced; 0 if it was not */
} cvd_choice;

cvd_step cvd_choice_step(const cvd_choice *choice);

/* The locked choices for one bucket, in running order. They borrow the graph. */
typedef struct {
    int batch, choice_count;
    cvd_choice *choices;
    uint64_t hash;      /* of the problems and their candidates: equal hashes give equal bits */
    const char *source; /* "race", "cache" or "heuristic" */
    /* The whole network's time, and what it was with the candidates that are fastest alone. Both
     * are 0 if it was not timed. */
    double seconds, first_seconds;
    bool provisional; /* it rests on timings from a busy device */
    bool locked;      /* it came out of a cache as a whole */
} cvd_plan;

void cvd_plan_free(cvd_plan *plan); /* accepts a zeroed one */
