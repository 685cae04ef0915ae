/* instance.h: one shape of a loaded model, with its plans and its queue. The first shape stands for
 * the model. Safe to use from any thread. */
#pragma once

#include "engine/engine.h"
#include "graph/model.h"
#include "tune/tuner.h"

typedef struct cvd_instance cvd_instance;

enum { CVD_MAX_QUEUE = 1 << 20 };

typedef struct {
    cvd_precision precision;
    cvd_tuning_mode tuning;
    size_t workspace_limit_bytes;
    int max_batch;              /* rows in one batch, and so in one request */
    int max_queue;              /* rows waiting for a worker, in all shapes */
    int workers;                /* how many of each device's it may use */
    int64_t max_batch_delay_ns; /* for which a request may wait for its batch to fill */
    int64_t timeout_ns;         /* for requests that name none; 0 for no limit */
    bool reloading;             /* as in cvd_tuning_job */
    bool skips_warm_up;         /* nothing is run at the start, so no costs are measured */
    size_t spare_weight_bytes;  /* on each device, for what added shapes pack */
    /* Optional. Called by the start, with no lock held, when the engine's weight_bytes have no room
     * for wanted_bytes beside the held_bytes that this model has on that device. True to try again.
     */
    bool (*make_room)(void *context, size_t held_bytes, size_t wanted_bytes);
    void *room_context;
    /* Optional: the instance that this one replaces, which is read only during the start. If their
     * plans are the same its costs are kept, since those measured on a busy device would be too
     * high. */
    const cvd_instance *predecessor;
} cvd_instance_options;

/* Tunes, and leaves the devices alone, so that several models can be tuned before any is started.
 * It takes the model, on failure too. The tuner is the first device's, and need not outlive the
 * instance. The caller holds one reference. Each further shape of the model gets an instance too; a
 * reference to one keeps them all. */
cvd_status cvd_instance_plan(cvd_instance **out, cvd_model *model, cvd_engine *engine,
                             cvd_tuner *tuner, const cvd_instance_options *options, cvd_error *err);
/* Finds memory, packs the weights, and runs every bucket once on every worker, while other models
 * go on serving. Memory that it reserves is sized for all the instances that are planned by then.
 * After a failure the instance can only be released. */
cvd_status cvd_instance_start(cvd_instance *instance, cvd_error *err);
/* Both of those, on an engine of its own. */
cvd_status cvd_instance_create(cvd_instance **out, cvd_model *model, cvd_device *const *devices,
                               int device_count, cvd_tuner *tuner,
                               const cvd_instance_options *options, cvd_error *err);

cvd_needs cvd_instance_needs(const cvd_instance *instance);
/* Before the start: raises the model's needs, so that a shape with these plans can be added. Only
 * then are the graph's filters kept on the host after the start, for added shapes to share. */
cvd_status cvd_instance_make_room(cvd_instance *instance, const cvd_graph *graph,
                                  const cvd_plan *plans, int count, cvd_error *err);
bool cvd_instance_fits(const cvd_instance *instance, const cvd_graph *graph, const cvd_plan *plan);

/* Binds a further shape to a started model. It stops no worker and runs nothing. It takes the model
 * and the plans, smallest first, on failure too, and drops the largest until the rest fit; it gives
 * CVD_ENOMEM if none does. A request that is larger than they are runs in parts. The instance owns
 * *out, which is not among its next shapes. */
cvd_status cvd_instance_add_shape(cvd_instance **out, cvd_instance *instance, cvd_model *model,
                                  cvd_plan *plans, int count, cvd_error *err);
/* Frees an added shape, unless it is retained. The caller keeps others from retaining it meanwhile.
 */
bool cvd_instance_remove_shape(cvd_instance *shape);

cvd_instance *cvd_instance_retain(cvd_instance *instance);
/* Accepts NULL. The last release may join the workers, so it must not come from a done callback. */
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
    /* Over all devices and shapes. All but the weights is shared with other models. */
    size_t memory_bytes[CVD_PURPOSE_COUNT];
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
