/* The infer and predict routes: HTTP bodies in and out of a call. */
#include "server/http/http_request_internal.h"

#include "base/arith.h"
#include "base/clock.h"
#include "formats/samples/sample.h"
#include "server/http/multipart.h"
#include "server/kserve/number.h"
#include "server/kserve/request_timeout.h"
#include "server/kserve/response_writer.h"

#include <inttypes.h>
#include <string.h>

/* Whether the part of the body that has been read has files. */
static bool has_files(const cvd_http_request *request)
{
    return request->prediction || request->call.header->has_files ||
           (request->parser.stream && cvd_json_stream_has_strings(request->parser.stream));
}

/* No sound request for this model has a longer body. */
static int64_t body_limit_bytes(const cvd_http_request *request)
{
    if (request->prediction)
        return CVD_MAX_FILES_BYTES;
    return request->plain_limit_bytes + (has_files(request) ? CVD_MAX_BASE64_BYTES : 0);
}

static void refuse_as_too_large(cvd_http_request *request)
{
    const bool declared = request->declared_bytes > 0 && !request->compressed;
    cvd_call_refuse(
        &request->call, CVD_TOO_LARGE,
        "the %sbody has %s%" PRId64 " bytes, expected at most %" PRId64 " for %s",
        request->compressed && request->call.received ? "inflated " : "",
        declared ? "" : "at least ",
        declared ? request->declared_bytes : cvd_max(request->plain_bytes, request->body_bytes),
        body_limit_bytes(request),
        has_files(request) ? "a request with files" : "this model's inputs at its largest batch");
}

static cvd_status begin_call(void *call, const cvd_call_descriptor *descriptor, cvd_error *err)
{
    return cvd_call_begin(call, descriptor, err);
}

static void write_call(void *call, const char *bytes, size_t count)
{
    cvd_call_write(call, bytes, count);
}

static cvd_status start_parser(cvd_http_request *request, const cvd_instance_info *info,
                               cvd_error *err)
{
    const int max_batch = info->options.max_batch;
    request->plain_limit_bytes =
        CVD_MAX_ENVELOPE_BYTES +
        cvd_max_input_elements(info->model, max_batch) * CVD_BODY_BYTES_PER_ELEMENT;
    request->parser = (cvd_request_parser){
        .model = info->model, .begin = begin_call, .write = write_call, .context = &request->call};
    return cvd_request_parser_start(&request->parser, max_batch,
                                    cvd_http_header(request, CVD_JSON_LENGTH_HEADER), err);
}

static cvd_status start_prediction(cvd_http_request *request, const cvd_instance_info *info,
                                   cvd_error *err)
{
    const char *text = cvd_http_query(request, "top");
    int64_t top = CVD_DEFAULT_TOP;
    if (text && !cvd_count_parse(text, &top))
        return cvd_fail(err, CVD_EINVAL,
                        "top is \"%.40s\", expected a number of classes, or 0 for the tensors",
                        text);
    CVD_TRY(cvd_prediction_create(&request->prediction, info->model, info->options.max_batch, top,
                                  err));
    cvd_prediction_set_checkpoint(request->prediction, cvd_call_file_checkpoint(&request->call));
    return CVD_OK;
}

static cvd_status start_codec(cvd_http_request *request, cvd_error *err)
{
    return (request->route.kind == CVD_ROUTE_PREDICT ? start_prediction : start_parser)(
        request, cvd_instance_describe(request->call.instance), err);
}

static bool check_waiting_bytes(cvd_call *call, int64_t bytes)
{
    return bytes <= CVD_MAX_WAITING_BYTES ||
           cvd_call_refuse(call, CVD_TOO_LARGE,
                           "the body is over the limit of %d bytes for a model that is not loaded",
                           CVD_MAX_WAITING_BYTES);
}

void cvd_infer_open(cvd_http_request *request)
{
    cvd_call *call = &request->call;
    const char *encoding = cvd_http_header(request, "Content-Encoding");
    const cvd_content_coding coding = cvd_coding_parse(encoding);
    if (coding == CVD_UNKNOWN_CODING) {
        cvd_call_refuse(call, CVD_UNSUPPORTED_ENCODING,
                        "Content-Encoding is \"%.40s\", expected one of " CVD_CODINGS_TAKEN,
                        encoding);
        return;
    }
    if (!cvd_call_open(call))
        return;
    request->compressed = coding != CVD_IDENTITY;
    call->reply_coding = cvd_coding_choose(cvd_http_header(request, "Accept-Encoding"));
    request->awaits_model = !call->instance;
    if (request->awaits_model) {
        check_waiting_bytes(call, request->declared_bytes);
        return;
    }
    /* A body that is too long but short enough to discard is decoded up to the limit, since an
     * error about its shape says more than one about its length. */
    if (start_codec(request, &call->error))
        cvd_call_fail(call);
    else if (request->declared_bytes > cvd_max(body_limit_bytes(request), CVD_MAX_DISCARDED_BYTES))
        refuse_as_too_large(request);
}

/* Recognises common mistakes by the first bytes of a body that is not JSON. */
static const char *name_mistake(const char *bytes, size_t count)
{
    if (cvd_sample_format(bytes, count))
        return "a file, which only the model's /predict takes";
    if (count >= 2 && memcmp(bytes, "\x1f\x8b", 2) == 0)
        return "still in gzip; compress it once, and send Content-Encoding: gzip";
    if (count >= 2 && (memcmp(bytes, "\xff\xfe", 2) == 0 || memcmp(bytes, "\xfe\xff", 2) == 0))
        return "in UTF-16, and JSON must be in UTF-8";
    return NULL;
}

static cvd_status keep(cvd_text *body, const char *bytes, size_t count, cvd_error *err)
{
    cvd_text_append(body, bytes, count);
    return body->failed ? cvd_fail(err, CVD_ENOMEM, "out of host memory") : CVD_OK;
}

static cvd_status feed(cvd_http_request *request, const char *bytes, size_t count, cvd_error *err)
{
    if (request->prediction)
        return keep(&request->body, bytes, count, err);
    const bool is_first = request->parser.received_bytes == 0;
    const cvd_status status = cvd_request_parser_feed(&request->parser, bytes, count, err);
    const char *mistake = status == CVD_EINVAL && is_first ? name_mistake(bytes, count) : NULL;
    return mistake ? cvd_wrap(err, "the body is %s", mistake) : status;
}

/* The memory that the codec itself holds for the body. */
static int64_t buffered_bytes(const cvd_http_request *request)
{
    const cvd_json_stream *stream = request->parser.stream;
    return (int64_t)(request->body.length + (stream ? cvd_json_stream_held_bytes(stream) : 0)) +
           (request->compressed || request->awaits_model ? request->body_bytes : 0);
}

/* After a failure the call has been refused. */
static cvd_status take_plain(void *context, const char *bytes, size_t count)
{
    cvd_http_request *request = context;
    cvd_call *call = &request->call;
    const int64_t start_ns = cvd_now_ns(), limit = body_limit_bytes(request);
    const int64_t taken = cvd_min((int64_t)count, limit - request->plain_bytes);
    request->plain_bytes += (int64_t)count;
    if (feed(request, bytes, (size_t)taken, &call->error))
        cvd_call_fail(call);
    else if (request->plain_bytes > limit)
        refuse_as_too_large(request);
    else if (cvd_call_note_piece(call, start_ns, buffered_bytes(request)))
        return CVD_OK;
    return call->error.status;
}

/* One chunk can inflate to a thousand times its size, so a compressed body is only kept here. Until
 * it is inflated nobody knows whether it has files, and so it gets their allowance. */
void cvd_infer_take(cvd_http_request *request, const char *chunk, size_t bytes)
{
    if (request->awaits_model && !check_waiting_bytes(&request->call, request->body_bytes))
        return;
    if (!request->compressed && !request->awaits_model)
        take_plain(request, chunk, bytes);
    else if (keep(&request->packed_body, chunk, bytes, &request->call.error))
        cvd_call_fail(&request->call);
    else if (!request->awaits_model &&
             request->body_bytes > cvd_min(body_limit_bytes(request) + CVD_MAX_BASE64_BYTES,
                                           CVD_MAX_COMPRESSED_BYTES))
        refuse_as_too_large(request);
    else
        cvd_call_hold(&request->call, request->body_bytes);
}

void cvd_infer_submit(cvd_http_request *request)
{
    cvd_call_submit(&request->call, request->compressed || has_files(request),
                    request->parser.stream ? request->parser.received_bytes : 0);
}

static cvd_status read_files(cvd_http_request *request, cvd_error *err)
{
    return cvd_read_uploaded_files(request->prediction,
                                   cvd_instance_describe(request->call.instance)->model->graph,
                                   request->body.data, request->body.length, err);
}

/* Where the files choose the sizes, their headers are read first. */
static cvd_status size_files(cvd_http_request *request, cvd_error *err)
{
    cvd_call *call = &request->call;
    int rows;
    if (!cvd_prediction_sizes(request->prediction, &rows))
        return CVD_OK;
    if (!call->sizing.has_shape)
        CVD_TRY(read_files(request, err));
    const cvd_shape *sizes = cvd_prediction_sizes(request->prediction, &rows);
    CVD_TRY(cvd_call_need_shape(call, sizes, rows, err));
    cvd_prediction_take_shape(request->prediction, cvd_instance_describe(call->instance)->model);
    return CVD_OK;
}

static cvd_status decode_files(cvd_http_request *request, cvd_error *err)
{
    cvd_call *call = &request->call;
    cvd_prediction *prediction = request->prediction;
    CVD_TRY(cvd_call_check_deadline(call, err));
    CVD_TRY(size_files(request, err));
    CVD_TRY(read_files(request, err));
    cvd_text_free(&request->body);
    CVD_TRY(cvd_prediction_finish(prediction, err));
    cvd_request *inputs;
    CVD_TRY(cvd_call_begin_decoded(call, cvd_prediction_header(prediction), &inputs, err));
    cvd_prediction_fill(prediction, inputs, 0, call->header->rows);
    return CVD_OK;
}

uint64_t cvd_infer_peek_timeout_us(cvd_call *call)
{
    const cvd_http_request *request = (cvd_http_request *)call;
    const char *json_length = cvd_http_header(request, CVD_JSON_LENGTH_HEADER);
    const bool has_json = request->route.kind == CVD_ROUTE_INFER && !request->compressed &&
                          request->packed_body.data &&
                          !(json_length && strcmp(json_length, "0") == 0);
    return has_json
               ? cvd_request_peek_timeout_us(request->packed_body.data, request->packed_body.length)
               : 0;
}

/* The limit on a body grows once its files have been seen, so it goes in pieces as it came. */
static cvd_status take_kept(cvd_http_request *request, const cvd_text *body)
{
    enum { PIECE_BYTES = 64 << 10 };
    for (size_t at = 0; at < body->length; at += PIECE_BYTES)
        CVD_TRY(take_plain(request, body->data + at,
                           (size_t)cvd_min((int64_t)(body->length - at), PIECE_BYTES)));
    return CVD_OK;
}

cvd_status cvd_infer_decode(cvd_call *call)
{
    cvd_http_request *request = (cvd_http_request *)call;
    if (request->prediction && call->sizing.has_shape) /* the body was unpacked the first time */
        return decode_files(request, &call->error);
    if (request->awaits_model)
        CVD_TRY(start_codec(request, &call->error));
    if (request->compressed || request->awaits_model) {
        cvd_text packed = request->packed_body; /* moved, since a refusal would free it mid-way */
        request->packed_body = (cvd_text){0};
        const cvd_status status = request->compressed
                                      ? cvd_text_inflate(&packed, cvd_call_checkpoint(call),
                                                         take_plain, request, &call->error)
                                      : take_kept(request, &packed);
        cvd_text_free(&packed);
        CVD_TRY(status);
    }
    return request->prediction ? decode_files(request, &call->error)
                               : cvd_request_parser_finish(&request->parser, &call->error);
}

void cvd_infer_encode(cvd_call *call, const cvd_model *model, const cvd_output *outputs)
{
    cvd_http_request *request = (cvd_http_request *)call;
    if (request->prediction) {
        cvd_prediction_encode(request->prediction, &call->reply, outputs);
        return;
    }
    const cvd_served_model served = {call->entry->name, model->version};
    const size_t json_bytes =
        cvd_encode_inference(&call->reply, &served, model, call->header, outputs);
    request->json_bytes = json_bytes < call->reply.length ? json_bytes : 0;
}
