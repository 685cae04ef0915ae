/* flatten: from [N, C, H, W] to [N, C * H * W], in that order of axes. */
#include "graph/operator.h"

static cvd_status infer(const cvd_operation *operation, const cvd_shape *input, int input_count,
                        cvd_shape *output, cvd_error *err)
{
    (void)operation, (void)input_count, (void)err;
    *output = (cvd_shape){2, {input->dims[0], cvd_shape_features(input)}};
    return CVD_OK;
}

static double reference(const cvd_operands *x, int output, cvd_point at)
{
    (void)output;
    const int64_t width = x->input_dims[0][CVD_W], area = x->input_dims[0][CVD_H] * width;
    return x->read(x, 0, (cvd_point){at.n, at.c / area, at.c % area / width, at.c % width});
}

const cvd_operator cvd_op_flatten = {
    .name = "flatten",
    .least_inputs = 1,
    .most_inputs = 1,
    .numerics = {.effect = CVD_MOVES},
    .infer = infer,
    .is_never_negative = cvd_keeps_sign,
    .reference = reference,
};
