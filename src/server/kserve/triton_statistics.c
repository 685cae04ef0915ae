#include "server/kserve/triton_statistics.h"

#include "base/clock.h"
#include "base/escape.h"
#include "planner/buckets.h"

#include <inttypes.h>

/* Clients read both numbers as integers, so neither may have a point or an exponent. */
static void put_times(cvd_text *out, const char *key, uint64_t count, double seconds, char after)
{
    cvd_text_printf(out, "\"%s\":{\"count\":%" PRIu64 ",\"ns\":%.0f}%c", key, count, seconds * 1e9,
                    after);
}

static void put_request_times(cvd_text *out, const cvd_counters_snapshot *stats)
{
    uint64_t failures = 0;
    for (cvd_outcome outcome = CVD_ANSWERED + 1; outcome < CVD_OUTCOME_COUNT; outcome++)
        failures += stats->outcomes[outcome];
    const uint64_t count = stats->duration.count;
    cvd_text_printf(out, "\"inference_stats\":{");
    put_times(out, "success", count, stats->duration.sum_s, ',');
    put_times(out, "fail", failures, 0, ',');
    put_times(out, "queue", count, stats->stages[CVD_STAGE_QUEUE].sum_s, ',');
    put_times(out, "compute_input", count, stats->stages[CVD_STAGE_DECODE].sum_s, ',');
    put_times(out, "compute_infer", count, stats->stages[CVD_STAGE_COMPUTE].sum_s, ',');
    put_times(out, "compute_output", count, stats->stages[CVD_STAGE_SEND].sum_s, ',');
    put_times(out, "cache_hit", 0, 0, ',');
    put_times(out, "cache_miss", 0, 0, '}');
}

static void put_batches(cvd_text *out, cvd_instance *instance)
{
    const cvd_instance_info *info = cvd_instance_describe(instance);
    cvd_bucket_use use[CVD_MAX_BUCKETS] = {0}, of_shape[CVD_MAX_BUCKETS], total = {0};
    for (; instance; instance = cvd_instance_next_shape(instance)) {
        cvd_instance_read_use(instance, of_shape);
        for (int i = 0; i < info->bucket_count; i++) {
            use[i].batches += of_shape[i].batches;
            use[i].rows += of_shape[i].rows;
            use[i].compute_ns += of_shape[i].compute_ns;
        }
    }
    cvd_text_printf(out, ",\"batch_stats\":[");
    for (int i = 0; i < info->bucket_count; i++) {
        if (use[i].batches == 0)
            continue;
        cvd_text_printf(out, "%s{\"batch_size\":%d,", total.batches ? "," : "",
                        info->plans[i].batch);
        put_times(out, "compute_input", use[i].batches, 0, ',');
        put_times(out, "compute_infer", use[i].batches, (double)use[i].compute_ns / 1e9, ',');
        put_times(out, "compute_output", use[i].batches, 0, '}');
        total.batches += use[i].batches;
        total.rows += use[i].rows;
    }
    cvd_text_printf(out, "],\"inference_count\":%" PRIu64 ",\"execution_count\":%" PRIu64,
                    total.rows, total.batches);
}

static int64_t epoch_ms(int64_t monotonic_ns)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000 + (now.tv_nsec + monotonic_ns - cvd_now_ns()) / 1000000;
}

void cvd_statistics_write(cvd_text *out, cvd_registered_model *entries, size_t count)
{
    const char *separator = "";
    cvd_text_printf(out, "{\"model_stats\":[");
    for (cvd_registered_model *entry = entries; entry < entries + count; entry++) {
        cvd_instance *instance = cvd_registered_acquire(entry);
        if (!instance)
            continue;
        cvd_counters_snapshot stats;
        cvd_counters_read(entry->stats, cvd_now_ns(), &stats);
        cvd_text_printf(out, "%s{\"name\":", separator);
        cvd_json_append_string(out, entry->name);
        cvd_text_printf(out, ",\"version\":\"%" PRId64 "\",\"last_inference\":%" PRId64 ",",
                        stats.version, stats.last_ns ? epoch_ms(stats.last_ns) : 0);
        put_request_times(out, &stats);
        put_batches(out, instance);
        cvd_text_printf(out, "}");
        cvd_instance_release(instance);
        separator = ",";
    }
    cvd_text_printf(out, "]}");
}
