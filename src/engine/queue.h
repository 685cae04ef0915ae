/* queue.h: the pinned slots, the requests waiting in them, and the workers waiting for requests.
 * Safe to use from any thread; one lock inside guards it all.
 *
 * A slot holds one row. There are enough for max_queue rows being uploaded, max_queue rows
 * waiting, and a full batch on every worker, so a row within its own limit always finds one. */
#pragma once

#include "engine/policy.h"

#include <sys/queue.h>

typedef struct cvd_queue cvd_queue;

/* A request's place in the queue. */
typedef struct cvd_ticket {
    TAILQ_ENTRY(cvd_ticket) link;
    int rows;
    char **slots; /* room for one per row */
    bool holds_slots;
    bool bypasses_cache; /* too many slots are in use to stay cached, and only a GPU reads them */
    /* Set before it is pushed. */
    size_t upload_bytes;
    uint64_t rank;                     /* the lower, the sooner; equals keep their order */
    int64_t submitted_ns, deadline_ns; /* the second may be CVD_NEVER */
} cvd_ticket;

typedef TAILQ_HEAD(cvd_tickets, cvd_ticket) cvd_tickets;

typedef struct {
    int max_batch, max_queue;
    int workers, devices; /* worker w of all `workers` runs on device w % devices */
    size_t slot_bytes;
    int64_t max_delay_ns;       /* for which a request may wait for its batch to fill */
    const cvd_buckets *buckets; /* read from the first take on */
} cvd_queue_options;

cvd_status cvd_queue_create(cvd_queue **out, cvd_device *device, const cvd_queue_options *options,
                            cvd_error *err);
void cvd_queue_destroy(cvd_queue *queue); /* accepts NULL */

/* Gives the ticket slots unless max_queue rows are being uploaded already. */
void cvd_queue_begin_upload(cvd_queue *queue, cvd_ticket *ticket);
/* For a ticket that was never admitted. */
void cvd_queue_abandon_upload(cvd_queue *queue, cvd_ticket *ticket);

/* Keeps room in the queue for the ticket and sees that it has slots; false if the queue is full.
 * The caller may then fill the slots at leisure, and must push the ticket. */
bool cvd_queue_admit(cvd_queue *queue, cvd_ticket *ticket);
void cvd_queue_push(cvd_queue *queue, cvd_ticket *ticket);

typedef struct {
    cvd_tickets tickets;
    int64_t booking_ns;
} cvd_batch;

/* Waits until a batch is due (see policy.h), and takes the first ticket and the later ones that
 * fit. False once the queue is closed and empty. Each worker passes its own index. */
bool cvd_queue_take(cvd_queue *queue, int worker, cvd_batch *out);
/* Frees the batch's slots. A worker calls it before it takes again. */
void cvd_queue_finish(cvd_queue *queue, int worker, cvd_batch *batch);

/* Waits until some tickets are past their deadline, and takes them, without their slots. False once
 * the queue is closed. One thread calls it. */
bool cvd_queue_take_expired(cvd_queue *queue, cvd_tickets *out);

size_t cvd_queue_pinned_bytes(const cvd_queue *queue);
int cvd_queue_waiting_rows(cvd_queue *queue);

/* From now on no ticket waits for its batch to fill. */
void cvd_queue_flush(cvd_queue *queue);
void cvd_queue_close(cvd_queue *queue);
