/* internal.h: what the files of the gRPC transport share.
 *
 * A loop has sessions, which are HTTP/2 connections. A session has streams, each of which is one
 * RPC. A stream has exchanges: a request message with its reply, and the call that carries them.
 * Only its loop's thread touches any of these, except for a call that is running. */
#pragma once

#include "server/grpc/endpoint.h"
#include "server/grpc/infer_reader.h"
#include "server/grpc/socket.h"
#include "server/kserve/control.h"

#include <nghttp2/nghttp2.h>
#include <protobuf-c/protobuf-c.h>
#include <uv.h>

typedef struct cvd_grpc_loop cvd_grpc_loop;
typedef struct cvd_grpc_session cvd_grpc_session;
typedef struct cvd_grpc_stream cvd_grpc_stream;
typedef struct cvd_exchange cvd_exchange;

typedef enum {
    CVD_GRPC_OK = 0,
    CVD_GRPC_CANCELLED = 1,
    CVD_GRPC_INVALID_ARGUMENT = 3,
    CVD_GRPC_DEADLINE_EXCEEDED = 4,
    CVD_GRPC_NOT_FOUND = 5,
    CVD_GRPC_ALREADY_EXISTS = 6,
    CVD_GRPC_PERMISSION_DENIED = 7,
    CVD_GRPC_RESOURCE_EXHAUSTED = 8,
    CVD_GRPC_UNIMPLEMENTED = 12,
    CVD_GRPC_INTERNAL = 13,
    CVD_GRPC_UNAVAILABLE = 14,
    CVD_GRPC_UNAUTHENTICATED = 16,
} cvd_grpc_status;

/* Before each message: whether it is compressed, and its length in four big-endian bytes. */
enum { CVD_PREFIX_BYTES = 5 };

typedef enum {
    CVD_METHOD_INFER,
    CVD_METHOD_CONTROL,
    CVD_METHOD_CHECK,
    CVD_METHOD_WATCH,
    CVD_METHOD_REFLECTION,
} cvd_method_kind;

typedef struct {
    const char *path;
    cvd_method_kind kind;
    bool repeats; /* the client may send many messages */
    cvd_control control;
    const ProtobufCMessageDescriptor *reply; /* for a control request */
} cvd_grpc_method;

struct cvd_grpc_endpoint {
    cvd_grpc_options options;
    cvd_listener listener;
    gnutls_certificate_credentials_t credentials;
    nghttp2_session_callbacks *callbacks;
    nghttp2_option *session_options;
    atomic_int exchanges; /* its address is also the port of their records */
    atomic_int unsettled; /* connections that may still start calls, and the listener */
    atomic_uint sheddings;
    atomic_bool quiescing, closing;
    atomic_flag polling;
    cvd_grpc_loop *loops;
    int loop_count;
};

struct cvd_grpc_loop {
    cvd_grpc_endpoint *endpoint;
    uv_loop_t uv;
    uv_async_t wakeup;
    uv_timer_t timer;
    uv_prepare_t before_wait;
    uv_poll_t listening; /* the first loop's alone */
    atomic_bool listens;
    bool started;
    pthread_t thread;
    atomic_int connections; /* with those still in the inbox */
    LIST_HEAD(, cvd_grpc_session) sessions, unflushed;
    int64_t review_ns; /* when the timer is due */
    int64_t accept_ns; /* when a pause in accepting ends */
    uint64_t events;
    char *buffer;

    pthread_mutex_t lock; /* guards the rest */
    STAILQ_HEAD(, cvd_work) inbox;
    bool wants_review;
};

enum { CVD_READ_BYTES = 256 << 10 };

typedef enum {
    CVD_SESSION_OPEN,
    CVD_SESSION_WARNED,  /* it has the first GOAWAY, and a ping that shows when it has read that */
    CVD_SESSION_SETTLED, /* it has the GOAWAY that names its last stream */
    CVD_SESSION_ENDING,  /* it has no calls left, and what is queued is being sent */
    CVD_SESSION_LINGERING, /* all is sent, and the client has a moment to close first */
    CVD_SESSION_CLOSED,
} cvd_session_state;

struct cvd_grpc_session {
    LIST_ENTRY(cvd_grpc_session) link, unflushed_link;
    cvd_grpc_loop *loop;
    cvd_socket socket;
    uv_poll_t poll;
    int polled; /* the events that it waits for */
    cvd_connection *record;
    nghttp2_session *http2;
    cvd_session_state state;
    int64_t state_ends_ns;
    unsigned sheddings; /* that there had been when it came */
    LIST_HEAD(, cvd_grpc_stream) streams;
    int stream_count;
    int running, orphans; /* calls on other threads, and those of them whose streams have ended */
    bool greeted, unflushed, has_backlog, released;
    cvd_text output;
    size_t output_sent;
};

typedef enum {
    CVD_HEADER_PATH,
    CVD_HEADER_METHOD,
    CVD_HEADER_CONTENT_TYPE,
    CVD_HEADER_AUTHORIZATION,
    CVD_HEADER_TIMEOUT,
    CVD_HEADER_ENCODING,
    CVD_HEADER_REQUEST_ID,
    CVD_HEADER_TRACEPARENT,
    CVD_HEADER_CLOSE_ON_ERROR,
    CVD_HEADER_COUNT
} cvd_grpc_header;

struct cvd_grpc_stream {
    LIST_ENTRY(cvd_grpc_stream) link;
    cvd_grpc_session *session;
    int32_t id;
    nghttp2_rcbuf *headers[CVD_HEADER_COUNT];
    size_t header_bytes;
    const cvd_grpc_method *method;
    int64_t deadline_ns;
    char request_id[CVD_MAX_REQUEST_ID_BYTES + 1];

    cvd_exchange *receiving;             /* NULL once it takes no more messages */
    STAILQ_HEAD(, cvd_exchange) replies; /* in the order of their requests */
    int reply_count;
    int rows, most_rows; /* of those requests, and the most at which it takes another message */
    cvd_text backlog;    /* what has arrived while it took none */
    size_t backlog_taken;
    bool input_ended, responded, closed_by_us;
    int watched_status; /* the last that Watch reported, after which `receiving` is for the next */

    cvd_grpc_status status; /* for its trailers */
    char *message;
};

struct cvd_exchange {
    cvd_call call; /* first, so that the codec's functions can cast it back */
    STAILQ_ENTRY(cvd_exchange) link;
    cvd_grpc_session *session;
    cvd_grpc_stream *stream; /* NULL if that ended while the call was running */
    const cvd_grpc_method *method;
    cvd_work resumption;
    bool started, running;
    cvd_grpc_status status; /* where a refusal's is not the one that goes with its outcome */

    char prefix[CVD_PREFIX_BYTES + CVD_MAX_FIELD_HEAD_BYTES]; /* the request's, then the reply's */
    size_t prefix_bytes, sent_bytes;
    int64_t size, missing_bytes; /* of the request */
    bool compressed;
    cvd_text body; /* unless the reader takes it as it arrives */

    cvd_infer_reader reader;
    bool opened; /* its call has been, though perhaps without an instance */
    int rows;    /* the most that it can add to its model's queue */
    int64_t limit_bytes;
    cvd_text id; /* the request's own, for an error on a stream */

    cvd_control_request control;
    char model[CVD_MAX_MODEL_NAME_BYTES + 1], region[CVD_MAX_MODEL_NAME_BYTES + 1];
};

static inline const char *cvd_stream_header(const cvd_grpc_stream *stream, cvd_grpc_header header)
{
    nghttp2_rcbuf *value = stream->headers[header];
    return value ? (const char *)nghttp2_rcbuf_get_buf(value).base : NULL;
}

/* endpoint.c. The first two are for any thread, and the second takes a loop. */
void cvd_loop_post(cvd_grpc_loop *loop, cvd_work *work);
void cvd_loop_request_review(void *loop);
/* A review looks at every session and stream, for cuts, deadlines and a stop. */
void cvd_loop_review_by(cvd_grpc_loop *loop, int64_t due_ns);

/* session.c */
void cvd_session_adopt(cvd_grpc_loop *loop, int fd);
void cvd_session_review(cvd_grpc_session *session, int64_t now_ns);
void cvd_session_settle(cvd_grpc_session *session);
/* Says that nghttp2 may have something to send, which the next flush of the loop does. */
void cvd_session_touch(cvd_grpc_session *session);
void cvd_sessions_flush(cvd_grpc_loop *loop);
/* Counts a call in or out of `running`. The session may be gone after the last has come back. */
void cvd_session_note_running(cvd_grpc_session *session, int change);

/* frames.c: nghttp2's callbacks, and the frames that a stream sends. */
cvd_status cvd_frames_prepare(cvd_grpc_endpoint *endpoint, cvd_error *err);
bool cvd_frames_greet(cvd_grpc_session *session);
/* Sends what the stream has ready: replies, and after the last of them its status. */
void cvd_stream_respond(cvd_grpc_stream *stream);
void cvd_stream_refuse_as_http(cvd_grpc_stream *stream, const char *http_status,
                               const char *message);

/* stream.c */
cvd_grpc_stream *cvd_stream_create(cvd_grpc_session *session, int32_t id);
void cvd_stream_destroy(cvd_grpc_stream *stream);
void cvd_stream_start(cvd_grpc_stream *stream); /* once its headers are whole */
void cvd_stream_take(cvd_grpc_stream *stream, const char *bytes, size_t count);
void cvd_stream_end_input(cvd_grpc_stream *stream);
void cvd_stream_take_backlog(cvd_grpc_stream *stream);
void cvd_stream_review(cvd_grpc_stream *stream, int64_t now_ns);
/* Takes no more messages, and ends with that status after the replies that are due. */
void cvd_stream_finish(cvd_grpc_stream *stream, cvd_grpc_status status, const char *message);
/* Drops its calls, and ends with that status at once. */
void cvd_stream_abort(cvd_grpc_stream *stream, cvd_grpc_status status, const char *message);
/* The reply that is next to be sent; NULL if it is not ready. It may abort the stream instead. */
cvd_exchange *cvd_stream_next_reply(cvd_grpc_stream *stream);
void cvd_stream_pop_reply(cvd_grpc_stream *stream); /* once it has been sent */

/* exchange.c */
cvd_exchange *cvd_exchange_create(cvd_grpc_stream *stream); /* NULL at the limit */
void cvd_exchange_start(cvd_exchange *exchange);
/* Gives how many of the bytes belong to its message. */
size_t cvd_exchange_take(cvd_exchange *exchange, const char *bytes, size_t count);
static inline bool cvd_exchange_is_whole(const cvd_exchange *exchange)
{
    return exchange->prefix_bytes == CVD_PREFIX_BYTES && exchange->missing_bytes == 0;
}
void cvd_exchange_run(cvd_exchange *exchange);
/* Whether it was refused in a way that ends its stream. */
bool cvd_exchange_ends_stream(const cvd_exchange *exchange);
cvd_grpc_status cvd_exchange_status(const cvd_exchange *exchange);
/* Counts it, and makes its reply a message. False if that fails, as cvd_exchange_ends_stream. */
bool cvd_exchange_seal(cvd_exchange *exchange);
/* One that is running is cancelled, and closed when it comes back. */
void cvd_exchange_close(cvd_exchange *exchange, bool delivered);

/* inference.c: ModelInfer and ModelStreamInfer. The last three are parts of the codec. */
void cvd_grpc_infer_open(cvd_exchange *exchange); /* once the prefix is whole */
void cvd_grpc_infer_take(cvd_exchange *exchange, const char *bytes, size_t count);
void cvd_grpc_infer_submit(cvd_exchange *exchange);
uint64_t cvd_grpc_infer_peek_timeout_us(cvd_call *call);
cvd_status cvd_grpc_infer_decode(cvd_call *call);
void cvd_grpc_infer_encode(cvd_call *call, const cvd_model *model, const cvd_output *outputs);

/* methods.c: the table of methods, and all but the inferences. */
const cvd_grpc_method *cvd_method_find(const char *path); /* NULL if there is none */
bool cvd_method_needs_token(const cvd_grpc_method *method);
/* Sets the call's model from the two fields that name one. */
bool cvd_method_find_model(cvd_call *call, const char *name, const char *version);
/* Fills the call's reply from the body, refuses it, or defers it. */
void cvd_method_answer(cvd_exchange *exchange);
