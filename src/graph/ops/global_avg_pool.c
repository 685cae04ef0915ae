/* global_avg_pool: the mean of each channel, from [N, C, H, W] to [N, C, 1, 1]. */
#include "graph/ops/window.h"

static cvd_status infer(const cvd_operation *operation, const cvd_shape *input, int input_count,
                        cvd_shape *output, cvd_error *err)
{
    (void)operation, (void)input_count;
    output->dims[2] = output->dims[3] = 1;
    return cvd_check_image(input, err);
}

static double terms(const cvd_operands *x)
{
    return (double)(x->input_dims[0][CVD_H] * x->input_dims[0][CVD_W]);
}

static double reference(const cvd_operands *x, int output, cvd_point at)
{
    (void)output;
    double sum = 0;
    for (at.h = 0; at.h < x->input_dims[0][CVD_H]; at.h++)
        for (at.w = 0; at.w < x->input_dims[0][CVD_W]; at.w++)
            sum += x->read(x, 0, at);
    return sum / terms(x);
}

const cvd_operator cvd_op_global_avg_pool = {
    .name = "global_avg_pool",
    .least_inputs = 1,
    .most_inputs = 1,
    .numerics = {.effect = CVD_AVERAGES},
    .infer = infer,
    .is_never_negative = cvd_keeps_sign,
    .terms = terms,
    .reference = reference,
    .gain = cvd_gain_of_mean,
};
