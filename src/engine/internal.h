/* internal.h: the structs behind instance.h and request.h, for the engine's own files. */
#pragma once

#include "engine/handle.h"
#include "engine/queue.h"
#include "engine/request.h"

#include <pthread.h>
#include <semaphore.h>

/* What the watchdog last saw of a worker, which is stalled while the first two stay the same. */
typedef struct {
    int64_t busy_since_ns;
    uint64_t progress;
    int64_t seen_ns, limit_ns; /* when that was first seen, and how long it may last */
} cvd_stall;

typedef struct {
    cvd_instance *instance;
    int index;
    pthread_t thread;
    sem_t prepared, may_go_on;
    bool released;
    cvd_error preparation; /* its status is CVD_OK if the handle is ready */
    cvd_handle *handle;
    _Atomic int64_t busy_since_ns; /* when its present batch started; 0 if it has none */
    cvd_stall stall;               /* only the watchdog's thread uses it */
    cvd_staged_row rows[];         /* max_batch of them */
} cvd_worker;

struct cvd_instance {
    cvd_instance_info info;
    /* The first shape's instance owns the others and the model, and counts references for all. */
    cvd_instance *first, *next_shape;
    atomic_int references;
    cvd_model *model;
    cvd_plan plans[CVD_MAX_BUCKETS];
    cvd_buckets buckets; /* the first worker measures the costs */
    cvd_device *devices[CVD_MAX_DEVICES];
    cvd_network networks[CVD_MAX_DEVICES]; /* by device */
    cvd_queue *queue;
    cvd_worker *workers[CVD_MAX_DEVICES * CVD_MAX_WORKERS];
    int worker_count;
    pthread_t expiry_thread; /* fails requests that time out while every worker is busy */
    bool has_expiry_thread;
    pthread_mutex_t lock; /* guards the two below; nothing else is locked under it */
    cvd_bucket_use use[CVD_MAX_BUCKETS];
    cvd_error fault; /* its status is CVD_OK until a device is found broken */
};

struct cvd_request {
    cvd_ticket ticket; /* first, so that a ticket's address is its request's */
    cvd_instance *instance;
    char *spill; /* stands in for the slots, back to back, while the ticket holds none */
    cvd_input_form forms[CVD_MAX_PORTS];
    size_t written_bytes[CVD_MAX_PORTS]; /* by input */
    void *output_memory[CVD_MAX_PORTS];  /* NULL for an output that is hidden or skipped */
    cvd_submission submission;
    cvd_result result;
    cvd_error error;
    cvd_output outputs[]; /* by output */
};

/* Copies its rows, from first_row on, out of the handle's last run. CVD_EINVAL if they fail one of
 * the model's checks, or have counts that do not fit. */
cvd_status cvd_request_take_outputs(cvd_request *request, const cvd_handle *handle, int first_row,
                                    cvd_error *err);

/* These set the result. The caller then calls the request's done. */
void cvd_request_fail(cvd_request *request, const cvd_error *err);
void cvd_request_expire(cvd_request *request);

/* A worker's life: start, await, release, and once the queue is closed, join. */

/* Starts a thread that creates a handle and warms it up. */
cvd_status cvd_worker_start(cvd_worker **out, cvd_instance *instance, int index, cvd_error *err);
/* Waits for that handle. */
cvd_status cvd_worker_await(cvd_worker *worker, cvd_error *err);
/* Lets it serve the instance's queue. */
void cvd_worker_release(cvd_worker *worker);
/* Waits for the thread and frees the worker. Accepts NULL, and one that was never released. */
void cvd_worker_join(cvd_worker *worker);
