/* add: the sum of two inputs of one shape. */
#include "graph/operator.h"

static cvd_status infer(const cvd_operation *operation, const cvd_shape *inputs, int input_count,
                        cvd_shape *output, cvd_error *err)
{
    (void)operation, (void)input_count;
    return cvd_check_addend(output, &inputs[1], err);
}

static double reference(const cvd_operands *x, int output, cvd_point at)
{
    (void)output;
    return x->read(x, 0, at) + x->read(x, 1, at);
}

const cvd_operator cvd_op_add = {
    .name = "add",
    .least_inputs = 2,
    .most_inputs = 2,
    .numerics = {.effect = CVD_ADDS},
    .infer = infer,
    .is_never_negative = cvd_keeps_sign,
    .reference = reference,
};
