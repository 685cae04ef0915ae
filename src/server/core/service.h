/* service.h: what all of a server's threads share. Each part has its own lock. */
#pragma once

#include "server/core/admission.h"
#include "server/core/auth.h"
#include "server/core/connections.h"
#include "server/core/demand.h"
#include "server/core/model_registry.h"
#include "server/core/shared_memory.h"
#include "server/core/thread_pool.h"

typedef struct cvd_service {
    cvd_server_options options;
    cvd_registry registry;
    cvd_admission *admission;
    _Atomic int64_t unmatched_held_bytes; /* transfer memory of requests that name no model */
    cvd_connections connections;
    cvd_keyring keyring;
    cvd_regions *regions;      /* NULL unless shared memory is allowed */
    cvd_thread_pool *helpers;  /* for large bodies and replies, and the watchdog's slow work */
    cvd_thread_pool *decoders; /* for images and gzip, so that a flood delays nothing else */
    cvd_thread_pool *sizers;   /* for input sizes that have no plan yet */
    cvd_thread_pool *loader;   /* one thread, for the repository's routes */
    cvd_thread_pool *reporter; /* one thread, for what may wait seconds for the cache or a driver */
    cvd_demand *demand;        /* NULL unless models are loaded on demand */
    atomic_bool draining, faulted;
    cvd_error fault; /* written once, before faulted is set */
    uint32_t id_prefix;
    _Atomic uint64_t next_id;
    _Atomic int64_t last_slow_log_ns;

    pthread_mutex_t readings_lock;
    cvd_device_reading readings[CVD_MAX_DEVICES]; /* the latest, by device */
    bool has_readings[CVD_MAX_DEVICES];
} cvd_service;
