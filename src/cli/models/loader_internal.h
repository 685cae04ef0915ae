/* loader_internal.h: what the files that implement the loader share. */
#pragma once

#include "cli/models/catalogue.h"
#include "cli/models/loader.h"
#include "server/core/limits.h"

/* A route's load or unload. It has a thread of its own, so that a stop need not wait for it. */
typedef struct {
    char name[CVD_MAX_MODEL_NAME_BYTES + 1];
    bool load;
    cvd_error result;
    pthread_t thread;
    bool running; /* the thread has not been joined */
} cvd_control_job;

/* One load's search for room in --model-memory. */
typedef struct {
    cvd_loader *loader;
    cvd_registered_model *entry; /* that is being loaded */
    bool may_wait;               /* for busy models to become idle */
    enum { CVD_ROOM_FOUND, CVD_ROOM_BUSY, CVD_ROOM_TOO_SMALL } outcome;
    size_t wanted_bytes; /* so far */
    bool was_alone;      /* no other model had weights at the last look */
    int64_t since_ns, next_yield_ns;
    cvd_registered_model *yielding;
} cvd_room;

struct cvd_loader {
    cvd_loader_options options;
    cvd_served_model *served; /* at the start, as in the setup */
    cvd_instance **planned;   /* likewise, between tuning and warm-up */
    cvd_server *server;
    cvd_registry *registry;
    atomic_bool started;
    /* Held during a later load. It guards the tuner, the catalogue and changes of the registry. */
    pthread_mutex_t load_lock;
    atomic_int urgent_loads; /* that wait for the lock on behalf of a request */
    cvd_catalogue catalogue;
    cvd_control_job job;
};

/* loader.c. Reads one version, and publishes it in place of whatever the entry has. With a room it
 * may evict other models. The caller holds the lock. */
cvd_status cvd_loader_load(cvd_loader *loader, cvd_registered_model *entry,
                           const cvd_model_settings *wanted, cvd_room *room, cvd_error *err);

/* on_demand.c */
/* The instance's `make_room`. */
bool cvd_room_make(void *room, size_t held_bytes, size_t wanted_bytes);
/* cvd_loader_load with evictions. CVD_EBUSY says that busy models left no room. */
cvd_status cvd_loader_load_evicting(cvd_loader *loader, cvd_registered_model *entry,
                                    const cvd_model_settings *wanted, bool may_wait,
                                    cvd_error *err);
