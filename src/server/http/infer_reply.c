/* An inference's way from its result to its reply. A small one is encoded by its I/O thread. A
 * large one waits for a helper, and counts against the transfer memory meanwhile. */
#include "server/http/http_request_internal.h"

#include "base/clock.h"
#include "base/log.h"

enum { SLOW_LOG_GAP_NS = 100000000, ROOM_POLL_NS = 10000000 };

static void refuse_result(cvd_http_request *x)
{
    const cvd_status status = x->error.status;
    if (status != CVD_ECANCELED && status != CVD_EBUSY && status != CVD_EINVAL) {
        cvd_log_error("request %s: %s", x->id, x->error.text);
        cvd_http_request_refuse(x, CVD_FAILED);
    } else {
        cvd_infer_refuse(x);
    }
}

void cvd_infer_encode(cvd_http_request *x)
{
    x->encoded = true;
    size_t json_bytes = 0;
    if (x->outcome != CVD_ANSWERED) {
        cvd_http_request_refuse(x, x->outcome);
        return;
    }
    if (cvd_inference_reply(x->inference, &x->reply, &json_bytes, &x->error)) {
        refuse_result(x);
        return;
    }
    x->json_bytes = json_bytes < x->reply.length ? json_bytes : 0;
    if (x->reply_coding != CVD_IDENTITY &&
        cvd_text_compress(&x->reply, x->reply_coding, cvd_http_request_checkpoint(x), &x->error))
        refuse_result(x);
    else
        cvd_budget_hold_reply(x);
}

static void pause_for_room(void)
{
    nanosleep(&(struct timespec){.tv_nsec = ROOM_POLL_NS}, NULL);
}

static void post(cvd_http_request *x, void (*run)(void *exchange))
{
    x->work = (cvd_work){.run = run, .context = x};
    cvd_thread_pool_post_in_lane(x->service->helpers, &x->entry->helper_lane, &x->work);
}

static void refuse_and_resume(void *context)
{
    cvd_infer_refuse(context);
    cvd_http_request_resume(context);
}

static void encode_and_resume(void *context)
{
    cvd_http_request *x = context;
    if (cvd_inference_check_result_wanted(x->inference, &x->error)) {
        cvd_budget_leave_backlog(x);
        refuse_and_resume(x);
    } else if (cvd_budget_hold_for_encoding(x, x->cost.encoding_bytes)) {
        cvd_budget_leave_backlog(x);
        cvd_infer_encode(x);
        cvd_http_request_resume(x);
    } else {
        /* It goes to the back, since the memory may belong to a chore that is behind it. */
        pause_for_room();
        post(x, encode_and_resume);
    }
}

/* The result is already paid for, so it waits for room. That holds up its worker, which therefore
 * neither copies out the rest of the batch nor computes more. False if it is no longer wanted. */
static bool wait_for_room(cvd_http_request *x)
{
    cvd_inference_note_result(x->inference);
    while (
        !(x->cost.slow ? cvd_budget_join_backlog(x) : cvd_budget_hold(x, x->cost.result_bytes))) {
        if (cvd_inference_check_result_wanted(x->inference, &x->error))
            return false;
        pause_for_room();
    }
    return true;
}

void cvd_infer_done(void *exchange)
{
    cvd_http_request *x = exchange;
    const bool counts = x->cost.slow || x->cost.result_bytes > CVD_ALWAYS_GRANTED_BYTES;
    const bool needs_room = counts && !cvd_inference_has_failed(x->inference);
    if (needs_room && !wait_for_room(x))
        post(x, refuse_and_resume); /* a worker may not free the request */
    else if (needs_room && x->cost.slow)
        post(x, encode_and_resume);
    else
        cvd_http_request_resume(x);
}

/* At most ten a second, since under overload every request is slow. */
static bool may_log_slow(cvd_service *service)
{
    const int64_t now_ns = cvd_now_ns();
    int64_t last_ns = service->last_slow_log_ns;
    return now_ns - last_ns >= SLOW_LOG_GAP_NS &&
           atomic_compare_exchange_strong(&service->last_slow_log_ns, &last_ns, now_ns);
}

void cvd_infer_sent(cvd_http_request *x)
{
    const int64_t duration_ns = cvd_inference_sent(x->inference);
    const int64_t slow_ns = x->service->options.slow_request_ns;
    if (slow_ns > 0 && duration_ns >= slow_ns && may_log_slow(x->service))
        cvd_inference_log_slow(x->inference, x->id);
}
