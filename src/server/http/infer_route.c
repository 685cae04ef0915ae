/* An exchange on the infer or predict route, from its headers to the engine's queue. Whatever would
 * keep an I/O thread from its other connections for more than about half a millisecond goes to the
 * helpers, while the connection is suspended. */
#include "server/http/http_request_internal.h"

#include "base/arith.h"
#include "server/kserve/request_parser.h"

#include <inttypes.h>

enum { INFLATED_BLOCK_BYTES = 32 << 10, BLOCKS_PER_CHECK = 32 };

static void refuse_as_too_large(cvd_http_request *x)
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
    cvd_http_request_refuse(x, CVD_TOO_LARGE);
}

static cvd_status create_inference(cvd_http_request *x, cvd_instance *instance)
{
    if (x->route.kind == CVD_ROUTE_PREDICT)
        return cvd_inference_create_for_files(
            &x->inference, x->entry, instance, cvd_http_request_checkpoint(x),
            MHD_lookup_connection_value(x->connection, MHD_GET_ARGUMENT_KIND, "top"), &x->error);
    return cvd_inference_create(&x->inference, x->entry, instance, cvd_http_request_checkpoint(x),
                                x->service->regions,
                                cvd_http_request_header(x, CVD_JSON_LENGTH_HEADER), &x->error);
}

void cvd_infer_begin(cvd_http_request *x)
{
    const char *encoding = cvd_http_request_header(x, "Content-Encoding");
    const cvd_content_coding coding = cvd_coding_parse(encoding);
    if (coding == CVD_UNKNOWN_CODING) {
        cvd_error_set(&x->error, CVD_EINVAL,
                      "Content-Encoding is \"%.40s\", expected one of " CVD_CODINGS_TAKEN,
                      encoding);
        cvd_http_request_refuse(x, CVD_UNSUPPORTED_ENCODING);
        return;
    }
    cvd_instance *instance =
        cvd_http_request_accept(x) ? cvd_http_request_acquire(x, x->entry) : NULL;
    if (!instance)
        return;
    /* Under overload, copying a body that would be refused takes time from those that are not. */
    const int max_queue = cvd_instance_describe(instance)->options.max_queue;
    if (cvd_instance_waiting_rows(instance) >= max_queue) {
        cvd_instance_release(instance);
        cvd_error_set(&x->error, CVD_EBUSY, "the queue of %d rows is full", max_queue);
        cvd_http_request_refuse(x, CVD_QUEUE_FULL);
        return;
    }
    cvd_connection_hold(x->link, instance);
    x->compressed = coding != CVD_IDENTITY;
    x->reply_coding = cvd_coding_choose(cvd_http_request_header(x, "Accept-Encoding"));
    /* A body that is too long but short enough to discard is decoded up to the limit, since an
     * error about its shape says more than one about its length. */
    if (create_inference(x, instance))
        cvd_http_request_refuse_by_status(x);
    else if (x->declared_bytes > cvd_inference_body_limit_bytes(x->inference) &&
             x->declared_bytes > CVD_MAX_DISCARDED_BYTES)
        refuse_as_too_large(x);
}

static void hold(cvd_http_request *x, int64_t bytes)
{
    if (!cvd_budget_hold(x, bytes))
        cvd_http_request_refuse(x, CVD_NO_MEMORY);
}

static void take_plain(cvd_http_request *x, const char *bytes, size_t count)
{
    const int64_t limit = cvd_inference_body_limit_bytes(x->inference);
    const int64_t taken = cvd_min((int64_t)count, limit - x->plain_bytes);
    x->plain_bytes += (int64_t)count;
    if (cvd_inference_feed(x->inference, bytes, (size_t)taken, &x->error))
        cvd_http_request_refuse_by_status(x);
    else if (x->plain_bytes > limit)
        refuse_as_too_large(x);
    else
        hold(x, cvd_inference_held_bytes(x->inference) + (x->compressed ? x->body_bytes : 0));
}

/* One chunk can inflate to a thousand times its size, so a compressed body is only kept here. Until
 * it is inflated nobody knows whether it has files, and so it gets their allowance. */
void cvd_infer_take(cvd_http_request *x, const char *chunk, size_t bytes)
{
    if (!x->compressed) {
        take_plain(x, chunk, bytes);
        return;
    }
    cvd_text_append(&x->packed_body, chunk, bytes);
    if (x->packed_body.failed) {
        cvd_error_set(&x->error, CVD_ENOMEM, "out of host memory");
        cvd_http_request_refuse_by_status(x);
    } else if (x->body_bytes >
               cvd_min(cvd_inference_body_limit_bytes(x->inference) + CVD_MAX_BASE64_BYTES,
                       CVD_MAX_COMPRESSED_BYTES)) {
        refuse_as_too_large(x);
    } else {
        hold(x, x->body_bytes);
    }
}

static void inflate_body(cvd_http_request *x)
{
    cvd_text packed = x->packed_body;
    x->packed_body = (cvd_text){0};
    cvd_inflater *inflater = NULL;
    cvd_status status = cvd_inflater_create(&inflater, packed.data, packed.length, &x->error);
    for (size_t count = 1, blocks = 1; status == CVD_OK && count > 0 && x->inference; blocks++) {
        if (blocks % BLOCKS_PER_CHECK == 0 && !cvd_http_request_check_caller(x))
            break;
        char block[INFLATED_BLOCK_BYTES];
        status = cvd_inflater_read(inflater, block, sizeof block, &count, &x->error);
        if (status == CVD_OK)
            take_plain(x, block, count);
    }
    if (status != CVD_OK)
        cvd_http_request_refuse_by_status(x);
    cvd_inflater_destroy(inflater);
    cvd_text_free(&packed);
}

void cvd_infer_refuse(cvd_http_request *x)
{
    if (x->error.status == CVD_EBUSY)
        cvd_http_request_refuse(x, CVD_TIMED_OUT);
    else
        cvd_http_request_refuse_by_status(x);
}

static void hand_over(cvd_http_request *x)
{
    const cvd_submission submission = {
        .done = cvd_infer_done, .has_left = cvd_http_request_has_left, .context = x};
    const cvd_status status = cvd_inference_end_body(x->inference, &x->error);
    cvd_budget_hold(x, 0); /* until it has a result, the queue's length bounds it */
    if (status == CVD_OK) {
        x->cost = cvd_inference_reply_cost(x->inference, x->reply_coding != CVD_IDENTITY);
        if (cvd_budget_expects_room(x) &&
            cvd_inference_submit(x->inference, submission, &x->error) == CVD_OK)
            return;
        cvd_http_request_refuse_by_status(x);
    } else {
        cvd_infer_refuse(x);
    }
    cvd_http_request_resume(x);
}

static void take_turn(void *context)
{
    cvd_http_request *x = context;
    cvd_inference_note_turn(x->inference);
    if (cvd_http_request_check_caller(x) && x->compressed)
        inflate_body(x);
    if (x->inference)
        hand_over(x);
    else
        cvd_http_request_resume(x);
}

static void decode(void *context)
{
    cvd_http_request *x = context;
    x->entry->undecoded--;
    take_turn(x);
}

/* Decoding is slower than a GPU, so under overload this is the line that grows. */
static void post_to_decoders(cvd_http_request *x)
{
    const int most = cvd_inference_max_queue(x->inference);
    if (++x->entry->undecoded <= most) {
        x->work = (cvd_work){.run = decode, .context = x};
        cvd_thread_pool_post_in_lane(x->service->decoders, &x->entry->decoder_lane, &x->work);
        return;
    }
    x->entry->undecoded--;
    cvd_error_set(&x->error, CVD_EBUSY, "%d requests are already waiting to be decoded", most);
    cvd_http_request_refuse(x, CVD_QUEUE_FULL);
    cvd_http_request_resume(x);
}

void cvd_infer_submit(cvd_http_request *x)
{
    cvd_inference_note_arrival(x->inference);
    if (!cvd_http_request_suspend(x))
        return;
    if (x->compressed || cvd_inference_has_files(x->inference)) {
        post_to_decoders(x);
    } else if (cvd_inference_end_is_slow(x->inference)) {
        x->work = (cvd_work){.run = take_turn, .context = x};
        cvd_thread_pool_post_in_lane(x->service->helpers, &x->entry->helper_lane, &x->work);
    } else {
        hand_over(x);
    }
}
