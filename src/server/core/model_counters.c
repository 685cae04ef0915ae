#include "server/core/model_counters.h"

#include "server/core/latency_window.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define MS(count) ((int64_t)((count)*1e6))

const int64_t cvd_latency_bounds_ns[CVD_BOUND_COUNT] = {
    MS(0.1), MS(0.25), MS(0.5), MS(1),    MS(2.5),  MS(5),    MS(10),    MS(25),   MS(50),
    MS(100), MS(250),  MS(500), MS(1000), MS(2500), MS(5000), MS(10000), MS(30000)};

const double cvd_quantile_fractions[CVD_QUANTILE_COUNT] = {0.5, 0.95, 0.99};

typedef struct {
    cvd_counters_snapshot totals;
    cvd_latency_window window;
} record;

struct cvd_counters {
    pthread_mutex_t lock;      /* guards the rest; nothing else is locked under it */
    record *present, *earlier; /* the second is NULL until the version changes */
    record records[2];
};

cvd_status cvd_counters_create(cvd_counters **out, int64_t version, cvd_error *err)
{
    cvd_counters *counters = calloc(1, sizeof *counters);
    if (!counters)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    pthread_mutex_init(&counters->lock, NULL);
    counters->present = &counters->records[0];
    counters->present->totals.version = version;
    *out = counters;
    return CVD_OK;
}

void cvd_counters_shrink(cvd_counters *counters)
{
    pthread_mutex_lock(&counters->lock);
    cvd_latency_window_free(&counters->records[0].window);
    cvd_latency_window_free(&counters->records[1].window);
    pthread_mutex_unlock(&counters->lock);
}

void cvd_counters_destroy(cvd_counters *counters)
{
    if (!counters)
        return;
    cvd_counters_shrink(counters);
    pthread_mutex_destroy(&counters->lock);
    free(counters);
}

static record *find(const cvd_counters *counters, int64_t version)
{
    if (counters->present->totals.version == version)
        return counters->present;
    return counters->earlier && counters->earlier->totals.version == version ? counters->earlier
                                                                             : NULL;
}

void cvd_counters_move_to(cvd_counters *counters, int64_t version)
{
    pthread_mutex_lock(&counters->lock);
    record *next = find(counters, version);
    if (!next) {
        next = counters->earlier ? counters->earlier : &counters->records[1];
        cvd_latency_window_free(&next->window);
        memset(next, 0, sizeof *next);
        next->totals.version = version;
    }
    if (next != counters->present)
        counters->earlier = counters->present;
    counters->present = next;
    pthread_mutex_unlock(&counters->lock);
}

void cvd_counters_count(cvd_counters *counters, int64_t version, cvd_outcome outcome)
{
    pthread_mutex_lock(&counters->lock);
    record *found = find(counters, version);
    if (found)
        found->totals.outcomes[outcome]++;
    pthread_mutex_unlock(&counters->lock);
}

uint64_t cvd_counters_add(cvd_counters *counters, int64_t version, cvd_event event, uint64_t count)
{
    pthread_mutex_lock(&counters->lock);
    record *found = find(counters, version);
    const uint64_t total = found ? (found->totals.events[event] += count) : 0;
    pthread_mutex_unlock(&counters->lock);
    return total;
}

static void observe(cvd_latency_histogram *histogram, int64_t duration_ns)
{
    int bucket = 0;
    while (bucket < CVD_BOUND_COUNT && duration_ns > cvd_latency_bounds_ns[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->count++;
    histogram->sum_s += (double)duration_ns * 1e-9;
}

void cvd_counters_time(cvd_counters *counters, int64_t version, int64_t now_ns, int64_t duration_ns,
                       const int64_t stages_ns[CVD_STAGE_COUNT])
{
    pthread_mutex_lock(&counters->lock);
    record *found = find(counters, version);
    if (found) {
        found->totals.last_ns = now_ns;
        cvd_latency_window_add(&found->window, now_ns, duration_ns);
        observe(&found->totals.duration, duration_ns);
        for (int stage = 0; stage < CVD_STAGE_COUNT; stage++)
            observe(&found->totals.stages[stage], stages_ns[stage]);
    }
    pthread_mutex_unlock(&counters->lock);
}

static void read_record(const record *from, int64_t now_ns, cvd_counters_snapshot *out)
{
    *out = from->totals;
    cvd_latency_window_quantiles(&from->window, now_ns, cvd_quantile_fractions, out->quantiles_s,
                                 CVD_QUANTILE_COUNT);
}

void cvd_counters_read(cvd_counters *counters, int64_t now_ns, cvd_counters_snapshot *out)
{
    pthread_mutex_lock(&counters->lock);
    read_record(counters->present, now_ns, out);
    pthread_mutex_unlock(&counters->lock);
}

bool cvd_counters_read_both(cvd_counters *counters, int64_t now_ns, cvd_counters_snapshot *present,
                            cvd_counters_snapshot *earlier)
{
    pthread_mutex_lock(&counters->lock);
    read_record(counters->present, now_ns, present);
    const bool has_earlier = counters->earlier != NULL;
    if (has_earlier)
        read_record(counters->earlier, now_ns, earlier);
    pthread_mutex_unlock(&counters->lock);
    return has_earlier;
}
