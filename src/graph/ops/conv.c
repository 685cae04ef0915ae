/* conv: input 0 convolved with weights [K][C / groups][R][S], plus a bias [K]. A second input is
 * added to the result, as a residual. */
#include "graph/ops/window.h"

#include <inttypes.h>

static cvd_status infer(const cvd_operation *operation, const cvd_shape *inputs, int input_count,
                        cvd_shape *output, cvd_error *err)
{
    const int filters = operation->conv.filters, groups = operation->conv.groups;
    CVD_TRY(cvd_window_infer(&operation->conv.window, inputs, output, err));
    CVD_TRY(cvd_check_range("filters", filters, 1, CVD_MAX_ELEMENTS, err));
    CVD_TRY(cvd_check_range("groups", groups, 1, CVD_MAX_ELEMENTS, err));
    if (inputs->dims[1] % groups != 0)
        return cvd_fail(err, CVD_EINVAL, "%" PRId64 " input channels do not divide into %d groups",
                        inputs->dims[1], groups);
    if (filters % groups != 0)
        return cvd_fail(err, CVD_EINVAL, "%d filters do not divide into %d groups", filters,
                        groups);
    output->dims[1] = filters;
    return input_count > 1 ? cvd_check_addend(output, &inputs[1], err) : CVD_OK;
}

static cvd_shape weights(const cvd_operation *operation, const cvd_shape *input)
{
    const int *size = operation->conv.window.size;
    return (cvd_shape){
        4, {operation->conv.filters, input->dims[1] / operation->conv.groups, size[0], size[1]}};
}

static double terms(const cvd_operands *x)
{
    const int64_t channels = x->input_dims[0][CVD_C] / x->operation->conv.groups;
    const int *size = x->operation->conv.window.size;
    return (double)channels * size[0] * size[1];
}

double cvd_channel_dot(const cvd_operands *x, cvd_point at, int64_t count, const float *filter,
                       int64_t filter_stride)
{
    const float *stored = x->channels(x, 0, at);
    double sum = 0;
    for (int64_t i = 0; stored && i < count; i++)
        sum += (double)stored[i] * filter[i * filter_stride];
    for (int64_t i = 0; !stored && i < count; i++, at.c++)
        sum += x->read(x, 0, at) * filter[i * filter_stride];
    return sum;
}

static double reference(const cvd_operands *x, int output, cvd_point at)
{
    (void)output;
    const cvd_window *window = &x->operation->conv.window;
    const int groups = x->operation->conv.groups;
    const int64_t width = window->size[1], taps = window->size[0] * width;
    const int64_t channels = x->input_dims[0][CVD_C] / groups;
    const int64_t group = at.c / (x->operation->conv.filters / groups);
    const float *filter = x->weights + at.c * channels * taps;
    double sum = x->bias[at.c];
    for (int64_t r = 0; r < window->size[0]; r++) {
        for (int64_t s = 0; s < width; s++) {
            cvd_point tap = {at.n, group * channels, at.h, at.w};
            if (cvd_window_tap(window, x->input_dims[0], r, s, &tap))
                sum += cvd_channel_dot(x, tap, channels, filter + r * width + s, taps);
        }
    }
    return x->input_count > 1 ? sum + x->read(x, 1, at) : sum;
}

const cvd_operator cvd_op_conv = {
    .name = "conv",
    .attributes = {{CVD_ATTRIBUTE("kernel", WINDOW, conv.window), .required = true, .initial = 1},
                   {CVD_ATTRIBUTE("filters", INT, conv.filters), .required = true},
                   {CVD_ATTRIBUTE("groups", INT, conv.groups), .initial = 1}},
    .least_inputs = 1,
    .most_inputs = 2,
    .has_bias = true,
    .multiply_adds = true,
    .infer = infer,
    .weights = weights,
    .terms = terms,
    .reference = reference,
};
