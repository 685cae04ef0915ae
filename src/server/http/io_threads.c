#include "server/http/io_threads.h"

#include "base/arith.h"
#include "base/clock.h"
#include "server/core/limits.h"
#include "server/http/http_request.h"
#include "server/http/origin.h"
#include "server/kserve/metadata.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Polling spans a small batch on a GPU, and a lone caller's pause before its next request. */
enum { POLL_NS = 1000000 };
/* A thread that has work in hand looks for new connections only this often. */
enum { BUSY_ACCEPT_GAP_NS = 200000 };
/* libmicrohttpd claims to have work for as long as a TLS handshake waits for its peer. After this
 * many runs that moved nothing along, the thread waits for an event regardless, though not for
 * long: headers in many small records look the same. */
enum { FRUITLESS_RUNS = 64, FRUITLESS_PAUSE_MS = 20 };
enum { ACCEPTS_AT_ONCE = 64, ACCEPT_PAUSE_MS = 100, LINGERING = 16 };
/* An evicted connection is closed by its own thread, a moment after its place has been taken. */
enum { MOST_EVICTIONS_PENDING = 32 };

typedef STAILQ_HEAD(, cvd_work) work_list;

struct cvd_io_thread {
    cvd_endpoint *endpoint;
    struct MHD_Daemon *daemon;
    int wakeup; /* an eventfd that wakes the thread when a task is posted */
    pthread_t thread;
    bool started;
    atomic_int connections; /* with those still in the inbox */
    int64_t next_look_ns;
    int fruitless_runs;
    atomic_bool has_tasks; /* changed under the lock */
    pthread_mutex_t lock;  /* guards the eventfd and the two below */
    bool asleep;
    work_list inbox;
};

struct cvd_endpoint {
    cvd_endpoint_options options;
    cvd_listener listener;
    atomic_bool closing;
    atomic_flag polling;
    /* Only the first thread uses these, since it accepts for all. */
    int64_t next_accept_ns;
    int refused[LINGERING];
    size_t refusals;
    cvd_io_thread threads[];
};

const cvd_listener *cvd_endpoint_listener(const cvd_endpoint *endpoint)
{
    return &endpoint->listener;
}

const cvd_endpoint_options *cvd_io_thread_endpoint(const cvd_io_thread *io)
{
    return &io->endpoint->options;
}

const cvd_listener *cvd_io_thread_listener(const cvd_io_thread *io)
{
    return &io->endpoint->listener;
}

void cvd_io_thread_note_progress(cvd_io_thread *io)
{
    io->fruitless_runs = 0;
}

void cvd_io_thread_post(cvd_io_thread *io, cvd_work *work)
{
    pthread_mutex_lock(&io->lock);
    if (io->asleep)
        eventfd_write(io->wakeup, 1);
    io->asleep = false;
    STAILQ_INSERT_TAIL(&io->inbox, work, link);
    io->has_tasks = true;
    pthread_mutex_unlock(&io->lock);
}

/* A thread that has tasks in its inbox stays awake. */
static bool set_asleep(cvd_io_thread *io, bool wanted)
{
    pthread_mutex_lock(&io->lock);
    const bool asleep = io->asleep = wanted && !io->has_tasks;
    pthread_mutex_unlock(&io->lock);
    return asleep;
}

static void run_inbox(cvd_io_thread *io)
{
    while (pthread_mutex_trylock(&io->lock) != 0) /* the poster is about to let go */
        sched_yield();
    io->has_tasks = false;
    cvd_work *next = STAILQ_FIRST(&io->inbox);
    STAILQ_INIT(&io->inbox);
    pthread_mutex_unlock(&io->lock);
    while (next) {
        const cvd_work *work = next;
        next = STAILQ_NEXT(work, link);
        work->run(work->context);
    }
}

typedef struct {
    cvd_work work;
    cvd_io_thread *io;
    int socket;
    struct sockaddr_storage peer;
    socklen_t peer_bytes;
} arrival;

/* The library closes the socket if it fails. Otherwise on_connection has counted it by now. */
static void adopt(void *context)
{
    arrival *a = context;
    MHD_add_connection(a->io->daemon, a->socket, (struct sockaddr *)&a->peer, a->peer_bytes);
    a->io->connections--;
    free(a);
}

/* Writes a 408 or a 503 straight to the socket, as libmicrohttpd cannot reply during a body. */
static void refuse_on_socket(int socket, cvd_outcome outcome, const char *message)
{
    cvd_text body = {0}, reply = {0};
    cvd_encode_error(&body, message);
    cvd_text_printf(&reply,
                    "HTTP/1.1 %s\r\nConnection: close\r\nContent-Type: application/json\r\n"
                    "Content-Length: %zu\r\n\r\n",
                    outcome == CVD_SLOW_UPLOAD ? "408 Request Timeout"
                                               : "503 Service Unavailable\r\nRetry-After: 1",
                    body.length);
    cvd_text_append(&reply, body.data, body.length);
    send(socket, reply.data, reply.length, MSG_DONTWAIT | MSG_NOSIGNAL);
    cvd_text_free(&body);
    cvd_text_free(&reply);
}

static void on_connection(void *context, struct MHD_Connection *connection, void **record,
                          enum MHD_ConnectionNotificationCode event)
{
    cvd_io_thread *io = context;
    const cvd_endpoint_options *options = &io->endpoint->options;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        const int socket =
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        *record = cvd_connections_add(&options->service->connections, io->endpoint, socket,
                                      options->encrypted ? NULL : refuse_on_socket);
        io->connections++;
    } else {
        cvd_connections_remove(&options->service->connections, *record);
        io->connections--;
    }
}

/* The socket stays open a while, since closing it on an unread request would destroy the reply. */
static void turn_away(cvd_endpoint *endpoint, int socket)
{
    char message[64];
    snprintf(message, sizeof message, "the server has its limit of %d connections",
             endpoint->options.most_connections);
    if (!endpoint->options.encrypted)
        refuse_on_socket(socket, CVD_NO_CONNECTION, message);
    shutdown(socket, SHUT_WR);
    cvd_counters_count(endpoint->options.service->registry.unmatched, 0, CVD_NO_CONNECTION);
    int *place = &endpoint->refused[endpoint->refusals % LINGERING];
    if (endpoint->refusals++ >= LINGERING)
        close(*place);
    *place = socket;
}

/* How many connections must go before another may come; 0 or less if there is room. */
static int excess_connections(const cvd_endpoint *endpoint)
{
    int total = 0;
    for (int i = 0; i < endpoint->options.threads; i++)
        total += endpoint->threads[i].connections;
    return total + 1 - endpoint->options.most_connections;
}

/* NULL if the endpoint is full, and none of its clients has stalled. */
static cvd_io_thread *find_place(cvd_endpoint *endpoint)
{
    const int excess = excess_connections(endpoint);
    if (excess > 0 && !cvd_connections_free_connections(&endpoint->options.service->connections,
                                                        endpoint, excess))
        return NULL;
    cvd_io_thread *least = &endpoint->threads[0];
    for (cvd_io_thread *io = endpoint->threads; io < endpoint->threads + endpoint->options.threads;
         io++)
        if (io->connections < least->connections)
            least = io;
    return least;
}

static void accept_some(cvd_endpoint *endpoint)
{
    for (int i = 0; i < ACCEPTS_AT_ONCE && excess_connections(endpoint) <= MOST_EVICTIONS_PENDING;
         i++) {
        arrival found = {.peer_bytes = sizeof found.peer};
        found.socket = accept4(endpoint->listener.socket, (struct sockaddr *)&found.peer,
                               &found.peer_bytes, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (found.socket < 0) {
            if (errno != EAGAIN && errno != ECONNABORTED) /* out of descriptors, say */
                endpoint->next_accept_ns = cvd_now_ns() + ACCEPT_PAUSE_MS * INT64_C(1000000);
            return;
        }
        found.io = find_place(endpoint);
        arrival *kept = found.io ? malloc(sizeof *kept) : NULL;
        if (!kept) {
            turn_away(endpoint, found.socket);
            continue;
        }
        *kept = found;
        kept->work = (cvd_work){.run = adopt, .context = kept};
        found.io->connections++;
        cvd_io_thread_post(found.io, &kept->work);
    }
}

/* Waking a sleeping thread twice would be much of what a lone request spends outside the device. */
static bool poll_briefly(cvd_io_thread *io, struct pollfd *watched, nfds_t count)
{
    cvd_endpoint *endpoint = io->endpoint;
    if (!endpoint->options.polls || atomic_flag_test_and_set(&endpoint->polling))
        return false;
    const int64_t end_ns = cvd_now_ns() + POLL_NS;
    bool found;
    while (!(found = io->has_tasks || poll(watched, count, 0) > 0) && cvd_now_ns() < end_ns)
        sched_yield();
    atomic_flag_clear(&endpoint->polling);
    return found;
}

/* Returns when there is something to do, and says whether that includes accepting. */
static bool wait_for_work(cvd_io_thread *io, int epoll)
{
    enum { CONNECTIONS, WAKEUP, LISTENER };
    cvd_endpoint *endpoint = io->endpoint;
    const int64_t now_ns = cvd_now_ns();
    const bool is_first = io == endpoint->threads;
    const bool accepts = is_first && now_ns >= endpoint->next_accept_ns;
    MHD_UNSIGNED_LONG_LONG due_ms;
    int timeout_ms = MHD_get_timeout(io->daemon, &due_ms) == MHD_YES ? (int)due_ms : -1;
    const bool stuck =
        timeout_ms == 0 && endpoint->options.encrypted && ++io->fruitless_runs > FRUITLESS_RUNS;
    if (stuck)
        timeout_ms = FRUITLESS_PAUSE_MS;
    if (timeout_ms == 0 || io->has_tasks) {
        if (!accepts || now_ns < io->next_look_ns)
            return false;
        io->next_look_ns = now_ns + BUSY_ACCEPT_GAP_NS;
        return poll(&(struct pollfd){endpoint->listener.socket, POLLIN, 0}, 1, 0) > 0;
    }
    io->fruitless_runs = 0;
    if (is_first && !accepts && !stuck)
        timeout_ms = ACCEPT_PAUSE_MS;
    struct pollfd watched[] = {[CONNECTIONS] = {epoll, POLLIN, 0},
                               [WAKEUP] = {io->wakeup, POLLIN, 0},
                               [LISTENER] = {endpoint->listener.socket, POLLIN, 0}};
    const nfds_t count = accepts ? 3 : 2;
    if ((stuck || !poll_briefly(io, watched, count)) && set_asleep(io, true)) {
        poll(watched, count, timeout_ms);
        set_asleep(io, false);
    }
    if (watched[WAKEUP].revents)
        eventfd_read(io->wakeup, &(eventfd_t){0});
    return watched[LISTENER].revents != 0;
}

static void *serve(void *argument)
{
    cvd_io_thread *io = argument;
    pthread_setname_np(pthread_self(), "convd-io");
    const int epoll = MHD_get_daemon_info(io->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    while (!io->endpoint->closing) {
        if (wait_for_work(io, epoll))
            accept_some(io->endpoint);
        if (io->has_tasks)
            run_inbox(io);
        MHD_run(io->daemon);
    }
    return NULL;
}

/* The library's own decoding would turn %2F into a slash and end the path at %00. */
static size_t leave_encoded(void *unused, struct MHD_Connection *connection, char *text)
{
    (void)unused;
    (void)connection;
    return strlen(text);
}

static cvd_status create_daemon(cvd_io_thread *io, cvd_error *err)
{
    const cvd_endpoint_options *options = &io->endpoint->options;
    struct MHD_OptionItem tls[] = {
        {MHD_OPTION_HTTPS_MEM_CERT, 0, (void *)options->service->options.tls_certificate},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)options->service->options.tls_key},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, CVD_TLS_PRIORITIES},
        {MHD_OPTION_END, 0, NULL}};
    /* clang-format off */
    io->daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME |
            (options->encrypted ? MHD_USE_TLS : 0),
        0, NULL, NULL, cvd_http_request_advance, io,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)options->most_connections + MOST_EVICTIONS_PENDING,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CVD_CONNECTION_MEMORY_BYTES,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)CVD_IDLE_TIMEOUT_S,
        MHD_OPTION_NOTIFY_COMPLETED, cvd_http_request_complete, NULL,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, io,
        MHD_OPTION_UNESCAPE_CALLBACK, leave_encoded, NULL,
        MHD_OPTION_ARRAY, options->encrypted ? tls : &tls[CVD_COUNT(tls) - 1],
        MHD_OPTION_END);
    /* clang-format on */
    if (!io->daemon && options->encrypted)
        return cvd_fail(err, CVD_EINVAL, CVD_TLS_KEY_MISMATCH);
    io->wakeup = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (!io->daemon || io->wakeup < 0)
        return cvd_fail(err, CVD_EIO, "set up an I/O thread: %s", strerror(errno));
    return CVD_OK;
}

/* The first thread starts last, as it hands connections to the others. */
static cvd_status start(cvd_endpoint *endpoint, cvd_error *err)
{
    const cvd_endpoint_options *options = &endpoint->options;
    CVD_TRY(cvd_origin_check_options(&options->service->options, err));
    CVD_TRY(cvd_listener_open(&endpoint->listener, options->address,
                              options->encrypted ? "https" : "http", err));
    for (int i = options->threads - 1; i >= 0; i--) {
        cvd_io_thread *io = &endpoint->threads[i];
        CVD_TRY(create_daemon(io, err));
        const int code = pthread_create(&io->thread, NULL, serve, io);
        if (code != 0)
            return cvd_fail(err, CVD_ENOMEM, "start an I/O thread: %s", strerror(code));
        io->started = true;
    }
    return CVD_OK;
}

cvd_status cvd_endpoint_open(cvd_endpoint **out, const cvd_endpoint_options *options,
                             cvd_error *err)
{
    cvd_endpoint *endpoint =
        calloc(1, sizeof *endpoint + (size_t)options->threads * sizeof endpoint->threads[0]);
    if (!endpoint)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    endpoint->options = *options;
    endpoint->listener.socket = -1;
    for (cvd_io_thread *io = endpoint->threads; io < endpoint->threads + options->threads; io++) {
        io->endpoint = endpoint;
        io->wakeup = -1;
        pthread_mutex_init(&io->lock, NULL);
        STAILQ_INIT(&io->inbox);
    }
    const cvd_status status = start(endpoint, err);
    if (status == CVD_OK)
        *out = endpoint;
    else
        cvd_endpoint_close(endpoint);
    return status;
}

void cvd_endpoint_close(cvd_endpoint *endpoint)
{
    if (!endpoint)
        return;
    endpoint->closing = true;
    cvd_io_thread *const end = endpoint->threads + endpoint->options.threads;
    for (cvd_io_thread *io = endpoint->threads; io < end; io++) {
        if (!io->started)
            continue;
        eventfd_write(io->wakeup, 1);
        pthread_join(io->thread, NULL);
        run_inbox(io);
    }
    for (cvd_io_thread *io = endpoint->threads; io < end; io++) {
        if (io->daemon)
            MHD_stop_daemon(io->daemon);
        if (io->wakeup >= 0)
            close(io->wakeup);
        pthread_mutex_destroy(&io->lock);
    }
    for (size_t i = 0; i < endpoint->refusals && i < LINGERING; i++)
        close(endpoint->refused[i]);
    if (endpoint->listener.socket >= 0)
        close(endpoint->listener.socket);
    free(endpoint);
}
