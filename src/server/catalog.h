/* catalog.h: the models that a server offers. The list never changes, and its instances and
 * statistics may be used from any thread. */
#pragma once

#include "server/crew.h"
#include "server/links.h"
#include "server/server.h"
#include "server/stats.h"

#include <pthread.h>

enum { CVD_LATEST_VERSION = -1 };

typedef struct {
    bool ready;
    cvd_error failure; /* of the last load; its status is CVD_OK if that went well */
} cvd_entry_state;

typedef struct {
    char *name;
    _Atomic int64_t version; /* of what was published last */
    atomic_bool unloaded;    /* on request, or because it is broken; readiness leaves it out */
    atomic_int undecoded;    /* requests whose bodies wait for a decoder */
    cvd_lane decoder_lane, helper_lane;
    _Atomic int64_t held_bytes;      /* its requests' part of the transfer memory */
    _Atomic int64_t unencoded_bytes; /* the part of that in results that wait for a helper */
    cvd_stats *stats;
    pthread_mutex_t lock;   /* guards the two below */
    cvd_instance *instance; /* NULL until it is published, and while it is unloaded */
    cvd_entry_state state;
} cvd_entry;

/* An instance that has been replaced. The catalog keeps a reference until it has the only one, so
 * that no I/O thread is left with the slow work of freeing it. */
typedef struct cvd_retiree cvd_retiree;

typedef struct {
    cvd_entry *entries;
    size_t count;
    cvd_stats *unmatched; /* of requests that name no model of ours */
    atomic_bool hurried;
    pthread_mutex_t reaping; /* held while retirees are freed; taken before the lock */
    pthread_mutex_t lock;    /* guards the retirees; taken before the links' */
    cvd_retiree *retirees;
} cvd_catalog;

/* Fills a zeroed catalog, which the caller frees whether this succeeds or not. */
cvd_status cvd_catalog_fill(cvd_catalog *catalog, const cvd_served_model *models, size_t count,
                            cvd_error *err);
void cvd_catalog_free(cvd_catalog *catalog);

/* NULL, with an error that lists what there is, if nothing matches. */
cvd_entry *cvd_catalog_find(const cvd_catalog *catalog, const char *name, int64_t version,
                            cvd_error *err);

/* NULL unloads the entry. */
void cvd_catalog_publish(cvd_catalog *catalog, cvd_entry *entry, cvd_instance *instance);
/* cvd_instance_hurry of every instance, and of those published later. Retirees always are. */
void cvd_catalog_hurry(cvd_catalog *catalog);
/* Cuts the uploads that hold instances which were retired by that time of cvd_awake_ns, and gives
 * the number of retirees of any age. With an entry, it is only about that one's. */
int cvd_catalog_evict(cvd_catalog *catalog, const cvd_entry *entry, cvd_links *links,
                      int64_t retired_by_ns);
/* On return the retirees that nobody else holds have been freed, by this thread or another. */
void cvd_catalog_reap(cvd_catalog *catalog);
/* One round of the watchdog over every instance, retired or not. */
cvd_status cvd_catalog_check(cvd_catalog *catalog, int64_t patience_ns, cvd_error *err);

/* For an entry whose first load failed. */
void cvd_entry_set_aside(cvd_entry *entry, const cvd_error *failure);
void cvd_entry_note_reload(cvd_entry *entry, const cvd_error *failure);
cvd_entry_state cvd_entry_read(cvd_entry *entry);
/* A reference that the caller releases, or NULL if the model is not ready. */
cvd_instance *cvd_entry_acquire(cvd_entry *entry);
