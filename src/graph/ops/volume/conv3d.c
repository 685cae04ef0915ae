/* conv3d: as conv, through volumes (graph/depth.h) and with weights [K][C / groups][T][R][S]. It is
 * an operator of its own so that no algorithm which knows nothing of depth is asked to run it. */
#include "graph/ops/volume/volume.h"

static cvd_status infer(const cvd_operation *operation, const cvd_shape *inputs, int input_count,
                        cvd_shape *output, cvd_error *err)
{
    CVD_TRY(cvd_volume_infer(operation, CVD_OP_CONV, inputs, output, err));
    return input_count > 1 ? cvd_check_addend(output, &inputs[1], err) : CVD_OK;
}

static cvd_shape weights(const cvd_operation *operation, const cvd_shape *input)
{
    const int *size = operation->conv.window.size;
    return (cvd_shape){5,
                       {operation->conv.filters, input->dims[1] / operation->conv.groups,
                        operation->conv.depth.size, size[0], size[1]}};
}

static double terms(const cvd_operands *x)
{
    const int64_t channels = x->input_dims[0][CVD_C] / x->operation->conv.groups;
    return (double)(channels * cvd_volume_taps(x->operation));
}

static double reference(const cvd_operands *x, int output, cvd_point at)
{
    (void)output;
    const cvd_operation *operation = x->operation;
    const int64_t taps = cvd_volume_taps(operation), width = x->input_dims[0][CVD_W];
    const int64_t channels = x->input_dims[0][CVD_C] / operation->conv.groups;
    const int64_t group = at.c / (operation->conv.filters / operation->conv.groups);
    const float *filter = x->weights + at.c * channels * taps;
    double sum = x->bias[at.c];
    for (int64_t i = 0; i < taps; i++) {
        cvd_point tap = {at.n, group * channels, at.h, at.w};
        if (cvd_volume_tap(&operation->conv.window, &operation->conv.depth, width, i, &tap))
            sum += cvd_channel_dot(x, tap, channels, filter + i, taps);
    }
    return x->input_count > 1 ? sum + x->read(x, 1, at) : sum;
}

const cvd_operator cvd_op_conv3d = {
    .name = "conv3d",
    .attributes = {{CVD_ATTRIBUTE("kernel", WINDOW, conv.window), .required = true, .initial = 1},
                   {CVD_ATTRIBUTE("filters", INT, conv.filters), .required = true},
                   {CVD_ATTRIBUTE("groups", INT, conv.groups), .initial = 1},
                   CVD_DEPTH_ATTRIBUTES(conv)},
    .least_inputs = 1,
    .most_inputs = 2,
    .has_bias = true,
    .multiply_adds = true,
    .infer = infer,
    .weights = weights,
    .terms = terms,
    .reference = reference,
};
