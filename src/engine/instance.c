#include "engine/internal.h"

#include "base/arith.h"
#include "base/hash.h"
#include "engine/shared_weights.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>

const char *cvd_purpose_name(cvd_purpose purpose)
{
    static const char *const names[CVD_PURPOSE_COUNT] = {[CVD_FOR_WEIGHTS] = "weights",
                                                         [CVD_FOR_ACTIVATIONS] = "activations",
                                                         [CVD_FOR_WORKSPACE] = "workspace",
                                                         [CVD_FOR_STAGING] = "staging",
                                                         [CVD_FOR_PINNED] = "pinned"};
    return names[purpose];
}

cvd_tuning_job cvd_instance_job(const cvd_model *model, const cvd_instance_options *options,
                                const int *batches, int batch_count)
{
    return (cvd_tuning_job){.name = model->name,
                            .graph = model->graph,
                            .precision = options->precision,
                            .mode = options->tuning,
                            .reloading = options->reloading,
                            .workspace_limit_bytes = options->workspace_limit_bytes,
                            .batches = batches,
                            .batch_count = batch_count};
}

void cvd_plan_summary_add(cvd_plan_summary *summary, const cvd_plan *plans, int count)
{
    if (!summary->source)
        *summary = (cvd_plan_summary){CVD_HASH_START, "cache"};
    for (int i = 0; i < count; i++) {
        char digits[sizeof "0123456789abcdef"];
        snprintf(digits, sizeof digits, "%016" PRIx64, plans[i].hash);
        summary->hash = cvd_hash_text(summary->hash, digits);
        if (strcmp(plans[i].source, "heuristic") == 0)
            summary->source = "heuristic";
        else if (strcmp(plans[i].source, "race") == 0 && strcmp(summary->source, "cache") == 0)
            summary->source = "race";
    }
}

static cvd_status check_options(const cvd_instance_options *options, cvd_error *err)
{
    if (options->max_batch < 1 || options->max_batch > CVD_MAX_BATCH)
        return cvd_fail(err, CVD_EINVAL, "--max-batch is %d, but must be 1 to %d",
                        options->max_batch, CVD_MAX_BATCH);
    if (options->max_queue < options->max_batch || options->max_queue > CVD_MAX_QUEUE)
        return cvd_fail(err, CVD_EINVAL, "--max-queue is %d, but must be %d (--max-batch) to %d",
                        options->max_queue, options->max_batch, CVD_MAX_QUEUE);
    if (options->workers < 1 || options->workers > CVD_MAX_WORKERS)
        return cvd_fail(err, CVD_EINVAL, "--workers is %d, but must be 1 to %d", options->workers,
                        CVD_MAX_WORKERS);
    return CVD_OK;
}

static cvd_status out_of_memory(cvd_error *err)
{
    return cvd_fail(err, CVD_ENOMEM, "create an instance: out of host memory");
}

static cvd_status plan_shape(cvd_instance *shape, cvd_tuner *tuner, cvd_error *err)
{
    cvd_instance_info *info = &shape->info;
    CVD_TRY(check_options(&info->options, err));
    int batches[CVD_MAX_BUCKETS];
    const int count = cvd_bucket_sizes(info->model->graph, info->options.max_batch, batches);
    const cvd_tuning_job job = cvd_instance_job(info->model, &info->options, batches, count);
    cvd_plan plans[CVD_MAX_BUCKETS];
    CVD_TRY(cvd_tuner_plan(tuner, &job, plans, err));
    memcpy(shape->plans, plans, (size_t)count * sizeof *plans);
    info->bucket_count = count;
    cvd_needs needs;
    CVD_TRY(cvd_shape_instance_lay_out(shape, &needs, err));
    cvd_engine_expect(shape->engine, &shape->first->claim, needs, info->options.workers);
    return CVD_OK;
}

static cvd_status add_other_shapes(cvd_instance *first, cvd_error *err)
{
    for (cvd_instance *at = first; at->model->next_shape; at = at->next_shape) {
        cvd_instance_options options = at->info.options;
        options.predecessor = options.predecessor ? options.predecessor->next_shape : NULL;
        at->next_shape =
            cvd_shape_instance_create(first->engine, first, at->model->next_shape, &options);
        if (!at->next_shape)
            return out_of_memory(err);
    }
    return CVD_OK;
}

static cvd_status plan_shapes(cvd_instance *first, cvd_tuner *tuner, cvd_error *err)
{
    cvd_plan_summary summary = {0};
    for (cvd_instance *at = first; at; at = at->next_shape) {
        if (plan_shape(at, tuner, err))
            return cvd_model_wrap(at->model, err);
        cvd_plan_summary_add(&summary, at->plans, at->info.bucket_count);
    }
    for (cvd_instance *at = first; at; at = at->next_shape) {
        at->info.plan_hash = summary.hash;
        at->info.source = summary.source;
    }
    return CVD_OK;
}

static cvd_status open_sizes(cvd_instance *first, const cvd_tuner *tuner, cvd_error *err)
{
    if (first->model->open && cvd_size_cache_create(&first->sizes, first, tuner, err))
        return cvd_instance_wrap(first, err);
    return CVD_OK;
}

cvd_status cvd_instance_plan(cvd_instance **out, cvd_model *model, cvd_engine *engine,
                             cvd_tuner *tuner, const cvd_instance_options *options, cvd_error *err)
{
    cvd_instance *instance = cvd_shape_instance_create(engine, NULL, model, options);
    if (!instance) {
        cvd_model_destroy(model);
        return out_of_memory(err);
    }
    instance->references = 1;
    engine->references++;
    if (add_other_shapes(instance, err) || plan_shapes(instance, tuner, err) ||
        open_sizes(instance, tuner, err)) {
        cvd_instance_release(instance);
        return err->status;
    }
    *out = instance;
    return CVD_OK;
}

cvd_needs cvd_instance_needs(const cvd_instance *instance)
{
    return instance->first->claim.needs;
}

static void add_up_memory(cvd_instance *first)
{
    int64_t arena = 0, workspace = 0, incoming = 0;
    size_t weights = 0;
    for (const cvd_instance *at = first; at; at = at->next_shape) {
        const cvd_network *network = &at->networks[0];
        workspace = cvd_max(workspace, (int64_t)network->plans.workspace_bytes);
        arena = cvd_max(arena, (int64_t)network->plans.arena_bytes);
        incoming =
            cvd_max(incoming, (int64_t)(network->needs.device_bytes - network->staging_offset));
    }
    for (int i = 0; i < first->info.device_count; i++)
        weights += cvd_instance_weight_bytes(first, i);
    /* Room for shapes that may be added counts as activations. */
    const cvd_needs *needs = &first->claim.needs;
    arena = cvd_max(arena, (int64_t)needs->device_bytes - workspace - incoming);
    const size_t workers = (size_t)first->worker_count;
    const size_t bytes[CVD_PURPOSE_COUNT] = {[CVD_FOR_WEIGHTS] = weights,
                                             [CVD_FOR_ACTIVATIONS] = workers * (size_t)arena,
                                             [CVD_FOR_WORKSPACE] = workers * (size_t)workspace,
                                             [CVD_FOR_STAGING] = workers * (size_t)incoming,
                                             [CVD_FOR_PINNED] = workers * needs->output_bytes +
                                                                needs->staging_bytes};
    for (cvd_instance *at = first; at; at = at->next_shape)
        memcpy(at->info.memory_bytes, bytes, sizeof bytes);
}

static cvd_status start_shape(cvd_instance *shape, cvd_error *err)
{
    const cvd_instance *predecessor = shape->info.options.predecessor;
    CVD_TRY(cvd_shape_instance_bind(shape, err));
    if (!shape->info.options.skips_warm_up)
        CVD_TRY(cvd_shape_instance_warm(shape, err));
    if (predecessor && predecessor->info.plan_hash == shape->info.plan_hash)
        shape->buckets = predecessor->buckets;
    return CVD_OK;
}

static cvd_status start_shapes(cvd_instance *first, cvd_error *err)
{
    cvd_instance *at = first;
    do {
        if (start_shape(at, err))
            return cvd_model_wrap(at->model, err);
    } while ((at = at->next_shape));
    return CVD_OK;
}

/* Where the engine has a heap for all weights, added shapes pack into that. */
static cvd_status set_weights_aside(cvd_instance *first, cvd_error *err)
{
    const cvd_engine *engine = first->engine;
    const size_t bytes = engine->options.weight_bytes ? 0 : first->info.options.spare_weight_bytes;
    for (int i = 0; bytes > 0 && i < engine->device_count; i++) {
        CVD_TRY(cvd_weight_heap_create(&first->spare_weights[i], engine->devices[i], bytes, err));
        cvd_weight_pool_use_heap(first->networks[i].weights, first->spare_weights[i]);
    }
    return CVD_OK;
}

cvd_status cvd_instance_start(cvd_instance *instance, cvd_error *err)
{
    const cvd_instance_options *options = &instance->info.options;
    if (cvd_engine_claim(instance->engine, &instance->claim, err))
        return cvd_instance_wrap(instance, err);
    instance->flow.max_queue = options->max_queue;
    instance->flow.workers = options->workers;
    instance->flow.max_delay_ns = options->max_batch_delay_ns;
    instance->flow.staging = instance->claim.staging;
    CVD_TRY(start_shapes(instance, err));
    if (set_weights_aside(instance, err))
        return cvd_instance_wrap(instance, err);
    add_up_memory(instance);
    cvd_engine_trim(instance->engine, &instance->flow);
    for (cvd_instance *at = instance; at && !instance->takes_shapes; at = at->next_shape)
        cvd_weights_drop_filters(at->model->graph, at->borrows);
#ifdef __GLIBC__
    malloc_trim(0);
#endif
    return CVD_OK;
}

cvd_status cvd_instance_create(cvd_instance **out, cvd_model *model, cvd_device *const *devices,
                               int device_count, cvd_tuner *tuner,
                               const cvd_instance_options *options, cvd_error *err)
{
    cvd_engine *engine;
    if (cvd_engine_create(&engine, devices, device_count, &(cvd_engine_options){0}, err)) {
        cvd_model_destroy(model);
        return err->status;
    }
    cvd_instance *instance = NULL;
    cvd_status status = cvd_instance_plan(&instance, model, engine, tuner, options, err);
    if (instance)
        status = cvd_instance_start(instance, err);
    if (status == CVD_OK)
        *out = instance;
    else
        cvd_instance_release(instance);
    cvd_engine_release(engine);
    return status;
}

cvd_status cvd_instance_wrap(const cvd_instance *instance, cvd_error *err)
{
    err->names_model = true;
    return cvd_wrap(err, "model %s", instance->model->name);
}

cvd_instance *cvd_instance_retain(cvd_instance *instance)
{
    instance->first->references++;
    if (instance->added)
        instance->references++;
    return instance;
}

static void destroy(cvd_instance *first)
{
    cvd_engine *engine = first->engine;
    cvd_model *model = first->model;
    cvd_size_cache_destroy(first->sizes);
    while (!LIST_EMPTY(&first->added_shapes))
        cvd_instance_remove_shape(LIST_FIRST(&first->added_shapes));
    for (cvd_instance *at = first->next_shape, *next; at; at = next) {
        next = at->next_shape;
        cvd_shape_instance_destroy(at);
    }
    cvd_engine_unclaim(engine, &first->claim);
    cvd_shape_instance_destroy(first);
    cvd_model_destroy(model);
    cvd_engine_release(engine);
}

void cvd_instance_release(cvd_instance *instance)
{
    if (!instance)
        return;
    cvd_instance *first = instance->first;
    if (instance->added)
        instance->references--;
    if (--first->references == 0)
        destroy(first);
}

cvd_instance *cvd_instance_next_shape(const cvd_instance *instance)
{
    return instance->next_shape;
}

cvd_instance *cvd_instance_for_shape(const cvd_instance *instance, const cvd_model *shape)
{
    cvd_instance *at = instance->first;
    while (at->model != shape)
        at = at->next_shape;
    return at;
}

bool cvd_instance_is_shared(const cvd_instance *instance)
{
    return instance->first->references > 1;
}

const cvd_instance_info *cvd_instance_describe(const cvd_instance *instance)
{
    return &instance->info;
}

void cvd_instance_read_use(cvd_instance *instance, cvd_bucket_use *out)
{
    pthread_mutex_lock(&instance->lock);
    memcpy(out, instance->use, (size_t)instance->info.bucket_count * sizeof *out);
    pthread_mutex_unlock(&instance->lock);
}

int cvd_instance_waiting_rows(const cvd_instance *instance)
{
    return instance->first->flow.waiting_rows;
}

void cvd_instance_flush(cvd_instance *instance)
{
    cvd_scheduler_flush(instance->engine->scheduler, &instance->first->flow);
}
