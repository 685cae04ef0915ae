/* internal.h: the structs behind engine.h, instance.h and request.h, for the engine's own files. */
#pragma once

#include "backend/weights.h"
#include "engine/executable.h"
#include "engine/request.h"
#include "engine/scheduler.h"
#include "engine/sizes/size_cache.h"

#include <stdatomic.h>

/* What the watchdog last saw of a worker, which is stalled while the first two stay the same. */
typedef struct {
    int64_t busy_since_ns;
    uint64_t progress;
    int64_t seen_ns, limit_ns; /* when that was first seen, and how long it may last */
} cvd_stall;

typedef struct {
    cvd_engine *engine;
    int index; /* its device's is index % device_count */
    pthread_t thread;
    cvd_handle *handle;
    /* For the watchdog: when its present turn started, or 0; the flow whose batch it is, or NULL
     * for an errand; and the cost of that shape's largest batch. */
    _Atomic int64_t busy_since_ns;
    const cvd_flow *_Atomic flow;
    _Atomic int64_t cost_ns;
    atomic_bool has_served;
    cvd_stall stall; /* only the watchdog's thread uses it */
    cvd_staged_row rows[CVD_MAX_BATCH];
} cvd_worker;

/* One model's use of the engine's workers and memory. It starts zeroed. */
typedef struct cvd_memory_claim {
    LIST_ENTRY(cvd_memory_claim) link;
    bool expected;
    cvd_needs needs;
    int workers;                 /* on each device */
    cvd_handle_memory *memories; /* by worker */
    cvd_block *staging;
} cvd_memory_claim;

struct cvd_engine {
    cvd_engine_options options;
    cvd_device *devices[CVD_MAX_DEVICES];
    int device_count;
    bool offloads; /* the devices are not the host */
    atomic_int references;
    cvd_scheduler *scheduler;
    pthread_t timer;
    bool has_timer;

    /* Guards all below, and the handles' blocks. It is held while memory is reserved or freed, so
     * requests and the watchdog never take it. Workers and heaps stay once they are made. */
    pthread_mutex_t lock;
    cvd_worker *workers[CVD_MAX_DEVICES * CVD_MAX_WORKERS];
    int worker_count;
    cvd_weight_heap *weight_heaps[CVD_MAX_DEVICES];
    cvd_blocks staging_blocks;
    LIST_HEAD(, cvd_memory_claim) expected;
    cvd_memory_claim reservation;
    double checked_bytes; /* the largest claim on the CPU's memory so far */
};

/* How much staging suits a shape. */
size_t cvd_engine_staging_for(const cvd_engine *engine, const cvd_instance_options *options,
                              size_t slot_bytes);
/* Raises the claim's needs. Until it is made, blocks that others reserve are sized for it too. */
void cvd_engine_expect(cvd_engine *engine, cvd_memory_claim *claim, cvd_needs needs, int workers);
/* Starts the workers that are missing, and finds the memory. Unclaim it, after a failure too. */
cvd_status cvd_engine_claim(cvd_engine *engine, cvd_memory_claim *claim, cvd_error *err);
void cvd_engine_unclaim(cvd_engine *engine, cvd_memory_claim *claim);
/* After a warm-up, which fills the CPU's arenas with the largest batches. Unless more models are
 * expected, the workers that have served nothing give those pages back until they need them. */
void cvd_engine_trim(cvd_engine *engine, cvd_flow *flow);

struct cvd_instance {
    cvd_queue queue; /* first, so that a queue's address is its instance's */
    cvd_instance_info info;
    cvd_engine *engine;
    cvd_instance *first, *next_shape;
    cvd_model *model;
    bool *borrows; /* by layer: its weights are the first shape's */
    cvd_plan plans[CVD_MAX_BUCKETS];
    cvd_buckets buckets;
    cvd_network networks[CVD_MAX_DEVICES]; /* by device */
    cvd_executable **executables;          /* by worker */
    int worker_count;
    /* The first shape counts the references to all, and an added shape also those to itself. */
    atomic_int references;
    bool added;
    LIST_ENTRY(cvd_instance) added_link;

    /* These are used in the first shape alone, which owns the others and the model. */
    cvd_flow flow;
    cvd_size_cache *sizes; /* NULL unless requests choose the sizes */
    cvd_memory_claim claim;
    bool takes_shapes; /* room was made for added ones */
    cvd_weight_heap *spare_weights[CVD_MAX_DEVICES];

    pthread_mutex_t lock; /* guards all below; nothing else is locked under it */
    cvd_bucket_use use[CVD_MAX_BUCKETS];
    cvd_error fault; /* in the first shape; its status is CVD_OK until a device is found broken */
    LIST_HEAD(, cvd_instance) added_shapes; /* in the first shape */
};

/* cvd_wrap with the model's name, for what concerns all its shapes. */
cvd_status cvd_instance_wrap(const cvd_instance *instance, cvd_error *err);

/* shape.c: the life of one shape. `first` is NULL for a model's first. NULL if memory is short. */
cvd_instance *cvd_shape_instance_create(cvd_engine *engine, cvd_instance *first, cvd_model *model,
                                        const cvd_instance_options *options);
/* Once it has its plans: lays out its memory, and gives what it needs. */
cvd_status cvd_shape_instance_lay_out(cvd_instance *shape, cvd_needs *needs, cvd_error *err);
size_t cvd_instance_weight_bytes(const cvd_instance *first, int device);
/* Once its model has claimed memory. */
cvd_status cvd_shape_instance_bind(cvd_instance *shape, cvd_error *err);
/* Runs every plan on every worker, and measures the costs. */
cvd_status cvd_shape_instance_warm(cvd_instance *shape, cvd_error *err);
/* The first shape goes last. An added one takes its model with it. */
void cvd_shape_instance_destroy(cvd_instance *shape);

struct cvd_request {
    cvd_ticket ticket; /* first, so that a ticket's address is its request's */
    cvd_instance *instance;
    /* Its slots, back to back, in the ticket's staging or in the spill. NULL until the first write.
     */
    char *slots, *spill;
    bool placed;  /* that was tried */
    int halvings; /* as in cvd_staged_row */
    cvd_input_form forms[CVD_MAX_PORTS];
    size_t written_bytes[CVD_MAX_PORTS]; /* by input */
    void *output_memory[CVD_MAX_PORTS];  /* NULL for an output that is hidden or skipped */
    cvd_submission submission;
    cvd_result result;
    cvd_error error;
    cvd_output outputs[]; /* by output */
};

cvd_staged_row cvd_request_row(const cvd_request *request, int row);

/* Copies its rows, from first_row on, out of the executable's last run. CVD_EINVAL if they fail one
 * of the model's checks, or have counts that do not fit. */
cvd_status cvd_request_take_outputs(cvd_request *request, const cvd_executable *executable,
                                    int first_row, cvd_error *err);

/* These set the result. */
void cvd_request_fail(cvd_request *request, const cvd_error *err);
void cvd_request_expire(cvd_request *request);
/* Calls its `done`, or parks it if the caller has no room yet. Either way it may then be gone. */
void cvd_request_deliver(cvd_request *request, bool was_parked);

/* Creates a handle, and a thread that serves the scheduler until that is closed. */
cvd_status cvd_worker_start(cvd_worker **out, cvd_engine *engine, int index, cvd_error *err);
void cvd_worker_join(cvd_worker *worker); /* and frees it */
