/* model_registry.h: the models that a server offers. The list never changes, and its instances and
 * statistics may be used from any thread. */
#pragma once

#include "server/core/connections.h"
#include "server/core/model_counters.h"
#include "server/core/options.h"
#include "server/core/thread_pool.h"

#include <pthread.h>

enum { CVD_LATEST_VERSION = -1 };

typedef struct {
    bool ready;
    cvd_error failure; /* of the last load; its status is CVD_OK if that went well */
} cvd_load_state;

typedef struct {
    char *name;
    _Atomic int64_t version; /* of what was published last */
    atomic_bool unloaded;    /* on request, or because it is broken; readiness leaves it out */
    atomic_int undecoded;    /* requests whose bodies wait for a decoder */
    cvd_lane decoder_lane, helper_lane;
    _Atomic int64_t held_bytes;      /* its requests' part of the transfer memory */
    _Atomic int64_t unencoded_bytes; /* the part of that in results that wait for a helper */
    cvd_counters *counters;
    pthread_mutex_t lock;   /* guards the two below */
    cvd_instance *instance; /* NULL until it is published, and while it is unloaded */
    cvd_load_state state;
} cvd_registered_model;

/* An instance that has been replaced. The registry keeps a reference until it has the only one, so
 * that no I/O thread is left with the slow work of freeing it. */
typedef struct cvd_retiree cvd_retiree;

typedef struct {
    cvd_registered_model *entries;
    size_t count;
    cvd_counters *unmatched; /* of requests that name no model of ours */
    atomic_bool flushing;
    pthread_mutex_t reaping; /* held while retirees are freed; taken before the lock */
    pthread_mutex_t lock;    /* guards the retirees; taken before the connections' lock */
    cvd_retiree *retirees;
} cvd_registry;

/* Fills a zeroed registry, which the caller frees whether this succeeds or not. */
cvd_status cvd_registry_fill(cvd_registry *registry, const cvd_served_model *models, size_t count,
                             cvd_error *err);
void cvd_registry_free(cvd_registry *registry);

/* NULL, with an error that lists what there is, if nothing matches. */
cvd_registered_model *cvd_registry_find(const cvd_registry *registry, const char *name,
                                        int64_t version, cvd_error *err);

/* NULL unloads the entry. */
void cvd_registry_publish(cvd_registry *registry, cvd_registered_model *entry,
                          cvd_instance *instance);
/* cvd_instance_flush of every instance, and of those published later. Retirees always are. */
void cvd_registry_flush(cvd_registry *registry);
/* Cuts the uploads that hold instances which were retired by that time of cvd_awake_ns, and gives
 * the number of retirees of any age. With an entry, it is only about that one's. */
int cvd_registry_evict(cvd_registry *registry, const cvd_registered_model *entry,
                       cvd_connections *connections, int64_t retired_by_ns);
/* On return the retirees that nobody else holds have been freed, by this thread or another. */
void cvd_registry_reap(cvd_registry *registry);
/* One round of the watchdog over every instance, retired or not. */
cvd_status cvd_registry_check(cvd_registry *registry, int64_t patience_ns, cvd_error *err);

/* For an entry whose first load failed. */
void cvd_registered_set_aside(cvd_registered_model *entry, const cvd_error *failure);
void cvd_registered_note_reload(cvd_registered_model *entry, const cvd_error *failure);
cvd_load_state cvd_registered_read(cvd_registered_model *entry);
/* A reference that the caller releases, or NULL if the model is not ready. */
cvd_instance *cvd_registered_acquire(cvd_registered_model *entry);
