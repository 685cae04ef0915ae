#include "server/warden.h"

#include "base/awake.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/wait.h"

#include <stdlib.h>
#include <string.h>

enum { ROUND_NS = 100000000, READING_NS = 1000000000 };

struct cvd_warden {
    cvd_service *service;
    pthread_t thread;
    cvd_chore chore;
    int64_t next_reading_ns; /* the chore's */
    pthread_mutex_t lock;    /* guards the flags */
    pthread_cond_t changed;
    bool ending, chore_posted;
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

/* Both go through the driver and could wait on a hung device, so the warden leaves them to others.
 */
static void do_slow_work(void *context)
{
    cvd_warden *warden = context;
    cvd_catalog_reap(&warden->service->catalog);
    if (cvd_now_ns() >= warden->next_reading_ns) {
        read_devices(warden->service);
        warden->next_reading_ns = cvd_now_ns() + READING_NS;
    }
    pthread_mutex_lock(&warden->lock);
    warden->chore_posted = false;
    if (warden->ending)
        pthread_cond_broadcast(&warden->changed);
    pthread_mutex_unlock(&warden->lock);
}

static void check_devices(cvd_service *service)
{
    const cvd_server_options *options = &service->options;
    cvd_error err;
    if (service->faulted ||
        cvd_catalog_check(&service->catalog, options->watchdog_ns, &err) == CVD_OK)
        return;
    service->fault = err;
    service->faulted = true;
    cvd_log_error("%s", err.text);
    options->on_fault(options->context);
}

static void *make_rounds(void *argument)
{
    cvd_warden *warden = argument;
    cvd_service *service = warden->service;
    for (bool ending = false; !ending;) {
        cvd_awake_tick();
        const int64_t now_ns = cvd_awake_ns();
        cvd_links_sweep(&service->links, now_ns);
        cvd_catalog_evict(&service->catalog, NULL, &service->links,
                          now_ns - service->options.retirement_ns);
        check_devices(service);
        pthread_mutex_lock(&warden->lock);
        if (!warden->chore_posted)
            cvd_crew_post(service->helpers, &warden->chore);
        warden->chore_posted = true;
        if (!warden->ending)
            cvd_cond_wait_until(&warden->changed, &warden->lock, cvd_now_ns() + ROUND_NS);
        ending = warden->ending;
        while (ending && warden->chore_posted)
            pthread_cond_wait(&warden->changed, &warden->lock);
        pthread_mutex_unlock(&warden->lock);
    }
    cvd_awake_end_ticks();
    return NULL;
}

static void destroy(cvd_warden *warden)
{
    pthread_cond_destroy(&warden->changed);
    pthread_mutex_destroy(&warden->lock);
    free(warden);
}

cvd_status cvd_warden_start(cvd_warden **out, cvd_service *service, cvd_error *err)
{
    cvd_warden *warden = calloc(1, sizeof *warden);
    if (!warden)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    warden->service = service;
    warden->chore = (cvd_chore){.run = do_slow_work, .context = warden};
    pthread_mutex_init(&warden->lock, NULL);
    cvd_cond_init(&warden->changed);
    const int code = pthread_create(&warden->thread, NULL, make_rounds, warden);
    if (code != 0) {
        destroy(warden);
        return cvd_fail(err, CVD_ENOMEM, "start a thread: %s", strerror(code));
    }
    *out = warden;
    return CVD_OK;
}

void cvd_warden_stop(cvd_warden *warden)
{
    if (!warden)
        return;
    pthread_mutex_lock(&warden->lock);
    warden->ending = true;
    pthread_cond_broadcast(&warden->changed);
    pthread_mutex_unlock(&warden->lock);
    pthread_join(warden->thread, NULL);
    destroy(warden);
}
