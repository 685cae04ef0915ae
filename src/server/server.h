/* server.h: KServe v2 over HTTP and gRPC, and /metrics. The server has threads of its own. Between
 * start and stop, any thread may call the rest. */
#pragma once

#include "server/core/model_registry.h"

typedef struct cvd_server cvd_server;

/* Whether a model of this name can be reached by URL; the error gives the rule. */
cvd_status cvd_server_check_name(const char *name, cvd_error *err);

/* Starts listening. Liveness and /metrics answer at once, and readiness once every model has been
 * published. */
cvd_status cvd_server_start(cvd_server **out, const cvd_server_options *options, cvd_error *err);

/* "http://127.0.0.1:8000", with the port that was really bound. */
const char *cvd_server_url(const cvd_server *server);

/* Takes what cvd_tokens_parse gave, and zeroes it. */
void cvd_server_set_tokens(cvd_server *server, cvd_text *tokens);

/* Its entries start as the options' models, none of which is ready. */
cvd_registry *cvd_server_registry(cvd_server *server);
/* Waits until at most one copy of the entry's model is left, so that another may be loaded. Uploads
 * that hold a replaced copy for over 2 s are refused. It fails only if the server is stopping. */
cvd_status cvd_server_make_room(cvd_server *server, cvd_registered_model *entry, cvd_error *err);
/* Refuses the unfinished uploads that hold replaced instances, and waits up to 2 s until those are
 * freed. It also forgets cached sizes. False if there were neither. */
bool cvd_server_reclaim(cvd_server *server);

/* Fails readiness and asks clients to reconnect, but goes on serving. */
void cvd_server_begin_drain(cvd_server *server);

/* Refuses new inferences and waits for the accepted ones. It fails if a device has, or if the
 * engine still holds some at the deadline; the server then cannot be stopped, and the process must
 * end without that. */
cvd_status cvd_server_drain(cvd_server *server, int64_t timeout_ns, cvd_error *err);

void cvd_server_stop(cvd_server *server); /* after a drain; accepts NULL */
