#include "tune/search/problem_table.h"

#include "tune/cache/offline_device.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int compare_problems(const void *a, const void *b)
{
    return strcmp(((const cvd_problem *)a)->key, ((const cvd_problem *)b)->key);
}

static void free_problem(void *node)
{
    cvd_problem *problem = node;
    free(problem->results);
    free(problem->key);
    free(problem);
}

void cvd_problem_table_free(cvd_problem_table *problems)
{
    tdestroy(problems->root, free_problem);
    problems->root = NULL;
}

static void expire_problem(const void *node, VISIT visit, int depth)
{
    (void)visit, (void)depth;
    (*(cvd_problem *const *)node)->loaded = false;
}

void cvd_problem_table_expire(cvd_problem_table *problems)
{
    twalk(problems->root, expire_problem);
}

cvd_status cvd_problem_table_find(cvd_problem_table *problems, const cvd_step *step,
                                  cvd_problem **out, cvd_error *err)
{
    cvd_text key = {0};
    cvd_step_key(step, &key);
    cvd_problem *problem = key.failed ? NULL : calloc(1, sizeof *problem);
    if (!problem) {
        cvd_text_free(&key);
        return cvd_fail(err, CVD_ENOMEM, "add a problem: out of host memory");
    }
    problem->key = key.data;
    problem->step = *step;
    for (int i = 0; i < step->node_count; i++) {
        cvd_node *node = &problem->step.nodes[i];
        node->weights = node->bias = node->weight_scales = NULL;
    }
    cvd_problem **node = tsearch(problem, &problems->root, compare_problems);
    if (!node || *node != problem)
        free_problem(problem);
    if (!node)
        return cvd_fail(err, CVD_ENOMEM, "add a problem: out of host memory");
    *out = *node;
    return CVD_OK;
}

static size_t configs_for(const cvd_algorithm *algorithm, const cvd_problem *problem,
                          const cvd_device *device, cvd_config out[CVD_MAX_CONFIGS])
{
    const cvd_step *step = &problem->step;
    if (algorithm->configs &&
        (!cvd_algorithm_concerns(algorithm, step) || algorithm->refusal(step, device)))
        return 0;
    /* Most algorithms refuse, and clearing this for them too would take half of planning's time. */
    memset(out, 0, CVD_MAX_CONFIGS * sizeof *out);
    return algorithm->configs ? algorithm->configs(step, device, out)
                              : cvd_offline_configs(device, algorithm, problem->key, out);
}

/* Equal estimates keep the backend's order. */
static void insert_by_estimate(cvd_tracked_entry *results, int count,
                               const cvd_candidate *candidate)
{
    int at = count;
    while (at > 0 &&
           results[at - 1].entry.candidate.config.estimate_s > candidate->config.estimate_s)
        at--;
    memmove(&results[at + 1], &results[at], (size_t)(count - at) * sizeof *results);
    results[at] =
        (cvd_tracked_entry){.entry = {.candidate = *candidate, .outcome = CVD_OUTCOME_NOT_RACED}};
}

cvd_status cvd_problem_list(cvd_problem *problem, const cvd_device *device, cvd_error *err)
{
    if (problem->results)
        return CVD_OK;
    cvd_tracked_entry *results = NULL;
    int count = 0;
    for (size_t i = 0; i < device->backend->algorithm_count; i++) {
        const cvd_algorithm *algorithm = device->backend->algorithms[i];
        cvd_config configs[CVD_MAX_CONFIGS];
        const size_t config_count = configs_for(algorithm, problem, device, configs);
        if (config_count == 0)
            continue;
        cvd_tracked_entry *grown =
            realloc(results, ((size_t)count + config_count) * sizeof *results);
        if (!grown) {
            free(results);
            return cvd_fail(err, CVD_ENOMEM, "list candidates: out of host memory");
        }
        results = grown;
        for (size_t j = 0; j < config_count; j++)
            insert_by_estimate(results, count++, &(cvd_candidate){algorithm, configs[j]});
    }
    problem->results = results;
    problem->result_count = count;
    return CVD_OK;
}

cvd_candidate_name cvd_candidate_name_of(const cvd_candidate *candidate)
{
    cvd_candidate_name name = {.revision = candidate->algorithm->revision};
    snprintf(name.algorithm, sizeof name.algorithm, "%s", candidate->algorithm->name);
    snprintf(name.config, sizeof name.config, "%s", candidate->config.text);
    return name;
}

const cvd_algorithm *cvd_named_algorithm(const cvd_device *device, const cvd_candidate_name *name)
{
    for (size_t i = 0; i < device->backend->algorithm_count; i++) {
        const cvd_algorithm *algorithm = device->backend->algorithms[i];
        if (algorithm->revision == name->revision && strcmp(algorithm->name, name->algorithm) == 0)
            return algorithm;
    }
    return NULL;
}

bool cvd_problem_offers(cvd_problem *problem, const cvd_device *device,
                        const cvd_candidate_name *name, cvd_candidate *out)
{
    const cvd_algorithm *algorithm = cvd_named_algorithm(device, name);
    if (!algorithm)
        return false;
    cvd_candidate *offered = &problem->offered;
    if (offered->algorithm != algorithm || strcmp(offered->config.text, name->config) != 0) {
        cvd_config configs[CVD_MAX_CONFIGS];
        const size_t count = configs_for(algorithm, problem, device, configs);
        size_t at = 0;
        while (at < count && strcmp(configs[at].text, name->config) != 0)
            at++;
        if (at == count)
            return false;
        *offered = (cvd_candidate){algorithm, configs[at]};
    }
    *out = *offered;
    return true;
}

void cvd_entry_reset(cvd_entry *entry, cvd_race_outcome outcome)
{
    *entry = (cvd_entry){.candidate = entry->candidate,
                         .outcome = outcome,
                         .pinned = entry->pinned,
                         .banned = entry->banned};
}

bool cvd_outcome_is_settled(cvd_race_outcome outcome)
{
    return outcome != CVD_OUTCOME_NOT_RACED && !cvd_outcome_is_kept_out(outcome);
}

bool cvd_outcome_is_kept_out(cvd_race_outcome outcome)
{
    return outcome == CVD_OUTCOME_OVER_LIMIT || outcome == CVD_OUTCOME_BANNED;
}

bool cvd_outcome_is_timed(cvd_race_outcome outcome)
{
    return outcome == CVD_OUTCOME_OK || outcome == CVD_OUTCOME_UNCHECKED;
}

bool cvd_outcome_is_failure(cvd_race_outcome outcome)
{
    return cvd_outcome_is_settled(outcome) && !cvd_outcome_is_timed(outcome);
}

const char *cvd_outcome_name(cvd_race_outcome outcome)
{
    /* Caches hold these words. */
    static const char *const names[] = {
        [CVD_OUTCOME_OK] = "ok",
        [CVD_OUTCOME_UNCHECKED] = "unchecked",
        [CVD_OUTCOME_WRONG] = "wrong",
        [CVD_OUTCOME_CRASHED] = "crashed",
        [CVD_OUTCOME_TIMED_OUT] = "timed_out",
        [CVD_OUTCOME_OVER_LIMIT] = "over_limit",
        [CVD_OUTCOME_BANNED] = "banned",
        [CVD_OUTCOME_NOT_RACED] = "not_raced",
    };
    return names[outcome];
}

bool cvd_outcome_parse(const char *word, cvd_race_outcome *out)
{
    for (*out = CVD_OUTCOME_OK; strcmp(word, cvd_outcome_name(*out)) != 0; (*out)++)
        if (*out == CVD_OUTCOME_NOT_RACED)
            return false;
    return true;
}
