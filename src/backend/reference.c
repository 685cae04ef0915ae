#include "backend/reference.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

int64_t cvd_point_offset(const cvd_view *view, cvd_point at)
{
    const int64_t *strides = view->strides;
    return at.n * strides[CVD_N] + at.h * strides[CVD_H] + at.w * strides[CVD_W] + at.c;
}

cvd_point cvd_point_at_offset(const cvd_view *view, int64_t offset)
{
    const int64_t *strides = view->strides;
    return (cvd_point){.n = offset / strides[CVD_N],
                       .c = offset % strides[CVD_W],
                       .h = offset % strides[CVD_N] / strides[CVD_H],
                       .w = offset % strides[CVD_H] / strides[CVD_W]};
}

/* An input's element, which the rest of its pixel's channels follow. */
static const float *input_element(const cvd_reference *reference, int value, cvd_point at)
{
    const cvd_reference_input *input = &reference->inputs[value];
    const int64_t offset = cvd_point_offset(&reference->step->values[value].view, at);
    return input->elements + (input->period ? offset % input->period : offset);
}

static double read_input(const cvd_operands *x, int input, cvd_point at)
{
    const cvd_node *node = x->node;
    return cvd_reference_at(x->context, node->inputs[input], at);
}

static double read_truncated(const cvd_operands *x, int input, cvd_point at)
{
    return trunc(read_input(x, input, at));
}

static const float *find_channels(const cvd_operands *x, int input, cvd_point at)
{
    const cvd_reference *reference = x->context;
    const int value = ((const cvd_node *)x->node)->inputs[input];
    const bool in_memory = reference->step->values[value].role == CVD_VALUE_INPUT;
    return in_memory ? input_element(reference, value, at) : NULL;
}

/* NaN if memory runs out, which fails the check that asked. */
static double from_whole_image(const cvd_reference *reference, const cvd_operands *x, int output,
                               cvd_point at)
{
    const cvd_node *node = x->node;
    assert(node);
    cvd_reference_image unkept = {0},
                        *last = reference->last_image ? reference->last_image : &unkept;
    int64_t starts[CVD_MAX_LAYER_OUTPUTS + 1] = {0};
    const int count = cvd_node_output_count(node);
    for (int i = 0; i < count; i++) {
        const cvd_view *view = &reference->step->values[node->outputs[i]].view;
        starts[i + 1] = starts[i] + cvd_view_elements(view) / view->dims[CVD_N];
    }
    if (last->node != node || last->image != at.n) {
        double *elements = calloc((size_t)starts[count] + 1, sizeof *elements);
        double *outputs[CVD_MAX_LAYER_OUTPUTS] = {0};
        for (int i = 0; elements && i < count; i++)
            outputs[i] = elements + starts[i];
        const bool made =
            elements && cvd_operator_of(node->operation.op)->reference_image(x, at.n, outputs);
        free(last->elements);
        last->node = made ? node : NULL;
        last->image = at.n;
        last->elements = elements;
    }
    const int64_t *dims = reference->step->values[node->outputs[output]].view.dims;
    const int64_t place = starts[output] + (at.h * dims[CVD_W] + at.w) * dims[CVD_C] + at.c;
    const double element = last->node && last->elements ? last->elements[place] : NAN;
    free(unkept.elements);
    return element;
}

double cvd_reference_unrounded_at(const cvd_reference *reference, int value, cvd_point at)
{
    const cvd_node *node = cvd_step_producer(reference->step, value);
    cvd_operands x = cvd_node_operands(reference->step, node);
    x.read = cvd_node_is_integer(reference->step, node) ? read_truncated : read_input;
    x.channels = find_channels;
    x.context = reference;
    int output = 0;
    while (node->outputs[output] != value)
        output++;
    const cvd_operator *definition = cvd_operator_of(node->operation.op);
    const double result = definition->reference ? definition->reference(&x, output, at)
                                                : from_whole_image(reference, &x, output, at);
    return node->operation.activation == CVD_ACTIVATION_RELU && result < 0 ? 0 : result;
}

double cvd_view_round(const cvd_view *view, double number)
{
    if (!cvd_dtype_is_quantised(view->type))
        return view->type == CVD_I64 ? trunc(number) : number;
    return cvd_function_value(cvd_fake_quantiser((cvd_quantisation){view->type, view->scale}),
                              number, 0);
}

double cvd_reference_at(const cvd_reference *reference, int value, cvd_point at)
{
    const cvd_value *wanted = &reference->step->values[value];
    if (wanted->role == CVD_VALUE_INPUT)
        return *input_element(reference, value, at);
    const int64_t place = cvd_point_offset(&wanted->view, at) + 1;
    const int64_t index =
        (int64_t)value * CVD_REMEMBERED_PER_VALUE + place % CVD_REMEMBERED_PER_VALUE;
    cvd_remembered unkept = {0}, *slot = reference->memory ? &reference->memory[index] : &unkept;
    if (slot->place != place) {
        const double exact = cvd_reference_unrounded_at(reference, value, at);
        *slot = (cvd_remembered){place, cvd_view_round(&wanted->view, exact)};
    }
    return slot->element;
}
