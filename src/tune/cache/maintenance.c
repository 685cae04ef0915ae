#include "tune/cache/maintenance.h"

#include "base/file.h"
#include "base/version.h"
#include "tune/cache/cache.h"
#include "tune/cache/schema.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Ids differ between files, so rows travel with their keys: ?1 is a device's, ?2 a problem's. */
#define DEVICE "(SELECT id FROM devices WHERE key = ?1)"
#define PROBLEM "(SELECT id FROM problems WHERE device = " DEVICE " AND key = ?2)"
#define RESULT_COLUMNS                                                                             \
    "algorithm, revision, config, status, provisional, seconds, spread, finalist, "                \
    "workspace_bytes, estimate, error, fault, driver, date"
#define STORED_WORTH CVD_RESULT_WORTH("status", "provisional")
#define NEW_WORTH CVD_RESULT_WORTH("?6", "?7")
#define PLAN_KEY_COLUMNS                                                                           \
    "graph, inputs, plans.batch, plans.precision, workspace_limit_bytes, options, hash"
#define SAME_PLAN                                                                                  \
    "FROM plans WHERE device = " DEVICE " AND graph = ?3 AND inputs = ?4 AND batch = ?5 AND "      \
    "precision = ?6 AND workspace_limit_bytes = ?7 AND options = ?8 AND hash = ?9"

enum { NOT_COUNTED = -1 };

/* Each row that `select` finds in a source is bound to `insert` in the target. */
static const struct {
    const char *select, *insert;
    ptrdiff_t count_offset;
} copies[] = {
    {"SELECT key, name FROM devices", "INSERT OR IGNORE INTO devices (key, name) VALUES (?1, ?2)",
     NOT_COUNTED},
    {"SELECT key, version, sm_limit, threads, precisions, default_precision, default_max_batch "
     "FROM builds JOIN devices ON id = device",
     "INSERT OR IGNORE INTO builds VALUES (" DEVICE ", ?2, ?3, ?4, ?5, ?6, ?7)", NOT_COUNTED},
    {"SELECT key, version, algorithms.name, revision FROM algorithms JOIN devices ON id = device",
     "INSERT INTO algorithms VALUES (" DEVICE ", ?2, ?3, ?4) ON CONFLICT (device, version, name) "
     "DO UPDATE SET revision = max(revision, ?4)",
     NOT_COUNTED},
    {"SELECT devices.key, problems.key, summary, batch, precision "
     "FROM problems JOIN devices ON devices.id = device",
     "INSERT OR IGNORE INTO problems (device, key, summary, batch, precision) "
     "VALUES (" DEVICE ", ?2, ?3, ?4, ?5)",
     NOT_COUNTED},
    {"SELECT devices.key, problems.key, " RESULT_COLUMNS " FROM results "
     "JOIN problems ON problems.id = problem JOIN devices ON devices.id = device",
     "INSERT OR REPLACE INTO results (problem, " RESULT_COLUMNS ") SELECT " PROBLEM
     ", ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16 WHERE NOT EXISTS ("
     "SELECT 1 FROM results WHERE problem = " PROBLEM " AND algorithm = ?3 AND revision = ?4 "
     "AND config = ?5 AND " STORED_WORTH " >= " NEW_WORTH ")",
     offsetof(cvd_row_counts, results)},
    {"SELECT key, NULL, " PLAN_KEY_COLUMNS ", rules, provisional, seconds, first_seconds, version, "
     "driver, date FROM plans JOIN devices ON devices.id = device ORDER BY plans.id",
     "INSERT INTO plans (device, graph, inputs, batch, precision, workspace_limit_bytes, options, "
     "hash, rules, provisional, seconds, first_seconds, version, driver, date) SELECT " DEVICE
     ", ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16 WHERE NOT EXISTS ("
     "SELECT 1 " SAME_PLAN " AND rules = ?10 AND provisional <= ?11)",
     offsetof(cvd_row_counts, plans)},
    {"SELECT devices.key, problems.key, " PLAN_KEY_COLUMNS
     ", position, layers, algorithm, revision, "
     "config, plan_steps.seconds FROM plan_steps JOIN plans ON plans.id = plan JOIN problems "
     "ON problems.id = problem JOIN devices ON devices.id = plans.device ORDER BY plan DESC",
     "INSERT OR IGNORE INTO plan_steps (plan, problem, position, layers, algorithm, revision, "
     "config, seconds) SELECT id, " PROBLEM ", ?10, ?11, ?12, ?13, ?14, ?15 " SAME_PLAN,
     NOT_COUNTED},
    {"SELECT device_key, problem_key, kind, algorithm, config, note, date FROM rules",
     "INSERT OR IGNORE INTO rules (device_key, problem_key, kind, algorithm, config, note, date) "
     "SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7 WHERE ?3 != 'pin' OR NOT EXISTS ("
     "SELECT 1 FROM rules WHERE kind = 'pin' AND device_key = ?1 AND problem_key = ?2)",
     offsetof(cvd_row_counts, rules)},
};

typedef struct {
    const char *const *sources;
    size_t source_count;
    bool exporting;
    cvd_row_counts *added;
    cvd_sql *target;
    cvd_error source_error;
} merger;

static bool copy_source(cvd_sql *source, void *context)
{
    merger *m = context;
    for (size_t i = 0; i < CVD_COUNT(copies); i++) {
        const int64_t changed = cvd_sql_copy(source, copies[i].select, m->target, copies[i].insert);
        if (copies[i].count_offset != NOT_COUNTED)
            *(int64_t *)((char *)m->added + copies[i].count_offset) += changed;
    }
    return true;
}

static bool copy_sources(cvd_sql *target, void *context)
{
    merger *m = context;
    m->target = target;
    cvd_sql_script(target, CVD_DELETE_ORPHAN_STEPS);
    for (size_t i = m->source_count; target->code == SQLITE_OK && i-- > 0;)
        if (cvd_cache_use(m->sources[i], CVD_CACHE_READ, copy_source, m, &m->source_error))
            cvd_sql_fail(target, SQLITE_ABORT, "a source cannot be read");
    if (m->exporting)
        cvd_schema_stamp(target, CVD_EXPORT_APPLICATION_ID);
    return true;
}

static bool do_nothing(cvd_sql *sql, void *context)
{
    (void)sql, (void)context;
    return true;
}

static cvd_status merge(const char *target, merger *m, cvd_error *err)
{
    *m->added = (cvd_row_counts){0};
    for (size_t i = 0; i < m->source_count; i++) /* so that a mistyped name creates nothing */
        CVD_TRY(cvd_cache_use(m->sources[i], CVD_CACHE_READ, do_nothing, NULL, err));
    const cvd_status status = cvd_cache_use(target, CVD_CACHE_CREATE, copy_sources, m, err);
    if (m->source_error.status != CVD_OK)
        *err = m->source_error;
    return status;
}

cvd_status cvd_cache_merge(const char *target, const char *const *sources, size_t count,
                           cvd_row_counts *added, cvd_error *err)
{
    return merge(target, &(merger){.sources = sources, .source_count = count, .added = added}, err);
}

cvd_status cvd_cache_export(const char *target, const char *const *sources, size_t count,
                            cvd_row_counts *added, cvd_error *err)
{
    struct stat info;
    const bool replaces = lstat(target, &info) == 0;
    if (replaces && !cvd_cache_is_export(target))
        return cvd_fail(err, CVD_EINVAL, "%s exists and is not an export, so it is left as it is",
                        target);
    char builder[PATH_MAX + 32];
    snprintf(builder, sizeof builder, "%s.partial-XXXXXX", target);
    const int file = mkstemp(builder);
    if (file < 0)
        return cvd_fail(err, CVD_EIO, "create %s: %s", target, strerror(errno));
    close(file);

    merger m = {.sources = sources, .source_count = count, .exporting = true, .added = added};
    cvd_status status = merge(builder, &m, err);
    if (status == CVD_OK && replaces && added->results + added->plans + added->rules == 0)
        status = cvd_fail(err, CVD_EINVAL, "the cache is empty, so %s is left as it is", target);
    if (status == CVD_OK && (chmod(builder, 0444) != 0 || rename(builder, target) != 0))
        status = cvd_fail(err, CVD_EIO, "create %s: %s", target, strerror(errno));
    if (status != CVD_OK)
        unlink(builder);
    else if (cvd_file_sync_folder(target, err))
        return cvd_wrap(err, "create %s", target);
    return status;
}

typedef struct {
    const char *device_part;
    int older_than_days;
    cvd_row_counts *deleted;
    bool has_device;
} pruning;

/* ?1 is the version, ?2 the part of a device's key, and ?3 the age in days. */
#define IN_SCOPE "IN (SELECT id FROM devices WHERE instr(lower(key), lower(?2)))"
#define IS_OLD(date) "(?3 >= 0 AND julianday(" date ") <= julianday('now') - ?3)"
#define LEFT_BEHIND(row)                                                                           \
    "EXISTS (SELECT 1 FROM algorithms a JOIN problems p USING (device) WHERE p.id = " row          \
    ".problem "                                                                                    \
    "AND a.version = ?1 AND a.name = " row ".algorithm AND a.revision > " row ".revision)"
#define OF_DEVICE "problem IN (SELECT id FROM problems WHERE device " IN_SCOPE ")"
#define RESULT_LEFT_BEHIND LEFT_BEHIND("results")
#define STEP_LEFT_BEHIND LEFT_BEHIND("plan_steps")
#define PROBLEM_IS_OLD IS_OLD("max(date)")
#define PLAN_IS_OLD IS_OLD("date")

/* A problem goes whole if it is old, or if a revised algorithm has not raced on it again. With only
 * that algorithm's rows gone, the runner-up would win by default. */
static const char prune_problems[] =
    "DELETE FROM results WHERE " OF_DEVICE " AND problem IN ("
    "SELECT problem FROM results GROUP BY problem HAVING " PROBLEM_IS_OLD " UNION "
    "SELECT problem FROM results GROUP BY problem, algorithm HAVING min(" RESULT_LEFT_BEHIND "))";

static const char prune_results[] =
    "DELETE FROM results WHERE " OF_DEVICE " AND " RESULT_LEFT_BEHIND;

static const char prune_plans[] =
    "DELETE FROM plans WHERE device " IN_SCOPE " AND (" PLAN_IS_OLD " OR id IN ("
    "SELECT plan FROM plan_steps WHERE " STEP_LEFT_BEHIND "))";

static const char prune_leftovers[] = CVD_DELETE_ORPHAN_STEPS
    "DELETE FROM problems WHERE id NOT IN (SELECT problem FROM results UNION SELECT problem FROM "
    "plan_steps) AND key NOT IN (SELECT problem_key FROM rules);"
    "DELETE FROM devices WHERE id NOT IN (SELECT device FROM problems UNION SELECT device FROM "
    "plans);"
    "DELETE FROM builds WHERE device NOT IN (SELECT id FROM devices);"
    "DELETE FROM algorithms WHERE device NOT IN (SELECT id FROM devices);";

static bool prune(cvd_sql *sql, void *context)
{
    pruning *p = context;
    const cvd_sql_value values[] = {CVD_SQL_TEXT(CVD_VERSION), CVD_SQL_TEXT(p->device_part),
                                    CVD_SQL_INTEGER(p->older_than_days)};
    p->has_device = cvd_sql_run(sql, "SELECT count(*) FROM devices WHERE id " IN_SCOPE, values, 2);
    p->deleted->results = cvd_sql_change(sql, prune_problems, values, CVD_COUNT(values));
    p->deleted->results += cvd_sql_change(sql, prune_results, values, 2);
    p->deleted->plans = cvd_sql_change(sql, prune_plans, values, CVD_COUNT(values));
    cvd_sql_script(sql, prune_leftovers);
    return true;
}

cvd_status cvd_cache_prune(const char *path, const char *device_part, int older_than_days,
                           cvd_row_counts *deleted, cvd_error *err)
{
    *deleted = (cvd_row_counts){0};
    pruning p = {
        .device_part = device_part, .older_than_days = older_than_days, .deleted = deleted};
    CVD_TRY(cvd_cache_use(path, CVD_CACHE_CHANGE, prune, &p, err));
    if (*device_part && !p.has_device)
        return cvd_fail(err, CVD_ENOENT, "%s holds no device like \"%s\"", path, device_part);
    return deleted->results + deleted->plans > 0 ? cvd_cache_compact(path, err) : CVD_OK;
}
