/* HTTP/2's frames, to and from nghttp2. */
#include "server/grpc/internal.h"

#include "base/arith.h"
#include "base/utf8.h"

#include <stdio.h>
#include <string.h>

enum { MOST_FRAME_BYTES = 1 << 20, MOST_SENT_HEADERS = 6 };

static const char *const header_names[CVD_HEADER_COUNT] = {
    [CVD_HEADER_PATH] = ":path",
    [CVD_HEADER_METHOD] = ":method",
    [CVD_HEADER_CONTENT_TYPE] = "content-type",
    [CVD_HEADER_AUTHORIZATION] = "authorization",
    [CVD_HEADER_TIMEOUT] = "grpc-timeout",
    [CVD_HEADER_ENCODING] = "grpc-encoding",
    [CVD_HEADER_REQUEST_ID] = "x-request-id",
    [CVD_HEADER_TRACEPARENT] = "traceparent",
    [CVD_HEADER_CLOSE_ON_ERROR] = "triton_grpc_error",
};

/* Sending */

typedef struct {
    nghttp2_nv fields[MOST_SENT_HEADERS];
    size_t count;
    char status[4];
    cvd_text message;
} header_block;

static void add_header(header_block *block, const char *name, const char *value)
{
    block->fields[block->count++] =
        (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), 0};
}

static void add_opening(header_block *block, const cvd_grpc_stream *stream, const char *http_status)
{
    add_header(block, ":status", http_status);
    add_header(block, "content-type", "application/grpc");
    add_header(block, "grpc-accept-encoding", "gzip,deflate,identity");
    if (!stream->request_id[0])
        return;
    add_header(block, "x-request-id", stream->request_id);
    block->fields[block->count - 1].flags = NGHTTP2_NV_FLAG_NO_INDEX;
}

/* The message is UTF-8, with all but printable ASCII percent-encoded. No value may start or end
 * with a space. */
static void add_status(header_block *block, cvd_grpc_status status, const char *message)
{
    snprintf(block->status, sizeof block->status, "%d", (int)status);
    add_header(block, "grpc-status", block->status);
    if (!message)
        return;
    cvd_text valid = {0};
    cvd_utf8_append(&valid, message);
    for (size_t i = 0; i < valid.length; i++) {
        const unsigned char byte = (unsigned char)valid.data[i];
        const bool plain = (byte > ' ' && byte <= '~' && byte != '%') ||
                           (byte == ' ' && i > 0 && i + 1 < valid.length);
        cvd_text_printf(&block->message, plain ? "%c" : "%%%02X", byte);
    }
    cvd_text_free(&valid);
    if (block->message.data)
        add_header(block, "grpc-message", block->message.data);
}

/* If memory is too short to say anything else, the client must at least not wait for ever. */
static void check_submission(cvd_grpc_stream *stream, header_block *block, int code)
{
    cvd_text_free(&block->message);
    if (code != 0)
        nghttp2_submit_rst_stream(stream->session->http2, 0, stream->id, NGHTTP2_INTERNAL_ERROR);
}

static void send_only_status(cvd_grpc_stream *stream, const char *http_status,
                             cvd_grpc_status status, const char *message)
{
    header_block block = {0};
    add_opening(&block, stream, http_status);
    add_status(&block, status, message);
    stream->closed_by_us = true;
    check_submission(stream, &block,
                     nghttp2_submit_response(stream->session->http2, stream->id, block.fields,
                                             block.count, NULL));
}

void cvd_stream_refuse_as_http(cvd_grpc_stream *stream, const char *http_status,
                               const char *message)
{
    send_only_status(stream, http_status, CVD_GRPC_INTERNAL, message);
}

static bool has_nothing_left(const cvd_grpc_stream *stream)
{
    return stream->reply_count == 0 && !stream->receiving;
}

static size_t copy_reply(cvd_exchange *exchange, uint8_t *out, size_t room)
{
    const size_t at = exchange->sent_bytes, prefix_bytes = exchange->prefix_bytes;
    const bool in_prefix = at < prefix_bytes;
    const char *from =
        in_prefix ? exchange->prefix + at : exchange->call.reply.data + (at - prefix_bytes);
    const size_t left = prefix_bytes + (in_prefix ? 0 : exchange->call.reply.length) - at;
    const size_t count = left < room ? left : room;
    memcpy(out, from, count);
    exchange->sent_bytes += count;
    cvd_connection_note_bytes(exchange->call.connection, count);
    return count;
}

static ssize_t read_replies(nghttp2_session *http2, int32_t id, uint8_t *out, size_t room,
                            uint32_t *flags, nghttp2_data_source *source, void *unused)
{
    (void)unused;
    cvd_grpc_stream *stream = source->ptr;
    size_t count = 0;
    cvd_exchange *next;
    while ((next = cvd_stream_next_reply(stream)) && count < room) {
        count += copy_reply(next, out + count, room - count);
        if (next->sent_bytes == next->prefix_bytes + next->call.reply.length)
            cvd_stream_pop_reply(stream);
    }
    if (stream->closed_by_us || !has_nothing_left(stream))
        return count > 0 ? (ssize_t)count : NGHTTP2_ERR_DEFERRED;
    header_block block = {0};
    add_status(&block, stream->status, stream->message);
    stream->closed_by_us = true;
    check_submission(stream, &block, nghttp2_submit_trailer(http2, id, block.fields, block.count));
    *flags = NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    return (ssize_t)count;
}

void cvd_stream_respond(cvd_grpc_stream *stream)
{
    nghttp2_session *http2 = stream->session->http2;
    const bool has_reply = !stream->closed_by_us && cvd_stream_next_reply(stream);
    if (!has_reply && !has_nothing_left(stream))
        return;
    cvd_session_touch(stream->session);
    if (stream->closed_by_us)
        return;
    if (stream->responded) {
        nghttp2_session_resume_data(http2, stream->id);
    } else if (has_reply) {
        header_block block = {0};
        add_opening(&block, stream, "200");
        stream->responded = true;
        check_submission(
            stream, &block,
            nghttp2_submit_response(http2, stream->id, block.fields, block.count,
                                    &(nghttp2_data_provider){{.ptr = stream}, read_replies}));
    } else {
        send_only_status(stream, "200", stream->status, stream->message);
    }
}

/* A client that is still sending when its stream has been answered is told to stop. The ping of a
 * GOAWAY is submitted only now, since nghttp2 would send it first. */
static int on_frame_sent(nghttp2_session *http2, const nghttp2_frame *frame, void *context)
{
    const cvd_grpc_session *session = context;
    if (frame->hd.type == NGHTTP2_GOAWAY && session->state == CVD_SESSION_WARNED)
        nghttp2_submit_ping(http2, 0, NULL);
    const int32_t id = frame->hd.stream_id;
    if (frame->hd.type == NGHTTP2_HEADERS && frame->hd.flags & NGHTTP2_FLAG_END_STREAM &&
        nghttp2_session_get_stream_remote_close(http2, id) == 0)
        nghttp2_submit_rst_stream(http2, 0, id, NGHTTP2_NO_ERROR);
    return 0;
}

/* Receiving */

static bool opens_stream(const nghttp2_frame *frame)
{
    return frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
}

/* Calls that were cancelled count until they come back, or resets would lift the limit. */
static int on_headers_begin(nghttp2_session *http2, const nghttp2_frame *frame, void *context)
{
    cvd_grpc_session *session = context;
    if (!opens_stream(frame))
        return 0;
    const bool has_room = session->state < CVD_SESSION_SETTLED &&
                          session->stream_count + session->orphans < CVD_MAX_STREAMS;
    cvd_grpc_stream *stream = has_room ? cvd_stream_create(session, frame->hd.stream_id) : NULL;
    if (stream)
        return nghttp2_session_set_stream_user_data(http2, frame->hd.stream_id, stream);
    return nghttp2_submit_rst_stream(http2, 0, frame->hd.stream_id, NGHTTP2_REFUSED_STREAM);
}

static int on_header(nghttp2_session *http2, const nghttp2_frame *frame, nghttp2_rcbuf *name,
                     nghttp2_rcbuf *value, uint8_t flags, void *unused)
{
    enum { OVERHEAD_BYTES = 32 }; /* as HTTP/2 counts a header */
    (void)flags;
    (void)unused;
    cvd_grpc_stream *stream = nghttp2_session_get_stream_user_data(http2, frame->hd.stream_id);
    if (!stream || !opens_stream(frame))
        return 0;
    const nghttp2_vec text = nghttp2_rcbuf_get_buf(name);
    stream->header_bytes += text.len + nghttp2_rcbuf_get_buf(value).len + OVERHEAD_BYTES;
    /* One byte can stand for a long header, so going on far past the limit would be costly. */
    if (stream->header_bytes > (size_t)64 * CVD_MAX_HEADER_BYTES)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    for (int i = 0; i < CVD_HEADER_COUNT && stream->header_bytes <= CVD_MAX_HEADER_BYTES; i++) {
        if (!stream->headers[i] && strcmp((const char *)text.base, header_names[i]) == 0) {
            nghttp2_rcbuf_incref(value);
            stream->headers[i] = value;
        }
    }
    return 0;
}

static int on_data(nghttp2_session *http2, uint8_t flags, int32_t id, const uint8_t *bytes,
                   size_t count, void *unused)
{
    (void)flags;
    (void)unused;
    cvd_grpc_stream *stream = nghttp2_session_get_stream_user_data(http2, id);
    if (stream)
        cvd_stream_take(stream, (const char *)bytes, count);
    return nghttp2_session_consume_connection(http2, count) ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

static int on_frame(nghttp2_session *http2, const nghttp2_frame *frame, void *context)
{
    cvd_grpc_session *session = context;
    if (frame->hd.type == NGHTTP2_SETTINGS && !session->greeted) {
        session->greeted = true;
        cvd_session_note_running(session, 0);
    }
    if (frame->hd.type == NGHTTP2_PING && frame->hd.flags & NGHTTP2_FLAG_ACK &&
        session->state == CVD_SESSION_WARNED)
        cvd_session_settle(session);
    cvd_grpc_stream *stream = nghttp2_session_get_stream_user_data(http2, frame->hd.stream_id);
    if (!stream || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    if (opens_stream(frame))
        cvd_stream_start(stream);
    if (frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
        cvd_stream_end_input(stream);
    return 0;
}

static int on_stream_close(nghttp2_session *http2, int32_t id, uint32_t code, void *unused)
{
    (void)code;
    (void)unused;
    cvd_grpc_stream *stream = nghttp2_session_get_stream_user_data(http2, id);
    if (stream)
        cvd_stream_destroy(stream);
    return 0;
}

cvd_status cvd_frames_prepare(cvd_grpc_endpoint *endpoint, cvd_error *err)
{
    if (nghttp2_session_callbacks_new(&endpoint->callbacks) ||
        nghttp2_option_new(&endpoint->session_options))
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    nghttp2_session_callbacks *callbacks = endpoint->callbacks;
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_headers_begin);
    nghttp2_session_callbacks_set_on_header_callback2(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    nghttp2_option_set_no_auto_window_update(endpoint->session_options, 1);
    nghttp2_option_set_no_closed_streams(endpoint->session_options, 1);
    nghttp2_option_set_stream_reset_rate_limit(endpoint->session_options, CVD_MAX_RESETS,
                                               CVD_RESETS_PER_S);
    return CVD_OK;
}

bool cvd_frames_greet(cvd_grpc_session *session)
{
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, CVD_MAX_STREAMS},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, CVD_STREAM_WINDOW_BYTES},
        {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, MOST_FRAME_BYTES},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, CVD_MAX_HEADER_BYTES},
    };
    const cvd_grpc_endpoint *endpoint = session->loop->endpoint;
    return nghttp2_session_server_new2(&session->http2, endpoint->callbacks, session,
                                       endpoint->session_options) == 0 &&
           nghttp2_submit_settings(session->http2, 0, settings, CVD_COUNT(settings)) == 0 &&
           nghttp2_session_set_local_window_size(session->http2, 0, 0,
                                                 CVD_CONNECTION_WINDOW_BYTES) == 0;
}
