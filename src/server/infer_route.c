/* An exchange on the infer or predict route. Whatever would keep an I/O thread from its other
 * connections for more than about half a millisecond goes to the helpers, while the connection is
 * suspended. */
#include "server/exchange_parts.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/log.h"
#include "server/decoder.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>

enum { INFLATED_BLOCK_BYTES = 32 << 10, SLOW_LOG_GAP_NS = 100000000 };

static void refuse_as_too_large(cvd_exchange *x)
{
    const bool declared = x->declared_bytes > 0 && !x->compressed;
    cvd_error_set(&x->error, CVD_EINVAL,
                  "the %sbody has %s%" PRId64 " bytes, expected at most %" PRId64 " for %s",
                  x->compressed && x->received ? "inflated " : "", declared ? "" : "at least ",
                  declared ? x->declared_bytes : cvd_max(x->plain_bytes, x->body_bytes),
                  cvd_inference_body_limit_bytes(x->inference),
                  cvd_inference_has_files(x->inference)
                      ? "a request with files"
                      : "this model's inputs at its largest batch");
    cvd_exchange_refuse(x, CVD_TOO_LARGE);
}

static cvd_status create_inference(cvd_exchange *x, cvd_instance *instance)
{
    if (x->route.kind == CVD_ROUTE_PREDICT)
        return cvd_inference_create_for_files(
            &x->inference, x->entry, instance,
            MHD_lookup_connection_value(x->connection, MHD_GET_ARGUMENT_KIND, "top"), &x->error);
    return cvd_inference_create(&x->inference, x->entry, instance, x->service->regions,
                                cvd_exchange_header(x, CVD_JSON_LENGTH_HEADER), &x->error);
}

void cvd_infer_begin(cvd_exchange *x)
{
    const char *encoding = cvd_exchange_header(x, "Content-Encoding");
    const cvd_content_coding coding = cvd_coding_parse(encoding);
    if (coding == CVD_UNKNOWN_CODING) {
        cvd_error_set(&x->error, CVD_EINVAL,
                      "Content-Encoding is \"%.40s\", expected one of " CVD_CODINGS_TAKEN,
                      encoding);
        cvd_exchange_refuse(x, CVD_UNSUPPORTED_ENCODING);
        return;
    }
    cvd_instance *instance = cvd_exchange_accept(x) ? cvd_exchange_acquire(x, x->entry) : NULL;
    if (!instance)
        return;
    /* Under overload, copying a body that would be refused takes time from those that are not. */
    const int max_queue = cvd_instance_describe(instance)->options.max_queue;
    if (cvd_instance_waiting_rows(instance) >= max_queue) {
        cvd_instance_release(instance);
        cvd_error_set(&x->error, CVD_EBUSY, "the queue of %d rows is full", max_queue);
        cvd_exchange_refuse(x, CVD_QUEUE_FULL);
        return;
    }
    cvd_link_hold(x->link, instance);
    x->compressed = coding != CVD_IDENTITY;
    x->reply_coding = cvd_coding_choose(cvd_exchange_header(x, "Accept-Encoding"));
    /* A body that is too long but short enough to discard is decoded up to the limit, since an
     * error about its shape says more than one about its length. */
    if (create_inference(x, instance))
        cvd_exchange_refuse_by_status(x);
    else if (x->declared_bytes > cvd_inference_body_limit_bytes(x->inference) &&
             x->declared_bytes > CVD_MAX_DISCARDED_BYTES)
        refuse_as_too_large(x);
}

static void hold(cvd_exchange *x, int64_t bytes)
{
    if (cvd_gate_hold(x->service->gate, &x->held_bytes, bytes))
        return;
    cvd_error_set(&x->error, CVD_ENOMEM,
                  "unfinished uploads and unread replies hold the limit of %d MiB",
                  CVD_MAX_TRANSFER_MEMORY_BYTES >> 20);
    cvd_exchange_refuse(x, CVD_NO_MEMORY);
}

static void take_plain(cvd_exchange *x, const char *bytes, size_t count)
{
    const int64_t limit = cvd_inference_body_limit_bytes(x->inference);
    const int64_t taken = cvd_min((int64_t)count, limit - x->plain_bytes);
    x->plain_bytes += (int64_t)count;
    if (cvd_inference_feed(x->inference, bytes, (size_t)taken, &x->error))
        cvd_exchange_refuse_by_status(x);
    else if (x->plain_bytes > limit)
        refuse_as_too_large(x);
    else
        hold(x, cvd_inference_held_bytes(x->inference));
}

/* One chunk can inflate to a thousand times its size, so a compressed body is only kept here. Until
 * it is inflated nobody knows whether it has files, and so it gets their allowance. */
void cvd_infer_take(cvd_exchange *x, const char *chunk, size_t bytes)
{
    if (!x->compressed) {
        take_plain(x, chunk, bytes);
        return;
    }
    cvd_text_append(&x->packed_body, chunk, bytes);
    if (x->packed_body.failed) {
        cvd_error_set(&x->error, CVD_ENOMEM, "out of host memory");
        cvd_exchange_refuse_by_status(x);
    } else if (x->body_bytes >
               cvd_min(cvd_inference_body_limit_bytes(x->inference) + CVD_MAX_BASE64_BYTES,
                       CVD_MAX_TRANSFER_MEMORY_BYTES)) {
        refuse_as_too_large(x);
    } else {
        hold(x, x->body_bytes);
    }
}

static void inflate_body(cvd_exchange *x)
{
    cvd_text packed = x->packed_body;
    x->packed_body = (cvd_text){0};
    cvd_inflater *inflater = NULL;
    cvd_status status = cvd_inflater_create(&inflater, packed.data, packed.length, &x->error);
    for (size_t count = 1; status == CVD_OK && count > 0 && x->inference;) {
        char block[INFLATED_BLOCK_BYTES];
        status = cvd_inflater_read(inflater, block, sizeof block, &count, &x->error);
        if (status == CVD_OK)
            take_plain(x, block, count);
    }
    if (status != CVD_OK)
        cvd_exchange_refuse_by_status(x);
    cvd_inflater_destroy(inflater);
    cvd_text_free(&packed);
}

void cvd_infer_encode(cvd_exchange *x)
{
    x->encoded = true;
    size_t json_bytes = 0;
    const cvd_status status = cvd_inference_reply(x->inference, &x->reply, &json_bytes, &x->error);
    if (status == CVD_OK) {
        x->json_bytes = json_bytes < x->reply.length ? json_bytes : 0;
        if (x->reply_coding != CVD_IDENTITY)
            cvd_text_compress(&x->reply, x->reply_coding);
        hold(x, (int64_t)x->reply.length);
    } else if (status == CVD_ECANCELED) {
        cvd_exchange_refuse(x, CVD_DROPPED);
    } else if (status == CVD_EBUSY) {
        cvd_exchange_refuse(x, CVD_TIMED_OUT);
    } else if (status == CVD_EINVAL) {
        cvd_exchange_refuse(x, CVD_BAD_REQUEST);
    } else {
        cvd_log_error("request %s: %s", x->id, x->error.text);
        cvd_exchange_refuse(x, CVD_FAILED);
    }
}

static void encode_and_resume(void *context)
{
    cvd_infer_encode(context);
    cvd_exchange_resume(context);
}

static void post(cvd_exchange *x, void (*run)(void *context))
{
    x->chore = (cvd_chore){.run = run, .context = x};
    cvd_crew_post(x->service->helpers, &x->chore);
}

static void on_done(void *context)
{
    cvd_exchange *x = context;
    if (cvd_inference_reply_is_slow(x->inference, x->reply_coding != CVD_IDENTITY))
        post(x, encode_and_resume);
    else
        cvd_exchange_resume(x);
}

/* libmicrohttpd does not watch a suspended connection. */
static bool has_left(void *context)
{
    const cvd_exchange *x = context;
    return poll(&(struct pollfd){.fd = cvd_link_socket(x->link), .events = POLLRDHUP}, 1, 0) > 0;
}

static void hand_over(void *context)
{
    cvd_exchange *x = context;
    const cvd_submission submission = {.done = on_done, .has_left = has_left, .context = x};
    const cvd_status status = cvd_inference_end_body(x->inference, &x->error);
    cvd_exchange_hold_nothing(x); /* from here on the queue's length bounds it */
    if (status == CVD_OK && cvd_inference_submit(x->inference, submission, &x->error) == CVD_OK)
        return;
    if (status == CVD_EBUSY)
        cvd_exchange_refuse(x, CVD_TIMED_OUT);
    else
        cvd_exchange_refuse_by_status(x);
    cvd_exchange_resume(x);
}

static void decode(void *context)
{
    cvd_exchange *x = context;
    x->entry->undecoded--;
    cvd_inference_note_turn(x->inference);
    if (has_left(x)) {
        cvd_error_set(&x->error, CVD_ECANCELED, "the caller left");
        cvd_exchange_refuse(x, CVD_DROPPED);
    } else if (x->compressed) {
        inflate_body(x);
    }
    if (x->inference)
        hand_over(x);
    else
        cvd_exchange_resume(x);
}

/* Decoding is slower than a GPU, so under overload this is the line that grows. */
static void post_to_decoders(cvd_exchange *x)
{
    const int most = cvd_inference_max_queue(x->inference);
    if (++x->entry->undecoded <= most) {
        x->chore = (cvd_chore){.run = decode, .context = x};
        cvd_crew_post_in_lane(x->service->decoders, &x->entry->decoder_lane, &x->chore);
        return;
    }
    x->entry->undecoded--;
    cvd_error_set(&x->error, CVD_EBUSY, "%d requests are already waiting to be decoded", most);
    cvd_exchange_refuse(x, CVD_QUEUE_FULL);
    cvd_exchange_resume(x);
}

void cvd_infer_submit(cvd_exchange *x)
{
    cvd_inference_note_arrival(x->inference);
    if (!cvd_exchange_suspend(x))
        return;
    if (x->compressed || cvd_inference_has_files(x->inference))
        post_to_decoders(x);
    else if (cvd_inference_end_is_slow(x->inference))
        post(x, hand_over);
    else
        hand_over(x);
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
