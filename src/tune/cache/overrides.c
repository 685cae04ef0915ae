#include "tune/cache/overrides.h"

#include "base/arith.h"
#include "base/hash.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool add(cvd_overrides *rules, cvd_override rule)
{
    for (int i = 0; i < rules->count; i++) {
        const cvd_override *other = &rules->items[i];
        if (strcmp(other->id, rule.id) == 0 ||
            (rule.is_pin && other->is_pin && other->problem == rule.problem))
            return true;
    }
    cvd_override *grown = reallocarray(rules->items, (size_t)rules->count + 1, sizeof *grown);
    if (!grown)
        return false;
    rules->items = grown;
    grown[rules->count++] = rule;
    return true;
}

bool cvd_overrides_add(cvd_overrides *rules, size_t cache, bool is_pin, const char *problem_key,
                       const char *algorithm, const char *config)
{
    cvd_override rule = {.is_pin = is_pin,
                         .cache = cache,
                         .for_all_problems = !*problem_key,
                         .problem = cvd_hash_text(CVD_HASH_START, problem_key)};
    snprintf(rule.name.algorithm, sizeof rule.name.algorithm, "%s", algorithm);
    snprintf(rule.name.config, sizeof rule.name.config, "%s", config);
    const uint64_t id = cvd_hash_text(
        cvd_hash_text(cvd_hash_text(rule.problem, is_pin ? "pin" : "ban"), algorithm), config);
    snprintf(rule.id, sizeof rule.id, "%016" PRIx64, id);
    return add(rules, rule);
}

bool cvd_overrides_carry_over(cvd_overrides *rules, const cvd_overrides *earlier, size_t cache)
{
    for (int i = 0; i < earlier->count; i++)
        if (earlier->items[i].cache == cache && !add(rules, earlier->items[i]))
            return false;
    return true;
}

void cvd_overrides_free(cvd_overrides *rules)
{
    free(rules->items);
    *rules = (cvd_overrides){0};
}

/* Steps over a word such as "cufft=12000". A rule must not lapse when a library is updated. */
static const char *past_library_version(const char *config)
{
    static const char *const libraries[] = {"cublaslt=", "cufft="};
    for (size_t i = 0; i < CVD_COUNT(libraries); i++)
        if (strncmp(config, libraries[i], strlen(libraries[i])) == 0)
            return config + strcspn(config, " ");
    return config;
}

static bool is_same_config(const char *a, const char *b)
{
    for (;; a++, b++) {
        a = past_library_version(a);
        b = past_library_version(b);
        if (*a != *b || !*a)
            return *a == *b;
    }
}

bool cvd_name_covers(const cvd_candidate_name *name, const cvd_candidate *candidate)
{
    return strcmp(name->algorithm, candidate->algorithm->name) == 0 &&
           (!name->config[0] || is_same_config(name->config, candidate->config.text));
}

static bool applies(const cvd_override *rule, uint64_t problem)
{
    return rule->for_all_problems || rule->problem == problem;
}

void cvd_overrides_mark(const cvd_overrides *rules, cvd_problem *problem)
{
    const uint64_t hash = cvd_hash_text(CVD_HASH_START, problem->key);
    for (int i = 0; i < problem->result_count; i++)
        problem->results[i].entry.pinned = problem->results[i].entry.banned = false;
    for (int r = 0; r < rules->count; r++) {
        const cvd_override *rule = &rules->items[r];
        for (int i = 0; applies(rule, hash) && i < problem->result_count; i++) {
            cvd_entry *entry = &problem->results[i].entry;
            if (cvd_name_covers(&rule->name, &entry->candidate))
                *(rule->is_pin ? &entry->pinned : &entry->banned) = true;
        }
    }
}

static bool touches(const cvd_override *rule, const cvd_problem *problem)
{
    for (int i = 0; i < problem->result_count; i++)
        if (cvd_name_covers(&rule->name, &problem->results[i].entry.candidate))
            return true;
    return false;
}

/* Called for each rule and each group whose candidates it touches. False ends the walk. */
typedef bool visitor(const cvd_override *rule, const cvd_group *group, void *context);

/* False if a visitor ended it, or memory ran out. */
static bool walk(const cvd_plan_key *key, visitor *visit, void *context)
{
    const cvd_overrides *rules = key->rules;
    if (rules->count == 0)
        return true;
    cvd_error ignored;
    cvd_group_list groups;
    bool going =
        cvd_groups_list(&groups, key->device->backend, key->job->graph, &ignored) == CVD_OK;
    for (int g = 0; going && g < groups.count; g++) {
        const cvd_choice choice = cvd_plan_choice(key->job, key->batch, &groups.items[g]);
        cvd_problem *problem;
        const cvd_step step = cvd_choice_step(&choice);
        going = cvd_problem_table_find(key->problems, &step, &problem, &ignored) == CVD_OK &&
                cvd_problem_list(problem, key->device, &ignored) == CVD_OK;
        const uint64_t hash = going ? cvd_hash_text(CVD_HASH_START, problem->key) : 0;
        for (int r = 0; going && r < rules->count; r++)
            if (applies(&rules->items[r], hash) && touches(&rules->items[r], problem))
                going = visit(&rules->items[r], &groups.items[g], context);
    }
    free(groups.items);
    return going;
}

static bool append_id(const cvd_override *rule, const cvd_group *group, void *context)
{
    (void)group;
    cvd_text *ids = context;
    if (!ids->data || !strstr(ids->data, rule->id))
        cvd_text_printf(ids, "%s%s", ids->length ? " " : "", rule->id);
    return true;
}

void cvd_overrides_list_ids(const cvd_plan_key *key, cvd_text *out)
{
    if (!walk(key, append_id, out))
        out->failed = true;
}

typedef struct {
    const cvd_plan *plan;
    const char *ids;
} locked_plan;

static const cvd_choice *choice_with(const cvd_plan *plan, int layer)
{
    for (int s = 0; s < plan->choice_count; s++)
        for (int i = 0; i < plan->choices[s].layer_count; i++)
            if (plan->choices[s].layers[i] == layer)
                return &plan->choices[s];
    return NULL;
}

static bool is_obeyed(const cvd_override *rule, const cvd_group *group, void *context)
{
    const locked_plan *plan = context;
    const cvd_choice *choice = choice_with(plan->plan, group->layers[0]);
    const bool runs_it = choice && cvd_name_covers(&rule->name, &choice->candidate);
    /* A pin that the plan was made under and does not follow is one that could not be met. */
    if (rule->is_pin)
        return runs_it || strstr(plan->ids, rule->id);
    return !runs_it || choice->layer_count != group->layer_count;
}

static bool all_remain(const cvd_overrides *rules, const char *ids)
{
    for (ids += strspn(ids, " "); *ids; ids += strspn(ids, " ")) {
        const size_t length = strcspn(ids, " ");
        int r = 0;
        while (r < rules->count && strncmp(rules->items[r].id, ids, length) != 0)
            r++;
        if (r == rules->count)
            return false;
        ids += length;
    }
    return true;
}

bool cvd_overrides_allow(const cvd_plan_key *key, const cvd_plan *plan, const char *ids)
{
    return all_remain(key->rules, ids) && walk(key, is_obeyed, &(locked_plan){plan, ids});
}
