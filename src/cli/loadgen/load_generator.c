/* Each thread drives its share of the connections from an epoll loop, and shares nothing. */
#include "cli/loadgen/load_generator.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/wait.h"
#include "cli/loadgen/grpc_client.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum { EVENTS_AT_ONCE = 64, READ_BYTES = 64 << 10, POLL_NS = 2000000 };

/* After the end, requests that were due get this long to be sent and answered. */
static const int64_t overtime_ns = INT64_C(10000000000);

typedef struct {
    int socket;     /* -1 while closed */
    int64_t due_ns; /* of its request; 0 while idle */
    size_t sent_bytes;
    bool awaits_writable;
    cvd_http_reply reply;
    cvd_grpc_client *grpc; /* in place of the reply and sent_bytes */
} connection;

typedef struct {
    const cvd_load_test *test;
    int index, connection_count;
    int epoll, timer;
    int request_file; /* in memory; the sockets take its pages by reference */
    connection *connections;
    int *idle; /* a stack of indices */
    int idle_count;
    int64_t first_ns, measured_from_ns, end_ns, alarm_ns;
    int64_t started; /* requests so far */
    cvd_load_tally tally;
    cvd_text latencies; /* floats */
    pthread_t thread;
    cvd_error error;
} driver;

static cvd_status system_failure(driver *d, const char *action)
{
    return cvd_fail(&d->error, CVD_EIO, "%s: %s", action, strerror(errno));
}

static cvd_status watch(driver *d, int operation, int fd, uint32_t events, connection *c)
{
    struct epoll_event event = {.events = events, .data.ptr = c};
    return epoll_ctl(d->epoll, operation, fd, &event) ? system_failure(d, "epoll") : CVD_OK;
}

static cvd_status open_connection(driver *d, connection *c)
{
    CVD_TRY(cvd_http_connect(&c->socket, d->test->peer, &d->error));
    c->awaits_writable = false;
    cvd_grpc_client_destroy(c->grpc);
    c->grpc = d->test->peer->speaks_grpc ? cvd_grpc_client_create(d->test->peer, "ModelInfer",
                                                                  d->test->request, d->request_file)
                                         : NULL;
    if (d->test->peer->speaks_grpc && !c->grpc)
        return cvd_fail(&d->error, CVD_ENOMEM, "out of host memory");
    if (fcntl(c->socket, F_SETFL, O_NONBLOCK) != 0)
        return system_failure(d, "set up a connection");
    return watch(d, EPOLL_CTL_ADD, c->socket, EPOLLIN, c);
}

static void note_latency(driver *d, int64_t latency_ns)
{
    const float ms = (float)((double)latency_ns * 1e-6);
    cvd_text_append(&d->latencies, &ms, sizeof ms);
}

/* status is 0 for a lost connection. */
static void end_request(driver *d, connection *c, int status)
{
    const int64_t now_ns = cvd_now_ns();
    const bool reusable = c->grpc ? cvd_grpc_client_may_start(c->grpc)
                                  : !c->reply.closes && c->sent_bytes == d->test->request->length;
    if (status == 0 || !reusable) {
        close(c->socket);
        c->socket = -1;
    }
    if (!c->due_ns)
        return;
    d->tally.answered_in_time +=
        status == 200 && now_ns >= d->measured_from_ns && now_ns < d->end_ns;
    if (c->due_ns >= d->measured_from_ns) {
        d->tally.answered += status == 200;
        d->tally.refused += status == 503;
        d->tally.failed += status != 200 && status != 503;
        if (status == 200)
            note_latency(d, now_ns - c->due_ns);
    }
    c->due_ns = 0;
    cvd_http_reply_reset(&c->reply);
    d->idle[d->idle_count++] = (int)(c - d->connections);
}

static bool send_http(const driver *d, connection *c, bool *blocked)
{
    const cvd_text *request = d->test->request;
    const ssize_t count = sendfile(c->socket, d->request_file, &(off_t){(off_t)c->sent_bytes},
                                   request->length - c->sent_bytes);
    c->sent_bytes += (size_t)cvd_max(count, 0);
    *blocked = c->sent_bytes < request->length;
    return count >= 0 || errno == EAGAIN;
}

/* Over gRPC there may be frames to send while idle, and a call may end with the last of its own. */
static cvd_status send_more(driver *d, connection *c)
{
    bool blocked = false;
    if (!(c->grpc ? cvd_grpc_client_send(c->grpc, c->socket, &blocked) : send_http(d, c, &blocked)))
        end_request(d, c, 0);
    else if (c->grpc && c->due_ns && cvd_grpc_client_status(c->grpc))
        end_request(d, c, cvd_grpc_client_status(c->grpc));
    if (c->socket < 0 || c->awaits_writable == blocked)
        return CVD_OK;
    c->awaits_writable = blocked;
    return watch(d, EPOLL_CTL_MOD, c->socket, EPOLLIN | (blocked ? EPOLLOUT : 0), c);
}

static cvd_status receive_more(driver *d, connection *c)
{
    char block[READ_BYTES];
    const ssize_t count = recv(c->socket, block, sizeof block, MSG_DONTWAIT);
    if (count < 0 && errno == EAGAIN)
        return CVD_OK;
    if (count > 0 && c->grpc && cvd_grpc_client_feed(c->grpc, block, (size_t)count))
        return send_more(d, c);
    if (count <= 0 || !c->due_ns || c->grpc) {
        end_request(d, c, 0);
        return CVD_OK;
    }
    CVD_TRY(cvd_http_reply_feed(&c->reply, block, (size_t)count, 0, &d->error));
    if (cvd_http_reply_is_whole(&c->reply))
        end_request(d, c, c->reply.status);
    return CVD_OK;
}

/* The threads take turns, so that together they send at even intervals. */
static int64_t next_due_ns(const driver *d)
{
    const cvd_load_test *test = d->test;
    if (!test->rate)
        return cvd_now_ns();
    const int64_t turn = d->started * test->threads + d->index;
    return d->first_ns + (int64_t)((double)turn * 1e9 / test->rate);
}

/* Starts what is due, and sets the alarm for what is not yet. */
static cvd_status start_requests(driver *d)
{
    int64_t due_ns;
    while (d->idle_count > 0 && (due_ns = next_due_ns(d)) < d->end_ns) {
        if (due_ns > cvd_now_ns()) {
            const struct itimerspec alarm = {.it_value = cvd_timespec(due_ns)};
            if (due_ns != d->alarm_ns && timerfd_settime(d->timer, TFD_TIMER_ABSTIME, &alarm, NULL))
                return system_failure(d, "set a timer");
            d->alarm_ns = due_ns;
            break;
        }
        connection *c = &d->connections[d->idle[--d->idle_count]];
        if (c->socket < 0)
            CVD_TRY(open_connection(d, c));
        c->due_ns = due_ns;
        c->sent_bytes = 0;
        d->started++;
        if (c->grpc && !cvd_grpc_client_start(c->grpc))
            end_request(d, c, 0);
        else
            CVD_TRY(send_more(d, c));
    }
    return CVD_OK;
}

static void give_up_on(driver *d, int64_t due_ns)
{
    if (due_ns >= d->measured_from_ns) {
        d->tally.unanswered++;
        note_latency(d, cvd_now_ns() - due_ns);
    }
}

static int await_events(const driver *d, struct epoll_event *events)
{
    const int64_t end_ns = d->test->polls ? cvd_now_ns() + POLL_NS : 0;
    for (; cvd_now_ns() < end_ns; sched_yield()) {
        const int count = epoll_wait(d->epoll, events, EVENTS_AT_ONCE, 0);
        if (count != 0)
            return count;
    }
    return epoll_wait(d->epoll, events, EVENTS_AT_ONCE, 100);
}

static cvd_status drive(driver *d)
{
    CVD_TRY(start_requests(d));
    while ((d->idle_count < d->connection_count || next_due_ns(d) < d->end_ns) &&
           cvd_now_ns() < d->end_ns + overtime_ns) {
        struct epoll_event events[EVENTS_AT_ONCE];
        const int count = await_events(d, events);
        /* Replies first, so that none is timed late for another connection's upload. */
        for (int i = 0; i < count; i++)
            if (events[i].data.ptr && events[i].events != EPOLLOUT)
                CVD_TRY(receive_more(d, events[i].data.ptr));
        for (int i = 0; i < count; i++)
            if (events[i].data.ptr && events[i].events == EPOLLOUT)
                CVD_TRY(send_more(d, events[i].data.ptr));
        CVD_TRY(start_requests(d));
    }
    for (int i = 0; i < d->connection_count; i++)
        give_up_on(d, d->connections[i].due_ns);
    for (; next_due_ns(d) < d->end_ns; d->started++)
        give_up_on(d, next_due_ns(d));
    return CVD_OK;
}

static void *run_driver(void *argument)
{
    driver *d = argument;
    prctl(PR_SET_TIMERSLACK, 1000UL);
    d->error.status = drive(d);
    return NULL;
}

static cvd_status open_driver(driver *d, const cvd_load_test *test, int index)
{
    const int count = (test->connections + test->threads - 1 - index) / test->threads;
    *d = (driver){.test = test,
                  .index = index,
                  .epoll = epoll_create1(EPOLL_CLOEXEC),
                  .timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC),
                  .request_file = memfd_create("request", MFD_CLOEXEC),
                  .connections = calloc((size_t)count, sizeof *d->connections),
                  .idle = calloc((size_t)count, sizeof *d->idle)};
    if (d->epoll < 0 || d->timer < 0 || d->request_file < 0 || !d->connections || !d->idle)
        return system_failure(d, "set up a thread");
    const cvd_text *request = test->request;
    for (size_t at = 0; at < request->length;) {
        const ssize_t written = write(d->request_file, request->data + at, request->length - at);
        if (written < 0)
            return system_failure(d, "store the request");
        at += (size_t)written;
    }
    CVD_TRY(watch(d, EPOLL_CTL_ADD, d->timer, EPOLLIN | EPOLLET, NULL));
    while (d->connection_count < count) {
        connection *c = &d->connections[d->connection_count];
        c->socket = -1;
        d->idle[d->idle_count++] = d->connection_count++;
        CVD_TRY(open_connection(d, c));
    }
    return CVD_OK;
}

static void close_driver(driver *d)
{
    for (int i = 0; i < d->connection_count; i++) {
        if (d->connections[i].socket >= 0)
            close(d->connections[i].socket);
        cvd_text_free(&d->connections[i].reply.text);
        cvd_grpc_client_destroy(d->connections[i].grpc);
    }
    if (d->epoll >= 0)
        close(d->epoll);
    if (d->timer >= 0)
        close(d->timer);
    if (d->request_file >= 0)
        close(d->request_file);
    free(d->connections);
    free(d->idle);
    cvd_text_free(&d->latencies);
}

static void run_drivers(driver *drivers, const cvd_load_test *test)
{
    const int64_t first_ns = cvd_now_ns();
    int running = 0;
    for (; running < test->threads; running++) {
        driver *d = &drivers[running];
        d->first_ns = first_ns;
        d->measured_from_ns = first_ns + test->warm_up_ns;
        d->end_ns = d->measured_from_ns + test->duration_ns;
        const int code = pthread_create(&d->thread, NULL, run_driver, d);
        if (code != 0) {
            cvd_error_set(&d->error, CVD_ENOMEM, "start a thread: %s", strerror(code));
            break;
        }
    }
    for (int i = 0; i < running; i++)
        pthread_join(drivers[i].thread, NULL);
}

static int compare_floats(const void *a, const void *b)
{
    const float x = *(const float *)a, y = *(const float *)b;
    return (x > y) - (x < y);
}

cvd_status cvd_load_test_run(const cvd_load_test *test, cvd_load_tally *out, cvd_error *err)
{
    *out = (cvd_load_tally){0};
    driver *drivers = calloc((size_t)test->threads, sizeof *drivers);
    if (!drivers)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    int opened = 0;
    cvd_status status = CVD_OK;
    for (; status == CVD_OK && opened < test->threads; opened++)
        status = open_driver(&drivers[opened], test, opened);
    if (status == CVD_OK)
        run_drivers(drivers, test);

    cvd_text latencies = {0};
    for (driver *d = drivers; d < drivers + opened; d++) {
        if (d->error.status != CVD_OK) {
            *err = d->error;
            status = err->status;
        }
        out->answered += d->tally.answered;
        out->refused += d->tally.refused;
        out->failed += d->tally.failed;
        out->unanswered += d->tally.unanswered;
        out->answered_in_time += d->tally.answered_in_time;
        cvd_text_append(&latencies, d->latencies.data, d->latencies.length);
        latencies.failed |= d->latencies.failed;
        close_driver(d);
    }
    free(drivers);
    out->latencies_ms = (float *)latencies.data;
    if (latencies.failed || !latencies.data)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory for the latencies");
    out->latency_count = latencies.length / sizeof(float);
    qsort(out->latencies_ms, out->latency_count, sizeof(float), compare_floats);
    return status;
}
