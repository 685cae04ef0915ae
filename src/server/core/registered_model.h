/* registered_model.h: one version of a model that a server offers. Safe to use from any thread. */
#pragma once

#include "engine/instance.h"
#include "server/core/model_counters.h"
#include "server/core/thread_pool.h"

#include <pthread.h>

typedef enum {
    CVD_MODEL_LOADING,     /* for the first time, so the server is not ready */
    CVD_MODEL_READY,       /* it has an instance */
    CVD_MODEL_ON_DEMAND,   /* it has none, and its next request loads it */
    CVD_MODEL_UNAVAILABLE, /* it is broken, or was unloaded on request */
} cvd_model_phase;

typedef struct {
    cvd_model_phase phase;
    cvd_error failure; /* of the last load; its status is CVD_OK if that went well */
} cvd_load_state;

static inline bool cvd_phase_takes_requests(cvd_model_phase phase)
{
    return phase == CVD_MODEL_READY || phase == CVD_MODEL_ON_DEMAND;
}

typedef struct cvd_registered_model {
    struct cvd_registered_model *_Atomic next;
    char *name;
    _Atomic int64_t version; /* a reload may move it to another */
    atomic_bool listed;      /* false once it has been removed */
    _Atomic cvd_model_phase phase;
    atomic_int undecoded; /* requests whose bodies wait for a decoder */
    cvd_lane decoder_lane, helper_lane, sizer_lane;
    _Atomic int64_t held_bytes;      /* its requests' part of the transfer memory */
    _Atomic int64_t unencoded_bytes; /* the part of that in results that wait for a helper */
    cvd_counters *counters;

    /* For loading on demand. */
    _Atomic int64_t timeout_ns; /* of requests that name none, while no instance can say */
    _Atomic int64_t used_ns;    /* when a request last took it */
    atomic_bool yielding;       /* new requests wait, so that it becomes idle and can be evicted */
    _Atomic int64_t yields_until_ns;     /* the same for a while, for another model's new size */
    _Atomic int64_t lacks_room_until_ns; /* a new size of its own waits for room until then */
    atomic_int waiters;
    uint64_t load_turn; /* its place in the queue of loads, or 0; the demand's lock guards it */

    pthread_mutex_t lock;   /* guards the two below, and changes of the phase and the version */
    cvd_instance *instance; /* NULL unless the phase is CVD_MODEL_READY */
    cvd_error failure;
} cvd_registered_model;

cvd_load_state cvd_registered_read(cvd_registered_model *entry);
/* A reference that the caller releases, or NULL if the model is not in memory. */
cvd_instance *cvd_registered_acquire(cvd_registered_model *entry);
/* The same for a request, so it counts as a use. With NULL, *awaits says whether the request can
 * wait for the model. */
cvd_instance *cvd_registered_use(cvd_registered_model *entry, bool *awaits);

/* Records how a load went. `failure` is NULL on success. A failure leaves an entry that takes
 * requests as it is, unless it is set aside. */
void cvd_registered_note_load(cvd_registered_model *entry, const cvd_error *failure);
void cvd_registered_set_aside(cvd_registered_model *entry, const cvd_error *failure);
void cvd_registered_count(cvd_registered_model *entry, cvd_event event);

/* Whether it has an instance that nobody else holds. The second hands such an instance over, and
 * leaves the model to be loaded on demand. */
bool cvd_registered_is_idle(cvd_registered_model *entry);
cvd_instance *cvd_registered_take_idle(cvd_registered_model *entry);
