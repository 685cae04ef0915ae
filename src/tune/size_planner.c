/* A race shows by how much the cost model underrates its winner. The winner is kept at another size
 * unless the cost model likes it clearly less there, as when its tiles no longer fill the device.
 */
#include "tune/size_planner.h"

#include "tune/search/plan_builder.h"
#include "tune/search/ranking.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* How much further behind the cost model's first pick a winner may fall. */
static const double MARGIN = 1.1;
/* It makes the tuned plan's groups the cheapest cover wherever they can run. */
static const double KEPT_GROUP_HANDICAP = 1e-3;

typedef struct {
    const char *name; /* of its first layer */
    const cvd_choice *choice;
    double lag; /* its estimate over the lowest */
} lesson;

typedef struct {
    double work;
    lesson *lessons; /* sorted by name */
    size_t count;
} tuned_plan;

struct cvd_size_planner {
    const cvd_device *device;
    cvd_overrides rules;
    tuned_plan *tuned;
    size_t count;
};

static cvd_status out_of_memory(cvd_error *err)
{
    return cvd_fail(err, CVD_ENOMEM, "plan a size: out of host memory");
}

cvd_status cvd_size_planner_create(cvd_size_planner **out, const cvd_tuner *tuner, cvd_error *err)
{
    cvd_size_planner *planner = calloc(1, sizeof *planner);
    bool ok = planner != NULL;
    for (size_t cache = 0; ok && cache < tuner->store.cache_count; cache++)
        ok = cvd_overrides_carry_over(&planner->rules, &tuner->store.rules, cache);
    if (!ok) {
        cvd_size_planner_destroy(planner);
        return out_of_memory(err);
    }
    planner->device = tuner->store.device;
    *out = planner;
    return CVD_OK;
}

void cvd_size_planner_destroy(cvd_size_planner *planner)
{
    if (!planner)
        return;
    for (size_t i = 0; i < planner->count; i++)
        free(planner->tuned[i].lessons);
    free(planner->tuned);
    cvd_overrides_free(&planner->rules);
    free(planner);
}

/* A tuner without caches, of which only the problems need freeing. */
static cvd_tuner scratch_tuner(const cvd_size_planner *planner)
{
    return (cvd_tuner){.store = {.device = planner->device, .rules = planner->rules}};
}

/* On a log scale. A larger batch of smaller pictures gives a GEMM the same shape. */
static double work_of(const cvd_graph *graph, int batch)
{
    double elements = 1;
    for (int i = 0; i < graph->input_count; i++)
        elements += (double)cvd_shape_elements(&graph->inputs[i].shape);
    return log(elements * batch);
}

static int compare_lessons(const void *a, const void *b)
{
    return strcmp(((const lesson *)a)->name, ((const lesson *)b)->name);
}

static cvd_status learn_choice(lesson *out, cvd_tuner *tuner, const cvd_tuning_job *job,
                               const cvd_choice *choice, cvd_error *err)
{
    cvd_problem *problem;
    const cvd_step step = cvd_choice_step(choice);
    CVD_TRY(cvd_tuner_problem(tuner, &step, &problem, err));
    const cvd_entry *first = cvd_rank_heuristic(problem, job->workspace_limit_bytes);
    *out = (lesson){job->graph->layers[choice->layers[0]].name, choice,
                    first ? choice->candidate.config.estimate_s / first->candidate.config.estimate_s
                          : 1};
    return CVD_OK;
}

cvd_status cvd_size_planner_learn(cvd_size_planner *planner, const cvd_tuning_job *job,
                                  const cvd_plan *plan, cvd_error *err)
{
    if (strcmp(plan->source, "heuristic") == 0)
        return CVD_OK;
    tuned_plan *grown = reallocarray(planner->tuned, planner->count + 1, sizeof *grown);
    if (!grown)
        return out_of_memory(err);
    planner->tuned = grown;
    tuned_plan *tuned = &grown[planner->count++];
    *tuned = (tuned_plan){work_of(job->graph, plan->batch),
                          calloc((size_t)plan->choice_count + 1, sizeof(lesson)),
                          (size_t)plan->choice_count};
    if (!tuned->lessons)
        return out_of_memory(err);
    cvd_tuner tuner = scratch_tuner(planner);
    cvd_status status = CVD_OK;
    for (size_t i = 0; status == CVD_OK && i < tuned->count; i++)
        status = learn_choice(&tuned->lessons[i], &tuner, job, &plan->choices[i], err);
    cvd_problem_table_free(&tuner.problems);
    CVD_TRY(status);
    qsort(tuned->lessons, tuned->count, sizeof(lesson), compare_lessons);
    return CVD_OK;
}

static const tuned_plan *find_nearest(const cvd_size_planner *planner, double work)
{
    const tuned_plan *nearest = NULL;
    for (size_t i = 0; i < planner->count; i++)
        if (!nearest || fabs(planner->tuned[i].work - work) < fabs(nearest->work - work))
            nearest = &planner->tuned[i];
    return nearest;
}

/* Layers go by name, since another size may fold some away. */
static const lesson *find_lesson(const tuned_plan *tuned, const cvd_graph *graph,
                                 const cvd_group *group)
{
    const lesson *found = bsearch(&(lesson){.name = graph->layers[group->layers[0]].name},
                                  tuned->lessons, tuned->count, sizeof(lesson), compare_lessons);
    if (!found || found->choice->layer_count != group->layer_count)
        return NULL;
    for (int i = 1; i < group->layer_count; i++)
        if (strcmp(graph->layers[group->layers[i]].name,
                   found->choice->graph->layers[found->choice->layers[i]].name) != 0)
            return NULL;
    return found;
}

/* The cost model picks the first entry that is eligible, so this moves the winner to the front. If
 * its configuration does not suit, its algorithm's best one may. */
static void follow(cvd_problem *problem, const lesson *taught, size_t limit_bytes)
{
    const cvd_candidate *winner = &taught->choice->candidate;
    double lowest_s = INFINITY;
    int best = CVD_NO_ENTRY;
    for (int i = 0; i < problem->result_count; i++) {
        const cvd_entry *entry = &problem->results[i].entry;
        if (!cvd_entry_is_eligible(entry, limit_bytes))
            continue;
        lowest_s = fmin(lowest_s, entry->candidate.config.estimate_s);
        if (entry->candidate.algorithm == winner->algorithm &&
            entry->candidate.config.estimate_s <= lowest_s * taught->lag * MARGIN &&
            (best == CVD_NO_ENTRY ||
             strcmp(entry->candidate.config.text, winner->config.text) == 0))
            best = i;
    }
    if (best == CVD_NO_ENTRY)
        return;
    const cvd_tracked_entry kept = problem->results[best];
    memmove(&problem->results[1], problem->results, (size_t)best * sizeof kept);
    problem->results[0] = kept;
}

static cvd_status choose(const cvd_plan_builder *builder, const tuned_plan *tuned, cvd_plan *out,
                         cvd_error *err)
{
    const cvd_tuning_job *job = builder->key.job;
    double *handicaps = calloc((size_t)builder->group_count + 1, sizeof *handicaps);
    if (!handicaps)
        return out_of_memory(err);
    for (int g = 0; g < builder->group_count; g++) {
        const lesson *taught = tuned ? find_lesson(tuned, job->graph, &builder->groups[g]) : NULL;
        cvd_problem *problem = builder->problems[g];
        handicaps[g] = taught ? KEPT_GROUP_HANDICAP : 1;
        if (taught && !problem->counted) /* equal steps share a problem, and the first decides */
            follow(problem, taught, job->workspace_limit_bytes);
        problem->counted |= taught != NULL;
    }
    const cvd_status status = cvd_plan_builder_choose(builder, handicaps, out, err);
    free(handicaps);
    out->source = tuned ? "nearest" : "heuristic";
    return status;
}

cvd_status cvd_size_planner_plan(const cvd_size_planner *planner, const cvd_tuning_job *job,
                                 int batch, cvd_plan *out, cvd_error *err)
{
    cvd_tuner tuner = scratch_tuner(planner);
    cvd_tuning_job guessing = *job;
    guessing.mode = CVD_TUNING_HEURISTIC;
    const cvd_plan_key key = {.job = &guessing, .device = planner->device, .batch = batch};
    cvd_plan_builder builder = {0};
    *out = (cvd_plan){0};
    cvd_status status = cvd_plan_builder_open(&builder, &tuner, &key, err);
    if (status == CVD_OK)
        status = choose(&builder, find_nearest(planner, work_of(job->graph, batch)), out, err);
    if (status != CVD_OK)
        cvd_plan_free(out);
    cvd_plan_builder_close(&builder);
    cvd_problem_table_free(&tuner.problems);
    return status;
}
