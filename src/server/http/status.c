#include "server/http/status.h"

#include "base/clock.h"
#include "base/version.h"
#include "engine/sizes/size_cache.h"
#include "graph/open_axes.h"
#include "planner/buckets.h"
#include "planner/cover.h"
#include "server/kserve/number.h"
#include "tune/cache/snapshot.h"

#include <math.h>
#include <page_files.h>
#include <stdlib.h>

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

/* What is not known is left out. */
static void add_measure(cJSON *object, const char *key, double value)
{
    if (isfinite(value))
        cvd_put_measure(object, key, value);
}

static void add_microseconds(cJSON *out, const char *key, double seconds)
{
    add_measure(out, key, seconds > 0 ? seconds * 1e6 : NAN);
}

static void add_devices(cJSON *list, cvd_service *service)
{
    pthread_mutex_lock(&service->readings_lock);
    for (int i = 0; i < service->options.device_count; i++) {
        cJSON *device = cvd_put_row(list);
        cJSON_AddStringToObject(device, "device", service->options.devices[i]->spec);
        cJSON_AddStringToObject(device, "name", service->options.devices[i]->name);
        if (service->has_readings[i]) {
            const double *gauges = service->readings[i].gauges;
            add_measure(device, "utilization", gauges[CVD_GAUGE_UTILIZATION]);
            add_measure(device, "memory_used_bytes", gauges[CVD_GAUGE_MEMORY_USED_BYTES]);
            add_measure(device, "memory_capacity_bytes", gauges[CVD_GAUGE_MEMORY_TOTAL_BYTES]);
        }
    }
    pthread_mutex_unlock(&service->readings_lock);
}

static void add_tuning(cJSON *out, cvd_tuner *tuner)
{
    const cvd_tuning_counts counts = cvd_tuner_counts(tuner);
    const cvd_race_progress progress = cvd_tuner_progress(tuner);
    cvd_put_exact_count(out, "races", counts.races);
    cvd_put_exact_count(out, "cache_hits", counts.cache_hits);
    if (!progress.racing)
        return;
    cJSON *tuning = cJSON_AddObjectToObject(out, "tuning");
    cJSON_AddStringToObject(tuning, "model", progress.name);
    cvd_put_exact_count(tuning, "problems", (uint64_t)progress.problem_count);
    cvd_put_exact_count(tuning, "problems_done", (uint64_t)progress.problems_done);
    add_measure(tuning, "share_done", progress.share_done);
    add_measure(tuning, "seconds_left", progress.seconds_left);
}

/* Gives the rows that have run at those sizes. */
static uint64_t add_untuned_sizes(cJSON *out, cvd_instance *instance)
{
    cvd_size_report report;
    if (!cvd_instance_report_sizes(instance, &report))
        return 0;
    cvd_text limit = {0};
    cvd_open_axes_name_limit(cvd_instance_describe(instance)->model->open, &limit);
    cJSON_AddStringToObject(out, "max_input_shape", limit.data ? limit.data : "");
    cvd_text_free(&limit);
    cJSON *sizes = cJSON_AddArrayToObject(out, "untuned_sizes");
    for (int i = 0; i < report.commonest_count; i++) {
        cJSON *size = cvd_put_row(sizes);
        cJSON_AddStringToObject(size, "input_shape", report.commonest[i].name);
        cvd_put_exact_count(size, "requests", report.commonest[i].requests);
    }
    uint64_t rows = 0;
    for (int i = 0; i < CVD_MAX_BUCKETS; i++)
        rows += report.use[i].rows;
    return rows;
}

static void add_instance(cJSON *out, cvd_instance *instance)
{
    const cvd_instance_info *info = cvd_instance_describe(instance);
    cJSON_AddStringToObject(out, "precision", cvd_precision_name(info->options.precision));
    cvd_put_hash(out, "plan_hash", info->plan_hash);
    cJSON_AddStringToObject(out, "source", info->source);
    cvd_put_exact_count(out, "queue_rows", (uint64_t)cvd_instance_waiting_rows(instance));

    cJSON *batches = cJSON_AddArrayToObject(out, "batches");
    for (int i = 0; i < info->bucket_count; i++)
        cvd_put_exact_count(batches, NULL, (uint64_t)info->plans[i].batch);

    uint64_t rows = add_untuned_sizes(out, instance);
    cJSON *shapes = cJSON_AddArrayToObject(out, "input_shapes");
    for (cvd_instance *shape = instance; shape; shape = cvd_instance_next_shape(shape)) {
        const cvd_instance_info *own = cvd_instance_describe(shape);
        if (own->model->shape_name)
            cvd_put_formatted(shapes, NULL, "%s", own->model->shape_name);
        cvd_bucket_use use[CVD_MAX_BUCKETS];
        cvd_instance_read_use(shape, use);
        for (int i = 0; i < own->bucket_count; i++)
            rows += use[i].rows;
    }
    cvd_put_exact_count(out, "rows", rows);

    cJSON *memory = cJSON_AddObjectToObject(out, "memory_bytes");
    for (int purpose = 0; purpose < CVD_PURPOSE_COUNT; purpose++)
        cvd_put_exact_count(memory, cvd_purpose_name((cvd_purpose)purpose),
                            info->memory_bytes[purpose]);
}

static void add_traffic(cJSON *out, cvd_counters *counters)
{
    cvd_counters_snapshot now;
    cvd_counters_read(counters, cvd_now_ns(), &now);
    cvd_put_exact_count(out, "answered", now.outcomes[CVD_ANSWERED]);
    cvd_put_exact_count(out, "loads", now.events[CVD_LOAD_DONE]);
    cvd_put_exact_count(out, "evictions", now.events[CVD_EVICTED]);
    cvd_put_exact_count(out, "unanswered", cvd_counters_unanswered(&now));
    add_measure(out, "p50_ms", now.quantiles_s[0] * 1e3);
    add_measure(out, "p99_ms", now.quantiles_s[CVD_QUANTILE_COUNT - 1] * 1e3);
}

static void add_model(cJSON *out, cvd_registered_model *entry)
{
    const cvd_load_state state = cvd_registered_read(entry);
    cvd_instance *instance = cvd_registered_acquire(entry);
    cJSON_AddStringToObject(out, "name", entry->name);
    cvd_put_exact_count(out, "version", (uint64_t)entry->version);
    const bool broken = state.phase == CVD_MODEL_UNAVAILABLE && state.failure.status;
    cJSON_AddStringToObject(out, "state",
                            instance                                                 ? "ready"
                            : broken                                                 ? "unavailable"
                            : state.phase == CVD_MODEL_UNAVAILABLE                   ? "unloaded"
                            : state.phase == CVD_MODEL_LOADING || entry->waiters > 0 ? "loading"
                                                                                     : "on-demand");
    if (state.failure.status)
        cJSON_AddStringToObject(out, broken ? "reason" : "reload_failure", state.failure.text);
    add_traffic(out, entry->counters);
    if (instance)
        add_instance(out, instance);
    cvd_instance_release(instance);
}

cJSON *cvd_status_document(cvd_service *service)
{
    cJSON *out = cJSON_CreateObject();
    cJSON_AddStringToObject(out, "version", CVD_VERSION);
    cJSON_AddStringToObject(out, "state",
                            service->faulted    ? "faulted"
                            : service->draining ? "stopping"
                                                : "running");
    if (service->faulted)
        cJSON_AddStringToObject(out, "fault", service->fault.text);
    add_devices(cJSON_AddArrayToObject(out, "devices"), service);
    add_tuning(out, service->options.tuner);
    if (service->options.model_memory_bytes) {
        cJSON *memory = cJSON_AddObjectToObject(out, "model_memory");
        cvd_put_exact_count(memory, "used_bytes", service->registry.weight_bytes);
        cvd_put_exact_count(memory, "capacity_bytes", service->options.model_memory_bytes);
    }
    cJSON *models = cJSON_AddArrayToObject(out, "models");
    CVD_FOR_EACH_MODEL (entry, &service->registry, NULL)
        add_model(cvd_put_row(models), entry);
    return out;
}

static void add_layer(cJSON *out, const cvd_graph *graph, const cvd_choice *choice,
                      const cvd_step_snapshot *results, size_t count)
{
    cvd_text names = {0}, shape = {0};
    cvd_layers_name(graph, choice->layers, choice->layer_count, &names);
    const cvd_step step = cvd_choice_step(choice);
    cvd_step_summary(&step, &shape);
    cJSON_AddStringToObject(out, "layer", names.data ? names.data : "");
    cJSON_AddStringToObject(out, "shape", shape.data ? shape.data : "");
    cvd_text_free(&names);
    cvd_text_free(&shape);
    cJSON_AddStringToObject(out, "algorithm", choice->candidate.algorithm->name);
    cJSON_AddStringToObject(out, "config", choice->candidate.config.text);
    add_microseconds(out, "us", choice->seconds);
    cJSON *raced = cJSON_AddArrayToObject(out, "raced");
    for (size_t i = 0; i < count && results[i].algorithm; i++) {
        cJSON *item = cvd_put_row(raced);
        cJSON_AddStringToObject(item, "algorithm", results[i].algorithm->name);
        cJSON_AddStringToObject(item, "config", results[i].config);
        cJSON_AddStringToObject(item, "outcome", results[i].outcome);
        add_microseconds(item, "us", results[i].seconds);
        cvd_put_exact_count(item, "candidates", (uint64_t)results[i].candidates);
    }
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
    cvd_step_snapshot *results;
    size_t per_choice;
    CVD_TRY(cvd_tuner_snapshot(tuner, plan, &results, &per_choice, err));
    cJSON *root = cJSON_CreateObject();
    cvd_put_exact_count(root, "batch", (uint64_t)plan->batch);
    cJSON_AddStringToObject(root, "source", plan->source);
    add_microseconds(root, "network_us", plan->seconds);
    cJSON *layers = cJSON_AddArrayToObject(root, "layers");
    for (int i = 0; i < plan->choice_count; i++)
        add_layer(cvd_put_row(layers), info->model->graph, &plan->choices[i],
                  results + (size_t)i * per_choice, per_choice);
    cvd_json_write(out, root);
    free(results);
    return CVD_OK;
}
