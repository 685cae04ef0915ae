/* worker.c: a worker thread builds its own handle, so that whatever a driver keeps per thread is
 * warm too, and then turns batches of requests into results. */
#include "engine/internal.h"

#include "base/clock.h"
#include "base/log.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

/* Asking whether a caller has left costs a system call, so it is done only after this wait. */
enum { CHECK_CALLER_AFTER_NS = 10000000 };

static const cvd_network *network_of(const cvd_worker *worker)
{
    return &worker->instance->networks[worker->index % worker->instance->info.device_count];
}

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
        for (int r = 0; r < ticket->rows && !request->result.error; r++)
            worker->rows[count++] = (cvd_staged_row){ticket->slots[r], request->forms};
    }
    return count;
}

/* Some device errors affect one launch, and others the whole context. A second run tells which. */
static void examine_failure(cvd_worker *worker, int rows, const cvd_error *err)
{
    cvd_instance *instance = worker->instance;
    cvd_log_error("model %s: a batch of %d failed: %s", instance->model->name, rows, err->text);
    cvd_error again;
    if (cvd_handle_run(worker->handle, 0, worker->rows, 1, &again) == CVD_OK)
        return;
    cvd_wrap(&again, "%s has failed", network_of(worker)->device->spec);
    pthread_mutex_lock(&instance->lock);
    instance->fault = again;
    pthread_mutex_unlock(&instance->lock);
}

/* Gives what all the batch's results have in common. */
static cvd_result run_rows(cvd_worker *worker, int rows, int64_t start_ns, cvd_error *err)
{
    cvd_instance *instance = worker->instance;
    const int plan = cvd_bucket_for(&instance->buckets, rows);
    cvd_result result = {.bucket = instance->buckets.rows[plan]};
    worker->busy_since_ns = start_ns;
    if (cvd_handle_run(worker->handle, plan, worker->rows, rows, err)) {
        result.error = err;
        examine_failure(worker, rows, err);
    }
    worker->busy_since_ns = 0;
    result.compute_ns = cvd_now_ns() - start_ns;
    pthread_mutex_lock(&instance->lock);
    instance->use[plan].batches++;
    instance->use[plan].rows += (uint64_t)rows;
    instance->use[plan].compute_ns += (uint64_t)result.compute_ns;
    pthread_mutex_unlock(&instance->lock);
    return result;
}

static void run_batch(cvd_worker *worker, cvd_batch *batch)
{
    const int64_t start_ns = cvd_now_ns();
    const int rows = list_rows(worker, &batch->tickets, start_ns);
    cvd_error err, refusal;
    const cvd_result common = rows > 0 ? run_rows(worker, rows, start_ns, &err) : (cvd_result){0};
    cvd_queue_finish(worker->instance->queue, worker->index, batch);

    int first_row = 0;
    for (cvd_ticket *next = TAILQ_FIRST(&batch->tickets); next;) {
        cvd_request *request = (cvd_request *)next;
        next = TAILQ_NEXT(next, link); /* now, as the request may be gone once done is called */
        if (!request->result.error) {
            request->result = common;
            request->result.queue_ns = start_ns - request->ticket.submitted_ns;
            if (common.error)
                cvd_request_fail(request, common.error);
            else if (cvd_request_take_outputs(request, worker->handle, first_row, &refusal))
                cvd_request_fail(request, &refusal);
            first_row += request->ticket.rows;
        }
        request->submission.done(request->submission.context);
    }
}

static void *work(void *argument)
{
    cvd_worker *worker = argument;
    cvd_error *err = &worker->preparation;
    cvd_instance *instance = worker->instance;
    pthread_setname_np(pthread_self(), "convd-worker");
    /* The first worker warms up alone on its device, so it measures the buckets' costs. */
    int64_t *costs_ns = worker->index == 0 ? instance->buckets.cost_ns : NULL;
    if (cvd_handle_create(&worker->handle, network_of(worker), err) == CVD_OK)
        err->status = cvd_handle_warm(worker->handle, costs_ns, err);
    prctl(PR_SET_TIMERSLACK, 1000UL); /* the usual 50 us would be a good part of a batch's delay */
    sem_post(&worker->prepared);
    TEMP_FAILURE_RETRY(sem_wait(&worker->may_go_on));

    cvd_batch batch;
    while (worker->released && cvd_queue_take(instance->queue, worker->index, &batch))
        run_batch(worker, &batch);
    cvd_handle_destroy(worker->handle);
    return NULL;
}

cvd_status cvd_worker_start(cvd_worker **out, cvd_instance *instance, int index, cvd_error *err)
{
    const size_t max_batch = (size_t)instance->info.options.max_batch;
    cvd_worker *worker = calloc(1, sizeof *worker + max_batch * sizeof worker->rows[0]);
    if (!worker)
        return cvd_fail(err, CVD_ENOMEM, "start a worker: out of host memory");
    worker->instance = instance;
    worker->index = index;
    sem_init(&worker->prepared, 0, 0);
    sem_init(&worker->may_go_on, 0, 0);
    const int code = pthread_create(&worker->thread, NULL, work, worker);
    if (code != 0) {
        free(worker);
        return cvd_fail(err, CVD_ENOMEM, "start a worker thread: %s; lower --workers",
                        strerror(code));
    }
    *out = worker;
    return CVD_OK;
}

cvd_status cvd_worker_await(cvd_worker *worker, cvd_error *err)
{
    TEMP_FAILURE_RETRY(sem_wait(&worker->prepared));
    if (worker->preparation.status != CVD_OK)
        *err = worker->preparation;
    return worker->preparation.status;
}

void cvd_worker_release(cvd_worker *worker)
{
    worker->released = true;
    sem_post(&worker->may_go_on);
}

void cvd_worker_join(cvd_worker *worker)
{
    if (!worker)
        return;
    if (!worker->released)
        sem_post(&worker->may_go_on);
    pthread_join(worker->thread, NULL);
    sem_destroy(&worker->prepared);
    sem_destroy(&worker->may_go_on);
    free(worker);
}
