/* scale: the input times weights [C], plus a bias [C]. A batch norm becomes this once its
 * statistics are folded in. */
#include "graph/operator.h"

static cvd_shape weights(const cvd_operation *operation, const cvd_shape *input)
{
    (void)operation;
    return (cvd_shape){1, {input->dims[1]}};
}

static double reference(const cvd_operands *x, int output, cvd_point at)
{
    (void)output;
    return x->read(x, 0, at) * x->weights[at.c] + x->bias[at.c];
}

const cvd_operator cvd_op_scale = {
    .name = "scale",
    .least_inputs = 1,
    .most_inputs = 1,
    .has_bias = true,
    .multiply_adds = true,
    .numerics = {.effect = CVD_ADDS},
    .weights = weights,
    .reference = reference,
};
