#include "engine/internal.h"

#include "backend/weights.h"
#include "base/hash.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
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

static cvd_status plan_buckets(cvd_instance *instance, cvd_tuner *tuner, cvd_error *err)
{
    cvd_instance_info *info = &instance->info;
    int *batches = instance->buckets.rows;
    const int count = cvd_bucket_sizes(info->model->graph, info->options.max_batch, batches);
    const cvd_tuning_job job = cvd_instance_job(info->model, &info->options, batches, count);
    CVD_TRY(cvd_tuner_plan(tuner, &job, instance->plans, err));
    info->bucket_count = instance->buckets.count = count;
    return CVD_OK;
}

static cvd_status make_networks(cvd_instance *instance, cvd_error *err)
{
    const cvd_instance_info *info = &instance->info;
    for (int i = 0; i < info->device_count; i++)
        CVD_TRY(cvd_network_make(&instance->networks[i], instance->devices[i], info->model->graph,
                                 info->options.precision, instance->plans, info->bucket_count,
                                 err));
    return CVD_OK;
}

static void *expire_requests(void *queue)
{
    cvd_tickets expired;
    while (cvd_queue_take_expired(queue, &expired)) {
        for (cvd_ticket *next = TAILQ_FIRST(&expired); next;) {
            cvd_request *request = (cvd_request *)next;
            next = TAILQ_NEXT(next, link); /* now, as the request may be gone once done is called */
            cvd_request_expire(request);
            request->submission.done(request->submission.context);
        }
    }
    return NULL;
}

static cvd_status create_queue(cvd_instance *instance, cvd_error *err)
{
    const cvd_instance_options *options = &instance->info.options;
    const cvd_queue_options queue_options = {.max_batch = options->max_batch,
                                             .max_queue = options->max_queue,
                                             .workers = instance->worker_count,
                                             .devices = instance->info.device_count,
                                             .slot_bytes = instance->networks[0].layout.slot_bytes,
                                             .max_delay_ns = options->max_batch_delay_ns,
                                             .buckets = &instance->buckets};
    CVD_TRY(cvd_queue_create(&instance->queue, instance->networks[0].device, &queue_options, err));
    const int code =
        pthread_create(&instance->expiry_thread, NULL, expire_requests, instance->queue);
    instance->has_expiry_thread = code == 0;
    return code ? cvd_fail(err, CVD_ENOMEM, "start a thread: %s", strerror(code)) : CVD_OK;
}

static void add_up_memory(const cvd_instance *instance, size_t bytes[CVD_PURPOSE_COUNT])
{
    bytes[CVD_FOR_PINNED] += cvd_queue_pinned_bytes(instance->queue);
    for (int i = 0; i < instance->info.device_count; i++)
        bytes[CVD_FOR_WEIGHTS] += cvd_weight_pool_bytes(instance->networks[i].weights);
    for (int i = 0; i < instance->worker_count; i++) {
        const cvd_handle_memory memory = cvd_handle_describe_memory(instance->workers[i]->handle);
        bytes[CVD_FOR_ACTIVATIONS] += instance->networks[0].plans.arena_bytes;
        bytes[CVD_FOR_WORKSPACE] += instance->networks[0].plans.workspace_bytes;
        bytes[CVD_FOR_STAGING] += memory.staging_bytes;
        bytes[CVD_FOR_PINNED] += memory.pinned_bytes;
    }
}

/* Each device's first worker packs the weights, and the slots are pinned meanwhile. The others find
 * the weights in the pool, and prepare side by side. */
static cvd_status start_workers(cvd_instance *instance, cvd_error *err)
{
    const int devices = instance->info.device_count;
    const int count = instance->worker_count = devices * instance->info.options.workers;
    for (int i = 0; i < devices; i++)
        CVD_TRY(cvd_worker_start(&instance->workers[i], instance, i, err));
    CVD_TRY(create_queue(instance, err));
    for (int i = 0; i < devices; i++)
        CVD_TRY(cvd_worker_await(instance->workers[i], err));
    for (int i = devices; i < count; i++)
        CVD_TRY(cvd_worker_start(&instance->workers[i], instance, i, err));
    for (int i = devices; i < count; i++)
        if (cvd_worker_await(instance->workers[i], err))
            return cvd_wrap(err, "worker %d of %d", i + 1, count);
    const cvd_instance *predecessor = instance->info.options.predecessor;
    if (predecessor && predecessor->info.plan_hash == instance->info.plan_hash)
        instance->buckets = predecessor->buckets;
    for (int i = 0; i < count; i++)
        cvd_worker_release(instance->workers[i]);
    return CVD_OK;
}

static cvd_instance *allocate(cvd_model *model, cvd_device *const *devices, int device_count,
                              const cvd_instance_options *options)
{
    cvd_instance *instance = calloc(1, sizeof *instance);
    if (!instance)
        return NULL;
    instance->first = instance;
    atomic_init(&instance->references, 1);
    instance->model = model;
    instance->info = (cvd_instance_info){.model = model,
                                         .device_count = device_count,
                                         .options = *options,
                                         .plans = instance->plans,
                                         .costs_ns = instance->buckets.cost_ns};
    for (int i = 0; i < device_count; i++)
        instance->info.devices[i] = instance->devices[i] = devices[i];
    pthread_mutex_init(&instance->lock, NULL);
    if (!model->graph->batched)
        instance->info.options.max_batch = 1;
    return instance;
}

static cvd_status add_other_shapes(cvd_instance *first, cvd_device *const *devices, cvd_error *err)
{
    for (cvd_instance *at = first; at->model->next_shape; at = at->next_shape) {
        cvd_instance_options options = at->info.options;
        options.predecessor = options.predecessor ? options.predecessor->next_shape : NULL;
        at->next_shape = allocate(at->model->next_shape, devices, at->info.device_count, &options);
        if (!at->next_shape)
            return cvd_fail(err, CVD_ENOMEM, "create an instance: out of host memory");
        at->next_shape->first = first;
    }
    return CVD_OK;
}

static cvd_status plan_shapes(cvd_instance *first, cvd_tuner *tuner, cvd_error *err)
{
    cvd_plan_summary summary = {0};
    for (cvd_instance *at = first; at; at = at->next_shape) {
        if (check_options(&at->info.options, err) || plan_buckets(at, tuner, err))
            return cvd_model_wrap(at->model, err);
        cvd_plan_summary_add(&summary, at->plans, at->info.bucket_count);
    }
    for (cvd_instance *at = first; at; at = at->next_shape) {
        at->info.plan_hash = summary.hash;
        at->info.source = summary.source;
    }
    return CVD_OK;
}

cvd_status cvd_instance_plan(cvd_instance **out, cvd_model *model, cvd_device *const *devices,
                             int device_count, cvd_tuner *tuner,
                             const cvd_instance_options *options, cvd_error *err)
{
    cvd_instance *instance = allocate(model, devices, device_count, options);
    if (!instance) {
        cvd_model_destroy(model);
        return cvd_fail(err, CVD_ENOMEM, "create an instance: out of host memory");
    }
    if (add_other_shapes(instance, devices, err) || plan_shapes(instance, tuner, err)) {
        cvd_instance_release(instance);
        return err->status;
    }
    *out = instance;
    return CVD_OK;
}

cvd_status cvd_instance_start(cvd_instance *instance, cvd_error *err)
{
    size_t bytes[CVD_PURPOSE_COUNT] = {0};
    for (cvd_instance *at = instance; at; at = at->next_shape) {
        if (make_networks(at, err) || start_workers(at, err))
            return cvd_model_wrap(at->model, err);
        add_up_memory(at, bytes);
    }
    for (cvd_instance *at = instance; at; at = at->next_shape)
        memcpy(at->info.memory_bytes, bytes, sizeof bytes);
    return CVD_OK;
}

cvd_status cvd_instance_create(cvd_instance **out, cvd_model *model, cvd_device *const *devices,
                               int device_count, cvd_tuner *tuner,
                               const cvd_instance_options *options, cvd_error *err)
{
    cvd_instance *instance = NULL;
    CVD_TRY(cvd_instance_plan(&instance, model, devices, device_count, tuner, options, err));
    const cvd_status status = cvd_instance_start(instance, err);
    if (status == CVD_OK)
        *out = instance;
    else
        cvd_instance_release(instance);
    return status;
}

cvd_instance *cvd_instance_retain(cvd_instance *instance)
{
    atomic_fetch_add(&instance->first->references, 1);
    return instance;
}

static void destroy(cvd_instance *instance)
{
    if (instance->queue)
        cvd_queue_close(instance->queue);
    if (instance->has_expiry_thread)
        pthread_join(instance->expiry_thread, NULL);
    for (int i = 0; i < instance->worker_count; i++)
        cvd_worker_join(instance->workers[i]);
    cvd_queue_destroy(instance->queue);
    for (int i = 0; i < instance->info.device_count; i++)
        cvd_network_free(&instance->networks[i]);
    pthread_mutex_destroy(&instance->lock);
    for (int i = 0; i < instance->info.bucket_count; i++)
        cvd_plan_free(&instance->plans[i]);
    free(instance);
}

void cvd_instance_release(cvd_instance *instance)
{
    if (!instance || atomic_fetch_sub(&instance->first->references, 1) > 1)
        return;
    cvd_model *model = instance->first->model;
    for (cvd_instance *at = instance->first, *next; at; at = next) {
        next = at->next_shape;
        destroy(at);
    }
    cvd_model_destroy(model);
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
    int rows = 0;
    for (const cvd_instance *at = instance->first; at; at = at->next_shape)
        rows += cvd_queue_waiting_rows(at->queue);
    return rows;
}

void cvd_instance_flush(cvd_instance *instance)
{
    for (cvd_instance *at = instance->first; at; at = at->next_shape)
        cvd_queue_flush(at->queue);
}
