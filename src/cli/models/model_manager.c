#include "cli/models/model_manager.h"

#include "base/file.h"
#include "base/log.h"
#include "formats/text_file.h"
#include "server/core/auth.h"

#include <stdio.h>
#include <string.h>

enum { MOST_PEM_BYTES = 1 << 20 };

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

static cvd_status read_secrets(cvd_model_manager *manager, const cvd_serve_settings *serve,
                               cvd_error *err)
{
    CVD_TRY(read_pem(&manager->certificate, "--tls-cert", serve->tls_cert, "CERTIFICATE", err));
    CVD_TRY(read_pem(&manager->key, "--tls-key", serve->tls_key, "PRIVATE KEY", err));
    return cvd_token_file_read(&manager->tokens, serve->token_file, err);
}

static cvd_status open_other_devices(cvd_model_manager *manager, cvd_error *err)
{
    const cvd_settings *settings = manager->settings;
    const cvd_device *first = manager->devices[manager->device_count++] = manager->setup.device;
    for (int i = 0; i < settings->device.other_count; i++) {
        const cvd_device_spec spec = {.kind = CVD_DEVICE_CUDA,
                                      .ordinal = settings->device.others[i]};
        cvd_error why_cpu;
        CVD_TRY(cvd_open_device(&manager->devices[manager->device_count], spec, settings->threads,
                                settings->sm_limit, &why_cpu, err));
        const cvd_device *other = manager->devices[manager->device_count++];
        if (strcmp(other->key, first->key) != 0)
            return cvd_fail(err, CVD_EINVAL,
                            "%s (%s) and %s (%s) would need different plans; start a convd for "
                            "each kind",
                            first->spec, first->key, other->spec, other->key);
    }
    return CVD_OK;
}

static cvd_status control(void *context, const char *name, bool load, cvd_error *err)
{
    const cvd_model_manager *manager = context;
    return cvd_loader_control(manager->loader, name, load, err);
}

static cvd_status load_on_demand(void *context, cvd_registered_model *entry, cvd_error *err)
{
    const cvd_model_manager *manager = context;
    return cvd_loader_load_on_demand(manager->loader, entry, err);
}

static void pass_on_fault(void *context)
{
    const cvd_model_manager *manager = context;
    manager->on_fault(manager->context);
}

static cvd_status start_server(cvd_model_manager *manager, cvd_error *err)
{
    const cvd_settings *settings = manager->settings;
    const cvd_serve_settings *serve = &settings->serve;
    const cvd_server_options options = {
        .listen = settings->listen,
        .grpc_listen = serve->grpc_listen,
        .metrics_listen = serve->metrics_listen,
        .tls_certificate = manager->certificate.data,
        .tls_key = manager->key.data,
        .tokens = &manager->tokens,
        .models = cvd_loader_models(manager->loader),
        .model_count = settings->model_count,
        .devices = manager->devices,
        .device_count = manager->device_count,
        .tuner = manager->setup.tuner,
        .transfer_timeout_ns = serve->transfer_timeout_ns,
        .watchdog_ns = serve->watchdog_ns,
        .slow_request_ns = serve->slow_request_ns,
        .retirement_ns = serve->drain_ns,
        .transfer_memory_bytes = (int64_t)serve->transfer_memory_bytes,
        .model_memory_bytes = serve->model_memory_bytes * (size_t)manager->device_count,
        .io_threads = serve->io_threads,
        .allow_shared_memory = serve->allow_shared_memory,
        .allowed_origins = serve->allowed_origins.items,
        .allowed_origin_count = serve->allowed_origins.count,
        .allowed_hosts = serve->allowed_hosts.items,
        .allowed_host_count = serve->allowed_hosts.count,
        .control = serve->allow_model_control ? control : NULL,
        .load_on_demand = serve->load_on_demand ? load_on_demand : NULL,
        .on_fault = pass_on_fault,
        .context = manager,
    };
    CVD_TRY(cvd_server_start(&manager->server, &options, err));
    cvd_log_info("listening on %s", cvd_server_url(manager->server));
    return CVD_OK;
}

cvd_exit cvd_model_manager_open(cvd_model_manager *manager, cvd_error *err)
{
    const cvd_serve_settings *serve = &manager->settings->serve;
    if (!serve->tls_cert != !serve->tls_key)
        return cvd_fail_usage(err, "--tls-cert and --tls-key go together");
    if (read_secrets(manager, serve, err))
        return CVD_EXIT_FAILED;
    cvd_exit outcome = cvd_setup_open_leniently(&manager->setup, manager->settings,
                                                manager->tuning_cancelled, err);
    if (outcome != CVD_EXIT_DONE || *manager->stopping)
        return outcome;
    if (open_other_devices(manager, err) ||
        cvd_engine_create(&manager->engine, manager->devices, manager->device_count,
                          &(cvd_engine_options){.weight_bytes = serve->model_memory_bytes}, err))
        return CVD_EXIT_FAILED;
    const cvd_loader_options loading = {.settings = manager->settings,
                                        .setup = &manager->setup,
                                        .engine = manager->engine,
                                        .stopping = manager->stopping,
                                        .loads = manager->loads};
    outcome = cvd_loader_create(&manager->loader, &loading, err);
    return outcome == CVD_EXIT_DONE ? cvd_exit_for(start_server(manager, err)) : outcome;
}

void cvd_model_manager_close(cvd_model_manager *manager)
{
    cvd_server_stop(manager->server);
    cvd_loader_destroy(manager->loader);
    cvd_engine_release(manager->engine);
    for (int i = 1; i < manager->device_count; i++)
        cvd_device_close(manager->devices[i]);
    cvd_setup_close(&manager->setup);
    cvd_text_free(&manager->tokens);
    cvd_text_free(&manager->certificate);
    cvd_text_free(&manager->key);
}

int cvd_model_manager_reload_all(cvd_model_manager *manager)
{
    cvd_error err;
    int failures = 0;
    if (cvd_token_file_read(&manager->tokens, manager->settings->serve.token_file, &err)) {
        cvd_log_error("the tokens stay as they were: %s", err.text);
        cvd_text_free(&manager->tokens);
        failures++;
    } else {
        cvd_server_set_tokens(manager->server, &manager->tokens);
    }
    failures += cvd_loader_reload_all(manager->loader);
    cvd_log_info("reloaded (failures: %d)", failures);
    return failures;
}
