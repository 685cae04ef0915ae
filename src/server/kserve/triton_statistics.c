#include "server/kserve/metadata.h"

#include "base/clock.h"
#include "engine/sizes/size_cache.h"

#include <inttypes.h>
#include <string.h>

/* Clients read both numbers as integers, so neither may have a point or an exponent. */
static void add_times(cJSON *parent, const char *key, uint64_t count, double seconds)
{
    cJSON *times = cJSON_AddObjectToObject(parent, key);
    cvd_put_exact_count(times, "count", count);
    cvd_put_digits(times, "ns", "%.0f", seconds * 1e9);
}

static void add_request_times(cJSON *times, const cvd_counters_snapshot *now)
{
    const uint64_t count = now->duration.count;
    add_times(times, "success", count, now->duration.sum_s);
    add_times(times, "fail", cvd_counters_unanswered(now), 0);
    add_times(times, "queue", count, now->stages[CVD_STAGE_QUEUE].sum_s);
    add_times(times, "compute_input", count, now->stages[CVD_STAGE_DECODE].sum_s);
    add_times(times, "compute_infer", count, now->stages[CVD_STAGE_COMPUTE].sum_s);
    add_times(times, "compute_output", count, now->stages[CVD_STAGE_SEND].sum_s);
    add_times(times, "cache_hit", 0, 0);
    add_times(times, "cache_miss", 0, 0);
}

/* The instance is NULL while the model is not in memory. */
static void add_batches(cJSON *model, cvd_instance *instance, const cvd_counters_snapshot *now)
{
    const cvd_instance_info *info = instance ? cvd_instance_describe(instance) : NULL;
    cvd_bucket_use use[CVD_MAX_BUCKETS], of_shape[CVD_MAX_BUCKETS],
        total = {.batches = now->events[CVD_EVICTED_BATCHES],
                 .rows = now->events[CVD_EVICTED_ROWS]};
    cvd_size_report untuned = {0};
    if (instance)
        cvd_instance_report_sizes(instance, &untuned);
    memcpy(use, untuned.use, sizeof use);
    for (; instance; instance = cvd_instance_next_shape(instance)) {
        cvd_instance_read_use(instance, of_shape);
        for (int i = 0; i < info->bucket_count; i++) {
            use[i].batches += of_shape[i].batches;
            use[i].rows += of_shape[i].rows;
            use[i].compute_ns += of_shape[i].compute_ns;
        }
    }
    cJSON *list = cJSON_AddArrayToObject(model, "batch_stats");
    for (int i = 0; info && i < info->bucket_count; i++) {
        if (use[i].batches == 0)
            continue;
        cJSON *batch = cvd_put_row(list);
        cJSON_AddNumberToObject(batch, "batch_size", info->plans[i].batch);
        add_times(batch, "compute_input", use[i].batches, 0);
        add_times(batch, "compute_infer", use[i].batches, (double)use[i].compute_ns / 1e9);
        add_times(batch, "compute_output", use[i].batches, 0);
        total.batches += use[i].batches;
        total.rows += use[i].rows;
    }
    cvd_put_exact_count(model, "inference_count", total.rows);
    cvd_put_exact_count(model, "execution_count", total.batches);
}

static int64_t epoch_ms(int64_t monotonic_ns)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000 + (now.tv_nsec + monotonic_ns - cvd_now_ns()) / 1000000;
}

cJSON *cvd_model_statistics(const cvd_registry *registry, const char *name, int64_t version)
{
    cJSON *root = cJSON_CreateObject(), *list = cJSON_AddArrayToObject(root, "model_stats");
    CVD_FOR_EACH_MODEL (entry, registry, name) {
        if (!cvd_phase_takes_requests(entry->phase) ||
            (version != CVD_LATEST_VERSION && entry->version != version))
            continue;
        cvd_instance *instance = cvd_registered_acquire(entry);
        cvd_counters_snapshot now;
        cvd_counters_read(entry->counters, cvd_now_ns(), &now);
        cJSON *model = cvd_put_row(list);
        cJSON_AddStringToObject(model, "name", entry->name);
        cvd_put_formatted(model, "version", "%" PRId64, now.version);
        cvd_put_exact_count(model, "last_inference",
                            now.last_ns ? (uint64_t)epoch_ms(now.last_ns) : 0);
        add_request_times(cJSON_AddObjectToObject(model, "inference_stats"), &now);
        add_batches(model, instance, &now);
        cvd_instance_release(instance);
    }
    return root;
}
