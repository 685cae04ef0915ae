#include "cli/models/setup.h"

#include "base/arith.h"
#include "base/file.h"
#include "base/log.h"
#include "cli/models/broken.h"
#include "cli/models/quantise.h"
#include "cli/models/repository.h"
#include "cpu/cpu.h"
#include "formats/load.h"
#include "graph/passes/half_precision.h"
#include "graph/passes/simplify.h"
#include "planner/placement.h"
#include "tune/cache/offline_device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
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

static cvd_status load_file(cvd_model **out, const cvd_model_settings *wanted, cvd_error *err)
{
    cvd_triton_config config = {0};
    const cvd_load_options options = {.name = wanted->name,
                                      .config = wanted->folder ? &config : NULL,
                                      .weights_path = wanted->weights,
                                      .labels_path = wanted->labels,
                                      .preprocessing = wanted->preprocessing,
                                      .input_shapes = wanted->input_shapes.items,
                                      .input_shape_count = wanted->input_shapes.count,
                                      .opens_sizes = !wanted->for_calibration,
                                      .max_input_shapes = wanted->max_input_shapes.items,
                                      .max_input_shape_count = wanted->max_input_shapes.count,
                                      .max_batch = wanted->max_batch};
    cvd_status status = wanted->triton_config
                            ? cvd_triton_config_parse(&config, wanted->triton_config, err)
                            : CVD_OK;
    if (status == CVD_OK)
        status = cvd_model_load(out, wanted->path, &options, err);
    cvd_triton_config_free(&config);
    CVD_TRY(status);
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
        err->cause == CVD_CAUSE_INPUT_SHAPE)
        cvd_wrap(err, "with the inputs of config.pbtxt as --input-shape");
    cvd_settings_free(&texts);
    return status;
}

static cvd_exit refuse_duplicate_name(const cvd_setup *setup, const cvd_settings *settings,
                                      size_t index, cvd_error *err)
{
    const char *name = setup->models[index].name;
    for (size_t earlier = 0; earlier < index; earlier++) {
        if (!setup->models[earlier].failure.status &&
            strcmp(setup->models[earlier].name, name) == 0 &&
            !cvd_are_versions_of_one_model(&settings->models[earlier], &settings->models[index]))
            return cvd_fail_usage(err, "%s and %s are both named %s; rename one with NAME=PATH",
                                  settings->models[earlier].path, settings->models[index].path,
                                  name);
    }
    return CVD_EXIT_DONE;
}

/* For --load-on-demand, which at the start only checks that the model is there. A layer list may
 * hold its own name, and is read for that. */
static cvd_status find_only(cvd_loaded_model *out, const cvd_model_settings *wanted, cvd_error *err)
{
    out->settings = *wanted;
    if (cvd_is_folder(wanted->path)) {
        cvd_settings texts = {0};
        cvd_model_settings folder = *wanted;
        folder.quiet = true;
        const cvd_status status = cvd_model_folder_read(&folder, &texts, err);
        cvd_settings_free(&texts);
        return status;
    }
    const bool is_named = wanted->name || cvd_path_has_extension(wanted->path, ".onnx");
    return is_named && access(wanted->path, R_OK) == 0 ? CVD_OK : cvd_setup_load(out, wanted, err);
}

static cvd_exit load_models(cvd_setup *setup, const cvd_settings *settings, cvd_error *err)
{
    setup->models = calloc(settings->model_count + 1, sizeof *setup->models);
    if (!setup->models)
        return cvd_exit_for(cvd_fail(err, CVD_ENOMEM, "load models: out of host memory"));
    setup->model_count = settings->model_count;
    for (size_t i = 0; i < settings->model_count; i++) {
        const cvd_model_settings *wanted = &settings->models[i];
        cvd_loaded_model *loaded = &setup->models[i];
        if ((settings->serve.load_on_demand ? find_only : cvd_setup_load)(loaded, wanted, err))
            cvd_mark_broken(loaded, err);
        const char *name = loaded->model ? loaded->model->name : wanted->name;
        loaded->name = name ? strdup(name) : cvd_path_stem(wanted->path);
        if (!loaded->name)
            return cvd_exit_for(cvd_fail(err, CVD_ENOMEM, "load models: out of host memory"));
        if (settings->serve.load_on_demand) {
            cvd_model_destroy(loaded->model);
            loaded->model = NULL;
        }
        if (!loaded->failure.status &&
            refuse_duplicate_name(setup, settings, i, err) != CVD_EXIT_DONE)
            return CVD_EXIT_USAGE;
    }
    return CVD_EXIT_DONE;
}

typedef struct {
    const cvd_settings *settings;
    bool may_race;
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
    if (opening->status != CVD_OK || opening->may_race)
        return;
    /* With no racing process to leave it to, a GPU's context is made now, while the models load. A
     * failure comes up again at the first real use. */
    cvd_stream *stream;
    cvd_error ignored;
    if (opening->device->backend->stream_create(&stream, opening->device, &ignored) == CVD_OK)
        opening->device->backend->stream_destroy(stream);
}

static bool may_race(const cvd_setup *setup, const cvd_settings *settings)
{
    bool races = setup->tuner_options.renews || settings->common.tuning == CVD_TUNING_RACE;
    for (size_t i = 0; i < settings->model_count; i++)
        races |= settings->models[i].tuning == CVD_TUNING_RACE;
    return races;
}

/* A GPU's driver takes about as long to start as a model does to load, so they run in parallel. */
static cvd_exit load_and_open(cvd_setup *setup, const cvd_settings *settings, cvd_error *err)
{
    device_opening opening = {.settings = settings, .may_race = may_race(setup, settings)};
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
        cvd_log_broken(setup);
        *err = opening.error;
        return CVD_EXIT_FAILED;
    }
    if (opening.why_cpu.status != CVD_OK && cvd_count_broken(setup) == 0)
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
        cvd_precision_is_quantised(precision)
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
    if (out->max_queue < out->max_batch)
        return cvd_fail_usage(
            err, "--max-queue %d is under --max-batch %d, so a full batch would never fit",
            out->max_queue, out->max_batch);
    if (!(device->precisions & 1U << out->precision)) {
        refuse_precision(device, out->precision, err);
        return CVD_EXIT_FAILED;
    }
    return CVD_EXIT_DONE;
}

/* These passes come last, so that scales files and layer lists never see their results. */
static cvd_status finish_graphs(const cvd_loaded_model *loaded, cvd_error *err)
{
    const cvd_precision precision = loaded->options.precision;
    for (const cvd_model *model = loaded->model; model; model = model->next_shape) {
        CVD_TRY(cvd_graph_simplify(model->graph, err));
        if (cvd_precision_storage(precision) != CVD_F32)
            CVD_TRY(cvd_graph_protect_half_precision(model->graph, err));
        CVD_TRY(cvd_graph_place_tensors(model->graph, precision, err));
    }
    return CVD_OK;
}

/* A fixed batch is the largest by default, and a request of that size must always fit. */
static cvd_model_settings fit_file_batch(cvd_model_settings settings, int64_t rows)
{
    settings.max_batch = (int)cvd_max(settings.max_batch, rows);
    if (settings.max_queue)
        settings.max_queue = (int)cvd_max(settings.max_queue, rows);
    else if (rows)
        settings.max_queue = (int)cvd_max(SHORTEST_DEFAULT_QUEUE * rows,
                                          (int64_t)QUEUED_BATCHES * settings.max_batch);
    return settings;
}

cvd_exit cvd_setup_fit(const cvd_setup *setup, cvd_loaded_model *loaded, cvd_error *err)
{
    const cvd_graph *graph = loaded->model->graph;
    const cvd_model_settings settings = fit_file_batch(loaded->settings, graph->file_batch);
    cvd_exit outcome = cvd_setup_options(setup, &settings, graph->batched, &loaded->options, err);
    if (outcome == CVD_EXIT_DONE && !settings.for_calibration)
        outcome = cvd_exit_for(finish_graphs(loaded, err));
    if (outcome != CVD_EXIT_DONE) {
        cvd_wrap(err, "model %s", loaded->model->name);
        err->names_model = true;
    } else if (loaded->settings.max_batch > loaded->options.max_batch && !settings.quiet) {
        cvd_log_warning(
            "model %s: its file fixes the batch, so a largest batch of %d has no effect",
            loaded->model->name, loaded->settings.max_batch);
    }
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

/* `outcome` is that of loading the models and opening the device. */
static cvd_exit finish_opening(cvd_setup *setup, const cvd_settings *settings, cvd_exit outcome,
                               cvd_error *err)
{
    if (outcome != CVD_EXIT_DONE)
        return outcome;
    for (size_t i = 0; i < setup->model_count; i++) {
        cvd_loaded_model *loaded = &setup->models[i];
        if (loaded->failure.status)
            continue;
        const cvd_exit fit = loaded->model ? cvd_setup_fit(setup, loaded, err)
                                           : cvd_setup_options(setup, &loaded->settings, false,
                                                               &loaded->options, err);
        loaded->misconfigured = fit == CVD_EXIT_USAGE;
        if (fit != CVD_EXIT_DONE)
            cvd_mark_broken(loaded, err);
    }
    return cvd_exit_for(open_tuner(setup, settings, err));
}

static cvd_exit require_all_models(const cvd_setup *setup, cvd_exit outcome, cvd_error *err)
{
    return outcome == CVD_EXIT_DONE ? cvd_refuse_broken(setup, "", err) : outcome;
}

cvd_exit cvd_setup_open_leniently(cvd_setup *setup, const cvd_settings *settings,
                                  const atomic_bool *cancel, cvd_error *err)
{
    *setup = (cvd_setup){.tuner_options.cancel = cancel};
    return finish_opening(setup, settings, load_and_open(setup, settings, err), err);
}

cvd_exit cvd_setup_open(cvd_setup *setup, const cvd_settings *settings, cvd_error *err)
{
    return require_all_models(setup, cvd_setup_open_leniently(setup, settings, NULL, err), err);
}

cvd_exit cvd_setup_open_renewing(cvd_setup *setup, const cvd_settings *settings, cvd_error *err)
{
    *setup = (cvd_setup){.tuner_options.renews = true};
    return require_all_models(
        setup, finish_opening(setup, settings, load_and_open(setup, settings, err), err), err);
}

static void offer_on_any_device(const cvd_graph *graph, int last, cvd_offers *out)
{
    cvd_backend_offer(&cvd_cpu_backend, graph, last, out);
    cvd_cuda_offer(graph, last, out);
}

cvd_exit cvd_setup_open_named(cvd_setup *setup, const cvd_settings *settings, cvd_error *err)
{
    if (!settings->cache.gpu)
        return cvd_setup_open(setup, settings, err);
    *setup = (cvd_setup){0};
    const cvd_offline_query query = {.cache_paths = settings->caches.items,
                                     .cache_count = settings->caches.count,
                                     .name = settings->cache.gpu,
                                     .sm_limit = settings->sm_limit,
                                     .threads = settings->threads,
                                     .offer = offer_on_any_device};
    if (cvd_offline_device_open(&setup->device, &query, err))
        return CVD_EXIT_FAILED;
    return require_all_models(
        setup, finish_opening(setup, settings, load_models(setup, settings, err), err), err);
}

void cvd_setup_close(cvd_setup *setup)
{
    cvd_tuner_close(setup->tuner);
    for (size_t i = 0; i < setup->model_count; i++) {
        cvd_model_destroy(setup->models[i].model);
        free(setup->models[i].name);
    }
    free(setup->models);
    cvd_device_close(setup->device);
    *setup = (cvd_setup){0};
}
