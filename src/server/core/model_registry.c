#include "server/core/model_registry.h"

#include "base/awake.h"
#include "engine/hang_detector.h"
#include "engine/sizes/size_cache.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

struct cvd_retiree {
    cvd_retiree *next;
    const cvd_registered_model *entry;
    cvd_instance *instance;
    int64_t since_ns; /* of cvd_awake_ns */
};

cvd_registered_model *cvd_registry_next(const cvd_registry *registry, const char *name,
                                        const cvd_registered_model *entry)
{
    for (cvd_registered_model *at = entry ? entry->next : registry->first; at; at = at->next) {
        const bool named = !name || strcmp(at->name, name) == 0;
        if (named && at->listed)
            return at;
        if (!named && entry)
            break;
    }
    return NULL;
}

static bool is_later(const cvd_registered_model *entry, const cvd_registered_model *other)
{
    const bool usable = entry->phase != CVD_MODEL_UNAVAILABLE;
    return usable == (other->phase != CVD_MODEL_UNAVAILABLE) ? entry->version > other->version
                                                             : usable;
}

cvd_registered_model *cvd_registry_match(const cvd_registry *registry, const char *name,
                                         int64_t version)
{
    cvd_registered_model *found = NULL;
    CVD_FOR_EACH_MODEL (entry, registry, name)
        if (version == CVD_LATEST_VERSION ? !found || is_later(entry, found)
                                          : entry->version == version)
            found = entry;
    return found;
}

/* A model that is there lists its own versions, and otherwise the first models are listed. */
cvd_registered_model *cvd_registry_find(const cvd_registry *registry, const char *name,
                                        int64_t version, cvd_error *err)
{
    cvd_registered_model *found = cvd_registry_match(registry, name, version);
    if (found)
        return found;
    cvd_text message = {0};
    cvd_text_printf(&message, "there is no model \"%s\"", name);
    if (version != CVD_LATEST_VERSION)
        cvd_text_printf(&message, " with version %" PRId64, version);
    const size_t unlisted_length = message.length;
    const char *shown = cvd_registry_next(registry, name, NULL) ? name : NULL;
    CVD_FOR_EACH_MODEL (entry, registry, shown)
        if (message.length < sizeof err->text)
            cvd_text_printf(&message, "%s \"%s\" (version %" PRId64 ")",
                            message.length > unlisted_length ? "," : "; this server has",
                            entry->name, entry->version);
    cvd_error_set(err, CVD_ENOENT, "%s", message.data ? message.data : "there is no such model");
    cvd_text_free(&message);
    return NULL;
}

static void destroy_entry(cvd_registered_model *entry)
{
    cvd_instance_release(entry->instance);
    cvd_counters_destroy(entry->counters);
    pthread_mutex_destroy(&entry->lock);
    free(entry->name);
    free(entry);
}

static cvd_status create_entry(cvd_registered_model **out, const cvd_served_model *model,
                               cvd_error *err)
{
    cvd_registered_model *entry = calloc(1, sizeof *entry);
    if (!entry)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    pthread_mutex_init(&entry->lock, NULL);
    entry->name = strdup(model->name);
    entry->version = model->version;
    if (!entry->name || cvd_counters_create(&entry->counters, model->version, err)) {
        destroy_entry(entry);
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    }
    *out = entry;
    return CVD_OK;
}

/* A removed entry of the same name is used again, so versions that come and go take no memory. */
cvd_status cvd_registry_add(cvd_registered_model **out, cvd_registry *registry,
                            const cvd_served_model *model, cvd_error *err)
{
    cvd_registered_model *_Atomic *link = &registry->first;
    while (*link && strcmp((*link)->name, model->name) != 0)
        link = &(*link)->next;
    for (; *link && strcmp((*link)->name, model->name) == 0; link = &(*link)->next) {
        if (!(*link)->listed) {
            *out = *link;
            cvd_counters_move_to((*out)->counters, model->version);
            (*out)->version = model->version;
            return CVD_OK;
        }
    }
    CVD_TRY(create_entry(out, model, err));
    (*out)->next = *link;
    *link = *out;
    registry->count++;
    return CVD_OK;
}

cvd_status cvd_registry_fill(cvd_registry *registry, const cvd_served_model *models, size_t count,
                             cvd_error *err)
{
    pthread_mutex_init(&registry->lock, NULL);
    pthread_mutex_init(&registry->reaping, NULL);
    for (const cvd_served_model *model = models; model < models + count; model++) {
        if (cvd_registry_match(registry, model->name, model->version))
            return cvd_fail(err, CVD_EINVAL,
                            "two models are named \"%s\" and have version %" PRId64, model->name,
                            model->version);
        cvd_registered_model *entry;
        CVD_TRY(cvd_registry_add(&entry, registry, model, err));
        entry->listed = true;
    }
    return cvd_counters_create(&registry->unmatched, 0, err);
}

void cvd_registry_free(cvd_registry *registry)
{
    while (registry->first) {
        cvd_registered_model *entry = registry->first;
        registry->first = entry->next;
        destroy_entry(entry);
    }
    cvd_registry_reap(registry);
    pthread_mutex_destroy(&registry->lock);
    pthread_mutex_destroy(&registry->reaping);
    cvd_counters_destroy(registry->unmatched);
    *registry = (cvd_registry){.first = NULL};
}

static void retire(cvd_registry *registry, const cvd_registered_model *entry,
                   cvd_instance *instance)
{
    cvd_instance_flush(instance);
    cvd_retiree *retiree = malloc(sizeof *retiree);
    if (!retiree) {
        cvd_instance_release(instance);
        return;
    }
    pthread_mutex_lock(&registry->lock);
    *retiree = (cvd_retiree){registry->retirees, entry, instance, cvd_awake_ns()};
    registry->retirees = retiree;
    pthread_mutex_unlock(&registry->lock);
}

static size_t weight_bytes_of(const cvd_instance *instance)
{
    return instance ? cvd_instance_describe(instance)->memory_bytes[CVD_FOR_WEIGHTS] : 0;
}

static void replace(cvd_registry *registry, cvd_registered_model *entry, cvd_model_phase phase,
                    int64_t version, cvd_instance *instance)
{
    pthread_mutex_lock(&entry->lock);
    cvd_instance *previous = entry->instance;
    entry->instance = instance ? cvd_instance_retain(instance) : NULL;
    entry->failure = (cvd_error){0};
    entry->phase = phase;
    cvd_counters_move_to(entry->counters, version);
    entry->version = version;
    if (phase != CVD_MODEL_UNAVAILABLE)
        entry->listed = true;
    if (instance && registry->flushing)
        cvd_instance_flush(instance);
    pthread_mutex_unlock(&entry->lock);
    registry->weight_bytes += weight_bytes_of(instance) - weight_bytes_of(previous);
    if (previous)
        retire(registry, entry, previous);
}

void cvd_registry_publish(cvd_registry *registry, cvd_registered_model *entry,
                          cvd_instance *instance)
{
    replace(registry, entry, CVD_MODEL_READY, cvd_instance_describe(instance)->model->version,
            instance);
}

void cvd_registry_offer(cvd_registry *registry, cvd_registered_model *entry, int64_t version)
{
    replace(registry, entry, CVD_MODEL_ON_DEMAND, version, NULL);
}

void cvd_registry_unload(cvd_registry *registry, cvd_registered_model *entry)
{
    replace(registry, entry, CVD_MODEL_UNAVAILABLE, entry->version, NULL);
}

void cvd_registry_remove(cvd_registry *registry, cvd_registered_model *entry)
{
    entry->listed = false;
    cvd_registry_unload(registry, entry);
    cvd_counters_shrink(entry->counters);
}

bool cvd_registry_evict(cvd_registry *registry, cvd_registered_model *entry)
{
    cvd_instance *idle = cvd_registered_take_idle(entry);
    registry->weight_bytes -= weight_bytes_of(idle);
    cvd_instance_release(idle);
    registry->frees += idle != NULL;
    return idle != NULL;
}

bool cvd_registry_drop_sizes(cvd_registry *registry)
{
    bool freed = false;
    CVD_FOR_EACH_MODEL (entry, registry, NULL) {
        cvd_instance *instance = cvd_registered_acquire(entry);
        freed |= instance && cvd_instance_drop_sizes(instance);
        cvd_instance_release(instance);
    }
    registry->frees += freed;
    return freed;
}

void cvd_registry_flush(cvd_registry *registry)
{
    registry->flushing = true;
    CVD_FOR_EACH_MODEL (entry, registry, NULL) {
        cvd_instance *instance = cvd_registered_acquire(entry);
        if (instance)
            cvd_instance_flush(instance);
        cvd_instance_release(instance);
    }
}

int cvd_registry_cut_uploads(cvd_registry *registry, const cvd_registered_model *entry,
                             cvd_connections *connections, int64_t retired_by_ns)
{
    int count = 0;
    pthread_mutex_lock(&registry->lock);
    for (const cvd_retiree *at = registry->retirees; at; at = at->next) {
        if (entry && at->entry != entry)
            continue;
        if (at->since_ns <= retired_by_ns)
            cvd_connections_evict(connections, at->instance);
        count++;
    }
    pthread_mutex_unlock(&registry->lock);
    return count;
}

int cvd_registry_count_retirees(cvd_registry *registry)
{
    pthread_mutex_lock(&registry->lock);
    int count = 0;
    for (const cvd_retiree *at = registry->retirees; at; at = at->next)
        count++;
    pthread_mutex_unlock(&registry->lock);
    return count;
}

static cvd_retiree *take_unused(cvd_registry *registry)
{
    pthread_mutex_lock(&registry->lock);
    cvd_retiree **at = &registry->retirees;
    while (*at && cvd_instance_is_shared((*at)->instance))
        at = &(*at)->next;
    cvd_retiree *unused = *at;
    if (unused)
        *at = unused->next;
    pthread_mutex_unlock(&registry->lock);
    return unused;
}

/* Each load runs on new threads, and so leaves its holes in yet another of glibc's arenas. */
static void return_freed_memory(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

void cvd_registry_reap(cvd_registry *registry)
{
    pthread_mutex_lock(&registry->reaping);
    for (cvd_retiree *unused; (unused = take_unused(registry));) {
        cvd_instance_release(unused->instance);
        free(unused);
        registry->frees++;
        return_freed_memory();
    }
    pthread_mutex_unlock(&registry->reaping);
}

static void weigh_all(cvd_registry *registry, cvd_hang_round *round)
{
    CVD_FOR_EACH_MODEL (entry, registry, NULL) {
        cvd_instance *instance = cvd_registered_acquire(entry);
        if (instance)
            cvd_hang_weigh(round, instance);
        cvd_instance_release(instance);
    }
    pthread_mutex_lock(&registry->lock);
    for (const cvd_retiree *at = registry->retirees; at; at = at->next)
        cvd_hang_weigh(round, at->instance);
    pthread_mutex_unlock(&registry->lock);
}

cvd_status cvd_registry_check(cvd_registry *registry, int64_t patience_ns, cvd_error *err)
{
    cvd_hang_round round = {.now_ns = cvd_awake_ns(), .patience_ns = patience_ns};
    weigh_all(registry, &round);
    cvd_status status = CVD_OK;
    CVD_FOR_EACH_MODEL (entry, registry, NULL) {
        cvd_instance *instance = cvd_registered_acquire(entry);
        if (instance && status == CVD_OK)
            status = cvd_hang_check(&round, instance, err);
        cvd_instance_release(instance);
    }
    pthread_mutex_lock(&registry->lock);
    for (const cvd_retiree *at = registry->retirees; at && status == CVD_OK; at = at->next)
        status = cvd_hang_check(&round, at->instance, err);
    pthread_mutex_unlock(&registry->lock);
    return status;
}
