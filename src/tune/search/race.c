#include "tune/search/race.h"

#include "base/clock.h"
#include "base/log.h"
#include "tune/search/noise.h"
#include "tune/search/ranking.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A race has three stages. Screening times every shortlisted candidate briefly. The candidates that
 * could be chosen are then checked against the reference. Last, a final times the few fastest
 * again, for longer, because one brief timing can be lucky. */
enum { MAX_FINALISTS = 4, FINAL_ROUNDS = 3 };

/* The time spent on one timing, which grows with the kernel's run time up to the maximum. */
static const double SCREEN_BUDGET_S = 1e-3, FINAL_BUDGET_S = 2e-3, MAX_BUDGET_S = 0.25;
static const double PREPARE_TIMEOUT_S = 600;

typedef struct {
    cvd_problem *problem;
    size_t limit_bytes;
    cvd_racer_client *racer;
    cvd_progress *progress;
    bool prepared;    /* the racer holds a trial of this problem */
    double prepare_s; /* how long that took: a measure of the host's speed at this size */
    /* Unchecked or wrong candidates that have run since then, and may have corrupted its data. */
    int suspect_count;
    const cvd_tracked_entry *last_suspect;
    cvd_noise noise;
} race;

/* The best checked time so far, or INFINITY. */
static double best_seconds(const race *r)
{
    const cvd_best_times best = cvd_rank_best_times(r->problem, r->limit_bytes);
    return fmin(best.pinned_s, best.unpinned_s);
}

/* A slow kernel gets time for three runs, up to the maximum. */
static double budget_for(double run_s, double least_s)
{
    return isfinite(run_s) ? fmin(fmax(3 * run_s, least_s), MAX_BUDGET_S) : least_s;
}

/* A timeout is stored permanently, so the limit is generous: a thousand times the best run so far,
 * or at first a thousand times what a single core would take. */
static double timeout_s(const race *r)
{
    const cvd_step *step = &r->problem->step;
    const double best = best_seconds(r);
    const double run_s =
        isfinite(best) ? best : cvd_step_flops(step) / 5e10 + cvd_step_bytes(step) / 1e10;
    return CVD_RACER_TIMEOUT_S + 20 * r->prepare_s + 1000 * run_s;
}

/* No candidate is to blame for a failure here, so a second failure ends the race. */
static cvd_status prepare(race *r, cvd_error *err)
{
    for (int attempt = 0; !(r->prepared && r->racer->pid); attempt++) {
        if (!r->racer->pid)
            CVD_TRY(cvd_racer_start(r->racer, err));
        const cvd_racer_request request = {.kind = CVD_RACER_PREPARE, .step = r->problem->step};
        const int64_t start_ns = cvd_now_ns();
        cvd_racer_reply reply;
        cvd_racer_ask(r->racer, &request, PREPARE_TIMEOUT_S, &reply);
        r->prepare_s = cvd_seconds_since(start_ns);
        r->suspect_count = 0;
        r->last_suspect = NULL;
        r->prepared = reply.error.status == CVD_OK;
        if (r->prepared)
            break;
        cvd_racer_stop(r->racer);
        if (attempt > 0 || reply.error.status == CVD_ECANCELED) {
            *err = reply.error;
            return err->status;
        }
    }
    return CVD_OK;
}

/* CVD_OUTCOME_NOT_RACED stands for a failure that says nothing about the candidate. */
static cvd_race_outcome judge(cvd_racer_status asked, const cvd_racer_request *request,
                              const cvd_racer_reply *reply)
{
    const cvd_status status = reply->error.status;
    if (asked == CVD_RACER_TIMED_OUT)
        return CVD_OUTCOME_TIMED_OUT;
    if (asked == CVD_RACER_KILLED || status == CVD_ENOMEM || status == CVD_EBUSY)
        return CVD_OUTCOME_NOT_RACED;
    if (status != CVD_OK)
        return CVD_OUTCOME_CRASHED;
    return request->kind == CVD_RACER_CHECK && !reply->verdict.passed ? CVD_OUTCOME_WRONG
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
    r->racer->tainted = true;
    r->suspect_count += r->last_suspect != result;
    r->last_suspect = result;
}

/* A failure that an earlier candidate may have caused counts as transient. Whatever could be
 * corrupt is then made again: the trial's data after a wrong output, and otherwise the process. */
static cvd_status try_once(race *r, const cvd_tracked_entry *result,
                           const cvd_racer_request *request, cvd_racer_reply *reply,
                           cvd_race_outcome *outcome, cvd_error *err)
{
    CVD_TRY(prepare(r, err));
    const cvd_racer_status asked = cvd_racer_ask(r->racer, request, timeout_s(r), reply);
    if (asked == CVD_RACER_CANCELED)
        return cvd_fail(err, CVD_ECANCELED, "%s", reply->error.text);
    *outcome = judge(asked, request, reply);
    if (*outcome == CVD_OUTCOME_OK) {
        if (request->kind == CVD_RACER_TIME && result->entry.outcome != CVD_OUTCOME_OK)
            suspect(r, result);
    } else if (*outcome == CVD_OUTCOME_WRONG) {
        suspect(r, result);
        r->prepared = r->suspect_count == 1;
        *outcome = r->prepared ? *outcome : CVD_OUTCOME_NOT_RACED;
    } else {
        *outcome = r->racer->tainted ? CVD_OUTCOME_NOT_RACED : *outcome;
        cvd_racer_stop(r->racer);
    }
    return CVD_OK;
}

/* Runs the request for this candidate, once more after a transient failure, and sets its
 * outcome. */
static cvd_status attempt(race *r, cvd_tracked_entry *result, cvd_racer_request request,
                          cvd_racer_reply *reply, cvd_error *err)
{
    cvd_entry *entry = &result->entry;
    request.name = cvd_candidate_name_of(&entry->candidate);
    request.config = entry->candidate.config;
    cvd_race_outcome outcome = CVD_OUTCOME_NOT_RACED;
    for (int tries = 0; tries < 2 && outcome == CVD_OUTCOME_NOT_RACED; tries++)
        CVD_TRY(try_once(r, result, &request, reply, &outcome, err));

    result->unsaved = true;
    const bool checking = request.kind == CVD_RACER_CHECK;
    const bool judged = checking && reply->error.status == CVD_OK;
    if (judged)
        entry->error = reply->verdict.error;
    if (outcome != CVD_OUTCOME_OK) {
        exclude(r, result, outcome, judged ? reply->verdict.fault : reply->error.text);
        return CVD_OK;
    }
    if (entry->outcome != CVD_OUTCOME_OK)
        entry->outcome = checking ? CVD_OUTCOME_OK : CVD_OUTCOME_UNCHECKED;
    if (!checking)
        cvd_noise_add(&r->noise, &reply->timing);
    entry->fault[0] = '\0';
    result->owed = false;
    return CVD_OK;
}

static cvd_status check(race *r, cvd_tracked_entry *result, cvd_error *err)
{
    cvd_racer_reply reply;
    return attempt(r, result, (cvd_racer_request){.kind = CVD_RACER_CHECK}, &reply, err);
}

static cvd_status screen(race *r, cvd_tracked_entry *result, cvd_error *err)
{
    cvd_entry *entry = &result->entry;
    const double best = best_seconds(r);
    /* A candidate that is clearly slower than the best is dropped early. The margin allows for a
     * first run's cold caches and launch overhead. */
    cvd_racer_request request = {.kind = CVD_RACER_TIME,
                                 .budget_s = budget_for(best, SCREEN_BUDGET_S),
                                 .give_up_s = 3 * best + 60e-6};
    for (int pass = 0; pass < 2; pass++) {
        cvd_racer_reply reply;
        CVD_TRY(attempt(r, result, request, &reply, err));
        if (!cvd_outcome_is_timed(entry->outcome))
            return CVD_OK;
        entry->seconds = reply.timing.seconds;
        entry->spread = reply.timing.spread;
        /* The first candidate had no earlier time to take its budget from. */
        if (isfinite(best) || entry->seconds < request.budget_s || entry->seconds > MAX_BUDGET_S)
            break;
        request.budget_s = budget_for(entry->seconds, SCREEN_BUDGET_S);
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

/* Interleaves the finalists' timings, so that a drifting clock speed affects them all alike.
 * *finished is false if one of them failed or all fell behind, which may let others in. */
static cvd_status run_final(race *r, bool *finished, cvd_error *err)
{
    cvd_tracked_entry *finalists[MAX_FINALISTS];
    const int count = pick_finalists(r, finalists);
    const double best = best_seconds(r);
    const int rounds = count < 2 ? 0 : best > MAX_BUDGET_S ? 1 : FINAL_ROUNDS;
    const cvd_racer_request request = {.kind = CVD_RACER_TIME,
                                       .budget_s = budget_for(best, FINAL_BUDGET_S),
                                       .give_up_s = INFINITY};
    cvd_timing timings[MAX_FINALISTS][FINAL_ROUNDS];
    for (int n = 0; n < rounds * count; n++) {
        cvd_tracked_entry *result = finalists[n % count];
        cvd_racer_reply reply;
        CVD_TRY(attempt(r, result, request, &reply, err));
        if (result->entry.outcome != CVD_OUTCOME_OK)
            return CVD_OK;
        timings[n % count][n / count] = reply.timing;
    }
    for (int i = 0; i < count; i++) {
        if (rounds > 0)
            take_median(&finalists[i]->entry, timings[i], rounds);
        finalists[i]->entry.finalist = finalists[i]->unsaved = true;
    }
    *finished = !has_new_leaders(r);
    return CVD_OK;
}

static double screening_work(const cvd_tracked_entry *result)
{
    return 2 * SCREEN_BUDGET_S + 4 * result->entry.candidate.config.estimate_s;
}

double cvd_race_work(const cvd_problem *problem, size_t limit_bytes)
{
    double work = 0;
    for (int i = 0; i < problem->result_count; i++)
        if (cvd_rank_awaits_race(problem, i, limit_bytes))
            work += screening_work(&problem->results[i]);
    return work;
}

static cvd_status run_all(race *r, cvd_error *err)
{
    for (int i = 0; i < r->problem->result_count; i++) {
        cvd_tracked_entry *result = &r->problem->results[i];
        if (cvd_rank_awaits_race(r->problem, i, r->limit_bytes)) {
            CVD_TRY(screen(r, result, err));
            cvd_progress_advance(r->progress, 0, screening_work(result));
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

cvd_status cvd_race_run(cvd_problem *problem, size_t limit_bytes, cvd_racer_client *racer,
                        bool shared, cvd_progress *progress, cvd_error *err)
{
    const size_t bytes = (size_t)problem->result_count * sizeof *problem->results;
    cvd_tracked_entry *before = malloc(bytes);
    if (!before)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    memcpy(before, problem->results, bytes);

    race r = {.problem = problem, .limit_bytes = limit_bytes, .racer = racer, .progress = progress};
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
