/* tuner.h: decides how a graph runs on a device: which steps cover it, and each step's candidate.
 * One thread uses a tuner; only cvd_tuner_counts and snapshot.h are for others. */
#pragma once

#include "backend/device.h"
#include "planner/plan.h"

#include <stdatomic.h>

typedef struct cvd_tuner cvd_tuner;

typedef enum {
    CVD_TUNING_RACE,      /* a miss is raced and stored */
    CVD_TUNING_HEURISTIC, /* a miss takes the cost model's first pick, and nothing is stored */
    CVD_TUNING_FROZEN     /* a miss is an error, CVD_ENOENT */
} cvd_tuning_mode;

typedef struct {
    const char *const *cache_paths; /* the last is written, the others only read */
    size_t cache_count;
    /* The command, NULL-terminated, of a process that opens the same device and calls
     * cvd_racer_serve. */
    const char *const *racer_argv;
    const atomic_bool *cancel; /* optional; once set, tuning soon ends with CVD_ECANCELED */
    bool renews;  /* provisional results and plans are misses, as they are for `convd tune` */
    int sm_limit; /* that the device was opened with; the cache records it for `cache check` */
} cvd_tuner_options;

/* Trouble with a cache is a warning, never an error. The device and what options points to must
 * outlive the tuner. */
cvd_status cvd_tuner_open(cvd_tuner **out, cvd_device *device, const cvd_tuner_options *options,
                          cvd_error *err);
void cvd_tuner_close(cvd_tuner *tuner); /* accepts NULL */

/* The body of the racing process: answers the tuner on its standard input and output until that
 * closes. */
cvd_status cvd_racer_serve(cvd_device *device, cvd_error *err);

typedef struct {
    const char *name; /* for progress lines; no part of any key */
    const cvd_graph *graph;
    cvd_precision precision;
    cvd_tuning_mode mode;
    /* It replaces a plan that is being served, so it fails rather than guess at what a cache that
     * cannot be read just now may hold. */
    bool reloading;
    size_t workspace_limit_bytes;
    const int *batches;
    int batch_count;
} cvd_tuning_job;

/* Fills out[0 .. batch_count), which the caller then owns. No racing process outlives the call. */
cvd_status cvd_tuner_plan(cvd_tuner *tuner, const cvd_tuning_job *job, cvd_plan *out,
                          cvd_error *err);

typedef struct {
    uint64_t races;             /* distinct problems raced */
    uint64_t cache_hits;        /* distinct problems that a stored plan or result answered */
    uint64_t provisional_plans; /* of those that it gave out */
    bool all_stored;            /* no result, plan or device record failed to reach the cache */
} cvd_tuning_counts;

cvd_tuning_counts cvd_tuner_counts(const cvd_tuner *tuner);
