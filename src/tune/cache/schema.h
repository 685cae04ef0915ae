/* schema.h: the cache's tables, which docs/reference/cache.md describes. Released caches depend on
 * them. */
#pragma once

#include "tune/cache/sql.h"
#include "tune/search/problem_table.h"

enum {
    CVD_CACHE_APPLICATION_ID = 0x636e7664,  /* "cnvd" */
    CVD_EXPORT_APPLICATION_ID = 0x636e7678, /* "cnvx": the same tables, never written again */
    CVD_CACHE_SCHEMA_VERSION = 1
};

/* SQL for how much a result is worth keeping. A failure ranks highest, since a kernel that fails
 * only sometimes is the worst kind; then firm times, checked ones first; then provisional ones. */
#define CVD_RESULT_WORTH(status, provisional)                                                      \
    "(CASE WHEN " status " IN ('wrong', 'crashed', 'timed_out') THEN 5 WHEN " status               \
    " IN ('ok', 'unchecked') THEN 3 + (" status " = 'ok') - 2 * (" provisional                     \
    " != 0) ELSE 0 END)"

/* Takes a device's key and a problem's. */
#define CVD_SELECT_RESULTS                                                                         \
    "SELECT algorithm, revision, config, status, seconds, spread, finalist, error, fault, "        \
    "provisional FROM results WHERE problem = (SELECT problems.id FROM problems JOIN devices "     \
    "ON devices.id = problems.device WHERE devices.key = ? AND problems.key = ?)"

#define CVD_DELETE_ORPHAN_STEPS "DELETE FROM plan_steps WHERE plan NOT IN (SELECT id FROM plans);"

/* Sets the application id and this version in the header. */
void cvd_schema_stamp(cvd_sql *sql, int application_id);

/* Makes an empty database a cache. */
void cvd_schema_create(cvd_sql *sql);

/* These give a row's id, adding the row if it is new. */
int64_t cvd_schema_device(cvd_sql *sql, const cvd_device *device);
int64_t cvd_schema_problem(cvd_sql *sql, int64_t device_id, const cvd_step *step);

/* Reads algorithm, revision and config from three columns in a row. */
cvd_candidate_name cvd_schema_candidate(sqlite3_stmt *query, int first_column);
