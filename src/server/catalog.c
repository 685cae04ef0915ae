#include "server/catalog.h"

#include "base/awake.h"
#include "engine/watchdog.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

struct cvd_retiree {
    cvd_retiree *next;
    const cvd_entry *entry;
    cvd_instance *instance;
    int64_t since_ns; /* of cvd_awake_ns */
};

static cvd_entry *match(const cvd_catalog *catalog, const char *name, int64_t version)
{
    cvd_entry *found = NULL;
    for (size_t i = 0; i < catalog->count; i++) {
        const cvd_entry *entry = &catalog->entries[i];
        const bool wanted = version == CVD_LATEST_VERSION
                                ? !found || entry->version > found->version
                                : entry->version == version;
        if (wanted && strcmp(entry->name, name) == 0)
            found = &catalog->entries[i];
    }
    return found;
}

static cvd_status add_entry(cvd_catalog *catalog, const cvd_served_model *model, cvd_error *err)
{
    if (match(catalog, model->name, model->version))
        return cvd_fail(err, CVD_EINVAL, "two models are named \"%s\" and have version %" PRId64,
                        model->name, model->version);
    cvd_entry *entry = &catalog->entries[catalog->count++];
    pthread_mutex_init(&entry->lock, NULL);
    entry->name = strdup(model->name);
    entry->version = model->version;
    if (!entry->name)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    return cvd_stats_create(&entry->stats, model->version, err);
}

cvd_status cvd_catalog_fill(cvd_catalog *catalog, const cvd_served_model *models, size_t count,
                            cvd_error *err)
{
    catalog->count = 0;
    pthread_mutex_init(&catalog->lock, NULL);
    pthread_mutex_init(&catalog->reaping, NULL);
    catalog->entries = calloc(count + 1, sizeof *catalog->entries);
    if (!catalog->entries)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    for (size_t i = 0; i < count; i++)
        CVD_TRY(add_entry(catalog, &models[i], err));
    return cvd_stats_create(&catalog->unmatched, 0, err);
}

void cvd_catalog_free(cvd_catalog *catalog)
{
    for (size_t i = 0; i < catalog->count; i++) {
        cvd_entry *entry = &catalog->entries[i];
        cvd_instance_release(entry->instance);
        cvd_stats_destroy(entry->stats);
        pthread_mutex_destroy(&entry->lock);
        free(entry->name);
    }
    cvd_catalog_reap(catalog);
    pthread_mutex_destroy(&catalog->lock);
    pthread_mutex_destroy(&catalog->reaping);
    free(catalog->entries);
    cvd_stats_destroy(catalog->unmatched);
    *catalog = (cvd_catalog){0};
}

cvd_entry *cvd_catalog_find(const cvd_catalog *catalog, const char *name, int64_t version,
                            cvd_error *err)
{
    cvd_entry *found = match(catalog, name, version);
    if (found)
        return found;
    cvd_text message = {0};
    cvd_text_printf(&message, "there is no model \"%s\"", name);
    if (version != CVD_LATEST_VERSION)
        cvd_text_printf(&message, " with version %" PRId64, version);
    for (size_t i = 0; i < catalog->count; i++)
        cvd_text_printf(&message, "%s \"%s\" (version %" PRId64 ")", i ? "," : "; this server has",
                        catalog->entries[i].name, catalog->entries[i].version);
    cvd_error_set(err, CVD_ENOENT, "%s", message.data ? message.data : "there is no such model");
    cvd_text_free(&message);
    return NULL;
}

void cvd_catalog_publish(cvd_catalog *catalog, cvd_entry *entry, cvd_instance *instance)
{
    pthread_mutex_lock(&entry->lock);
    cvd_instance *previous = entry->instance;
    entry->unloaded = !instance;
    entry->instance = instance ? cvd_instance_retain(instance) : NULL;
    entry->state = (cvd_entry_state){.ready = instance != NULL};
    if (instance) {
        const int64_t version = cvd_instance_describe(instance)->model->version;
        cvd_stats_move_to(entry->stats, version);
        entry->version = version;
        if (catalog->hurried)
            cvd_instance_hurry(instance);
    }
    pthread_mutex_unlock(&entry->lock);
    if (previous)
        cvd_instance_hurry(previous);

    cvd_retiree *retiree = previous ? malloc(sizeof *retiree) : NULL;
    if (!retiree) {
        cvd_instance_release(previous);
        return;
    }
    pthread_mutex_lock(&catalog->lock);
    *retiree = (cvd_retiree){catalog->retirees, entry, previous, cvd_awake_ns()};
    catalog->retirees = retiree;
    pthread_mutex_unlock(&catalog->lock);
}

void cvd_catalog_hurry(cvd_catalog *catalog)
{
    catalog->hurried = true;
    for (size_t i = 0; i < catalog->count; i++) {
        cvd_instance *instance = cvd_entry_acquire(&catalog->entries[i]);
        if (instance)
            cvd_instance_hurry(instance);
        cvd_instance_release(instance);
    }
}

int cvd_catalog_evict(cvd_catalog *catalog, const cvd_entry *entry, cvd_links *links,
                      int64_t retired_by_ns)
{
    int count = 0;
    pthread_mutex_lock(&catalog->lock);
    for (const cvd_retiree *at = catalog->retirees; at; at = at->next) {
        if (entry && at->entry != entry)
            continue;
        if (at->since_ns <= retired_by_ns)
            cvd_links_evict(links, at->instance);
        count++;
    }
    pthread_mutex_unlock(&catalog->lock);
    return count;
}

static cvd_retiree *take_unused(cvd_catalog *catalog)
{
    pthread_mutex_lock(&catalog->lock);
    cvd_retiree **at = &catalog->retirees;
    while (*at && cvd_instance_is_shared((*at)->instance))
        at = &(*at)->next;
    cvd_retiree *unused = *at;
    if (unused)
        *at = unused->next;
    pthread_mutex_unlock(&catalog->lock);
    return unused;
}

/* Each load runs on new threads, and so leaves its holes in yet another of glibc's arenas. */
static void return_freed_memory(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

void cvd_catalog_reap(cvd_catalog *catalog)
{
    pthread_mutex_lock(&catalog->reaping);
    for (cvd_retiree *unused; (unused = take_unused(catalog));) {
        cvd_instance_release(unused->instance);
        free(unused);
        return_freed_memory();
    }
    pthread_mutex_unlock(&catalog->reaping);
}

static void weigh_all(cvd_catalog *catalog, cvd_watchdog_round *round)
{
    for (size_t i = 0; i < catalog->count; i++) {
        cvd_instance *instance = cvd_entry_acquire(&catalog->entries[i]);
        if (instance)
            cvd_watchdog_weigh(round, instance);
        cvd_instance_release(instance);
    }
    pthread_mutex_lock(&catalog->lock);
    for (const cvd_retiree *at = catalog->retirees; at; at = at->next)
        cvd_watchdog_weigh(round, at->instance);
    pthread_mutex_unlock(&catalog->lock);
}

cvd_status cvd_catalog_check(cvd_catalog *catalog, int64_t patience_ns, cvd_error *err)
{
    cvd_watchdog_round round = {.now_ns = cvd_awake_ns(), .patience_ns = patience_ns};
    weigh_all(catalog, &round);
    cvd_status status = CVD_OK;
    for (size_t i = 0; i < catalog->count && status == CVD_OK; i++) {
        cvd_instance *instance = cvd_entry_acquire(&catalog->entries[i]);
        status = instance ? cvd_watchdog_check(&round, instance, err) : CVD_OK;
        cvd_instance_release(instance);
    }
    pthread_mutex_lock(&catalog->lock);
    for (const cvd_retiree *at = catalog->retirees; at && status == CVD_OK; at = at->next)
        status = cvd_watchdog_check(&round, at->instance, err);
    pthread_mutex_unlock(&catalog->lock);
    return status;
}

void cvd_entry_set_aside(cvd_entry *entry, const cvd_error *failure)
{
    pthread_mutex_lock(&entry->lock);
    entry->state.failure = *failure;
    entry->unloaded = true;
    pthread_mutex_unlock(&entry->lock);
}

void cvd_entry_note_reload(cvd_entry *entry, const cvd_error *failure)
{
    pthread_mutex_lock(&entry->lock);
    cvd_stats_note(entry->stats, entry->version, failure ? CVD_RELOAD_FAILED : CVD_RELOAD_DONE);
    entry->state.failure = failure ? *failure : (cvd_error){0};
    pthread_mutex_unlock(&entry->lock);
}

cvd_entry_state cvd_entry_read(cvd_entry *entry)
{
    pthread_mutex_lock(&entry->lock);
    const cvd_entry_state state = entry->state;
    pthread_mutex_unlock(&entry->lock);
    return state;
}

cvd_instance *cvd_entry_acquire(cvd_entry *entry)
{
    pthread_mutex_lock(&entry->lock);
    cvd_instance *instance = entry->instance ? cvd_instance_retain(entry->instance) : NULL;
    pthread_mutex_unlock(&entry->lock);
    return instance;
}
