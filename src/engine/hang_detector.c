#include "engine/hang_detector.h"

#include "base/arith.h"
#include "base/awake.h"
#include "engine/internal.h"

enum { TOLERATED_SLOWDOWN = 20 };

void cvd_hang_weigh(cvd_hang_round *round, const cvd_instance *instance)
{
    for (const cvd_instance *at = instance->first; at; at = at->next_shape) {
        const int64_t cost_ns = at->info.costs_ns[at->info.bucket_count - 1];
        round->slowest_ns = cvd_max(round->slowest_ns, cost_ns);
        for (int i = 0; i < at->worker_count; i++)
            if (at->workers[i]->busy_since_ns)
                round->running_ns[i % at->info.device_count] += cost_ns;
    }
}

static cvd_status check_worker(const cvd_hang_round *round, cvd_instance *instance, int index,
                               cvd_error *err)
{
    const int device = index % instance->info.device_count;
    cvd_worker *worker = instance->workers[index];
    const int64_t busy_since_ns = worker->busy_since_ns;
    const uint64_t progress = cvd_handle_progress(worker->handle);
    cvd_stall *stall = &worker->stall;
    /* Up to one tick of a pause counts as awake time, so a shorter stall proves nothing. */
    if (!busy_since_ns || busy_since_ns != stall->busy_since_ns || progress != stall->progress)
        *stall = (cvd_stall){busy_since_ns, progress, round->now_ns,
                             cvd_max(round->patience_ns, CVD_LONGEST_TICK_NS)};
    /* The limit never falls: a batch that waited behind another is still late once that ends. */
    stall->limit_ns =
        cvd_max(stall->limit_ns,
                TOLERATED_SLOWDOWN * cvd_max(round->running_ns[device], round->slowest_ns));
    const int64_t stalled_ns = round->now_ns - stall->seen_ns;
    if (stalled_ns <= stall->limit_ns)
        return CVD_OK;
    return cvd_fail(err, CVD_EDEVICE, "a batch has hung on %s for %.1f s (--watchdog)",
                    instance->info.devices[device]->spec, (double)stalled_ns * 1e-9);
}

cvd_status cvd_hang_check(const cvd_hang_round *round, cvd_instance *instance, cvd_error *err)
{
    for (cvd_instance *at = instance->first; at; at = at->next_shape) {
        pthread_mutex_lock(&at->lock);
        *err = at->fault;
        pthread_mutex_unlock(&at->lock);
        for (int i = 0; i < at->worker_count && round->patience_ns > 0 && !err->status; i++)
            check_worker(round, at, i, err);
        if (err->status)
            return cvd_model_wrap(at->model, err);
    }
    return CVD_OK;
}
