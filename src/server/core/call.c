/* How a call is admitted, refused, cancelled and counted. */
#include "server/core/call_internal.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void cvd_call_choose_id(cvd_call *call, const char *given)
{
    size_t length = 0;
    while (given && given[length] > ' ' && given[length] < 0x7f)
        length++;
    if (length > 0 && length < sizeof call->id && given[length] == '\0')
        memcpy(call->id, given, length);
    else
        snprintf(call->id, sizeof call->id, "%08" PRIx32 "-%" PRIu64, call->service->id_prefix,
                 ++call->service->next_id);
}

/* Whether the text starts with that many hexadecimal digits in lower case. */
static bool has_digits(const char *text, size_t count)
{
    return strspn(text, "0123456789abcdef") == count;
}

/* VERSION-TRACE-PARENT-FLAGS. Versions after 00 may add fields, and an id of zeros is invalid. */
void cvd_call_note_trace(cvd_call *call, const char *traceparent)
{
    enum { TRACE = 3, PARENT = 36, FLAGS = 53, END = 55 };
    const char *text = traceparent ? traceparent : "";
    if (!has_digits(text, 2) || text[TRACE - 1] != '-' || !has_digits(text + TRACE, 32) ||
        text[PARENT - 1] != '-' || !has_digits(text + PARENT, 16) || text[FLAGS - 1] != '-' ||
        !has_digits(text + FLAGS, 2))
        return;
    if (strncmp(text, "ff", 2) == 0 || strspn(text + TRACE, "0") == 32 ||
        strspn(text + PARENT, "0") == 16 ||
        (text[END] && (text[END] != '-' || strncmp(text, "00", 2) == 0)))
        return;
    memcpy(call->trace_id, text + TRACE, 32);
    memcpy(call->parent_id, text + PARENT, 16);
}

bool cvd_call_find_model(cvd_call *call, const char *name, int64_t version)
{
    cvd_budget_hold(call, 0, false); /* what it held was counted under no model */
    call->entry = cvd_registry_find(&call->service->registry, name, version, &call->error);
    call->wanted_version = version;
    call->version = !call->entry                    ? 0
                    : version == CVD_LATEST_VERSION ? call->entry->version
                                                    : version;
    return call->entry != NULL;
}

bool cvd_call_check_token(cvd_call *call, const char *authorization)
{
    return cvd_keyring_admits(&call->service->keyring, authorization) ||
           cvd_call_refuse(
               call, CVD_UNAUTHORIZED,
               "expected the header \"Authorization: Bearer TOKEN\" with a valid token");
}

static void release(cvd_call *call)
{
    cvd_request_destroy(call->request);
    call->request = NULL;
    call->codec->discard(call);
    cvd_call_free_early(call);
    cvd_call_header_free(&call->tensors);
    cvd_claims_release(&call->claims);
    cvd_instance_release(call->instance);
    call->instance = NULL;
    cvd_connection_hold(call->connection, NULL);
    cvd_text_free(&call->reply);
    cvd_budget_hold(call, 0, false);
}

void cvd_call_fail_as(cvd_call *call, cvd_outcome outcome)
{
    call->outcome = outcome;
    call->reply_coding = CVD_IDENTITY; /* Triton's client does not inflate errors */
    release(call);
}

void cvd_call_fail(cvd_call *call)
{
    const cvd_status status = call->error.status;
    cvd_call_fail_as(call, status == CVD_EINVAL      ? CVD_BAD_REQUEST
                           : status == CVD_ENOENT    ? CVD_NOT_FOUND
                           : status == CVD_EBUSY     ? CVD_TIMED_OUT
                           : status == CVD_ENOMEM    ? CVD_NO_MEMORY
                           : status == CVD_ECANCELED ? CVD_DROPPED
                                                     : CVD_FAILED);
}

bool cvd_call_refuse(cvd_call *call, cvd_outcome outcome, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(call->error.text, sizeof call->error.text, format, args);
    va_end(args);
    call->error.status = cvd_outcome_describe(outcome).code / 100 == 4 ? CVD_EINVAL : CVD_EBUSY;
    cvd_call_fail_as(call, outcome);
    return false;
}

static bool refuse_as_stopping(cvd_call *call)
{
    return cvd_call_refuse(call, CVD_STOPPING, "the server is stopping");
}

bool cvd_call_check_health(cvd_call *call)
{
    if (call->service->faulted)
        return cvd_call_refuse(call, CVD_DEVICE_FAULT, "%s", call->service->fault.text);
    return !call->asks_readiness || !call->service->draining || refuse_as_stopping(call);
}

bool cvd_call_admit(cvd_call *call)
{
    if (call->accepted)
        return true;
    call->accepted = cvd_call_check_health(call) &&
                     (cvd_admission_accept(call->service->admission) || refuse_as_stopping(call));
    return call->accepted;
}

bool cvd_call_start_run(cvd_call *call)
{
    call->received = cvd_admission_run(call->service->admission) || refuse_as_stopping(call);
    return call->received;
}

void cvd_call_resume(cvd_call *call)
{
    cvd_admission_leave(call->service->admission, CVD_PHASE_RUNNING);
}

bool cvd_call_defer(cvd_call *call, cvd_thread_pool *pool, void (*run)(void *context),
                    void *context)
{
    if (cvd_thread_pool_waiting(pool) >= CVD_MAX_DEFERRED)
        return cvd_call_refuse(call, CVD_QUEUE_FULL, "%d such requests are already waiting",
                               CVD_MAX_DEFERRED);
    if (!cvd_call_admit(call) || !cvd_call_start_run(call))
        return false;
    call->work = (cvd_work){.run = run, .context = context};
    cvd_thread_pool_post(pool, &call->work);
    return true;
}

/* Readiness checks need no token, so they are not told why a model failed to load. */
static void refuse_as_not_ready(cvd_call *call, cvd_registered_model *entry)
{
    const cvd_error failure = cvd_registered_read(entry).failure;
    if (failure.status == CVD_OK)
        cvd_call_refuse(call, CVD_NOT_READY, "model \"%s\" is not ready: it is %s", entry->name,
                        entry->phase == CVD_MODEL_UNAVAILABLE ? "unloaded" : "loading or tuning");
    else if (call->asks_readiness)
        cvd_call_refuse(call, CVD_NOT_READY, "model \"%s\" is unavailable", entry->name);
    else
        cvd_call_refuse(call, CVD_NOT_READY, "model \"%s\" is unavailable: %s", entry->name,
                        failure.text);
}

bool cvd_call_check_ready(cvd_call *call, cvd_registered_model *entry)
{
    const bool ready = cvd_phase_takes_requests(entry->phase);
    if (!ready)
        refuse_as_not_ready(call, entry);
    return ready;
}

/* For an entry that a reload has removed, or moved to another version, since it was found. */
static bool find_again(cvd_call *call)
{
    cvd_registered_model *found = cvd_registry_find(&call->service->registry, call->entry->name,
                                                    call->wanted_version, &call->error);
    if (!found) {
        cvd_call_fail(call);
        return false;
    }
    call->entry->held_bytes -= call->holding.bytes;
    found->held_bytes += call->holding.bytes;
    call->entry = found;
    call->version =
        call->wanted_version == CVD_LATEST_VERSION ? found->version : call->wanted_version;
    return true;
}

bool cvd_call_take_model(cvd_call *call)
{
    do {
        bool awaits;
        cvd_instance *instance = cvd_registered_use(call->entry, &awaits);
        const int64_t version =
            instance ? cvd_instance_describe(instance)->model->version : call->entry->version;
        if (call->entry->listed && version == call->version) {
            call->instance = instance;
            if (!instance && !awaits)
                refuse_as_not_ready(call, call->entry);
            return instance || awaits;
        }
        cvd_instance_release(instance);
    } while (find_again(call));
    return false;
}

bool cvd_call_await_model(cvd_call *call, void (*run)(void *context), void *context)
{
    if (!cvd_call_admit(call) || !cvd_call_start_run(call))
        return false;
    call->work = (cvd_work){.run = run, .context = context};
    cvd_demand_await(call);
    return true;
}

bool cvd_call_open(cvd_call *call)
{
    if (!cvd_call_admit(call) || !cvd_call_take_model(call))
        return false;
    /* Under overload, copying a message that would be refused takes time from the others. */
    const int max_queue = call->instance ? cvd_call_info(call)->options.max_queue : 0;
    if (call->instance && cvd_instance_waiting_rows(call->instance) >= max_queue)
        return cvd_call_refuse(call, CVD_QUEUE_FULL, "the queue of %d rows is full", max_queue);
    cvd_connection_hold(call->connection, call->instance);
    call->started_ns = cvd_now_ns();
    call->claims = cvd_claims_begin(call->service->regions);
    call->header = &call->tensors;
    return true;
}

cvd_status cvd_call_amend(cvd_call *call, const cvd_call_descriptor *descriptor, cvd_error *err)
{
    cvd_call_header_free(&call->tensors);
    return cvd_call_begin(call, descriptor, err);
}

void cvd_call_cancel(cvd_call *call)
{
    call->cancelled = true;
}

bool cvd_call_has_left(void *context)
{
    cvd_call *call = context;
    if (cvd_connection_has_hung_up(call->connection))
        cvd_call_cancel(call);
    return call->cancelled;
}

static cvd_status fail_if_left(void *call, cvd_error *err)
{
    return cvd_call_has_left(call) ? cvd_fail(err, CVD_ECANCELED, "the caller has left") : CVD_OK;
}

cvd_checkpoint cvd_call_checkpoint(cvd_call *call)
{
    return (cvd_checkpoint){fail_if_left, call};
}

int64_t cvd_call_timeout_ns(const cvd_call *call)
{
    const int64_t own_us = call->header->timeout_us;
    return own_us ? own_us * 1000 : cvd_call_info(call)->options.timeout_ns;
}

cvd_status cvd_call_check_timeout(const cvd_call *call, int64_t spent_ns, const char *when,
                                  cvd_error *err)
{
    const int64_t limit_ns = cvd_call_timeout_ns(call);
    if (limit_ns == 0 || spent_ns < limit_ns)
        return CVD_OK;
    return cvd_fail(err, CVD_EBUSY, "the timeout of %g ms passed %s", (double)limit_ns / 1e6, when);
}

/* Requests other than inferences, such as probes and scrapes, count only if they are mistaken. */
void cvd_call_count(cvd_call *call)
{
    const bool mistaken = cvd_outcome_describe(call->outcome).code / 100 == 4;
    if (!call->counted && (call->is_inference || mistaken))
        cvd_counters_count(call->entry ? call->entry->counters : call->service->registry.unmatched,
                           call->version, call->outcome);
    call->counted = true;
}

/* At most ten a second, since under overload every request is slow. */
static void log_slow(const cvd_call *call, int64_t now_ns)
{
    enum { GAP_NS = 100000000 };
    int64_t last_ns = call->service->last_slow_log_ns;
    if (now_ns - last_ns < GAP_NS ||
        !atomic_compare_exchange_strong(&call->service->last_slow_log_ns, &last_ns, now_ns))
        return;
    const int64_t *stages_ns = call->stages_ns;
    char id[CVD_MAX_REQUEST_ID_BYTES + 1];
    snprintf(id, sizeof id, "%s", call->header->id ? call->header->id : "");
    const cvd_log_field fields[] = {
        {"request_id", .text = call->id},
        {"id", .text = id},
        {"model", .text = call->entry->name},
        {"rows", .number = call->header->rows},
        {"batch", .number = call->bucket},
        {"total_ms", .number = (double)(now_ns - call->started_ns) / 1e6},
        {"receive_ms", .number = (double)stages_ns[CVD_STAGE_RECEIVE] / 1e6},
        {"decode_ms", .number = (double)stages_ns[CVD_STAGE_DECODE] / 1e6},
        {"queue_ms", .number = (double)stages_ns[CVD_STAGE_QUEUE] / 1e6},
        {"compute_ms", .number = (double)stages_ns[CVD_STAGE_COMPUTE] / 1e6},
        {"send_ms", .number = (double)stages_ns[CVD_STAGE_SEND] / 1e6},
        {"trace_id", .text = call->trace_id},
        {"parent_id", .text = call->parent_id},
    };
    cvd_log_fields("slow request", fields, CVD_COUNT(fields) - (call->trace_id[0] ? 0 : 2));
}

static void record_times(cvd_call *call)
{
    const int64_t now_ns = cvd_now_ns(), duration_ns = now_ns - call->started_ns;
    /* Sending is whatever the other stages leave, so that the five add up to the duration. */
    int64_t left_ns = duration_ns;
    for (int stage = 0; stage < CVD_STAGE_SEND; stage++)
        left_ns -= call->stages_ns[stage];
    call->stages_ns[CVD_STAGE_SEND] = cvd_max(left_ns, 0);
    cvd_counters_time(call->entry->counters, call->version, now_ns, duration_ns, call->stages_ns);
    const int64_t slow_ns = call->service->options.slow_request_ns;
    if (slow_ns > 0 && duration_ns >= slow_ns)
        log_slow(call, now_ns);
}

/* Whether the engine skipped the request because its caller had left. */
static bool was_dropped(const cvd_call *call)
{
    const cvd_error *error = call->request ? cvd_request_result(call->request)->error : NULL;
    return error && error->status == CVD_ECANCELED;
}

void cvd_call_close(cvd_call *call, bool delivered)
{
    const cvd_connection_fate fate = cvd_connection_read_fate(call->connection);
    const bool cut = fate != CVD_CONNECTION_OPEN, inferring = cvd_call_is_inferring(call);
    if (cut && !call->replied)
        call->outcome = fate == CVD_CONNECTION_EVICTED ? CVD_NOT_READY : CVD_SLOW_UPLOAD;
    else if (inferring && !call->counted)
        call->outcome = was_dropped(call) ? CVD_DROPPED : CVD_ABANDONED;
    else if (inferring && delivered)
        record_times(call);
    else if (inferring && cut)
        cvd_counters_count(call->entry->counters, call->version, CVD_SLOW_READER);
    cvd_call_count(call);
    release(call);
    if (call->received)
        cvd_admission_leave(call->service->admission, CVD_PHASE_RECEIVED);
    if (call->accepted)
        cvd_admission_leave(call->service->admission, CVD_PHASE_ACCEPTED);
}
