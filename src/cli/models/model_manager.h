/* model_manager.h: opens and owns what `serve` needs: its secrets, devices, server and loader. */
#pragma once

#include "cli/models/setup.h"
#include "server/server.h"

typedef struct cvd_model_manager cvd_model_manager;

typedef struct {
    const cvd_settings *settings;
    const atomic_bool *stopping; /* once it is set, no load starts */
    atomic_int *loads;           /* as in cvd_loader_options */
    void (*on_fault)(void *context);
    void *context;
} cvd_model_manager_options;

/* Reads the files, opens the devices and starts the server. The caller closes *out, after a failure
 * too. */
cvd_exit cvd_model_manager_open(cvd_model_manager **out, const cvd_model_manager_options *options,
                                cvd_error *err);
void cvd_model_manager_close(
    cvd_model_manager *keeper); /* after any drain and all loads; accepts NULL */

cvd_server *
cvd_model_manager_server(const cvd_model_manager *keeper); /* NULL if it never started */
const cvd_tuner *cvd_model_manager_tuner(const cvd_model_manager *keeper);

/* Tunes, warms and publishes each model for the first time. */
cvd_status cvd_model_manager_load_all(cvd_model_manager *keeper, cvd_error *err);
/* Reads the tokens and the models again. What fails is logged, and stays as it was.
 * Returns how many failed. */
int cvd_model_manager_reload_all(cvd_model_manager *keeper);

/* Appends a token file's tokens, as cvd_tokens_parse does. A NULL path has none. */
cvd_status cvd_token_file_read(cvd_text *out, const char *path, cvd_error *err);
