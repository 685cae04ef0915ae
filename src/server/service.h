/* service.h: what all of a server's threads share. Each part has its own lock. */
#pragma once

#include "server/catalog.h"
#include "server/crew.h"
#include "server/gate.h"
#include "server/links.h"
#include "server/regions.h"
#include "server/tokens.h"

typedef struct {
    cvd_server_options options;
    cvd_catalog catalog;
    cvd_gate *gate;
    _Atomic int64_t unmatched_held_bytes; /* transfer memory of requests that name no model */
    cvd_links links;
    cvd_keyring keyring;
    cvd_regions *regions; /* NULL unless shared memory is allowed */
    cvd_crew *helpers;    /* for large bodies and replies, and the warden's slow work */
    cvd_crew *decoders;   /* for image files and compressed bodies, so that a flood of them delays
                             nothing else */
    cvd_crew *loader;     /* one thread, for the repository's routes */
    cvd_crew *reporter;   /* one thread, for the races, which may wait seconds for the cache */
    atomic_bool retreating, faulted;
    cvd_error fault; /* written once, before faulted is set */
    uint32_t id_prefix;
    _Atomic uint64_t next_id;
    _Atomic int64_t last_slow_log_ns;

    pthread_mutex_t readings_lock;
    cvd_device_reading readings[CVD_MAX_DEVICES]; /* the latest, by device */
    bool has_readings[CVD_MAX_DEVICES];
} cvd_service;
