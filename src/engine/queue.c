#include "engine/queue.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/wait.h"
#include "engine/reserve.h"

#include <assert.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

/* An idle worker spins for this long before it sleeps. A client that sends one request after
 * another is back by then, and waking a thread would be much of its latency. */
enum { SPIN_NS = 500000 };

enum { CACHED_SLOT_BYTES = 2 << 20 }; /* about a core's L2 cache */

typedef struct worker_state {
    SLIST_ENTRY(worker_state) link;
    pthread_cond_t wake;
    bool called;
    cvd_pace *pace; /* its device's */
} worker_state;

struct cvd_queue {
    cvd_device *device;
    cvd_queue_options options;
    void *block;
    size_t block_bytes;
    bool offloads; /* the device is not the host, so a spinning worker slows no running one */
    atomic_int waiting_rows; /* changed under the lock */

    pthread_mutex_t lock; /* guards all below; no other is taken while it is held */
    /* Slots and idle workers are both stacks: the one used last has the warmest caches. */
    char **free_slots;
    int free_count;
    SLIST_HEAD(, worker_state) idle;
    worker_state *workers;
    bool one_called; /* a worker is waking up or spinning, and will see what has come by then */
    cvd_pace *paces; /* by device */
    pthread_cond_t due_sooner, expires_sooner;
    int64_t next_expiry_ns; /* no waiting ticket's deadline is earlier */
    cvd_tickets waiting;    /* by rank */
    int uploading_rows, admitted_rows;
    bool flushing, closed;
};

static cvd_status build(cvd_queue *queue, cvd_error *err)
{
    const cvd_queue_options *options = &queue->options;
    const int count = 2 * options->max_queue + options->workers * options->max_batch;
    queue->workers = calloc((size_t)options->workers, sizeof *queue->workers);
    for (int i = 0; queue->workers && i < options->workers; i++)
        pthread_cond_init(&queue->workers[i].wake, NULL);
    queue->paces = calloc((size_t)options->devices, sizeof *queue->paces);
    queue->free_slots = calloc((size_t)count, sizeof(char *));
    int64_t bytes;
    if (!queue->workers || !queue->paces || !queue->free_slots ||
        !cvd_checked_mul(count, (int64_t)options->slot_bytes, &bytes))
        return cvd_fail(err, CVD_ENOMEM, "no memory for %d rows of requests; lower --max-queue",
                        count);
    for (int i = 0; i < options->workers; i++)
        queue->workers[i].pace = &queue->paces[i % options->devices];

    queue->block_bytes = (size_t)bytes;
    CVD_TRY(cvd_reserve(queue->device, CVD_MEMORY_PINNED, (size_t)bytes, "the requests' inputs",
                        "--max-queue, --max-batch or --workers", &queue->block, err));
    for (int i = count - 1; i >= 0; i--)
        queue->free_slots[queue->free_count++] =
            (char *)queue->block + (size_t)i * options->slot_bytes;
    return CVD_OK;
}

cvd_status cvd_queue_create(cvd_queue **out, cvd_device *device, const cvd_queue_options *options,
                            cvd_error *err)
{
    cvd_queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return cvd_fail(err, CVD_ENOMEM, "create the queue: out of host memory");
    queue->device = device;
    queue->options = *options;
    queue->offloads = device->backend->stages_rows;
    queue->next_expiry_ns = CVD_NEVER;
    pthread_mutex_init(&queue->lock, NULL);
    cvd_cond_init(&queue->due_sooner);
    cvd_cond_init(&queue->expires_sooner);
    TAILQ_INIT(&queue->waiting);
    const cvd_status status = build(queue, err);
    if (status == CVD_OK)
        *out = queue;
    else
        cvd_queue_destroy(queue);
    return status;
}

void cvd_queue_destroy(cvd_queue *queue)
{
    if (!queue)
        return;
    for (int i = 0; queue->workers && i < queue->options.workers; i++)
        pthread_cond_destroy(&queue->workers[i].wake);
    pthread_cond_destroy(&queue->due_sooner);
    pthread_cond_destroy(&queue->expires_sooner);
    pthread_mutex_destroy(&queue->lock);
    cvd_device_free(queue->device, CVD_MEMORY_PINNED, queue->block);
    free(queue->workers);
    free(queue->paces);
    free(queue->free_slots);
    free(queue);
}

static void take_slots(cvd_queue *queue, cvd_ticket *ticket)
{
    assert(queue->free_count >= ticket->rows);
    for (int r = 0; r < ticket->rows; r++)
        ticket->slots[r] = queue->free_slots[--queue->free_count];
    ticket->holds_slots = true;
    const size_t free_bytes = (size_t)queue->free_count * queue->options.slot_bytes;
    ticket->bypasses_cache = queue->offloads && queue->block_bytes - free_bytes > CACHED_SLOT_BYTES;
}

/* Backwards, so that slots which were neighbours are handed out as neighbours again. */
static void return_slots(cvd_queue *queue, cvd_ticket *ticket)
{
    for (int r = ticket->rows - 1; r >= 0; r--)
        queue->free_slots[queue->free_count++] = ticket->slots[r];
    ticket->holds_slots = false;
}

void cvd_queue_begin_upload(cvd_queue *queue, cvd_ticket *ticket)
{
    pthread_mutex_lock(&queue->lock);
    if (queue->uploading_rows + ticket->rows <= queue->options.max_queue) {
        queue->uploading_rows += ticket->rows;
        take_slots(queue, ticket);
    }
    pthread_mutex_unlock(&queue->lock);
}

void cvd_queue_abandon_upload(cvd_queue *queue, cvd_ticket *ticket)
{
    if (!ticket->holds_slots)
        return;
    pthread_mutex_lock(&queue->lock);
    queue->uploading_rows -= ticket->rows;
    return_slots(queue, ticket);
    pthread_mutex_unlock(&queue->lock);
}

bool cvd_queue_admit(cvd_queue *queue, cvd_ticket *ticket)
{
    pthread_mutex_lock(&queue->lock);
    const bool fits = queue->admitted_rows + ticket->rows <= queue->options.max_queue;
    if (fits) {
        queue->admitted_rows += ticket->rows;
        if (ticket->holds_slots)
            queue->uploading_rows -= ticket->rows;
        else
            take_slots(queue, ticket);
    }
    pthread_mutex_unlock(&queue->lock);
    return fits;
}

/* Calls one worker at a time, on the least busy device; that one calls the next if it leaves work
 * behind. */
static void call_worker_if_needed(cvd_queue *queue)
{
    worker_state *chosen = SLIST_FIRST(&queue->idle);
    if (!chosen || queue->one_called || (TAILQ_EMPTY(&queue->waiting) && !queue->closed))
        return;
    for (worker_state *other = chosen; other; other = SLIST_NEXT(other, link))
        if (other->pace->batches < chosen->pace->batches)
            chosen = other;
    SLIST_REMOVE(&queue->idle, chosen, worker_state, link);
    chosen->called = queue->one_called = true;
    pthread_cond_signal(&chosen->wake);
}

void cvd_queue_push(cvd_queue *queue, cvd_ticket *ticket)
{
    pthread_mutex_lock(&queue->lock);
    cvd_ticket *before = TAILQ_LAST(&queue->waiting, cvd_tickets);
    while (before && before->rank > ticket->rank)
        before = TAILQ_PREV(before, cvd_tickets, link);
    if (before)
        TAILQ_INSERT_AFTER(&queue->waiting, before, ticket, link);
    else
        TAILQ_INSERT_HEAD(&queue->waiting, ticket, link);
    queue->waiting_rows += ticket->rows;
    if (ticket->deadline_ns < queue->next_expiry_ns) {
        queue->next_expiry_ns = ticket->deadline_ns;
        pthread_cond_signal(&queue->expires_sooner);
    }
    if (queue->options.max_delay_ns > 0 && queue->waiting_rows >= queue->options.max_batch)
        pthread_cond_broadcast(&queue->due_sooner);
    call_worker_if_needed(queue);
    pthread_mutex_unlock(&queue->lock);
}

static void move_out(cvd_queue *queue, cvd_ticket *ticket, cvd_tickets *to)
{
    TAILQ_REMOVE(&queue->waiting, ticket, link);
    TAILQ_INSERT_TAIL(to, ticket, link);
    queue->waiting_rows -= ticket->rows;
    queue->admitted_rows -= ticket->rows;
}

static void spin_for_work(cvd_queue *queue)
{
    queue->one_called = true;
    pthread_mutex_unlock(&queue->lock);
    const int64_t end_ns = cvd_now_ns() + SPIN_NS;
    while (queue->waiting_rows == 0 && cvd_now_ns() < end_ns)
        sched_yield();
    /* The pusher still has the lock, and sleeping on it would undo the gain. */
    while (pthread_mutex_trylock(&queue->lock) != 0)
        sched_yield();
    queue->one_called = false;
}

static void sleep_until_called(cvd_queue *queue, worker_state *worker)
{
    SLIST_INSERT_HEAD(&queue->idle, worker, link);
    while (!worker->called)
        pthread_cond_wait(&worker->wake, &queue->lock);
    worker->called = queue->one_called = false;
}

/* When the wait for a full batch ends. */
static int64_t batch_due_ns(const cvd_queue *queue)
{
    if (queue->options.max_delay_ns == 0 || queue->flushing ||
        queue->waiting_rows >= queue->options.max_batch)
        return 0;
    int64_t oldest_ns = CVD_NEVER;
    for (const cvd_ticket *ticket = TAILQ_FIRST(&queue->waiting); ticket;
         ticket = TAILQ_NEXT(ticket, link))
        oldest_ns = cvd_min(oldest_ns, ticket->submitted_ns);
    return oldest_ns + queue->options.max_delay_ns;
}

static bool wait_until_due(cvd_queue *queue, worker_state *worker)
{
    if (queue->offloads && TAILQ_EMPTY(&queue->waiting) && !queue->one_called && !queue->closed)
        spin_for_work(queue);
    for (;;) {
        while (TAILQ_EMPTY(&queue->waiting) && !queue->closed)
            sleep_until_called(queue, worker);
        if (queue->closed)
            return !TAILQ_EMPTY(&queue->waiting);
        const int64_t due_ns =
            cvd_max(batch_due_ns(queue), queue->offloads ? worker->pace->next_start_ns : 0);
        if (due_ns <= cvd_now_ns())
            return true;
        call_worker_if_needed(queue); /* another device may be free sooner */
        cvd_cond_wait_until(&queue->due_sooner, &queue->lock, due_ns);
    }
}

/* A ticket that is passed over leads the next batch, so none starves within its rank. */
static void gather(cvd_queue *queue, cvd_pace *pace, cvd_batch *batch)
{
    const cvd_buckets *buckets = queue->options.buckets;
    cvd_ticket *next = TAILQ_FIRST(&queue->waiting);
    const int limit = cvd_batch_limit(buckets, queue->waiting_rows, next->rows);
    int rows = 0;
    size_t upload_bytes = 0;
    TAILQ_INIT(&batch->tickets);
    while (next && rows < limit) {
        cvd_ticket *ticket = next;
        next = TAILQ_NEXT(ticket, link);
        if (rows + ticket->rows <= limit) {
            rows += ticket->rows;
            upload_bytes += ticket->upload_bytes;
            move_out(queue, ticket, &batch->tickets);
        }
    }
    batch->booking_ns = cvd_pace_start(pace, buckets, rows, upload_bytes, cvd_now_ns());
}

bool cvd_queue_take(cvd_queue *queue, int worker, cvd_batch *out)
{
    pthread_mutex_lock(&queue->lock);
    const bool found = wait_until_due(queue, &queue->workers[worker]);
    if (found)
        gather(queue, queue->workers[worker].pace, out);
    call_worker_if_needed(queue);
    pthread_mutex_unlock(&queue->lock);
    return found;
}

void cvd_queue_finish(cvd_queue *queue, int worker, cvd_batch *batch)
{
    pthread_mutex_lock(&queue->lock);
    for (cvd_ticket *ticket = TAILQ_LAST(&batch->tickets, cvd_tickets); ticket;
         ticket = TAILQ_PREV(ticket, cvd_tickets, link))
        return_slots(queue, ticket);
    cvd_pace_finish(queue->workers[worker].pace, batch->booking_ns, cvd_now_ns());
    pthread_cond_broadcast(&queue->due_sooner);
    pthread_mutex_unlock(&queue->lock);
}

static void remove_expired(cvd_queue *queue, cvd_tickets *expired)
{
    const int64_t now_ns = cvd_now_ns();
    queue->next_expiry_ns = CVD_NEVER;
    for (cvd_ticket *next = TAILQ_FIRST(&queue->waiting); next;) {
        cvd_ticket *ticket = next;
        next = TAILQ_NEXT(ticket, link);
        if (ticket->deadline_ns <= now_ns) {
            move_out(queue, ticket, expired);
            return_slots(queue, ticket);
        } else {
            queue->next_expiry_ns = cvd_min(queue->next_expiry_ns, ticket->deadline_ns);
        }
    }
}

bool cvd_queue_take_expired(cvd_queue *queue, cvd_tickets *out)
{
    TAILQ_INIT(out);
    pthread_mutex_lock(&queue->lock);
    while (TAILQ_EMPTY(out) && !queue->closed)
        if (!cvd_cond_wait_until(&queue->expires_sooner, &queue->lock, queue->next_expiry_ns))
            remove_expired(queue, out);
    pthread_mutex_unlock(&queue->lock);
    return !TAILQ_EMPTY(out);
}

size_t cvd_queue_pinned_bytes(const cvd_queue *queue)
{
    return queue->block_bytes;
}

int cvd_queue_waiting_rows(cvd_queue *queue)
{
    return queue->waiting_rows;
}

void cvd_queue_flush(cvd_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->flushing = true;
    pthread_cond_broadcast(&queue->due_sooner);
    pthread_mutex_unlock(&queue->lock);
}

void cvd_queue_close(cvd_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->closed = true;
    pthread_cond_broadcast(&queue->due_sooner);
    pthread_cond_signal(&queue->expires_sooner);
    call_worker_if_needed(queue);
    pthread_mutex_unlock(&queue->lock);
}
