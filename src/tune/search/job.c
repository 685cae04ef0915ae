/* job.c: one tuning job. It finds every bucket's misses before it races any, so that progress
 * knows the total and a frozen start can list them all. */
#include "base/log.h"
#include "tune/search/device_lock.h"
#include "tune/search/lookup.h"
#include "tune/search/network_search.h"
#include "tune/search/race.h"
#include "tune/search/ranking.h"

#include <stdlib.h>

enum { MISSES_IN_ERROR = 3 };

typedef struct {
    cvd_tuner *tuner;
    const cvd_tuning_job *job;
    cvd_lookup lookup;
    cvd_plan_builder *builders; /* by bucket; zeroed where a stored plan answered */
    cvd_racer_client racer;
    cvd_device_lock device_lock;
    bool wrote; /* it has locked a plan */
    cvd_progress progress;
    int miss_count;
    double work;
    cvd_text first_misses;
} tuning;

static void count_hit(cvd_tuner *tuner, cvd_problem *problem)
{
    tuner->cache_hits += !problem->counted;
    problem->counted = true;
}

static cvd_status count_plan_hits(cvd_tuner *tuner, const cvd_plan *plan, cvd_error *err)
{
    for (int i = 0; i < plan->choice_count; i++) {
        cvd_problem *problem;
        const cvd_step step = cvd_choice_step(&plan->choices[i]);
        CVD_TRY(cvd_problem_table_find(&tuner->problems, &step, &problem, err));
        count_hit(tuner, problem);
    }
    return CVD_OK;
}

static void find_misses(tuning *t, const cvd_plan_builder *builder)
{
    const size_t limit_bytes = t->job->workspace_limit_bytes;
    for (int i = 0; i < builder->group_count; i++) {
        cvd_problem *problem = builder->problems[i];
        const bool missing = t->job->mode == CVD_TUNING_RACE
                                 ? cvd_rank_need(problem, limit_bytes) != CVD_NEED_NOTHING
                                 : cvd_plan_builder_lacks(builder, i);
        if (!missing && cvd_rank_winner(problem, limit_bytes))
            count_hit(t->tuner, problem);
        if (!missing || problem->due || t->job->mode == CVD_TUNING_HEURISTIC)
            continue;
        problem->due = true;
        t->miss_count++;
        t->work += cvd_race_work(problem, limit_bytes);
        if (t->job->mode == CVD_TUNING_FROZEN) {
            const cvd_group_text miss = cvd_plan_builder_describe(builder, i);
            cvd_log_info("not in the tuning cache: %s, %s", t->job->name, miss.text);
            if (t->miss_count <= MISSES_IN_ERROR)
                cvd_text_printf(&t->first_misses, "%s%s", t->miss_count > 1 ? ", " : "", miss.text);
        }
    }
}

/* The usual causes are a wrong file and another variant of the device, so it names both. */
static cvd_status refuse_misses(const tuning *t, cvd_error *err)
{
    const cvd_store *store = &t->tuner->store;
    cvd_text files = {0};
    for (size_t i = 0; i < store->cache_count; i++)
        cvd_text_printf(&files, "%s%s", i ? ", " : "", cvd_cache_path(store->caches[i]));
    cvd_error_set(err, CVD_ENOENT,
                  "tuning is frozen, and %d %s missing from the cache (%s) for device \"%s\" in "
                  "%s: %s%s; run convd tune with the same options",
                  t->miss_count, t->miss_count == 1 ? "problem is" : "problems are",
                  files.data ? files.data : "no file", store->device->key,
                  cvd_precision_name(t->job->precision),
                  t->first_misses.data ? t->first_misses.data : "",
                  t->miss_count > MISSES_IN_ERROR ? " and others" : "");
    cvd_text_free(&files);
    return CVD_ENOENT;
}

static cvd_status find_all_misses(tuning *t, cvd_plan *out, cvd_error *err)
{
    CVD_TRY(cvd_lookup_run(&t->lookup, t->tuner, t->job, out, t->builders, err));
    for (int i = 0; i < t->job->batch_count; i++) {
        if (!t->builders[i].groups)
            CVD_TRY(count_plan_hits(t->tuner, &out[i], err));
        else if (t->job->reloading && t->lookup.in_doubt)
            return cvd_lookup_refuse(&t->lookup, err);
        else
            find_misses(t, &t->builders[i]);
    }
    return t->job->mode == CVD_TUNING_FROZEN && t->miss_count > 0 ? refuse_misses(t, err) : CVD_OK;
}

/* A layer that nothing could run says more about the machine's state than about the candidates,
 * and storing that would let the cache stop every later start. */
static bool is_worth_storing(const cvd_problem *problem)
{
    return problem->step.node_count > 1 || cvd_rank_heuristic(problem, SIZE_MAX);
}

static cvd_status race_problem(tuning *t, cvd_problem *problem, bool *raced, cvd_error *err)
{
    cvd_tuner *tuner = t->tuner;
    const size_t limit_bytes = t->job->workspace_limit_bytes;
    const double work = cvd_race_work(problem, limit_bytes);
    problem->due = false;

    /* Another process may have raced the problem while this one waited for the device. */
    cvd_progress_clear(&t->progress);
    CVD_TRY(cvd_device_lock_acquire(&t->device_lock, err));
    CVD_TRY(cvd_store_load_results(&tuner->store, problem, err));
    if (cvd_rank_need(problem, limit_bytes) == CVD_NEED_NOTHING) {
        count_hit(tuner, problem);
        cvd_progress_advance(&t->progress, 1, work);
        return CVD_OK;
    }

    cvd_progress_advance(&t->progress, 0, 0);
    const cvd_status status =
        cvd_race_run(problem, limit_bytes, &t->racer, t->device_lock.overdue, &t->progress, err);
    cvd_progress_clear(&t->progress);
    if (is_worth_storing(problem))
        cvd_store_save_results(&tuner->store, problem);
    /* A process that is waiting for the device must find these results. */
    if (t->device_lock.announced)
        cvd_store_flush(&tuner->store);
    if (status != CVD_OK)
        return status;
    tuner->races++;
    problem->counted = *raced = true;
    cvd_progress_advance(&t->progress, 1, 0);
    return CVD_OK;
}

/* Fused steps race first. A frozen start does not count them as misses, so if an interrupted job
 * left only them undone, nobody would notice. */
static cvd_status race_misses(tuning *t, const cvd_plan_builder *builder, bool *raced,
                              cvd_error *err)
{
    for (int n = 0; n < builder->group_count; n++) {
        const int i = (n + builder->single_count) % builder->group_count;
        if (!builder->problems[i]->due)
            continue;
        const cvd_status status = race_problem(t, builder->problems[i], raced, err);
        cvd_device_lock_release(&t->device_lock);
        if (status == CVD_ECANCELED)
            return status;
        if (status != CVD_OK)
            return cvd_wrap(err, "race %s", cvd_plan_builder_describe(builder, i).text);
    }
    return CVD_OK;
}

static cvd_status search_network(tuning *t, const cvd_plan_builder *builder, cvd_plan *plan,
                                 cvd_error *err)
{
    if (!cvd_network_search_suits(plan))
        return CVD_OK;
    cvd_progress_clear(&t->progress);
    CVD_TRY(cvd_device_lock_acquire(&t->device_lock, err));
    cvd_plan locked; /* by another process, meanwhile */
    if (cvd_store_load_plan(&t->tuner->store, &builder->key, &locked)) {
        locked.source = plan->source;
        cvd_plan_free(plan);
        *plan = locked;
        return CVD_OK;
    }
    plan->source = "race";
    plan->provisional |= t->device_lock.overdue;
    return cvd_network_search_run(builder, &t->racer, plan, err);
}

/* A plan that a transient failure may have affected is used, but not locked. */
static void lock_plan(tuning *t, const cvd_plan_builder *builder, cvd_plan *plan)
{
    cvd_progress_clear(&t->progress);
    bool complete = true;
    for (int i = 0; i < builder->group_count; i++)
        complete &= !cvd_plan_builder_lacks(builder, i);
    if (!complete)
        cvd_log_warning("the plan for %s at batch %d is not locked, since candidates were put off; "
                        "tune again, with a lower workspace limit if memory was short",
                        t->job->name, plan->batch);
    if (complete)
        t->wrote |= cvd_store_lock_plan(&t->tuner->store, &builder->key, plan);
    else
        t->tuner->store.lost_writes = true;
}

static void warn_of_unmet_pins(const cvd_plan_builder *builder)
{
    for (int g = 0; g < builder->group_count; g++) {
        const cvd_problem *problem = builder->problems[g];
        const cvd_entry *pick =
            cvd_rank_heuristic(problem, builder->key.job->workspace_limit_bytes);
        for (int i = 0; pick && !pick->pinned && i < problem->result_count; i++) {
            if (problem->results[i].entry.pinned) {
                cvd_log_warning("the pin of %s to %s is ignored: it is banned, excluded or over "
                                "the workspace limit",
                                cvd_plan_builder_describe(builder, g).text,
                                problem->results[i].entry.candidate.algorithm->name);
                break;
            }
        }
    }
}

static void finish_job(tuning *t, const cvd_plan *plans)
{
    int provisional = 0, new_provisional = 0;
    for (int i = 0; i < t->job->batch_count; i++) {
        provisional += plans[i].provisional;
        new_provisional += plans[i].provisional && t->builders[i].groups;
    }
    t->tuner->provisional_plans += (uint64_t)provisional;
    if (t->job->mode != CVD_TUNING_RACE)
        return;
    if (new_provisional > 0)
        cvd_log_warning("%s was busy or noisy, so %d of the plans for %s %s provisional; run convd "
                        "tune when it is idle",
                        t->tuner->store.device->name, new_provisional, t->job->name,
                        new_provisional == 1 ? "is" : "are");
    if (t->wrote || t->tuner->options.renews)
        cvd_store_record_build(&t->tuner->store, t->tuner->options.sm_limit);
}

static cvd_status run(tuning *t, cvd_plan *out, cvd_error *err)
{
    CVD_TRY(find_all_misses(t, out, err));
    if (t->miss_count > 0)
        cvd_progress_begin(&t->progress, &t->tuner->board, t->job->name,
                           t->tuner->store.device->name, t->miss_count, t->work);
    for (int i = 0; i < t->job->batch_count; i++) {
        const cvd_plan_builder *builder = &t->builders[i];
        CVD_TRY(cvd_tuning_check_cancel(&t->tuner->options, err));
        if (!builder->groups)
            continue;
        bool raced = false;
        CVD_TRY(race_misses(t, builder, &raced, err));
        CVD_TRY(cvd_plan_builder_choose(builder, NULL, &out[i], err));
        warn_of_unmet_pins(builder);
        if (raced)
            out[i].source = "race";
        if (t->job->mode != CVD_TUNING_RACE)
            continue;
        CVD_TRY(search_network(t, builder, &out[i], err));
        lock_plan(t, builder, &out[i]);
        cvd_device_lock_release(&t->device_lock);
    }
    cvd_progress_clear(&t->progress);
    finish_job(t, out);
    for (int i = 0; i < t->job->batch_count; i++) {
        t->lookup.key.batch = t->job->batches[i];
        CVD_TRY(cvd_memo_keep(&t->tuner->memos, &t->lookup.key, &out[i], err));
    }
    return CVD_OK;
}

cvd_status cvd_tuner_plan(cvd_tuner *tuner, const cvd_tuning_job *job, cvd_plan *out,
                          cvd_error *err)
{
    cvd_tuning_job named = *job;
    named.name = job->name ? job->name : "the model";
    tuning t = {.tuner = tuner,
                .job = &named,
                .builders = calloc((size_t)job->batch_count + 1, sizeof(cvd_plan_builder)),
                .racer = {.device = tuner->store.device, .options = &tuner->options},
                .device_lock = {.device = tuner->store.device, .options = &tuner->options}};
    if (!t.builders)
        return cvd_fail(err, CVD_ENOMEM, "tune: out of host memory");
    for (int i = 0; i < job->batch_count; i++)
        out[i] = (cvd_plan){0};

    pthread_mutex_lock(&tuner->at_work);
    const cvd_status status = run(&t, out, err);
    cvd_store_flush(&tuner->store);
    cvd_racer_stop(&t.racer);
    cvd_device_lock_release(&t.device_lock);
    cvd_progress_end(&t.progress, status == CVD_OK);
    const cvd_store *store = &tuner->store;
    if (store->cache_count > 0 && cvd_cache_lost_rows(store->caches[store->cache_count - 1]))
        tuner->store.lost_writes = true;
    pthread_mutex_unlock(&tuner->at_work);

    for (int i = 0; i < job->batch_count; i++) {
        for (int j = 0; j < t.builders[i].group_count; j++)
            t.builders[i].problems[j]->due = false;
        cvd_plan_builder_close(&t.builders[i]);
        if (status != CVD_OK)
            cvd_plan_free(&out[i]);
    }
    free(t.builders);
    cvd_text_free(&t.first_misses);
    return status;
}
