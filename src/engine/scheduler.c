/* The tickets' side of the scheduler: staging, admission, deadlines and parking. */
#include "engine/scheduler_internal.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/wait.h"

#include <stdlib.h>

enum { CACHED_BYTES = 2 << 20 }; /* about a core's L2 cache */
enum { RETRY_NS = 10000000 };

/* A flow may hold this many times as much staging as it leaves free. So a lone model can use most
 * of it, and however many are busy, some is left for one that is not. */
enum { SHARE_OF_FREE = 3 };

cvd_status cvd_scheduler_create(cvd_scheduler **out, int device_count, bool offloads,
                                cvd_error *err)
{
    const int most_workers = device_count * CVD_MAX_WORKERS;
    cvd_scheduler *scheduler =
        calloc(1, sizeof *scheduler + (size_t)most_workers * sizeof(cvd_worker_state));
    if (!scheduler)
        return cvd_fail(err, CVD_ENOMEM, "create the scheduler: out of host memory");
    scheduler->device_count = device_count;
    scheduler->offloads = offloads;
    scheduler->next_expiry_ns = scheduler->next_retry_ns = CVD_NEVER;
    pthread_mutex_init(&scheduler->lock, NULL);
    cvd_cond_init(&scheduler->due_sooner);
    cvd_cond_init(&scheduler->overdue_sooner);
    TAILQ_INIT(&scheduler->parked);
    for (int i = 0; i < most_workers; i++) {
        cvd_worker_state *worker = &scheduler->workers[i];
        worker->device = i % device_count;
        worker->rank = i / device_count;
        pthread_cond_init(&worker->wake, NULL);
        STAILQ_INIT(&worker->errands);
    }
    *out = scheduler;
    return CVD_OK;
}

void cvd_scheduler_destroy(cvd_scheduler *scheduler)
{
    if (!scheduler)
        return;
    for (int i = 0; i < scheduler->device_count * CVD_MAX_WORKERS; i++)
        pthread_cond_destroy(&scheduler->workers[i].wake);
    pthread_cond_destroy(&scheduler->due_sooner);
    pthread_cond_destroy(&scheduler->overdue_sooner);
    pthread_mutex_destroy(&scheduler->lock);
    free(scheduler);
}

void cvd_scheduler_limit_spill(cvd_scheduler *scheduler, size_t bytes)
{
    pthread_mutex_lock(&scheduler->lock);
    scheduler->spill_limit_bytes = bytes;
    pthread_mutex_unlock(&scheduler->lock);
}

static bool is_within_share(const cvd_ticket *ticket, bool complete)
{
    const cvd_flow *flow = ticket->queue->flow;
    const cvd_block *staging = flow->staging;
    const size_t free_bytes = staging->extents.free_bytes;
    if (!complete && (flow->uploading_rows + ticket->rows > flow->max_queue ||
                      (staging->uploading_bytes > 0 &&
                       staging->uploading_bytes + ticket->bytes > staging->bytes / 2)))
        return false;
    return ticket->bytes <= free_bytes &&
           (flow->staged_bytes == 0 ||
            flow->staged_bytes + ticket->bytes <= SHARE_OF_FREE * (free_bytes - ticket->bytes));
}

void cvd_scheduler_stage(cvd_scheduler *scheduler, cvd_ticket *ticket, bool complete)
{
    cvd_flow *flow = ticket->queue->flow;
    cvd_block *staging = flow->staging;
    cvd_extent extent;
    pthread_mutex_lock(&scheduler->lock);
    if (is_within_share(ticket, complete) &&
        cvd_extents_take(&staging->extents, ticket->bytes, &extent)) {
        ticket->staged = (char *)staging->memory + extent.offset;
        ticket->bypasses_cache =
            scheduler->offloads && staging->bytes - staging->extents.free_bytes > CACHED_BYTES;
        ticket->uploading = true;
        flow->staged_bytes += ticket->bytes;
        flow->uploading_rows += ticket->rows;
        staging->uploading_bytes += ticket->bytes;
    }
    pthread_mutex_unlock(&scheduler->lock);
}

static void end_upload(cvd_ticket *ticket)
{
    cvd_flow *flow = ticket->queue->flow;
    flow->uploading_rows -= ticket->rows;
    flow->staging->uploading_bytes -= ticket->bytes;
    ticket->uploading = false;
}

void cvd_scheduler_free_rows(cvd_scheduler *scheduler, cvd_ticket *ticket)
{
    cvd_flow *flow = ticket->queue->flow;
    if (ticket->staged) {
        const size_t offset = (size_t)(ticket->staged - (char *)flow->staging->memory);
        cvd_extents_give_back(&flow->staging->extents, (cvd_extent){offset, ticket->bytes});
        flow->staged_bytes -= ticket->bytes;
        ticket->staged = NULL;
    } else {
        flow->spilled_bytes -= ticket->bytes;
        scheduler->spilled_bytes -= ticket->bytes;
    }
}

void cvd_scheduler_abandon(cvd_scheduler *scheduler, cvd_ticket *ticket)
{
    if (!ticket->uploading)
        return;
    pthread_mutex_lock(&scheduler->lock);
    end_upload(ticket);
    cvd_scheduler_free_rows(scheduler, ticket);
    pthread_mutex_unlock(&scheduler->lock);
}

/* A flow may spill as much as it leaves for the others, and always one request. */
static cvd_status check_room(const cvd_scheduler *scheduler, const cvd_ticket *ticket,
                             cvd_error *err)
{
    const cvd_flow *flow = ticket->queue->flow;
    if (flow->waiting_rows + ticket->rows > flow->max_queue)
        return cvd_fail(err, CVD_EBUSY, "the queue of %d rows has no room for %d more",
                        flow->max_queue, ticket->rows);
    if (!ticket->staged && flow->spilled_bytes > 0 &&
        flow->spilled_bytes + scheduler->spilled_bytes + 2 * ticket->bytes >
            scheduler->spill_limit_bytes)
        return cvd_fail(err, CVD_EBUSY,
                        "the queue holds %.1f MiB of inputs, which is the model's share of the "
                        "host's memory",
                        (double)(flow->staged_bytes + flow->spilled_bytes) / (1 << 20));
    return CVD_OK;
}

/* The rest of a ticket that has begun is older than any that waits. */
static bool goes_ahead_of(const cvd_ticket *ticket, const cvd_ticket *other)
{
    return ticket->rank < other->rank || (ticket->rank == other->rank && ticket->rows_done > 0);
}

static void enqueue(cvd_scheduler *scheduler, cvd_ticket *ticket)
{
    cvd_queue *queue = ticket->queue;
    cvd_flow *flow = queue->flow;
    const bool is_first = queue->waiting_rows == 0;
    if (LIST_EMPTY(&flow->queues))
        LIST_INSERT_HEAD(&scheduler->flows, flow, link);
    if (is_first) {
        TAILQ_INIT(&queue->waiting);
        LIST_INSERT_HEAD(&flow->queues, queue, link);
    }
    cvd_ticket *before = TAILQ_LAST(&queue->waiting, cvd_tickets);
    while (before && goes_ahead_of(ticket, before))
        before = TAILQ_PREV(before, cvd_tickets, link);
    if (before)
        TAILQ_INSERT_AFTER(&queue->waiting, before, ticket, link);
    else
        TAILQ_INSERT_HEAD(&queue->waiting, ticket, link);
    queue->waiting_rows += cvd_ticket_rows_left(ticket);
    flow->waiting_rows += cvd_ticket_rows_left(ticket);
    scheduler->waiting_rows += cvd_ticket_rows_left(ticket);

    if (ticket->deadline_ns < scheduler->next_expiry_ns) {
        scheduler->next_expiry_ns = ticket->deadline_ns;
        pthread_cond_signal(&scheduler->overdue_sooner);
    }
    const bool is_full = queue->waiting_rows >= cvd_largest_bucket(queue->buckets) ||
                         flow->waiting_rows >= flow->max_queue;
    if (is_first || (flow->max_delay_ns > 0 && is_full))
        pthread_cond_broadcast(&scheduler->due_sooner);
    cvd_scheduler_call_worker(scheduler);
}

cvd_status cvd_scheduler_admit(cvd_scheduler *scheduler, cvd_ticket *ticket, cvd_error *err)
{
    pthread_mutex_lock(&scheduler->lock);
    const cvd_status status = check_room(scheduler, ticket, err);
    if (status == CVD_OK) {
        if (ticket->staged) {
            end_upload(ticket);
        } else {
            ticket->queue->flow->spilled_bytes += ticket->bytes;
            scheduler->spilled_bytes += ticket->bytes;
        }
        enqueue(scheduler, ticket);
    }
    pthread_mutex_unlock(&scheduler->lock);
    return status;
}

void cvd_scheduler_resume(cvd_scheduler *scheduler, cvd_ticket *ticket, bool goes_on)
{
    pthread_mutex_lock(&scheduler->lock);
    if (goes_on) {
        ticket->rows_done += ticket->part_rows;
        ticket->deadline_ns = CVD_NEVER;
        enqueue(scheduler, ticket);
    } else {
        cvd_scheduler_free_rows(scheduler, ticket);
    }
    pthread_mutex_unlock(&scheduler->lock);
}

void cvd_scheduler_dequeue(cvd_scheduler *scheduler, cvd_ticket *ticket, cvd_tickets *to)
{
    cvd_queue *queue = ticket->queue;
    TAILQ_REMOVE(&queue->waiting, ticket, link);
    TAILQ_INSERT_TAIL(to, ticket, link);
    queue->waiting_rows -= cvd_ticket_rows_left(ticket);
    queue->flow->waiting_rows -= cvd_ticket_rows_left(ticket);
    scheduler->waiting_rows -= cvd_ticket_rows_left(ticket);
    if (queue->waiting_rows == 0)
        LIST_REMOVE(queue, link);
    if (LIST_EMPTY(&queue->flow->queues))
        LIST_REMOVE(queue->flow, link);
}

void cvd_scheduler_flush(cvd_scheduler *scheduler, cvd_flow *flow)
{
    pthread_mutex_lock(&scheduler->lock);
    flow->flushing = true;
    pthread_cond_broadcast(&scheduler->due_sooner);
    pthread_mutex_unlock(&scheduler->lock);
}

static void add_parked(cvd_scheduler *scheduler, cvd_ticket *ticket)
{
    if (TAILQ_EMPTY(&scheduler->parked)) {
        scheduler->next_retry_ns = cvd_now_ns() + RETRY_NS;
        pthread_cond_signal(&scheduler->overdue_sooner);
    }
    TAILQ_INSERT_TAIL(&scheduler->parked, ticket, link);
}

void cvd_scheduler_park(cvd_scheduler *scheduler, cvd_ticket *ticket)
{
    pthread_mutex_lock(&scheduler->lock);
    ticket->queue->flow->parked_count++;
    add_parked(scheduler, ticket);
    pthread_mutex_unlock(&scheduler->lock);
}

void cvd_scheduler_unpark(cvd_scheduler *scheduler, cvd_ticket *ticket, bool released)
{
    pthread_mutex_lock(&scheduler->lock);
    if (!released)
        add_parked(scheduler, ticket);
    else if (--ticket->queue->flow->parked_count == 0)
        pthread_cond_broadcast(&scheduler->due_sooner);
    pthread_mutex_unlock(&scheduler->lock);
}

static void expire_in(cvd_scheduler *scheduler, cvd_queue *queue, int64_t now_ns,
                      cvd_tickets *expired)
{
    for (cvd_ticket *ticket = TAILQ_FIRST(&queue->waiting), *next; ticket; ticket = next) {
        next = TAILQ_NEXT(ticket, link);
        if (ticket->deadline_ns <= now_ns) {
            cvd_scheduler_dequeue(scheduler, ticket, expired);
            cvd_scheduler_free_rows(scheduler, ticket);
        } else {
            scheduler->next_expiry_ns = cvd_min(scheduler->next_expiry_ns, ticket->deadline_ns);
        }
    }
}

static void remove_expired(cvd_scheduler *scheduler, int64_t now_ns, cvd_tickets *expired)
{
    scheduler->next_expiry_ns = CVD_NEVER;
    for (cvd_flow *flow = LIST_FIRST(&scheduler->flows), *next_flow; flow; flow = next_flow) {
        next_flow = LIST_NEXT(flow, link);
        for (cvd_queue *queue = LIST_FIRST(&flow->queues), *next; queue; queue = next) {
            next = LIST_NEXT(queue, link);
            expire_in(scheduler, queue, now_ns, expired);
        }
    }
}

bool cvd_scheduler_take_overdue(cvd_scheduler *scheduler, cvd_tickets *expired, cvd_tickets *parked)
{
    TAILQ_INIT(expired);
    TAILQ_INIT(parked);
    pthread_mutex_lock(&scheduler->lock);
    while (TAILQ_EMPTY(expired) && TAILQ_EMPTY(parked) && !scheduler->closed) {
        cvd_cond_wait_until(&scheduler->overdue_sooner, &scheduler->lock,
                            cvd_min(scheduler->next_expiry_ns, scheduler->next_retry_ns));
        const int64_t now_ns = cvd_now_ns();
        if (scheduler->next_expiry_ns <= now_ns)
            remove_expired(scheduler, now_ns, expired);
        if (scheduler->next_retry_ns <= now_ns) {
            TAILQ_CONCAT(parked, &scheduler->parked, link);
            scheduler->next_retry_ns = CVD_NEVER;
        }
    }
    pthread_mutex_unlock(&scheduler->lock);
    return !TAILQ_EMPTY(expired) || !TAILQ_EMPTY(parked);
}

void cvd_scheduler_close(cvd_scheduler *scheduler)
{
    pthread_mutex_lock(&scheduler->lock);
    scheduler->closed = true;
    pthread_cond_broadcast(&scheduler->due_sooner);
    pthread_cond_signal(&scheduler->overdue_sooner);
    while (!SLIST_EMPTY(&scheduler->idle))
        cvd_scheduler_wake(scheduler, SLIST_FIRST(&scheduler->idle));
    pthread_mutex_unlock(&scheduler->lock);
}
