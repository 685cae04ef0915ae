/* stored_plan.h: a plan as a cache keeps it: its key, and the checks made when it is restored. */
#pragma once

#include "planner/cover.h"
#include "tune/search/problem_table.h"

typedef struct cvd_overrides cvd_overrides;

/* What a plan is for. With the job's precision and workspace limit, this is its key. */
typedef struct {
    const cvd_tuning_job *job;
    const cvd_device *device;
    cvd_problem_table *problems;
    const cvd_overrides *rules;
    char graph[17];   /* the hash of its structure and shapes, in hexadecimal */
    char inputs[256]; /* the shapes again, for people; cut short if there are many */
    int batch;
} cvd_plan_key;

/* Fills graph and inputs from the job. */
cvd_status cvd_plan_key_describe(cvd_plan_key *key, cvd_error *err);

/* The choice for a group, without its candidate. */
cvd_choice cvd_plan_choice(const cvd_tuning_job *job, int batch, const cvd_group *group);

/* Sets the plan's hash from its choices. */
cvd_status cvd_plan_seal(cvd_plan *plan, cvd_error *err);

typedef struct {
    cvd_group group; /* as it was read: not yet checked */
    cvd_candidate_name name;
    double seconds;
} cvd_stored_step;

/* True, and the caller owns *out, if the steps run every layer once in a possible order, the device
 * still offers each candidate under the limit, and the problems are those behind `hash`. */
bool cvd_plan_restore(const cvd_plan_key *key, const cvd_stored_step *steps, int count,
                      uint64_t hash, cvd_plan *out);
