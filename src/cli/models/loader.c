#include "cli/models/loader_internal.h"

#include "base/arith.h"
#include "base/log.h"
#include "cli/models/broken.h"
#include "cli/models/quantise.h"
#include "graph/open_axes.h"
#include "server/kserve/prediction.h"

#include <inttypes.h>
#include <stdlib.h>

static cvd_status out_of_memory(cvd_error *err)
{
    return cvd_fail(err, CVD_ENOMEM, "start the server: out of host memory");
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
    loader->planned = calloc(setup->model_count, sizeof(cvd_instance *));
    if (!loader->served || !loader->planned)
        return cvd_exit_for(out_of_memory(err));
    if (cvd_catalogue_fill(&loader->catalogue, options->settings, setup, err))
        return CVD_EXIT_FAILED;
    for (size_t i = 0; i < setup->model_count; i++)
        loader->served[i] =
            (cvd_served_model){setup->models[i].name, setup->models[i].settings.version};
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
    cvd_catalogue_free(&loader->catalogue);
    free(loader->served);
    free(loader);
}

const cvd_served_model *cvd_loader_models(const cvd_loader *loader)
{
    return loader->served;
}

/* Takes ownership of loaded->model. */
static cvd_status tune_model(cvd_instance **out, const cvd_loader *loader, cvd_loaded_model *loaded,
                             cvd_error *err)
{
    const cvd_loader_options *options = &loader->options;
    cvd_model *model = loaded->model;
    loaded->model = NULL;
    if (!loaded->settings.quiet)
        cvd_warn_of_default_preprocessing(model);
    return cvd_instance_plan(out, model, options->engine, options->setup->tuner, &loaded->options,
                             err);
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
    cvd_text limit = {0};
    if (info->model->open)
        cvd_open_axes_name_limit(info->model->open, &limit);
    if (limit.data)
        cvd_log_info("model %s: requests choose their sizes, up to %s (--max-input-shape)",
                     info->model->name, limit.data);
    cvd_text_free(&limit);
}

/* Takes *planned. */
static cvd_status warm_and_publish(cvd_loader *loader, cvd_registered_model *entry,
                                   cvd_instance **planned, bool quiet, cvd_error *err)
{
    cvd_instance *instance = *planned;
    *planned = NULL;
    const cvd_status status = cvd_instance_start(instance, err);
    if (status == CVD_OK) {
        cvd_registry_publish(loader->registry, entry, instance);
        if (!quiet)
            announce(cvd_instance_describe(instance));
    }
    cvd_instance_release(instance);
    return status;
}

static cvd_registered_model *first_entry(const cvd_loader *loader, size_t index)
{
    const cvd_served_model *served = &loader->served[index];
    return cvd_registry_match(loader->registry, served->name, served->version);
}

/* From the first offer on, a request may start a load. */
static cvd_status offer_all(cvd_loader *loader, cvd_error *err)
{
    const cvd_setup *setup = loader->options.setup;
    int workers = 1;
    for (size_t i = 0; i < setup->model_count; i++)
        workers = (int)cvd_max(workers, setup->models[i].options.workers);
    CVD_TRY(cvd_engine_reserve(loader->options.engine, &(cvd_needs){0}, workers, err));
    pthread_mutex_lock(&loader->load_lock);
    for (size_t i = 0; i < setup->model_count; i++) {
        cvd_registered_model *entry = first_entry(loader, i);
        entry->timeout_ns = setup->models[i].settings.timeout_ns;
        if (!setup->models[i].failure.status)
            cvd_registry_offer(loader->registry, entry, entry->version);
    }
    pthread_mutex_unlock(&loader->load_lock);
    cvd_log_info("models to load on demand: %zu", setup->model_count - cvd_count_broken(setup));
    return CVD_OK;
}

/* No model touches the device until the last racing process has gone. A GPU in exclusive-process
 * mode would refuse that process, and on any other device requests would spoil its times. */
cvd_status cvd_loader_start(cvd_loader *loader, cvd_server *server, cvd_error *err)
{
    const cvd_setup *setup = loader->options.setup;
    const atomic_bool *stopping = loader->options.stopping;
    loader->server = server;
    loader->registry = cvd_server_registry(server);
    for (size_t i = 0; i < setup->model_count && !*stopping; i++)
        if (setup->models[i].model &&
            tune_model(&loader->planned[i], loader, &setup->models[i], err))
            cvd_mark_broken(&setup->models[i], err);
    if (!*stopping && check_broken(loader, err) != CVD_EXIT_DONE)
        return err->status;
    for (size_t i = 0; i < setup->model_count && !*stopping; i++)
        if (loader->planned[i] &&
            warm_and_publish(loader, first_entry(loader, i), &loader->planned[i], false, err))
            cvd_mark_broken(&setup->models[i], err);
    if (*stopping)
        return CVD_OK;
    if (check_broken(loader, err) != CVD_EXIT_DONE)
        return err->status;
    cvd_log_broken(setup);
    for (size_t i = 0; i < setup->model_count; i++)
        if (setup->models[i].failure.status)
            cvd_registered_set_aside(first_entry(loader, i), &setup->models[i].failure);
    if (cvd_count_broken(setup) > 0)
        cvd_log_warning("serving without %zu of %zu models (--skip-broken-models)",
                        cvd_count_broken(setup), setup->model_count);
    if (loader->options.settings->serve.load_on_demand)
        CVD_TRY(offer_all(loader, err));
    loader->started = true;
    return CVD_OK;
}

/* A race would slow the requests that are being served, and they would spoil its times. */
cvd_status cvd_loader_load(cvd_loader *loader, cvd_registered_model *entry,
                           const cvd_model_settings *version, cvd_room *room, cvd_error *err)
{
    cvd_model_settings wanted = *version;
    if (wanted.tuning == CVD_TUNING_RACE)
        wanted.tuning = CVD_TUNING_HEURISTIC;
    cvd_loaded_model loaded = {0};
    cvd_status status = cvd_setup_load(&loaded, &wanted, err);
    if (status == CVD_OK && cvd_setup_fit(loader->options.setup, &loaded, err) != CVD_EXIT_DONE)
        status = err->status;
    cvd_instance *present = cvd_registered_acquire(entry), *planned = NULL;
    const bool is_awaited = room && !present;
    loaded.options.reloading = !is_awaited;
    loaded.options.predecessor = present;
    loaded.options.skips_warm_up = is_awaited;
    loaded.options.make_room = room ? cvd_room_make : NULL;
    loaded.options.room_context = room;
    if (status == CVD_OK)
        status = tune_model(&planned, loader, &loaded, err);
    if (status == CVD_OK)
        status = warm_and_publish(loader, entry, &planned, wanted.quiet, err);
    cvd_instance_release(present);
    cvd_model_destroy(loaded.model);
    return status;
}
