#include "engine/executable.h"

#include "backend/weights.h"
#include "base/arith.h"
#include "base/clock.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    cvd_launch *launches; /* by step */
    cvd_program *program;
} bound_plan;

typedef struct {
    void *d_staging;
    const float *d_pixel_gain, *d_pixel_bias;
} input_memory;

struct cvd_executable {
    const cvd_network *network;
    cvd_handle *handle;
    bool owns_handle;
    cvd_stream *stream; /* the handle's */
    cvd_handle_memory memory;
    input_memory *inputs;
    cvd_row *images;   /* room to list any one input's images */
    bound_plan *bound; /* by plan */
};

static cvd_status out_of_memory(cvd_error *err)
{
    return cvd_fail(err, CVD_ENOMEM, "bind the plans: out of host memory");
}

static cvd_view port_view(const cvd_executable *executable, const cvd_port *port, int batch)
{
    const cvd_plan_set *set = &executable->network->plans;
    return cvd_tensor_view(set->graph, port->tensor, batch, set->precision);
}

static void *tensor_memory(const cvd_executable *executable, const cvd_memory_plan *memory_plan,
                           int tensor)
{
    return (char *)executable->memory.on_device->memory + memory_plan->offsets[tensor];
}

static cvd_status bind_inputs(cvd_executable *executable, cvd_error *err)
{
    const cvd_network *network = executable->network;
    const cvd_graph *graph = network->plans.graph;
    char *d_staging = (char *)executable->memory.on_device->memory + network->staging_offset;
    int64_t most_images = 1;
    for (int i = 0; i < graph->input_count; i++) {
        const cvd_port *port = &graph->inputs[i];
        input_memory *input = &executable->inputs[i];
        const cvd_view view = port_view(executable, port, network->plans.largest_batch);
        const size_t channels = (size_t)view.dims[CVD_C];
        most_images = cvd_max(most_images, view.dims[CVD_N]);
        input->d_staging = d_staging;
        d_staging += cvd_ingest_staging_bytes(network->device, &view);
        CVD_TRY(cvd_weight_pool_floats(network->weights, port->pixel_gain, channels, channels,
                                       &input->d_pixel_gain, err));
        CVD_TRY(cvd_weight_pool_floats(network->weights, port->pixel_bias, channels, channels,
                                       &input->d_pixel_bias, err));
    }
    executable->images = calloc((size_t)most_images, sizeof *executable->images);
    return executable->images ? CVD_OK : out_of_memory(err);
}

static cvd_status bind_plan(cvd_executable *executable, const cvd_memory_plan *memory_plan,
                            bound_plan *bound, cvd_error *err)
{
    const cvd_network *network = executable->network;
    const cvd_plan *plan = memory_plan->plan;
    cvd_stream *stream = executable->handle->binding_stream;
    char *d_workspace = (char *)executable->memory.on_device->memory + network->workspace_offset;
    bound->launches = calloc((size_t)plan->choice_count + 1, sizeof *bound->launches);
    if (!bound->launches)
        return out_of_memory(err);
    for (int s = 0; s < plan->choice_count; s++) {
        const cvd_choice *choice = &plan->choices[s];
        cvd_binding binding = {.stream = stream,
                               .weights = cvd_network_weights_for(network, choice),
                               .d_workspace = d_workspace,
                               .depth = memory_plan->depths[s]};
        const cvd_step step = cvd_choice_step(choice);
        for (int v = 0; v < step.value_count; v++)
            if (step.values[v].role != CVD_VALUE_INNER)
                binding.d_values[v] =
                    (char *)tensor_memory(executable, memory_plan, choice->tensors[v]) +
                    step.values[v].view.start_bytes;
        if (cvd_launch_bind(&bound->launches[s], &choice->candidate, &step, &binding, err))
            return cvd_wrap(err, "layer %s at batch %d",
                            network->plans.graph->layers[choice->layers[0]].name, plan->batch);
    }
    CVD_TRY(network->device->backend->program_create(&bound->program, stream, bound->launches,
                                                     (size_t)plan->choice_count, err));
    bound->program->stream = executable->stream;
    return CVD_OK;
}

static cvd_status build(cvd_executable *executable, cvd_error *err)
{
    const cvd_plan_set *set = &executable->network->plans;
    executable->inputs = calloc((size_t)set->graph->input_count + 1, sizeof *executable->inputs);
    executable->bound = calloc((size_t)set->count, sizeof *executable->bound);
    if (!executable->inputs || !executable->bound)
        return out_of_memory(err);
    cvd_status status = bind_inputs(executable, err);
    for (int p = 0; status == CVD_OK && p < set->count; p++) {
        pthread_mutex_lock(&executable->handle->binding_lock);
        status = bind_plan(executable, &set->plans[p], &executable->bound[p], err);
        pthread_mutex_unlock(&executable->handle->binding_lock);
    }
    if (status != CVD_ENOMEM)
        return status;
    return cvd_wrap(err,
                    "the weights do not fit beside each worker's %.1f MiB of activations and "
                    "workspace; lower --max-batch, --workspace-limit or --workers",
                    (double)executable->memory.on_device->bytes / (1 << 20));
}

cvd_status cvd_executable_bind(cvd_executable **out, const cvd_network *network, cvd_handle *handle,
                               cvd_handle_memory memory, cvd_error *err)
{
    assert(memory.on_device->bytes >= network->needs.device_bytes);
    assert(memory.outputs->bytes >= network->needs.output_bytes);
    cvd_executable *executable = malloc(sizeof *executable);
    if (!executable)
        return out_of_memory(err);
    *executable = (cvd_executable){
        .network = network, .handle = handle, .stream = handle->stream, .memory = memory};
    const cvd_status status = build(executable, err);
    if (status == CVD_OK)
        *out = executable;
    else
        cvd_executable_destroy(executable);
    return status;
}

cvd_status cvd_executable_create(cvd_executable **out, const cvd_network *network, cvd_error *err)
{
    cvd_handle *handle;
    CVD_TRY(cvd_handle_create(&handle, network->device, err));
    cvd_handle_memory memory = {0};
    if (cvd_handle_claim(handle, &network->needs, &network->needs, &memory, err) ||
        cvd_executable_bind(out, network, handle, memory, err)) {
        cvd_handle_unclaim(&memory);
        cvd_handle_destroy(handle);
        return err->status;
    }
    (*out)->owns_handle = true;
    return CVD_OK;
}

void cvd_executable_destroy(cvd_executable *executable)
{
    if (!executable)
        return;
    const cvd_plan_set *set = &executable->network->plans;
    for (int p = 0; executable->bound && p < set->count; p++) {
        bound_plan *bound = &executable->bound[p];
        if (bound->program)
            executable->network->device->backend->program_destroy(bound->program);
        for (int s = 0; bound->launches && s < set->plans[p].plan->choice_count; s++)
            cvd_launch_unbind(&bound->launches[s]);
        free(bound->launches);
    }
    if (executable->owns_handle) {
        cvd_handle_unclaim(&executable->memory);
        cvd_handle_destroy(executable->handle);
    }
    free(executable->inputs);
    free(executable->images);
    free(executable->bound);
    free(executable);
}

cvd_ingest_target cvd_executable_input(const cvd_executable *executable, int plan, int input)
{
    const cvd_plan_set *set = &executable->network->plans;
    const cvd_port *port = &set->graph->inputs[input];
    return (cvd_ingest_target){
        .view = port_view(executable, port, set->plans[plan].plan->batch),
        .d_data = tensor_memory(executable, &set->plans[plan], port->tensor),
        .d_pixel_gain = executable->inputs[input].d_pixel_gain,
        .d_pixel_bias = executable->inputs[input].d_pixel_bias,
        .d_staging = executable->inputs[input].d_staging,
    };
}

cvd_program *cvd_executable_program(const cvd_executable *executable, int plan)
{
    return executable->bound[plan].program;
}

void *cvd_executable_output(const cvd_executable *executable, int output)
{
    return (char *)executable->memory.outputs->memory +
           executable->network->layout.outputs[output].offset_bytes;
}

static cvd_status enqueue_inputs(cvd_executable *executable, int plan, const cvd_staged_row *rows,
                                 int count, cvd_error *err)
{
    const cvd_network *network = executable->network;
    for (int i = 0; i < network->layout.input_count; i++) {
        const cvd_row_part *part = &network->layout.inputs[i];
        if (part->images == 0)
            continue;
        cvd_row *image = executable->images;
        for (int r = 0; r < count; r++)
            for (size_t n = 0; n < (size_t)part->images; n++)
                *image++ = (cvd_row){.data = rows[r].slot +
                                             (cvd_row_image_offset(part, n) >> rows[r].halvings),
                                     .type = rows[r].forms[i].type,
                                     .channels_last = rows[r].forms[i].channels_last};
        const cvd_ingest_target target = cvd_executable_input(executable, plan, i);
        CVD_TRY(network->device->backend->ingest(executable->stream, &target, executable->images,
                                                 count * part->images, err));
    }
    return CVD_OK;
}

static cvd_status enqueue_outputs(cvd_executable *executable, const cvd_memory_plan *memory_plan,
                                  int count, cvd_error *err)
{
    const cvd_network *network = executable->network;
    for (int i = 0; i < network->layout.output_count; i++) {
        const cvd_port *port = &network->plans.graph->outputs[i];
        const cvd_row_part *part = &network->layout.outputs[i];
        if (part->images == 0)
            continue;
        const cvd_view view = port_view(executable, port, memory_plan->plan->batch);
        CVD_TRY(network->device->backend->egress(
            executable->stream, &view, tensor_memory(executable, memory_plan, port->tensor),
            count * part->images, part->type, cvd_executable_output(executable, i), err));
    }
    return CVD_OK;
}

/* Waits after a failure too, since what was enqueued before it may still be reading the rows. */
static cvd_status finish(cvd_executable *executable, cvd_status enqueued, cvd_error *err)
{
    cvd_error later;
    const cvd_status waited = executable->network->device->backend->wait(
        executable->stream, enqueued == CVD_OK ? err : &later);
    return enqueued == CVD_OK ? waited : enqueued;
}

cvd_status cvd_executable_run(cvd_executable *executable, int plan, const cvd_staged_row *rows,
                              int count, cvd_error *err)
{
    const cvd_network *network = executable->network;
    assert(count >= 1 && count <= network->plans.plans[plan].plan->batch);
    cvd_status status = enqueue_inputs(executable, plan, rows, count, err);
    if (status == CVD_OK)
        status = network->device->backend->program_run(executable->bound[plan].program, err);
    if (status == CVD_OK)
        status = enqueue_outputs(executable, &network->plans.plans[plan], count, err);
    return finish(executable, status, err);
}

/* On a GPU the first run also loads the kernels, so the cost is measured by further runs. */
static cvd_status run_first(cvd_executable *executable, int plan, const cvd_staged_row *rows,
                            int count, int64_t *cost_ns, cvd_error *err)
{
    const cvd_backend *backend = executable->network->device->backend;
    const int64_t start_ns = cvd_now_ns();
    CVD_TRY(cvd_executable_run(executable, plan, rows, count, err));
    if (!cost_ns)
        return CVD_OK;
    *cost_ns = cvd_now_ns() - start_ns;
    if (!backend->stages_rows)
        return CVD_OK;
    double seconds[3];
    CVD_TRY(
        backend->program_time(executable->bound[plan].program, seconds, CVD_COUNT(seconds), err));
    for (size_t i = 0; i < CVD_COUNT(seconds); i++)
        *cost_ns = cvd_min(*cost_ns, (int64_t)(seconds[i] * 1e9));
    return CVD_OK;
}

/* A backend may treat a lone row and a full batch differently. */
static cvd_status ingest_every_form(cvd_executable *executable, const cvd_staged_row *rows,
                                    cvd_input_form *forms, cvd_error *err)
{
    static const cvd_input_form pixel_forms[] = {
        {CVD_TYPE_UINT8, false},  {CVD_TYPE_UINT8, true}, {CVD_TYPE_FLOAT16, false},
        {CVD_TYPE_FLOAT16, true}, {CVD_TYPE_FLOAT, true}, {CVD_TYPE_FLOAT, false}};
    const cvd_plan_set *set = &executable->network->plans;
    for (size_t f = 0; f < CVD_COUNT(pixel_forms); f++) {
        for (int i = 0; i < set->graph->input_count; i++)
            if (cvd_type_holds_pixels(set->graph->inputs[i].type))
                forms[i] = pixel_forms[f];
        CVD_TRY(finish(executable, enqueue_inputs(executable, 0, rows, 1, err), err));
        CVD_TRY(finish(executable,
                       enqueue_inputs(executable, set->count - 1, rows, set->largest_batch, err),
                       err));
    }
    return CVD_OK;
}

cvd_status cvd_executable_warm(cvd_executable *executable, int plan, cvd_staged_row *rows,
                               int64_t *cost_ns, cvd_error *err)
{
    const cvd_plan_set *set = &executable->network->plans;
    const int batch = set->plans[plan].plan->batch;
    cvd_input_form forms[CVD_MAX_PORTS];
    for (int i = 0; i < set->graph->input_count; i++) {
        const cvd_type type = set->graph->inputs[i].type;
        forms[i] = (cvd_input_form){cvd_type_holds_pixels(type) ? CVD_TYPE_FLOAT : type, false};
    }
    /* A run has read its rows before it writes its outputs, so they can be the same memory. */
    char *blank =
        memset(executable->memory.outputs->memory, 0, executable->network->layout.slot_bytes);
    for (int r = 0; r < batch; r++)
        rows[r] = (cvd_staged_row){.slot = blank, .forms = forms};
    if (plan == set->count - 1)
        CVD_TRY(ingest_every_form(executable, rows, forms, err));
    if (run_first(executable, plan, rows, batch, cost_ns, err))
        return cvd_wrap(err, "first run at batch %d", batch);
    return CVD_OK;
}
