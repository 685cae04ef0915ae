/* snapshot.h: how a running tuner's work looks from another thread: how far its race has come,
 * and what the caches hold about a plan. Unlike a report, these ask nothing of the device or
 * its libraries, so a server may give them out while it serves. */
#pragma once

#include "tune/search/progress.h"
#include "tune/tuner.h"

cvd_race_progress cvd_tuner_progress(cvd_tuner *tuner);

/* One algorithm's best candidate for one choice's problem. A checked time comes before an
 * unchecked one, and any time before a failure. */
typedef struct {
    const cvd_algorithm *algorithm; /* NULL if the caches hold nothing of it */
    char config[sizeof((cvd_config){0}).text];
    const char *outcome; /* as cvd_outcome_name gives it */
    double seconds;      /* 0 if it was not timed */
    int candidates;      /* of this algorithm that raced */
} cvd_step_snapshot;

/* The caller frees *out, which has *per_choice items for each of the plan's choices.
 * CVD_EBUSY while the tuner is at work. */
cvd_status cvd_tuner_snapshot(cvd_tuner *tuner, const cvd_plan *plan, cvd_step_snapshot **out,
                              size_t *per_choice, cvd_error *err);
