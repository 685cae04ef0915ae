#include "tune/search/plan_builder.h"

#include "tune/search/ranking.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* More than any step takes, so that the cover with the most pinned steps wins. */
static const double PIN_BONUS_S = 1e3;

cvd_status cvd_plan_builder_open(cvd_plan_builder *builder, cvd_tuner *tuner,
                                 const cvd_plan_key *key, cvd_error *err)
{
    builder->key = *key;
    cvd_group_list groups;
    const cvd_status status = cvd_groups_list(&groups, key->device->backend, key->job->graph, err);
    builder->groups = groups.items;
    CVD_TRY(status);
    while (builder->single_count < groups.count &&
           groups.items[builder->single_count].layer_count == 1)
        builder->single_count++;
    builder->problems = calloc((size_t)groups.count + 1, sizeof(cvd_problem *));
    if (!builder->problems)
        return cvd_fail(err, CVD_ENOMEM, "list steps: out of host memory");
    for (int i = 0; i < groups.count; i++) {
        const cvd_choice choice = cvd_plan_choice(key->job, key->batch, &builder->groups[i]);
        const cvd_step step = cvd_choice_step(&choice);
        CVD_TRY(cvd_tuner_problem(tuner, &step, &builder->problems[i], err));
        builder->group_count++;
    }
    return CVD_OK;
}

void cvd_plan_builder_close(cvd_plan_builder *builder)
{
    free(builder->groups);
    free(builder->problems);
    *builder = (cvd_plan_builder){0};
}

cvd_group_text cvd_plan_builder_describe(const cvd_plan_builder *builder, int group)
{
    cvd_text summary = {0};
    cvd_step_summary(&builder->problems[group]->step, &summary);
    cvd_group_text out;
    snprintf(out.text, sizeof out.text, "layer %.100s (%.160s) at batch %d",
             builder->key.job->graph->layers[builder->groups[group].layers[0]].name,
             summary.failed ? "" : summary.data, builder->key.batch);
    cvd_text_free(&summary);
    return out;
}

bool cvd_plan_builder_lacks(const cvd_plan_builder *builder, int group)
{
    const cvd_need need =
        cvd_rank_need(builder->problems[group], builder->key.job->workspace_limit_bytes);
    return need == CVD_NEED_OWED ||
           (need == CVD_NEED_WINNER && builder->groups[group].layer_count == 1);
}

static bool is_guessed(const cvd_plan_builder *builder, int group)
{
    return builder->key.job->mode == CVD_TUNING_HEURISTIC && cvd_plan_builder_lacks(builder, group);
}

/* NULL if the group cannot run. */
static const cvd_entry *pick(const cvd_plan_builder *builder, int group, bool may_guess)
{
    const cvd_problem *problem = builder->problems[group];
    const size_t limit_bytes = builder->key.job->workspace_limit_bytes;
    const cvd_entry *winner = cvd_rank_winner(problem, limit_bytes);
    if (may_guess && (!winner || is_guessed(builder, group)))
        return cvd_rank_heuristic(problem, limit_bytes);
    return winner;
}

static cvd_status explain_dead_end(const cvd_plan_builder *builder, int group, cvd_error *err)
{
    const cvd_problem *problem = builder->problems[group];
    const cvd_device *device = builder->key.device;
    const size_t limit_bytes = builder->key.job->workspace_limit_bytes;
    cvd_text reasons = {0};
    for (size_t i = 0; i < device->backend->algorithm_count; i++) {
        const cvd_algorithm *algorithm = device->backend->algorithms[i];
        if (!cvd_algorithm_concerns(algorithm, &problem->step))
            continue;
        const cvd_entry *entry = NULL;
        for (int j = 0; !entry && j < problem->result_count; j++)
            if (problem->results[j].entry.candidate.algorithm == algorithm)
                entry = &problem->results[j].entry;
        cvd_text_printf(&reasons, "; %s: ", algorithm->name);
        if (!entry)
            cvd_text_printf(&reasons, "%s", algorithm->refusal(&problem->step, device));
        else if (entry->banned)
            cvd_text_printf(&reasons, "it is banned");
        else if (cvd_entry_fits(entry, limit_bytes))
            cvd_text_printf(&reasons, "%s", entry->fault);
        else
            cvd_text_printf(&reasons, "needs %zu B of workspace, and the limit is %zu B",
                            entry->candidate.config.workspace_bytes, limit_bytes);
    }
    cvd_error_set(err, CVD_EINVAL, "no algorithm can run %s in %s on %s%s",
                  cvd_plan_builder_describe(builder, group).text,
                  cvd_precision_name(problem->step.precision), device->name,
                  reasons.data ? reasons.data : "");
    cvd_text_free(&reasons);
    return CVD_EINVAL;
}

/* costs and chosen are scratch space, by group. */
static cvd_status choose(const cvd_plan_builder *builder, const double *handicaps, double *costs,
                         int *chosen, cvd_plan *out, cvd_error *err)
{
    /* Estimates and timings do not compare, so one guess puts the whole cover on estimates. */
    bool guessing = false;
    for (int i = 0; i < builder->group_count; i++)
        guessing |= is_guessed(builder, i);
    for (int i = 0; i < builder->group_count; i++) {
        const cvd_entry *entry = pick(builder, i, guessing);
        costs[i] = !entry     ? INFINITY
                   : guessing ? entry->candidate.config.estimate_s
                              : entry->seconds;
        costs[i] *= handicaps ? handicaps[i] : 1;
        costs[i] -= entry && entry->pinned ? PIN_BONUS_S : 0;
        out->provisional |= entry && entry->provisional;
    }

    const int layer_count = builder->key.job->graph->layer_count;
    CVD_TRY(cvd_cover_choose(layer_count, builder->groups, costs, builder->group_count, chosen,
                             &out->choice_count, err));
    for (int g = 0; out->choice_count == 0 && g < builder->single_count; g++)
        if (!isfinite(costs[g]))
            return explain_dead_end(builder, g, err);

    out->source = guessing ? "heuristic" : "cache";
    for (int i = 0; i < out->choice_count; i++) {
        const cvd_entry *entry = pick(builder, chosen[i], guessing);
        out->choices[i] =
            cvd_plan_choice(builder->key.job, out->batch, &builder->groups[chosen[i]]);
        out->choices[i].candidate = entry->candidate;
        out->choices[i].seconds = entry->seconds;
    }
    return cvd_plan_seal(out, err);
}

cvd_status cvd_plan_builder_choose(const cvd_plan_builder *builder, const double *handicaps,
                                   cvd_plan *out, cvd_error *err)
{
    const size_t room = (size_t)builder->group_count + 1;
    *out = (cvd_plan){.batch = builder->key.batch, .choices = calloc(room, sizeof(cvd_choice))};
    double *costs = calloc(room, sizeof *costs);
    int *chosen = calloc(room, sizeof *chosen);
    cvd_status status;
    if (out->choices && costs && chosen)
        status = choose(builder, handicaps, costs, chosen, out, err);
    else
        status = cvd_fail(err, CVD_ENOMEM, "choose steps: out of host memory");
    free(costs);
    free(chosen);
    return status;
}
