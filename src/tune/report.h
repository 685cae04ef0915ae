/* report.h: what the tuner knows about a step, for `convd explain` and `convd bench --layers`.
 * Reporting races nothing and writes nothing: call cvd_tuner_plan first. */
#pragma once

#include "tune/tuner.h"

typedef enum {
    CVD_OUTCOME_OK,         /* checked and timed */
    CVD_OUTCOME_UNCHECKED,  /* timed, and too slow to be worth a check; it cannot win without one */
    CVD_OUTCOME_WRONG,      /* its output failed the check */
    CVD_OUTCOME_CRASHED,    /* it killed the racing process or made the device fail */
    CVD_OUTCOME_TIMED_OUT,  /* it hung */
    CVD_OUTCOME_OVER_LIMIT, /* it needs too much workspace; timed only if a higher limit raced it */
    CVD_OUTCOME_BANNED,     /* an operator keeps it out; timed only if it raced before that */
    CVD_OUTCOME_NOT_RACED
} cvd_race_outcome;

/* "ok", "unchecked", "wrong", "crashed", "timed_out", "over_limit", "banned", "not_raced". */
const char *cvd_outcome_name(cvd_race_outcome outcome);

typedef struct {
    cvd_candidate candidate; /* algorithm->name; config.text, .workspace_bytes and .estimate_s */
    cvd_race_outcome outcome;
    double seconds;   /* median, for one launch; 0 if it was not timed */
    double spread;    /* interquartile range over the median */
    double error;     /* against the reference, as in cvd_verdict; may be NaN if it is wrong */
    char fault[160];  /* why it is excluded; empty otherwise */
    bool finalist;    /* timed again, for longer, which decides a close race */
    bool provisional; /* timed on a busy device */
    bool pinned, banned;
} cvd_entry;

typedef struct {
    const cvd_algorithm *algorithm;
    const char *reason; /* a constant sentence */
} cvd_refusal;

enum { CVD_NO_ENTRY = -1 };

typedef struct {
    cvd_entry *entries; /* those that are OK, best first; the unchecked likewise; the others */
    int entry_count;
    cvd_refusal *refusals;
    int refusal_count;
    /* Indices into entries, or CVD_NO_ENTRY. */
    int winner;    /* the locked choice; for a bare step, what a new plan would lock */
    int fastest;   /* what wins when the step runs alone */
    int baseline;  /* the plain kernel */
    int heuristic; /* the cost model's first pick under the limit */

    /* cvd_tuner_report_choice alone sets these; a time is 0 if it does not apply or is unknown. */
    double parts_seconds; /* for a fused choice: the sum of its layers, each run on its own */
    double rival_seconds; /* otherwise: the fused step that holds this layer, and was not chosen */
    double rival_parts_seconds; /* the sum of that step's layers */
    const cvd_algorithm *rival; /* its best algorithm, or NULL */
} cvd_report;

/* On success the caller owns *out. */
cvd_status cvd_tuner_report(cvd_tuner *tuner, const cvd_step *step, size_t workspace_limit_bytes,
                            cvd_report *out, cvd_error *err);

/* The same for plan->choices[index], where the plan came from this job. */
cvd_status cvd_tuner_report_choice(cvd_tuner *tuner, const cvd_tuning_job *job,
                                   const cvd_plan *plan, int index, cvd_report *out,
                                   cvd_error *err);

void cvd_report_free(cvd_report *report); /* accepts a zeroed one */
