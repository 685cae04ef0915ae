/* keeper.h: opens and owns what `serve` needs: its secrets, devices, server and loader. */
#pragma once

#include "cli/setup.h"
#include "server/server.h"

typedef struct cvd_keeper cvd_keeper;

typedef struct {
    const cvd_settings *settings;
    const atomic_bool *stopping; /* once it is set, no load starts */
    atomic_int *loads;           /* as in cvd_loader_options */
    void (*on_fault)(void *context);
    void *context;
} cvd_keeper_options;

/* Reads the files, opens the devices and starts the server. The caller closes *out, after a failure
 * too. */
cvd_exit cvd_keeper_open(cvd_keeper **out, const cvd_keeper_options *options, cvd_error *err);
void cvd_keeper_close(cvd_keeper *keeper); /* after any drain and all loads; accepts NULL */

cvd_server *cvd_keeper_server(const cvd_keeper *keeper); /* NULL if it never started */
const cvd_tuner *cvd_keeper_tuner(const cvd_keeper *keeper);

/* Tunes, warms and publishes each model for the first time. */
cvd_status cvd_keeper_load_all(cvd_keeper *keeper, cvd_error *err);
/* Reads the tokens and the models again. What fails is logged, and stays as it was.
 * Returns how many failed. */
int cvd_keeper_reload_all(cvd_keeper *keeper);

/* Appends a token file's tokens, as cvd_tokens_parse does. A NULL path has none. */
cvd_status cvd_token_file_read(cvd_text *out, const char *path, cvd_error *err);
