#include "tune/cache/store.h"

#include "base/clock.h"
#include "tune/cache/schema.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* On a slow disk, results are queued so that commits take about a hundredth of a job's time. The
 * credit lets a job's first problems be committed one by one regardless, and the longest pause
 * bounds how much work a crash can lose. */
enum { TIME_PER_COMMIT_TIME = 100 };
static const int64_t CREDIT_NS = 5000000000, LONGEST_PAUSE_NS = 10000000000;

typedef struct {
    const cvd_device *device;
    const cvd_problem *problem;
    cvd_tracked_entry *results; /* to load into: a copy, so that half a read leaves no trace */
    bool *retired;              /* by result: its algorithm has rows for what it no longer offers */
    bool renews;
} results_job;

/* The columns of CVD_SELECT_RESULTS, after the candidate's three. */
enum { STATUS = 3, SECONDS, SPREAD, FINALIST, ERROR, FAULT, PROVISIONAL };

#define STORED_WORTH CVD_RESULT_WORTH("status", "provisional")
#define NEW_WORTH CVD_RESULT_WORTH("?5", "?13")

static const char upsert_result[] =
    "INSERT OR REPLACE INTO results (problem, algorithm, revision, config, status, seconds, "
    "spread, finalist, workspace_bytes, error, fault, driver, provisional, estimate) "
    "SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14 WHERE NOT EXISTS ("
    "SELECT 1 FROM results WHERE problem = ?1 AND algorithm = ?2 AND revision = ?3 AND config = ?4 "
    "AND " STORED_WORTH " > " NEW_WORTH ")";

/* A row with an unknown status or an impossible time is ignored. */
static void read_result(sqlite3_stmt *row, bool renews, cvd_tracked_entry *result)
{
    cvd_entry entry = {
        .candidate = result->entry.candidate,
        .seconds = sqlite3_column_double(row, SECONDS),
        .spread = sqlite3_column_double(row, SPREAD),
        .finalist = sqlite3_column_int(row, FINALIST) != 0,
        .error = sqlite3_column_double(row, ERROR),
        .provisional = sqlite3_column_int(row, PROVISIONAL) != 0,
        .pinned = result->entry.pinned,
        .banned = result->entry.banned,
    };
    if (!cvd_outcome_parse(cvd_sql_text(row, STATUS), &entry.outcome))
        return;
    if (cvd_outcome_is_timed(entry.outcome) &&
        !(entry.seconds >= 0 && isfinite(entry.seconds) && entry.spread >= 0 &&
          sqlite3_column_type(row, SECONDS) == SQLITE_FLOAT))
        return;
    if (entry.outcome == CVD_OUTCOME_WRONG && sqlite3_column_type(row, ERROR) == SQLITE_NULL)
        entry.error = NAN;
    snprintf(entry.fault, sizeof entry.fault, "%s", cvd_sql_text(row, FAULT));
    if (entry.provisional && renews)
        cvd_entry_reset(&entry, CVD_OUTCOME_NOT_RACED);
    *result = (cvd_tracked_entry){.entry = entry, .owed = entry.outcome == CVD_OUTCOME_NOT_RACED};
}

static void take_row(results_job *job, sqlite3_stmt *row)
{
    const cvd_candidate_name name = cvd_schema_candidate(row, 0);
    for (int i = 0; i < job->problem->result_count; i++) {
        const cvd_entry *entry = &job->results[i].entry;
        if (entry->candidate.algorithm->revision == name.revision &&
            strcmp(entry->candidate.config.text, name.config) == 0 &&
            strcmp(entry->candidate.algorithm->name, name.algorithm) == 0) {
            if (!cvd_outcome_is_settled(entry->outcome))
                read_result(row, job->renews, &job->results[i]);
            return;
        }
    }
    for (int i = 0; i < job->problem->result_count; i++)
        if (strcmp(job->results[i].entry.candidate.algorithm->name, name.algorithm) == 0)
            job->retired[i] = true;
}

static bool read_results(cvd_sql *sql, void *context)
{
    results_job *job = context;
    const cvd_sql_value values[] = {CVD_SQL_TEXT(job->device->key),
                                    CVD_SQL_TEXT(job->problem->key)};
    sqlite3_stmt *query = cvd_sql_query(sql, CVD_SELECT_RESULTS, values, CVD_COUNT(values));
    bool found = false;
    for (; cvd_sql_next_row(sql, query); found = true)
        take_row(job, query);
    sqlite3_finalize(query);
    return found;
}

static bool has_timing(const cvd_problem *problem, const cvd_algorithm *algorithm)
{
    for (int i = 0; i < problem->result_count; i++) {
        const cvd_entry *entry = &problem->results[i].entry;
        if (entry->candidate.algorithm == algorithm && entry->outcome == CVD_OUTCOME_OK)
            return true;
    }
    return false;
}

static void load_from_all(const cvd_store *store, cvd_problem *problem, results_job *job)
{
    const size_t bytes = (size_t)problem->result_count * sizeof *problem->results;
    for (size_t i = store->cache_count; i-- > 0;) {
        memcpy(job->results, problem->results, bytes);
        if (cvd_cache_read(store->caches[i], read_results, job))
            memcpy(problem->results, job->results, bytes);
    }
    /* A revised algorithm must race again, or the runner-up would win by default. */
    for (int i = 0; i < problem->result_count; i++) {
        cvd_tracked_entry *result = &problem->results[i];
        result->owed |= job->retired[i] && result->entry.outcome == CVD_OUTCOME_NOT_RACED &&
                        !has_timing(problem, result->entry.candidate.algorithm);
    }
}

cvd_status cvd_store_load_results(const cvd_store *store, cvd_problem *problem, cvd_error *err)
{
    CVD_TRY(cvd_problem_list(problem, store->device, err));
    cvd_overrides_mark(&store->rules, problem);
    problem->loaded = true;
    if (problem->result_count == 0)
        return CVD_OK;
    results_job job = {.device = store->device, .problem = problem, .renews = store->renews};
    job.results = calloc((size_t)problem->result_count, sizeof *job.results);
    job.retired = calloc((size_t)problem->result_count, sizeof *job.retired);
    problem->loaded = job.results && job.retired;
    if (problem->loaded)
        load_from_all(store, problem, &job);
    free(job.results);
    free(job.retired);
    return problem->loaded ? CVD_OK : cvd_fail(err, CVD_ENOMEM, "read results: out of host memory");
}

static void write_results(cvd_sql *sql, const cvd_device *device, const cvd_problem *problem)
{
    const int64_t device_id = cvd_schema_device(sql, device);
    const int64_t problem_id = cvd_schema_problem(sql, device_id, &problem->step);
    for (int i = 0; i < problem->result_count; i++) {
        if (!problem->results[i].unsaved)
            continue;
        const cvd_entry *entry = &problem->results[i].entry;
        const bool timed = cvd_outcome_is_timed(entry->outcome);
        const bool judged = entry->outcome == CVD_OUTCOME_OK || entry->outcome == CVD_OUTCOME_WRONG;
        const cvd_sql_value values[] = {
            CVD_SQL_INTEGER(problem_id),
            CVD_SQL_TEXT(entry->candidate.algorithm->name),
            CVD_SQL_INTEGER(entry->candidate.algorithm->revision),
            CVD_SQL_TEXT(entry->candidate.config.text),
            CVD_SQL_TEXT(cvd_outcome_name(entry->outcome)),
            CVD_SQL_REAL(timed ? entry->seconds : NAN),
            CVD_SQL_REAL(timed ? entry->spread : NAN),
            CVD_SQL_INTEGER(entry->finalist),
            CVD_SQL_BYTES(entry->candidate.config.workspace_bytes),
            CVD_SQL_REAL(judged ? entry->error : NAN),
            CVD_SQL_TEXT(entry->fault),
            CVD_SQL_TEXT(device->driver),
            CVD_SQL_INTEGER(entry->provisional),
            CVD_SQL_REAL(entry->candidate.config.estimate_s),
        };
        cvd_sql_run(sql, upsert_result, values, CVD_COUNT(values));
    }
}

static bool write_queued(cvd_sql *sql, void *context)
{
    const cvd_store *store = context;
    for (const cvd_problem *problem = store->queued; problem; problem = problem->next_queued)
        write_results(sql, store->device, problem);
    return true;
}

void cvd_store_flush(cvd_store *store)
{
    if (!store->queued)
        return;
    const int64_t start_ns = cvd_now_ns();
    const bool written = cvd_store_write(store, write_queued, store);
    const int64_t end_ns = cvd_now_ns();
    store->next_commit_ns = cvd_min(cvd_max(store->next_commit_ns, start_ns - CREDIT_NS) +
                                        TIME_PER_COMMIT_TIME * (end_ns - start_ns),
                                    end_ns + LONGEST_PAUSE_NS);
    for (; store->queued; store->queued = store->queued->next_queued) {
        store->queued->queued = false;
        for (int i = 0; written && i < store->queued->result_count; i++)
            store->queued->results[i].unsaved = false;
    }
}

void cvd_store_save_results(cvd_store *store, cvd_problem *problem)
{
    bool any = false, failure = false;
    for (int i = 0; i < problem->result_count; i++) {
        const cvd_tracked_entry *result = &problem->results[i];
        any |= result->unsaved;
        failure |= result->unsaved && cvd_outcome_is_failure(result->entry.outcome);
    }
    if (any && !problem->queued) {
        problem->queued = true;
        problem->next_queued = store->queued;
        store->queued = problem;
    }
    if (failure || cvd_now_ns() >= store->next_commit_ns)
        cvd_store_flush(store);
}
