/* scheduler_internal.h: what scheduler.c (tickets) and dispatch.c (workers) share. */
#pragma once

#include "engine/scheduler.h"

#include <pthread.h>

typedef struct cvd_worker_state {
    SLIST_ENTRY(cvd_worker_state) link;
    pthread_cond_t wake;
    bool asleep;            /* it is in the stack of idle workers */
    int device, rank;       /* the second counts the workers before it on its device */
    const cvd_batch *batch; /* NULL between turns */
    STAILQ_HEAD(, cvd_errand) errands;
    _Atomic int errand_count; /* changed under the lock */
} cvd_worker_state;

/* Batches that overlap split the time between them. So this clock runs as much slower as there are
 * batches, and a batch's device time is how far the clock moves while it runs. */
typedef struct {
    int batches;
    int64_t share_ns, updated_ns;
} cvd_device_clock;

struct cvd_scheduler {
    int device_count;
    bool offloads;
    _Atomic int waiting_rows; /* changed under the lock */

    pthread_mutex_t lock;        /* guards all below; no other is taken while it is held */
    LIST_HEAD(, cvd_flow) flows; /* those that have tickets */
    /* A flow saves up no credit while it is idle: it counts as charged at least the floor, which is
     * where the latest turn began. */
    int64_t floor_ns, most_charged_ns;
    size_t spilled_bytes, spill_limit_bytes;
    cvd_tickets parked;
    int64_t next_expiry_ns; /* no waiting ticket's deadline is earlier */
    int64_t next_retry_ns;  /* of the parked tickets */
    pthread_cond_t due_sooner, overdue_sooner;
    SLIST_HEAD(, cvd_worker_state) idle; /* a stack: the one used last has the warmest caches */
    bool one_called; /* a worker is waking up or spinning, and will see what has come by then */
    bool closed;
    int running;      /* turns, on all devices */
    int worker_count; /* that have asked for a turn */
    cvd_device_clock clocks[CVD_MAX_DEVICES];
    cvd_worker_state workers[]; /* CVD_MAX_WORKERS for each device */
};

static inline int cvd_ticket_rows_left(const cvd_ticket *ticket)
{
    return ticket->rows - ticket->rows_done;
}

/* The caller holds the lock. */
void cvd_scheduler_call_worker(cvd_scheduler *scheduler);
void cvd_scheduler_wake(cvd_scheduler *scheduler, cvd_worker_state *worker);
void cvd_scheduler_dequeue(cvd_scheduler *scheduler, cvd_ticket *ticket, cvd_tickets *to);
void cvd_scheduler_free_rows(cvd_scheduler *scheduler, cvd_ticket *ticket); /* once admitted */
