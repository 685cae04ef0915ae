#include "engine/handle.h"

#include "backend/weights.h"
#include "base/arith.h"
#include "base/clock.h"
#include "engine/reserve.h"

#include <assert.h>
#include <stdlib.h>

typedef struct {
    cvd_launch *launches; /* by step */
    cvd_program *program;
} bound_plan;

typedef struct {
    void *d_staging;
    const float *d_pixel_gain, *d_pixel_bias;
} input_memory;

struct cvd_handle {
    const cvd_network *network;
    cvd_stream *stream;
    void *d_arena, *d_workspace;
    void *pinned; /* a blank slot to warm up with, then the outputs */
    input_memory inputs[CVD_MAX_PORTS];
    size_t *output_offsets; /* in pinned */
    cvd_row *images;        /* room to list any one input's images */
    bound_plan *bound;      /* by plan */
    cvd_handle_memory memory;
};

static cvd_status out_of_memory(cvd_error *err)
{
    return cvd_fail(err, CVD_ENOMEM, "set up a worker: out of host memory");
}

cvd_status cvd_network_make(cvd_network *out, cvd_device *device, const cvd_graph *graph,
                            cvd_precision precision, const cvd_plan *plans, int count,
                            cvd_error *err)
{
    *out = (cvd_network){.device = device};
    if (cvd_weight_pool_create(&out->weights, device, err) ||
        cvd_plan_set_make(&out->plans, graph, precision, plans, count, err) ||
        cvd_row_layout_make(&out->layout, graph, err)) {
        cvd_network_free(out);
        return err->status;
    }
    return CVD_OK;
}

void cvd_network_free(cvd_network *network)
{
    cvd_row_layout_free(&network->layout);
    cvd_plan_set_free(&network->plans);
    cvd_weight_pool_destroy(network->weights);
    *network = (cvd_network){0};
}

static cvd_view port_view(const cvd_handle *handle, const cvd_port *port, int batch)
{
    const cvd_plan_set *set = &handle->network->plans;
    return cvd_tensor_view(set->graph, port->tensor, batch, set->precision);
}

static void *tensor_memory(const cvd_handle *handle, const cvd_memory_plan *memory_plan, int tensor)
{
    return (char *)handle->d_arena + memory_plan->offsets[tensor];
}

static cvd_status reserve_inputs(cvd_handle *handle, cvd_error *err)
{
    const cvd_network *network = handle->network;
    const cvd_graph *graph = network->plans.graph;
    int64_t most_images = 1;
    for (int i = 0; i < graph->input_count; i++) {
        const cvd_port *port = &graph->inputs[i];
        input_memory *input = &handle->inputs[i];
        const cvd_view view = port_view(handle, port, network->plans.largest_batch);
        const size_t channels = (size_t)view.dims[CVD_C];
        handle->memory.staging_bytes += cvd_ingest_staging_bytes(network->device, &view);
        most_images = cvd_max(most_images, view.dims[CVD_N]);
        CVD_TRY(cvd_reserve(
            network->device, CVD_MEMORY_DEVICE, cvd_ingest_staging_bytes(network->device, &view),
            "each worker's incoming rows", "--max-batch or --workers", &input->d_staging, err));
        CVD_TRY(cvd_weight_pool_floats(network->weights, port->pixel_gain, channels, channels,
                                       &input->d_pixel_gain, err));
        CVD_TRY(cvd_weight_pool_floats(network->weights, port->pixel_bias, channels, channels,
                                       &input->d_pixel_bias, err));
    }
    handle->images = calloc((size_t)most_images, sizeof *handle->images);
    return handle->images ? CVD_OK : out_of_memory(err);
}

static cvd_status reserve_outputs(cvd_handle *handle, cvd_error *err)
{
    const cvd_network *network = handle->network;
    size_t bytes = network->layout.slot_bytes;
    for (int i = 0; i < network->layout.output_count; i++) {
        const size_t row_bytes = cvd_row_output_bytes(&network->layout.outputs[i]);
        handle->output_offsets[i] = bytes;
        bytes +=
            (size_t)cvd_round_up((int64_t)row_bytes * network->plans.largest_batch, CVD_ALIGNMENT);
    }
    handle->memory.pinned_bytes = bytes;
    return cvd_reserve(network->device, CVD_MEMORY_PINNED, bytes, "each worker's outputs",
                       "--max-batch or --workers", &handle->pinned, err);
}

static cvd_status bind_plan(cvd_handle *handle, const cvd_memory_plan *memory_plan,
                            bound_plan *bound, cvd_error *err)
{
    const cvd_network *network = handle->network;
    const cvd_plan *plan = memory_plan->plan;
    bound->launches = calloc((size_t)plan->choice_count + 1, sizeof *bound->launches);
    if (!bound->launches)
        return out_of_memory(err);
    for (int s = 0; s < plan->choice_count; s++) {
        const cvd_choice *choice = &plan->choices[s];
        cvd_binding binding = {.stream = handle->stream,
                               .weights = network->weights,
                               .d_workspace = handle->d_workspace,
                               .depth = memory_plan->depths[s]};
        const cvd_step step = cvd_choice_step(choice);
        for (int v = 0; v < step.value_count; v++)
            if (step.values[v].role != CVD_VALUE_INNER)
                binding.d_values[v] =
                    (char *)tensor_memory(handle, memory_plan, choice->tensors[v]) +
                    step.values[v].view.start_bytes;
        if (cvd_launch_bind(&bound->launches[s], &choice->candidate, &step, &binding, err))
            return cvd_wrap(err, "layer %s at batch %d",
                            network->plans.graph->layers[choice->layers[0]].name, plan->batch);
    }
    return network->device->backend->program_create(
        &bound->program, handle->stream, bound->launches, (size_t)plan->choice_count, err);
}

static cvd_status build(cvd_handle *handle, cvd_error *err)
{
    const cvd_network *network = handle->network;
    const cvd_plan_set *set = &network->plans;
    cvd_device *device = network->device;
    handle->output_offsets = calloc((size_t)set->graph->output_count, sizeof(size_t));
    handle->bound = calloc((size_t)set->count, sizeof *handle->bound);
    if (!handle->output_offsets || !handle->bound)
        return out_of_memory(err);

    CVD_TRY(device->backend->stream_create(&handle->stream, device, err));
    CVD_TRY(cvd_reserve(device, CVD_MEMORY_DEVICE, set->arena_bytes, "each worker's activations",
                        "--max-batch or --workers", &handle->d_arena, err));
    CVD_TRY(cvd_reserve(device, CVD_MEMORY_DEVICE, set->workspace_bytes, "each worker's workspace",
                        "--workspace-limit or --workers", &handle->d_workspace, err));
    CVD_TRY(reserve_inputs(handle, err));
    CVD_TRY(reserve_outputs(handle, err));
    cvd_status status = CVD_OK;
    for (int p = 0; status == CVD_OK && p < set->count; p++)
        status = bind_plan(handle, &set->plans[p], &handle->bound[p], err);
    if (status != CVD_ENOMEM)
        return status;
    return cvd_wrap(err,
                    "the weights do not fit beside each worker's %.1f MiB of activations and "
                    "workspace; lower --max-batch, --workspace-limit or --workers",
                    (double)(set->arena_bytes + set->workspace_bytes) / (1 << 20));
}

cvd_status cvd_handle_create(cvd_handle **out, const cvd_network *network, cvd_error *err)
{
    cvd_handle *handle = calloc(1, sizeof *handle);
    if (!handle)
        return out_of_memory(err);
    handle->network = network;
    const cvd_status status = build(handle, err);
    if (status == CVD_OK)
        *out = handle;
    else
        cvd_handle_destroy(handle);
    return status;
}

void cvd_handle_destroy(cvd_handle *handle)
{
    if (!handle)
        return;
    const cvd_plan_set *set = &handle->network->plans;
    cvd_device *device = handle->network->device;
    for (int p = 0; handle->bound && p < set->count; p++) {
        bound_plan *bound = &handle->bound[p];
        if (bound->program)
            device->backend->program_destroy(bound->program);
        for (int s = 0; bound->launches && s < set->plans[p].plan->choice_count; s++)
            cvd_launch_unbind(&bound->launches[s]);
        free(bound->launches);
    }
    if (handle->stream)
        device->backend->stream_destroy(handle->stream);
    for (int i = 0; i < set->graph->input_count; i++)
        cvd_device_free(device, CVD_MEMORY_DEVICE, handle->inputs[i].d_staging);
    cvd_device_free(device, CVD_MEMORY_DEVICE, handle->d_arena);
    cvd_device_free(device, CVD_MEMORY_DEVICE, handle->d_workspace);
    cvd_device_free(device, CVD_MEMORY_PINNED, handle->pinned);
    free(handle->output_offsets);
    free(handle->images);
    free(handle->bound);
    free(handle);
}

cvd_handle_memory cvd_handle_describe_memory(const cvd_handle *handle)
{
    return handle->memory;
}

uint64_t cvd_handle_progress(const cvd_handle *handle)
{
    const cvd_backend *backend = handle->network->device->backend;
    return backend->progress ? backend->progress(handle->stream) : 0;
}

cvd_ingest_target cvd_handle_input(const cvd_handle *handle, int plan, int input)
{
    const cvd_plan_set *set = &handle->network->plans;
    const cvd_port *port = &set->graph->inputs[input];
    return (cvd_ingest_target){
        .view = port_view(handle, port, set->plans[plan].plan->batch),
        .d_data = tensor_memory(handle, &set->plans[plan], port->tensor),
        .d_pixel_gain = handle->inputs[input].d_pixel_gain,
        .d_pixel_bias = handle->inputs[input].d_pixel_bias,
        .d_staging = handle->inputs[input].d_staging,
    };
}

cvd_program *cvd_handle_program(const cvd_handle *handle, int plan)
{
    return handle->bound[plan].program;
}

void *cvd_handle_output(const cvd_handle *handle, int output)
{
    return (char *)handle->pinned + handle->output_offsets[output];
}

static cvd_status enqueue_inputs(cvd_handle *handle, int plan, const cvd_staged_row *rows,
                                 int count, cvd_error *err)
{
    const cvd_network *network = handle->network;
    for (int i = 0; i < network->layout.input_count; i++) {
        const cvd_row_part *part = &network->layout.inputs[i];
        if (part->images == 0)
            continue;
        cvd_row *image = handle->images;
        for (int r = 0; r < count; r++)
            for (size_t n = 0; n < (size_t)part->images; n++)
                *image++ = (cvd_row){.data = rows[r].slot + cvd_row_image_offset(part, n),
                                     .type = rows[r].forms[i].type,
                                     .channels_last = rows[r].forms[i].channels_last};
        const cvd_ingest_target target = cvd_handle_input(handle, plan, i);
        CVD_TRY(network->device->backend->ingest(handle->stream, &target, handle->images,
                                                 count * part->images, err));
    }
    return CVD_OK;
}

static cvd_status enqueue_outputs(cvd_handle *handle, const cvd_memory_plan *memory_plan, int count,
                                  cvd_error *err)
{
    const cvd_network *network = handle->network;
    for (int i = 0; i < network->layout.output_count; i++) {
        const cvd_port *port = &network->plans.graph->outputs[i];
        const cvd_row_part *part = &network->layout.outputs[i];
        if (part->images == 0)
            continue;
        const cvd_view view = port_view(handle, port, memory_plan->plan->batch);
        CVD_TRY(network->device->backend->egress(
            handle->stream, &view, tensor_memory(handle, memory_plan, port->tensor),
            count * part->images, part->type, cvd_handle_output(handle, i), err));
    }
    return CVD_OK;
}

/* Waits after a failure too, since what was enqueued before it may still be reading the rows. */
static cvd_status finish(cvd_handle *handle, cvd_status enqueued, cvd_error *err)
{
    cvd_error later;
    const cvd_status waited =
        handle->network->device->backend->wait(handle->stream, enqueued == CVD_OK ? err : &later);
    return enqueued == CVD_OK ? waited : enqueued;
}

cvd_status cvd_handle_run(cvd_handle *handle, int plan, const cvd_staged_row *rows, int count,
                          cvd_error *err)
{
    const cvd_network *network = handle->network;
    assert(count >= 1 && count <= network->plans.plans[plan].plan->batch);
    cvd_status status = enqueue_inputs(handle, plan, rows, count, err);
    if (status == CVD_OK)
        status = network->device->backend->program_run(handle->bound[plan].program, err);
    if (status == CVD_OK)
        status = enqueue_outputs(handle, &network->plans.plans[plan], count, err);
    return finish(handle, status, err);
}

/* On a GPU the first run also loads the kernels, so the cost is measured by further runs. */
static cvd_status run_first(cvd_handle *handle, int plan, const cvd_staged_row *rows, int count,
                            int64_t *cost_ns, cvd_error *err)
{
    const cvd_backend *backend = handle->network->device->backend;
    const int64_t start_ns = cvd_now_ns();
    CVD_TRY(cvd_handle_run(handle, plan, rows, count, err));
    if (!cost_ns)
        return CVD_OK;
    *cost_ns = cvd_now_ns() - start_ns;
    if (!backend->stages_rows)
        return CVD_OK;
    double seconds[3];
    CVD_TRY(backend->program_time(handle->bound[plan].program, seconds, CVD_COUNT(seconds), err));
    for (size_t i = 0; i < CVD_COUNT(seconds); i++)
        *cost_ns = cvd_min(*cost_ns, (int64_t)(seconds[i] * 1e9));
    return CVD_OK;
}

static cvd_status warm_with(cvd_handle *handle, cvd_staged_row *rows, int64_t *costs_ns,
                            cvd_error *err)
{
    static const cvd_input_form pixel_forms[] = {
        {CVD_TYPE_UINT8, false},  {CVD_TYPE_UINT8, true}, {CVD_TYPE_FLOAT16, false},
        {CVD_TYPE_FLOAT16, true}, {CVD_TYPE_FLOAT, true}, {CVD_TYPE_FLOAT, false}};
    const cvd_plan_set *set = &handle->network->plans;
    const int last = set->count - 1, full = set->largest_batch;
    cvd_input_form forms[CVD_MAX_PORTS];
    assert(full >= 1 && set->plans[last].plan->batch == full);
    for (int r = 0; r < full; r++)
        rows[r] = (cvd_staged_row){.slot = handle->pinned, .forms = forms};

    /* A backend may treat a lone row and a full batch differently. */
    for (size_t f = 0; f < CVD_COUNT(pixel_forms); f++) {
        for (int i = 0; i < set->graph->input_count; i++) {
            const cvd_type type = set->graph->inputs[i].type;
            forms[i] = cvd_type_holds_pixels(type) ? pixel_forms[f] : (cvd_input_form){type, false};
        }
        CVD_TRY(finish(handle, enqueue_inputs(handle, 0, rows, 1, err), err));
        CVD_TRY(finish(handle, enqueue_inputs(handle, last, rows, full, err), err));
    }
    for (int p = last; p >= 0; p--)
        if (run_first(handle, p, rows, set->plans[p].plan->batch, costs_ns ? &costs_ns[p] : NULL,
                      err))
            return cvd_wrap(err, "first run at batch %d", set->plans[p].plan->batch);
    return CVD_OK;
}

cvd_status cvd_handle_warm(cvd_handle *handle, int64_t *costs_ns, cvd_error *err)
{
    const cvd_plan_set *set = &handle->network->plans;
    cvd_staged_row *rows = calloc((size_t)set->largest_batch, sizeof *rows);
    const cvd_status status = rows ? warm_with(handle, rows, costs_ns, err) : out_of_memory(err);
    free(rows);
    return status;
}
