#include "server/core/model_registry.h"

#include "base/awake.h"
#include "engine/hang_detector.h"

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

static cvd_registered_model *match(const cvd_registry *registry, const char *name, int64_t version)
{
    cvd_registered_model *found = NULL;
    for (size_t i = 0; i < registry->count; i++) {
        const cvd_registered_model *entry = &registry->entries[i];
        const bool wanted = version == CVD_LATEST_VERSION
                                ? !found || entry->version > found->version
                                : entry->version == version;
        if (wanted && strcmp(entry->name, name) == 0)
            found = &registry->entries[i];
    }
    return found;
}

static cvd_status add_entry(cvd_registry *registry, const cvd_served_model *model, cvd_error *err)
{
    if (match(registry, model->name, model->version))
        return cvd_fail(err, CVD_EINVAL, "two models are named \"%s\" and have version %" PRId64,
                        model->name, model->version);
    cvd_registered_model *entry = &registry->entries[registry->count++];
    pthread_mutex_init(&entry->lock, NULL);
    entry->name = strdup(model->name);
    entry->version = model->version;
    if (!entry->name)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    return cvd_counters_create(&entry->counters, model->version, err);
}

cvd_status cvd_registry_fill(cvd_registry *registry, const cvd_served_model *models, size_t count,
                             cvd_error *err)
{
    registry->count = 0;
    pthread_mutex_init(&registry->lock, NULL);
    pthread_mutex_init(&registry->reaping, NULL);
    registry->entries = calloc(count + 1, sizeof *registry->entries);
    if (!registry->entries)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    for (size_t i = 0; i < count; i++)
        CVD_TRY(add_entry(registry, &models[i], err));
    return cvd_counters_create(&registry->unmatched, 0, err);
}

void cvd_registry_free(cvd_registry *registry)
{
    for (size_t i = 0; i < registry->count; i++) {
        cvd_registered_model *entry = &registry->entries[i];
        cvd_instance_release(entry->instance);
        cvd_counters_destroy(entry->counters);
        pthread_mutex_destroy(&entry->lock);
        free(entry->name);
    }
    cvd_registry_reap(registry);
    pthread_mutex_destroy(&registry->lock);
    pthread_mutex_destroy(&registry->reaping);
    free(registry->entries);
    cvd_counters_destroy(registry->unmatched);
    *registry = (cvd_registry){0};
}

cvd_registered_model *cvd_registry_find(const cvd_registry *registry, const char *name,
                                        int64_t version, cvd_error *err)
{
    cvd_registered_model *found = match(registry, name, version);
    if (found)
        return found;
    cvd_text message = {0};
    cvd_text_printf(&message, "there is no model \"%s\"", name);
    if (version != CVD_LATEST_VERSION)
        cvd_text_printf(&message, " with version %" PRId64, version);
    for (size_t i = 0; i < registry->count; i++)
        cvd_text_printf(&message, "%s \"%s\" (version %" PRId64 ")", i ? "," : "; this server has",
                        registry->entries[i].name, registry->entries[i].version);
    cvd_error_set(err, CVD_ENOENT, "%s", message.data ? message.data : "there is no such model");
    cvd_text_free(&message);
    return NULL;
}

void cvd_registry_publish(cvd_registry *registry, cvd_registered_model *entry,
                          cvd_instance *instance)
{
    pthread_mutex_lock(&entry->lock);
    cvd_instance *previous = entry->instance;
    entry->unloaded = !instance;
    entry->instance = instance ? cvd_instance_retain(instance) : NULL;
    entry->state = (cvd_load_state){.ready = instance != NULL};
    if (instance) {
        const int64_t version = cvd_instance_describe(instance)->model->version;
        cvd_counters_move_to(entry->counters, version);
        entry->version = version;
        if (registry->flushing)
            cvd_instance_flush(instance);
    }
    pthread_mutex_unlock(&entry->lock);
    if (previous)
        cvd_instance_flush(previous);

    cvd_retiree *retiree = previous ? malloc(sizeof *retiree) : NULL;
    if (!retiree) {
        cvd_instance_release(previous);
        return;
    }
    pthread_mutex_lock(&registry->lock);
    *retiree = (cvd_retiree){registry->retirees, entry, previous, cvd_awake_ns()};
    registry->retirees = retiree;
    pthread_mutex_unlock(&registry->lock);
}

void cvd_registry_flush(cvd_registry *registry)
{
    registry->flushing = true;
    for (size_t i = 0; i < registry->count; i++) {
        cvd_instance *instance = cvd_registered_acquire(&registry->entries[i]);
        if (instance)
            cvd_instance_flush(instance);
        cvd_instance_release(instance);
    }
}

int cvd_registry_evict(cvd_registry *registry, const cvd_registered_model *entry,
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
        return_freed_memory();
    }
    pthread_mutex_unlock(&registry->reaping);
}

static void weigh_all(cvd_registry *registry, cvd_hang_round *round)
{
    for (size_t i = 0; i < registry->count; i++) {
        cvd_instance *instance = cvd_registered_acquire(&registry->entries[i]);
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
    for (size_t i = 0; i < registry->count && status == CVD_OK; i++) {
        cvd_instance *instance = cvd_registered_acquire(&registry->entries[i]);
        status = instance ? cvd_hang_check(&round, instance, err) : CVD_OK;
        cvd_instance_release(instance);
    }
    pthread_mutex_lock(&registry->lock);
    for (const cvd_retiree *at = registry->retirees; at && status == CVD_OK; at = at->next)
        status = cvd_hang_check(&round, at->instance, err);
    pthread_mutex_unlock(&registry->lock);
    return status;
}

void cvd_registered_set_aside(cvd_registered_model *entry, const cvd_error *failure)
{
    pthread_mutex_lock(&entry->lock);
    entry->state.failure = *failure;
    entry->unloaded = true;
    pthread_mutex_unlock(&entry->lock);
}

void cvd_registered_note_reload(cvd_registered_model *entry, const cvd_error *failure)
{
    pthread_mutex_lock(&entry->lock);
    cvd_counters_note(entry->counters, entry->version,
                      failure ? CVD_RELOAD_FAILED : CVD_RELOAD_DONE);
    entry->state.failure = failure ? *failure : (cvd_error){0};
    pthread_mutex_unlock(&entry->lock);
}

cvd_load_state cvd_registered_read(cvd_registered_model *entry)
{
    pthread_mutex_lock(&entry->lock);
    const cvd_load_state state = entry->state;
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
