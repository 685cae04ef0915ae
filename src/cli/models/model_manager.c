#include "cli/models/model_manager.h"

#include "base/file.h"
#include "base/log.h"
#include "cli/models/loader.h"
#include "formats/text_file.h"
#include "server/core/auth.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PEM_BYTES = 1 << 20 };

struct cvd_model_manager {
    cvd_model_manager_options options;
    cvd_setup setup;
    cvd_device *devices[CVD_MAX_DEVICES]; /* the first is the setup's */
    int device_count;
    cvd_text tokens, certificate, key;
    cvd_server *server;
    cvd_loader *loader;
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

static cvd_status read_secrets(cvd_model_manager *keeper, const cvd_serve_settings *serve,
                               cvd_error *err)
{
    CVD_TRY(read_pem(&keeper->certificate, "--tls-cert", serve->tls_cert, "CERTIFICATE", err));
    CVD_TRY(read_pem(&keeper->key, "--tls-key", serve->tls_key, "PRIVATE KEY", err));
    return cvd_token_file_read(&keeper->tokens, serve->token_file, err);
}

static cvd_status open_other_devices(cvd_model_manager *keeper, cvd_error *err)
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

static cvd_status control(void *context, size_t index, bool load, cvd_error *err)
{
    const cvd_model_manager *keeper = context;
    return cvd_loader_control(keeper->loader, index, load, err);
}

static void pass_on_fault(void *context)
{
    const cvd_model_manager *keeper = context;
    keeper->options.on_fault(keeper->options.context);
}

static cvd_status start_server(cvd_model_manager *keeper, cvd_error *err)
{
    const cvd_settings *settings = keeper->options.settings;
    const cvd_serve_settings *serve = &settings->serve;
    const cvd_server_options options = {
        .listen = settings->listen,
        .metrics_listen = serve->metrics_listen,
        .tls_certificate = keeper->certificate.data,
        .tls_key = keeper->key.data,
        .tokens = &keeper->tokens,
        .models = cvd_loader_models(keeper->loader),
        .model_count = settings->model_count,
        .devices = keeper->devices,
        .device_count = keeper->device_count,
        .tuner = keeper->setup.tuner,
        .transfer_timeout_ns = serve->transfer_timeout_ns,
        .watchdog_ns = serve->watchdog_ns,
        .slow_request_ns = serve->slow_request_ns,
        .retirement_ns = serve->drain_ns,
        .transfer_memory_bytes = (int64_t)serve->transfer_memory_bytes,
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
    CVD_TRY(cvd_server_start(&keeper->server, &options, err));
    cvd_log_info("listening on %s", cvd_server_url(keeper->server));
    return CVD_OK;
}

cvd_exit cvd_model_manager_open(cvd_model_manager **out, const cvd_model_manager_options *options,
                                cvd_error *err)
{
    const cvd_serve_settings *serve = &options->settings->serve;
    if (!serve->tls_cert != !serve->tls_key) {
        cvd_error_set(err, CVD_EINVAL, "--tls-cert and --tls-key go together");
        return CVD_EXIT_USAGE;
    }
    cvd_model_manager *keeper = *out = calloc(1, sizeof *keeper);
    if (!keeper)
        return cvd_exit_for(cvd_fail(err, CVD_ENOMEM, "start the server: out of host memory"));
    keeper->options = *options;
    if (read_secrets(keeper, serve, err))
        return CVD_EXIT_FAILED;
    cvd_exit outcome =
        cvd_setup_open_leniently(&keeper->setup, options->settings, options->stopping, err);
    if (outcome != CVD_EXIT_DONE || *options->stopping)
        return outcome;
    if (open_other_devices(keeper, err))
        return CVD_EXIT_FAILED;
    const cvd_loader_options loading = {.settings = options->settings,
                                        .setup = &keeper->setup,
                                        .devices = keeper->devices,
                                        .device_count = keeper->device_count,
                                        .stopping = options->stopping,
                                        .loads = options->loads};
    outcome = cvd_loader_create(&keeper->loader, &loading, err);
    return outcome == CVD_EXIT_DONE ? cvd_exit_for(start_server(keeper, err)) : outcome;
}

void cvd_model_manager_close(cvd_model_manager *keeper)
{
    if (!keeper)
        return;
    cvd_server_stop(keeper->server);
    cvd_loader_destroy(keeper->loader);
    for (int i = 1; i < keeper->device_count; i++)
        cvd_device_close(keeper->devices[i]);
    cvd_setup_close(&keeper->setup);
    cvd_text_free(&keeper->tokens);
    cvd_text_free(&keeper->certificate);
    cvd_text_free(&keeper->key);
    free(keeper);
}

cvd_server *cvd_model_manager_server(const cvd_model_manager *keeper)
{
    return keeper ? keeper->server : NULL;
}

const cvd_tuner *cvd_model_manager_tuner(const cvd_model_manager *keeper)
{
    return keeper->setup.tuner;
}

cvd_status cvd_model_manager_load_all(cvd_model_manager *keeper, cvd_error *err)
{
    return cvd_loader_start(keeper->loader, keeper->server, err);
}

int cvd_model_manager_reload_all(cvd_model_manager *keeper)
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
    failures += cvd_loader_reload_all(keeper->loader);
    cvd_log_info("reloaded (failures: %d)", failures);
    return failures;
}
