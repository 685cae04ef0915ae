#include "tune/process/network_timing.h"

#include "backend/element.h"
#include "backend/trial_data.h"
#include "backend/trial_quantised.h"
#include "backend/weights.h"
#include "base/arith.h"
#include "base/random.h"

#include <math.h>
#include <stdlib.h>

enum { FEWEST_REPLAYS = 3, MOST_REPLAYS = 127, PATTERN_BYTES = 1 << 20, SEED = 1 };

/* Each step has weights of its own, or a repeated layer would find them in the device's cache. */
typedef struct cvd_layer_weights {
    cvd_trial_data data;
    struct cvd_layer_weights *next; /* a layer may start other steps in other buckets */
} layer_weights;

static cvd_status out_of_memory(cvd_error *err)
{
    return cvd_fail(err, CVD_ENOMEM, "time a network: out of host memory");
}

void cvd_network_timing_free(cvd_network_timing *timer)
{
    if (timer->stream)
        timer->device->backend->stream_destroy(timer->stream);
    cvd_weight_pool_destroy(timer->weights);
    cvd_device_free(timer->device, CVD_MEMORY_DEVICE, timer->d_arena);
    cvd_device_free(timer->device, CVD_MEMORY_DEVICE, timer->d_workspace);
    for (int layer = 0; layer < timer->layer_count; layer++) {
        for (layer_weights *made = timer->layers[layer], *next; made; made = next) {
            next = made->next;
            cvd_trial_data_free(&made->data);
            free(made);
        }
    }
    free(timer->layers);
}

static cvd_status grow(cvd_device *device, void **d_memory, size_t *bytes, size_t wanted_bytes,
                       cvd_error *err)
{
    if (*d_memory && *bytes >= wanted_bytes)
        return CVD_OK;
    cvd_device_free(device, CVD_MEMORY_DEVICE, *d_memory);
    *d_memory = NULL;
    CVD_TRY(cvd_device_alloc(device, CVD_MEMORY_DEVICE, wanted_bytes, d_memory, err));
    *bytes = wanted_bytes;
    return wanted_bytes ? device->backend->fill(device, *d_memory, 0, wanted_bytes, err) : CVD_OK;
}

/* Zeros would flatter a GPU, which draws less power on them. */
static cvd_status fill_inputs(cvd_network_timing *timer, size_t bytes, cvd_dtype type,
                              cvd_error *err)
{
    const size_t pattern_bytes = (size_t)cvd_min((int64_t)bytes, PATTERN_BYTES);
    void *pattern = calloc(pattern_bytes + 1, 1);
    if (!pattern)
        return out_of_memory(err);
    uint64_t random = SEED;
    for (size_t i = 0; i < pattern_bytes / cvd_dtype_bytes(type); i++)
        cvd_element_put(pattern, type, i, cvd_random_float(&random));
    cvd_device *device = timer->device;
    cvd_status status = CVD_OK;
    for (size_t at = 0; status == CVD_OK && at < bytes; at += pattern_bytes)
        status =
            device->backend->upload(device, (char *)timer->d_arena + at, pattern,
                                    (size_t)cvd_min((int64_t)(bytes - at), PATTERN_BYTES), err);
    free(pattern);
    timer->input_bytes = status == CVD_OK ? bytes : 0;
    return status;
}

static cvd_status reserve(cvd_network_timing *timer, const cvd_network_layout *layout,
                          cvd_dtype type, cvd_error *err)
{
    if (!timer->stream)
        CVD_TRY(timer->device->backend->stream_create(&timer->stream, timer->device, err));
    if (!timer->weights)
        CVD_TRY(cvd_weight_pool_create(&timer->weights, timer->device, err));
    if (!timer->layers) {
        timer->layers = calloc((size_t)layout->layer_count, sizeof(layer_weights *));
        if (!timer->layers)
            return out_of_memory(err);
        timer->layer_count = layout->layer_count;
    }
    if (layout->arena_bytes > timer->arena_bytes)
        timer->input_bytes = 0;
    CVD_TRY(grow(timer->device, &timer->d_arena, &timer->arena_bytes, layout->arena_bytes, err));
    CVD_TRY(grow(timer->device, &timer->d_workspace, &timer->workspace_bytes,
                 layout->workspace_bytes, err));
    return timer->input_bytes == layout->input_bytes
               ? CVD_OK
               : fill_inputs(timer, layout->input_bytes, type, err);
}

static bool takes_same_weights(const cvd_step *a, const cvd_step *b)
{
    bool same = a->node_count == b->node_count;
    for (int i = 0; same && i < a->node_count; i++)
        same =
            a->nodes[i].operation.op == b->nodes[i].operation.op &&
            cvd_node_input(a, &a->nodes[i], 0)->type == cvd_node_input(b, &b->nodes[i], 0)->type &&
            cvd_node_weight_count(a, &a->nodes[i]) == cvd_node_weight_count(b, &b->nodes[i]) &&
            cvd_node_bias_count(a, &a->nodes[i]) == cvd_node_bias_count(b, &b->nodes[i]);
    return same;
}

static cvd_status give_weights(cvd_network_timing *timer, int layer, cvd_step *step, cvd_error *err)
{
    layer_weights *made = timer->layers[layer];
    while (made && !takes_same_weights(&made->data.step, step))
        made = made->next;
    if (!made) {
        made = calloc(1, sizeof *made);
        if (!made)
            return out_of_memory(err);
        if (cvd_trial_data_init(&made->data, step, 0, SEED + (uint64_t)layer, err)) {
            cvd_trial_data_free(&made->data);
            free(made);
            return err->status;
        }
        made->next = timer->layers[layer];
        timer->layers[layer] = made;
    }
    for (int i = 0; i < step->node_count; i++) {
        step->nodes[i].weights = made->data.step.nodes[i].weights;
        step->nodes[i].bias = made->data.step.nodes[i].bias;
        step->nodes[i].weight_scales = made->data.step.nodes[i].weight_scales;
    }
    cvd_trial_choose_scales(step);
    return CVD_OK;
}

static cvd_status bind_step(cvd_network_timing *timer, const cvd_placed_step *placed,
                            cvd_launch *out, cvd_error *err)
{
    cvd_candidate candidate;
    CVD_TRY(cvd_racer_candidate(timer->device, &placed->name, &placed->config, &candidate, err));
    cvd_step step = placed->step;
    CVD_TRY(give_weights(timer, placed->first_layer, &step, err));
    cvd_binding binding = {.stream = timer->stream,
                           .weights = timer->weights,
                           .d_workspace = timer->d_workspace,
                           .depth = placed->depth};
    for (int v = 0; v < step.value_count; v++)
        if (step.values[v].role != CVD_VALUE_INNER)
            binding.d_values[v] = (char *)timer->d_arena + placed->offsets[v];
    return cvd_launch_bind(out, &candidate, &step, &binding, err);
}

static cvd_status replay(cvd_program *program, double budget_s, cvd_timing *out, cvd_error *err)
{
    const cvd_backend *backend = program->stream->device->backend;
    double seconds[MOST_REPLAYS];
    CVD_TRY(backend->program_time(program, seconds, 1, err));
    const double affordable = budget_s / fmax(seconds[0], 1e-9);
    const int count = (int)fmax(FEWEST_REPLAYS, fmin(affordable, MOST_REPLAYS));
    CVD_TRY(backend->program_time(program, seconds, count, err));
    *out = cvd_timing_summarise(seconds, count);
    return CVD_OK;
}

cvd_status cvd_network_timing_time(cvd_network_timing *timer, const cvd_network_layout *layout,
                                   const cvd_placed_step *steps, double budget_s, cvd_timing *out,
                                   cvd_error *err)
{
    CVD_TRY(reserve(timer, layout, cvd_precision_storage(steps[0].step.precision), err));
    const cvd_backend *backend = timer->device->backend;
    const size_t count = (size_t)layout->step_count;
    cvd_launch *launches = calloc(count, sizeof *launches);
    if (!launches)
        return out_of_memory(err);

    cvd_program *program = NULL;
    cvd_status status = CVD_OK;
    for (size_t i = 0; status == CVD_OK && i < count; i++)
        status = bind_step(timer, &steps[i], &launches[i], err);
    if (status == CVD_OK)
        status = backend->program_create(&program, timer->stream, launches, count, err);
    if (status == CVD_OK) {
        status = replay(program, budget_s, out, err);
        backend->program_destroy(program);
    }
    for (size_t i = 0; i < count; i++)
        cvd_launch_unbind(&launches[i]);
    free(launches);
    return status;
}
