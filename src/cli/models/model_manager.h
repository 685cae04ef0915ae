/* model_manager.h: opens and owns what `serve` needs: its secrets, devices, server and loader. */
#pragma once

#include "cli/models/loader.h"

/* Its owner sets the first group of fields and zeroes the rest. It must not move while open. */
typedef struct {
    const cvd_settings *settings;
    const atomic_bool *stopping; /* once it is set, no load starts but a request's */
    const atomic_bool *tuning_cancelled;
    atomic_int *loads; /* as in cvd_loader_options */
    void (*on_fault)(void *context);
    void *context;

    cvd_setup setup;
    cvd_device *devices[CVD_MAX_DEVICES]; /* the first is the setup's */
    int device_count;
    cvd_engine *engine;
    cvd_text tokens, certificate, key;
    cvd_server *server; /* NULL if it never started */
    cvd_loader *loader;
} cvd_model_manager;

/* Reads the files, opens the devices and starts the server; cvd_loader_start then publishes the
 * models. The caller closes it, after a failure too, once any drain and all loads have ended. */
cvd_exit cvd_model_manager_open(cvd_model_manager *manager, cvd_error *err);
void cvd_model_manager_close(cvd_model_manager *manager);

/* Reads the tokens and the models again. What fails is logged, and stays as it was.
 * Returns how many failed. */
int cvd_model_manager_reload_all(cvd_model_manager *manager);

/* Appends a token file's tokens, as cvd_tokens_parse does. A NULL path has none. */
cvd_status cvd_token_file_read(cvd_text *out, const char *path, cvd_error *err);
