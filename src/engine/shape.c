/* One shape of a model: its plans on every device, bound to every worker that the model uses. */
#include "engine/internal.h"

#include "engine/shared_weights.h"

#include <stdlib.h>

static cvd_status out_of_memory(cvd_error *err)
{
    return cvd_fail(err, CVD_ENOMEM, "set up a shape: out of host memory");
}

cvd_instance *cvd_shape_instance_create(cvd_engine *engine, cvd_instance *first, cvd_model *model,
                                        const cvd_instance_options *options)
{
    cvd_instance *shape = calloc(1, sizeof *shape);
    if (!shape)
        return NULL;
    shape->engine = engine;
    shape->first = first ? first : shape;
    shape->model = model;
    shape->queue = (cvd_queue){.flow = &shape->first->flow, .buckets = &shape->buckets};
    shape->info = (cvd_instance_info){.model = model,
                                      .device_count = engine->device_count,
                                      .options = *options,
                                      .plans = shape->plans,
                                      .costs_ns = shape->buckets.cost_ns};
    for (int i = 0; i < engine->device_count; i++)
        shape->info.devices[i] = engine->devices[i];
    pthread_mutex_init(&shape->lock, NULL);
    if (!model->graph->batched)
        shape->info.options.max_batch = 1;
    return shape;
}

cvd_status cvd_shape_instance_lay_out(cvd_instance *shape, cvd_needs *needs, cvd_error *err)
{
    const cvd_instance_info *info = &shape->info;
    cvd_graph *graph = shape->model->graph;
    /* Until costs are measured, padding is taken to be free on a GPU and never to pay on a CPU. */
    shape->buckets.count = info->bucket_count;
    for (int i = 0; i < info->bucket_count; i++) {
        shape->buckets.rows[i] = shape->plans[i].batch;
        shape->buckets.cost_ns[i] = shape->engine->offloads ? 1 : shape->plans[i].batch;
    }
    if (shape != shape->first)
        CVD_TRY(cvd_weights_borrow(graph, shape->first->model->graph, &shape->borrows, err));
    for (int i = 0; i < info->device_count; i++) {
        cvd_network *network = &shape->networks[i];
        CVD_TRY(cvd_network_make(network, shape->engine->devices[i], graph, info->options.precision,
                                 shape->plans, info->bucket_count, err));
        network->borrows = shape->borrows;
        network->lent_weights = shape->first->networks[i].weights;
    }
    *needs = shape->networks[0].needs;
    needs->staging_bytes =
        cvd_engine_staging_for(shape->engine, &info->options, shape->networks[0].layout.slot_bytes);
    return CVD_OK;
}

size_t cvd_instance_weight_bytes(const cvd_instance *first, int device)
{
    size_t bytes = 0;
    for (const cvd_instance *at = first; at; at = at->next_shape)
        bytes += cvd_weight_pool_bytes(at->networks[device].weights);
    return bytes;
}

static bool find_room_for_weights(const cvd_instance *shape, int device)
{
    const cvd_instance_options *options = &shape->info.options;
    if (shape->added || !options->make_room)
        return false;
    const cvd_network *network = &shape->networks[device];
    const size_t wanted_bytes = cvd_weight_pool_take_refusal(network->weights) +
                                cvd_weight_pool_take_refusal(network->lent_weights);
    return wanted_bytes > 0 &&
           options->make_room(options->room_context,
                              cvd_instance_weight_bytes(shape->first, device), wanted_bytes);
}

/* What was packed stays in the pools, so another try goes on where the last one stopped. */
static cvd_status bind_worker(cvd_instance *shape, int worker, cvd_error *err)
{
    const int device = worker % shape->info.device_count;
    while (cvd_executable_bind(&shape->executables[worker], &shape->networks[device],
                               shape->engine->workers[worker]->handle,
                               shape->first->claim.memories[worker], err))
        if (!find_room_for_weights(shape, device))
            return err->status;
    return CVD_OK;
}

cvd_status cvd_shape_instance_bind(cvd_instance *shape, cvd_error *err)
{
    const cvd_engine *engine = shape->engine;
    const cvd_instance *first = shape->first;
    const int count = engine->device_count * first->claim.workers;
    shape->executables = calloc((size_t)count, sizeof(cvd_executable *));
    if (!shape->executables)
        return out_of_memory(err);
    shape->worker_count = count;
    for (int i = 0; i < engine->device_count; i++)
        cvd_weight_pool_use_heap(shape->networks[i].weights, first->spare_weights[i]
                                                                 ? first->spare_weights[i]
                                                                 : engine->weight_heaps[i]);
    for (int i = 0; i < count; i++)
        CVD_TRY(bind_worker(shape, i, err));
    return CVD_OK;
}

/* One worker's runs of all the plans, largest first, with other models' batches between them. */
typedef struct {
    cvd_errand errand;
    cvd_instance *shape;
    int plans_left;
    cvd_error error;
} warm_up;

static bool warm_next_plan(cvd_errand *errand, int worker)
{
    warm_up *job = (warm_up *)errand;
    cvd_instance *shape = job->shape;
    const int plan = --job->plans_left;
    job->error.status =
        cvd_executable_warm(shape->executables[worker], plan, shape->engine->workers[worker]->rows,
                            worker == 0 ? &shape->buckets.cost_ns[plan] : NULL, &job->error);
    return job->error.status == CVD_OK && plan > 0;
}

static cvd_status warm_workers(cvd_instance *shape, warm_up *jobs, int first, int end,
                               cvd_error *err)
{
    for (int i = first; i < end; i++) {
        jobs[i] = (warm_up){.errand = {.flow = shape->queue.flow, .step = warm_next_plan},
                            .shape = shape,
                            .plans_left = shape->buckets.count};
        cvd_scheduler_post(shape->engine->scheduler, i, &jobs[i].errand);
    }
    cvd_status status = CVD_OK;
    for (int i = first; i < end; i++) {
        cvd_errand_await(&jobs[i].errand);
        if (status == CVD_OK && jobs[i].error.status != CVD_OK)
            status = (*err = jobs[i].error).status;
    }
    return status;
}

/* Each device's first worker goes ahead of the others, which would spoil the costs. */
cvd_status cvd_shape_instance_warm(cvd_instance *shape, cvd_error *err)
{
    const int devices = shape->info.device_count;
    warm_up *jobs = calloc((size_t)shape->worker_count, sizeof *jobs);
    cvd_status status = jobs ? warm_workers(shape, jobs, 0, devices, err) : out_of_memory(err);
    if (status == CVD_OK)
        status = warm_workers(shape, jobs, devices, shape->worker_count, err);
    free(jobs);
    return status;
}

void cvd_shape_instance_destroy(cvd_instance *shape)
{
    for (int i = 0; i < shape->worker_count; i++)
        cvd_executable_destroy(shape->executables[i]);
    free(shape->executables);
    for (int i = 0; i < shape->info.device_count; i++) {
        cvd_network_free(&shape->networks[i]);
        cvd_weight_heap_destroy(shape->spare_weights[i]);
    }
    for (int i = 0; i < CVD_MAX_BUCKETS; i++)
        cvd_plan_free(&shape->plans[i]);
    cvd_weights_give_back(shape->model->graph, shape->borrows);
    if (shape->added)
        cvd_model_destroy(shape->model);
    pthread_mutex_destroy(&shape->lock);
    free(shape);
}

static cvd_status measure(const cvd_instance *instance, const cvd_graph *graph,
                          const cvd_plan *plans, int count, cvd_needs *needs, cvd_error *err)
{
    cvd_instance_options options = instance->first->info.options;
    cvd_network network;
    CVD_TRY(cvd_network_make(&network, instance->engine->devices[0], graph, options.precision,
                             plans, count, err));
    options.max_batch = network.plans.largest_batch;
    *needs = network.needs;
    needs->staging_bytes =
        cvd_engine_staging_for(instance->engine, &options, network.layout.slot_bytes);
    cvd_network_free(&network);
    return CVD_OK;
}

cvd_status cvd_instance_make_room(cvd_instance *instance, const cvd_graph *graph,
                                  const cvd_plan *plans, int count, cvd_error *err)
{
    cvd_needs needs;
    CVD_TRY(measure(instance, graph, plans, count, &needs, err));
    /* A smaller size can need a little more, through rounding or another algorithm. */
    needs.device_bytes += needs.device_bytes / 8;
    needs.output_bytes += needs.output_bytes / 8;
    instance->first->takes_shapes = true;
    cvd_engine_expect(instance->engine, &instance->first->claim, needs,
                      instance->info.options.workers);
    return CVD_OK;
}

/* The blocks may be larger than the model's needs, but that depends on which models there are. */
static cvd_status check_fit(const cvd_instance *instance, const cvd_graph *graph,
                            const cvd_plan *plans, int count, cvd_error *err)
{
    const cvd_needs *room = &instance->first->claim.needs;
    cvd_needs needs;
    CVD_TRY(measure(instance, graph, plans, count, &needs, err));
    if (needs.device_bytes <= room->device_bytes && needs.output_bytes <= room->output_bytes)
        return CVD_OK;
    const double mib = 1 << 20;
    return cvd_fail(err, CVD_ENOMEM,
                    "it needs %.1f MiB for activations and %.1f MiB for outputs, but the model has "
                    "%.1f and %.1f",
                    (double)needs.device_bytes / mib, (double)needs.output_bytes / mib,
                    (double)room->device_bytes / mib, (double)room->output_bytes / mib);
}

bool cvd_instance_fits(const cvd_instance *instance, const cvd_graph *graph, const cvd_plan *plan)
{
    cvd_error ignored;
    return check_fit(instance, graph, plan, 1, &ignored) == CVD_OK;
}

static cvd_status fit_and_bind(cvd_instance *shape, int count, cvd_error *err)
{
    cvd_instance_info *info = &shape->info;
    while (check_fit(shape, shape->model->graph, shape->plans, count, err)) {
        cvd_plan_free(&shape->plans[--count]);
        if (count == 0)
            return err->status;
    }
    cvd_plan_summary summary = {0};
    cvd_plan_summary_add(&summary, shape->plans, count);
    info->bucket_count = count;
    info->options.predecessor = NULL;
    info->plan_hash = summary.hash;
    info->source = summary.source;
    cvd_needs needs;
    CVD_TRY(cvd_shape_instance_lay_out(shape, &needs, err));
    return cvd_shape_instance_bind(shape, err);
}

cvd_status cvd_instance_add_shape(cvd_instance **out, cvd_instance *instance, cvd_model *model,
                                  cvd_plan *plans, int count, cvd_error *err)
{
    cvd_instance *first = instance->first;
    cvd_instance *shape =
        cvd_shape_instance_create(first->engine, first, model, &first->info.options);
    for (int i = 0; i < count; i++) {
        if (shape)
            shape->plans[i] = plans[i];
        else
            cvd_plan_free(&plans[i]);
        plans[i] = (cvd_plan){0};
    }
    if (!shape) {
        cvd_model_destroy(model);
        return out_of_memory(err);
    }
    shape->added = true;
    if (fit_and_bind(shape, count, err)) {
        cvd_model_wrap(model, err);
        cvd_shape_instance_destroy(shape);
        return err->status;
    }
    pthread_mutex_lock(&first->lock);
    LIST_INSERT_HEAD(&first->added_shapes, shape, added_link);
    pthread_mutex_unlock(&first->lock);
    *out = shape;
    return CVD_OK;
}

bool cvd_instance_remove_shape(cvd_instance *shape)
{
    if (shape->references > 0)
        return false;
    pthread_mutex_lock(&shape->first->lock);
    LIST_REMOVE(shape, added_link);
    pthread_mutex_unlock(&shape->first->lock);
    cvd_shape_instance_destroy(shape);
    return true;
}
