#include "server/core/sizes/size_room.h"

#include "base/clock.h"
#include "base/wait.h"

#include <stdlib.h>

/* A waiting call renews its marks at each turn, so nobody has to clear them when it leaves. */
enum { PAUSE_NS = 1000000, MARK_NS = 100000000, MOST_WAIT_S = 5 };

/* A size that can never fit must not keep emptying the other models' caches. */
enum { MOST_DROPS = 3 };

/* Among the other models in memory. One that lacks room too will not become idle by itself. */
static cvd_registered_model *least_recently_used(const cvd_call *call, bool only_idle,
                                                 int64_t now_ns)
{
    cvd_registered_model *oldest = NULL;
    CVD_FOR_EACH_MODEL (entry, &call->service->registry, NULL)
        if (entry != call->entry && entry->phase == CVD_MODEL_READY &&
            (!oldest || entry->used_ns < oldest->used_ns) &&
            (only_idle ? cvd_registered_is_idle(entry) : entry->lacks_room_until_ns <= now_ns))
            oldest = entry;
    return oldest;
}

static bool evict_idle_model(const cvd_call *call, int64_t now_ns)
{
    cvd_registered_model *idle = least_recently_used(call, true, now_ns);
    return idle && cvd_registry_evict(&call->service->registry, idle);
}

static void pause_briefly(void)
{
    const struct timespec pause = cvd_timespec(PAUSE_NS);
    nanosleep(&pause, NULL);
}

static bool ask_to_yield(const cvd_call *call, int64_t now_ns)
{
    cvd_registered_model *busy = least_recently_used(call, false, now_ns);
    if (!busy)
        return false;
    busy->yields_until_ns = call->entry->lacks_room_until_ns = now_ns + MARK_NS;
    pause_briefly();
    return true;
}

static bool seek(cvd_call *call)
{
    cvd_registry *registry = &call->service->registry;
    const bool may_evict = call->service->options.load_on_demand;
    const int64_t now_ns = cvd_now_ns();
    cvd_call_sizing *sizing = &call->sizing;
    if (sizing->refusals++ == 0)
        sizing->refused_ns = now_ns;
    if (now_ns - sizing->refused_ns >= MOST_WAIT_S * INT64_C(1000000000))
        return false;
    cvd_registry_reap(registry);
    if (may_evict && evict_idle_model(call, now_ns))
        return true;
    if (sizing->refusals <= MOST_DROPS)
        cvd_registry_drop_sizes(registry);
    return (may_evict && ask_to_yield(call, now_ns)) || registry->frees != sizing->frees;
}

typedef struct {
    cvd_work work;
    cvd_registry *registry;
    cvd_registered_model *entry;
} eviction;

static void evict_when_idle(void *context)
{
    eviction *job = context;
    while (cvd_now_ns() < job->entry->yields_until_ns &&
           !cvd_registry_evict(job->registry, job->entry))
        pause_briefly();
    free(job);
}

/* The model's own weights may split the free space, and it keeps the packings of earlier sizes.
 * Only a new load mends either. */
static void evict_own_model(const cvd_call *call)
{
    eviction *job = malloc(sizeof *job);
    if (!job)
        return;
    *job =
        (eviction){{.run = evict_when_idle, .context = job}, &call->service->registry, call->entry};
    call->entry->yields_until_ns = cvd_now_ns() + MARK_NS;
    cvd_thread_pool_post(call->service->sizers, &job->work);
}

bool cvd_size_seek_room(cvd_call *call)
{
    const bool goes_on = seek(call);
    if (!goes_on && call->service->options.load_on_demand)
        evict_own_model(call);
    return goes_on;
}
