/* store.h: results and locked plans in a list of caches. Where several hold the same thing, the
 * later one counts. Trouble with a cache makes it look empty. */
#pragma once

#include "tune/cache/cache.h"
#include "tune/cache/overrides.h"

typedef struct {
    const cvd_device *device;
    cvd_cache **caches; /* the last is written */
    size_t cache_count;
    bool renews; /* provisional results and plans count as absent */
    cvd_overrides rules;
    atomic_bool lost_writes; /* a result, plan or device record failed to reach the cache */
    cvd_problem *queued;     /* the problems whose results wait for the next commit */
    int64_t next_commit_ns;  /* before then, results are queued */
} cvd_store;

/* Runs a transaction on the last cache, and sets lost_writes if it fails. True if it was
 * committed. */
bool cvd_store_write(cvd_store *store, cvd_transaction *body, void *context);

/* Reads the pins and bans. A cache that is missing or empty keeps those that it had in `earlier`,
 * since losing a file does not undo a ban. */
cvd_status cvd_store_load_rules(cvd_store *store, const cvd_overrides *earlier, cvd_error *err);

/* Records what this version of convd offers on the device, for tune/cache/offline_device.h, unless
 * a cache has that already. */
void cvd_store_record_build(cvd_store *store, int sm_limit);

/* Lists the problem's candidates, and gives those without an outcome the stored one. */
cvd_status cvd_store_load_results(const cvd_store *store, cvd_problem *problem, cvd_error *err);

/* Commits the unsaved results, or queues them if the disk is too slow for a commit per problem.
 * A candidate's failure is always committed at once. */
void cvd_store_save_results(cvd_store *store, cvd_problem *problem);

/* Commits the queued results, as every job must before it ends. */
void cvd_store_flush(cvd_store *store);

/* The earliest locked plan that is still usable, a firm one if there is any. If true, the caller
 * owns *out. */
bool cvd_store_load_plan(const cvd_store *store, const cvd_plan_key *key, cvd_plan *out);

/* Stores the plan, unless another process has locked a plan first: then that replaces it.
 * False if the cache holds neither. */
bool cvd_store_lock_plan(cvd_store *store, const cvd_plan_key *key, cvd_plan *plan);
