#include "server/grpc/internal.h"

#include "base/arith.h"
#include "base/awake.h"
#include "base/clock.h"
#include "base/wait.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Polling spans a small batch on a GPU, and a lone caller's pause before its next request. */
enum { POLL_NS = 1000000 };
enum { ACCEPTS_AT_ONCE = 64, ACCEPT_PAUSE_NS = 100000000, MOST_QUIESCING_NS = 1500000000 };

/* A loop that has something waiting has been woken already. */
static void wake(cvd_grpc_loop *loop, cvd_work *work)
{
    pthread_mutex_lock(&loop->lock);
    if (STAILQ_EMPTY(&loop->inbox) && !loop->wants_review)
        uv_async_send(&loop->wakeup);
    if (work)
        STAILQ_INSERT_TAIL(&loop->inbox, work, link);
    loop->wants_review |= !work;
    pthread_mutex_unlock(&loop->lock);
}

void cvd_loop_post(cvd_grpc_loop *loop, cvd_work *work)
{
    wake(loop, work);
}

void cvd_loop_request_review(void *loop)
{
    wake(loop, NULL);
}

typedef struct {
    cvd_work work;
    cvd_grpc_loop *loop;
    int fd;
} arrival;

static void adopt(void *context)
{
    arrival *a = context;
    cvd_session_adopt(a->loop, a->fd);
    free(a);
}

/* NULL if the port is full, and none of its clients is idle or has stalled. */
static cvd_grpc_loop *find_place(cvd_grpc_endpoint *endpoint)
{
    cvd_grpc_loop *least = endpoint->loops;
    int excess = 1 - endpoint->options.most_connections;
    for (cvd_grpc_loop *loop = least; loop < endpoint->loops + endpoint->loop_count; loop++) {
        excess += loop->connections;
        least = loop->connections < least->connections ? loop : least;
    }
    cvd_connections *connections = &endpoint->options.service->connections;
    return excess <= 0 || cvd_connections_free_connections(connections, endpoint, excess) ? least
                                                                                          : NULL;
}

/* False once no connection is waiting, or none can be taken for now. */
static bool accept_one(cvd_grpc_loop *first)
{
    cvd_grpc_endpoint *endpoint = first->endpoint;
    const int fd = accept4(endpoint->listener.socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        if (errno != EAGAIN && errno != ECONNABORTED) { /* out of descriptors, say */
            uv_poll_stop(&first->listening);
            first->accept_ns = cvd_now_ns() + ACCEPT_PAUSE_NS;
            cvd_loop_review_by(first, first->accept_ns);
        }
        return false;
    }
    cvd_grpc_loop *loop = find_place(endpoint);
    arrival *a = loop ? malloc(sizeof *a) : NULL;
    if (!a) {
        close(fd);
        cvd_counters_count(endpoint->options.service->registry.unmatched, 0, CVD_NO_CONNECTION);
        return true;
    }
    *a = (arrival){{.run = adopt, .context = a}, loop, fd};
    loop->connections++;
    endpoint->unsettled++;
    cvd_loop_post(loop, &a->work);
    return true;
}

static void on_connection(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    for (int i = 0; i < ACCEPTS_AT_ONCE && accept_one(poll->loop->data);)
        i++;
}

/* Clients that have connected are served. Later ones are refused, and so go to another replica. */
static void review_listener(cvd_grpc_loop *loop, int64_t now_ns)
{
    cvd_grpc_endpoint *endpoint = loop->endpoint;
    if (endpoint->quiescing) {
        for (int i = 0; i < CVD_MAX_CONNECTIONS && accept_one(loop);)
            i++;
        uv_close((uv_handle_t *)&loop->listening, NULL);
        shutdown(endpoint->listener.socket, SHUT_RDWR);
        loop->listens = false;
        endpoint->unsettled--;
    } else if (loop->accept_ns > now_ns) {
        cvd_loop_review_by(loop, loop->accept_ns);
    } else if (loop->accept_ns) {
        loop->accept_ns = 0;
        uv_poll_start(&loop->listening, UV_READABLE, on_connection);
    }
}

static void review(cvd_grpc_loop *loop)
{
    const int64_t now_ns = cvd_now_ns();
    loop->review_ns = CVD_NEVER;
    if (loop->listens)
        review_listener(loop, now_ns);
    for (cvd_grpc_session *session = LIST_FIRST(&loop->sessions), *next; session; session = next) {
        next = LIST_NEXT(session, link);
        cvd_session_review(session, now_ns);
    }
}

static void on_timer(uv_timer_t *timer)
{
    cvd_grpc_loop *loop = timer->loop->data;
    review(loop);
    cvd_sessions_flush(loop);
}

void cvd_loop_review_by(cvd_grpc_loop *loop, int64_t due_ns)
{
    if (due_ns >= loop->review_ns)
        return;
    loop->review_ns = due_ns;
    uv_update_time(&loop->uv);
    uv_timer_start(&loop->timer, on_timer,
                   (uint64_t)cvd_max(due_ns - cvd_now_ns(), 0) / 1000000 + 1, 0);
}

static void on_wakeup(uv_async_t *wakeup)
{
    cvd_grpc_loop *loop = wakeup->loop->data;
    loop->events++;
    pthread_mutex_lock(&loop->lock);
    cvd_work *next = STAILQ_FIRST(&loop->inbox);
    const bool reviews = loop->wants_review;
    STAILQ_INIT(&loop->inbox);
    loop->wants_review = false;
    pthread_mutex_unlock(&loop->lock);
    while (next) {
        const cvd_work *work = next;
        next = STAILQ_NEXT(work, link);
        work->run(work->context);
    }
    if (reviews)
        review(loop);
    cvd_sessions_flush(loop);
}

/* Waking a sleeping thread twice would be much of what a lone request spends outside the device. */
static void poll_briefly(cvd_grpc_loop *loop)
{
    cvd_grpc_endpoint *endpoint = loop->endpoint;
    if (!endpoint->options.polls || atomic_flag_test_and_set(&endpoint->polling))
        return;
    for (int64_t end_ns = cvd_now_ns() + POLL_NS; cvd_now_ns() < end_ns;) {
        const uint64_t events = loop->events;
        uv_run(&loop->uv, UV_RUN_NOWAIT);
        if (loop->events != events)
            end_ns = cvd_now_ns() + POLL_NS;
        else
            sched_yield();
    }
    atomic_flag_clear(&endpoint->polling);
}

static bool is_done(const cvd_grpc_loop *loop)
{
    return loop->endpoint->closing && !loop->listens && loop->connections == 0;
}

/* Without this, the loop would wait for events after a timer has closed the last connection. */
static void stop_if_done(uv_prepare_t *prepare)
{
    if (is_done(prepare->loop->data))
        uv_stop(prepare->loop);
}

static void *serve(void *argument)
{
    cvd_grpc_loop *loop = argument;
    pthread_setname_np(pthread_self(), "convd-grpc");
    while (!is_done(loop)) {
        const uint64_t events = loop->events;
        uv_run(&loop->uv, UV_RUN_ONCE);
        if (loop->events != events)
            poll_briefly(loop);
    }
    return NULL;
}

static int prepare_loop(cvd_grpc_loop *loop)
{
    uv_timer_init(&loop->uv, &loop->timer);
    uv_prepare_init(&loop->uv, &loop->before_wait);
    uv_prepare_start(&loop->before_wait, stop_if_done);
    const int code = uv_async_init(&loop->uv, &loop->wakeup, on_wakeup);
    if (code != 0 || loop != loop->endpoint->loops)
        return code;
    const int polled = uv_poll_init(&loop->uv, &loop->listening, loop->endpoint->listener.socket);
    return polled ? polled : uv_poll_start(&loop->listening, UV_READABLE, on_connection);
}

static cvd_status create_loop(cvd_grpc_endpoint *endpoint, cvd_error *err)
{
    cvd_grpc_loop *loop = &endpoint->loops[endpoint->loop_count];
    int code = uv_loop_init(&loop->uv);
    if (code == 0) {
        endpoint->loop_count++;
        loop->uv.data = loop;
        loop->endpoint = endpoint;
        loop->review_ns = CVD_NEVER;
        pthread_mutex_init(&loop->lock, NULL);
        STAILQ_INIT(&loop->inbox);
        loop->buffer = malloc(CVD_READ_BYTES);
        code = loop->buffer ? prepare_loop(loop) : UV_ENOMEM;
    }
    return code ? cvd_fail(err, CVD_EIO, "set up an I/O thread: %s", uv_strerror(code)) : CVD_OK;
}

/* The first loop starts last, as it hands connections to the others. */
static cvd_status start(cvd_grpc_endpoint *endpoint, cvd_error *err)
{
    const cvd_grpc_options *options = &endpoint->options;
    const cvd_server_options *server = &options->service->options;
    endpoint->loops = calloc((size_t)options->threads, sizeof *endpoint->loops);
    if (!endpoint->loops)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    CVD_TRY(cvd_frames_prepare(endpoint, err));
    if (server->tls_key)
        CVD_TRY(
            cvd_tls_load(&endpoint->credentials, server->tls_certificate, server->tls_key, err));
    CVD_TRY(cvd_listener_open(&endpoint->listener, options->address,
                              server->tls_key ? "grpcs" : "grpc", err));
    while (endpoint->loop_count < options->threads)
        CVD_TRY(create_loop(endpoint, err));
    endpoint->loops[0].listens = true;
    endpoint->unsettled = 1;
    for (int i = options->threads - 1; i >= 0; i--) {
        cvd_grpc_loop *loop = &endpoint->loops[i];
        const int code = pthread_create(&loop->thread, NULL, serve, loop);
        if (code != 0)
            return cvd_fail(err, CVD_ENOMEM, "start an I/O thread: %s", strerror(code));
        loop->started = true;
    }
    return CVD_OK;
}

cvd_status cvd_grpc_open(cvd_grpc_endpoint **out, const cvd_grpc_options *options, cvd_error *err)
{
    cvd_grpc_endpoint *endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    endpoint->options = *options;
    endpoint->listener.socket = -1;
    const cvd_status status = start(endpoint, err);
    if (status == CVD_OK)
        *out = endpoint;
    else
        cvd_grpc_close(endpoint);
    return status;
}

const cvd_listener *cvd_grpc_listener(const cvd_grpc_endpoint *endpoint)
{
    return &endpoint->listener;
}

static void review_all(cvd_grpc_endpoint *endpoint)
{
    for (int i = 0; i < endpoint->loop_count; i++)
        if (endpoint->loops[i].started)
            cvd_loop_request_review(&endpoint->loops[i]);
}

void cvd_grpc_shed(cvd_grpc_endpoint *endpoint)
{
    if (!endpoint)
        return;
    endpoint->sheddings++;
    review_all(endpoint);
}

void cvd_grpc_quiesce(cvd_grpc_endpoint *endpoint)
{
    if (!endpoint || atomic_exchange(&endpoint->quiescing, true))
        return;
    review_all(endpoint);
    const int64_t end_ns = cvd_awake_ns() + MOST_QUIESCING_NS;
    while (endpoint->unsettled > 0 && cvd_awake_ns() < end_ns)
        nanosleep(&(struct timespec){.tv_nsec = 500000}, NULL);
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static void destroy_loop(cvd_grpc_loop *loop)
{
    uv_walk(&loop->uv, close_handle, NULL);
    while (uv_run(&loop->uv, UV_RUN_DEFAULT) != 0)
        continue;
    uv_loop_close(&loop->uv);
    pthread_mutex_destroy(&loop->lock);
    free(loop->buffer);
}

/* No loop may end while the first can still hand it a connection. */
void cvd_grpc_close(cvd_grpc_endpoint *endpoint)
{
    if (!endpoint)
        return;
    endpoint->quiescing = true;
    review_all(endpoint);
    while (endpoint->loop_count > 0 && endpoint->loops[0].started && endpoint->loops[0].listens)
        sched_yield();
    endpoint->closing = true;
    review_all(endpoint);
    for (int i = 0; i < endpoint->loop_count; i++)
        if (endpoint->loops[i].started)
            pthread_join(endpoint->loops[i].thread, NULL);
    for (int i = 0; i < endpoint->loop_count; i++)
        destroy_loop(&endpoint->loops[i]);
    if (endpoint->listener.socket >= 0)
        close(endpoint->listener.socket);
    if (endpoint->credentials)
        gnutls_certificate_free_credentials(endpoint->credentials);
    nghttp2_session_callbacks_del(endpoint->callbacks);
    nghttp2_option_del(endpoint->session_options);
    free(endpoint->loops);
    free(endpoint);
}
