/* handle.h: one worker's stream and memory, with every plan bound to them. One thread at a time
 * uses a handle; several may be created at once. */
#pragma once

#include "engine/row.h"
#include "planner/buckets.h"

typedef struct cvd_handle cvd_handle;

/* What all the handles of one model share. It must outlive them. */
typedef struct {
    cvd_device *device;
    cvd_weight_pool *weights;
    cvd_plan_set plans;
    cvd_row_layout layout;
} cvd_network;

/* The graph and the plans must outlive the network. On failure *out is zeroed. */
cvd_status cvd_network_make(cvd_network *out, cvd_device *device, const cvd_graph *graph,
                            cvd_precision precision, const cvd_plan *plans, int count,
                            cvd_error *err);
void cvd_network_free(cvd_network *network); /* accepts a zeroed one */

/* On success the caller owns *out. The first handle of a network fills its weight pool. */
cvd_status cvd_handle_create(cvd_handle **out, const cvd_network *network, cvd_error *err);
void cvd_handle_destroy(cvd_handle *handle); /* accepts NULL */

/* Runs every plan and input form once, so that nothing is left to load lazily.
 * The network's last plan must be its largest. costs_ns is optional, and gets each plan's time. */
cvd_status cvd_handle_warm(cvd_handle *handle, int64_t *costs_ns, cvd_error *err);

/* Runs a plan on up to its batch of rows. The device has finished with them on any return. */
cvd_status cvd_handle_run(cvd_handle *handle, int plan, const cvd_staged_row *rows, int count,
                          cvd_error *err);

/* A counter that rises while the stream makes progress, or 0 if the backend has none. Any thread
 * may ask. */
uint64_t cvd_handle_progress(const cvd_handle *handle);

/* The last run's rows of one output, dense and of the type that the layout gives. */
void *cvd_handle_output(const cvd_handle *handle, int output);

/* What it holds beside its plans' arena and workspace. */
typedef struct {
    size_t staging_bytes, pinned_bytes;
} cvd_handle_memory;

cvd_handle_memory cvd_handle_describe_memory(const cvd_handle *handle);

/* For timing a plan without a request. */
cvd_ingest_target cvd_handle_input(const cvd_handle *handle, int plan, int input);
cvd_program *cvd_handle_program(const cvd_handle *handle, int plan);
