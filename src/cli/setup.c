#include "cli/setup.h"

#include "base/arith.h"
#include "base/log.h"
#include "cli/quantise.h"
#include "cli/repository.h"
#include "cpu/cpu.h"
#include "engine/plan.h"
#include "formats/load.h"
#include "tune/record.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

enum { QUEUED_BATCHES = 4, SHORTEST_DEFAULT_QUEUE = 64 };

cvd_status cvd_open_device(cvd_device **out, cvd_device_spec spec, int threads, int sm_limit,
                           cvd_error *why_cpu, cvd_error *err)
{
    const cvd_device_options options = {
        .ordinal = spec.ordinal, .threads = threads, .multiprocessors = sm_limit};
    why_cpu->status = CVD_OK;
    if (spec.kind != CVD_DEVICE_CPU) {
        const cvd_backend *cuda;
        cvd_status status = cvd_backend_load(&cuda, CVD_CUDA_MODULE, err);
        if (status == CVD_OK)
            status = cuda->open(out, &options, err);
        if (status == CVD_OK)
            return CVD_OK;
        if (status != CVD_ENOENT || spec.kind == CVD_DEVICE_CUDA)
            return cvd_wrap(err, "cannot use cuda:%d (--device cpu needs no GPU)", spec.ordinal);
        *why_cpu = *err;
    }
    return cvd_cpu_backend.open(out, &options, err);
}

typedef struct {
    const cvd_settings *settings;
    cvd_device *device;
    cvd_status status;
    cvd_error why_cpu, error;
} device_opening;

static void open_device(void *argument)
{
    device_opening *opening = argument;
    opening->status =
        cvd_open_device(&opening->device, opening->settings->device, opening->settings->threads,
                        opening->settings->sm_limit, &opening->why_cpu, &opening->error);
}

static cvd_status load_file(cvd_model **out, const cvd_model_settings *wanted, cvd_error *err)
{
    const cvd_load_options options = {.name = wanted->name,
                                      .weights_path = wanted->weights,
                                      .labels_path = wanted->labels,
                                      .preprocessing = wanted->preprocessing,
                                      .input_shapes = wanted->input_shapes.items,
                                      .input_shape_count = wanted->input_shapes.count};
    CVD_TRY(cvd_model_load(out, wanted->path, &options, err));
    cvd_model *model = *out;
    do {
        model->version = wanted->version;
        if (wanted->parameters && !(model->parameters = strdup(wanted->parameters)))
            return cvd_fail(err, CVD_ENOMEM, "load a model: out of host memory");
        if (cvd_model_folder_apply(model, wanted, err))
            return cvd_model_wrap(model, err);
        if (cvd_model_quantise(model, wanted, err))
            return cvd_model_wrap(model, err);
    } while ((model = model->next_shape));
    return CVD_OK;
}

cvd_status cvd_setup_load(cvd_loaded_model *out, const cvd_model_settings *wanted, cvd_error *err)
{
    cvd_settings texts = {0};
    out->settings = *wanted;
    cvd_status status =
        cvd_is_folder(wanted->path) ? cvd_model_folder_read(&out->settings, &texts, err) : CVD_OK;
    if (status == CVD_OK)
        status = load_file(&out->model, &out->settings, err);
    if (status != CVD_OK && out->settings.input_shapes.count > wanted->input_shapes.count &&
        strstr(err->text, "--input-shape"))
        cvd_wrap(err, "with the inputs of config.pbtxt as --input-shape");
    cvd_settings_free(&texts);
    return status;
}

static cvd_exit load_models(cvd_setup *setup, const cvd_settings *settings, cvd_error *err)
{
    setup->models = calloc(settings->model_count + 1, sizeof *setup->models);
    if (!setup->models)
        return cvd_exit_for(cvd_fail(err, CVD_ENOMEM, "load models: out of host memory"));
    setup->model_count = settings->model_count;
    for (size_t i = 0; i < settings->model_count; i++) {
        const cvd_model_settings *wanted = &settings->models[i];
        if (cvd_setup_load(&setup->models[i], wanted, err))
            return CVD_EXIT_FAILED;
        assert(setup->models[i].model);
        const char *name = setup->models[i].model->name;
        for (size_t earlier = 0; earlier < i; earlier++) {
            if (strcmp(setup->models[earlier].model->name, name) == 0) {
                cvd_error_set(err, CVD_EINVAL,
                              "%s and %s are both named %s; rename one with NAME=PATH",
                              settings->models[earlier].path, wanted->path, name);
                return CVD_EXIT_USAGE;
            }
        }
    }
    return CVD_EXIT_DONE;
}

/* A GPU's context takes about as long to make as a model does to load, so they go side by side. */
static cvd_exit load_and_open(cvd_setup *setup, const cvd_settings *settings, cvd_error *err)
{
    device_opening opening = {.settings = settings};
    uv_thread_t thread;
    const bool threaded = uv_thread_create(&thread, open_device, &opening) == 0;
    const cvd_exit loaded = load_models(setup, settings, err);
    if (threaded)
        uv_thread_join(&thread);
    else
        open_device(&opening);
    setup->device = opening.device;

    if (loaded != CVD_EXIT_DONE)
        return loaded;
    if (opening.status != CVD_OK) {
        *err = opening.error;
        return CVD_EXIT_FAILED;
    }
    if (opening.why_cpu.status != CVD_OK)
        cvd_log_info("using the CPU: %s", opening.why_cpu.text);
    return CVD_EXIT_DONE;
}

static void refuse_precision(const cvd_device *device, cvd_precision precision, cvd_error *err)
{
    cvd_text offered = {0};
    for (int p = 0; p < CVD_PRECISION_COUNT; p++)
        if (device->precisions & 1U << p)
            cvd_text_printf(&offered, "%s%s", offered.length ? ", " : "",
                            cvd_precision_name((cvd_precision)p));
    cvd_error_set(
        err, CVD_EINVAL, "--precision %s: device %s (%s) runs only %s%s",
        cvd_precision_name(precision), device->spec, device->name,
        offered.data ? offered.data : "others",
        cvd_precision_has_codes(precision)
            ? "; 8 bits need a Hopper GPU, but --simulate shows their rounding on any device"
            : "");
    cvd_text_free(&offered);
}

cvd_exit cvd_setup_options(const cvd_setup *setup, const cvd_model_settings *settings, bool batched,
                           cvd_instance_options *out, cvd_error *err)
{
    const cvd_device *device = setup->device;
    const int max_batch = settings->max_batch ? settings->max_batch : device->default_max_batch;
    const int usual_queue =
        (int)cvd_max(SHORTEST_DEFAULT_QUEUE, (int64_t)QUEUED_BATCHES * max_batch);
    *out = (cvd_instance_options){
        .precision = settings->precision == CVD_DEVICE_PRECISION
                         ? device->default_precision
                         : (cvd_precision)settings->precision,
        .tuning = settings->tuning,
        .workspace_limit_bytes = settings->workspace_limit_bytes,
        .max_batch = batched ? max_batch : 1,
        .max_queue = batched ? usual_queue : SHORTEST_DEFAULT_QUEUE,
        .workers = settings->workers ? settings->workers : device->default_workers,
        .max_batch_delay_ns = cvd_max(settings->max_batch_delay_ns, 0),
        .timeout_ns = settings->timeout_ns,
    };
    if (settings->max_queue)
        out->max_queue = settings->max_queue;
    if (out->max_queue < out->max_batch) {
        cvd_error_set(err, CVD_EINVAL,
                      "--max-queue %d is under --max-batch %d, so a full batch would never fit",
                      out->max_queue, out->max_batch);
        return CVD_EXIT_USAGE;
    }
    if (!(device->precisions & 1U << out->precision)) {
        refuse_precision(device, out->precision, err);
        return CVD_EXIT_FAILED;
    }
    return CVD_EXIT_DONE;
}

cvd_exit cvd_setup_fit(const cvd_setup *setup, cvd_loaded_model *loaded, cvd_error *err)
{
    const cvd_exit outcome = cvd_setup_options(
        setup, &loaded->settings, loaded->model->graph->batched, &loaded->options, err);
    if (outcome != CVD_EXIT_DONE)
        cvd_wrap(err, "model %s", loaded->model->name);
    else if (loaded->settings.max_batch > loaded->options.max_batch)
        cvd_log_warning(
            "model %s: its file fixes the batch, so a largest batch of %d has no effect",
            loaded->model->name, loaded->settings.max_batch);
    return outcome;
}

static cvd_status open_tuner(cvd_setup *setup, const cvd_settings *settings, cvd_error *err)
{
    snprintf(setup->threads_text, sizeof setup->threads_text, "%d", setup->device->threads);
    snprintf(setup->sm_limit_text, sizeof setup->sm_limit_text, "%d", settings->sm_limit);
    const char *argv[CVD_COUNT(setup->racer_argv)] = {"/proc/self/exe", CVD_RACER_COMMAND,
                                                      setup->device->spec, setup->threads_text,
                                                      setup->sm_limit_text};
    memcpy(setup->racer_argv, argv, sizeof argv);
    setup->tuner_options.cache_paths = settings->caches.items;
    setup->tuner_options.cache_count = settings->caches.count;
    setup->tuner_options.racer_argv = setup->racer_argv;
    setup->tuner_options.sm_limit = settings->sm_limit;
    return cvd_tuner_open(&setup->tuner, setup->device, &setup->tuner_options, err);
}

/* Goes on from the outcome of loading the models and opening the device. */
static cvd_exit finish_opening(cvd_setup *setup, const cvd_settings *settings, cvd_exit outcome,
                               cvd_error *err)
{
    for (size_t i = 0; outcome == CVD_EXIT_DONE && i < setup->model_count; i++)
        outcome = cvd_setup_fit(setup, &setup->models[i], err);
    if (outcome != CVD_EXIT_DONE)
        return outcome;
    return cvd_exit_for(open_tuner(setup, settings, err));
}

cvd_exit cvd_setup_open(cvd_setup *setup, const cvd_settings *settings, const atomic_bool *cancel,
                        cvd_error *err)
{
    *setup = (cvd_setup){.tuner_options.cancel = cancel};
    return finish_opening(setup, settings, load_and_open(setup, settings, err), err);
}

cvd_exit cvd_setup_open_renewing(cvd_setup *setup, const cvd_settings *settings, cvd_error *err)
{
    *setup = (cvd_setup){.tuner_options.renews = true};
    return finish_opening(setup, settings, load_and_open(setup, settings, err), err);
}

cvd_exit cvd_setup_open_named(cvd_setup *setup, const cvd_settings *settings, cvd_error *err)
{
    if (!settings->cache.gpu)
        return cvd_setup_open(setup, settings, NULL, err);
    *setup = (cvd_setup){0};
    const cvd_record_query query = {.cache_paths = settings->caches.items,
                                    .cache_count = settings->caches.count,
                                    .name = settings->cache.gpu,
                                    .sm_limit = settings->sm_limit,
                                    .threads = settings->threads};
    if (cvd_record_open(&setup->device, &query, err))
        return CVD_EXIT_FAILED;
    return finish_opening(setup, settings, load_models(setup, settings, err), err);
}

void cvd_setup_close(cvd_setup *setup)
{
    cvd_tuner_close(setup->tuner);
    for (size_t i = 0; i < setup->model_count; i++)
        cvd_model_destroy(setup->models[i].model);
    free(setup->models);
    cvd_device_close(setup->device);
    *setup = (cvd_setup){0};
}

cvd_batch_list cvd_setup_buckets(const cvd_loaded_model *loaded)
{
    static_assert((int)CVD_MAX_BUCKETS <= (int)CVD_MAX_LIST, "a batch list holds every bucket");
    cvd_batch_list buckets;
    buckets.count =
        cvd_bucket_sizes(loaded->model->graph, loaded->options.max_batch, buckets.items);
    return buckets;
}

cvd_status cvd_setup_tune(const cvd_setup *setup, const cvd_loaded_model *loaded,
                          const cvd_batch_list *batches, cvd_tuned *out, cvd_error *err)
{
    const cvd_model *model = loaded->model;
    *out = (cvd_tuned){
        .job = cvd_instance_job(model, &loaded->options, batches->items, batches->count)};
    if (!model->graph->batched && (batches->count > 1 || batches->items[0] != 1))
        return cvd_fail(err, CVD_EINVAL, "model %s is not batched, so --batches must be 1",
                        model->name);
    if (cvd_tuner_schedule(setup->tuner, &out->job, out->schedules, err))
        return cvd_model_wrap(model, err);
    return CVD_OK;
}

cvd_status cvd_setup_tune_all(const cvd_setup *setup, const cvd_loaded_model *loaded,
                              cvd_tuned_totals *out, cvd_error *err)
{
    const cvd_batch_list buckets = cvd_setup_buckets(loaded);
    *out = (cvd_tuned_totals){0};
    cvd_status status = CVD_OK;
    for (cvd_loaded_model at = *loaded; at.model && !status; at.model = at.model->next_shape) {
        cvd_tuned tuned;
        status = cvd_setup_tune(setup, &at, &buckets, &tuned, err);
        for (int i = 0; status == CVD_OK && i < buckets.count; i++) {
            cvd_plan_summary_add(&out->summary, &tuned.schedules[i], 1);
            out->locked += tuned.schedules[i].locked;
            out->provisional += tuned.schedules[i].provisional;
        }
        out->shapes++;
        cvd_tuned_free(&tuned);
    }
    return status;
}

void cvd_tuned_free(cvd_tuned *tuned)
{
    for (int i = 0; i < tuned->job.batch_count; i++)
        cvd_schedule_free(&tuned->schedules[i]);
}
