/* One connection: its bytes to and from the socket, and the steps by which it ends. It is always
 * read, so a hang-up or a cancellation is seen at once, and flow control holds a client back. */
#include "server/grpc/internal.h"

#include "base/clock.h"
#include "base/wait.h"

#include <stdlib.h>
#include <unistd.h>

/* For a client to answer the ping of a GOAWAY, and again to take the last bytes and close. */
enum { PATIENCE_NS = 1000000000 };
/* Frames are gathered for one write, and a connection then gives way to the others. */
enum { GATHERED_BYTES = 64 << 10, WRITES_AT_ONCE = 16 };
/* A client that reads nothing cannot have more frames waiting than its streams account for. */
enum { MOST_QUEUED_FRAMES = 8 * CVD_MAX_STREAMS };

static void on_event(uv_poll_t *poll, int status, int events);

static void enter_state(cvd_grpc_session *session, cvd_session_state state, int64_t lasts_ns)
{
    if (session->state < CVD_SESSION_SETTLED && state >= CVD_SESSION_SETTLED)
        session->loop->endpoint->unsettled--;
    session->state = state;
    session->state_ends_ns = lasts_ns ? cvd_now_ns() + lasts_ns : CVD_NEVER;
    cvd_loop_review_by(session->loop, session->state_ends_ns);
}

static void release(uv_handle_t *poll)
{
    cvd_grpc_session *session = poll->data;
    session->released = true;
    if (session->running == 0)
        free(session);
}

static void close_session(cvd_grpc_session *session)
{
    cvd_grpc_loop *loop = session->loop;
    enter_state(session, CVD_SESSION_CLOSED, 0);
    while (!LIST_EMPTY(&session->streams))
        cvd_stream_destroy(LIST_FIRST(&session->streams));
    nghttp2_session_del(session->http2);
    cvd_text_free(&session->output);
    cvd_connections_remove(&loop->endpoint->options.service->connections, session->record);
    LIST_REMOVE(session, link);
    if (session->unflushed)
        LIST_REMOVE(session, unflushed_link);
    uv_close((uv_handle_t *)&session->poll, release);
    cvd_socket_close(&session->socket);
    loop->connections--;
}

/* A connection without running calls may be cut when its place is needed, and at no other time. */
void cvd_session_note_running(cvd_grpc_session *session, int change)
{
    session->running += change;
    if (session->released && session->running == 0)
        free(session);
    else if (session->state != CVD_SESSION_CLOSED && session->running == 0)
        cvd_connection_rest(session->record);
    else if (session->state != CVD_SESSION_CLOSED && change > 0)
        cvd_connection_enter(session->record, CVD_CONNECTION_WAITING);
}

void cvd_session_touch(cvd_grpc_session *session)
{
    if (!session->unflushed)
        LIST_INSERT_HEAD(&session->loop->unflushed, session, unflushed_link);
    session->unflushed = true;
}

static void poll_for(cvd_grpc_session *session, int events)
{
    if (events != session->polled)
        uv_poll_start(&session->poll, events, on_event);
    session->polled = events;
}

static void take_backlogs(cvd_grpc_session *session)
{
    session->has_backlog = false;
    for (cvd_grpc_stream *s = LIST_FIRST(&session->streams); s; s = LIST_NEXT(s, link))
        cvd_stream_take_backlog(s);
}

static bool gather(cvd_grpc_session *session)
{
    session->output.length = session->output_sent = 0;
    while (session->output.length < GATHERED_BYTES) {
        const uint8_t *bytes;
        const ssize_t count = nghttp2_session_mem_send(session->http2, &bytes);
        if (count < 0)
            return false;
        if (count > 0)
            cvd_text_append(&session->output, bytes, (size_t)count);
        else if (session->has_backlog)
            take_backlogs(session);
        else
            break;
    }
    return !session->output.failed;
}

/* Closing a socket that the client still writes to would reset it, and destroy unread replies. */
static void linger(cvd_grpc_session *session)
{
    cvd_socket_end_writing(&session->socket);
    enter_state(session, CVD_SESSION_LINGERING, PATIENCE_NS);
}

/* False if the connection is broken. */
static bool flush(cvd_grpc_session *session)
{
    if (session->socket.in_handshake || session->state == CVD_SESSION_LINGERING) {
        poll_for(session,
                 cvd_socket_handshake_writes(&session->socket) ? UV_WRITABLE : UV_READABLE);
        return true;
    }
    cvd_text *output = &session->output;
    for (int i = 0; i < WRITES_AT_ONCE; i++) {
        if (session->output_sent == output->length && !gather(session))
            return false;
        if (output->length == 0) {
            if (session->state == CVD_SESSION_ENDING ||
                !(nghttp2_session_want_read(session->http2) ||
                  nghttp2_session_want_write(session->http2)))
                linger(session);
            poll_for(session, UV_READABLE);
            return true;
        }
        const ssize_t count =
            cvd_socket_write(&session->socket, output->data + session->output_sent,
                             output->length - session->output_sent);
        if (count == CVD_SOCKET_ENDED)
            return false;
        if (count == 0)
            break;
        session->output_sent += (size_t)count;
        cvd_connection_note_bytes(session->record, (size_t)count);
    }
    poll_for(session, UV_READABLE | UV_WRITABLE);
    return nghttp2_session_get_outbound_queue_size(session->http2) <= MOST_QUEUED_FRAMES;
}

void cvd_sessions_flush(cvd_grpc_loop *loop)
{
    while (!LIST_EMPTY(&loop->unflushed)) {
        cvd_grpc_session *session = LIST_FIRST(&loop->unflushed);
        if (flush(session)) {
            LIST_REMOVE(session, unflushed_link);
            session->unflushed = false;
        } else {
            close_session(session);
        }
    }
}

/* The likeliest cause of a wrong first line is an HTTP/1.1 client on the wrong port. */
static void point_to_http(cvd_grpc_session *session)
{
    static const char reply[] =
        "HTTP/1.1 505 HTTP Version Not Supported\r\nConnection: close\r\n\r\n"
        "This port speaks gRPC. HTTP is on the port of --listen.\n";
    cvd_socket_write(&session->socket, reply, sizeof reply - 1);
    linger(session);
}

static bool receive(cvd_grpc_session *session)
{
    char *buffer = session->loop->buffer;
    const ssize_t count = cvd_socket_read(&session->socket, buffer, CVD_READ_BYTES);
    if (count <= 0 || session->state == CVD_SESSION_LINGERING)
        return count != CVD_SOCKET_ENDED;
    cvd_connection_note_bytes(session->record, (size_t)count);
    const ssize_t taken =
        nghttp2_session_mem_recv(session->http2, (uint8_t *)buffer, (size_t)count);
    if (taken == NGHTTP2_ERR_BAD_CLIENT_MAGIC)
        point_to_http(session);
    return taken >= 0 || taken == NGHTTP2_ERR_BAD_CLIENT_MAGIC;
}

static void on_event(uv_poll_t *poll, int status, int events)
{
    cvd_grpc_session *session = poll->data;
    cvd_grpc_loop *loop = session->loop;
    loop->events++;
    const bool reads = events & UV_READABLE || session->socket.in_handshake;
    if (status < 0 || (reads && !receive(session)))
        close_session(session);
    else
        cvd_session_touch(session);
    cvd_sessions_flush(loop);
}

void cvd_session_adopt(cvd_grpc_loop *loop, int fd)
{
    cvd_grpc_endpoint *endpoint = loop->endpoint;
    cvd_grpc_session *session = calloc(1, sizeof *session);
    if (!session || uv_poll_init(&loop->uv, &session->poll, fd) != 0) {
        free(session);
        close(fd);
        endpoint->unsettled--;
        loop->connections--;
        return;
    }
    session->poll.data = session;
    session->loop = loop;
    session->sheddings = endpoint->sheddings;
    session->state_ends_ns = CVD_NEVER;
    LIST_INSERT_HEAD(&loop->sessions, session, link);
    session->record = cvd_connections_add_multiplexed(
        &endpoint->options.service->connections,
        &(cvd_multiplexed){
            .port = endpoint, .socket = fd, .notify = cvd_loop_request_review, .context = loop});
    if (!cvd_socket_open(&session->socket, fd, endpoint->credentials) || !session->record ||
        !cvd_frames_greet(session)) {
        close_session(session);
        return;
    }
    poll_for(session, UV_READABLE); /* the client speaks first, which shows what it is */
    if (endpoint->quiescing)
        cvd_loop_request_review(loop);
}

void cvd_session_settle(cvd_grpc_session *session)
{
    nghttp2_submit_goaway(session->http2, 0,
                          nghttp2_session_get_last_proc_stream_id(session->http2), NGHTTP2_NO_ERROR,
                          NULL, 0);
    enter_state(session, CVD_SESSION_SETTLED, 0);
    cvd_session_touch(session);
}

static void warn(cvd_grpc_session *session)
{
    nghttp2_submit_shutdown_notice(session->http2);
    enter_state(session, CVD_SESSION_WARNED, PATIENCE_NS);
    cvd_session_touch(session);
}

static void end(cvd_grpc_session *session, const char *why)
{
    for (cvd_grpc_stream *s = LIST_FIRST(&session->streams); s; s = LIST_NEXT(s, link))
        if (s->receiving || s->reply_count > 0)
            cvd_stream_abort(s, CVD_GRPC_UNAVAILABLE, why);
    if (session->state < CVD_SESSION_SETTLED)
        cvd_session_settle(session);
    enter_state(session, CVD_SESSION_ENDING, PATIENCE_NS);
    cvd_session_touch(session);
}

void cvd_session_review(cvd_grpc_session *session, int64_t now_ns)
{
    const cvd_grpc_endpoint *endpoint = session->loop->endpoint;
    const bool overdue = now_ns >= session->state_ends_ns;
    const bool cut = cvd_connection_read_fate(session->record) != CVD_CONNECTION_OPEN;
    if (cut && session->running == 0) { /* its place has been given to another */
        if (session->state < CVD_SESSION_ENDING) {
            end(session, "the connection was idle or had stalled, and its place was needed");
            flush(session);
        }
        close_session(session);
        return;
    }
    if (overdue && session->state >= CVD_SESSION_ENDING) {
        close_session(session);
        return;
    }
    for (cvd_grpc_stream *s = LIST_FIRST(&session->streams); s; s = LIST_NEXT(s, link))
        cvd_stream_review(s, now_ns);
    if (endpoint->closing && session->state < CVD_SESSION_ENDING)
        end(session, "the server is stopping");
    else if ((overdue || cut) && session->state < CVD_SESSION_SETTLED)
        cvd_session_settle(session);
    else if (session->state == CVD_SESSION_OPEN &&
             (endpoint->quiescing || session->sheddings != endpoint->sheddings))
        warn(session);
    cvd_loop_review_by(session->loop, cut ? now_ns + PATIENCE_NS / 10 : session->state_ends_ns);
}
