/* An inference's way from its result to its reply. A small one is encoded by its I/O thread. A
 * large one waits for a helper, and counts against the transfer memory meanwhile. */
#include "server/exchange_parts.h"

#include "base/awake.h"
#include "base/clock.h"
#include "base/log.h"

enum { SLOW_LOG_GAP_NS = 100000000, ROOM_POLL_NS = 10000000, ROOM_PATIENCE_S = 5 };

static void refuse_result(cvd_exchange *x)
{
    const cvd_status status = x->error.status;
    if (status != CVD_ECANCELED && status != CVD_EBUSY && status != CVD_EINVAL) {
        cvd_log_error("request %s: %s", x->id, x->error.text);
        cvd_exchange_refuse(x, CVD_FAILED);
    } else {
        cvd_infer_refuse(x);
    }
}

void cvd_infer_encode(cvd_exchange *x)
{
    x->encoded = true;
    size_t json_bytes = 0;
    if (x->outcome != CVD_ANSWERED) {
        cvd_exchange_refuse(x, x->outcome);
        return;
    }
    if (cvd_inference_reply(x->inference, &x->reply, &json_bytes, &x->error)) {
        refuse_result(x);
        return;
    }
    x->json_bytes = json_bytes < x->reply.length ? json_bytes : 0;
    if (x->reply_coding != CVD_IDENTITY &&
        cvd_text_compress(&x->reply, x->reply_coding, cvd_exchange_checkpoint(x), &x->error))
        refuse_result(x);
    else if (!cvd_budget_hold(x, (int64_t)x->reply.length))
        cvd_exchange_refuse(x, CVD_NO_MEMORY);
}

/* The result is already paid for, and replies that are being written or read soon make room. */
static cvd_status wait_for_room(cvd_exchange *x)
{
    const int64_t end_ns = cvd_awake_ns() + ROOM_PATIENCE_S * INT64_C(1000000000);
    for (;;) {
        CVD_TRY(cvd_inference_check_result_wanted(x->inference, &x->error));
        if (cvd_budget_hold_for_encoding(x, x->cost.encoding_bytes))
            return CVD_OK;
        if (cvd_awake_ns() >= end_ns)
            return x->error.status;
        nanosleep(&(struct timespec){.tv_nsec = ROOM_POLL_NS}, NULL);
    }
}

static void encode_and_resume(void *context)
{
    cvd_exchange *x = context;
    const cvd_status status = wait_for_room(x);
    cvd_budget_leave_backlog(x);
    if (status == CVD_OK)
        cvd_infer_encode(x);
    else
        cvd_infer_refuse(x);
    cvd_exchange_resume(x);
}

void cvd_infer_done(void *exchange)
{
    cvd_exchange *x = exchange;
    if (!x->cost.slow || cvd_inference_has_failed(x->inference)) {
        cvd_exchange_resume(x);
    } else if (cvd_budget_join_backlog(x)) {
        cvd_inference_note_result(x->inference);
        x->chore = (cvd_chore){.run = encode_and_resume, .context = x};
        cvd_crew_post_in_lane(x->service->helpers, &x->entry->helper_lane, &x->chore);
    } else {
        x->outcome =
            CVD_NO_MEMORY; /* a worker may not free the request, so cvd_infer_encode does */
        cvd_exchange_resume(x);
    }
}

/* At most ten a second, since under overload every request is slow. */
static bool may_log_slow(cvd_service *service)
{
    const int64_t now_ns = cvd_now_ns();
    int64_t last_ns = service->last_slow_log_ns;
    return now_ns - last_ns >= SLOW_LOG_GAP_NS &&
           atomic_compare_exchange_strong(&service->last_slow_log_ns, &last_ns, now_ns);
}

void cvd_infer_sent(cvd_exchange *x)
{
    const int64_t duration_ns = cvd_inference_sent(x->inference);
    const int64_t slow_ns = x->service->options.slow_request_ns;
    if (slow_ns > 0 && duration_ns >= slow_ns && may_log_slow(x->service))
        cvd_inference_log_slow(x->inference, x->id);
}
