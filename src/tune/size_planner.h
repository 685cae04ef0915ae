/* size_planner.h: plans for sizes that were not tuned, from the nearest plans that were and the
 * cost model. It reads no cache and no clock, so a plan depends on the tuned plans and the size
 * alone. Several threads may plan at once. */
#pragma once

#include "tune/tuner.h"

typedef struct cvd_size_planner cvd_size_planner;

/* It copies the tuner's present pins and bans, and keeps only its device. */
cvd_status cvd_size_planner_create(cvd_size_planner **out, const cvd_tuner *tuner, cvd_error *err);
void cvd_size_planner_destroy(cvd_size_planner *planner); /* accepts NULL */

/* Offers a plan to follow, before any planning. It must outlive the planner. A plan that came from
 * the cost model has nothing to teach, and is passed over. */
cvd_status cvd_size_planner_learn(cvd_size_planner *planner, const cvd_tuning_job *job,
                                  const cvd_plan *plan, cvd_error *err);

/* Plans one batch size, whatever the job's mode and batches. On success the caller owns *out, whose
 * source is "nearest" or "heuristic". */
cvd_status cvd_size_planner_plan(const cvd_size_planner *planner, const cvd_tuning_job *job,
                                 int batch, cvd_plan *out, cvd_error *err);
