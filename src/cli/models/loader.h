/* loader.h: puts a server's models in place: at first, on SIGHUP, for the repository's routes,
 * and on demand. Loads take turns, since they share a tuner. */
#pragma once

#include "cli/models/setup.h"
#include "server/server.h"

typedef struct cvd_loader cvd_loader;

/* All that it points to must outlive the loader. */
typedef struct {
    const cvd_settings *settings;
    cvd_setup *setup; /* may hold broken models; the loader takes its models */
    cvd_engine *engine;
    const atomic_bool *stopping; /* once it is set, no load starts but a request's */
    atomic_int *loads;           /* raised during a load that may outlast its call */
} cvd_loader_options;

/* It fails if broken models forbid a start. The caller destroys *out, after a failure too. */
cvd_exit cvd_loader_create(cvd_loader **out, const cvd_loader_options *options, cvd_error *err);
void cvd_loader_destroy(cvd_loader *loader); /* after its server has stopped; accepts NULL */

/* What the server is to list, in the settings' order. A reload never renames one. */
const cvd_served_model *cvd_loader_models(const cvd_loader *loader);

/* Tunes every model, and then warms and publishes each. With --load-on-demand it only offers them.
 */
cvd_status cvd_loader_start(cvd_loader *loader, cvd_server *server, cvd_error *err);
/* Looks for new and removed folders and versions, and reads each model again, unless it was
 * unloaded. What fails is logged, and stays as it was. Returns how many failed. */
int cvd_loader_reload_all(cvd_loader *loader);
/* The server's `control`, for one thread. It returns soon after `stopping` is set. */
cvd_status cvd_loader_control(cvd_loader *loader, const char *name, bool load, cvd_error *err);
/* The server's `load_on_demand`. */
cvd_status cvd_loader_load_on_demand(cvd_loader *loader, cvd_registered_model *entry,
                                     cvd_error *err);
