#include "tune/cache/schema.h"

#include <stdio.h>

/* Ids mean nothing outside their file: the keys beside them are what two caches have in common.
 * Statuses and kinds are open sets, so that adding one needs no new schema. */
static const char tables[] =
    "CREATE TABLE devices (\n"
    "  id INTEGER PRIMARY KEY,\n"
    "  key TEXT NOT NULL UNIQUE,\n"
    "  name TEXT NOT NULL);\n"

    "CREATE TABLE builds (\n"
    "  device INTEGER NOT NULL REFERENCES devices,\n"
    "  version TEXT NOT NULL,\n"
    "  sm_limit INTEGER NOT NULL,\n"
    "  threads INTEGER NOT NULL,\n"
    "  precisions TEXT NOT NULL,\n"
    "  default_precision TEXT NOT NULL,\n"
    "  default_max_batch INTEGER NOT NULL,\n"
    "  PRIMARY KEY (device, version, sm_limit)) WITHOUT ROWID;\n"

    "CREATE TABLE algorithms (\n"
    "  device INTEGER NOT NULL REFERENCES devices,\n"
    "  version TEXT NOT NULL,\n"
    "  name TEXT NOT NULL,\n"
    "  revision INTEGER NOT NULL,\n"
    "  PRIMARY KEY (device, version, name)) WITHOUT ROWID;\n"

    "CREATE TABLE problems (\n"
    "  id INTEGER PRIMARY KEY,\n"
    "  device INTEGER NOT NULL REFERENCES devices,\n"
    "  key TEXT NOT NULL,\n"
    "  summary TEXT NOT NULL,\n"
    "  batch INTEGER NOT NULL,\n"
    "  precision TEXT NOT NULL,\n"
    "  UNIQUE (device, key));\n"

    "CREATE TABLE results (\n"
    "  problem INTEGER NOT NULL REFERENCES problems,\n"
    "  algorithm TEXT NOT NULL,\n"
    "  revision INTEGER NOT NULL,\n"
    "  config TEXT NOT NULL,\n"
    "  status TEXT NOT NULL,\n"
    "  seconds REAL,\n"
    "  spread REAL,\n"
    "  finalist INTEGER NOT NULL DEFAULT 0,\n"
    "  workspace_bytes INTEGER NOT NULL,\n"
    "  estimate REAL,\n"
    "  error REAL,\n"
    "  fault TEXT NOT NULL DEFAULT '',\n"
    "  provisional INTEGER NOT NULL DEFAULT 0,\n"
    "  driver TEXT NOT NULL,\n"
    "  date TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ', 'now')),\n"
    "  PRIMARY KEY (problem, algorithm, revision, config)) WITHOUT ROWID;\n"

    "CREATE TABLE plans (\n"
    "  id INTEGER PRIMARY KEY,\n"
    "  device INTEGER NOT NULL REFERENCES devices,\n"
    "  graph TEXT NOT NULL,\n"
    "  inputs TEXT NOT NULL,\n"
    "  batch INTEGER NOT NULL,\n"
    "  precision TEXT NOT NULL,\n"
    "  workspace_limit_bytes INTEGER NOT NULL,\n"
    "  options TEXT NOT NULL DEFAULT '',\n"
    "  rules TEXT NOT NULL DEFAULT '',\n"
    "  hash TEXT NOT NULL,\n"
    "  seconds REAL,\n"
    "  first_seconds REAL,\n"
    "  provisional INTEGER NOT NULL DEFAULT 0,\n"
    "  version TEXT NOT NULL,\n"
    "  driver TEXT NOT NULL,\n"
    "  date TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ', 'now')));\n"
    "CREATE INDEX plans_by_key ON plans (device, graph, batch);\n"

    "CREATE TABLE plan_steps (\n"
    "  plan INTEGER NOT NULL REFERENCES plans,\n"
    "  position INTEGER NOT NULL,\n"
    "  layers TEXT NOT NULL,\n"
    "  problem INTEGER NOT NULL REFERENCES problems,\n"
    "  algorithm TEXT NOT NULL,\n"
    "  revision INTEGER NOT NULL,\n"
    "  config TEXT NOT NULL,\n"
    "  seconds REAL,\n"
    "  PRIMARY KEY (plan, position)) WITHOUT ROWID;\n"

    "CREATE TABLE rules (\n"
    "  kind TEXT NOT NULL,\n"
    "  device_key TEXT NOT NULL DEFAULT '',\n"
    "  problem_key TEXT NOT NULL DEFAULT '',\n"
    "  algorithm TEXT NOT NULL,\n"
    "  config TEXT NOT NULL DEFAULT '',\n"
    "  note TEXT NOT NULL DEFAULT '',\n"
    "  date TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ', 'now')),\n"
    "  PRIMARY KEY (kind, device_key, problem_key, algorithm, config)) WITHOUT ROWID;\n";

void cvd_schema_stamp(cvd_sql *sql, int application_id)
{
    char stamp[96]; /* pragmas take no bound values */
    snprintf(stamp, sizeof stamp, "PRAGMA application_id = %d; PRAGMA user_version = %d",
             application_id, CVD_CACHE_SCHEMA_VERSION);
    cvd_sql_script(sql, stamp);
}

void cvd_schema_create(cvd_sql *sql)
{
    cvd_schema_stamp(sql, CVD_CACHE_APPLICATION_ID);
    cvd_sql_script(sql, tables);
}

int64_t cvd_schema_device(cvd_sql *sql, const cvd_device *device)
{
    const cvd_sql_value values[] = {CVD_SQL_TEXT(device->key), CVD_SQL_TEXT(device->name)};
    cvd_sql_run(sql, "INSERT OR IGNORE INTO devices (key, name) VALUES (?, ?)", values, 2);
    return cvd_sql_run(sql, "SELECT id FROM devices WHERE key = ?", values, 1);
}

int64_t cvd_schema_problem(cvd_sql *sql, int64_t device_id, const cvd_step *step)
{
    cvd_text key = {0}, summary = {0};
    cvd_step_key(step, &key);
    cvd_step_summary(step, &summary);
    if (key.failed || summary.failed)
        cvd_sql_fail(sql, SQLITE_NOMEM, "out of host memory");
    const cvd_sql_value values[] = {
        CVD_SQL_INTEGER(device_id),
        CVD_SQL_TEXT(key.data),
        CVD_SQL_TEXT(summary.data),
        CVD_SQL_INTEGER(step->values[0].view.dims[CVD_N]),
        CVD_SQL_TEXT(cvd_precision_name(step->precision)),
    };
    cvd_sql_run(sql,
                "INSERT OR IGNORE INTO problems (device, key, summary, batch, precision) "
                "VALUES (?, ?, ?, ?, ?)",
                values, CVD_COUNT(values));
    const int64_t id =
        cvd_sql_run(sql, "SELECT id FROM problems WHERE device = ? AND key = ?", values, 2);
    cvd_text_free(&key);
    cvd_text_free(&summary);
    return id;
}

cvd_candidate_name cvd_schema_candidate(sqlite3_stmt *query, int first_column)
{
    cvd_candidate_name name = {.revision = sqlite3_column_int(query, first_column + 1)};
    snprintf(name.algorithm, sizeof name.algorithm, "%s", cvd_sql_text(query, first_column));
    snprintf(name.config, sizeof name.config, "%s", cvd_sql_text(query, first_column + 2));
    return name;
}
