/* model_counters.h: the counts and times of one model's requests, by version. The present version
 * and the one before it are kept; counts for an older one are dropped. Safe to use from any
 * thread. */
#pragma once

#include "base/error.h"
#include "server/core/outcome.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct cvd_counters cvd_counters;

typedef enum {
    CVD_STAGE_RECEIVE,
    CVD_STAGE_DECODE,
    CVD_STAGE_QUEUE,
    CVD_STAGE_COMPUTE,
    CVD_STAGE_SEND,
    CVD_STAGE_COUNT
} cvd_stage;

typedef enum {
    CVD_NON_FINITE_REPLY,
    CVD_RELOAD_DONE,
    CVD_RELOAD_FAILED,
    CVD_LOAD_DONE, /* on demand, as are the next two */
    CVD_LOAD_FAILED,
    CVD_LOAD_NS,
    CVD_EVICTED,
    CVD_EVICTED_ROWS, /* that evicted instances had run */
    CVD_EVICTED_BATCHES,
    CVD_EVENT_COUNT
} cvd_event;

enum { CVD_BOUND_COUNT = 17, CVD_QUANTILE_COUNT = 3 };

extern const int64_t cvd_latency_bounds_ns[CVD_BOUND_COUNT];
extern const double cvd_quantile_fractions[CVD_QUANTILE_COUNT];

typedef struct {
    uint64_t counts[CVD_BOUND_COUNT + 1]; /* not cumulative; the last is past every bound */
    uint64_t count;
    double sum_s;
} cvd_latency_histogram;

typedef struct {
    int64_t version;
    uint64_t outcomes[CVD_OUTCOME_COUNT], events[CVD_EVENT_COUNT];
    cvd_latency_histogram duration, stages[CVD_STAGE_COUNT];
    double quantiles_s[CVD_QUANTILE_COUNT];
    int64_t last_ns; /* when the last was timed; 0 if none was */
} cvd_counters_snapshot;

static inline uint64_t cvd_counters_unanswered(const cvd_counters_snapshot *snapshot)
{
    uint64_t count = 0;
    for (cvd_outcome outcome = CVD_ANSWERED + 1; outcome < CVD_OUTCOME_COUNT; outcome++)
        count += snapshot->outcomes[outcome];
    return count;
}

cvd_status cvd_counters_create(cvd_counters **out, int64_t version, cvd_error *err);
void cvd_counters_destroy(cvd_counters *counters); /* accepts NULL */

/* Makes a version the present one. If it is one of the two that are kept, its counts go on. */
void cvd_counters_move_to(cvd_counters *counters, int64_t version);
/* Forgets the recent durations, which take nearly all of the memory. */
void cvd_counters_shrink(cvd_counters *counters);

void cvd_counters_count(cvd_counters *counters, int64_t version, cvd_outcome outcome);
/* Both give the number of such events so far. */
uint64_t cvd_counters_add(cvd_counters *counters, int64_t version, cvd_event event, uint64_t count);
static inline uint64_t cvd_counters_note(cvd_counters *counters, int64_t version, cvd_event event)
{
    return cvd_counters_add(counters, version, event, 1);
}
void cvd_counters_time(cvd_counters *counters, int64_t version, int64_t now_ns, int64_t duration_ns,
                       const int64_t stages_ns[CVD_STAGE_COUNT]);

void cvd_counters_read(cvd_counters *counters, int64_t now_ns,
                       cvd_counters_snapshot *out); /* the present one */
/* Reads both at one moment. False if there was no earlier version. */
bool cvd_counters_read_both(cvd_counters *counters, int64_t now_ns, cvd_counters_snapshot *present,
                            cvd_counters_snapshot *earlier);
