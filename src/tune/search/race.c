#include "tune/search/race.h"

#include "base/clock.h"
#include "base/log.h"
#include "tune/search/noise.h"
#include "tune/search/ranking.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_FINALISTS = 4, FINAL_ROUNDS = 3 };

static const double HEAT_BUDGET_S = 1e-3, FINAL_BUDGET_S = 2e-3, MAX_BUDGET_S = 0.25;
static const double PREPARE_TIMEOUT_S = 600;

typedef struct {
    cvd_problem *problem;
    size_t limit_bytes;
    cvd_racer_client *child;
    cvd_progress *progress;
    bool prepared;    /* the child holds a trial of this problem */
    double prepare_s; /* how long that took: a measure of the host's speed at this size */
    /* Since then, candidates not known to be right that have run, and may have spoiled its data. */
    int suspect_count;
    const cvd_tracked_entry *last_suspect;
    cvd_noise noise;
} race;

/* The best checked time so far, or INFINITY. */
static double best_seconds(const race *r)
{
    const cvd_race_budget pace = cvd_rank_pace(r->problem, r->limit_bytes);
    return fmin(pace.pinned_s, pace.unpinned_s);
}

/* Room for a few runs, where one run would use up the least budget. */
static double budget_for(double run_s, double least_s)
{
    return isfinite(run_s) ? fmin(fmax(3 * run_s, least_s), MAX_BUDGET_S) : least_s;
}

/* A timeout is stored for good, so it allows a thousand times the best run: until there is one,
 * that of a single core. */
static double timeout_s(const race *r)
{
    const cvd_step *step = &r->problem->step;
    const double best = best_seconds(r);
    const double run_s =
        isfinite(best) ? best : cvd_step_flops(step) / 5e10 + cvd_step_bytes(step) / 1e10;
    return cvd_tuning_patience_s(r->child->options) + 20 * r->prepare_s + 1000 * run_s;
}

/* No candidate is to blame for a failure here, so the second one ends the race. */
static cvd_status prepare(race *r, cvd_error *err)
{
    for (int attempt = 0; !(r->prepared && r->child->pid); attempt++) {
        if (!r->child->pid)
            CVD_TRY(cvd_racer_start(r->child, err));
        const cvd_racer_request order = {.kind = CVD_RACER_PREPARE, .step = r->problem->step};
        const int64_t start_ns = cvd_now_ns();
        cvd_racer_reply answer;
        cvd_racer_ask(r->child, &order, PREPARE_TIMEOUT_S, &answer);
        r->prepare_s = cvd_seconds_since(start_ns);
        r->suspect_count = 0;
        r->last_suspect = NULL;
        r->prepared = answer.error.status == CVD_OK;
        if (r->prepared)
            break;
        cvd_racer_stop(r->child);
        if (attempt > 0 || answer.error.status == CVD_ECANCELED) {
            *err = answer.error;
            return err->status;
        }
    }
    return CVD_OK;
}

/* CVD_OUTCOME_NOT_RACED stands for a failure that says nothing about the candidate. */
static cvd_race_outcome judge(cvd_racer_fate fate, const cvd_racer_request *order,
                              const cvd_racer_reply *answer)
{
    const cvd_status status = answer->error.status;
    if (fate == CVD_RACER_TIMED_OUT)
        return CVD_OUTCOME_TIMED_OUT;
    if (fate == CVD_RACER_KILLED || status == CVD_ENOMEM || status == CVD_EBUSY)
        return CVD_OUTCOME_NOT_RACED;
    if (status != CVD_OK)
        return CVD_OUTCOME_CRASHED;
    return order->kind == CVD_RACER_CHECK && !answer->verdict.passed ? CVD_OUTCOME_WRONG
                                                                     : CVD_OUTCOME_OK;
}

static void exclude(race *r, cvd_tracked_entry *result, cvd_race_outcome outcome, const char *fault)
{
    cvd_entry *entry = &result->entry;
    const double error = entry->error;
    cvd_entry_reset(entry, outcome);
    entry->error = error;
    snprintf(entry->fault, sizeof entry->fault, "%.*s", (int)sizeof entry->fault - 1, fault);
    result->owed = outcome == CVD_OUTCOME_NOT_RACED;

    cvd_text summary = {0};
    cvd_step_summary(&r->problem->step, &summary);
    cvd_progress_clear(r->progress);
    cvd_log_warning("%s (%s) is %s %s at batch %lld: %s", entry->candidate.algorithm->name,
                    entry->candidate.config.text, result->owed ? "put off for" : "excluded from",
                    summary.failed ? "a layer" : summary.data,
                    (long long)r->problem->step.values[0].view.dims[CVD_N], fault);
    cvd_text_free(&summary);
}

static void suspect(race *r, const cvd_tracked_entry *result)
{
    r->child->tainted = true;
    r->suspect_count += r->last_suspect != result;
    r->last_suspect = result;
}

/* One try. A failure that another candidate may have caused counts as a passing one, and what could
 * have been damaged is made anew: the trial after a wrong output, the process otherwise. */
static cvd_status try_once(race *r, const cvd_tracked_entry *result, const cvd_racer_request *order,
                           cvd_racer_reply *answer, cvd_race_outcome *outcome, cvd_error *err)
{
    CVD_TRY(prepare(r, err));
    const cvd_racer_fate fate = cvd_racer_ask(r->child, order, timeout_s(r), answer);
    if (fate == CVD_RACER_CANCELED)
        return cvd_fail(err, CVD_ECANCELED, "%s", answer->error.text);
    *outcome = judge(fate, order, answer);
    if (*outcome == CVD_OUTCOME_OK) {
        if (order->kind == CVD_RACER_TIME && result->entry.outcome != CVD_OUTCOME_OK)
            suspect(r, result);
    } else if (*outcome == CVD_OUTCOME_WRONG) {
        suspect(r, result);
        r->prepared = r->suspect_count == 1;
        *outcome = r->prepared ? *outcome : CVD_OUTCOME_NOT_RACED;
    } else {
        *outcome = r->child->tainted ? CVD_OUTCOME_NOT_RACED : *outcome;
        cvd_racer_stop(r->child);
    }
    return CVD_OK;
}

/* Has the child run the order for this candidate, again after a passing failure, and sets its
 * outcome. */
static cvd_status attempt(race *r, cvd_tracked_entry *result, cvd_racer_request order,
                          cvd_racer_reply *answer, cvd_error *err)
{
    cvd_entry *entry = &result->entry;
    order.name = cvd_candidate_name_of(&entry->candidate);
    order.config = entry->candidate.config;
    cvd_race_outcome outcome = CVD_OUTCOME_NOT_RACED;
    for (int tries = 0; tries < 2 && outcome == CVD_OUTCOME_NOT_RACED; tries++)
        CVD_TRY(try_once(r, result, &order, answer, &outcome, err));

    result->unsaved = true;
    const bool checking = order.kind == CVD_RACER_CHECK;
    const bool judged = checking && answer->error.status == CVD_OK;
    if (judged)
        entry->error = answer->verdict.error;
    if (outcome != CVD_OUTCOME_OK) {
        exclude(r, result, outcome, judged ? answer->verdict.fault : answer->error.text);
        return CVD_OK;
    }
    if (entry->outcome != CVD_OUTCOME_OK)
        entry->outcome = checking ? CVD_OUTCOME_OK : CVD_OUTCOME_UNCHECKED;
    if (!checking)
        cvd_noise_add(&r->noise, &answer->timing);
    entry->fault[0] = '\0';
    result->owed = false;
    return CVD_OK;
}

static cvd_status check(race *r, cvd_tracked_entry *result, cvd_error *err)
{
    cvd_racer_reply answer;
    return attempt(r, result, (cvd_racer_request){.kind = CVD_RACER_CHECK}, &answer, err);
}

static cvd_status run_heat(race *r, cvd_tracked_entry *result, cvd_error *err)
{
    cvd_entry *entry = &result->entry;
    const double best = best_seconds(r);
    /* A first run is cold, and pays for a launch that later ones share. */
    cvd_racer_request order = {.kind = CVD_RACER_TIME,
                               .budget_s = budget_for(best, HEAT_BUDGET_S),
                               .give_up_s = 3 * best + 60e-6};
    for (int pass = 0; pass < 2; pass++) {
        cvd_racer_reply answer;
        CVD_TRY(attempt(r, result, order, &answer, err));
        if (!cvd_outcome_is_timed(entry->outcome))
            return CVD_OK;
        entry->seconds = answer.timing.seconds;
        entry->spread = answer.timing.spread;
        /* The first candidate had no earlier time to take its budget from. */
        if (isfinite(best) || entry->seconds < order.budget_s || entry->seconds > MAX_BUDGET_S)
            break;
        order.budget_s = budget_for(entry->seconds, HEAT_BUDGET_S);
    }
    /* Later budgets follow the leader's time, which a wrong kernel must not set. */
    return entry->seconds < best ? check(r, result, err) : CVD_OK;
}

/* The fastest few of those that noise could have put behind the leader. */
static int pick_finalists(const race *r, cvd_tracked_entry *finalists[MAX_FINALISTS])
{
    const double best = best_seconds(r);
    int count = 0;
    for (int i = 0; i < r->problem->result_count; i++) {
        cvd_tracked_entry *result = &r->problem->results[i];
        const cvd_entry *entry = &result->entry;
        if (entry->outcome != CVD_OUTCOME_OK || !cvd_entry_is_eligible(entry, r->limit_bytes) ||
            !cvd_entry_is_close(entry, best))
            continue;
        int at = count < MAX_FINALISTS ? count++ : MAX_FINALISTS;
        for (; at > 0 && finalists[at - 1]->entry.seconds > entry->seconds; at--)
            if (at < MAX_FINALISTS)
                finalists[at] = finalists[at - 1];
        if (at < MAX_FINALISTS)
            finalists[at] = result;
    }
    return count;
}

static int compare_timings(const void *a, const void *b)
{
    const double first = ((const cvd_timing *)a)->seconds,
                 second = ((const cvd_timing *)b)->seconds;
    return (first > second) - (first < second);
}

static void take_median(cvd_entry *entry, cvd_timing *rounds, int count)
{
    qsort(rounds, (size_t)count, sizeof *rounds, compare_timings);
    const cvd_timing median = rounds[count / 2];
    entry->seconds = median.seconds;
    /* Half the range between rounds shows drift that no single round does. */
    entry->spread =
        fmax(median.spread, (rounds[count - 1].seconds - rounds[0].seconds) / (2 * median.seconds));
}

/* Whether the lead has passed to candidates of which none has been in a final. */
static bool has_new_leaders(const race *r)
{
    cvd_tracked_entry *leaders[MAX_FINALISTS];
    const int count = pick_finalists(r, leaders);
    for (int i = 0; i < count; i++)
        if (leaders[i]->entry.finalist)
            return false;
    return count > 0;
}

/* Times the finalists in turns, so that a drifting clock speed meets them all alike. *finished is
 * false if one of them failed or all fell behind, which may let others in. */
static cvd_status run_final(race *r, bool *finished, cvd_error *err)
{
    cvd_tracked_entry *finalists[MAX_FINALISTS];
    const int count = pick_finalists(r, finalists);
    const double best = best_seconds(r);
    const int rounds = count < 2 ? 0 : best > MAX_BUDGET_S ? 1 : FINAL_ROUNDS;
    const cvd_racer_request order = {.kind = CVD_RACER_TIME,
                                     .budget_s = budget_for(best, FINAL_BUDGET_S),
                                     .give_up_s = INFINITY};
    cvd_timing timings[MAX_FINALISTS][FINAL_ROUNDS];
    for (int turn = 0; turn < rounds * count; turn++) {
        cvd_tracked_entry *result = finalists[turn % count];
        cvd_racer_reply answer;
        CVD_TRY(attempt(r, result, order, &answer, err));
        if (result->entry.outcome != CVD_OUTCOME_OK)
            return CVD_OK;
        timings[turn % count][turn / count] = answer.timing;
    }
    for (int i = 0; i < count; i++) {
        if (rounds > 0)
            take_median(&finalists[i]->entry, timings[i], rounds);
        finalists[i]->entry.finalist = finalists[i]->unsaved = true;
    }
    *finished = !has_new_leaders(r);
    return CVD_OK;
}

static double heat_work(const cvd_tracked_entry *result)
{
    return 2 * HEAT_BUDGET_S + 4 * result->entry.candidate.config.estimate_s;
}

double cvd_race_work(const cvd_problem *problem, size_t limit_bytes)
{
    double work = 0;
    for (int i = 0; i < problem->result_count; i++)
        if (cvd_rank_awaits_race(problem, i, limit_bytes))
            work += heat_work(&problem->results[i]);
    return work;
}

static cvd_status run_all(race *r, cvd_error *err)
{
    for (int i = 0; i < r->problem->result_count; i++) {
        cvd_tracked_entry *result = &r->problem->results[i];
        if (cvd_rank_awaits_race(r->problem, i, r->limit_bytes)) {
            CVD_TRY(run_heat(r, result, err));
            cvd_progress_advance(r->progress, 0, heat_work(result));
        } else if (result->entry.outcome == CVD_OUTCOME_NOT_RACED &&
                   !cvd_entry_is_eligible(&result->entry, r->limit_bytes)) {
            result->entry.outcome =
                result->entry.banned ? CVD_OUTCOME_BANNED : CVD_OUTCOME_OVER_LIMIT;
            result->unsaved = true;
        }
    }
    /* A final may show that the leader was lucky, which makes more candidates matter. */
    for (bool finished = false;;) {
        const int next = cvd_rank_next_check(r->problem, r->limit_bytes);
        if (next == CVD_NO_ENTRY && finished)
            return CVD_OK;
        finished = false;
        CVD_TRY(next == CVD_NO_ENTRY ? run_final(r, &finished, err)
                                     : check(r, &r->problem->results[next], err));
    }
}

cvd_status cvd_race_run(cvd_problem *problem, size_t limit_bytes, cvd_racer_client *child,
                        bool shared, cvd_progress *progress, cvd_error *err)
{
    const size_t bytes = (size_t)problem->result_count * sizeof *problem->results;
    cvd_tracked_entry *before = malloc(bytes);
    if (!before)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    memcpy(before, problem->results, bytes);

    race r = {.problem = problem, .limit_bytes = limit_bytes, .child = child, .progress = progress};
    const cvd_status status = run_all(&r, err);
    for (int i = 0; status != CVD_OK && i < problem->result_count; i++) {
        if (!cvd_outcome_is_failure(problem->results[i].entry.outcome))
            problem->results[i] = before[i];
    }
    const bool noisy = cvd_noise_is_high(&r.noise);
    for (int i = 0; status == CVD_OK && i < problem->result_count; i++) {
        cvd_tracked_entry *result = &problem->results[i];
        if (result->unsaved && cvd_outcome_is_timed(result->entry.outcome))
            result->entry.provisional |= shared || noisy;
    }
    free(before);
    return status;
}
