#include "tune/internal.h"

#include "tune/search/ranking.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void cvd_report_free(cvd_report *report)
{
    free(report->entries);
    free(report->refusals);
    *report = (cvd_report){0};
}

static int compare_entries(const void *first, const void *second, void *best_times)
{
    const cvd_entry *a = first, *b = second;
    if (a->outcome != b->outcome)
        return a->outcome < b->outcome ? -1 : 1;
    const double a_s = a->candidate.config.estimate_s, b_s = b->candidate.config.estimate_s;
    if (!cvd_outcome_is_timed(a->outcome) && a_s != b_s)
        return a_s < b_s ? -1 : 1;
    return cvd_entry_compare(a, b, best_times);
}

/* The outcome under this limit, whatever limit the race had. */
static cvd_entry apply_limit(cvd_entry entry, size_t limit_bytes)
{
    const bool failed = cvd_outcome_is_failure(entry.outcome);
    if (!failed && entry.banned) {
        entry.outcome = CVD_OUTCOME_BANNED;
        snprintf(entry.fault, sizeof entry.fault, "`convd cache list` shows the ban");
    } else if (!failed && !cvd_entry_fits(&entry, limit_bytes)) {
        entry.outcome = CVD_OUTCOME_OVER_LIMIT;
        snprintf(entry.fault, sizeof entry.fault,
                 "needs %zu B of workspace, and the limit is %zu B",
                 entry.candidate.config.workspace_bytes, limit_bytes);
    } else if (cvd_outcome_is_kept_out(entry.outcome)) {
        entry.outcome = CVD_OUTCOME_NOT_RACED;
    }
    return entry;
}

static int find_entry(const cvd_report *report, const cvd_candidate *candidate)
{
    for (int i = 0; i < report->entry_count; i++)
        if (report->entries[i].candidate.algorithm == candidate->algorithm &&
            strcmp(report->entries[i].candidate.config.text, candidate->config.text) == 0)
            return i;
    return CVD_NO_ENTRY;
}

static void mark_entries(cvd_report *report, const cvd_problem *problem, size_t limit_bytes)
{
    const cvd_entry *winner = cvd_rank_winner(problem, limit_bytes);
    const cvd_entry *heuristic = cvd_rank_heuristic(problem, limit_bytes);
    report->winner = winner ? find_entry(report, &winner->candidate) : CVD_NO_ENTRY;
    report->fastest = report->winner;
    report->heuristic = heuristic ? find_entry(report, &heuristic->candidate) : CVD_NO_ENTRY;
    report->baseline = CVD_NO_ENTRY;
    for (int i = report->entry_count - 1; i >= 0; i--)
        if (report->entries[i].candidate.algorithm->is_baseline)
            report->baseline = i;
}

cvd_status cvd_tuner_report(cvd_tuner *tuner, const cvd_step *step, size_t workspace_limit_bytes,
                            cvd_report *out, cvd_error *err)
{
    const cvd_device *device = tuner->store.device;
    cvd_problem *problem;
    CVD_TRY(cvd_tuner_problem(tuner, step, &problem, err));
    cvd_report report = {
        .entries = calloc((size_t)problem->result_count + 1, sizeof(cvd_entry)),
        .refusals = calloc(device->backend->algorithm_count + 1, sizeof(cvd_refusal)),
    };
    if (!report.entries || !report.refusals) {
        cvd_report_free(&report);
        return cvd_fail(err, CVD_ENOMEM, "report on a step: out of host memory");
    }

    for (int i = 0; i < problem->result_count; i++)
        report.entries[i] = apply_limit(problem->results[i].entry, workspace_limit_bytes);
    report.entry_count = problem->result_count;
    cvd_best_times best_times = cvd_rank_best_times(problem, workspace_limit_bytes);
    qsort_r(report.entries, (size_t)report.entry_count, sizeof *report.entries, compare_entries,
            &best_times);
    mark_entries(&report, problem, workspace_limit_bytes);

    for (size_t i = 0; i < device->backend->algorithm_count; i++) {
        const cvd_algorithm *algorithm = device->backend->algorithms[i];
        const char *reason =
            cvd_algorithm_concerns(algorithm, step) ? algorithm->refusal(step, device) : NULL;
        if (reason)
            report.refusals[report.refusal_count++] = (cvd_refusal){algorithm, reason};
    }
    *out = report;
    return CVD_OK;
}

typedef struct {
    cvd_tuner *tuner;
    const cvd_tuning_job *job;
    int batch;
} bucket;

/* *out is NULL if the group has no winner. */
static cvd_status find_winner(const bucket *b, const cvd_group *group, const cvd_entry **out,
                              cvd_error *err)
{
    const cvd_choice choice = cvd_plan_choice(b->job, b->batch, group);
    cvd_problem *problem;
    const cvd_step step = cvd_choice_step(&choice);
    CVD_TRY(cvd_tuner_problem(b->tuner, &step, &problem, err));
    *out = cvd_rank_winner(problem, b->job->workspace_limit_bytes);
    return CVD_OK;
}

/* *seconds is 0 unless every layer has a winner. */
static cvd_status sum_parts(const bucket *b, const int *layers, int count, double *seconds,
                            cvd_error *err)
{
    *seconds = 0;
    for (int i = 0; i < count; i++) {
        const cvd_entry *part;
        CVD_TRY(find_winner(b, &(cvd_group){.layers = {layers[i]}, .layer_count = 1}, &part, err));
        if (!part) {
            *seconds = 0;
            break;
        }
        *seconds += part->seconds;
    }
    return CVD_OK;
}

/* Reports the group's winner as the rival, unless an earlier one came closer to its parts. */
static cvd_status consider_rival(const bucket *b, const cvd_group *group, cvd_report *report,
                                 cvd_error *err)
{
    const cvd_entry *rival;
    CVD_TRY(find_winner(b, group, &rival, err));
    if (!rival)
        return CVD_OK;
    double parts_s;
    CVD_TRY(sum_parts(b, group->layers, group->layer_count, &parts_s, err));
    if (!report->rival ||
        rival->seconds - parts_s < report->rival_seconds - report->rival_parts_seconds) {
        report->rival = rival->candidate.algorithm;
        report->rival_seconds = rival->seconds;
        report->rival_parts_seconds = parts_s;
    }
    return CVD_OK;
}

static cvd_status find_rival(const bucket *b, int layer, cvd_report *report, cvd_error *err)
{
    const cvd_graph *graph = b->job->graph;
    const int end = (int)cvd_min(graph->layer_count, layer + CVD_MAX_GROUP_SPAN);
    cvd_group_list groups = {0};
    cvd_status status = CVD_OK;
    for (int last = layer; status == CVD_OK && last < end; last++)
        status = cvd_groups_ending_at(&groups, b->tuner->store.device->backend, graph, last, err);
    for (int i = 0; status == CVD_OK && i < groups.count; i++)
        if (cvd_group_holds(&groups.items[i], layer))
            status = consider_rival(b, &groups.items[i], report, err);
    free(groups.items);
    return status;
}

cvd_status cvd_tuner_report_choice(cvd_tuner *tuner, const cvd_tuning_job *job,
                                   const cvd_plan *plan, int index, cvd_report *out, cvd_error *err)
{
    const cvd_choice *choice = &plan->choices[index];
    cvd_tuning_job own = *job;
    own.graph = choice->graph; /* a stored plan may keep the tensors apart */
    const bucket b = {tuner, &own, plan->batch};
    cvd_report report;
    const cvd_step step = cvd_choice_step(choice);
    CVD_TRY(cvd_tuner_report(tuner, &step, job->workspace_limit_bytes, &report, err));
    report.winner = find_entry(&report, &choice->candidate);
    const cvd_status status =
        choice->layer_count > 1
            ? sum_parts(&b, choice->layers, choice->layer_count, &report.parts_seconds, err)
            : find_rival(&b, choice->layers[0], &report, err);
    if (status == CVD_OK)
        *out = report;
    else
        cvd_report_free(&report);
    return status;
}
