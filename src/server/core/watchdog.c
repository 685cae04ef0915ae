#include "server/core/watchdog.h"

#include "base/awake.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/wait.h"

#include <stdlib.h>
#include <string.h>

enum { ROUND_NS = 100000000, READING_NS = 1000000000 };

struct cvd_watchdog {
    cvd_service *service;
    pthread_t thread;
    cvd_work work;
    int64_t next_reading_ns; /* only do_slow_work uses it */
    pthread_mutex_t lock;    /* guards the flags */
    pthread_cond_t changed;
    bool ending, work_posted;
};

static void read_devices(cvd_service *service)
{
    for (int i = 0; i < service->options.device_count; i++) {
        cvd_device *device = service->options.devices[i];
        cvd_device_reading reading;
        const bool read =
            device->backend->read_gauges && device->backend->read_gauges(device, &reading);
        pthread_mutex_lock(&service->readings_lock);
        service->has_readings[i] = read;
        if (read)
            service->readings[i] = reading;
        pthread_mutex_unlock(&service->readings_lock);
    }
}

/* Freeing a model and reading gauges go through the driver and could wait on a hung device, so
 * the watchdog leaves them to a helper. */
static void do_slow_work(void *context)
{
    cvd_watchdog *watchdog = context;
    cvd_registry_reap(&watchdog->service->registry);
    if (cvd_now_ns() >= watchdog->next_reading_ns) {
        read_devices(watchdog->service);
        watchdog->next_reading_ns = cvd_now_ns() + READING_NS;
    }
    pthread_mutex_lock(&watchdog->lock);
    watchdog->work_posted = false;
    if (watchdog->ending)
        pthread_cond_broadcast(&watchdog->changed);
    pthread_mutex_unlock(&watchdog->lock);
}

static void check_devices(cvd_service *service)
{
    const cvd_server_options *options = &service->options;
    cvd_error err;
    if (service->faulted ||
        cvd_registry_check(&service->registry, options->watchdog_ns, &err) == CVD_OK)
        return;
    service->fault = err;
    service->faulted = true;
    cvd_log_error("%s", err.text);
    options->on_fault(options->context);
}

static void *make_rounds(void *argument)
{
    cvd_watchdog *watchdog = argument;
    cvd_service *service = watchdog->service;
    for (bool ending = false; !ending;) {
        cvd_awake_tick();
        const int64_t now_ns = cvd_awake_ns();
        cvd_connections_sweep(&service->connections, now_ns);
        cvd_registry_cut_uploads(&service->registry, NULL, &service->connections,
                                 now_ns - service->options.retirement_ns);
        check_devices(service);
        pthread_mutex_lock(&watchdog->lock);
        if (!watchdog->work_posted)
            cvd_thread_pool_post(service->helpers, &watchdog->work);
        watchdog->work_posted = true;
        if (!watchdog->ending)
            cvd_cond_wait_until(&watchdog->changed, &watchdog->lock, cvd_now_ns() + ROUND_NS);
        ending = watchdog->ending;
        while (ending && watchdog->work_posted)
            pthread_cond_wait(&watchdog->changed, &watchdog->lock);
        pthread_mutex_unlock(&watchdog->lock);
    }
    cvd_awake_end_ticks();
    return NULL;
}

static void destroy(cvd_watchdog *watchdog)
{
    pthread_cond_destroy(&watchdog->changed);
    pthread_mutex_destroy(&watchdog->lock);
    free(watchdog);
}

cvd_status cvd_watchdog_start(cvd_watchdog **out, cvd_service *service, cvd_error *err)
{
    cvd_watchdog *watchdog = calloc(1, sizeof *watchdog);
    if (!watchdog)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    watchdog->service = service;
    watchdog->work = (cvd_work){.run = do_slow_work, .context = watchdog};
    pthread_mutex_init(&watchdog->lock, NULL);
    cvd_cond_init(&watchdog->changed);
    const int code = pthread_create(&watchdog->thread, NULL, make_rounds, watchdog);
    if (code != 0) {
        destroy(watchdog);
        return cvd_fail(err, CVD_ENOMEM, "start a thread: %s", strerror(code));
    }
    *out = watchdog;
    return CVD_OK;
}

void cvd_watchdog_stop(cvd_watchdog *watchdog)
{
    if (!watchdog)
        return;
    pthread_mutex_lock(&watchdog->lock);
    watchdog->ending = true;
    pthread_cond_broadcast(&watchdog->changed);
    pthread_mutex_unlock(&watchdog->lock);
    pthread_join(watchdog->thread, NULL);
    destroy(watchdog);
}
