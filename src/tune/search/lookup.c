#include "tune/search/lookup.h"

#include "base/awake.h"
#include "base/log.h"
#include "graph/placement.h"
#include "tune/process/client.h"

#include <poll.h>
#include <string.h>

/* A reload has a model to fall back on, so it gives up sooner than a start does. */
enum { START_WAIT_S = 20, RELOAD_WAIT_S = 5, POLL_MS = 100 };

static void note_trouble(cvd_lookup *lookup, const cvd_tuner *tuner)
{
    for (size_t i = 0; i < tuner->store.cache_count; i++) {
        const cvd_cache_trouble trouble = cvd_cache_take_trouble(tuner->store.caches[i]);
        if (trouble > lookup->trouble) {
            lookup->trouble = trouble;
            lookup->path = cvd_cache_path(tuner->store.caches[i]);
        }
    }
    lookup->in_doubt =
        lookup->trouble == CVD_CACHE_LOCKED || lookup->trouble > tuner->usual_trouble;
}

/* The pins and bans that were read earlier stay in force while their cache cannot be read. */
static cvd_status read_rules(cvd_lookup *lookup, cvd_tuner *tuner, cvd_error *err)
{
    cvd_store fresh = tuner->store;
    fresh.rules = (cvd_overrides){0};
    note_trouble(&(cvd_lookup){0}, tuner); /* forgets what earlier reads met */
    lookup->trouble = CVD_CACHE_READABLE;
    const cvd_status status = cvd_store_load_rules(&fresh, &tuner->store.rules, err);
    note_trouble(lookup, tuner);
    if (status != CVD_OK || lookup->trouble > tuner->usual_trouble) {
        cvd_overrides_free(&fresh.rules);
        return status;
    }
    cvd_overrides_free(&tuner->store.rules);
    tuner->store.rules = fresh.rules;
    tuner->usual_trouble = lookup->trouble;
    return CVD_OK;
}

static bool find_plan_for(const cvd_plan_key *key, const cvd_lookup *lookup, const cvd_tuner *tuner,
                          cvd_plan *out)
{
    const bool reloading = key->job->reloading;
    return (reloading && lookup->in_doubt && cvd_memo_recall(&tuner->memos, key, true, out)) ||
           cvd_store_load_plan(&tuner->store, key, out) ||
           (reloading && cvd_memo_recall(&tuner->memos, key, false, out));
}

/* Whether each pin or ban that bears on one key's steps also bears on the other's. */
static bool shares_rules(const cvd_plan_key *key, const cvd_plan_key *other)
{
    cvd_text own = {0}, others = {0};
    cvd_overrides_list_ids(key, &own);
    cvd_overrides_list_ids(other, &others);
    bool shared = !own.failed && !others.failed;
    for (char *rest = own.data, *id; shared && (id = strsep(&rest, " "));)
        shared = others.data && strstr(others.data, id);
    cvd_text_free(&own);
    cvd_text_free(&others);
    return shared;
}

/* A locked plan that copies its concats stays in use until `convd tune` or a pin replaces it. */
static bool find_plan(const cvd_lookup *lookup, const cvd_tuner *tuner, cvd_plan *out)
{
    if (find_plan_for(&lookup->key, lookup, tuner, out))
        return true;
    cvd_tuning_job job = *lookup->key.job;
    cvd_plan_key apart = lookup->key;
    job.graph = cvd_graph_apart(job.graph);
    apart.job = &job;
    return job.graph != lookup->key.job->graph && !tuner->options.renews &&
           shares_rules(&lookup->key, &apart) && find_plan_for(&apart, lookup, tuner, out);
}

static cvd_status read_buckets(cvd_lookup *lookup, cvd_tuner *tuner, cvd_plan *plans,
                               cvd_plan_builder *builders, cvd_error *err)
{
    const cvd_tuning_job *job = lookup->key.job;
    /* The caches may have changed since they were last read. */
    cvd_problem_table_expire(&tuner->problems);
    for (int i = 0; i < job->batch_count; i++) {
        cvd_plan_free(&plans[i]);
        cvd_plan_builder_close(&builders[i]);
        lookup->key.batch = job->batches[i];
        if (!find_plan(lookup, tuner, &plans[i]))
            CVD_TRY(cvd_plan_builder_open(&builders[i], tuner, &lookup->key, err));
    }
    note_trouble(lookup, tuner);
    return CVD_OK;
}

cvd_status cvd_lookup_run(cvd_lookup *out, cvd_tuner *tuner, const cvd_tuning_job *job,
                          cvd_plan *plans, cvd_plan_builder *builders, cvd_error *err)
{
    *out = (cvd_lookup){.key = {.job = job,
                                .device = tuner->store.device,
                                .problems = &tuner->problems,
                                .rules = &tuner->store.rules}};
    CVD_TRY(cvd_plan_key_describe(&out->key, err));
    const double wait_s = job->reloading ? RELOAD_WAIT_S : START_WAIT_S;
    const int64_t start_ns = cvd_awake_ns(), wait_ns = (int64_t)(wait_s * 1e9);
    /* The models of one start or reload do not each wait for the same lock. */
    const bool just_gave_up = tuner->gave_up_ns && start_ns - tuner->gave_up_ns < wait_ns;
    for (int tries = 0;; tries++) {
        CVD_TRY(read_rules(out, tuner, err));
        const bool last = just_gave_up || cvd_awake_ns() - start_ns >= wait_ns;
        if (out->trouble != CVD_CACHE_LOCKED || last)
            CVD_TRY(read_buckets(out, tuner, plans, builders, err));
        if (out->trouble != CVD_CACHE_LOCKED || last)
            break;
        CVD_TRY(cvd_tuning_check_cancel(&tuner->options, err));
        if (tries == 0)
            cvd_log_info("waiting up to %g s for the lock on %s", wait_s, out->path);
        poll(NULL, 0, POLL_MS);
    }
    const bool locked = out->trouble == CVD_CACHE_LOCKED;
    tuner->gave_up_ns = locked ? cvd_awake_ns() : 0;
    /* A reload can go on with the pins and bans that were read earlier, if any read worked. */
    if (locked && (!job->reloading || tuner->usual_trouble == CVD_CACHE_LOCKED))
        return cvd_fail(err, CVD_EBUSY,
                        "the tuning cache %s is still locked by another process after %g s, so its "
                        "pins, bans and plans cannot be read; try again when it is free",
                        out->path, wait_s);
    /* Damage that a start has lived with must not fail a later reload. */
    if (!job->reloading)
        tuner->usual_trouble = out->trouble;
    return CVD_OK;
}

cvd_status cvd_lookup_refuse(const cvd_lookup *lookup, cvd_error *err)
{
    const bool locked = lookup->trouble == CVD_CACHE_LOCKED;
    return cvd_fail(err, locked ? CVD_EBUSY : CVD_EIO,
                    "the tuning cache %s %s, so the plan that it may hold cannot be used",
                    lookup->path,
                    locked ? "is locked by another process" : "can no longer be read");
}
