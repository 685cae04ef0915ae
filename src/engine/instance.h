/* instance.h: a loaded model's plans, handles, slots and queue. Safe to use from any thread. */
#pragma once

#include "graph/model.h"
#include "tune/tuner.h"

typedef struct cvd_instance cvd_instance;

enum { CVD_MAX_QUEUE = 1 << 20, CVD_MAX_WORKERS = 64, CVD_MAX_DEVICES = 16 };

typedef struct {
    cvd_precision precision;
    cvd_tuning_mode tuning;
    size_t workspace_limit_bytes;
    int max_batch;              /* rows in one batch, and so in one request */
    int max_queue;              /* rows waiting for a worker */
    int workers;                /* on each device */
    int64_t max_batch_delay_ns; /* for which a request may wait for its batch to fill */
    int64_t timeout_ns;         /* for requests that name none; 0 for no limit */
    bool reloading;             /* as in cvd_tuning_job */
    /* Optional: the instance that this one replaces, which is read only during the start. If their
     * plans are the same its costs are kept, since those measured on a busy device would be too
     * high. */
    const cvd_instance *predecessor;
} cvd_instance_options;

/* Tunes, allocates everything, runs every bucket once on every handle, and starts the workers.
 * It takes the model, on failure too. The devices are of one kind and must outlive the
 * instance; the tuner is the first one's, and need not. The caller holds one reference.
 * Each further shape of the model gets an instance too; a reference to one keeps them all. */
cvd_status cvd_instance_create(cvd_instance **out, cvd_model *model, cvd_device *const *devices,
                               int device_count, cvd_tuner *tuner,
                               const cvd_instance_options *options, cvd_error *err);
/* The two halves of that. The first only tunes and leaves the devices alone, so that several models
 * can be tuned before any is started. An instance that has not started can only be released. */
cvd_status cvd_instance_plan(cvd_instance **out, cvd_model *model, cvd_device *const *devices,
                             int device_count, cvd_tuner *tuner,
                             const cvd_instance_options *options, cvd_error *err);
cvd_status cvd_instance_start(cvd_instance *instance, cvd_error *err);

cvd_instance *cvd_instance_retain(cvd_instance *instance);
/* Accepts NULL. The last release joins the workers, so it must not come from a done callback. */
void cvd_instance_release(cvd_instance *instance);

/* The instance for the model's next shape (or NULL), and for a given shape. Neither adds a
 * reference. */
cvd_instance *cvd_instance_next_shape(const cvd_instance *instance);
cvd_instance *cvd_instance_for_shape(const cvd_instance *instance, const cvd_model *shape);

/* Whether anyone but the caller holds a reference. */
bool cvd_instance_is_shared(const cvd_instance *instance);

typedef enum {
    CVD_FOR_WEIGHTS,
    CVD_FOR_ACTIVATIONS,
    CVD_FOR_WORKSPACE,
    CVD_FOR_STAGING,
    CVD_FOR_PINNED, /* the only one on the host: inputs and outputs */
    CVD_PURPOSE_COUNT
} cvd_purpose;

const char *cvd_purpose_name(cvd_purpose purpose);

/* What never changes while the instance lives. */
typedef struct {
    const cvd_model *model;
    const cvd_device *devices[CVD_MAX_DEVICES];
    int device_count;
    cvd_instance_options options; /* max_batch is 1 for a graph that is not batched */
    const cvd_plan *plans;        /* one per bucket, smallest first */
    const int64_t *costs_ns;      /* of each, as measured at warm-up */
    int bucket_count;
    uint64_t plan_hash; /* of all the plans, of all shapes */
    const char *source; /* "heuristic" if any plan's is, else "race" if any is, else "cache" */
    size_t memory_bytes[CVD_PURPOSE_COUNT]; /* over all devices and shapes */
} cvd_instance_info;

const cvd_instance_info *cvd_instance_describe(const cvd_instance *instance);

typedef struct {
    uint64_t batches, rows; /* the rows leave padding out */
    uint64_t compute_ns;
} cvd_bucket_use;

/* Fills out[0 .. bucket_count) with what has run so far. */
void cvd_instance_read_use(cvd_instance *instance, cvd_bucket_use *out);
int cvd_instance_waiting_rows(const cvd_instance *instance); /* of all shapes */
/* For an instance that gets no new callers: ends every wait for a batch to fill, for good. */
void cvd_instance_flush(cvd_instance *instance);

/* What an instance would ask of the tuner and report of the answer, for tuning without one. */
cvd_tuning_job cvd_instance_job(const cvd_model *model, const cvd_instance_options *options,
                                const int *batches, int batch_count);

/* As in cvd_instance_info. It starts zeroed, and takes each shape's plans in turn. */
typedef struct {
    uint64_t hash;
    const char *source;
} cvd_plan_summary;

void cvd_plan_summary_add(cvd_plan_summary *summary, const cvd_plan *plans, int count);
