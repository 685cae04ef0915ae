/* How an exchange is admitted, refused and set aside. */
#include "server/http/http_request_internal.h"

#include <inttypes.h>
#include <poll.h>

const char *cvd_http_request_header(const cvd_http_request *x, const char *name)
{
    return MHD_lookup_connection_value(x->connection, MHD_HEADER_KIND, name);
}

void cvd_http_request_refuse(cvd_http_request *x, cvd_outcome outcome)
{
    x->outcome = outcome;
    cvd_inference_destroy(x->inference);
    x->inference = NULL;
    cvd_connection_hold(x->link, NULL);
    cvd_text_free(&x->packed_body);
    cvd_text_free(&x->reply);
    x->json_bytes = 0;
    x->reply_coding = CVD_IDENTITY; /* Triton's client does not inflate errors */
    cvd_budget_hold(x, 0);
}

void cvd_http_request_refuse_by_status(cvd_http_request *x)
{
    switch (x->error.status) {
    case CVD_EINVAL:
        cvd_http_request_refuse(x, CVD_BAD_REQUEST);
        break;
    case CVD_ENOENT:
        cvd_http_request_refuse(x, CVD_NOT_FOUND);
        break;
    case CVD_EBUSY:
        cvd_http_request_refuse(x, CVD_QUEUE_FULL);
        break;
    case CVD_ENOMEM:
        cvd_http_request_refuse(x, CVD_NO_MEMORY);
        break;
    case CVD_ECANCELED:
        cvd_http_request_refuse(x, CVD_DROPPED);
        break;
    default:
        cvd_http_request_refuse(x, CVD_FAILED);
    }
}

static bool refuse_unless(cvd_http_request *x, bool admitted)
{
    if (!admitted) {
        cvd_error_set(&x->error, CVD_ECANCELED, "the server is stopping");
        cvd_http_request_refuse(x, CVD_STOPPING);
    }
    return admitted;
}

static bool asks_readiness(const cvd_http_request *x)
{
    return x->route.kind == CVD_ROUTE_READY || x->route.kind == CVD_ROUTE_MODEL_READY;
}

bool cvd_http_request_check_health(cvd_http_request *x)
{
    if (x->service->faulted) {
        x->error = x->service->fault;
        cvd_http_request_refuse(x, CVD_DEVICE_FAULT);
        return false;
    }
    return refuse_unless(x, !asks_readiness(x) || !x->service->draining);
}

bool cvd_http_request_accept(cvd_http_request *x)
{
    x->accepted = cvd_http_request_check_health(x) &&
                  refuse_unless(x, cvd_admission_accept(x->service->admission));
    return x->accepted;
}

bool cvd_http_request_suspend(cvd_http_request *x)
{
    x->received = refuse_unless(x, cvd_admission_suspend(x->service->admission));
    if (x->received)
        MHD_suspend_connection(x->connection);
    return x->received;
}

static void resume_here(void *context)
{
    const cvd_http_request *x = context;
    MHD_resume_connection(x->connection);
    cvd_admission_leave(x->service->admission, CVD_PHASE_SUSPENDED);
}

void cvd_http_request_resume(cvd_http_request *x)
{
    x->work = (cvd_work){.run = resume_here, .context = x};
    cvd_io_thread_post(x->io, &x->work);
}

void cvd_http_request_defer(cvd_http_request *x, cvd_thread_pool *pool, void (*run)(void *exchange))
{
    if (cvd_thread_pool_waiting(pool) >= CVD_MAX_DEFERRED) {
        cvd_error_set(&x->error, CVD_EBUSY, "%d such requests are already waiting",
                      CVD_MAX_DEFERRED);
        cvd_http_request_refuse(x, CVD_QUEUE_FULL);
    } else if (cvd_http_request_accept(x) && cvd_http_request_suspend(x)) {
        x->work = (cvd_work){.run = run, .context = x};
        cvd_thread_pool_post(pool, &x->work);
    }
}

/* libmicrohttpd does not watch a suspended connection. */
bool cvd_http_request_has_left(void *exchange)
{
    const cvd_http_request *x = exchange;
    return poll(&(struct pollfd){.fd = cvd_connection_socket(x->link), .events = POLLRDHUP}, 1, 0) >
           0;
}

static cvd_status fail_if_left(void *exchange, cvd_error *err)
{
    return cvd_http_request_has_left(exchange) ? cvd_fail(err, CVD_ECANCELED, "the caller has left")
                                               : CVD_OK;
}

cvd_checkpoint cvd_http_request_checkpoint(cvd_http_request *x)
{
    return (cvd_checkpoint){fail_if_left, x};
}

bool cvd_http_request_check_caller(cvd_http_request *x)
{
    if (fail_if_left(x, &x->error) == CVD_OK)
        return true;
    cvd_http_request_refuse(x, CVD_DROPPED);
    return false;
}

/* The readiness routes need no token, so they do not tell why a model failed to load. */
static void refuse_as_not_ready(cvd_http_request *x, cvd_registered_model *entry)
{
    const cvd_error failure = cvd_registered_read(entry).failure;
    if (failure.status == CVD_OK)
        cvd_error_set(&x->error, CVD_EBUSY, "model \"%s\" is not ready: it is %s", entry->name,
                      entry->unloaded ? "unloaded" : "loading or tuning");
    else if (asks_readiness(x))
        cvd_error_set(&x->error, CVD_EBUSY, "model \"%s\" is unavailable", entry->name);
    else
        cvd_error_set(&x->error, CVD_EBUSY, "model \"%s\" is unavailable: %s", entry->name,
                      failure.text);
    cvd_http_request_refuse(x, CVD_NOT_READY);
}

cvd_instance *cvd_http_request_acquire(cvd_http_request *x, cvd_registered_model *entry)
{
    cvd_instance *instance = cvd_registered_acquire(entry);
    if (!instance) {
        refuse_as_not_ready(x, entry);
        return NULL;
    }
    const int64_t version = cvd_instance_describe(instance)->model->version;
    if (x->route.version == CVD_LATEST_VERSION || x->route.version == version) {
        if (entry == x->entry)
            x->version = version;
        return instance;
    }
    cvd_instance_release(instance);
    cvd_error_set(&x->error, CVD_ENOENT, "model \"%s\" has just moved to version %" PRId64,
                  entry->name, version);
    cvd_http_request_refuse(x, CVD_NOT_FOUND);
    return NULL;
}

/* Probes and scrapes are left out unless they are mistaken. */
void cvd_http_request_count(cvd_http_request *x)
{
    const bool mistaken = cvd_outcome_describe(x->outcome).code / 100 == 4;
    if (!x->counted && (x->is_infer || mistaken))
        cvd_counters_count(x->entry ? x->entry->stats : x->service->registry.unmatched, x->version,
                           x->outcome);
    x->counted = true;
}
