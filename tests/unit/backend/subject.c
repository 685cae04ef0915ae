#include "backend/subject.h"

#include "backend/element.h"
#include "backend/weights.h"
#include "cpu/cpu.h"
#include "runner.h"

#include <stdlib.h>

static cvd_device *chosen_device;
static const char *filter;

cvd_device *subject_device(void)
{
    cvd_error err;
    if (!chosen_device) /* three threads divide nothing evenly */
        assert_ok(cvd_cpu_backend.open(&chosen_device, &(cvd_device_options){.threads = 3}, &err),
                  &err);
    return chosen_device;
}

void subject_set_device(cvd_device *device)
{
    chosen_device = device;
}

void subject_set_filter(const char *name)
{
    filter = name;
}

bool subject_includes(const cvd_algorithm *algorithm)
{
    if (!filter)
        return true;
    const bool negated = filter[0] == '-';
    return (strcmp(algorithm->name, filter + negated) == 0) != negated;
}

bool subject_runs(cvd_precision precision)
{
    return subject_device()->precisions >> precision & 1;
}

bool subject_accepts(const cvd_algorithm *algorithm, const cvd_step *step)
{
    return cvd_algorithm_concerns(algorithm, step) && !algorithm->refusal(step, subject_device());
}

size_t subject_candidates(const cvd_step *step, cvd_candidate **out)
{
    const cvd_backend *backend = subject_device()->backend;
    *out = calloc(backend->algorithm_count * CVD_MAX_CONFIGS, sizeof **out);
    size_t count = 0;
    for (size_t a = 0; a < backend->algorithm_count; a++) {
        const cvd_algorithm *algorithm = backend->algorithms[a];
        if (!subject_includes(algorithm) || !subject_accepts(algorithm, step))
            continue;
        cvd_config configs[CVD_MAX_CONFIGS] = {0};
        const size_t config_count = algorithm->configs(step, subject_device(), configs);
        ck_assert_msg(config_count >= 1 && config_count <= CVD_MAX_CONFIGS,
                      "%s offers %zu configurations", algorithm->name, config_count);
        for (size_t i = 0; i < config_count; i++)
            (*out)[count++] = (cvd_candidate){algorithm, configs[i]};
    }
    return count;
}

void *subject_upload(const void *from, size_t bytes)
{
    cvd_device *device = subject_device();
    cvd_error err;
    void *d_memory = NULL;
    assert_ok(cvd_device_alloc(device, CVD_MEMORY_DEVICE, bytes, &d_memory, &err), &err);
    assert_ok(from ? device->backend->upload(device, d_memory, from, bytes, &err)
                   : device->backend->fill(device, d_memory, 0xff, bytes, &err),
              &err);
    return d_memory;
}

static void *upload_value(const cvd_trial_data *data, int value)
{
    const cvd_view *view = &data->step.values[value].view;
    if (data->step.values[value].role == CVD_VALUE_INNER)
        return NULL;
    if (data->step.values[value].role == CVD_VALUE_OUTPUT)
        return subject_upload(NULL, cvd_view_bytes(view));
    void *elements = malloc(cvd_view_bytes(view));
    cvd_trial_data_input(data, value, 0, view->dims[CVD_N] * view->strides[CVD_N], 0xff, elements);
    void *d_memory = subject_upload(elements, cvd_view_bytes(view));
    free(elements);
    return d_memory;
}

/* Through a program that holds the launch twice, as a run must leave nothing behind. */
static void run_twice(const cvd_launch *launch, cvd_stream *stream)
{
    const cvd_backend *backend = stream->device->backend;
    const cvd_launch launches[] = {*launch, *launch};
    cvd_program *program = NULL;
    cvd_error err;
    assert_ok(backend->program_create(&program, stream, launches, 2, &err), &err);
    assert_ok(backend->program_run(program, &err), &err);
    assert_ok(backend->wait(stream, &err), &err);
    backend->program_destroy(program);
}

void *subject_run(const cvd_trial_data *data, const cvd_candidate *candidate)
{
    cvd_device *device = subject_device();
    const cvd_step *step = &data->step;
    cvd_error err;
    cvd_binding binding = {.d_workspace = subject_upload(NULL, candidate->config.workspace_bytes)};
    assert_ok(device->backend->stream_create(&binding.stream, device, &err), &err);
    assert_ok(cvd_weight_pool_create(&binding.weights, device, &err), &err);
    for (int v = 0; v < step->value_count; v++)
        binding.d_values[v] = upload_value(data, v);

    cvd_launch launch;
    assert_ok(cvd_launch_bind(&launch, candidate, step, &binding, &err), &err);
    run_twice(&launch, binding.stream);
    cvd_launch_unbind(&launch);

    const int output = step->nodes[step->node_count - 1].output;
    const size_t bytes = cvd_view_bytes(&step->values[output].view);
    void *result = malloc(bytes);
    assert_ok(device->backend->download(device, result, binding.d_values[output], bytes, &err),
              &err);
    for (int v = 0; v < step->value_count; v++)
        cvd_device_free(device, CVD_MEMORY_DEVICE, binding.d_values[v]);
    cvd_device_free(device, CVD_MEMORY_DEVICE, binding.d_workspace);
    cvd_weight_pool_destroy(binding.weights);
    device->backend->stream_destroy(binding.stream);
    return result;
}

void subject_set_input(cvd_trial_data *data, int value, cvd_point at, float x)
{
    const cvd_view *view = &data->step.values[value].view;
    cvd_trial_value *input = &data->values[value];
    ck_assert_int_eq(input->period, view->dims[CVD_N] * view->strides[CVD_N]);
    const int64_t offset = cvd_point_offset(view, at);
    input->floats[offset] = x;
    cvd_element_put(input->stored, view->type, offset, x);
}
