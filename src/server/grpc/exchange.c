/* One request message and its reply, around the call that carries them. */
#include "server/grpc/internal.h"

#include "base/arith.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void discard(cvd_call *call)
{
    cvd_exchange *exchange = (cvd_exchange *)call;
    cvd_infer_reader_free(&exchange->reader);
    cvd_text_free(&exchange->body);
}

/* The reply is encoded at once, so that one which waits for its turn keeps no model alive. It may
 * be evicted meanwhile, since the call that it waits for may be waiting for its memory. */
static void resume(void *context)
{
    cvd_exchange *exchange = context;
    cvd_grpc_session *session = exchange->session;
    exchange->running = false;
    cvd_call_resume(&exchange->call);
    if (exchange->stream) {
        cvd_call_reply(&exchange->call);
        cvd_connection_rest(exchange->call.connection);
        cvd_stream_respond(exchange->stream);
    } else {
        session->orphans--;
        cvd_exchange_close(exchange, false);
    }
    cvd_session_note_running(session, -1);
}

static void post_resumption(cvd_call *call)
{
    cvd_exchange *exchange = (cvd_exchange *)call;
    exchange->resumption = (cvd_work){.run = resume, .context = exchange};
    cvd_loop_post(exchange->session->loop, &exchange->resumption);
}

static const cvd_codec codec = {.decode = cvd_grpc_infer_decode,
                                .encode = cvd_grpc_infer_encode,
                                .discard = discard,
                                .done = post_resumption,
                                .peek_timeout_us = cvd_grpc_infer_peek_timeout_us};

cvd_exchange *cvd_exchange_create(cvd_grpc_stream *stream)
{
    cvd_grpc_session *session = stream->session;
    cvd_grpc_endpoint *endpoint = session->loop->endpoint;
    cvd_service *service = endpoint->options.service;
    const cvd_multiplexed record = {.port = &endpoint->exchanges,
                                    .socket = session->socket.fd,
                                    .is_call = true,
                                    .notify = cvd_loop_request_review,
                                    .context = session->loop};
    const int excess = ++endpoint->exchanges - CVD_MAX_GRPC_CALLS;
    const bool has_room =
        excess <= 0 || cvd_connections_free_connections(&service->connections, record.port, excess);
    cvd_exchange *exchange = has_room ? calloc(1, sizeof *exchange) : NULL;
    cvd_call *call = exchange ? &exchange->call : NULL;
    if (!call ||
        !(call->connection = cvd_connections_add_multiplexed(&service->connections, &record))) {
        free(exchange);
        endpoint->exchanges--;
        cvd_counters_count(service->registry.unmatched, 0, CVD_NO_CONNECTION);
        return NULL;
    }
    call->service = service;
    call->codec = &codec;
    call->wanted_version = CVD_LATEST_VERSION;
    exchange->session = session;
    exchange->stream = stream;
    exchange->method = stream->method;
    return exchange;
}

void cvd_exchange_start(cvd_exchange *exchange)
{
    const cvd_grpc_stream *stream = exchange->stream;
    const cvd_grpc_method *method = exchange->method;
    cvd_call *call = &exchange->call;
    exchange->started = true;
    cvd_connection_enter(call->connection, CVD_CONNECTION_RECEIVING);
    memcpy(call->id, stream->request_id, sizeof call->id);
    cvd_call_note_trace(call, cvd_stream_header(stream, CVD_HEADER_TRACEPARENT));
    if (cvd_method_needs_token(method) &&
        !cvd_call_check_token(call, cvd_stream_header(stream, CVD_HEADER_AUTHORIZATION)))
        return;
    call->is_inference = method->kind == CVD_METHOD_INFER;
    if (call->is_inference)
        cvd_call_admit(call);
    else
        cvd_control_check_allowed(call, method->control);
}

static void read_prefix(cvd_exchange *exchange)
{
    cvd_call *call = &exchange->call;
    uint32_t length;
    memcpy(&length, exchange->prefix + 1, sizeof length);
    exchange->size = exchange->missing_bytes = ntohl(length);
    exchange->compressed = exchange->prefix[0] != 0;
    if (call->outcome != CVD_ANSWERED)
        return;
    const char *encoding = cvd_stream_header(exchange->stream, CVD_HEADER_ENCODING);
    if (exchange->compressed &&
        (exchange->prefix[0] != 1 || cvd_coding_parse(encoding) == CVD_IDENTITY)) {
        exchange->status = CVD_GRPC_INTERNAL;
        cvd_call_refuse(call, CVD_BAD_REQUEST,
                        "the message starts with byte %u, expected 0, or 1 with a grpc-encoding",
                        (unsigned char)exchange->prefix[0]);
    } else if (exchange->compressed && cvd_coding_parse(encoding) == CVD_UNKNOWN_CODING) {
        cvd_call_refuse(call, CVD_UNSUPPORTED_ENCODING,
                        "grpc-encoding is \"%.40s\", expected one of " CVD_CODINGS_TAKEN, encoding);
    } else if (call->is_inference) {
        cvd_grpc_infer_open(exchange);
    } else if (exchange->size > CVD_MAX_ENVELOPE_BYTES) {
        cvd_call_refuse(call, CVD_TOO_LARGE, "this method takes a message of at most %d bytes",
                        CVD_MAX_ENVELOPE_BYTES);
    }
}

size_t cvd_exchange_take(cvd_exchange *exchange, const char *bytes, size_t count)
{
    cvd_call *call = &exchange->call;
    if (!exchange->started)
        cvd_exchange_start(exchange);
    if (exchange->prefix_bytes < CVD_PREFIX_BYTES) {
        count =
            (size_t)cvd_min((int64_t)count, (int64_t)(CVD_PREFIX_BYTES - exchange->prefix_bytes));
        memcpy(exchange->prefix + exchange->prefix_bytes, bytes, count);
        exchange->prefix_bytes += count;
        if (exchange->prefix_bytes == CVD_PREFIX_BYTES)
            read_prefix(exchange);
        return count;
    }
    count = (size_t)cvd_min((int64_t)count, exchange->missing_bytes);
    exchange->missing_bytes -= (int64_t)count;
    cvd_connection_note_bytes(call->connection, count);
    if (cvd_call_is_inferring(call)) {
        cvd_grpc_infer_take(exchange, bytes, count);
    } else if (call->outcome == CVD_ANSWERED) {
        cvd_text_append(&exchange->body, bytes, count);
        cvd_call_hold(call, (int64_t)exchange->body.length);
    }
    return count;
}

/* A call that was received belongs to other threads until it is resumed. */
void cvd_exchange_run(cvd_exchange *exchange)
{
    cvd_call *call = &exchange->call;
    if (!cvd_connection_enter(call->connection, CVD_CONNECTION_WAITING))
        cvd_call_fail_as(call, cvd_connection_explain(call->connection, &call->error));
    if (call->outcome == CVD_ANSWERED)
        (call->is_inference ? cvd_grpc_infer_submit : cvd_method_answer)(exchange);
    exchange->running = call->received;
    if (exchange->running)
        cvd_session_note_running(exchange->session, 1);
}

cvd_grpc_status cvd_exchange_status(const cvd_exchange *exchange)
{
    if (exchange->status != CVD_GRPC_OK)
        return exchange->status;
    switch (cvd_outcome_describe(exchange->call.outcome).code) {
    case 400:
        return exchange->control.name_is_taken ? CVD_GRPC_ALREADY_EXISTS
                                               : CVD_GRPC_INVALID_ARGUMENT;
    case 401:
        return CVD_GRPC_UNAUTHENTICATED;
    case 403:
        return CVD_GRPC_PERMISSION_DENIED;
    case 404:
        return CVD_GRPC_NOT_FOUND;
    case 408:
        return CVD_GRPC_DEADLINE_EXCEEDED;
    case 413:
        return CVD_GRPC_RESOURCE_EXHAUSTED;
    case 415:
        return CVD_GRPC_UNIMPLEMENTED;
    case 500:
        return CVD_GRPC_INTERNAL;
    case 503:
        return CVD_GRPC_UNAVAILABLE;
    default:
        return CVD_GRPC_CANCELLED;
    }
}

/* On a stream of inferences an error is a reply, unless the next message could not do better, or
 * this one is too long to sit through. */
bool cvd_exchange_ends_stream(const cvd_exchange *exchange)
{
    const cvd_outcome outcome = exchange->call.outcome;
    if (outcome == CVD_ANSWERED)
        return false;
    const char *asked = cvd_stream_header(exchange->stream, CVD_HEADER_CLOSE_ON_ERROR);
    return !exchange->call.is_inference || !exchange->method->repeats ||
           (asked && strcmp(asked, "true") == 0) || exchange->status != CVD_GRPC_OK ||
           outcome == CVD_STOPPING || outcome == CVD_TOO_LARGE ||
           outcome == CVD_UNSUPPORTED_ENCODING ||
           cvd_connection_read_fate(exchange->call.connection) != CVD_CONNECTION_OPEN;
}

/* The fields of a ModelStreamInferResponse, and the id of the response in it. */
enum { ERROR_MESSAGE = 1, INFER_RESPONSE = 2, ID = 3 };

static void write_stream_error(cvd_exchange *exchange)
{
    cvd_text *out = &exchange->call.reply;
    cvd_proto_put_string(out, ERROR_MESSAGE, exchange->call.error.text);
    const size_t opened = cvd_proto_open(out, INFER_RESPONSE);
    cvd_proto_put_string(out, ID, exchange->id.data ? exchange->id.data : "");
    cvd_proto_close(out, opened);
    cvd_call_hold(&exchange->call, (int64_t)cvd_min((int64_t)out->length, CVD_MAX_ENVELOPE_BYTES));
}

bool cvd_exchange_seal(cvd_exchange *exchange)
{
    cvd_call *call = &exchange->call;
    if (call->outcome == CVD_ANSWERED && call->reply.failed)
        cvd_call_refuse(call, CVD_NO_MEMORY, "out of host memory for the reply");
    else if (call->reply.length > CVD_MAX_MESSAGE_BYTES - sizeof exchange->prefix)
        cvd_call_refuse(call, CVD_TOO_LARGE,
                        "the reply has %zu bytes, and a message holds under 2 GiB",
                        call->reply.length);
    else if (call->outcome == CVD_ANSWERED && !call->is_inference)
        cvd_call_hold(call, (int64_t)call->reply.length);
    cvd_call_count(call);
    call->replied = true;
    if (cvd_exchange_ends_stream(exchange))
        return false;
    exchange->prefix_bytes = CVD_PREFIX_BYTES;
    if (call->outcome != CVD_ANSWERED) {
        write_stream_error(exchange);
    } else if (call->is_inference && exchange->method->repeats) {
        char *head = exchange->prefix + CVD_PREFIX_BYTES;
        head[0] = CVD_BYTES_KEY(INFER_RESPONSE);
        exchange->prefix_bytes += 1 + cvd_proto_write_varint(head + 1, call->reply.length);
    }
    const size_t length = exchange->prefix_bytes - CVD_PREFIX_BYTES + call->reply.length;
    exchange->prefix[0] = 0;
    memcpy(exchange->prefix + 1, &(uint32_t){htonl((uint32_t)length)}, sizeof(uint32_t));
    cvd_connection_enter(call->connection, CVD_CONNECTION_SENDING);
    return true;
}

void cvd_exchange_close(cvd_exchange *exchange, bool delivered)
{
    cvd_call *call = &exchange->call;
    if (exchange->running) {
        exchange->stream = NULL;
        exchange->session->orphans++;
        cvd_call_cancel(call);
        return;
    }
    call->replied |= !exchange->started; /* a place that was kept for a message is no request */
    cvd_call_close(call, delivered);
    cvd_connections_remove(&call->service->connections, call->connection);
    exchange->session->loop->endpoint->exchanges--;
    cvd_text_free(&exchange->id);
    free(exchange);
}
