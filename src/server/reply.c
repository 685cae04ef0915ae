/* How an exchange is admitted, refused and set aside. */
#include "server/exchange_parts.h"

#include <inttypes.h>
#include <poll.h>

const char *cvd_exchange_header(const cvd_exchange *x, const char *name)
{
    return MHD_lookup_connection_value(x->connection, MHD_HEADER_KIND, name);
}

void cvd_exchange_refuse(cvd_exchange *x, cvd_outcome outcome)
{
    x->outcome = outcome;
    cvd_inference_destroy(x->inference);
    x->inference = NULL;
    cvd_link_hold(x->link, NULL);
    cvd_text_free(&x->packed_body);
    cvd_text_free(&x->reply);
    x->json_bytes = 0;
    x->reply_coding = CVD_IDENTITY; /* Triton's client does not inflate errors */
    cvd_budget_hold(x, 0);
}

void cvd_exchange_refuse_by_status(cvd_exchange *x)
{
    switch (x->error.status) {
    case CVD_EINVAL:
        cvd_exchange_refuse(x, CVD_BAD_REQUEST);
        break;
    case CVD_ENOENT:
        cvd_exchange_refuse(x, CVD_NOT_FOUND);
        break;
    case CVD_EBUSY:
        cvd_exchange_refuse(x, CVD_QUEUE_FULL);
        break;
    case CVD_ENOMEM:
        cvd_exchange_refuse(x, CVD_NO_MEMORY);
        break;
    case CVD_ECANCELED:
        cvd_exchange_refuse(x, CVD_DROPPED);
        break;
    default:
        cvd_exchange_refuse(x, CVD_FAILED);
    }
}

static bool refuse_unless(cvd_exchange *x, bool admitted)
{
    if (!admitted) {
        cvd_error_set(&x->error, CVD_ECANCELED, "the server is stopping");
        cvd_exchange_refuse(x, CVD_STOPPING);
    }
    return admitted;
}

static bool asks_readiness(const cvd_exchange *x)
{
    return x->route.kind == CVD_ROUTE_READY || x->route.kind == CVD_ROUTE_MODEL_READY;
}

bool cvd_exchange_check_health(cvd_exchange *x)
{
    if (x->service->faulted) {
        x->error = x->service->fault;
        cvd_exchange_refuse(x, CVD_DEVICE_FAULT);
        return false;
    }
    return refuse_unless(x, !asks_readiness(x) || !x->service->retreating);
}

bool cvd_exchange_accept(cvd_exchange *x)
{
    x->accepted =
        cvd_exchange_check_health(x) && refuse_unless(x, cvd_gate_accept(x->service->gate));
    return x->accepted;
}

bool cvd_exchange_suspend(cvd_exchange *x)
{
    x->received = refuse_unless(x, cvd_gate_suspend(x->service->gate));
    if (x->received)
        MHD_suspend_connection(x->connection);
    return x->received;
}

static void resume_here(void *context)
{
    const cvd_exchange *x = context;
    MHD_resume_connection(x->connection);
    cvd_gate_leave(x->service->gate, CVD_PHASE_SUSPENDED);
}

void cvd_exchange_resume(cvd_exchange *x)
{
    x->chore = (cvd_chore){.run = resume_here, .context = x};
    cvd_io_thread_post(x->io, &x->chore);
}

void cvd_exchange_defer(cvd_exchange *x, cvd_crew *crew, void (*run)(void *exchange))
{
    if (cvd_crew_waiting(crew) >= CVD_MAX_DEFERRED) {
        cvd_error_set(&x->error, CVD_EBUSY, "%d such requests are already waiting",
                      CVD_MAX_DEFERRED);
        cvd_exchange_refuse(x, CVD_QUEUE_FULL);
    } else if (cvd_exchange_accept(x) && cvd_exchange_suspend(x)) {
        x->chore = (cvd_chore){.run = run, .context = x};
        cvd_crew_post(crew, &x->chore);
    }
}

/* libmicrohttpd does not watch a suspended connection. */
bool cvd_exchange_has_left(void *exchange)
{
    const cvd_exchange *x = exchange;
    return poll(&(struct pollfd){.fd = cvd_link_socket(x->link), .events = POLLRDHUP}, 1, 0) > 0;
}

static cvd_status fail_if_left(void *exchange, cvd_error *err)
{
    return cvd_exchange_has_left(exchange) ? cvd_fail(err, CVD_ECANCELED, "the caller has left")
                                           : CVD_OK;
}

cvd_checkpoint cvd_exchange_checkpoint(cvd_exchange *x)
{
    return (cvd_checkpoint){fail_if_left, x};
}

bool cvd_exchange_check_caller(cvd_exchange *x)
{
    if (fail_if_left(x, &x->error) == CVD_OK)
        return true;
    cvd_exchange_refuse(x, CVD_DROPPED);
    return false;
}

/* The readiness routes need no token, so they do not tell why a model failed to load. */
static void refuse_as_not_ready(cvd_exchange *x, cvd_entry *entry)
{
    const cvd_error failure = cvd_entry_read(entry).failure;
    if (failure.status == CVD_OK)
        cvd_error_set(&x->error, CVD_EBUSY, "model \"%s\" is not ready: it is %s", entry->name,
                      entry->unloaded ? "unloaded" : "loading or tuning");
    else if (asks_readiness(x))
        cvd_error_set(&x->error, CVD_EBUSY, "model \"%s\" is unavailable", entry->name);
    else
        cvd_error_set(&x->error, CVD_EBUSY, "model \"%s\" is unavailable: %s", entry->name,
                      failure.text);
    cvd_exchange_refuse(x, CVD_NOT_READY);
}

cvd_instance *cvd_exchange_acquire(cvd_exchange *x, cvd_entry *entry)
{
    cvd_instance *instance = cvd_entry_acquire(entry);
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
    cvd_exchange_refuse(x, CVD_NOT_FOUND);
    return NULL;
}

/* Probes and scrapes are left out unless they are mistaken. */
void cvd_exchange_count(cvd_exchange *x)
{
    const bool mistaken = cvd_outcome_describe(x->outcome).code / 100 == 4;
    if (!x->counted && (x->is_infer || mistaken))
        cvd_stats_count(x->entry ? x->entry->stats : x->service->catalog.unmatched, x->version,
                        x->outcome);
    x->counted = true;
}
