/* engine.h: what all of a daemon's models share: the devices' workers with their handles, the
 * scheduler, and the staging for requests' inputs. Safe to use from any thread. */
#pragma once

#include "engine/reserve.h"

typedef struct cvd_engine cvd_engine;

enum { CVD_MAX_WORKERS = 64, CVD_MAX_DEVICES = 16 };

typedef struct {
    size_t staging_bytes; /* 0 to fit the models */
    size_t weight_bytes;  /* on each device, for all models' packed weights; 0 for no limit */
} cvd_engine_options;

/* It leaves the devices alone until something is started or reserved. They are of one kind, and
 * must outlive it. The caller holds one reference, and so does each instance. */
cvd_status cvd_engine_create(cvd_engine **out, cvd_device *const *devices, int device_count,
                             const cvd_engine_options *options, cvd_error *err);
void cvd_engine_release(cvd_engine *engine); /* accepts NULL */

/* For models that come later: starts that many workers on each device, and reserves the weights'
 * memory and at least those needs for as long as the engine lives. It is called at most once. */
cvd_status cvd_engine_reserve(cvd_engine *engine, const cvd_needs *needs, int workers,
                              cvd_error *err);

/* Over all devices. */
typedef struct {
    size_t device_bytes, pinned_bytes;
    size_t weight_heap_bytes, weight_heap_used_bytes;
} cvd_engine_memory;

/* It may wait for a model that is reserving memory. */
cvd_engine_memory cvd_engine_read_memory(cvd_engine *engine);
