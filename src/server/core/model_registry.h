/* model_registry.h: the models that a server offers, with an entry for each version. Any thread may
 * read it, and one at a time changes it. An entry that is removed stays valid until the registry is
 * freed, so readers need no lock. */
#pragma once

#include "server/core/connections.h"
#include "server/core/options.h"
#include "server/core/registered_model.h"

enum { CVD_LATEST_VERSION = -1 };

/* An instance that has been replaced. The registry keeps a reference until it has the only one, so
 * that no I/O thread is left with the slow work of freeing it. */
typedef struct cvd_retiree cvd_retiree;

typedef struct {
    cvd_registered_model *_Atomic first; /* entries with one name are neighbours */
    atomic_size_t count;                 /* with those that were removed */
    cvd_counters *unmatched;             /* of requests that name no model of ours */
    atomic_size_t weight_bytes;          /* of the published instances, over all devices */
    _Atomic uint64_t frees;              /* how often an instance or cached sizes were freed */
    atomic_bool flushing;
    pthread_mutex_t reaping; /* held while retirees are freed; taken before the lock */
    pthread_mutex_t lock;    /* guards the retirees; taken before the connections' lock */
    cvd_retiree *retirees;
} cvd_registry;

/* Fills a zeroed registry, which the caller frees whether this succeeds or not. */
cvd_status cvd_registry_fill(cvd_registry *registry, const cvd_served_model *models, size_t count,
                             cvd_error *err);
void cvd_registry_free(cvd_registry *registry);

/* The listed entry after `entry`, or the first after NULL. With a name, only that model's. */
cvd_registered_model *cvd_registry_next(const cvd_registry *registry, const char *name,
                                        const cvd_registered_model *entry);
#define CVD_FOR_EACH_MODEL(entry, registry, name)                                                  \
    for (cvd_registered_model * (entry) = NULL;                                                    \
         ((entry) = cvd_registry_next(registry, name, entry));)

/* The latest version is the highest that is not unavailable, if there is one. NULL if nothing
 * matches, and then the second also gives an error that lists what there is. */
cvd_registered_model *cvd_registry_match(const cvd_registry *registry, const char *name,
                                         int64_t version);
cvd_registered_model *cvd_registry_find(const cvd_registry *registry, const char *name,
                                        int64_t version, cvd_error *err);

/* The entry is listed once it has been published or offered, or its load has failed. */
cvd_status cvd_registry_add(cvd_registered_model **out, cvd_registry *registry,
                            const cvd_served_model *model, cvd_error *err);
/* Requests that have begun finish on any instance that these four replace. The first takes a
 * reference of its own, and the second leaves that version to be loaded on demand. */
void cvd_registry_publish(cvd_registry *registry, cvd_registered_model *entry,
                          cvd_instance *instance);
void cvd_registry_offer(cvd_registry *registry, cvd_registered_model *entry, int64_t version);
void cvd_registry_unload(cvd_registry *registry, cvd_registered_model *entry);
void cvd_registry_remove(cvd_registry *registry, cvd_registered_model *entry);
/* Frees an idle instance, and leaves its model to be loaded on demand. False if it has none. */
bool cvd_registry_evict(cvd_registry *registry, cvd_registered_model *entry);
/* Forgets every model's cached sizes, and gives whether that freed some memory. */
bool cvd_registry_drop_sizes(cvd_registry *registry);

/* cvd_instance_flush of every instance, and of those published later. Retirees always are. */
void cvd_registry_flush(cvd_registry *registry);
/* Cuts the uploads that hold instances which were retired by that time of cvd_awake_ns, and gives
 * the number of retirees of any age. With an entry, it is only about that one's. */
int cvd_registry_cut_uploads(cvd_registry *registry, const cvd_registered_model *entry,
                             cvd_connections *connections, int64_t retired_by_ns);
int cvd_registry_count_retirees(cvd_registry *registry);
/* On return the retirees that nobody else holds have been freed, by this thread or another. */
void cvd_registry_reap(cvd_registry *registry);
/* One round of the watchdog over every instance, retired or not. */
cvd_status cvd_registry_check(cvd_registry *registry, int64_t patience_ns, cvd_error *err);
