/* store_device.c: what the caches hold about a device as a whole. */
#include "tune/cache/store.h"

#include "base/version.h"
#include "tune/cache/schema.h"

bool cvd_store_write(cvd_store *store, cvd_transaction *body, void *context)
{
    const size_t count = store->cache_count;
    if (count > 0 && cvd_cache_write(store->caches[count - 1], body, context))
        return true;
    store->lost_writes = true;
    return false;
}

typedef struct {
    cvd_store *store;
    size_t cache;
    bool opened;
} rules_reading;

static bool read_rules(cvd_sql *sql, void *context)
{
    rules_reading *reading = context;
    cvd_store *store = reading->store;
    reading->opened = true;
    const cvd_sql_value device[] = {CVD_SQL_TEXT(store->device->key)};
    sqlite3_stmt *query =
        cvd_sql_query(sql,
                      "SELECT kind = 'pin', problem_key, algorithm, config FROM rules "
                      "WHERE kind IN ('pin', 'ban') AND device_key IN ('', ?)",
                      device, 1);
    bool found = false;
    for (; cvd_sql_next_row(sql, query); found = true)
        store->rules.incomplete |= !cvd_overrides_add(
            &store->rules, reading->cache, sqlite3_column_int(query, 0), cvd_sql_text(query, 1),
            cvd_sql_text(query, 2), cvd_sql_text(query, 3));
    sqlite3_finalize(query);
    return found;
}

cvd_status cvd_store_load_rules(cvd_store *store, const cvd_overrides *earlier, cvd_error *err)
{
    cvd_overrides_free(&store->rules);
    for (size_t i = store->cache_count; i-- > 0;) {
        rules_reading reading = {.store = store, .cache = i};
        if (!cvd_cache_read(store->caches[i], read_rules, &reading))
            cvd_cache_salvage(store->caches[i], read_rules, &reading);
        if (!reading.opened)
            store->rules.incomplete |= !cvd_overrides_carry_over(&store->rules, earlier, i);
    }
    if (store->rules.incomplete)
        return cvd_fail(err, CVD_ENOMEM, "read pins and bans: out of host memory");
    return CVD_OK;
}

typedef struct {
    const cvd_device *device;
    int sm_limit;
} build;

static bool has_build(cvd_sql *sql, void *context)
{
    const build *ours = context;
    const cvd_backend *backend = ours->device->backend;
    bool found = true;
    for (size_t i = 0; found && i < backend->algorithm_count; i++) {
        const cvd_sql_value values[] = {
            CVD_SQL_TEXT(ours->device->key),
            CVD_SQL_TEXT(CVD_VERSION),
            CVD_SQL_INTEGER(ours->sm_limit),
            CVD_SQL_TEXT(backend->algorithms[i]->name),
            CVD_SQL_INTEGER(backend->algorithms[i]->revision),
        };
        found = cvd_sql_run(sql,
                            "SELECT count(*) FROM builds JOIN algorithms USING (device, version) "
                            "WHERE device = (SELECT id FROM devices WHERE key = ?) AND version = ? "
                            "AND sm_limit = ? AND name = ? AND revision = ?",
                            values, CVD_COUNT(values)) > 0;
    }
    return found;
}

static bool write_build(cvd_sql *sql, void *context)
{
    const build *ours = context;
    const cvd_device *device = ours->device;
    cvd_text precisions = {0};
    for (int p = 0; p < CVD_PRECISION_COUNT; p++)
        if (device->precisions & 1U << p)
            cvd_text_printf(&precisions, "%s%s", precisions.length ? " " : "",
                            cvd_precision_name((cvd_precision)p));
    const cvd_sql_value values[] = {
        CVD_SQL_INTEGER(cvd_schema_device(sql, device)),
        CVD_SQL_TEXT(CVD_VERSION),
        CVD_SQL_INTEGER(ours->sm_limit),
        CVD_SQL_INTEGER(device->threads),
        CVD_SQL_TEXT(precisions.data ? precisions.data : ""),
        CVD_SQL_TEXT(cvd_precision_name(device->default_precision)),
        CVD_SQL_INTEGER(device->default_max_batch),
    };
    cvd_sql_run(sql,
                "INSERT OR REPLACE INTO builds (device, version, sm_limit, threads, precisions, "
                "default_precision, default_max_batch) VALUES (?, ?, ?, ?, ?, ?, ?)",
                values, CVD_COUNT(values));
    cvd_text_free(&precisions);

    cvd_sql_run(sql, "DELETE FROM algorithms WHERE device = ? AND version = ?", values, 2);
    for (size_t i = 0; i < device->backend->algorithm_count; i++) {
        const cvd_algorithm *algorithm = device->backend->algorithms[i];
        const cvd_sql_value row[] = {values[0], values[1], CVD_SQL_TEXT(algorithm->name),
                                     CVD_SQL_INTEGER(algorithm->revision)};
        cvd_sql_run(sql,
                    "INSERT INTO algorithms (device, version, name, revision) VALUES (?, ?, ?, ?)",
                    row, CVD_COUNT(row));
    }
    return true;
}

void cvd_store_record_build(cvd_store *store, int sm_limit)
{
    build ours = {store->device, sm_limit};
    for (size_t i = store->cache_count; i-- > 0;)
        if (cvd_cache_read(store->caches[i], has_build, &ours))
            return;
    cvd_store_write(store, write_build, &ours);
}
