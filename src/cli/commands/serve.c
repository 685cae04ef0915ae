/* The main thread does nothing but wait for signals, so that it can react at any moment. The
 * loading thread starts the server and then reloads it whenever it is told to. */
#include "base/arith.h"
#include "base/clock.h"
#include "base/log.h"
#include "cli/models/model_manager.h"
#include "cli/notify.h"
#include "cli/output.h"
#include "server/core/listener.h"

#include <inttypes.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
#include <uv.h>

static const int handled_signals[] = {SIGTERM, SIGINT, SIGHUP};

typedef struct {
    const cvd_settings *settings;
    int64_t started_ns;
    atomic_bool stopping, ready, reload_wanted;
    atomic_bool tuning_cancelled;
    atomic_int loads;           /* under way: the start-up, a reload, a route's load */
    cvd_server *_Atomic server; /* NULL until it listens */
    sem_t wakeup;               /* posted after stopping or reload_wanted is set */
    uv_loop_t loop;
    uv_signal_t signals[CVD_COUNT(handled_signals)];
    uv_async_t failure;
    uv_timer_t grace;

    /* Only the loading thread uses these, until it sets ready or is joined. */
    cvd_model_manager manager;
    cvd_exit outcome;
    cvd_error *err;
} service;

static void notify_ready(const service *s, int reload_failures)
{
    char status[400];
    snprintf(status, sizeof status, "Serving at %s%s", cvd_server_url(s->manager.server),
             reload_failures ? "; the last reload failed, and the log says why" : "");
    if (!s->stopping)
        cvd_notify_ready(status);
}

static cvd_status announce(service *s, cvd_error *err)
{
    const char *url = cvd_server_url(s->manager.server);
    const double seconds = cvd_seconds_since(s->started_ns);
    const cvd_tuning_counts counts = cvd_tuner_counts(s->manager.setup.tuner);
    if (s->settings->json) {
        cJSON *result = cJSON_CreateObject();
        cvd_put_text(result, "url", url);
        cvd_put_measure(result, "seconds", seconds);
        CVD_TRY(cvd_print_json(result, err));
    }
    cvd_log_detach();
    s->ready = true;
    cvd_log_info("ready in %.2f s at %s (races: %" PRIu64 ", cache hits: %" PRIu64 ")", seconds,
                 url, counts.races, counts.cache_hits);
    notify_ready(s, 0);
    return CVD_OK;
}

static void report_failure(void *context)
{
    uv_async_send(&((service *)context)->failure);
}

static void run_loading_thread(void *argument)
{
    service *s = argument;
    s->manager = (cvd_model_manager){.settings = s->settings,
                                     .stopping = &s->stopping,
                                     .tuning_cancelled = &s->tuning_cancelled,
                                     .loads = &s->loads,
                                     .on_fault = report_failure,
                                     .context = s};
    s->outcome = cvd_model_manager_open(&s->manager, s->err);
    s->server = s->manager.server;
    if (s->outcome == CVD_EXIT_DONE && !s->stopping &&
        (cvd_loader_start(s->manager.loader, s->manager.server, s->err) ||
         (!s->stopping && announce(s, s->err))) &&
        !s->stopping)
        s->outcome = CVD_EXIT_FAILED;
    s->loads--;
    if (s->outcome != CVD_EXIT_DONE)
        report_failure(s);
    while (!s->stopping) {
        sem_wait(&s->wakeup);
        s->loads++; /* before the check, so that a stop either waits for this load or prevents it */
        if (s->ready && !s->stopping && atomic_exchange(&s->reload_wanted, false)) {
            cvd_notify_reloading();
            notify_ready(s, cvd_model_manager_reload_all(&s->manager));
        }
        s->loads--;
    }
}

static void end_grace(uv_timer_t *timer)
{
    uv_stop(timer->loop);
}

/* Asking again cuts the grace period short. */
static void begin_stop(service *s)
{
    const bool repeated = atomic_exchange(&s->stopping, true);
    /* Requests that are still to be answered may need their models loaded. */
    s->tuning_cancelled = !s->ready || !s->settings->serve.load_on_demand;
    sem_post(&s->wakeup);
    if (!repeated)
        cvd_notify_stopping();
    if (repeated || !s->ready) {
        uv_stop(&s->loop);
        return;
    }
    cvd_server_begin_drain(s->server);
    uv_timer_start(&s->grace, end_grace, (uint64_t)s->settings->serve.grace_ns / 1000000, 0);
}

static void on_signal(uv_signal_t *handle, int number)
{
    service *s = handle->loop->data;
    if (number == SIGHUP) {
        s->reload_wanted = true;
        sem_post(&s->wakeup);
        return;
    }
    const bool first = !s->stopping;
    begin_stop(s);
    if (first)
        cvd_log_info("stopping on %s", number == SIGINT ? "SIGINT" : "SIGTERM");
}

static void on_failure(uv_async_t *handle)
{
    begin_stop(handle->loop->data);
}

/* Ends the process around threads that cannot be joined: they wait on a hung device, where the
 * driver's exit handlers would hang too, or are deep in a load. */
static _Noreturn void abandon(uv_thread_t *loading, cvd_exit outcome)
{
    pthread_detach(*loading);
    cvd_log_flush();
    _exit((int)outcome);
}

/* A load can spend minutes in a read, a lock or one run of a network. Nothing is lost with it: the
 * cache's commits are atomic, and the racing process dies with its parent. */
static void finish(const service *s, uv_thread_t *loading)
{
    enum { LOAD_WAIT_MS = 500 };
    cvd_error err;
    if (s->server && cvd_server_drain(s->server, s->settings->serve.drain_ns, &err)) {
        cvd_log_error("%s", err.text);
        abandon(loading, CVD_EXIT_FAILED);
    }
    for (int waited_ms = 0; s->loads > 0; waited_ms++) {
        if (waited_ms == LOAD_WAIT_MS) {
            cvd_log_info("stopping in the middle of a load");
            abandon(loading, CVD_EXIT_DONE);
        }
        uv_sleep(1);
    }
    uv_thread_join(loading);
}

static void mask_signals(int how)
{
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < CVD_COUNT(handled_signals); i++)
        sigaddset(&set, handled_signals[i]);
    pthread_sigmask(how, &set, NULL);
}

/* Returns libuv's result. */
static int run(service *s)
{
    int result = uv_async_init(&s->loop, &s->failure, on_failure);
    if (result == 0)
        result = uv_timer_init(&s->loop, &s->grace);
    for (size_t i = 0; result == 0 && i < CVD_COUNT(handled_signals); i++) {
        result = uv_signal_init(&s->loop, &s->signals[i]);
        if (result == 0)
            result = uv_signal_start(&s->signals[i], on_signal, handled_signals[i]);
    }
    /* All later threads, the driver's too, descend from this one and inherit its mask. */
    uv_thread_t thread;
    mask_signals(SIG_BLOCK);
    if (result != 0 || (result = uv_thread_create(&thread, run_loading_thread, s)) != 0)
        return result;
    mask_signals(SIG_UNBLOCK);
    uv_run(&s->loop, UV_RUN_DEFAULT);
    mask_signals(SIG_BLOCK); /* a stream of them would keep restarting the waits of the stop */
    finish(s, &thread);
    cvd_model_manager_close(&s->manager);
    return 0;
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    uv_close(handle, NULL);
}

/* Closing a signal's handle makes the signal fatal again, and a repeated one must not turn a clean
 * exit into a kill. */
static void close_loop(uv_loop_t *loop)
{
    mask_signals(SIG_BLOCK);
    uv_walk(loop, close_handle, NULL);
    uv_run(loop, UV_RUN_DEFAULT);
    uv_loop_close(loop);
}

/* Requests' buffers would otherwise be mapped, faulted in and unmapped again and again. */
static void keep_freed_memory(void)
{
#ifdef M_MMAP_THRESHOLD
    mallopt(M_MMAP_THRESHOLD, 4 << 20);
    mallopt(M_TRIM_THRESHOLD, 8 << 20);
#endif
}

cvd_exit cvd_command_serve(const cvd_settings *settings, cvd_error *err)
{
    service s = {.settings = settings, .started_ns = cvd_now_ns(), .loads = 1, .err = err};
    cvd_raise_open_files_limit();
    keep_freed_memory();
    sem_init(&s.wakeup, 0, 0);
    int result = uv_loop_init(&s.loop);
    if (result == 0) {
        s.loop.data = &s;
        result = run(&s);
        close_loop(&s.loop);
    }
    sem_destroy(&s.wakeup);
    if (result != 0)
        return cvd_exit_for(cvd_fail(err, CVD_EIO, "cannot start: %s", uv_strerror(result)));
    return s.outcome;
}
