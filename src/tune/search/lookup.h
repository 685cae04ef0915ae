/* lookup.h: the first part of a tuning job: finds what is already known about each bucket, and
 * waits for a cache that is locked, since that looks just like an empty one. */
#pragma once

#include "tune/search/plan_builder.h"

typedef struct {
    cvd_plan_key key;          /* of any bucket, once its batch is set */
    cvd_cache_trouble trouble; /* the worst that was met */
    const char *path;          /* of the cache that had it */
    bool in_doubt;             /* a cache is locked, or cannot be read and earlier could */
} cvd_lookup;

/* For each bucket, fills in either its plan or its builder. The caller has zeroed both arrays,
 * and frees what they hold, after a failure too. */
cvd_status cvd_lookup_run(cvd_lookup *out, cvd_tuner *tuner, const cvd_tuning_job *job,
                          cvd_plan *plans, cvd_plan_builder *builders, cvd_error *err);

/* The error of a job that cannot do without the cache that is in doubt. */
cvd_status cvd_lookup_refuse(const cvd_lookup *lookup, cvd_error *err);
