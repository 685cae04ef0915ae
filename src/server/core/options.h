/* options.h: what a server is started with. */
#pragma once

#include "server/core/registered_model.h"

typedef struct {
    const char *name; /* UTF-8; only one that passes cvd_server_check_name can be reached */
    int64_t version;
} cvd_served_model;

/* All that it points to must outlive the server, except for the models and the tokens. */
typedef struct {
    /* HOST:PORT or [IPV6]:PORT; port 0 takes a free one. All but the first are optional. */
    const char *listen, *grpc_listen, *metrics_listen;
    const char *tls_certificate, *tls_key; /* PEM texts; both or neither */
    cvd_text *tokens;                      /* as cvd_server_set_tokens takes them; may be empty */
    const cvd_served_model *models;
    size_t model_count;
    cvd_device *const *devices;
    int device_count;
    cvd_tuner *tuner;
    int64_t transfer_timeout_ns, watchdog_ns, slow_request_ns; /* 0 turns each off */
    int64_t retirement_ns;         /* for which unfinished uploads may hold a replaced instance */
    int io_threads;                /* 0 for as many as suit the machine */
    int64_t transfer_memory_bytes; /* for uploads, results and replies together */
    size_t model_memory_bytes;     /* over all devices, only to be shown; 0 for no limit */
    bool allow_shared_memory;
    const char *const *allowed_origins, *const *allowed_hosts; /* "*" stands for any */
    size_t allowed_origin_count, allowed_host_count;

    /* For the repository's routes, which are off if it is NULL. It publishes or withdraws
     * the versions of a model, which may be new, on a thread of the server's, and may take its
     * time. */
    cvd_status (*control)(void *context, const char *name, bool load, cvd_error *err);
    /* Needed if any entry is offered on demand. It publishes the entry, likewise. */
    cvd_status (*load_on_demand)(void *context, cvd_registered_model *entry, cvd_error *err);
    /* Called once if a device breaks or hangs, by when the health checks are failing. */
    void (*on_fault)(void *context);
    void *context;
} cvd_server_options;
