/* The workers' side of the scheduler: whose turn it is, when it starts, and what it is charged. */
#include "engine/scheduler_internal.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/wait.h"

#include <errno.h>
#include <sched.h>
#include <unistd.h>

/* An idle worker spins for this long before it sleeps. A client that sends one request after
 * another is back by then, and waking a thread would be much of its latency. */
enum { SPIN_NS = 500000 };

/* How many of each device's workers could run something that waits. */
static int workers_wanted(const cvd_scheduler *scheduler)
{
    int count = 0;
    for (const cvd_flow *flow = LIST_FIRST(&scheduler->flows); flow; flow = LIST_NEXT(flow, link))
        count = (int)cvd_max(count, flow->workers);
    return count;
}

void cvd_scheduler_wake(cvd_scheduler *scheduler, cvd_worker_state *worker)
{
    SLIST_REMOVE(&scheduler->idle, worker, cvd_worker_state, link);
    worker->asleep = false;
    pthread_cond_signal(&worker->wake);
}

/* Calls one worker at a time, on the least busy device; that one calls the next if it leaves work
 * behind. */
void cvd_scheduler_call_worker(cvd_scheduler *scheduler)
{
    if (scheduler->one_called || SLIST_EMPTY(&scheduler->idle))
        return;
    const int wanted = workers_wanted(scheduler);
    const cvd_device_clock *clocks = scheduler->clocks;
    cvd_worker_state *chosen = NULL;
    for (cvd_worker_state *at = SLIST_FIRST(&scheduler->idle); at; at = SLIST_NEXT(at, link))
        if (at->rank < wanted &&
            (!chosen || clocks[at->device].batches < clocks[chosen->device].batches))
            chosen = at;
    if (chosen) {
        scheduler->one_called = true;
        cvd_scheduler_wake(scheduler, chosen);
    }
}

void cvd_scheduler_post(cvd_scheduler *scheduler, int worker, cvd_errand *errand)
{
    cvd_worker_state *state = &scheduler->workers[worker];
    sem_init(&errand->ended, 0, 0);
    pthread_mutex_lock(&scheduler->lock);
    STAILQ_INSERT_TAIL(&state->errands, errand, link);
    state->errand_count++;
    if (state->asleep)
        cvd_scheduler_wake(scheduler, state);
    pthread_cond_broadcast(&scheduler->due_sooner);
    pthread_mutex_unlock(&scheduler->lock);
}

void cvd_errand_await(cvd_errand *errand)
{
    TEMP_FAILURE_RETRY(sem_wait(&errand->ended));
    sem_destroy(&errand->ended);
}

static void spin_for_work(cvd_scheduler *scheduler, const cvd_worker_state *worker)
{
    scheduler->one_called = true;
    pthread_mutex_unlock(&scheduler->lock);
    const int64_t end_ns = cvd_now_ns() + SPIN_NS;
    while (scheduler->waiting_rows == 0 && worker->errand_count == 0 && cvd_now_ns() < end_ns)
        sched_yield();
    /* The pusher still has the lock, and sleeping on it would undo the gain. */
    while (pthread_mutex_trylock(&scheduler->lock) != 0)
        sched_yield();
    scheduler->one_called = false;
}

static void sleep_until_called(cvd_scheduler *scheduler, cvd_worker_state *worker)
{
    SLIST_INSERT_HEAD(&scheduler->idle, worker, link);
    for (worker->asleep = true; worker->asleep;)
        pthread_cond_wait(&worker->wake, &scheduler->lock);
    scheduler->one_called = false;
}

static int64_t charge_of(const cvd_scheduler *scheduler, const cvd_flow *flow)
{
    return cvd_max(flow->charged_ns, scheduler->floor_ns);
}

static int64_t estimate_ns(const cvd_queue *queue, int rows)
{
    const cvd_buckets *buckets = queue->buckets;
    const int bucket = cvd_bucket_for(buckets, (int)cvd_min(rows, cvd_largest_bucket(buckets)));
    return queue->recent_ns[bucket] ? queue->recent_ns[bucket] : buckets->cost_ns[bucket];
}

/* Overlapping batches take turns layer by layer, so a short one would crawl beside one long batch
 * after another. A long one therefore waits for it, unless its model has had more than its share.
 */
static bool gives_way(const cvd_scheduler *scheduler, int device, const cvd_queue *queue)
{
    for (int i = device; i < scheduler->worker_count; i += scheduler->device_count) {
        const cvd_batch *other = scheduler->workers[i].batch;
        if (other && other->queue && other->flow != queue->flow &&
            other->flow->charged_ns < queue->flow->charged_ns &&
            2 * other->estimate_ns < estimate_ns(queue, queue->waiting_rows))
            return true;
    }
    return false;
}

/* When the wait for a full batch ends. */
static int64_t filled_ns(const cvd_queue *queue)
{
    const cvd_flow *flow = queue->flow;
    if (flow->max_delay_ns == 0 || flow->flushing || flow->waiting_rows >= flow->max_queue ||
        queue->waiting_rows >= cvd_largest_bucket(queue->buckets))
        return 0;
    int64_t oldest_ns = CVD_NEVER;
    for (const cvd_ticket *ticket = TAILQ_FIRST(&queue->waiting); ticket;
         ticket = TAILQ_NEXT(ticket, link))
        oldest_ns = cvd_min(oldest_ns, ticket->submitted_ns);
    return oldest_ns + flow->max_delay_ns;
}

static bool goes_before(const cvd_scheduler *scheduler, const cvd_queue *a, const cvd_queue *b)
{
    const int64_t lead_ns = charge_of(scheduler, a->flow) - charge_of(scheduler, b->flow);
    const cvd_ticket *first = TAILQ_FIRST(&a->waiting), *other = TAILQ_FIRST(&b->waiting);
    if (lead_ns != 0)
        return lead_ns < 0;
    if (a->flow == b->flow && first->rank != other->rank)
        return first->rank < other->rank;
    return first->submitted_ns < other->submitted_ns;
}

/* The flow's queue that goes first among those whose batch has filled, or NULL. */
static cvd_queue *first_filled(const cvd_scheduler *scheduler, const cvd_flow *flow, int64_t now_ns,
                               int64_t *due_ns)
{
    cvd_queue *best = NULL;
    for (cvd_queue *queue = LIST_FIRST(&flow->queues); queue; queue = LIST_NEXT(queue, link)) {
        const int64_t at_ns = filled_ns(queue);
        if (at_ns > now_ns)
            *due_ns = cvd_min(*due_ns, at_ns);
        else if (!best || goes_before(scheduler, queue, best))
            best = queue;
    }
    return best;
}

/* The queue that the worker should run now. If there is none, *due_ns is when there will be. */
static cvd_queue *choose(const cvd_scheduler *scheduler, const cvd_worker_state *worker,
                         int64_t now_ns, int64_t *due_ns)
{
    cvd_queue *best = NULL;
    *due_ns = CVD_NEVER;
    for (const cvd_flow *flow = LIST_FIRST(&scheduler->flows); flow; flow = LIST_NEXT(flow, link)) {
        if (worker->rank >= flow->workers || flow->parked_count > 0)
            continue;
        const int64_t paced_ns = flow->paces[worker->device].next_start_ns;
        if (scheduler->offloads && paced_ns > now_ns) {
            *due_ns = cvd_min(*due_ns, paced_ns);
            continue;
        }
        cvd_queue *queue = first_filled(scheduler, flow, now_ns, due_ns);
        if (queue && (!best || goes_before(scheduler, queue, best)) &&
            !gives_way(scheduler, worker->device, queue))
            best = queue;
    }
    return best;
}

/* Gives the clock's reading, and then changes the number of batches. */
static int64_t advance(cvd_device_clock *clock, int64_t now_ns, int change)
{
    if (clock->batches > 0)
        clock->share_ns += (now_ns - clock->updated_ns) / clock->batches;
    clock->updated_ns = now_ns;
    clock->batches += change;
    return clock->share_ns;
}

/* A ticket that is passed over leads the next batch, so none starves within its rank. */
static void gather(cvd_scheduler *scheduler, int device, int64_t now_ns, cvd_batch *batch)
{
    cvd_queue *queue = batch->queue;
    cvd_ticket *next = TAILQ_FIRST(&queue->waiting);
    const int first_rows =
        (int)cvd_min(cvd_ticket_rows_left(next), cvd_largest_bucket(queue->buckets));
    const int limit = cvd_batch_limit(queue->buckets, queue->waiting_rows, first_rows);
    int rows = 0;
    size_t upload_bytes = 0;
    while (next && rows < limit) {
        cvd_ticket *ticket = next;
        next = TAILQ_NEXT(ticket, link);
        ticket->part_rows = rows == 0 ? first_rows : cvd_ticket_rows_left(ticket);
        if (rows + ticket->part_rows <= limit) {
            rows += ticket->part_rows;
            upload_bytes += ticket->upload_bytes / (size_t)ticket->rows * (size_t)ticket->part_rows;
            cvd_scheduler_dequeue(scheduler, ticket, &batch->tickets);
        }
    }
    batch->bucket = cvd_bucket_for(queue->buckets, rows);
    batch->estimate_ns = estimate_ns(queue, rows);
    batch->booking_ns =
        cvd_pace_start(&queue->flow->paces[device], queue->buckets, rows, upload_bytes, now_ns);
}

/* The flow is charged an estimate at once, so that other workers see what it is using. */
static void begin_turn(cvd_scheduler *scheduler, cvd_worker_state *worker, cvd_queue *queue,
                       int64_t now_ns, cvd_batch *batch)
{
    cvd_errand *errand = STAILQ_FIRST(&worker->errands);
    if (errand &&
        (!queue || charge_of(scheduler, errand->flow) < charge_of(scheduler, queue->flow)))
        *batch = (cvd_batch){.errand = errand, .flow = errand->flow};
    else
        *batch = (cvd_batch){.queue = queue, .flow = queue->flow};
    TAILQ_INIT(&batch->tickets);
    if (batch->queue)
        gather(scheduler, worker->device, now_ns, batch);
    scheduler->floor_ns = charge_of(scheduler, batch->flow);
    batch->flow->charged_ns = scheduler->floor_ns + batch->estimate_ns;
    batch->share_at_start_ns = advance(&scheduler->clocks[worker->device], now_ns, 1);
    scheduler->running++;
    worker->batch = batch;
}

bool cvd_scheduler_take(cvd_scheduler *scheduler, int worker, cvd_batch *out)
{
    cvd_worker_state *state = &scheduler->workers[worker];
    pthread_mutex_lock(&scheduler->lock);
    scheduler->worker_count = (int)cvd_max(scheduler->worker_count, worker + 1);
    if (scheduler->offloads && LIST_EMPTY(&scheduler->flows) && !scheduler->one_called)
        spin_for_work(scheduler, state);
    while (!state->batch && !scheduler->closed) {
        int64_t due_ns;
        const int64_t now_ns = cvd_now_ns();
        cvd_queue *queue = choose(scheduler, state, now_ns, &due_ns);
        if (queue || !STAILQ_EMPTY(&state->errands))
            begin_turn(scheduler, state, queue, now_ns, out);
        cvd_scheduler_call_worker(scheduler); /* for what is left, or for a device that is free */
        if (state->batch)
            break;
        if (state->rank < workers_wanted(scheduler))
            cvd_cond_wait_until(&scheduler->due_sooner, &scheduler->lock, due_ns);
        else
            sleep_until_called(scheduler, state);
    }
    const bool found = state->batch;
    pthread_mutex_unlock(&scheduler->lock);
    return found;
}

void cvd_scheduler_finish(cvd_scheduler *scheduler, int worker, cvd_batch *batch)
{
    cvd_worker_state *state = &scheduler->workers[worker];
    cvd_flow *flow = batch->flow;
    pthread_mutex_lock(&scheduler->lock);
    const int64_t now_ns = cvd_now_ns();
    const int64_t used_ns =
        advance(&scheduler->clocks[state->device], now_ns, -1) - batch->share_at_start_ns;
    flow->charged_ns += used_ns - batch->estimate_ns;
    scheduler->most_charged_ns = cvd_max(scheduler->most_charged_ns, flow->charged_ns);
    /* Time that nobody else wanted is no debt. */
    if (--scheduler->running == 0 && LIST_EMPTY(&scheduler->flows))
        scheduler->floor_ns = cvd_max(scheduler->floor_ns, scheduler->most_charged_ns);
    state->batch = NULL;
    if (batch->queue) {
        batch->queue->recent_ns[batch->bucket] = used_ns;
        for (cvd_ticket *at = TAILQ_FIRST(&batch->tickets); at; at = TAILQ_NEXT(at, link))
            if (!cvd_ticket_has_further_parts(at))
                cvd_scheduler_free_rows(scheduler, at);
        cvd_pace_finish(&flow->paces[state->device], batch->booking_ns, now_ns);
    } else {
        STAILQ_REMOVE_HEAD(&state->errands, link);
        if (batch->errand_goes_on) {
            STAILQ_INSERT_TAIL(&state->errands, batch->errand, link);
        } else {
            state->errand_count--;
            sem_post(&batch->errand->ended);
        }
    }
    pthread_cond_broadcast(&scheduler->due_sooner);
    pthread_mutex_unlock(&scheduler->lock);
}
