#include "server/core/registered_model.h"

#include "base/clock.h"
#include "engine/policy.h"
#include "engine/sizes/size_cache.h"

cvd_load_state cvd_registered_read(cvd_registered_model *entry)
{
    pthread_mutex_lock(&entry->lock);
    const cvd_load_state state = {entry->phase, entry->failure};
    pthread_mutex_unlock(&entry->lock);
    return state;
}

cvd_instance *cvd_registered_acquire(cvd_registered_model *entry)
{
    pthread_mutex_lock(&entry->lock);
    cvd_instance *instance = entry->instance ? cvd_instance_retain(entry->instance) : NULL;
    pthread_mutex_unlock(&entry->lock);
    return instance;
}

cvd_instance *cvd_registered_use(cvd_registered_model *entry, bool *awaits)
{
    const int64_t now_ns = cvd_now_ns();
    pthread_mutex_lock(&entry->lock);
    const bool yields = entry->yielding || now_ns < entry->yields_until_ns;
    cvd_instance *instance =
        entry->instance && !yields ? cvd_instance_retain(entry->instance) : NULL;
    *awaits = !instance && cvd_phase_takes_requests(entry->phase);
    pthread_mutex_unlock(&entry->lock);
    if (instance)
        atomic_store_explicit(&entry->used_ns, now_ns, memory_order_relaxed);
    return instance;
}

void cvd_registered_note_load(cvd_registered_model *entry, const cvd_error *failure)
{
    pthread_mutex_lock(&entry->lock);
    entry->failure = failure ? *failure : (cvd_error){0};
    if (failure && entry->phase == CVD_MODEL_LOADING)
        entry->phase = CVD_MODEL_UNAVAILABLE;
    pthread_mutex_unlock(&entry->lock);
    entry->listed = true;
}

void cvd_registered_set_aside(cvd_registered_model *entry, const cvd_error *failure)
{
    pthread_mutex_lock(&entry->lock);
    entry->failure = *failure;
    entry->phase = CVD_MODEL_UNAVAILABLE;
    pthread_mutex_unlock(&entry->lock);
}

void cvd_registered_count(cvd_registered_model *entry, cvd_event event)
{
    cvd_counters_note(entry->counters, entry->version, event);
}

static void keep_use(cvd_registered_model *entry, const cvd_bucket_use *use, int count)
{
    for (int i = 0; i < count; i++) {
        cvd_counters_add(entry->counters, entry->version, CVD_EVICTED_ROWS, use[i].rows);
        cvd_counters_add(entry->counters, entry->version, CVD_EVICTED_BATCHES, use[i].batches);
    }
}

/* Triton's statistics must not fall, so what an evicted instance ran stays with the entry. */
static void keep_totals(cvd_registered_model *entry, cvd_instance *instance)
{
    cvd_size_report untuned;
    cvd_instance_report_sizes(instance, &untuned);
    keep_use(entry, untuned.use, CVD_MAX_BUCKETS);
    for (; instance; instance = cvd_instance_next_shape(instance)) {
        cvd_bucket_use use[CVD_MAX_BUCKETS];
        cvd_instance_read_use(instance, use);
        keep_use(entry, use, cvd_instance_describe(instance)->bucket_count);
    }
}

bool cvd_registered_is_idle(cvd_registered_model *entry)
{
    pthread_mutex_lock(&entry->lock);
    const bool idle = entry->instance && !cvd_instance_is_shared(entry->instance);
    pthread_mutex_unlock(&entry->lock);
    return idle;
}

cvd_instance *cvd_registered_take_idle(cvd_registered_model *entry)
{
    pthread_mutex_lock(&entry->lock);
    cvd_instance *idle =
        entry->instance && !cvd_instance_is_shared(entry->instance) ? entry->instance : NULL;
    if (idle) {
        keep_totals(entry, idle);
        cvd_registered_count(entry, CVD_EVICTED);
        entry->instance = NULL;
        entry->yields_until_ns = 0;
        entry->phase = CVD_MODEL_ON_DEMAND;
    }
    pthread_mutex_unlock(&entry->lock);
    return idle;
}
