#include "server/metrics/prometheus.h"

#include "base/arith.h"
#include "base/escape.h"
#include "engine/sizes/size_cache.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* One version of a model at the moment of the scrape. The row of unmatched requests has no entry,
 * and a replaced version's has no instance. */
typedef struct {
    cvd_registered_model *entry;
    bool latest;     /* the version that a path without one reaches */
    bool unused;     /* it is loaded on demand, and has never been asked for */
    cvd_text labels; /* model="...",version="..." */
    cvd_counters_snapshot counters;
    cvd_instance *instance;
} model_row;

static void write_requests(cvd_text *out, const char *name, const model_row *row)
{
    uint64_t count = 0;
    for (cvd_outcome outcome = 0; outcome < CVD_OUTCOME_COUNT; outcome++) {
        const unsigned code = cvd_outcome_describe(outcome).code;
        count += row->counters.outcomes[outcome];
        if (outcome + 1 < CVD_OUTCOME_COUNT && cvd_outcome_describe(outcome + 1).code == code)
            continue;
        if (code != 0 && (row->entry || count > 0))
            cvd_text_printf(out, "%s{%s,code=\"%u\"} %" PRIu64 "\n", name, row->labels.data, code,
                            count);
        count = 0;
    }
}

static void write_refusals(cvd_text *out, const char *name, const model_row *row)
{
    for (cvd_outcome outcome = 0; outcome < CVD_OUTCOME_COUNT; outcome++) {
        const char *reason = cvd_outcome_describe(outcome).reason;
        const uint64_t count = row->counters.outcomes[outcome];
        if (reason && (row->entry || count > 0))
            cvd_text_printf(out, "%s{%s,reason=\"%s\"} %" PRIu64 "\n", name, row->labels.data,
                            reason, count);
    }
}

/* more is empty, or further labels after a comma. */
static void write_totals(cvd_text *out, const char *name, const model_row *row, const char *more,
                         const cvd_latency_histogram *histogram)
{
    cvd_text_printf(out, "%s_sum{%s%s} %.9f\n", name, row->labels.data, more, histogram->sum_s);
    cvd_text_printf(out, "%s_count{%s%s} %" PRIu64 "\n", name, row->labels.data, more,
                    histogram->count);
}

static void write_histogram(cvd_text *out, const char *name, const model_row *row, const char *more,
                            const cvd_latency_histogram *histogram)
{
    uint64_t count = 0;
    for (int i = 0; i <= CVD_BOUND_COUNT; i++) {
        char bound[32] = "+Inf";
        if (i < CVD_BOUND_COUNT)
            snprintf(bound, sizeof bound, "%g", (double)cvd_latency_bounds_ns[i] * 1e-9);
        count += histogram->counts[i];
        cvd_text_printf(out, "%s_bucket{%s%s,le=\"%s\"} %" PRIu64 "\n", name, row->labels.data,
                        more, bound, count);
    }
    write_totals(out, name, row, more, histogram);
}

static void write_latency(cvd_text *out, const char *name, const model_row *row)
{
    for (int i = 0; i < CVD_QUANTILE_COUNT; i++) {
        cvd_text_printf(out, "%s{%s,quantile=\"%g\"} ", name, row->labels.data,
                        cvd_quantile_fractions[i]);
        if (isnan(row->counters.quantiles_s[i]))
            cvd_text_printf(out, "NaN\n");
        else
            cvd_text_printf(out, "%.6g\n", row->counters.quantiles_s[i]);
    }
    write_totals(out, name, row, "", &row->counters.duration);
}

static void write_duration(cvd_text *out, const char *name, const model_row *row)
{
    write_histogram(out, name, row, "", &row->counters.duration);
}

static void write_stages(cvd_text *out, const char *name, const model_row *row)
{
    static const char *const labels[CVD_STAGE_COUNT] = {
        [CVD_STAGE_RECEIVE] = ",stage=\"receive\"", [CVD_STAGE_DECODE] = ",stage=\"decode\"",
        [CVD_STAGE_QUEUE] = ",stage=\"queue\"",     [CVD_STAGE_COMPUTE] = ",stage=\"compute\"",
        [CVD_STAGE_SEND] = ",stage=\"send\"",
    };
    for (int stage = 0; stage < CVD_STAGE_COUNT; stage++)
        write_histogram(out, name, row, labels[stage], &row->counters.stages[stage]);
}

static void put_label(cvd_text *out, const char *before, const char *value)
{
    cvd_text_printf(out, "%s=", before);
    cvd_label_append_value(out, value);
}

static void put_plan_labels(cvd_text *out, const cvd_model *model, int batch)
{
    if (model->shape_name)
        put_label(out, ",input_shape", model->shape_name);
    cvd_text_printf(out, ",batch=\"%d\"", batch);
}

/* Layers that run as one step each get a series, with the step's shape and algorithm. */
static void write_choice(cvd_text *out, const char *name, const cvd_model *model, int batch,
                         const cvd_choice *choice)
{
    const cvd_graph *graph = model->graph;
    cvd_text shape = {0};
    const cvd_step step = cvd_choice_step(choice);
    cvd_step_summary(&step, &shape);
    out->failed |= shape.failed;
    for (int node = 0; node < choice->layer_count && !shape.failed; node++) {
        cvd_text_printf(out, "%s", name);
        put_label(out, "{model", model->name);
        put_label(out, ",layer", graph->layers[choice->layers[node]].name);
        put_label(out, ",shape", shape.data);
        put_plan_labels(out, model, batch);
        put_label(out, ",algorithm", choice->candidate.algorithm->name);
        cvd_text_printf(out, "} 1\n");
    }
    cvd_text_free(&shape);
}

static void write_layers(cvd_text *out, const char *name, const model_row *row)
{
    if (!row->latest) /* no label would tell two versions apart */
        return;
    for (const cvd_instance *at = row->instance; at; at = cvd_instance_next_shape(at)) {
        const cvd_instance_info *info = cvd_instance_describe(at);
        for (int bucket = 0; bucket < info->bucket_count; bucket++) {
            const cvd_plan *plan = &info->plans[bucket];
            for (int i = 0; i < plan->choice_count; i++)
                write_choice(out, name, info->model, plan->batch, &plan->choices[i]);
        }
    }
}

static void write_plan(cvd_text *out, const char *name, const model_row *row)
{
    if (!row->instance)
        return;
    const cvd_instance_info *info = cvd_instance_describe(row->instance);
    for (int i = 0; i < info->device_count; i++) {
        cvd_text_printf(out, "%s{%s,plan_hash=\"%016" PRIx64 "\"", name, row->labels.data,
                        info->plan_hash);
        put_label(out, ",device", info->devices[i]->spec);
        put_label(out, ",precision", cvd_precision_name(info->options.precision));
        put_label(out, ",source", info->source);
        cvd_text_printf(out, "} 1\n");
    }
}

typedef double bucket_value(const cvd_bucket_use *use, int64_t cost_ns);

static void write_buckets(cvd_text *out, const char *name, const model_row *row,
                          bucket_value *value)
{
    for (cvd_instance *at = row->instance; at; at = cvd_instance_next_shape(at)) {
        const cvd_instance_info *info = cvd_instance_describe(at);
        cvd_bucket_use use[CVD_MAX_BUCKETS];
        cvd_instance_read_use(at, use);
        for (int bucket = 0; bucket < info->bucket_count; bucket++) {
            cvd_text_printf(out, "%s{%s", name, row->labels.data);
            put_plan_labels(out, info->model, info->plans[bucket].batch);
            cvd_text_printf(out, "} %.15g\n", value(&use[bucket], info->costs_ns[bucket]));
        }
    }
    /* Untuned sizes share one label, and have no expected time. */
    cvd_size_report untuned;
    if (!row->instance || !cvd_instance_report_sizes(row->instance, &untuned))
        return;
    const cvd_instance_info *info = cvd_instance_describe(row->instance);
    for (int bucket = 0; bucket < info->bucket_count; bucket++)
        if (value(&untuned.use[bucket], -1) >= 0)
            cvd_text_printf(out, "%s{%s,input_shape=\"other\",batch=\"%d\"} %.15g\n", name,
                            row->labels.data, info->plans[bucket].batch,
                            value(&untuned.use[bucket], -1));
}

static double batches_run(const cvd_bucket_use *use, int64_t cost_ns)
{
    (void)cost_ns;
    return (double)use->batches;
}

static double rows_run(const cvd_bucket_use *use, int64_t cost_ns)
{
    (void)cost_ns;
    return (double)use->rows;
}

static double seconds_run(const cvd_bucket_use *use, int64_t cost_ns)
{
    (void)cost_ns;
    return (double)use->compute_ns / 1e9;
}

static double seconds_expected(const cvd_bucket_use *use, int64_t cost_ns)
{
    (void)use;
    return (double)cost_ns / 1e9;
}

static void write_queue(cvd_text *out, const char *name, const model_row *row)
{
    cvd_text_printf(out, "%s{%s} %d\n", name, row->labels.data,
                    row->instance ? cvd_instance_waiting_rows(row->instance) : 0);
}

static void write_non_finite(cvd_text *out, const char *name, const model_row *row)
{
    cvd_text_printf(out, "%s{%s} %" PRIu64 "\n", name, row->labels.data,
                    row->counters.events[CVD_NON_FINITE_REPLY]);
}

static void write_reloads(cvd_text *out, const char *name, const model_row *row)
{
    cvd_text_printf(out, "%s{%s,result=\"done\"} %" PRIu64 "\n", name, row->labels.data,
                    row->counters.events[CVD_RELOAD_DONE]);
    cvd_text_printf(out, "%s{%s,result=\"failed\"} %" PRIu64 "\n", name, row->labels.data,
                    row->counters.events[CVD_RELOAD_FAILED]);
}

static void write_loads(cvd_text *out, const char *name, const model_row *row)
{
    cvd_text_printf(out, "%s{%s,result=\"done\"} %" PRIu64 "\n", name, row->labels.data,
                    row->counters.events[CVD_LOAD_DONE]);
    cvd_text_printf(out, "%s{%s,result=\"failed\"} %" PRIu64 "\n", name, row->labels.data,
                    row->counters.events[CVD_LOAD_FAILED]);
}

static void write_load_time(cvd_text *out, const char *name, const model_row *row)
{
    cvd_text_printf(out, "%s{%s} %.9f\n", name, row->labels.data,
                    (double)row->counters.events[CVD_LOAD_NS] / 1e9);
}

static void write_evictions(cvd_text *out, const char *name, const model_row *row)
{
    cvd_text_printf(out, "%s{%s} %" PRIu64 "\n", name, row->labels.data,
                    row->counters.events[CVD_EVICTED]);
}

static void write_loaded(cvd_text *out, const char *name, const model_row *row)
{
    cvd_text_printf(out, "%s{%s} %d\n", name, row->labels.data, row->instance != NULL);
}

static void write_memory(cvd_text *out, const char *name, const model_row *row)
{
    for (int purpose = 0; row->instance && purpose < CVD_PURPOSE_COUNT; purpose++)
        cvd_text_printf(out, "%s{%s,purpose=\"%s\"} %zu\n", name, row->labels.data,
                        cvd_purpose_name((cvd_purpose)purpose),
                        cvd_instance_describe(row->instance)->memory_bytes[purpose]);
}

static void write_untuned(cvd_text *out, const char *name, const model_row *row)
{
    cvd_size_report sizes;
    if (!row->instance || !cvd_instance_report_sizes(row->instance, &sizes))
        return;
    for (int i = 0; i < sizes.commonest_count; i++) {
        cvd_text_printf(out, "%s{%s", name, row->labels.data);
        put_label(out, ",input_shape", sizes.commonest[i].name);
        cvd_text_printf(out, "} %" PRIu64 "\n", sizes.commonest[i].requests);
    }
}

static void write_cached_sizes(cvd_text *out, const char *name, const model_row *row)
{
    cvd_size_report sizes;
    if (row->instance && cvd_instance_report_sizes(row->instance, &sizes))
        cvd_text_printf(out, "%s{%s} %d\n", name, row->labels.data, sizes.cached);
}

static void write_prepared_sizes(cvd_text *out, const char *name, const model_row *row)
{
    cvd_size_report sizes;
    if (row->instance && cvd_instance_report_sizes(row->instance, &sizes))
        cvd_text_printf(out, "%s{%s} %" PRIu64 "\n", name, row->labels.data, sizes.prepared);
}

static void write_preparing_time(cvd_text *out, const char *name, const model_row *row)
{
    cvd_size_report sizes;
    if (row->instance && cvd_instance_report_sizes(row->instance, &sizes))
        cvd_text_printf(out, "%s{%s} %.9g\n", name, row->labels.data,
                        (double)sizes.preparing_ns / 1e9);
}

static const struct {
    const char *name, *type, *help;
    void (*write)(cvd_text *out, const char *name, const model_row *row);
    bool has_unmatched_row;
} model_families[] = {
    {"convd_requests_total", "counter", "Inference requests and bad requests, by HTTP status.",
     write_requests, true},
    {"convd_requests_refused_total", "counter",
     "Requests that were turned away or given up, by reason.", write_refusals, true},
    {"convd_request_latency_seconds", "summary",
     "Time from request to reply sent of successful inferences; quantiles cover the last 60 s.",
     write_latency, false},
    {"convd_request_duration_seconds", "histogram",
     "Time from request to reply sent of successful inferences.", write_duration, false},
    {"convd_stage_duration_seconds", "histogram",
     "Time that successful inferences spent in each stage.", write_stages, false},
    {"convd_queue_rows", "gauge", "Rows waiting for a worker.", write_queue, false},
    {"convd_non_finite_replies_total", "counter", "Replies with NaN or an infinity in an output.",
     write_non_finite, false},
    {"convd_reloads_total", "counter", "Loads after the first, by result.", write_reloads, false},
    {"convd_loads_total", "counter", "Loads on demand, by result.", write_loads, false},
    {"convd_load_seconds_total", "counter", "Time that those loads took.", write_load_time, false},
    {"convd_evictions_total", "counter", "Times that a model gave its memory to another.",
     write_evictions, false},
    {"convd_model_loaded", "gauge", "1 while a model is in memory.", write_loaded, false},
    {"convd_memory_bytes", "gauge", "Memory reserved for each model, by purpose.", write_memory,
     false},
    {"convd_untuned_size_requests", "gauge", "Requests at the commonest sizes that were not tuned.",
     write_untuned, false},
    {"convd_sizes_cached", "gauge", "Untuned sizes that have plans.", write_cached_sizes, false},
    {"convd_sizes_prepared_total", "counter", "Times that plans were made for an untuned size.",
     write_prepared_sizes, false},
    {"convd_size_preparation_seconds_total", "counter", "Time that those took.",
     write_preparing_time, false},
    {"convd_layer_algorithm_info", "gauge",
     "The algorithm that runs each layer at each batch size.", write_layers, false},
    {"convd_plan_info", "gauge", "The plan that each ready model runs.", write_plan, false},
};

static const struct {
    const char *name, *type, *help;
    bucket_value *value;
} bucket_families[] = {
    {"convd_batches_total", "counter", "Batches run, by planned size.", batches_run},
    {"convd_batch_rows_total", "counter", "Rows in those batches, without padding.", rows_run},
    {"convd_batch_seconds_total", "counter", "Time that those batches took, with their copies.",
     seconds_run},
    {"convd_batch_expected_seconds", "gauge", "Time that one batch took at warm-up.",
     seconds_expected},
};

void cvd_metrics_write_heading(cvd_text *out, const char *name, const char *type, const char *help)
{
    cvd_text_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

/* Fills one row or two, and gives their number. */
static size_t read_entry(model_row *rows, const cvd_registry *registry, cvd_registered_model *entry,
                         int64_t now_ns)
{
    const bool latest = cvd_registry_match(registry, entry->name, CVD_LATEST_VERSION) == entry;
    cvd_instance *instance = cvd_registered_acquire(entry);
    const size_t count =
        cvd_counters_read_both(entry->counters, now_ns, &rows[0].counters, &rows[1].counters) ? 2
                                                                                              : 1;
    for (model_row *row = rows; row < rows + count; row++) {
        row->entry = entry;
        row->latest = latest;
        row->unused =
            !instance && entry->phase == CVD_MODEL_ON_DEMAND &&
            row->counters.events[CVD_LOAD_NS] == 0 && row->counters.events[CVD_EVICTED] == 0 &&
            row->counters.outcomes[CVD_ANSWERED] + cvd_counters_unanswered(&row->counters) == 0;
        put_label(&row->labels, "model", entry->name);
        cvd_text_printf(&row->labels, ",version=\"%" PRId64 "\"", row->counters.version);
        if (instance && cvd_instance_describe(instance)->model->version == row->counters.version)
            row->instance = cvd_instance_retain(instance);
    }
    cvd_instance_release(instance);
    return count;
}

/* A version that a reload moved out of one entry may be back in another, and a page must not repeat
 * a series. The row of the entry that has it now is kept. */
static size_t drop_repeats(model_row *rows, size_t count)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        model_row row = rows[i], *same = NULL;
        rows[i] = (model_row){0};
        for (size_t j = kept; j > 0 && strcmp(rows[j - 1].entry->name, row.entry->name) == 0; j--)
            if (rows[j - 1].counters.version == row.counters.version)
                same = &rows[j - 1];
        if (!same) {
            rows[kept++] = row;
            continue;
        }
        if (row.entry->version == row.counters.version) {
            const model_row earlier = *same;
            *same = row;
            row = earlier;
        }
        cvd_instance_release(row.instance);
        cvd_text_free(&row.labels);
    }
    return kept;
}

void cvd_metrics_write(cvd_text *out, const cvd_registry *registry, int64_t now_ns)
{
    const size_t most_rows = 2 * registry->count;
    model_row *rows = calloc(most_rows + 1, sizeof *rows);
    if (!rows) {
        out->failed = true;
        return;
    }
    size_t count = 0;
    CVD_FOR_EACH_MODEL (entry, registry, NULL)
        if (count + 2 <= most_rows)
            count += read_entry(&rows[count], registry, entry, now_ns);
    count = drop_repeats(rows, count);
    cvd_text_printf(&rows[count].labels, "model=\"\",version=\"\"");
    cvd_counters_read(registry->unmatched, now_ns, &rows[count].counters);
    for (size_t i = 0; i <= count; i++)
        out->failed |= rows[i].labels.failed;

    for (size_t f = 0; f < CVD_COUNT(model_families) && !out->failed; f++) {
        cvd_metrics_write_heading(out, model_families[f].name, model_families[f].type,
                                  model_families[f].help);
        for (size_t i = 0; i < count + model_families[f].has_unmatched_row; i++)
            if (!rows[i].unused || model_families[f].write == write_loaded)
                model_families[f].write(out, model_families[f].name, &rows[i]);
    }
    for (size_t f = 0; f < CVD_COUNT(bucket_families) && !out->failed; f++) {
        cvd_metrics_write_heading(out, bucket_families[f].name, bucket_families[f].type,
                                  bucket_families[f].help);
        for (size_t i = 0; i < count; i++)
            write_buckets(out, bucket_families[f].name, &rows[i], bucket_families[f].value);
    }

    for (size_t i = 0; i <= count; i++) {
        cvd_instance_release(rows[i].instance);
        cvd_text_free(&rows[i].labels);
    }
    free(rows);
}
