/* scheduler.h: the requests that wait for workers, and the workers that wait for requests, for all
 * of an engine's models. Safe to use from any thread; one lock inside guards it all.
 *
 * Each model is a flow, with a queue for each shape. Flows share the devices by start-time fair
 * queueing: each is charged the device time of its batches, and the one that has been charged least
 * goes next. Within a flow, requests go by priority and then by age. */
#pragma once

#include "engine/engine.h"
#include "engine/policy.h"

#include <semaphore.h>

typedef struct cvd_scheduler cvd_scheduler;
typedef struct cvd_queue cvd_queue;

/* The owner sets the first group of fields in these structs, and zeroes the rest. */

typedef struct cvd_flow {
    int max_queue;
    int workers;          /* it runs on the first so many of each device */
    int64_t max_delay_ns; /* for which a request may wait for its batch to fill */
    cvd_block *staging;

    LIST_ENTRY(cvd_flow) link;
    LIST_HEAD(, cvd_queue) queues; /* those that have tickets */
    _Atomic int waiting_rows;      /* may be read without the lock */
    int uploading_rows, parked_count;
    size_t staged_bytes, spilled_bytes;
    int64_t charged_ns;
    bool flushing;
    cvd_pace paces[CVD_MAX_DEVICES];
} cvd_flow;

/* A request's place in a queue. */
typedef struct cvd_ticket {
    cvd_queue *queue;
    size_t bytes; /* of its rows; a multiple of CVD_ALIGNMENT */
    /* These four may be set as late as the submission. */
    size_t upload_bytes;
    uint64_t rank;                     /* the lower, the sooner; equals keep their order */
    int64_t submitted_ns, deadline_ns; /* the second may be CVD_NEVER */
    int rows;

    /* A ticket that is larger than any bucket runs in parts. These are the rows of its earlier
     * parts, and of the present one. */
    int rows_done, part_rows;
    bool uploading;
    bool bypasses_cache; /* too much staging is in use to stay cached, and only a GPU reads it */
    TAILQ_ENTRY(cvd_ticket) link;
    char *staged; /* its part of the staging, or NULL */
} cvd_ticket;

typedef TAILQ_HEAD(cvd_tickets, cvd_ticket) cvd_tickets;

struct cvd_queue {
    cvd_flow *flow;
    const cvd_buckets *buckets;

    LIST_ENTRY(cvd_queue) link;
    cvd_tickets waiting; /* by rank */
    int waiting_rows;
    int64_t recent_ns[CVD_MAX_BUCKETS]; /* the device time of each bucket's last batch, or 0 */
};

/* Work other than requests that needs one worker's handle. Its flow is charged for each step. */
typedef struct cvd_errand {
    cvd_flow *flow;
    bool (*step)(struct cvd_errand *errand, int worker); /* false once it has taken its last */

    STAILQ_ENTRY(cvd_errand) link;
    sem_t ended;
} cvd_errand;

/* A worker's turn: tickets of one queue, or else a step of an errand. */
typedef struct {
    cvd_tickets tickets;
    cvd_queue *queue;
    cvd_errand *errand;
    bool errand_goes_on; /* set by the worker */
    /* For the scheduler. */
    cvd_flow *flow;
    int bucket;
    int64_t booking_ns, estimate_ns, share_at_start_ns;
} cvd_batch;

/* Worker w runs on device w % device_count. `offloads` says that the devices are not the host. */
cvd_status cvd_scheduler_create(cvd_scheduler **out, int device_count, bool offloads,
                                cvd_error *err);
void cvd_scheduler_destroy(cvd_scheduler *scheduler); /* accepts NULL */
/* Sets the most bytes that admitted tickets may hold outside the staging. */
void cvd_scheduler_limit_spill(cvd_scheduler *scheduler, size_t bytes);

/* Gives the ticket a part of the staging, if its flow's share has room. Unfinished uploads have a
 * smaller share than rows that are `complete`. */
void cvd_scheduler_stage(cvd_scheduler *scheduler, cvd_ticket *ticket, bool complete);
/* For a ticket that was never admitted. */
void cvd_scheduler_abandon(cvd_scheduler *scheduler, cvd_ticket *ticket);
/* CVD_EBUSY if its flow has no room for it. */
cvd_status cvd_scheduler_admit(cvd_scheduler *scheduler, cvd_ticket *ticket, cvd_error *err);
/* From now on no ticket of the flow waits for its batch to fill. */
void cvd_scheduler_flush(cvd_scheduler *scheduler, cvd_flow *flow);

/* Every errand that is posted must be awaited. */
void cvd_scheduler_post(cvd_scheduler *scheduler, int worker, cvd_errand *errand);
void cvd_errand_await(cvd_errand *errand);

/* Waits for the worker's next turn; false once the scheduler is closed. *out stays in use until the
 * worker has passed it to finish, which frees the tickets' staging. */
bool cvd_scheduler_take(cvd_scheduler *scheduler, int worker, cvd_batch *out);
void cvd_scheduler_finish(cvd_scheduler *scheduler, int worker, cvd_batch *batch);

static inline bool cvd_ticket_has_further_parts(const cvd_ticket *ticket)
{
    return ticket->rows_done + ticket->part_rows < ticket->rows;
}

/* A ticket with further parts keeps its staging past finish. This queues the rest, or drops it. */
void cvd_scheduler_resume(cvd_scheduler *scheduler, cvd_ticket *ticket, bool goes_on);

/* A finished ticket whose result has nowhere to go yet is parked, which pauses its flow. */
void cvd_scheduler_park(cvd_scheduler *scheduler, cvd_ticket *ticket);
/* For a ticket from take_overdue, which is either released or parked once more. */
void cvd_scheduler_unpark(cvd_scheduler *scheduler, cvd_ticket *ticket, bool released);

/* Waits until tickets are past their deadline, or parked ones are due another try, and takes them.
 * False once the scheduler is closed. One thread calls it. */
bool cvd_scheduler_take_overdue(cvd_scheduler *scheduler, cvd_tickets *expired,
                                cvd_tickets *parked);

/* Once no tickets and no errands are left. */
void cvd_scheduler_close(cvd_scheduler *scheduler);
