/* network_search.c: coordinate descent over a plan's distinct problems. All steps of one problem
 * switch together, which makes a gain easier to see and the search shorter. Before
 * that, each fused problem that won or lost narrowly alone is tried the other way. */
#include "tune/search/network_search.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/log.h"
#include "planner/memory_plan.h"
#include "tune/search/noise.h"
#include "tune/search/ranking.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_STEPS = 2048, PASSES = 2, DRIFTS_KEPT = 9, FIRST_DRIFTS = 5, CLOSING_ROUNDS = 3 };

static const double BUDGET_S = 2, SLOWEST_NETWORK_S = 25e-3;
static const double GLANCE_S = 2e-3, CLOSE_LOOK_S = 6e-3, WARM_UP_S = 30e-3;
static const double LEAST_NOISE = 1e-3, PROVISIONAL_NOISE = 0.1;
static const double FUSION_MARGIN = 0.2;

typedef struct {
    const cvd_problem *problem;
    const cvd_entry *contenders[CVD_MAX_CONTENDERS];
    int contender_count;
    const cvd_entry *first, *incumbent; /* the one that the plan came with, and the best so far */
    double promise_s;                   /* the time of all its steps, each alone */
    int first_step;
} coordinate;

typedef struct {
    const cvd_plan_builder *builder;
    const cvd_plan_key *key; /* the draft's */
    double *handicaps;       /* by group: those that gave the plan's cover */
    cvd_racer_client *child;
    cvd_plan *plan;         /* holds whatever is being timed */
    cvd_problem **problems; /* by step */
    cvd_placed_step *placed;
    coordinate *coordinates;
    int coordinate_count;
    double timeout_s;
    int64_t start_ns;
    double seconds;             /* the incumbents' latest time */
    double drifts[DRIFTS_KEPT]; /* how far it moved each time that it was taken again */
    int drift_count;
    cvd_noise noise;
} network_search;

static double sum_alone_s(const cvd_plan *plan)
{
    double seconds = 0;
    for (int i = 0; i < plan->choice_count; i++)
        seconds += plan->choices[i].seconds;
    return seconds;
}

bool cvd_network_search_suits(const cvd_plan *plan)
{
    return plan->choice_count > 1 && plan->choice_count <= MAX_STEPS &&
           sum_alone_s(plan) <= SLOWEST_NETWORK_S;
}

static int by_promise(const void *left, const void *right)
{
    const coordinate *a = left, *b = right;
    if (a->promise_s != b->promise_s)
        return a->promise_s > b->promise_s ? -1 : 1;
    return a->first_step - b->first_step;
}

static cvd_status find_problems(network_search *d, cvd_error *err)
{
    for (int s = 0; s < d->plan->choice_count; s++) {
        const cvd_step step = cvd_choice_step(&d->plan->choices[s]);
        CVD_TRY(cvd_problem_table_find(d->key->problems, &step, &d->problems[s], err));
    }
    return CVD_OK;
}

static void list_coordinates(network_search *d)
{
    for (int s = 0; s < d->plan->choice_count; s++) {
        const cvd_choice *choice = &d->plan->choices[s];
        coordinate *c = d->coordinates;
        while (c < d->coordinates + d->coordinate_count && c->problem != d->problems[s])
            c++;
        if (!c->problem) {
            *c = (coordinate){.problem = d->problems[s], .first_step = s};
            c->contender_count =
                cvd_rank_contenders(c->problem, d->key->job->workspace_limit_bytes, c->contenders);
            c->first = c->incumbent = c->contenders[0];
            d->coordinate_count++;
        }
        c->promise_s += choice->seconds;
    }
    qsort(d->coordinates, (size_t)d->coordinate_count, sizeof *d->coordinates, by_promise);
}

static void field(network_search *d, const coordinate *c, const cvd_entry *entry)
{
    for (int s = c->first_step; s < d->plan->choice_count; s++) {
        if (d->problems[s] == c->problem) {
            d->plan->choices[s].candidate = entry->candidate;
            d->plan->choices[s].seconds = entry->seconds;
        }
    }
}

static void field_all(network_search *d, bool incumbents)
{
    for (const coordinate *c = d->coordinates; c < d->coordinates + d->coordinate_count; c++)
        field(d, c, incumbents ? c->incumbent : c->first);
}

/* Anew for every trial, since a rival may differ in whether it overwrites its residual. */
static cvd_status place(network_search *d, cvd_network_layout *layout, cvd_error *err)
{
    const cvd_tuning_job *job = d->key->job;
    const cvd_graph *graph = job->graph;
    cvd_plan_set set;
    CVD_TRY(cvd_plan_set_make(&set, graph, job->precision, d->plan, 1, err));
    const cvd_memory_plan *memory_plan = &set.plans[0];
    *layout = (cvd_network_layout){.step_count = d->plan->choice_count,
                                   .layer_count = graph->layer_count,
                                   .arena_bytes = set.arena_bytes,
                                   .workspace_bytes = set.workspace_bytes};
    for (int i = 0; i < graph->input_count; i++) {
        const int tensor = graph->inputs[i].tensor;
        const cvd_view view = cvd_tensor_view(graph, tensor, d->plan->batch, job->precision);
        const size_t end = memory_plan->offsets[tensor] + cvd_view_bytes(&view);
        layout->input_bytes = end > layout->input_bytes ? end : layout->input_bytes;
    }
    for (int s = 0; s < layout->step_count; s++) {
        const cvd_choice *choice = &d->plan->choices[s];
        d->placed[s] = (cvd_placed_step){.step = d->problems[s]->step,
                                         .first_layer = choice->layers[0],
                                         .depth = memory_plan->depths[s],
                                         .name = cvd_candidate_name_of(&choice->candidate),
                                         .config = choice->candidate.config};
        for (int v = 0; v < d->problems[s]->step.value_count; v++)
            d->placed[s].offsets[v] = memory_plan->offsets[choice->tensors[v]];
    }
    cvd_plan_set_free(&set);
    return CVD_OK;
}

static cvd_status measure(network_search *d, double budget_s, double *seconds, cvd_error *err)
{
    cvd_racer_request order = {
        .kind = CVD_RACER_TIME_NETWORK, .budget_s = budget_s, .steps = d->placed};
    CVD_TRY(place(d, &order.network, err));
    cvd_racer_reply answer;
    cvd_racer_ask(d->child, &order, d->timeout_s, &answer);
    if (answer.error.status != CVD_OK) {
        *err = answer.error;
        return answer.error.status;
    }
    cvd_noise_add(&d->noise, &answer.timing);
    *seconds = answer.timing.seconds;
    return CVD_OK;
}

/* Clock speeds drift, so the incumbents are timed again and again. That also shows the noise. */
static cvd_status measure_incumbents(network_search *d, double budget_s, cvd_error *err)
{
    const double before_s = d->seconds;
    CVD_TRY(measure(d, budget_s, &d->seconds, err));
    if (before_s > 0)
        d->drifts[d->drift_count++ % DRIFTS_KEPT] = fabs(d->seconds / before_s - 1);
    return CVD_OK;
}

static double noise(const network_search *d)
{
    double drifts[DRIFTS_KEPT];
    const int count = (int)cvd_min(d->drift_count, DRIFTS_KEPT);
    for (int i = 0; i < count; i++)
        drifts[i] = d->drifts[i];
    return fmax(cvd_timing_summarise(drifts, count).seconds, LEAST_NOISE);
}

static cvd_status measure_rival(network_search *d, const coordinate *c, const cvd_entry *rival,
                                double budget_s, double *seconds, cvd_error *err)
{
    field(d, c, rival);
    const cvd_status status = measure(d, budget_s, seconds, err);
    field(d, c, c->incumbent);
    if (status != CVD_OK && status != CVD_ECANCELED)
        cvd_wrap(err, "with %s (%s)", rival->candidate.algorithm->name,
                 rival->candidate.config.text);
    return status;
}

static cvd_status challenge(network_search *d, coordinate *c, const cvd_entry *rival, bool *changed,
                            cvd_error *err)
{
    double glance_s, look_s;
    CVD_TRY(measure_rival(d, c, rival, GLANCE_S, &glance_s, err));
    if (glance_s >= d->seconds * (1 - noise(d)))
        return CVD_OK;
    CVD_TRY(measure_incumbents(d, CLOSE_LOOK_S, err));
    CVD_TRY(measure_rival(d, c, rival, CLOSE_LOOK_S, &look_s, err));
    if (look_s >= d->seconds * (1 - noise(d)))
        return CVD_OK;
    c->incumbent = rival;
    field(d, c, rival);
    d->seconds = look_s;
    *changed = true;
    return CVD_OK;
}

static bool has_time(const network_search *d)
{
    return cvd_seconds_since(d->start_ns) < BUDGET_S;
}

/* Makes *other the plan, and leaves the one that was in its place. */
static cvd_status swap_cover(network_search *d, cvd_plan *other, cvd_error *err)
{
    const cvd_plan own = *d->plan;
    *d->plan = *other;
    d->plan->source = own.source;
    d->plan->provisional = own.provisional;
    *other = own;
    return find_problems(d, err);
}

static cvd_status challenge_cover(network_search *d, cvd_plan *rival, bool *wins, cvd_error *err)
{
    CVD_TRY(measure_incumbents(d, CLOSE_LOOK_S, err));
    double seconds = 0;
    cvd_status status = swap_cover(d, rival, err);
    *wins = true;
    for (int look = 0; *wins && look < 2; look++) {
        if (status == CVD_OK)
            status = measure(d, look ? CLOSE_LOOK_S : GLANCE_S, &seconds, err);
        *wins = status == CVD_OK && seconds < d->seconds * (1 - noise(d));
    }
    if (*wins)
        d->seconds = seconds;
    else
        CVD_TRY(swap_cover(d, rival, err));
    return status;
}

static void set_handicap(network_search *d, const cvd_problem *problem, double handicap)
{
    for (int g = 0; g < d->builder->group_count; g++)
        if (d->builder->problems[g] == problem)
            d->handicaps[g] = handicap;
}

static cvd_status reconsider_fusion(network_search *d, const cvd_problem *problem, cvd_error *err)
{
    bool is_used = false, wins = false;
    for (int s = 0; s < d->plan->choice_count; s++)
        is_used |= d->problems[s] == problem;
    set_handicap(d, problem, is_used ? 1 + FUSION_MARGIN : 1 - FUSION_MARGIN);
    cvd_plan rival;
    cvd_status status = cvd_plan_builder_choose(d->builder, d->handicaps, &rival, err);
    if (status == CVD_OK && rival.hash != d->plan->hash && cvd_network_search_suits(&rival))
        status = challenge_cover(d, &rival, &wins, err);
    cvd_plan_free(&rival);
    if (!wins)
        set_handicap(d, problem, 1);
    return status;
}

static cvd_status reconsider_cover(network_search *d, cvd_error *err)
{
    const cvd_plan_builder *builder = d->builder;
    for (int g = 0; g < builder->group_count; g++)
        d->handicaps[g] = 1;
    for (int g = d->key->job->graph->layer_count; g < builder->group_count; g++) {
        int first = 0;
        while (builder->problems[first] != builder->problems[g])
            first++;
        if (first == g && cvd_seconds_since(d->start_ns) < BUDGET_S / 2 &&
            cvd_rank_winner(builder->problems[g], d->key->job->workspace_limit_bytes))
            CVD_TRY(reconsider_fusion(d, builder->problems[g], err));
    }
    return CVD_OK;
}

static cvd_status run_pass(network_search *d, bool *changed, cvd_error *err)
{
    for (int i = 0; i < d->coordinate_count && has_time(d); i++) {
        coordinate *c = &d->coordinates[i];
        const cvd_entry *holder = c->incumbent;
        if (c->contender_count > 1)
            CVD_TRY(measure_incumbents(d, GLANCE_S, err));
        for (int j = 0; j < c->contender_count && has_time(d); j++)
            if (c->contenders[j] != holder)
                CVD_TRY(challenge(d, c, c->contenders[j], changed, err));
    }
    return CVD_OK;
}

/* Times the outcome and the start in turns, and goes back if the gains were only noise. */
static cvd_status conclude(network_search *d, bool changed, cvd_error *err)
{
    double after_s[CLOSING_ROUNDS], before_s[CLOSING_ROUNDS];
    for (int round = 0; round < CLOSING_ROUNDS; round++) {
        field_all(d, true);
        CVD_TRY(measure(d, CLOSE_LOOK_S, &after_s[round], err));
        before_s[round] = after_s[round];
        field_all(d, false);
        if (changed)
            CVD_TRY(measure(d, CLOSE_LOOK_S, &before_s[round], err));
    }
    cvd_plan *plan = d->plan;
    plan->seconds = cvd_timing_summarise(after_s, CLOSING_ROUNDS).seconds;
    plan->first_seconds = cvd_timing_summarise(before_s, CLOSING_ROUNDS).seconds;
    plan->provisional |= noise(d) > PROVISIONAL_NOISE || cvd_noise_is_high(&d->noise);
    if (plan->seconds < plan->first_seconds)
        return CVD_OK;
    plan->seconds = plan->first_seconds;
    for (int i = 0; i < d->coordinate_count; i++)
        d->coordinates[i].incumbent = d->coordinates[i].first;
    return CVD_OK;
}

static cvd_status descend(network_search *d, cvd_error *err)
{
    if (!d->child->pid)
        CVD_TRY(cvd_racer_start(d->child, err));
    double ignored_s; /* this one also packs the weights, so the budget starts after it */
    CVD_TRY(measure(d, WARM_UP_S, &ignored_s, err));
    d->start_ns = cvd_now_ns();
    while (d->drift_count < FIRST_DRIFTS)
        CVD_TRY(measure_incumbents(d, GLANCE_S, err));

    CVD_TRY(reconsider_cover(d, err));
    list_coordinates(d);
    bool ever_changed = false, changed = true;
    for (int pass = 0; pass < PASSES && changed; pass++) {
        changed = false;
        CVD_TRY(run_pass(d, &changed, err));
        ever_changed |= changed;
    }
    return conclude(d, ever_changed, err);
}

static cvd_status descend_or_warn(network_search *d, cvd_error *err)
{
    CVD_TRY(find_problems(d, err));
    const cvd_status status = descend(d, err);
    field_all(d, true);
    if (status == CVD_ECANCELED)
        return status;
    if (status != CVD_OK) {
        cvd_racer_stop(d->child);
        cvd_log_warning(
            "timing all of %s at batch %d failed, so its plan stays as it was by then: %s",
            d->key->job->name, d->plan->batch, err->text);
    }
    return cvd_plan_seal(d->plan, err);
}

cvd_status cvd_network_search_run(const cvd_plan_builder *builder, cvd_racer_client *child,
                                  cvd_plan *plan, cvd_error *err)
{
    const size_t count = (size_t)builder->key.job->graph->layer_count; /* the most steps */
    network_search d = {.builder = builder,
                        .key = &builder->key,
                        .handicaps = calloc((size_t)builder->group_count, sizeof(double)),
                        .child = child,
                        .plan = plan,
                        .problems = calloc(count, sizeof(cvd_problem *)),
                        .placed = calloc(count, sizeof(cvd_placed_step)),
                        .coordinates = calloc(count, sizeof(coordinate)),
                        .timeout_s =
                            cvd_tuning_patience_s(child->options) + 1000 * sum_alone_s(plan)};
    cvd_status status;
    if (d.handicaps && d.problems && d.placed && d.coordinates)
        status = descend_or_warn(&d, err);
    else
        status = cvd_fail(err, CVD_ENOMEM, "time a network: out of host memory");
    free(d.handicaps);
    free(d.problems);
    free(d.placed);
    free(d.coordinates);
    return status;
}
