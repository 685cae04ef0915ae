#include "engine/hang_detector.h"

#include "base/arith.h"
#include "base/awake.h"
#include "engine/internal.h"

enum { TOLERATED_SLOWDOWN = 20 };

void cvd_hang_weigh(cvd_hang_round *round, const cvd_instance *instance)
{
    const cvd_instance *first = instance->first;
    for (int i = 0; i < first->worker_count; i++) {
        const cvd_worker *worker = first->engine->workers[i];
        if (worker->busy_since_ns && worker->flow == &first->flow)
            round->running_ns[i % first->info.device_count] += worker->cost_ns;
    }
    for (const cvd_instance *at = first; at; at = at->next_shape)
        round->slowest_ns =
            cvd_max(round->slowest_ns, at->info.costs_ns[at->info.bucket_count - 1]);
}

static cvd_status check_worker(const cvd_hang_round *round, cvd_instance *first, int index,
                               cvd_error *err)
{
    const int device = index % first->info.device_count;
    cvd_worker *worker = first->engine->workers[index];
    const int64_t busy_since_ns = worker->busy_since_ns;
    /* A warm-up may take any time, unless requests are waiting behind it. */
    const cvd_flow *flow = worker->flow;
    if (flow ? flow != &first->flow : first->flow.waiting_rows == 0)
        return CVD_OK;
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
    cvd_error_set(err, CVD_EDEVICE, "a batch has hung on %s for %.1f s (--watchdog)",
                  first->info.devices[device]->spec, (double)stalled_ns * 1e-9);
    return cvd_instance_wrap(first, err);
}

cvd_status cvd_hang_check(const cvd_hang_round *round, cvd_instance *instance, cvd_error *err)
{
    cvd_instance *first = instance->first;
    pthread_mutex_lock(&first->lock);
    *err = first->fault;
    pthread_mutex_unlock(&first->lock);
    for (int i = 0; i < first->worker_count && round->patience_ns > 0 && !err->status; i++)
        check_worker(round, first, i, err);
    return err->status;
}
