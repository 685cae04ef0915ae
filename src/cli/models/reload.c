/* Making the registry agree with the files again, on SIGHUP and for the repository's routes. */
#include "cli/models/loader_internal.h"

#include "base/log.h"
#include "base/wait.h"
#include "cli/models/repository.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { JOB_POLL_NS = 50000000, TURN_POLL_NS = 1000000 };

static bool is_wanted(const cvd_settings *versions, int64_t version)
{
    for (size_t i = 0; i < versions->model_count; i++)
        if (versions->models[i].version == version)
            return true;
    return false;
}

/* A new version takes over the entry of the highest one that is to go, so that one step replaces
 * the old with the new, and a failure leaves the old in place. */
static cvd_status choose_entry(cvd_registered_model **out, cvd_loader *loader, const char *name,
                               const cvd_settings *versions, int64_t version, cvd_error *err)
{
    if ((*out = cvd_registry_match(loader->registry, name, version)))
        return CVD_OK;
    CVD_FOR_EACH_MODEL (entry, loader->registry, name)
        if (!is_wanted(versions, entry->version) && (!*out || entry->version > (*out)->version))
            *out = entry;
    return *out ? CVD_OK
                : cvd_registry_add(out, loader->registry, &(cvd_served_model){name, version}, err);
}

static cvd_status load_now(cvd_loader *loader, cvd_registered_model *entry,
                           const cvd_model_settings *wanted, cvd_error *err)
{
    CVD_TRY(cvd_server_make_room(loader->server, entry, err));
    if (!loader->options.settings->serve.load_on_demand) {
        const cvd_status status = cvd_loader_load(loader, entry, wanted, NULL, err);
        return status == CVD_ENOMEM && cvd_server_reclaim(loader->server)
                   ? cvd_loader_load(loader, entry, wanted, NULL, err)
                   : status;
    }
    /* Without room beside the old copy, the next request loads the new one in its place. */
    const cvd_status status = cvd_loader_load_evicting(loader, entry, wanted, false, err);
    if (status != CVD_EBUSY)
        return status;
    cvd_registry_offer(loader->registry, entry, wanted->version);
    return CVD_OK;
}

static cvd_status check_listed_name(const cvd_model_source *source, cvd_error *err)
{
    CVD_TRY(cvd_check_model_name(source->wanted.name, source->wanted.path, err));
    if (strcmp(source->wanted.name, source->name) != 0)
        return cvd_fail(err, CVD_EINVAL, "another model is named %s", source->wanted.name);
    return CVD_OK;
}

static void note_reload(cvd_registered_model *entry, const cvd_error *failure)
{
    cvd_registered_note_load(entry, failure);
    cvd_registered_count(entry, failure ? CVD_RELOAD_FAILED : CVD_RELOAD_DONE);
    if (failure)
        cvd_log_error("model %s stays %s: %s", entry->name,
                      cvd_phase_takes_requests(entry->phase) ? "as it was" : "unloaded",
                      failure->text);
}

/* With --load-on-demand, a version that is not in memory stays so, unless it is `urgent`. */
static cvd_status reload_version(cvd_loader *loader, const cvd_model_source *source,
                                 const cvd_settings *versions, const cvd_model_settings *wanted,
                                 bool urgent, cvd_error *err)
{
    cvd_registered_model *entry;
    CVD_TRY(choose_entry(&entry, loader, source->name, versions, wanted->version, err));
    entry->timeout_ns = wanted->timeout_ns;
    cvd_status status = CVD_OK;
    if (urgent || entry->phase == CVD_MODEL_READY ||
        !loader->options.settings->serve.load_on_demand)
        status = load_now(loader, entry, wanted, err);
    else
        cvd_registry_offer(loader->registry, entry, wanted->version);
    note_reload(entry, status ? err : NULL);
    return status;
}

static void remove_version(cvd_loader *loader, cvd_registered_model *entry)
{
    cvd_registry_remove(loader->registry, entry);
    cvd_log_info("model %s: version %" PRId64 " is no longer served", entry->name, entry->version);
}

/* No version goes until all the wanted ones have loaded. *err is the failure of the highest. */
static cvd_status reload_versions(cvd_loader *loader, const cvd_model_source *source,
                                  const cvd_settings *versions, bool urgent, cvd_error *err)
{
    cvd_status status = CVD_OK;
    cvd_error later;
    for (size_t i = versions->model_count; i-- > 0 && !*loader->options.stopping;) {
        const cvd_status own =
            reload_version(loader, source, versions, &versions->models[i],
                           urgent && i + 1 == versions->model_count, status ? &later : err);
        status = status ? status : own;
    }
    if (status == CVD_OK && *loader->options.stopping)
        return cvd_fail(err, CVD_ECANCELED, "the server is stopping");
    CVD_FOR_EACH_MODEL (entry, loader->registry, source->name)
        if (status == CVD_OK && !is_wanted(versions, entry->version))
            remove_version(loader, entry);
    return status;
}

static cvd_status reload_model(cvd_loader *loader, cvd_model_source *source, bool urgent,
                               cvd_error *err)
{
    cvd_settings versions = {0};
    cvd_status status = check_listed_name(source, err);
    if (status == CVD_OK)
        status = cvd_versions_list(&versions, &source->wanted, err);
    if (status == CVD_OK) {
        status = reload_versions(loader, source, &versions, urgent, err);
    } else {
        cvd_registered_model *entry =
            cvd_registry_match(loader->registry, source->name, CVD_LATEST_VERSION);
        cvd_error unused;
        if (entry || cvd_registry_add(&entry, loader->registry,
                                      &(cvd_served_model){source->name, 1}, &unused) == CVD_OK)
            note_reload(entry, err);
    }
    cvd_settings_free(&versions);
    source->unloaded &= status != CVD_OK;
    return status;
}

static void remove_vanished(cvd_loader *loader, const cvd_model_settings *repository)
{
    for (cvd_model_source *source = loader->catalogue.first, *next; source; source = next) {
        next = source->next;
        if (source->wanted.repository != repository->path || !cvd_is_gone(source->wanted.path))
            continue;
        CVD_FOR_EACH_MODEL (entry, loader->registry, source->name)
            remove_version(loader, entry);
        cvd_catalogue_remove(&loader->catalogue, source);
    }
}

/* A repository that is empty or unreadable may only be unmounted, so it loses no model. Removals
 * come before additions, since a folder may have moved from one repository to another. */
static int scan_repositories(cvd_loader *loader)
{
    cvd_catalogue *catalogue = &loader->catalogue;
    int failures = 0;
    cvd_error err;
    for (size_t i = 0; i < catalogue->repository_count; i++)
        if (cvd_repository_has_folders(catalogue->repositories[i].path))
            remove_vanished(loader, &catalogue->repositories[i]);
    for (size_t i = 0; i < catalogue->repository_count; i++) {
        if (cvd_catalogue_scan(catalogue, &catalogue->repositories[i], NULL, &err)) {
            cvd_log_error("no new models were found: %s", err.text);
            failures++;
        }
    }
    return failures;
}

/* Between two models, a request's load goes first. Only this thread removes sources, so the one in
 * hand outlasts the pause. */
static void let_others_load(cvd_loader *loader)
{
    pthread_mutex_unlock(&loader->load_lock);
    const struct timespec pause = cvd_timespec(TURN_POLL_NS);
    while (loader->urgent_loads > 0)
        nanosleep(&pause, NULL);
    pthread_mutex_lock(&loader->load_lock);
}

int cvd_loader_reload_all(cvd_loader *loader)
{
    cvd_error err;
    pthread_mutex_lock(&loader->load_lock);
    int failures = scan_repositories(loader);
    for (cvd_model_source *source = loader->catalogue.first; source && !*loader->options.stopping;
         source = source->next) {
        const cvd_registered_model *latest =
            cvd_registry_match(loader->registry, source->name, CVD_LATEST_VERSION);
        const bool was_in_memory = latest && latest->phase == CVD_MODEL_READY;
        failures += !source->unloaded && reload_model(loader, source, false, &err) != CVD_OK;
        if (was_in_memory)
            let_others_load(loader);
    }
    pthread_mutex_unlock(&loader->load_lock);
    return failures;
}

static cvd_status refuse_as_stopping(cvd_error *err)
{
    return cvd_fail(err, CVD_ECANCELED, "the server is stopping");
}

/* A load may name a folder that is new in one of the repositories. */
static cvd_status control(cvd_loader *loader, const char *name, bool load, cvd_error *err)
{
    cvd_catalogue *catalogue = &loader->catalogue;
    for (size_t i = 0; load && i < catalogue->repository_count; i++)
        if (!cvd_catalogue_find(catalogue, name))
            cvd_catalogue_scan(catalogue, &catalogue->repositories[i], name, err);
    cvd_model_source *source = cvd_catalogue_find(catalogue, name);
    if (!source)
        return cvd_fail(err, CVD_ENOENT, "there is no model \"%s\"", name);
    if (load)
        return reload_model(loader, source, true, err);
    CVD_FOR_EACH_MODEL (entry, loader->registry, name)
        cvd_registry_unload(loader->registry, entry);
    source->unloaded = true;
    cvd_log_info("model %s: unloaded", name);
    return CVD_OK;
}

static void *run_control_job(void *context)
{
    cvd_loader *loader = context;
    cvd_control_job *job = &loader->job;
    pthread_mutex_lock(&loader->load_lock);
    job->result.status = *loader->options.stopping
                             ? refuse_as_stopping(&job->result)
                             : control(loader, job->name, job->load, &job->result);
    pthread_mutex_unlock(&loader->load_lock);
    --*loader->options.loads;
    return NULL;
}

cvd_status cvd_loader_control(cvd_loader *loader, const char *name, bool load, cvd_error *err)
{
    if (*loader->options.stopping)
        return refuse_as_stopping(err);
    if (!loader->started)
        return cvd_fail(err, CVD_EBUSY, "the server is still starting");
    cvd_control_job *job = &loader->job;
    *job = (cvd_control_job){.load = load};
    snprintf(job->name, sizeof job->name, "%s", name);
    ++*loader->options.loads;
    const int code = pthread_create(&job->thread, NULL, run_control_job, loader);
    if (code != 0) {
        --*loader->options.loads;
        return cvd_fail(err, CVD_ENOMEM, "start a thread: %s", strerror(code));
    }
    for (job->running = true; job->running;) {
        if (*loader->options.stopping)
            return refuse_as_stopping(err);
        struct timespec at;
        clock_gettime(CLOCK_REALTIME, &at);
        at = cvd_timespec((int64_t)at.tv_sec * 1000000000 + at.tv_nsec + JOB_POLL_NS);
        job->running = pthread_timedjoin_np(job->thread, NULL, &at) != 0;
    }
    *err = job->result;
    return err->status;
}
