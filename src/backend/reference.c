#include "backend/reference.h"

#include <assert.h>
#include <math.h>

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

/* The input pixel under tap (r, s) of the window for `at`. False if that is padding. */
static bool find_tap(const cvd_step *step, const cvd_node *node, cvd_point at, int64_t r, int64_t s,
                     cvd_point *tap)
{
    const cvd_window *window = &node->operation.window;
    const int64_t *dims = cvd_node_input(step, node, 0)->dims;
    *tap = at;
    tap->h = at.h * window->stride[0] - window->pad_before[0] + r * window->dilation[0];
    tap->w = at.w * window->stride[1] - window->pad_before[1] + s * window->dilation[1];
    return tap->h >= 0 && tap->h < dims[CVD_H] && tap->w >= 0 && tap->w < dims[CVD_W];
}

/* The sum over `count` channels from `at` on, each times a weight. */
static double channel_dot(const cvd_reference *reference, int value, cvd_point at, int64_t count,
                          const float *weights, int64_t weight_stride)
{
    double sum = 0;
    if (reference->step->values[value].role == CVD_VALUE_INPUT) { /* nearly all of the time */
        const float *x = input_element(reference, value, at);
        for (int64_t i = 0; i < count; i++)
            sum += (double)x[i] * weights[i * weight_stride];
        return sum;
    }
    for (int64_t i = 0; i < count; i++, at.c++)
        sum += cvd_reference_at(reference, value, at) * weights[i * weight_stride];
    return sum;
}

static double conv_at(const cvd_reference *reference, const cvd_node *node, cvd_point at)
{
    const cvd_operation *operation = &node->operation;
    const int64_t height = operation->window.size[0], width = operation->window.size[1];
    const int64_t channels =
        cvd_node_input(reference->step, node, 0)->dims[CVD_C] / operation->groups;
    const int64_t group = at.c / (operation->filters / operation->groups);
    const float *filter = node->weights + at.c * channels * height * width;

    double sum = node->bias[at.c];
    for (int64_t r = 0; r < height; r++) {
        for (int64_t s = 0; s < width; s++) {
            cvd_point tap;
            if (!find_tap(reference->step, node, at, r, s, &tap))
                continue;
            tap.c = group * channels;
            sum += channel_dot(reference, node->inputs[0], tap, channels, filter + r * width + s,
                               height * width);
        }
    }
    return node->input_count > 1 ? sum + cvd_reference_at(reference, node->inputs[1], at) : sum;
}

static double pool_at(const cvd_reference *reference, const cvd_node *node, cvd_point at)
{
    const cvd_operation *operation = &node->operation;
    const int *size = operation->window.size;
    double largest = -INFINITY, sum = 0, pixels = 0;
    for (int r = 0; r < size[0]; r++) {
        for (int s = 0; s < size[1]; s++) {
            cvd_point tap;
            if (!find_tap(reference->step, node, at, r, s, &tap))
                continue;
            const double x = cvd_reference_at(reference, node->inputs[0], tap);
            largest = x > largest || isnan(x) ? x : largest;
            sum += x;
            pixels++;
        }
    }
    if (operation->op == CVD_OP_MAX_POOL)
        return largest;
    return sum / (operation->count_padding ? (double)size[0] * size[1] : pixels);
}

static double global_average_at(const cvd_reference *reference, const cvd_node *node, cvd_point at)
{
    const int64_t *dims = cvd_node_input(reference->step, node, 0)->dims;
    double sum = 0;
    for (at.h = 0; at.h < dims[CVD_H]; at.h++)
        for (at.w = 0; at.w < dims[CVD_W]; at.w++)
            sum += cvd_reference_at(reference, node->inputs[0], at);
    return sum / (double)(dims[CVD_H] * dims[CVD_W]);
}

static double flatten_at(const cvd_reference *reference, const cvd_node *node, cvd_point at)
{
    const int64_t *dims = cvd_node_input(reference->step, node, 0)->dims;
    const int64_t width = dims[CVD_W], area = dims[CVD_H] * width;
    const cvd_point from = {at.n, at.c / area, at.c % area / width, at.c % width};
    return cvd_reference_at(reference, node->inputs[0], from);
}

/* exp(x) / sum(exp(other)) as 1 / sum(exp(other - x)), where an overflow rightly gives 0. */
static double softmax_at(const cvd_reference *reference, const cvd_node *node, cvd_point at)
{
    const int64_t channels = cvd_node_input(reference->step, node, 0)->dims[CVD_C];
    const double x = cvd_reference_at(reference, node->inputs[0], at);
    double sum = 0;
    for (at.c = 0; at.c < channels; at.c++)
        sum += exp(cvd_reference_at(reference, node->inputs[0], at) - x);
    return 1 / sum;
}

static double before_activation(const cvd_reference *reference, const cvd_node *node, cvd_point at)
{
    const int *inputs = node->inputs;
    switch (node->operation.op) {
    case CVD_OP_CONV:
        return conv_at(reference, node, at);
    case CVD_OP_SCALE:
        return cvd_reference_at(reference, inputs[0], at) * node->weights[at.c] + node->bias[at.c];
    case CVD_OP_ADD:
        return cvd_reference_at(reference, inputs[0], at) +
               cvd_reference_at(reference, inputs[1], at);
    case CVD_OP_IDENTITY:
        return cvd_reference_at(reference, inputs[0], at);
    case CVD_OP_MAX_POOL:
    case CVD_OP_AVG_POOL:
        return pool_at(reference, node, at);
    case CVD_OP_GLOBAL_AVG_POOL:
        return global_average_at(reference, node, at);
    case CVD_OP_FLATTEN:
        return flatten_at(reference, node, at);
    case CVD_OP_SOFTMAX:
        return softmax_at(reference, node, at);
    case CVD_OP_MAP:
    case CVD_OP_REDUCE:
    case CVD_OP_NORMALISE:
    case CVD_OP_RESAMPLE:
    case CVD_OP_CONCAT:
        return cvd_reference_general_at(reference, node, at);
    case CVD_OP_LINEAR:
    case CVD_OP_COUNT:
        break;
    }
    assert(false && "the passes leave no such operation");
    return NAN;
}

double cvd_reference_unrounded_at(const cvd_reference *reference, int value, cvd_point at)
{
    const cvd_node *node = cvd_step_producer(reference->step, value);
    const double result = before_activation(reference, node, at);
    return node->operation.activation == CVD_ACTIVATION_RELU && result < 0 ? 0 : result;
}

double cvd_view_round(const cvd_view *view, double number)
{
    if (!cvd_dtype_is_quantised(view->type))
        return number;
    return cvd_function_value(cvd_fake_quantiser((cvd_quantisation){view->type, view->scale}),
                              number, 0);
}

static double computed_at(const cvd_reference *reference, int value, cvd_point at)
{
    return cvd_view_round(&reference->step->values[value].view,
                          cvd_reference_unrounded_at(reference, value, at));
}

double cvd_reference_at(const cvd_reference *reference, int value, cvd_point at)
{
    const cvd_value *wanted = &reference->step->values[value];
    if (wanted->role == CVD_VALUE_INPUT)
        return *input_element(reference, value, at);
    if (!reference->memory)
        return computed_at(reference, value, at);
    const int64_t place = cvd_point_offset(&wanted->view, at) + 1;
    cvd_remembered *slots = reference->memory + (int64_t)value * CVD_REMEMBERED_PER_VALUE;
    cvd_remembered *slot = &slots[place % CVD_REMEMBERED_PER_VALUE];
    if (slot->place != place)
        *slot = (cvd_remembered){place, computed_at(reference, value, at)};
    return slot->element;
}
