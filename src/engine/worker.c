/* worker.c: a thread that turns batches of any model's requests into results. */
#include "engine/internal.h"

#include "base/clock.h"
#include "base/log.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

/* Asking whether a caller has left costs a system call, so it is done only after this wait. */
enum { CHECK_CALLER_AFTER_NS = 10000000 };

static void fail_if_unwanted(cvd_request *request, int64_t now_ns)
{
    const cvd_submission *submission = &request->submission;
    if (now_ns >= request->ticket.deadline_ns)
        cvd_request_expire(request);
    else if (submission->has_left &&
             now_ns - request->ticket.submitted_ns >= CHECK_CALLER_AFTER_NS &&
             submission->has_left(submission->context))
        cvd_request_fail(request,
                         &(cvd_error){.status = CVD_ECANCELED, .text = "the caller has left"});
}

/* Lists the rows of the requests that are still wanted, and returns how many they are. */
static int list_rows(cvd_worker *worker, const cvd_tickets *tickets, int64_t now_ns)
{
    int count = 0;
    for (cvd_ticket *ticket = TAILQ_FIRST(tickets); ticket; ticket = TAILQ_NEXT(ticket, link)) {
        cvd_request *request = (cvd_request *)ticket;
        fail_if_unwanted(request, now_ns);
        for (int r = 0; r < ticket->part_rows && !request->result.error; r++)
            worker->rows[count++] = cvd_request_row(request, ticket->rows_done + r);
    }
    return count;
}

/* Some device errors affect one launch, and others the whole context. A second run tells which. */
static void examine_failure(cvd_worker *worker, cvd_instance *shape, int rows, const cvd_error *err)
{
    cvd_log_error("model %s: a batch of %d failed: %s", shape->model->name, rows, err->text);
    cvd_error again;
    if (cvd_executable_run(shape->executables[worker->index], 0, worker->rows, 1, &again) == CVD_OK)
        return;
    cvd_wrap(&again, "%s has failed", worker->handle->stream->device->spec);
    cvd_model_wrap(shape->model, &again);
    pthread_mutex_lock(&shape->first->lock);
    shape->first->fault = again;
    pthread_mutex_unlock(&shape->first->lock);
}

static void show_watchdog(cvd_worker *worker, const cvd_flow *flow, int64_t cost_ns, int64_t now_ns)
{
    atomic_store_explicit(&worker->flow, flow, memory_order_relaxed);
    atomic_store_explicit(&worker->cost_ns, cost_ns, memory_order_relaxed);
    worker->busy_since_ns = now_ns;
}

/* Gives what all the batch's results have in common. */
static cvd_result run_rows(cvd_worker *worker, cvd_instance *shape, int rows, int64_t start_ns,
                           cvd_error *err)
{
    const cvd_buckets *buckets = &shape->buckets;
    const int plan = cvd_bucket_for(buckets, rows);
    cvd_result result = {.bucket = buckets->rows[plan]};
    show_watchdog(worker, shape->queue.flow, buckets->cost_ns[buckets->count - 1], start_ns);
    if (cvd_executable_run(shape->executables[worker->index], plan, worker->rows, rows, err)) {
        result.error = err;
        examine_failure(worker, shape, rows, err);
    }
    worker->busy_since_ns = 0;
    result.compute_ns = cvd_now_ns() - start_ns;
    pthread_mutex_lock(&shape->lock);
    shape->use[plan].batches++;
    shape->use[plan].rows += (uint64_t)rows;
    shape->use[plan].compute_ns += (uint64_t)result.compute_ns;
    pthread_mutex_unlock(&shape->lock);
    return result;
}

static void move_on(const cvd_worker *worker, cvd_request *request)
{
    const bool has_more = cvd_ticket_has_further_parts(&request->ticket);
    const bool goes_on = has_more && !request->result.error;
    if (has_more)
        cvd_scheduler_resume(worker->engine->scheduler, &request->ticket, goes_on);
    if (!goes_on)
        cvd_request_deliver(request, false);
}

static void run_batch(cvd_worker *worker, cvd_batch *batch)
{
    cvd_instance *shape = (cvd_instance *)batch->queue;
    const cvd_executable *executable = shape->executables[worker->index];
    const int64_t start_ns = cvd_now_ns();
    const int rows = list_rows(worker, &batch->tickets, start_ns);
    atomic_store_explicit(&worker->has_served, true, memory_order_relaxed);
    cvd_error err, refusal;
    const cvd_result common =
        rows > 0 ? run_rows(worker, shape, rows, start_ns, &err) : (cvd_result){0};
    cvd_scheduler_finish(worker->engine->scheduler, worker->index, batch);

    int first_row = 0;
    for (cvd_ticket *next = TAILQ_FIRST(&batch->tickets); next;) {
        cvd_request *request = (cvd_request *)next;
        next = TAILQ_NEXT(next, link); /* now, as the request may be gone once it is delivered */
        if (!request->result.error) {
            cvd_result *result = &request->result;
            result->bucket = result->bucket ? result->bucket : common.bucket;
            result->queue_ns = start_ns - request->ticket.submitted_ns - result->compute_ns;
            result->compute_ns += common.compute_ns;
            if (common.error)
                cvd_request_fail(request, common.error);
            else if (cvd_request_take_outputs(request, executable, first_row, &refusal))
                cvd_request_fail(request, &refusal);
            first_row += request->ticket.part_rows;
        }
        move_on(worker, request);
    }
}

static void run_errand(cvd_worker *worker, cvd_batch *turn)
{
    show_watchdog(worker, NULL, 0, cvd_now_ns());
    turn->errand_goes_on = turn->errand->step(turn->errand, worker->index);
    worker->busy_since_ns = 0;
    cvd_scheduler_finish(worker->engine->scheduler, worker->index, turn);
}

static void *work(void *argument)
{
    cvd_worker *worker = argument;
    pthread_setname_np(pthread_self(), "convd-worker");
    prctl(PR_SET_TIMERSLACK, 1000UL); /* the usual 50 us would be a good part of a batch's delay */
    for (cvd_batch turn; cvd_scheduler_take(worker->engine->scheduler, worker->index, &turn);)
        (turn.errand ? run_errand : run_batch)(worker, &turn);
    return NULL;
}

cvd_status cvd_worker_start(cvd_worker **out, cvd_engine *engine, int index, cvd_error *err)
{
    cvd_handle *handle;
    CVD_TRY(cvd_handle_create(&handle, engine->devices[index % engine->device_count], err));
    cvd_worker *worker = calloc(1, sizeof *worker);
    int code = ENOMEM;
    if (worker) {
        worker->engine = engine;
        worker->index = index;
        worker->handle = handle;
        code = pthread_create(&worker->thread, NULL, work, worker);
    }
    if (code != 0) {
        cvd_handle_destroy(handle);
        free(worker);
        return cvd_fail(err, CVD_ENOMEM, "start a worker thread: %s; lower --workers",
                        strerror(code));
    }
    *out = worker;
    return CVD_OK;
}

void cvd_worker_join(cvd_worker *worker)
{
    pthread_join(worker->thread, NULL);
    cvd_handle_destroy(worker->handle);
    free(worker);
}
