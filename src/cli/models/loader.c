#include "cli/models/loader.h"

#include "base/log.h"
#include "base/wait.h"
#include "cli/models/broken.h"
#include "cli/models/quantise.h"
#include "server/kserve/prediction.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { JOB_POLL_NS = 50000000 };

/* A route's load or unload. It has a thread of its own, so that a stop need not wait for it. */
typedef struct {
    size_t index;
    bool load;
    cvd_error result;
    pthread_t thread;
    bool running; /* the thread has not been joined */
} control_job;

struct cvd_loader {
    cvd_loader_options options;
    cvd_served_model *served;
    cvd_server *server;
    atomic_bool started;
    pthread_mutex_t load_lock; /* held during a later load; guards the tuner and `unloaded` */
    bool *unloaded;            /* by model: on request, so that a reload leaves it alone */
    cvd_instance **planned;    /* by model, between tuning and warm-up */
    control_job job;
};

static cvd_status out_of_memory(cvd_error *err)
{
    return cvd_fail(err, CVD_ENOMEM, "start the server: out of host memory");
}

static cvd_status check_name(const cvd_model *model, const char *path, cvd_error *err)
{
    if (cvd_server_check_name(model->name, err))
        return cvd_wrap(err, "%s needs another name (NAME=PATH gives one)", path);
    return CVD_OK;
}

static bool name_is_taken(const cvd_setup *setup, size_t index)
{
    for (size_t i = 0; i < setup->model_count; i++)
        if (i != index && strcmp(setup->models[i].name, setup->models[index].name) == 0)
            return true;
    return false;
}

/* A broken model is listed too, even if its name is taken or is not text. */
static cvd_status make_listable(cvd_setup *setup, size_t index, const char *path, cvd_error *err)
{
    char **name = &setup->models[index].name;
    const bool taken = name_is_taken(setup, index);
    if (!taken && cvd_server_check_name(*name, err) == CVD_OK)
        return CVD_OK;
    cvd_text escaped = {0};
    for (const char *at = taken || !**name ? path : *name; *at; at++) {
        const unsigned char byte = (unsigned char)*at;
        cvd_text_printf(&escaped, isprint(byte) && !strchr("/%", byte) ? "%c" : "%%%02X", byte);
    }
    if (escaped.failed || !escaped.data) {
        cvd_text_free(&escaped);
        return out_of_memory(err);
    }
    free(*name);
    *name = escaped.data;
    return CVD_OK;
}

/* Without --skip-broken-models one broken model stops the start, and with it only all of them. */
static cvd_exit check_broken(const cvd_loader *loader, cvd_error *err)
{
    const cvd_setup *setup = loader->options.setup;
    if (cvd_count_broken(setup) == setup->model_count)
        return cvd_refuse_broken(setup, "", err);
    if (loader->options.settings->serve.skip_broken_models)
        return CVD_EXIT_DONE;
    return cvd_refuse_broken(setup, "; --skip-broken-models serves the rest", err);
}

cvd_exit cvd_loader_create(cvd_loader **out, const cvd_loader_options *options, cvd_error *err)
{
    cvd_loader *loader = *out = calloc(1, sizeof *loader);
    if (!loader)
        return cvd_exit_for(out_of_memory(err));
    cvd_setup *setup = options->setup;
    loader->options = *options;
    pthread_mutex_init(&loader->load_lock, NULL);
    loader->served = calloc(setup->model_count, sizeof *loader->served);
    loader->unloaded = calloc(setup->model_count, sizeof *loader->unloaded);
    loader->planned = calloc(setup->model_count, sizeof(cvd_instance *));
    if (!loader->served || !loader->unloaded || !loader->planned)
        return cvd_exit_for(out_of_memory(err));
    for (size_t i = 0; i < setup->model_count; i++) {
        cvd_loaded_model *loaded = &setup->models[i];
        const char *path = options->settings->models[i].path;
        if (loaded->model && check_name(loaded->model, path, err))
            cvd_mark_broken(loaded, err);
        if (!loaded->model && make_listable(setup, i, path, err))
            return CVD_EXIT_FAILED;
        loader->served[i] = (cvd_served_model){loaded->name, loaded->settings.version};
    }
    return check_broken(loader, err);
}

void cvd_loader_destroy(cvd_loader *loader)
{
    if (!loader)
        return;
    if (loader->job.running)
        pthread_join(loader->job.thread, NULL);
    for (size_t i = 0; loader->planned && i < loader->options.setup->model_count; i++)
        cvd_instance_release(loader->planned[i]);
    pthread_mutex_destroy(&loader->load_lock);
    free(loader->planned);
    free(loader->unloaded);
    free(loader->served);
    free(loader);
}

const cvd_served_model *cvd_loader_models(const cvd_loader *loader)
{
    return loader->served;
}

/* Takes ownership of loaded->model. */
static cvd_status tune_model(cvd_loader *loader, size_t index, cvd_loaded_model *loaded,
                             cvd_error *err)
{
    const cvd_loader_options *options = &loader->options;
    cvd_model *model = loaded->model;
    loaded->model = NULL;
    cvd_warn_of_default_preprocessing(model);
    return cvd_instance_plan(&loader->planned[index], model, options->engine, options->setup->tuner,
                             &loaded->options, err);
}

static void announce(const cvd_instance_info *info)
{
    cvd_text share = {0};
    cvd_describe_quantised_layers(info->model->graph, &share);
    for (int i = 0; i < info->device_count; i++)
        cvd_log_info("model %s: %s%s on %s (%s), max batch %d, workers %d, plan %016" PRIx64
                     " from %s",
                     info->model->name, cvd_precision_name(info->options.precision),
                     share.data ? share.data : "", info->devices[i]->spec, info->devices[i]->name,
                     info->options.max_batch, info->options.workers, info->plan_hash, info->source);
    cvd_text_free(&share);
}

static cvd_status warm_and_publish(cvd_loader *loader, size_t index, cvd_error *err)
{
    cvd_instance *instance = loader->planned[index];
    loader->planned[index] = NULL;
    const cvd_status status = cvd_instance_start(instance, err);
    if (status == CVD_OK) {
        cvd_server_publish(loader->server, index, instance);
        announce(cvd_instance_describe(instance));
    }
    cvd_instance_release(instance);
    return status;
}

/* No model touches the device until the last racing process has gone. A GPU in exclusive-process
 * mode would refuse that process, and on any other device requests would spoil its times. */
cvd_status cvd_loader_start(cvd_loader *loader, cvd_server *server, cvd_error *err)
{
    const cvd_setup *setup = loader->options.setup;
    const atomic_bool *stopping = loader->options.stopping;
    loader->server = server;
    for (size_t i = 0; i < setup->model_count && !*stopping; i++)
        if (setup->models[i].model && tune_model(loader, i, &setup->models[i], err))
            cvd_mark_broken(&setup->models[i], err);
    if (!*stopping && check_broken(loader, err) != CVD_EXIT_DONE)
        return err->status;
    for (size_t i = 0; i < setup->model_count && !*stopping; i++)
        if (loader->planned[i] && warm_and_publish(loader, i, err))
            cvd_mark_broken(&setup->models[i], err);
    if (*stopping)
        return CVD_OK;
    if (check_broken(loader, err) != CVD_EXIT_DONE)
        return err->status;
    cvd_log_broken(setup);
    for (size_t i = 0; i < setup->model_count; i++)
        if (setup->models[i].failure.status)
            cvd_server_set_aside(server, i, &setup->models[i].failure);
    if (cvd_count_broken(setup) > 0)
        cvd_log_warning("serving without %zu of %zu models (--skip-broken-models)",
                        cvd_count_broken(setup), setup->model_count);
    loader->started = true;
    return CVD_OK;
}

/* A race would slow the requests that are being served, and they would spoil its times. */
static cvd_status load_again(cvd_loader *loader, size_t index, const cvd_instance *predecessor,
                             cvd_error *err)
{
    cvd_model_settings wanted = loader->options.settings->models[index];
    if (!wanted.name)
        wanted.name = loader->served[index].name;
    if (wanted.tuning == CVD_TUNING_RACE)
        wanted.tuning = CVD_TUNING_HEURISTIC;
    cvd_loaded_model loaded = {0};
    cvd_status status = cvd_setup_load(&loaded, &wanted, err);
    if (status == CVD_OK)
        status = check_name(loaded.model, wanted.path, err);
    if (status == CVD_OK && strcmp(wanted.name, loader->served[index].name) != 0)
        status = cvd_fail(err, CVD_EINVAL, "another model is named %s", wanted.name);
    if (status == CVD_OK && cvd_setup_fit(loader->options.setup, &loaded, err) != CVD_EXIT_DONE)
        status = err->status;
    loaded.options.reloading = true;
    loaded.options.predecessor = predecessor;
    if (status == CVD_OK)
        status = tune_model(loader, index, &loaded, err);
    if (status == CVD_OK)
        status = warm_and_publish(loader, index, err);
    cvd_model_destroy(loaded.model);
    return status;
}

static cvd_status reload(cvd_loader *loader, size_t index, cvd_error *err)
{
    CVD_TRY(cvd_server_make_room(loader->server, index, err));
    cvd_instance *present = cvd_server_acquire(loader->server, index);
    cvd_status status = load_again(loader, index, present, err);
    if (status == CVD_ENOMEM && cvd_server_reclaim(loader->server))
        status = load_again(loader, index, present, err);
    cvd_server_note_reload(loader->server, index, status ? err : NULL);
    if (status == CVD_OK)
        loader->unloaded[index] = false;
    else
        cvd_log_error("model %s stays %s: %s", loader->served[index].name,
                      present ? "as it was" : "unloaded", err->text);
    cvd_instance_release(present);
    return status;
}

int cvd_loader_reload_all(cvd_loader *loader)
{
    cvd_error err;
    int failures = 0;
    pthread_mutex_lock(&loader->load_lock);
    for (size_t i = 0; i < loader->options.setup->model_count && !*loader->options.stopping; i++)
        failures += !loader->unloaded[i] && reload(loader, i, &err) != CVD_OK;
    pthread_mutex_unlock(&loader->load_lock);
    return failures;
}

static cvd_status refuse_as_stopping(cvd_error *err)
{
    return cvd_fail(err, CVD_ECANCELED, "the server is stopping");
}

static void *run_control_job(void *context)
{
    cvd_loader *loader = context;
    control_job *job = &loader->job;
    pthread_mutex_lock(&loader->load_lock);
    if (*loader->options.stopping) {
        refuse_as_stopping(&job->result);
    } else if (job->load) {
        job->result.status = reload(loader, job->index, &job->result);
    } else {
        cvd_server_publish(loader->server, job->index, NULL);
        loader->unloaded[job->index] = true;
        cvd_log_info("model %s: unloaded", loader->served[job->index].name);
    }
    pthread_mutex_unlock(&loader->load_lock);
    --*loader->options.loads;
    return NULL;
}

cvd_status cvd_loader_control(cvd_loader *loader, size_t index, bool load, cvd_error *err)
{
    if (*loader->options.stopping)
        return refuse_as_stopping(err);
    if (!loader->started)
        return cvd_fail(err, CVD_EBUSY, "the server is still starting");
    control_job *job = &loader->job;
    *job = (control_job){.index = index, .load = load};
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
