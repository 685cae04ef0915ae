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

enum { PASSES = 2, DRIFTS_KEPT = 9, FIRST_DRIFTS = 5, CLOSING_ROUNDS = 3 };

/* The search ends after its budget. A longer or slower network would allow too few comparisons. */
enum { MAX_STEPS = 2048 };
static const double BUDGET_S = 2, SLOWEST_NETWORK_S = 25e-3;
/* A rival must beat the noise twice: in a quick timing, and then in a longer one. */
static const double QUICK_TIMING_S = 2e-3, LONG_TIMING_S = 6e-3, WARM_UP_S = 30e-3;
/* Noise is the median relative change between repeated timings of the same plan. */
static const double LEAST_NOISE = 1e-3, PROVISIONAL_NOISE = 0.1;
static const double FUSION_MARGIN = 0.2; /* a win or loss by less than this share is narrow */

typedef struct {
    const cvd_problem *problem;
    const cvd_entry *contenders[CVD_MAX_CONTENDERS];
    int contender_count;
    const cvd_entry *first, *incumbent; /* the one that the plan came with, and the best so far */
    double alone_s;                     /* the time of all its steps, each alone */
    int first_step;
} coordinate;

typedef struct {
    const cvd_plan_builder *builder;
    const cvd_plan_key *key; /* the builder's */
    double *handicaps;       /* by group: those that gave the plan's cover */
    cvd_racer_client *racer;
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

static int by_time_alone(const void *left, const void *right)
{
    const coordinate *a = left, *b = right;
    if (a->alone_s != b->alone_s)
        return a->alone_s > b->alone_s ? -1 : 1;
    return a->first_step - b->first_step;
}

static cvd_status find_problems(network_search *state, cvd_error *err)
{
    for (int s = 0; s < state->plan->choice_count; s++) {
        const cvd_step step = cvd_choice_step(&state->plan->choices[s]);
        CVD_TRY(cvd_problem_table_find(state->key->problems, &step, &state->problems[s], err));
    }
    return CVD_OK;
}

static void list_coordinates(network_search *state)
{
    for (int s = 0; s < state->plan->choice_count; s++) {
        const cvd_choice *choice = &state->plan->choices[s];
        coordinate *c = state->coordinates;
        while (c < state->coordinates + state->coordinate_count && c->problem != state->problems[s])
            c++;
        if (!c->problem) {
            *c = (coordinate){.problem = state->problems[s], .first_step = s};
            c->contender_count = cvd_rank_contenders(
                c->problem, state->key->job->workspace_limit_bytes, c->contenders);
            c->first = c->incumbent = c->contenders[0];
            state->coordinate_count++;
        }
        c->alone_s += choice->seconds;
    }
    qsort(state->coordinates, (size_t)state->coordinate_count, sizeof *state->coordinates,
          by_time_alone);
}

static void assign(network_search *state, const coordinate *c, const cvd_entry *entry)
{
    for (int s = c->first_step; s < state->plan->choice_count; s++) {
        if (state->problems[s] == c->problem) {
            state->plan->choices[s].candidate = entry->candidate;
            state->plan->choices[s].seconds = entry->seconds;
        }
    }
}

static void assign_all(network_search *state, bool incumbents)
{
    for (const coordinate *c = state->coordinates; c < state->coordinates + state->coordinate_count;
         c++)
        assign(state, c, incumbents ? c->incumbent : c->first);
}

/* Memory is planned again for every timing, since a rival may differ in whether it overwrites its
 * residual. */
static cvd_status place(network_search *state, cvd_network_layout *layout, cvd_error *err)
{
    const cvd_tuning_job *job = state->key->job;
    const cvd_graph *graph = job->graph;
    cvd_plan_set set;
    CVD_TRY(cvd_plan_set_make(&set, graph, job->precision, state->plan, 1, err));
    const cvd_memory_plan *memory_plan = &set.plans[0];
    *layout = (cvd_network_layout){.step_count = state->plan->choice_count,
                                   .layer_count = graph->layer_count,
                                   .arena_bytes = set.arena_bytes,
                                   .workspace_bytes = set.workspace_bytes};
    for (int i = 0; i < graph->input_count; i++) {
        const int tensor = graph->inputs[i].tensor;
        const cvd_view view = cvd_tensor_view(graph, tensor, state->plan->batch, job->precision);
        const size_t end = memory_plan->offsets[tensor] + cvd_view_bytes(&view);
        layout->input_bytes = end > layout->input_bytes ? end : layout->input_bytes;
    }
    for (int s = 0; s < layout->step_count; s++) {
        const cvd_choice *choice = &state->plan->choices[s];
        state->placed[s] = (cvd_placed_step){.step = state->problems[s]->step,
                                             .first_layer = choice->layers[0],
                                             .depth = memory_plan->depths[s],
                                             .name = cvd_candidate_name_of(&choice->candidate),
                                             .config = choice->candidate.config};
        const cvd_step step = cvd_choice_step(choice);
        for (int v = 0; v < step.value_count; v++)
            state->placed[s].offsets[v] =
                memory_plan->offsets[choice->tensors[v]] + (size_t)step.values[v].view.start_bytes;
    }
    cvd_plan_set_free(&set);
    return CVD_OK;
}

static cvd_status measure(network_search *state, double budget_s, double *seconds, cvd_error *err)
{
    cvd_racer_request request = {
        .kind = CVD_RACER_TIME_NETWORK, .budget_s = budget_s, .steps = state->placed};
    CVD_TRY(place(state, &request.network, err));
    cvd_racer_reply reply;
    cvd_racer_ask(state->racer, &request, state->timeout_s, &reply);
    if (reply.error.status != CVD_OK) {
        *err = reply.error;
        return reply.error.status;
    }
    cvd_noise_add(&state->noise, &reply.timing);
    *seconds = reply.timing.seconds;
    return CVD_OK;
}

/* Clock speeds drift, so the incumbents are timed again and again. That also shows the noise. */
static cvd_status measure_incumbents(network_search *state, double budget_s, cvd_error *err)
{
    const double before_s = state->seconds;
    CVD_TRY(measure(state, budget_s, &state->seconds, err));
    if (before_s > 0)
        state->drifts[state->drift_count++ % DRIFTS_KEPT] = fabs(state->seconds / before_s - 1);
    return CVD_OK;
}

static double noise(const network_search *state)
{
    double drifts[DRIFTS_KEPT];
    const int count = (int)cvd_min(state->drift_count, DRIFTS_KEPT);
    for (int i = 0; i < count; i++)
        drifts[i] = state->drifts[i];
    return fmax(cvd_timing_summarise(drifts, count).seconds, LEAST_NOISE);
}

static cvd_status measure_rival(network_search *state, const coordinate *c, const cvd_entry *rival,
                                double budget_s, double *seconds, cvd_error *err)
{
    assign(state, c, rival);
    const cvd_status status = measure(state, budget_s, seconds, err);
    assign(state, c, c->incumbent);
    if (status != CVD_OK && status != CVD_ECANCELED)
        cvd_wrap(err, "with %s (%s)", rival->candidate.algorithm->name,
                 rival->candidate.config.text);
    return status;
}

static cvd_status challenge(network_search *state, coordinate *c, const cvd_entry *rival,
                            bool *changed, cvd_error *err)
{
    double quick_s, long_s;
    CVD_TRY(measure_rival(state, c, rival, QUICK_TIMING_S, &quick_s, err));
    if (quick_s >= state->seconds * (1 - noise(state)))
        return CVD_OK;
    CVD_TRY(measure_incumbents(state, LONG_TIMING_S, err));
    CVD_TRY(measure_rival(state, c, rival, LONG_TIMING_S, &long_s, err));
    if (long_s >= state->seconds * (1 - noise(state)))
        return CVD_OK;
    c->incumbent = rival;
    assign(state, c, rival);
    state->seconds = long_s;
    *changed = true;
    return CVD_OK;
}

static bool has_time(const network_search *state)
{
    return cvd_seconds_since(state->start_ns) < BUDGET_S;
}

/* Makes *other the plan, and leaves the one that was in its place. */
static cvd_status swap_cover(network_search *state, cvd_plan *other, cvd_error *err)
{
    const cvd_plan own = *state->plan;
    *state->plan = *other;
    state->plan->source = own.source;
    state->plan->provisional = own.provisional;
    *other = own;
    return find_problems(state, err);
}

static cvd_status challenge_cover(network_search *state, cvd_plan *rival, bool *wins,
                                  cvd_error *err)
{
    CVD_TRY(measure_incumbents(state, LONG_TIMING_S, err));
    double seconds = 0;
    cvd_status status = swap_cover(state, rival, err);
    *wins = true;
    for (int look = 0; *wins && look < 2; look++) {
        if (status == CVD_OK)
            status = measure(state, look ? LONG_TIMING_S : QUICK_TIMING_S, &seconds, err);
        *wins = status == CVD_OK && seconds < state->seconds * (1 - noise(state));
    }
    if (*wins)
        state->seconds = seconds;
    else
        CVD_TRY(swap_cover(state, rival, err));
    return status;
}

static void set_handicap(network_search *state, const cvd_problem *problem, double handicap)
{
    for (int g = 0; g < state->builder->group_count; g++)
        if (state->builder->problems[g] == problem)
            state->handicaps[g] = handicap;
}

static cvd_status reconsider_fusion(network_search *state, const cvd_problem *problem,
                                    cvd_error *err)
{
    bool is_used = false, wins = false;
    for (int s = 0; s < state->plan->choice_count; s++)
        is_used |= state->problems[s] == problem;
    set_handicap(state, problem, is_used ? 1 + FUSION_MARGIN : 1 - FUSION_MARGIN);
    cvd_plan rival;
    cvd_status status = cvd_plan_builder_choose(state->builder, state->handicaps, &rival, err);
    if (status == CVD_OK && rival.hash != state->plan->hash && cvd_network_search_suits(&rival))
        status = challenge_cover(state, &rival, &wins, err);
    cvd_plan_free(&rival);
    if (!wins)
        set_handicap(state, problem, 1);
    return status;
}

static cvd_status reconsider_cover(network_search *state, cvd_error *err)
{
    const cvd_plan_builder *builder = state->builder;
    for (int g = 0; g < builder->group_count; g++)
        state->handicaps[g] = 1;
    for (int g = builder->single_count; g < builder->group_count; g++) {
        int first = 0;
        while (builder->problems[first] != builder->problems[g])
            first++;
        if (first == g && cvd_seconds_since(state->start_ns) < BUDGET_S / 2 &&
            cvd_rank_winner(builder->problems[g], state->key->job->workspace_limit_bytes))
            CVD_TRY(reconsider_fusion(state, builder->problems[g], err));
    }
    return CVD_OK;
}

static cvd_status run_pass(network_search *state, bool *changed, cvd_error *err)
{
    for (int i = 0; i < state->coordinate_count && has_time(state); i++) {
        coordinate *c = &state->coordinates[i];
        const cvd_entry *holder = c->incumbent;
        if (c->contender_count > 1)
            CVD_TRY(measure_incumbents(state, QUICK_TIMING_S, err));
        for (int j = 0; j < c->contender_count && has_time(state); j++)
            if (c->contenders[j] != holder)
                CVD_TRY(challenge(state, c, c->contenders[j], changed, err));
    }
    return CVD_OK;
}

/* Times the new plan and the first one alternately, and goes back if the gains were only noise. */
static cvd_status confirm_gains(network_search *state, bool changed, cvd_error *err)
{
    double after_s[CLOSING_ROUNDS], before_s[CLOSING_ROUNDS];
    for (int round = 0; round < CLOSING_ROUNDS; round++) {
        assign_all(state, true);
        CVD_TRY(measure(state, LONG_TIMING_S, &after_s[round], err));
        before_s[round] = after_s[round];
        assign_all(state, false);
        if (changed)
            CVD_TRY(measure(state, LONG_TIMING_S, &before_s[round], err));
    }
    cvd_plan *plan = state->plan;
    plan->seconds = cvd_timing_summarise(after_s, CLOSING_ROUNDS).seconds;
    plan->first_seconds = cvd_timing_summarise(before_s, CLOSING_ROUNDS).seconds;
    plan->provisional |= noise(state) > PROVISIONAL_NOISE || cvd_noise_is_high(&state->noise);
    if (plan->seconds < plan->first_seconds)
        return CVD_OK;
    plan->seconds = plan->first_seconds;
    for (int i = 0; i < state->coordinate_count; i++)
        state->coordinates[i].incumbent = state->coordinates[i].first;
    return CVD_OK;
}

static cvd_status search(network_search *state, cvd_error *err)
{
    if (!state->racer->pid)
        CVD_TRY(cvd_racer_start(state->racer, err));
    double ignored_s; /* this one also packs the weights, so the budget starts after it */
    CVD_TRY(measure(state, WARM_UP_S, &ignored_s, err));
    state->start_ns = cvd_now_ns();
    while (state->drift_count < FIRST_DRIFTS)
        CVD_TRY(measure_incumbents(state, QUICK_TIMING_S, err));

    CVD_TRY(reconsider_cover(state, err));
    list_coordinates(state);
    bool ever_changed = false, changed = true;
    for (int pass = 0; pass < PASSES && changed; pass++) {
        changed = false;
        CVD_TRY(run_pass(state, &changed, err));
        ever_changed |= changed;
    }
    return confirm_gains(state, ever_changed, err);
}

static cvd_status search_or_warn(network_search *state, cvd_error *err)
{
    CVD_TRY(find_problems(state, err));
    const cvd_status status = search(state, err);
    assign_all(state, true);
    if (status == CVD_ECANCELED)
        return status;
    if (status != CVD_OK) {
        cvd_racer_stop(state->racer);
        cvd_log_warning(
            "timing all of %s at batch %d failed, so its plan stays as it was by then: %s",
            state->key->job->name, state->plan->batch, err->text);
    }
    return cvd_plan_seal(state->plan, err);
}

cvd_status cvd_network_search_run(const cvd_plan_builder *builder, cvd_racer_client *racer,
                                  cvd_plan *plan, cvd_error *err)
{
    const size_t count = (size_t)builder->key.job->graph->layer_count; /* the most steps */
    network_search state = {.builder = builder,
                            .key = &builder->key,
                            .handicaps = calloc((size_t)builder->group_count, sizeof(double)),
                            .racer = racer,
                            .plan = plan,
                            .problems = calloc(count, sizeof(cvd_problem *)),
                            .placed = calloc(count, sizeof(cvd_placed_step)),
                            .coordinates = calloc(count, sizeof(coordinate)),
                            .timeout_s = CVD_RACER_TIMEOUT_S + 1000 * sum_alone_s(plan)};
    cvd_status status;
    if (state.handicaps && state.problems && state.placed && state.coordinates)
        status = search_or_warn(&state, err);
    else
        status = cvd_fail(err, CVD_ENOMEM, "time a network: out of host memory");
    free(state.handicaps);
    free(state.problems);
    free(state.placed);
    free(state.coordinates);
    return status;
}
