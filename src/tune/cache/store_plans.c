/* store_plans.c: locked plans in the caches. A firm plan is never deleted here, even if this build
 * cannot use it, so that a rollback finds its old plan and gives the same output bits. */
#include "tune/cache/store.h"

#include "base/version.h"
#include "tune/cache/schema.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    const cvd_plan_key *key;
    const cvd_plan *proposed; /* when locking */
    cvd_plan found;
    bool renews;
} plan_job;

/* The options column is reserved: a plan that has any was stored by a later version, and is
 * skipped. */
#define PLANS_OF_KEY                                                                               \
    "FROM plans WHERE device = (SELECT id FROM devices WHERE key = ?1) AND graph = ?2 AND "        \
    "inputs = ?3 AND batch = ?4 AND precision = ?5 AND workspace_limit_bytes = ?6 AND options = "  \
    "'' "

/* The values that follow the device in PLANS_OF_KEY and insert_plan. */
#define KEY_VALUES(key)                                                                            \
    CVD_SQL_TEXT((key)->graph), CVD_SQL_TEXT((key)->inputs), CVD_SQL_INTEGER((key)->batch),        \
        CVD_SQL_TEXT(cvd_precision_name((key)->job->precision)),                                   \
        CVD_SQL_BYTES((key)->job->workspace_limit_bytes)

enum { ID, HASH, SECONDS, FIRST_SECONDS, PROVISIONAL, RULES }; /* columns */

/* Skips a plan if a merge or another race has since shown one of its candidates to be faulty. */
static const char select_plans[] =
    "SELECT id, hash, seconds, first_seconds, provisional, rules " PLANS_OF_KEY
    "AND NOT EXISTS (SELECT 1 FROM plan_steps JOIN results USING (problem, algorithm, revision, "
    "config) WHERE plan = plans.id AND status IN ('wrong', 'crashed')) "
    "ORDER BY provisional, id";

static const char delete_provisional_plans[] = "DELETE " PLANS_OF_KEY "AND provisional";

static const char insert_plan[] =
    "INSERT INTO plans (device, graph, inputs, batch, precision, workspace_limit_bytes, hash, "
    "version, driver, seconds, first_seconds, provisional, rules) "
    "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";

static const char select_steps[] = "SELECT algorithm, revision, config, layers, seconds "
                                   "FROM plan_steps WHERE plan = ? ORDER BY position";

static const char insert_step[] = "INSERT INTO plan_steps (plan, position, layers, problem, "
                                  "algorithm, revision, config, seconds) "
                                  "VALUES (?, ?, ?, ?, ?, ?, ?, ?)";

/* Parses a list such as "3 4". Anything else gives an empty group. */
static cvd_group parse_layers(const char *text)
{
    cvd_group group = {0};
    while (*text) {
        char *end;
        const long layer = strtol(text, &end, 10);
        if (end == text || layer < 0 || layer > INT_MAX || group.layer_count == CVD_MAX_NODES)
            return (cvd_group){0};
        group.layers[group.layer_count++] = (int)layer;
        text = end;
    }
    return group;
}

static bool read_plan(cvd_sql *sql, plan_job *job, int64_t id, uint64_t hash)
{
    const int most = job->key->job->graph->layer_count + 1; /* one too many is enough to refuse */
    cvd_stored_step *steps = calloc((size_t)most, sizeof *steps);
    if (!steps) {
        cvd_sql_fail(sql, SQLITE_NOMEM, "out of host memory");
        return false;
    }
    const cvd_sql_value plan[] = {CVD_SQL_INTEGER(id)};
    sqlite3_stmt *query = cvd_sql_query(sql, select_steps, plan, 1);
    int count = 0;
    while (count < most && cvd_sql_next_row(sql, query))
        steps[count++] = (cvd_stored_step){.name = cvd_schema_candidate(query, 0),
                                           .group = parse_layers(cvd_sql_text(query, 3)),
                                           .seconds = sqlite3_column_double(query, 4)};
    sqlite3_finalize(query);
    const bool usable = cvd_plan_restore(job->key, steps, count, hash, &job->found);
    free(steps);
    return usable;
}

static bool take_plan(cvd_sql *sql, plan_job *job, sqlite3_stmt *row)
{
    const bool provisional = sqlite3_column_int(row, PROVISIONAL) != 0;
    if ((provisional && job->renews) || !read_plan(sql, job, sqlite3_column_int64(row, ID),
                                                   strtoull(cvd_sql_text(row, HASH), NULL, 16)))
        return false;
    if (!cvd_overrides_allow(job->key, &job->found, cvd_sql_text(row, RULES))) {
        cvd_plan_free(&job->found);
        return false;
    }
    job->found.seconds = sqlite3_column_double(row, SECONDS);
    job->found.first_seconds = sqlite3_column_double(row, FIRST_SECONDS);
    job->found.provisional = provisional;
    return true;
}

/* Runs a statement over the key's plans, until a row is a plan that can be used. */
static bool visit_plans(cvd_sql *sql, plan_job *job, const char *statement)
{
    const cvd_plan_key *key = job->key;
    const cvd_sql_value values[] = {CVD_SQL_TEXT(key->device->key), KEY_VALUES(key)};
    cvd_plan_free(&job->found);
    sqlite3_stmt *query = cvd_sql_query(sql, statement, values, CVD_COUNT(values));
    bool found = false;
    while (!found && cvd_sql_next_row(sql, query))
        found = take_plan(sql, job, query);
    sqlite3_finalize(query);
    return found;
}

static bool find_plan(cvd_sql *sql, void *context)
{
    return visit_plans(sql, context, select_plans);
}

bool cvd_store_load_plan(const cvd_store *store, const cvd_plan_key *key, cvd_plan *out)
{
    plan_job job = {.key = key, .renews = store->renews};
    for (size_t i = store->cache_count; i-- > 0;) {
        if (cvd_cache_read(store->caches[i], find_plan, &job)) {
            *out = job.found;
            return true;
        }
    }
    cvd_plan_free(&job.found);
    return false;
}

static void write_step(cvd_sql *sql, int64_t device_id, int64_t plan_id, int position,
                       const cvd_choice *choice)
{
    const cvd_step step = cvd_choice_step(choice);
    char layers[CVD_MAX_NODES * 12] = "";
    size_t length = 0;
    for (int i = 0; i < choice->layer_count; i++)
        length += (size_t)snprintf(layers + length, sizeof layers - length, "%s%d", i ? " " : "",
                                   choice->layers[i]);
    const cvd_sql_value values[] = {
        CVD_SQL_INTEGER(plan_id),
        CVD_SQL_INTEGER(position),
        CVD_SQL_TEXT(layers),
        CVD_SQL_INTEGER(cvd_schema_problem(sql, device_id, &step)),
        CVD_SQL_TEXT(choice->candidate.algorithm->name),
        CVD_SQL_INTEGER(choice->candidate.algorithm->revision),
        CVD_SQL_TEXT(choice->candidate.config.text),
        CVD_SQL_REAL(choice->seconds),
    };
    cvd_sql_run(sql, insert_step, values, CVD_COUNT(values));
}

static bool adopt_or_write_plan(cvd_sql *sql, void *context)
{
    if (find_plan(sql, context))
        return true;
    plan_job *job = context;
    const cvd_plan_key *key = job->key;
    if (job->renews)
        visit_plans(sql, job, delete_provisional_plans);
    /* Ids are used again, so the steps of deleted plans must go first. */
    cvd_sql_script(sql, CVD_DELETE_ORPHAN_STEPS);
    cvd_text rules = {0};
    cvd_overrides_list_ids(key, &rules);
    if (rules.failed)
        cvd_sql_fail(sql, SQLITE_NOMEM, "out of host memory");
    const int64_t device_id = cvd_schema_device(sql, key->device);
    char hash[17];
    snprintf(hash, sizeof hash, "%016" PRIx64, job->proposed->hash);
    const cvd_sql_value values[] = {
        CVD_SQL_INTEGER(device_id),
        KEY_VALUES(key),
        CVD_SQL_TEXT(hash),
        CVD_SQL_TEXT(CVD_VERSION),
        CVD_SQL_TEXT(key->device->driver),
        CVD_SQL_REAL(job->proposed->seconds > 0 ? job->proposed->seconds : NAN),
        CVD_SQL_REAL(job->proposed->seconds > 0 ? job->proposed->first_seconds : NAN),
        CVD_SQL_INTEGER(job->proposed->provisional),
        CVD_SQL_TEXT(rules.data ? rules.data : ""),
    };
    cvd_sql_run(sql, insert_plan, values, CVD_COUNT(values));
    cvd_text_free(&rules);
    const int64_t plan_id = sqlite3_last_insert_rowid(sql->db);
    for (int i = 0; i < job->proposed->choice_count; i++)
        write_step(sql, device_id, plan_id, i, &job->proposed->choices[i]);
    return true;
}

bool cvd_store_lock_plan(cvd_store *store, const cvd_plan_key *key, cvd_plan *plan)
{
    plan_job job = {.key = key, .proposed = plan, .renews = store->renews};
    cvd_store_flush(store);
    const bool locked = cvd_store_write(store, adopt_or_write_plan, &job);
    if (job.found.choices) {
        job.found.source = plan->source;
        cvd_plan_free(plan);
        *plan = job.found;
    }
    return locked;
}
