/* problem_table.h: a problem and all that is known about its candidates. Equal steps are one
 * problem. Nothing here is locked: a table and its problems belong to the tuner's thread. */
#pragma once

#include "tune/report.h"

typedef struct {
    /* Here, CVD_OUTCOME_OVER_LIMIT and _BANNED mean that it was kept out of an earlier race. */
    cvd_entry entry;
    bool owed;    /* it must race again, after a transient failure or a new revision */
    bool unsaved; /* changed since it was last stored */
} cvd_tracked_entry;

typedef struct cvd_problem {
    cvd_step step; /* without weights, since it outlives the graph */
    char *key;
    cvd_tracked_entry *results; /* by estimate, cheapest first; NULL until cvd_problem_list */
    int result_count;
    cvd_candidate offered; /* the last one that cvd_problem_offers found */
    bool loaded;           /* the caches have been asked for its results */
    bool due;              /* a miss that the current job has found and not yet raced */
    bool counted;          /* as a race or as a cache hit */
    bool queued;           /* it is among the problems that wait for the store's next commit */
    struct cvd_problem *next_queued;
} cvd_problem;

/* Starts zeroed. */
typedef struct {
    void *root; /* a tsearch tree, by key */
} cvd_problem_table;

void cvd_problem_table_free(cvd_problem_table *problems);

/* Makes every problem read the caches again when it is next needed. */
void cvd_problem_table_expire(cvd_problem_table *problems);

/* Adds the problem if it is new. The table owns it. */
cvd_status cvd_problem_table_find(cvd_problem_table *problems, const cvd_step *step,
                                  cvd_problem **out, cvd_error *err);

/* Fills results with every candidate of the device, none of them raced, unless it has them. */
cvd_status cvd_problem_list(cvd_problem *problem, const cvd_device *device, cvd_error *err);

/* How a cache or a message names a candidate. */
typedef struct {
    char algorithm[64];
    int revision;
    char config[sizeof((cvd_config){0}).text];
} cvd_candidate_name;

cvd_candidate_name cvd_candidate_name_of(const cvd_candidate *candidate);

/* The device's algorithm of that name and revision, or NULL. */
const cvd_algorithm *cvd_named_algorithm(const cvd_device *device, const cvd_candidate_name *name);

/* Whether the device still has this candidate for the problem. It asks one algorithm only. */
bool cvd_problem_offers(cvd_problem *problem, const cvd_device *device,
                        const cvd_candidate_name *name, cvd_candidate *out);

/* Forgets the entry's measurements, and gives it this outcome. */
void cvd_entry_reset(cvd_entry *entry, cvd_race_outcome outcome);

/* The inverse of cvd_outcome_name. False, and CVD_OUTCOME_NOT_RACED, for an unknown word. */
bool cvd_outcome_parse(const char *word, cvd_race_outcome *out);

/* Whether a race has given it an outcome, good or bad. */
bool cvd_outcome_is_settled(cvd_race_outcome outcome);
bool cvd_outcome_is_timed(cvd_race_outcome outcome);    /* checked or not */
bool cvd_outcome_is_kept_out(cvd_race_outcome outcome); /* by a limit or a ban */
bool cvd_outcome_is_failure(cvd_race_outcome outcome);
