#include "tune/cache/overrides_edit.h"

#include "base/log.h"
#include "tune/cache/cache.h"
#include "tune/cache/overrides.h"
#include "tune/cache/schema.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const cvd_override_edit *edit;
    cvd_problem_table table;
    cvd_problem **problems; /* those that the edit applies to, each once */
    int problem_count;
    uint64_t covered; /* a bit for each of the job's batches that has such a problem */
    int64_t count;
} editor;

/* By the name of one of its layers, or by that of the whole step. */
static bool is_named(const cvd_graph *graph, const cvd_group *group, const char *name)
{
    for (int i = 0; i < group->layer_count; i++)
        if (!name || strcmp(graph->layers[group->layers[i]].name, name) == 0)
            return true;
    cvd_text whole = {0};
    cvd_layers_name(graph, group->layers, group->layer_count, &whole);
    const bool named = name && whole.data && strcmp(whole.data, name) == 0;
    cvd_text_free(&whole);
    return named;
}

static bool is_offered(const cvd_problem *problem, const cvd_candidate_name *name)
{
    for (int i = 0; i < problem->result_count; i++)
        if (cvd_name_covers(name, &problem->results[i].entry.candidate))
            return true;
    return false;
}

static cvd_status consider(editor *s, const cvd_group *group, int bucket, cvd_error *err)
{
    const cvd_override_edit *edit = s->edit;
    const cvd_choice choice = cvd_plan_choice(edit->job, edit->job->batches[bucket], group);
    cvd_problem *problem;
    const cvd_step step = cvd_choice_step(&choice);
    CVD_TRY(cvd_problem_table_find(&s->table, &step, &problem, err));
    if (problem->counted)
        return CVD_OK;
    problem->counted = true;
    CVD_TRY(cvd_problem_list(problem, edit->device, err));
    if (edit->undo || is_offered(problem, &edit->name)) {
        s->problems[s->problem_count++] = problem;
        s->covered |= UINT64_C(1) << bucket;
    }
    return CVD_OK;
}

static cvd_status refuse_layer(const cvd_graph *graph, const char *layer, cvd_error *err)
{
    const char *nearest = graph->layer_count > 0 ? graph->layers[0].name : "";
    for (int i = 1; i < graph->layer_count; i++)
        nearest = cvd_nearest_word(layer, (const char *[]){nearest, graph->layers[i].name}, 2);
    return cvd_fail(err, CVD_EINVAL, "`convd explain` shows no layer \"%s\"; did you mean %s?",
                    layer, nearest);
}

/* Configurations differ between batch sizes, so one that `explain` shows may cover only some. */
static void warn_of_gaps(const editor *s)
{
    const cvd_tuning_job *job = s->edit->job;
    cvd_text gaps = {0};
    for (int b = 0; b < job->batch_count; b++)
        if (!(s->covered & UINT64_C(1) << b))
            cvd_text_printf(&gaps, "%s%d", gaps.length ? ", " : "", job->batches[b]);
    if (gaps.data)
        cvd_log_warning("it is no candidate at batch %s, so nothing is pinned there", gaps.data);
    cvd_text_free(&gaps);
}

static cvd_status find_problems(editor *s, const cvd_group *groups, int group_count, cvd_error *err)
{
    const cvd_override_edit *edit = s->edit;
    const cvd_tuning_job *job = edit->job;
    s->problems = calloc((size_t)group_count * (size_t)job->batch_count + 1, sizeof(cvd_problem *));
    if (!s->problems)
        return cvd_fail(err, CVD_ENOMEM, "list problems: out of host memory");
    bool has_layer = !edit->layer;
    for (int g = 0; g < group_count; g++) {
        if (!is_named(job->graph, &groups[g], edit->layer))
            continue;
        has_layer = true;
        for (int b = 0; b < job->batch_count; b++)
            CVD_TRY(consider(s, &groups[g], b, err));
    }
    if (!has_layer)
        return refuse_layer(job->graph, edit->layer, err);
    if (s->problem_count > 0 && edit->is_pin)
        warn_of_gaps(s);
    if (s->problem_count > 0)
        return CVD_OK;
    return cvd_fail(err, CVD_EINVAL,
                    "%s%s%s is no candidate for %s%s of %s on %s; `convd explain` lists them",
                    edit->name.algorithm, edit->name.config[0] ? " " : "", edit->name.config,
                    edit->layer ? "layer " : "any layer", edit->layer ? edit->layer : "", job->name,
                    edit->device->name);
}

static cvd_status list_problems(editor *s, cvd_error *err)
{
    cvd_group_list groups;
    cvd_status status =
        cvd_groups_list(&groups, s->edit->device->backend, s->edit->job->graph, err);
    if (status == CVD_OK)
        status = find_problems(s, groups.items, groups.count, err);
    free(groups.items);
    return status;
}

/* When undoing, an empty device, problem or configuration matches any. */
static const char undo_rules[] =
    "DELETE FROM rules WHERE kind = ?1 AND ?2 IN ('', device_key) AND ?3 IN ('', problem_key) "
    "AND algorithm = ?4 AND ?5 IN ('', config)";

static void edit_rule(cvd_sql *sql, editor *s, const cvd_problem *problem)
{
    const cvd_override_edit *edit = s->edit;
    const cvd_sql_value values[] = {
        CVD_SQL_TEXT(edit->is_pin ? "pin" : "ban"),
        CVD_SQL_TEXT(edit->device ? edit->device->key : ""),
        CVD_SQL_TEXT(problem ? problem->key : ""),
        CVD_SQL_TEXT(edit->name.algorithm),
        CVD_SQL_TEXT(edit->name.config),
        CVD_SQL_TEXT(edit->note ? edit->note : ""),
    };
    if (edit->undo) {
        s->count += cvd_sql_change(sql, undo_rules, values, 5);
        return;
    }
    if (problem) /* so that a listing can describe it */
        cvd_schema_problem(sql, cvd_schema_device(sql, edit->device), &problem->step);
    if (edit->is_pin)
        cvd_sql_run(sql, "DELETE FROM rules WHERE kind = ? AND device_key = ? AND problem_key = ?",
                    values, 3);
    s->count += cvd_sql_change(sql,
                               "INSERT OR REPLACE INTO rules (kind, device_key, problem_key, "
                               "algorithm, config, note) VALUES (?, ?, ?, ?, ?, ?)",
                               values, CVD_COUNT(values));
}

static bool edit_rules(cvd_sql *sql, void *context)
{
    editor *s = context;
    if (!s->edit->job)
        edit_rule(sql, s, NULL);
    for (int i = 0; i < s->problem_count; i++)
        edit_rule(sql, s, s->problems[i]);
    return true;
}

cvd_status cvd_override_apply(const cvd_override_edit *edit, const char *cache_path, int64_t *count,
                              cvd_error *err)
{
    editor s = {.edit = edit};
    cvd_status status = edit->job ? list_problems(&s, err) : CVD_OK;
    if (status == CVD_OK)
        status = cvd_cache_use(cache_path, edit->undo ? CVD_CACHE_CHANGE : CVD_CACHE_CREATE,
                               edit_rules, &s, err);
    if (status == CVD_OK && s.count == 0)
        status =
            cvd_fail(err, CVD_ENOENT, "%s holds no such %s; `convd cache list` shows its rules",
                     cache_path, edit->is_pin ? "pin" : "ban");
    *count = s.count;
    free(s.problems);
    cvd_problem_table_free(&s.table);
    return status;
}
