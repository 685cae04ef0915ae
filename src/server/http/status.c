#include "server/http/status.h"

#include "base/clock.h"
#include "base/escape.h"
#include "base/version.h"
#include "planner/buckets.h"
#include "planner/cover.h"
#include "server/kserve/number.h"
#include "tune/cache/snapshot.h"

#include <inttypes.h>
#include <math.h>
#include <page_files.h>
#include <stdlib.h>
#include <string.h>

const cvd_page_file *cvd_page_file_of(cvd_route_kind kind)
{
    static const cvd_page_file page = {"text/html; charset=utf-8", page_html, sizeof page_html},
                               script = {"text/javascript; charset=utf-8", page_js, sizeof page_js},
                               style = {"text/css; charset=utf-8", page_css, sizeof page_css};
    return kind == CVD_ROUTE_PAGE          ? &page
           : kind == CVD_ROUTE_PAGE_SCRIPT ? &script
           : kind == CVD_ROUTE_PAGE_STYLE  ? &style
                                           : NULL;
}

/* Goes before each member or item: a comma, unless it is the first. */
static void separate(cvd_text *out)
{
    if (out->length > 0 && !strchr("{[", out->data[out->length - 1]))
        cvd_text_printf(out, ",");
}

static void put_json(cvd_text *out, const char *key, const char *json)
{
    separate(out);
    if (key)
        cvd_text_printf(out, "\"%s\":", key);
    cvd_text_printf(out, "%s", json);
}

static void put_text(cvd_text *out, const char *key, const char *text)
{
    put_json(out, key, "");
    cvd_json_append_string(out, text);
}

static void put_count(cvd_text *out, const char *key, uint64_t count)
{
    put_json(out, key, "");
    cvd_text_printf(out, "%" PRIu64, count);
}

/* What is not known is left out. */
static void put_measure(cvd_text *out, const char *key, double value)
{
    if (!isfinite(value))
        return;
    put_json(out, key, "");
    cvd_text_printf(out, "%.6g", value);
}

static void put_microseconds(cvd_text *out, const char *key, double seconds)
{
    put_measure(out, key, seconds > 0 ? seconds * 1e6 : NAN);
}

static void put_hash(cvd_text *out, uint64_t hash)
{
    put_json(out, "plan_hash", "");
    cvd_text_printf(out, "\"%016" PRIx64 "\"", hash);
}

static void write_devices(cvd_text *out, cvd_service *service)
{
    put_json(out, "devices", "[");
    pthread_mutex_lock(&service->readings_lock);
    for (int i = 0; i < service->options.device_count; i++) {
        put_json(out, NULL, "{");
        put_text(out, "device", service->options.devices[i]->spec);
        put_text(out, "name", service->options.devices[i]->name);
        if (service->has_readings[i]) {
            const double *gauges = service->readings[i].gauges;
            put_measure(out, "utilization", gauges[CVD_GAUGE_UTILIZATION]);
            put_measure(out, "memory_used_bytes", gauges[CVD_GAUGE_MEMORY_USED_BYTES]);
            put_measure(out, "memory_capacity_bytes", gauges[CVD_GAUGE_MEMORY_TOTAL_BYTES]);
        }
        cvd_text_printf(out, "}");
    }
    pthread_mutex_unlock(&service->readings_lock);
    cvd_text_printf(out, "]");
}

static void write_tuning(cvd_text *out, cvd_tuner *tuner)
{
    const cvd_tuning_counts counts = cvd_tuner_counts(tuner);
    const cvd_race_progress progress = cvd_tuner_progress(tuner);
    put_count(out, "races", counts.races);
    put_count(out, "cache_hits", counts.cache_hits);
    if (!progress.racing)
        return;
    put_json(out, "tuning", "{");
    put_text(out, "model", progress.name);
    put_count(out, "problems", (uint64_t)progress.problem_count);
    put_count(out, "problems_done", (uint64_t)progress.problems_done);
    put_measure(out, "share_done", progress.share_done);
    put_measure(out, "seconds_left", progress.seconds_left);
    cvd_text_printf(out, "}");
}

static void write_instance(cvd_text *out, cvd_instance *instance)
{
    const cvd_instance_info *info = cvd_instance_describe(instance);
    put_text(out, "precision", cvd_precision_name(info->options.precision));
    put_hash(out, info->plan_hash);
    put_text(out, "source", info->source);
    put_count(out, "queue_rows", (uint64_t)cvd_instance_waiting_rows(instance));

    put_json(out, "batches", "[");
    for (int i = 0; i < info->bucket_count; i++)
        put_count(out, NULL, (uint64_t)info->plans[i].batch);
    cvd_text_printf(out, "]");

    uint64_t rows = 0;
    put_json(out, "input_shapes", "[");
    for (cvd_instance *shape = instance; shape; shape = cvd_instance_next_shape(shape)) {
        const cvd_instance_info *own = cvd_instance_describe(shape);
        if (own->model->shape_name)
            put_text(out, NULL, own->model->shape_name);
        cvd_bucket_use use[CVD_MAX_BUCKETS];
        cvd_instance_read_use(shape, use);
        for (int i = 0; i < own->bucket_count; i++)
            rows += use[i].rows;
    }
    cvd_text_printf(out, "]");
    put_count(out, "rows", rows);

    put_json(out, "memory_bytes", "{");
    for (int purpose = 0; purpose < CVD_PURPOSE_COUNT; purpose++)
        put_count(out, cvd_purpose_name((cvd_purpose)purpose), info->memory_bytes[purpose]);
    cvd_text_printf(out, "}");
}

static void write_traffic(cvd_text *out, cvd_counters *stats)
{
    cvd_counters_snapshot now;
    cvd_counters_read(stats, cvd_now_ns(), &now);
    uint64_t unanswered = 0;
    for (cvd_outcome outcome = CVD_ANSWERED + 1; outcome < CVD_OUTCOME_COUNT; outcome++)
        unanswered += now.outcomes[outcome];
    put_count(out, "answered", now.outcomes[CVD_ANSWERED]);
    put_count(out, "unanswered", unanswered);
    put_measure(out, "p50_ms", now.quantiles_s[0] * 1e3);
    put_measure(out, "p99_ms", now.quantiles_s[CVD_QUANTILE_COUNT - 1] * 1e3);
}

static void write_model(cvd_text *out, cvd_registered_model *entry)
{
    const cvd_load_state state = cvd_registered_read(entry);
    cvd_instance *instance = cvd_registered_acquire(entry);
    put_json(out, NULL, "{");
    put_text(out, "name", entry->name);
    put_count(out, "version", (uint64_t)entry->version);
    const bool broken = !instance && state.failure.status;
    put_text(out, "state",
             instance          ? "ready"
             : broken          ? "unavailable"
             : entry->unloaded ? "unloaded"
                               : "loading");
    if (state.failure.status)
        put_text(out, broken ? "reason" : "reload_failure", state.failure.text);
    write_traffic(out, entry->stats);
    if (instance)
        write_instance(out, instance);
    cvd_instance_release(instance);
    cvd_text_printf(out, "}");
}

void cvd_status_write(cvd_text *out, cvd_service *service)
{
    put_json(out, NULL, "{");
    put_text(out, "version", CVD_VERSION);
    put_text(out, "state",
             service->faulted    ? "faulted"
             : service->draining ? "stopping"
                                 : "running");
    if (service->faulted)
        put_text(out, "fault", service->fault.text);
    write_devices(out, service);
    write_tuning(out, service->options.tuner);
    put_json(out, "models", "[");
    for (size_t i = 0; i < service->registry.count; i++)
        write_model(out, &service->registry.entries[i]);
    cvd_text_printf(out, "]}");
}

static void write_layer(cvd_text *out, const cvd_graph *graph, const cvd_choice *choice,
                        const cvd_step_snapshot *standings, size_t count)
{
    cvd_text names = {0}, shape = {0};
    cvd_layers_name(graph, choice->layers, choice->layer_count, &names);
    const cvd_step step = cvd_choice_step(choice);
    cvd_step_summary(&step, &shape);
    put_json(out, NULL, "{");
    put_text(out, "layer", names.data ? names.data : "");
    put_text(out, "shape", shape.data ? shape.data : "");
    cvd_text_free(&names);
    cvd_text_free(&shape);
    put_text(out, "algorithm", choice->candidate.algorithm->name);
    put_text(out, "config", choice->candidate.config.text);
    put_microseconds(out, "us", choice->seconds);
    put_json(out, "raced", "[");
    for (size_t i = 0; i < count && standings[i].algorithm; i++) {
        put_json(out, NULL, "{");
        put_text(out, "algorithm", standings[i].algorithm->name);
        put_text(out, "config", standings[i].config);
        put_text(out, "outcome", standings[i].outcome);
        put_microseconds(out, "us", standings[i].seconds);
        put_count(out, "candidates", (uint64_t)standings[i].candidates);
        cvd_text_printf(out, "}");
    }
    cvd_text_printf(out, "]}");
}

static cvd_status find_plan(const cvd_instance_info *info, const char *batch_text,
                            const cvd_plan **out, cvd_error *err)
{
    int64_t batch = info->plans[0].batch;
    if (batch_text && !cvd_count_parse(batch_text, &batch))
        batch = 0;
    for (*out = info->plans; *out < info->plans + info->bucket_count; ++*out)
        if ((*out)->batch == batch)
            return CVD_OK;
    return cvd_fail(err, CVD_EINVAL,
                    "`batch` is \"%.20s\", expected a size that has a plan: 1, 2, 4, ... or %d",
                    batch_text ? batch_text : "", info->options.max_batch);
}

static cvd_status find_shape(const cvd_instance **instance, const char *shape_text, cvd_error *err)
{
    int64_t index = 0;
    const bool is_number = !shape_text || cvd_count_parse(shape_text, &index);
    for (; is_number && *instance && index > 0; index--)
        *instance = cvd_instance_next_shape(*instance);
    if (!is_number || !*instance)
        return cvd_fail(err, CVD_EINVAL,
                        "`shape` is \"%.20s\", expected the position of one of the model's input "
                        "shapes, from 0",
                        shape_text ? shape_text : "");
    return CVD_OK;
}

cvd_status cvd_races_write(cvd_text *out, cvd_tuner *tuner, const cvd_instance *instance,
                           const char *shape_text, const char *batch_text, cvd_error *err)
{
    CVD_TRY(find_shape(&instance, shape_text, err));
    const cvd_instance_info *info = cvd_instance_describe(instance);
    const cvd_plan *plan;
    CVD_TRY(find_plan(info, batch_text, &plan, err));
    cvd_step_snapshot *standings;
    size_t per_choice;
    CVD_TRY(cvd_tuner_snapshot(tuner, plan, &standings, &per_choice, err));
    put_json(out, NULL, "{");
    put_count(out, "batch", (uint64_t)plan->batch);
    put_text(out, "source", plan->source);
    put_microseconds(out, "network_us", plan->seconds);
    put_json(out, "layers", "[");
    for (int i = 0; i < plan->choice_count; i++)
        write_layer(out, info->model->graph, &plan->choices[i], standings + (size_t)i * per_choice,
                    per_choice);
    cvd_text_printf(out, "]}");
    free(standings);
    return CVD_OK;
}
