#include "backend/exact_backend.h"

#include "backend/element.h"
#include "backend/reference.h"
#include "backend/transfer.h"
#include "backend/weights.h"
#include "cpu/cpu.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_ALGORITHMS = 64 };

typedef struct {
    cvd_step step;
    cvd_binding binding;
} bound_step;

static const char *refuse_nothing(const cvd_step *step, const cvd_device *device)
{
    (void)step, (void)device;
    return NULL;
}

static size_t offer_one(const cvd_step *step, const cvd_device *device, cvd_config *out)
{
    (void)step, (void)device;
    out[0] = (cvd_config){.text = "plain", .estimate_s = 1e-3}; /* so fused steps are preferred */
    return 1;
}

/* Real kernels keep only the nearest quantised value. */
static bool weights_are_quantised(const cvd_step *step, const cvd_node *node)
{
    const cvd_dtype type = step->precision == CVD_FP8 ? CVD_F8 : CVD_I8;
    const size_t count = cvd_node_weight_count(step, node),
                 each = count / node->operation.conv.filters;
    for (size_t i = 0; i < count; i++) {
        const float quant = node->weights[i] / node->weight_scales[i / each];
        if (!(fabsf(quant - cvd_element_round(type, quant)) <= 1e-4F * fabsf(quant)))
            return false;
    }
    return true;
}

static cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                       const cvd_binding *binding, cvd_error *err)
{
    (void)config;
    for (const cvd_node *node = step->nodes; node < step->nodes + step->node_count; node++)
        if (cvd_node_is_quantised_conv(step, node) && !weights_are_quantised(step, node))
            return cvd_fail(err, CVD_EINVAL, "its weights are not quantised");
    bound_step *bound = state;
    *bound = (bound_step){*step, *binding};
    /* The engine frees the host's filters once they are packed. */
    for (cvd_node *node = bound->step.nodes; node < bound->step.nodes + step->node_count; node++) {
        const size_t count = cvd_node_weight_count(&bound->step, node);
        if (node->weights)
            CVD_TRY(cvd_weight_pool_floats(binding->weights, node->weights, count, count,
                                           &node->weights, err));
    }
    return CVD_OK;
}

static float *read_numbers(const cvd_view *view, const void *elements)
{
    const size_t count = (size_t)(view->dims[CVD_N] * view->strides[CVD_N]);
    float *numbers = calloc(count, sizeof *numbers);
    for (size_t i = 0; numbers && i < count; i++)
        numbers[i] = view->scale * cvd_element_at(elements, view->type, i);
    return numbers;
}

static void write_output(const cvd_reference *reference, int value, void *elements)
{
    const cvd_view *view = &reference->step->values[value].view;
    for (int64_t pixel = 0; pixel < cvd_view_pixels(view); pixel++) {
        cvd_point at = cvd_point_at_offset(view, pixel * view->strides[CVD_W]);
        for (; at.c < view->dims[CVD_C]; at.c++)
            cvd_element_put(elements, view->type, (size_t)cvd_point_offset(view, at),
                            (float)(cvd_reference_at(reference, value, at) / view->scale));
    }
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)stream;
    const cvd_step *step = &((const bound_step *)state)->step;
    void *const *memory = ((const bound_step *)state)->binding.d_values;
    cvd_reference_image last_image = {0};
    cvd_reference reference = {
        .step = step,
        .last_image = &last_image,
        .memory =
            calloc((size_t)step->value_count * CVD_REMEMBERED_PER_VALUE, sizeof(cvd_remembered))};
    bool sound = true;
    for (int v = 0; v < step->value_count; v++) {
        if (step->values[v].role != CVD_VALUE_INPUT)
            continue;
        reference.inputs[v].elements = read_numbers(&step->values[v].view, memory[v]);
        sound &= reference.inputs[v].elements != NULL;
    }
    for (int v = 0; sound && v < step->value_count; v++)
        if (step->values[v].role == CVD_VALUE_OUTPUT)
            write_output(&reference, v, memory[v]);
    for (int v = 0; v < step->value_count; v++)
        free((void *)reference.inputs[v].elements);
    free(reference.memory);
    free(last_image.elements);
    return sound ? CVD_OK : cvd_fail(err, CVD_ENOMEM, "out of memory");
}

static const cvd_algorithm exact = {.name = "exact",
                                    .revision = 1,
                                    .ops = ~0U,
                                    .takes = CVD_TAKES_BOTH,
                                    .is_baseline = true,
                                    .in_place = true,
                                    .refusal = refuse_nothing,
                                    .configs = offer_one,
                                    .state_bytes = sizeof(bound_step),
                                    .bind = bind,
                                    .run = run,
                                    .offer = cvd_cuda_offer};

static cvd_status ingest(cvd_stream *stream, const cvd_ingest_target *target, const cvd_row *rows,
                         int count, cvd_error *err)
{
    (void)stream, (void)err;
    const cvd_transfer_layout layout = cvd_transfer_layout_of(&target->view);
    for (int image = 0; image < count; image++)
        for (int64_t i = 0; i < layout.pixels * layout.channels; i++)
            cvd_ingest_element(&layout, target->d_data, image, &rows[image], target->d_pixel_gain,
                               target->d_pixel_bias, i);
    return CVD_OK;
}

static cvd_status egress(cvd_stream *stream, const cvd_view *view, const void *d_data, int count,
                         cvd_type type, void *to, cvd_error *err)
{
    (void)stream, (void)err;
    const cvd_transfer_layout layout = cvd_transfer_layout_of(view);
    for (int64_t i = 0; i < count * layout.channels * layout.pixels; i++)
        cvd_egress_element(&layout, d_data, type, to, i);
    return CVD_OK;
}

static cvd_status open_device(cvd_device **out, const cvd_device_options *options, cvd_error *err)
{
    CVD_TRY(cvd_cpu_backend.open(out, &(cvd_device_options){.threads = 1}, err));
    (*out)->backend = exact_backend();
    (*out)->precisions |= 1U << CVD_FP16 | 1U << CVD_BFLOAT16 | 1U << CVD_INT8 | 1U << CVD_FP8;
    snprintf((*out)->spec, sizeof(*out)->spec, "cuda:%d", options->ordinal);
    snprintf((*out)->name, sizeof(*out)->name, "exact");
    snprintf((*out)->key, sizeof(*out)->key, "exact");
    return CVD_OK;
}

static const char *refuse_fused(const cvd_step *step, const cvd_device *device)
{
    (void)device;
    return step->node_count == 1 ? NULL : "runs one layer at a time";
}

/* Steps of mixed types get the very kernels that a GPU has for them, which a CPU compiles too. */
static size_t list_algorithms(const cvd_algorithm *list[MOST_ALGORITHMS])
{
    static cvd_algorithm copies[MOST_ALGORITHMS];
    size_t count = 0;
    list[count++] = &exact;
    for (size_t i = 0; i < cvd_cpu_backend.algorithm_count && count < MOST_ALGORITHMS; i++) {
        const cvd_algorithm *shared = cvd_cpu_backend.algorithms[i];
        if (shared->takes != CVD_TAKES_MIXED && shared->takes != CVD_TAKES_UNQUANTISED)
            continue;
        copies[count] = *shared;
        copies[count].takes = CVD_TAKES_MIXED;
        copies[count].refusal = refuse_fused;
        list[count] = &copies[count];
        count++;
    }
    return count;
}

const cvd_backend *exact_backend(void)
{
    static const cvd_algorithm *algorithms[MOST_ALGORITHMS];
    static cvd_backend backend;
    if (!backend.open) {
        backend = cvd_cpu_backend;
        backend.algorithms = algorithms;
        backend.algorithm_count = list_algorithms(algorithms);
        backend.open = open_device;
        backend.ingest = ingest;
        backend.egress = egress;
    }
    return &backend;
}
