/* handle.h: one worker's stream and memory, which all models' plans are bound to. */
#pragma once

#include "engine/reserve.h"

#include <pthread.h>

typedef struct {
    cvd_stream *stream; /* for the worker's thread alone */
    /* Programs are recorded on this one and replayed on the other, so that binding a plan never
     * stops the worker. */
    cvd_stream *binding_stream;
    pthread_mutex_t binding_lock;
    cvd_blocks device_blocks, output_blocks;
} cvd_handle;

cvd_status cvd_handle_create(cvd_handle **out, cvd_device *device, cvd_error *err);
void cvd_handle_destroy(cvd_handle *handle); /* once nothing is claimed; accepts NULL */

/* The blocks of a handle that one model uses. They keep nothing from one batch to the next. */
typedef struct {
    cvd_block *on_device, *outputs;
} cvd_handle_memory;

/* `wanted` is as in cvd_block_request. *out starts zeroed, and the caller unclaims it, after a
 * failure too. The caller keeps these two from running at once on one handle. */
cvd_status cvd_handle_claim(cvd_handle *handle, const cvd_needs *needed, const cvd_needs *wanted,
                            cvd_handle_memory *out, cvd_error *err);
void cvd_handle_unclaim(cvd_handle_memory *memory);

/* A counter that rises while the stream makes progress, or 0 if the backend has none. Any thread
 * may ask. */
uint64_t cvd_handle_progress(const cvd_handle *handle);
