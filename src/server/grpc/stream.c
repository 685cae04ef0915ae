/* One RPC: how its bytes become messages, and the order in which they are answered. */
#include "server/grpc/internal.h"

#include "base/clock.h"
#include "base/wait.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WATCH_GAP_NS = 200000000 };

cvd_grpc_stream *cvd_stream_create(cvd_grpc_session *session, int32_t id)
{
    cvd_grpc_stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return NULL;
    stream->session = session;
    stream->id = id;
    stream->deadline_ns = CVD_NEVER;
    stream->most_rows = -1;
    STAILQ_INIT(&stream->replies);
    LIST_INSERT_HEAD(&session->streams, stream, link);
    session->stream_count++;
    return stream;
}

static void stop_receiving(cvd_grpc_stream *stream)
{
    if (stream->receiving)
        cvd_exchange_close(stream->receiving, false);
    stream->receiving = NULL;
    stream->watched_status = 0;
    cvd_text_free(&stream->backlog);
    stream->backlog_taken = 0;
}

static void remove_first_reply(cvd_grpc_stream *stream, bool delivered)
{
    cvd_exchange *first = STAILQ_FIRST(&stream->replies);
    STAILQ_REMOVE_HEAD(&stream->replies, link);
    stream->reply_count--;
    stream->rows -= first->rows;
    cvd_exchange_close(first, delivered);
}

static void drop_calls(cvd_grpc_stream *stream)
{
    stop_receiving(stream);
    while (stream->reply_count > 0)
        remove_first_reply(stream, false);
}

void cvd_stream_destroy(cvd_grpc_stream *stream)
{
    drop_calls(stream);
    for (int i = 0; i < CVD_HEADER_COUNT; i++)
        if (stream->headers[i])
            nghttp2_rcbuf_decref(stream->headers[i]);
    LIST_REMOVE(stream, link);
    stream->session->stream_count--;
    free(stream->message);
    free(stream);
}

static void set_status(cvd_grpc_stream *stream, cvd_grpc_status status, const char *message)
{
    stream->status = status;
    free(stream->message);
    stream->message = message ? strdup(message) : NULL;
}

void cvd_stream_finish(cvd_grpc_stream *stream, cvd_grpc_status status, const char *message)
{
    set_status(stream, status, message);
    stop_receiving(stream);
    cvd_stream_respond(stream);
}

/* A status cannot follow half a message, nor pass one that the client does not read. */
void cvd_stream_abort(cvd_grpc_stream *stream, cvd_grpc_status status, const char *message)
{
    const cvd_exchange *first = STAILQ_FIRST(&stream->replies);
    if (first && !first->running && first->call.replied) {
        nghttp2_submit_rst_stream(stream->session->http2, 0, stream->id, NGHTTP2_CANCEL);
        stream->closed_by_us = true;
    }
    set_status(stream, status, message);
    drop_calls(stream);
    cvd_stream_respond(stream);
}

static void expect_message(cvd_grpc_stream *stream)
{
    stream->receiving = cvd_exchange_create(stream);
    if (stream->receiving) {
        cvd_connection_rest(stream->receiving->call.connection);
        return;
    }
    char message[64];
    snprintf(message, sizeof message, "the server has its limit of %d gRPC calls",
             CVD_MAX_GRPC_CALLS);
    cvd_stream_finish(stream, CVD_GRPC_UNAVAILABLE, message);
}

/* Of a HealthCheckResponse, which is a key and one byte. */
static int status_in(const cvd_text *reply)
{
    return reply->length == 2 ? reply->data[1] : 0;
}

/* Moves the exchange that was receiving to the replies, because it is whole or has been refused. */
static void advance(cvd_grpc_stream *stream)
{
    cvd_exchange *exchange = stream->receiving;
    stream->receiving = NULL;
    cvd_exchange_run(exchange);
    STAILQ_INSERT_TAIL(&stream->replies, exchange, link);
    stream->reply_count++;
    stream->rows += exchange->rows;
    if (stream->method->kind == CVD_METHOD_WATCH && exchange->call.outcome == CVD_ANSWERED) {
        stream->watched_status = status_in(&exchange->call.reply);
        cvd_loop_review_by(stream->session->loop, cvd_now_ns() + WATCH_GAP_NS);
    }
    if (stream->watched_status ||
        (stream->method->repeats && (exchange->running || !cvd_exchange_ends_stream(exchange))))
        expect_message(stream);
    else
        stop_receiving(stream);
    cvd_stream_respond(stream);
}

static void advance_if_due(cvd_grpc_stream *stream)
{
    if (cvd_exchange_is_whole(stream->receiving) || cvd_exchange_ends_stream(stream->receiving))
        advance(stream);
}

static void refuse(cvd_grpc_stream *stream, cvd_grpc_status status, cvd_outcome outcome,
                   const char *message)
{
    stream->receiving->status = status;
    stream->receiving->started = true;
    cvd_call_refuse(&stream->receiving->call, outcome, "%s", message);
    advance(stream);
}

/* Up to eight digits and a unit. False if it is malformed. */
static bool read_deadline(cvd_grpc_stream *stream, const char *timeout)
{
    static const char units[] = "numSMH";
    static const double unit_ns[] = {1, 1e3, 1e6, 1e9, 60e9, 3600e9};
    const size_t digits = strspn(timeout, "0123456789");
    const char *unit = timeout[digits] ? strchr(units, timeout[digits]) : NULL;
    if (digits < 1 || digits > 8 || !unit || timeout[digits + 1])
        return false;
    const double ns = (double)strtol(timeout, NULL, 10) * unit_ns[unit - units];
    if (ns < 0x1p60) {
        stream->deadline_ns = cvd_now_ns() + (int64_t)ns;
        cvd_loop_review_by(stream->session->loop, stream->deadline_ns);
    }
    return true;
}

static bool is_grpc(const char *content_type)
{
    return content_type && (strcmp(content_type, "application/grpc") == 0 ||
                            strncmp(content_type, "application/grpc;", 17) == 0 ||
                            strncmp(content_type, "application/grpc+proto", 22) == 0);
}

void cvd_stream_start(cvd_grpc_stream *stream)
{
    static const cvd_grpc_method unknown = {.kind = CVD_METHOD_CONTROL};
    const char *path = cvd_stream_header(stream, CVD_HEADER_PATH);
    const char *verb = cvd_stream_header(stream, CVD_HEADER_METHOD);
    const char *timeout = cvd_stream_header(stream, CVD_HEADER_TIMEOUT);
    const bool fits = stream->header_bytes <= CVD_MAX_HEADER_BYTES;
    if (fits && (!path || !verb || strcmp(verb, "POST") != 0 ||
                 !is_grpc(cvd_stream_header(stream, CVD_HEADER_CONTENT_TYPE)))) {
        cvd_stream_refuse_as_http(stream, verb && strcmp(verb, "POST") == 0 ? "415" : "405",
                                  "this port takes only a POST of application/grpc");
        return;
    }
    const cvd_grpc_method *method = fits ? cvd_method_find(path) : NULL;
    stream->method = method ? method : &unknown;
    expect_message(stream);
    if (!stream->receiving)
        return;
    cvd_call *call = &stream->receiving->call;
    cvd_call_choose_id(call, cvd_stream_header(stream, CVD_HEADER_REQUEST_ID));
    memcpy(stream->request_id, call->id, sizeof call->id);
    char message[300];
    if (!fits) {
        snprintf(message, sizeof message, "the headers are over the limit of %d bytes",
                 CVD_MAX_HEADER_BYTES);
        refuse(stream, CVD_GRPC_RESOURCE_EXHAUSTED, CVD_TOO_LARGE, message);
    } else if (cvd_method_needs_token(stream->method) &&
               !cvd_call_check_token(call, cvd_stream_header(stream, CVD_HEADER_AUTHORIZATION))) {
        advance(stream);
    } else if (!method) {
        snprintf(message, sizeof message, "there is no method %.200s", path);
        refuse(stream, CVD_GRPC_UNIMPLEMENTED, CVD_NOT_FOUND, message);
    } else if (timeout && !read_deadline(stream, timeout)) {
        refuse(stream, CVD_GRPC_INTERNAL, CVD_BAD_REQUEST,
               "grpc-timeout is not up to 8 digits and one of H, M, S, m, u and n");
    } else if (!method->repeats) {
        cvd_exchange_start(stream->receiving);
        advance_if_due(stream);
    }
}

static bool is_listening(const cvd_grpc_stream *stream)
{
    return stream->receiving && !stream->watched_status;
}

static bool is_full(const cvd_grpc_stream *stream)
{
    return stream->reply_count >= CVD_MAX_PIPELINED ||
           (stream->reply_count > 0 && stream->rows > stream->most_rows);
}

/* Gives how many bytes it is done with. It stops between messages while too many await replies. */
static size_t feed(cvd_grpc_stream *stream, const char *bytes, size_t count)
{
    size_t taken = 0;
    while (taken < count && is_listening(stream)) {
        if (!stream->receiving->started && is_full(stream))
            break;
        taken += cvd_exchange_take(stream->receiving, bytes + taken, count - taken);
        advance_if_due(stream);
    }
    taken = is_listening(stream) ? taken : count;
    nghttp2_session_consume_stream(stream->session->http2, stream->id, taken);
    return taken;
}

/* The stream's window bounds the backlog, which counts as the memory of the next message. */
static void hold_backlog(cvd_grpc_stream *stream)
{
    cvd_call *call = &stream->receiving->call;
    if (stream->backlog.failed)
        cvd_call_refuse(call, CVD_NO_MEMORY, "out of host memory");
    else if (cvd_connection_enter(call->connection, CVD_CONNECTION_WAITING))
        cvd_call_hold(call, (int64_t)stream->backlog.length);
    if (call->outcome != CVD_ANSWERED)
        advance(stream);
}

void cvd_stream_take(cvd_grpc_stream *stream, const char *bytes, size_t count)
{
    const size_t taken =
        stream->backlog.length > 0 && stream->receiving ? 0 : feed(stream, bytes, count);
    if (taken < count) {
        cvd_text_append(&stream->backlog, bytes + taken, count - taken);
        hold_backlog(stream);
    }
}

void cvd_stream_end_input(cvd_grpc_stream *stream)
{
    stream->input_ended = true;
    if (!is_listening(stream) || stream->backlog.length > 0)
        return;
    if (stream->receiving->started)
        refuse(stream, CVD_GRPC_INTERNAL, CVD_BAD_REQUEST,
               "the stream ended before its message did");
    else
        cvd_stream_finish(stream, CVD_GRPC_OK, NULL);
}

/* The backlog is moved out of the stream, since a refusal would free it mid-way. */
void cvd_stream_take_backlog(cvd_grpc_stream *stream)
{
    if (!stream->receiving || stream->backlog.length == 0 || is_full(stream))
        return;
    cvd_text backlog = stream->backlog;
    size_t taken = stream->backlog_taken;
    stream->backlog = (cvd_text){0};
    stream->backlog_taken = 0;
    cvd_call_hold(&stream->receiving->call, 0);
    taken += feed(stream, backlog.data + taken, backlog.length - taken);
    if (taken == backlog.length) {
        cvd_text_free(&backlog);
        if (stream->input_ended)
            cvd_stream_end_input(stream);
        return;
    }
    if (taken >= backlog.length / 2) { /* so that each byte is moved about once */
        backlog.length -= taken;
        memmove(backlog.data, backlog.data + taken, backlog.length);
        taken = 0;
    }
    stream->backlog = backlog;
    stream->backlog_taken = taken;
    hold_backlog(stream);
}

cvd_exchange *cvd_stream_next_reply(cvd_grpc_stream *stream)
{
    cvd_exchange *first = STAILQ_FIRST(&stream->replies);
    if (!first || first->running)
        return NULL;
    if (first->call.replied || cvd_exchange_seal(first))
        return first;
    set_status(stream, cvd_exchange_status(first), first->call.error.text);
    drop_calls(stream);
    return NULL;
}

void cvd_stream_pop_reply(cvd_grpc_stream *stream)
{
    remove_first_reply(stream, true);
    stream->session->has_backlog |= stream->backlog.length > 0;
}

/* The health is asked for as if the request had come again, and sent only if it has changed. */
static void watch(cvd_grpc_stream *stream, int64_t now_ns)
{
    cvd_loop_review_by(stream->session->loop, now_ns + WATCH_GAP_NS);
    if (stream->reply_count > 0)
        return;
    cvd_method_answer(stream->receiving);
    const bool changed = status_in(&stream->receiving->call.reply) != stream->watched_status;
    cvd_text_free(&stream->receiving->call.reply);
    if (changed)
        advance(stream);
}

static bool was_cut(const cvd_exchange *exchange)
{
    return exchange && cvd_connection_read_fate(exchange->call.connection) != CVD_CONNECTION_OPEN;
}

/* The refusal of an upload that was cut still waits for its turn, and is not meant here. */
static cvd_exchange *find_cut_reply(const cvd_grpc_stream *stream)
{
    cvd_exchange *reply = STAILQ_FIRST(&stream->replies);
    while (reply &&
           (reply->running || !(reply->call.received || reply->call.replied) || !was_cut(reply)))
        reply = STAILQ_NEXT(reply, link);
    return reply;
}

void cvd_stream_review(cvd_grpc_stream *stream, int64_t now_ns)
{
    cvd_exchange *cut = find_cut_reply(stream);
    if (now_ns >= stream->deadline_ns) {
        stream->deadline_ns = CVD_NEVER;
        cvd_stream_abort(stream, CVD_GRPC_DEADLINE_EXCEEDED,
                         "the deadline in grpc-timeout has passed");
    } else if (cut) {
        cvd_call_count(&cut->call);
        cut->call.replied = true;
        cvd_stream_abort(stream, CVD_GRPC_UNAVAILABLE,
                         "replies were waiting behind an earlier request, and their memory was "
                         "needed (--transfer-memory)");
    } else if (was_cut(stream->receiving) && stream->receiving->started) {
        advance(stream);
    } else if (was_cut(stream->receiving)) {
        cvd_stream_finish(stream, CVD_GRPC_UNAVAILABLE,
                          "the stream was idle, and its place was needed");
    } else if (stream->watched_status) {
        watch(stream, now_ns);
    }
    cvd_loop_review_by(stream->session->loop, stream->deadline_ns);
}
