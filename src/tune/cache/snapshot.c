#include "tune/cache/snapshot.h"

#include "tune/cache/schema.h"
#include "tune/internal.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { STATUS = 3, SECONDS }; /* columns, after the candidate's */

static const char select_results[] =
    "SELECT algorithm, revision, config, status, seconds FROM results WHERE problem = (SELECT "
    "problems.id FROM problems JOIN devices ON devices.id = problems.device WHERE devices.key = ? "
    "AND problems.key = ?)";

typedef struct {
    const cvd_device *device;
    const cvd_plan *plan;
    cvd_step_snapshot *standings;
} reading;

cvd_race_progress cvd_tuner_progress(cvd_tuner *tuner)
{
    return cvd_progress_read(&tuner->board);
}

static cvd_race_outcome outcome_named(const char *word)
{
    cvd_race_outcome outcome = CVD_OUTCOME_OK;
    while (outcome < CVD_OUTCOME_NOT_RACED && strcmp(word, cvd_outcome_name(outcome)) != 0)
        outcome++;
    return outcome;
}

static void take_row(const cvd_device *device, sqlite3_stmt *row, cvd_step_snapshot *standings)
{
    const cvd_candidate_name name = cvd_schema_candidate(row, 0);
    const cvd_race_outcome outcome = outcome_named(cvd_sql_text(row, STATUS));
    cvd_step_snapshot found = {.algorithm = cvd_named_algorithm(device, &name),
                               .outcome = cvd_outcome_name(outcome)};
    if (cvd_outcome_is_timed(outcome))
        found.seconds = sqlite3_column_double(row, SECONDS);
    if (!found.algorithm || !cvd_outcome_is_settled(outcome) || found.seconds < 0 ||
        !isfinite(found.seconds))
        return;
    snprintf(found.config, sizeof found.config, "%s", name.config);

    cvd_step_snapshot *best = standings;
    while (best->algorithm && best->algorithm != found.algorithm)
        best++;
    found.candidates = ++best->candidates;
    const cvd_race_outcome to_beat =
        best->algorithm ? outcome_named(best->outcome) : CVD_OUTCOME_NOT_RACED;
    if (outcome < to_beat || (outcome == to_beat && found.seconds < best->seconds))
        *best = found;
}

/* Fills in the choices that no later cache had anything for. */
static bool read_cache(cvd_sql *sql, void *context)
{
    const reading *r = context;
    for (int i = 0; i < r->plan->choice_count; i++) {
        cvd_step_snapshot *standings =
            r->standings + (size_t)i * r->device->backend->algorithm_count;
        if (standings->algorithm)
            continue;
        cvd_text key = {0};
        const cvd_step step = cvd_choice_step(&r->plan->choices[i]);
        cvd_step_key(&step, &key);
        const cvd_sql_value values[] = {CVD_SQL_TEXT(r->device->key),
                                        CVD_SQL_TEXT(key.failed ? "" : key.data)};
        sqlite3_stmt *query = cvd_sql_query(sql, select_results, values, CVD_COUNT(values));
        while (cvd_sql_next_row(sql, query))
            take_row(r->device, query, standings);
        sqlite3_finalize(query);
        cvd_text_free(&key);
    }
    return false; /* nothing rests on these rows, so later damage loses none */
}

/* It outwaits a plan from the cache, but not a race. */
static bool take_turn(cvd_tuner *tuner)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    return !cvd_tuner_progress(tuner).racing &&
           pthread_mutex_timedlock(&tuner->at_work, &deadline) == 0;
}

cvd_status cvd_tuner_snapshot(cvd_tuner *tuner, const cvd_plan *plan, cvd_step_snapshot **out,
                              size_t *per_choice, cvd_error *err)
{
    const cvd_store *store = &tuner->store;
    *per_choice = store->device->backend->algorithm_count;
    reading r = {store->device, plan,
                 calloc((size_t)plan->choice_count * *per_choice + 1, sizeof(cvd_step_snapshot))};
    if (!r.standings)
        return cvd_fail(err, CVD_ENOMEM, "read the race's results: out of host memory");
    if (!take_turn(tuner)) {
        free(r.standings);
        return cvd_fail(err, CVD_EBUSY, "the tuning cache is in use while a model is tuned");
    }
    for (size_t i = store->cache_count; i-- > 0;)
        cvd_cache_read(store->caches[i], read_cache, &r);
    pthread_mutex_unlock(&tuner->at_work);
    *out = r.standings;
    return CVD_OK;
}
