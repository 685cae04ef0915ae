#include "cli/keeper.h"

#include "base/file.h"
#include "base/log.h"
#include "cli/quantise.h"
#include "formats/text_file.h"
#include "server/bounds.h"
#include "server/prediction.h"
#include "server/tokens.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PEM_BYTES = 1 << 20 };

struct cvd_keeper {
    cvd_keeper_options options;
    cvd_setup setup;
    cvd_device *devices[CVD_MAX_DEVICES]; /* the first is the setup's */
    int device_count;
    cvd_text tokens, certificate, key;
    cvd_server *server;
    pthread_mutex_t turn; /* held during a load; guards the setup's models and its tuner */
    char **names;         /* by model; a reload never renames one */
};

cvd_status cvd_token_file_read(cvd_text *out, const char *path, cvd_error *err)
{
    cvd_text text = {0};
    const bool failed = path && (cvd_text_file_read(&text, path, "a file of tokens", err) ||
                                 cvd_tokens_parse(out, text.data, err));
    cvd_text_free(&text);
    return failed ? cvd_wrap(err, "--token-file %s", path) : CVD_OK;
}

/* `label` ends the name of a PEM block that the file must have. */
static cvd_status read_pem(cvd_text *out, const char *flag, const char *path, const char *label,
                           cvd_error *err)
{
    if (!path)
        return CVD_OK;
    char ending[32];
    snprintf(ending, sizeof ending, " %s-----", label);
    if (cvd_file_read(out, path, MOST_PEM_BYTES, err))
        return cvd_wrap(err, "%s %s", flag, path);
    if (!out->data || !strstr(out->data, ending))
        return cvd_fail(err, CVD_EINVAL, "%s %s holds no PEM block of a %s", flag, path, label);
    return CVD_OK;
}

static cvd_status read_secrets(cvd_keeper *keeper, const cvd_serve_settings *serve, cvd_error *err)
{
    CVD_TRY(read_pem(&keeper->certificate, "--tls-cert", serve->tls_cert, "CERTIFICATE", err));
    CVD_TRY(read_pem(&keeper->key, "--tls-key", serve->tls_key, "PRIVATE KEY", err));
    return cvd_token_file_read(&keeper->tokens, serve->token_file, err);
}

static cvd_status open_other_devices(cvd_keeper *keeper, cvd_error *err)
{
    const cvd_settings *settings = keeper->options.settings;
    const cvd_device *first = keeper->devices[keeper->device_count++] = keeper->setup.device;
    for (int i = 0; i < settings->device.other_count; i++) {
        const cvd_device_spec spec = {.kind = CVD_DEVICE_CUDA,
                                      .ordinal = settings->device.others[i]};
        cvd_error why_cpu;
        CVD_TRY(cvd_open_device(&keeper->devices[keeper->device_count], spec, settings->threads,
                                settings->sm_limit, &why_cpu, err));
        const cvd_device *other = keeper->devices[keeper->device_count++];
        if (strcmp(other->key, first->key) != 0)
            return cvd_fail(err, CVD_EINVAL,
                            "%s (%s) and %s (%s) would need different plans; start a convd for "
                            "each kind",
                            first->spec, first->key, other->spec, other->key);
    }
    return CVD_OK;
}

/* It takes the model. */
static cvd_status publish(cvd_keeper *keeper, size_t index, cvd_loaded_model *loaded,
                          cvd_error *err)
{
    cvd_model *model = loaded->model;
    loaded->model = NULL;
    cvd_warn_of_default_preprocessing(model);
    cvd_instance *instance;
    CVD_TRY(cvd_instance_create(&instance, model, keeper->devices, keeper->device_count,
                                keeper->setup.tuner, &loaded->options, err));
    cvd_server_publish(keeper->server, index, instance);
    const cvd_instance_info *info = cvd_instance_describe(instance);
    cvd_text share = {0};
    cvd_describe_byte_layers(model->graph, &share);
    for (int i = 0; i < info->device_count; i++)
        cvd_log_info("model %s: %s%s on %s (%s), max batch %d, workers %d, plan %016" PRIx64
                     " from %s",
                     model->name, cvd_precision_name(info->options.precision),
                     share.data ? share.data : "", info->devices[i]->spec, info->devices[i]->name,
                     info->options.max_batch, info->options.workers, info->plan_hash, info->source);
    cvd_text_free(&share);
    cvd_instance_release(instance);
    return CVD_OK;
}

/* A race would slow the requests that are being served, and they would spoil its times. */
static cvd_status load_again(cvd_keeper *keeper, size_t index, const cvd_instance *predecessor,
                             cvd_error *err)
{
    cvd_model_settings wanted = keeper->options.settings->models[index];
    wanted.name = keeper->names[index];
    if (wanted.tuning == CVD_TUNING_RACE)
        wanted.tuning = CVD_TUNING_HEURISTIC;
    cvd_loaded_model loaded = {0};
    cvd_status status = cvd_setup_load(&loaded, &wanted, err);
    if (status == CVD_OK && cvd_setup_fit(&keeper->setup, &loaded, err) != CVD_EXIT_DONE)
        status = err->status;
    loaded.options.predecessor = predecessor;
    if (status == CVD_OK)
        status = publish(keeper, index, &loaded, err);
    cvd_model_destroy(loaded.model);
    return status;
}

static cvd_status reload(cvd_keeper *keeper, size_t index, bool only_if_loaded, cvd_error *err)
{
    cvd_server_reap(keeper->server); /* to make room */
    cvd_instance *present = cvd_server_acquire(keeper->server, index);
    if (!present && only_if_loaded)
        return CVD_OK;
    cvd_status status = load_again(keeper, index, present, err);
    if (status == CVD_ENOMEM && cvd_server_reclaim(keeper->server))
        status = load_again(keeper, index, present, err);
    cvd_server_note_reload(keeper->server, index, status ? err : NULL);
    if (status != CVD_OK)
        cvd_log_error("model %s stays %s: %s", keeper->names[index],
                      present ? "as it was" : "unloaded", err->text);
    cvd_instance_release(present);
    return status;
}

static cvd_status control(void *context, size_t index, bool load, cvd_error *err)
{
    cvd_keeper *keeper = context;
    cvd_status status = CVD_OK;
    pthread_mutex_lock(&keeper->turn);
    if (*keeper->options.stopping) {
        status = cvd_fail(err, CVD_ECANCELED, "the server is stopping");
    } else if (keeper->setup.models[keeper->setup.model_count - 1].model) {
        status = cvd_fail(err, CVD_EBUSY, "the server is still starting");
    } else if (load) {
        status = reload(keeper, index, false, err);
    } else {
        cvd_server_publish(keeper->server, index, NULL);
        cvd_log_info("model %s: unloaded", keeper->names[index]);
    }
    pthread_mutex_unlock(&keeper->turn);
    return status;
}

static void pass_on_fault(void *context)
{
    const cvd_keeper *keeper = context;
    keeper->options.on_fault(keeper->options.context);
}

static cvd_status name_models(cvd_keeper *keeper, cvd_served_model *served, cvd_error *err)
{
    for (size_t i = 0; i < keeper->setup.model_count; i++) {
        const cvd_model *model = keeper->setup.models[i].model;
        if (cvd_server_check_name(model->name, err))
            return cvd_wrap(err, "%s needs another name (NAME=PATH gives one)",
                            keeper->options.settings->models[i].path);
        served[i] = (cvd_served_model){keeper->names[i] = strdup(model->name), model->version};
        if (!keeper->names[i])
            return cvd_fail(err, CVD_ENOMEM, "start the server: out of host memory");
    }
    return CVD_OK;
}

static cvd_status start_server(cvd_keeper *keeper, cvd_error *err)
{
    const cvd_settings *settings = keeper->options.settings;
    const cvd_serve_settings *serve = &settings->serve;
    cvd_served_model *served = calloc(settings->model_count, sizeof *served);
    keeper->names = calloc(settings->model_count, sizeof(char *));
    const cvd_server_options options = {
        .listen = settings->listen,
        .metrics_listen = serve->metrics_listen,
        .tls_certificate = keeper->certificate.data,
        .tls_key = keeper->key.data,
        .tokens = &keeper->tokens,
        .models = served,
        .model_count = settings->model_count,
        .devices = keeper->devices,
        .device_count = keeper->device_count,
        .tuner = keeper->setup.tuner,
        .transfer_timeout_ns = serve->transfer_timeout_ns,
        .watchdog_ns = serve->watchdog_ns,
        .slow_request_ns = serve->slow_request_ns,
        .retirement_ns = serve->drain_ns,
        .transfer_memory_bytes = CVD_MAX_TRANSFER_MEMORY_BYTES,
        .io_threads = serve->io_threads,
        .allow_shared_memory = serve->allow_shared_memory,
        .allowed_origins = serve->allowed_origins.items,
        .allowed_origin_count = serve->allowed_origins.count,
        .allowed_hosts = serve->allowed_hosts.items,
        .allowed_host_count = serve->allowed_hosts.count,
        .control = serve->allow_model_control ? control : NULL,
        .on_fault = pass_on_fault,
        .context = keeper,
    };
    cvd_status status = CVD_ENOMEM;
    if (served && keeper->names)
        status = name_models(keeper, served, err);
    else
        cvd_error_set(err, status, "start the server: out of host memory");
    if (status == CVD_OK)
        status = cvd_server_start(&keeper->server, &options, err);
    if (status == CVD_OK)
        cvd_log_info("listening on %s", cvd_server_url(keeper->server));
    free(served);
    return status;
}

cvd_exit cvd_keeper_open(cvd_keeper **out, const cvd_keeper_options *options, cvd_error *err)
{
    const cvd_serve_settings *serve = &options->settings->serve;
    if (!serve->tls_cert != !serve->tls_key) {
        cvd_error_set(err, CVD_EINVAL, "--tls-cert and --tls-key go together");
        return CVD_EXIT_USAGE;
    }
    cvd_keeper *keeper = *out = calloc(1, sizeof *keeper);
    if (!keeper)
        return cvd_exit_for(cvd_fail(err, CVD_ENOMEM, "start the server: out of host memory"));
    keeper->options = *options;
    pthread_mutex_init(&keeper->turn, NULL);
    if (read_secrets(keeper, serve, err))
        return CVD_EXIT_FAILED;
    const cvd_exit outcome =
        cvd_setup_open(&keeper->setup, options->settings, options->stopping, err);
    if (outcome != CVD_EXIT_DONE || *options->stopping)
        return outcome;
    return open_other_devices(keeper, err) || start_server(keeper, err) ? CVD_EXIT_FAILED
                                                                        : CVD_EXIT_DONE;
}

void cvd_keeper_close(cvd_keeper *keeper)
{
    if (!keeper)
        return;
    cvd_server_stop(keeper->server);
    for (size_t i = 0; keeper->names && i < keeper->setup.model_count; i++)
        free(keeper->names[i]);
    free(keeper->names);
    for (int i = 1; i < keeper->device_count; i++)
        cvd_device_close(keeper->devices[i]);
    cvd_setup_close(&keeper->setup);
    cvd_text_free(&keeper->tokens);
    cvd_text_free(&keeper->certificate);
    cvd_text_free(&keeper->key);
    pthread_mutex_destroy(&keeper->turn);
    free(keeper);
}

cvd_server *cvd_keeper_server(const cvd_keeper *keeper)
{
    return keeper ? keeper->server : NULL;
}

const cvd_tuner *cvd_keeper_tuner(const cvd_keeper *keeper)
{
    return keeper->setup.tuner;
}

cvd_status cvd_keeper_load_all(cvd_keeper *keeper, cvd_error *err)
{
    cvd_status status = CVD_OK;
    pthread_mutex_lock(&keeper->turn);
    for (size_t i = 0; i < keeper->setup.model_count && !status && !*keeper->options.stopping; i++)
        status = publish(keeper, i, &keeper->setup.models[i], err);
    pthread_mutex_unlock(&keeper->turn);
    return status;
}

int cvd_keeper_reload_all(cvd_keeper *keeper)
{
    cvd_error err;
    int failures = 0;
    if (cvd_token_file_read(&keeper->tokens, keeper->options.settings->serve.token_file, &err)) {
        cvd_log_error("the tokens stay as they were: %s", err.text);
        cvd_text_free(&keeper->tokens);
        failures++;
    } else {
        cvd_server_set_tokens(keeper->server, &keeper->tokens);
    }
    pthread_mutex_lock(&keeper->turn);
    for (size_t i = 0; i < keeper->setup.model_count && !*keeper->options.stopping; i++)
        failures += reload(keeper, i, true, &err) != CVD_OK;
    pthread_mutex_unlock(&keeper->turn);
    cvd_log_info("reloaded (failures: %d)", failures);
    return failures;
}
