#include "tune/cache/snapshot.h"

#include "tune/cache/schema.h"
#include "tune/internal.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { STATUS = 3, SECONDS }; /* columns of CVD_SELECT_RESULTS */

typedef struct {
    const cvd_device *device;
    const cvd_plan *plan;
    cvd_step_snapshot *snapshots;
} reading;

cvd_race_progress cvd_tuner_progress(cvd_tuner *tuner)
{
    pthread_mutex_lock(&tuner->board.lock);
    const cvd_race_progress now = tuner->board.now;
    pthread_mutex_unlock(&tuner->board.lock);
    return now;
}

static void take_row(const cvd_device *device, sqlite3_stmt *row, cvd_step_snapshot *snapshots)
{
    const cvd_candidate_name name = cvd_schema_candidate(row, 0);
    cvd_race_outcome outcome, to_beat = CVD_OUTCOME_NOT_RACED;
    cvd_outcome_parse(cvd_sql_text(row, STATUS), &outcome);
    cvd_step_snapshot found = {.algorithm = cvd_named_algorithm(device, &name),
                               .outcome = cvd_outcome_name(outcome)};
    if (cvd_outcome_is_timed(outcome))
        found.seconds = sqlite3_column_double(row, SECONDS);
    if (!found.algorithm || !cvd_outcome_is_settled(outcome) || found.seconds < 0 ||
        !isfinite(found.seconds))
        return;
    snprintf(found.config, sizeof found.config, "%s", name.config);

    cvd_step_snapshot *best = snapshots;
    while (best->algorithm && best->algorithm != found.algorithm)
        best++;
    found.candidates = ++best->candidates;
    if (best->algorithm)
        cvd_outcome_parse(best->outcome, &to_beat);
    if (outcome < to_beat || (outcome == to_beat && found.seconds < best->seconds))
        *best = found;
}

/* Fills in the choices that no later cache had anything for. */
static bool read_cache(cvd_sql *sql, void *context)
{
    const reading *r = context;
    for (int i = 0; i < r->plan->choice_count; i++) {
        cvd_step_snapshot *snapshots =
            r->snapshots + (size_t)i * r->device->backend->algorithm_count;
        if (snapshots->algorithm)
            continue;
        cvd_text key = {0};
        const cvd_step step = cvd_choice_step(&r->plan->choices[i]);
        cvd_step_key(&step, &key);
        const cvd_sql_value values[] = {CVD_SQL_TEXT(r->device->key),
                                        CVD_SQL_TEXT(key.failed ? "" : key.data)};
        sqlite3_stmt *query = cvd_sql_query(sql, CVD_SELECT_RESULTS, values, CVD_COUNT(values));
        while (cvd_sql_next_row(sql, query))
            take_row(r->device, query, snapshots);
        sqlite3_finalize(query);
        cvd_text_free(&key);
    }
    return false; /* no plan depends on this read, so later damage does not count as lost rows */
}

/* Waits for a second, which is enough for a job that only reads the cache. A race is not
 * awaited. */
static bool lock_tuner(cvd_tuner *tuner)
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
    if (!r.snapshots)
        return cvd_fail(err, CVD_ENOMEM, "read the race's results: out of host memory");
    if (!lock_tuner(tuner)) {
        free(r.snapshots);
        return cvd_fail(err, CVD_EBUSY, "the tuning cache is in use while a model is tuned");
    }
    for (size_t i = store->cache_count; i-- > 0;)
        cvd_cache_read(store->caches[i], read_cache, &r);
    pthread_mutex_unlock(&tuner->at_work);
    *out = r.snapshots;
    return CVD_OK;
}
