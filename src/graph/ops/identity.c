/* identity: a layer that only applies its activation, or changes the type of its input. */
#include "graph/operator.h"

static double reference(const cvd_operands *x, int output, cvd_point at)
{
    (void)output;
    return x->read(x, 0, at);
}

const cvd_operator cvd_op_identity = {
    .name = "identity",
    .least_inputs = 1,
    .most_inputs = 1,
    .numerics = {.effect = CVD_MOVES},
    .is_never_negative = cvd_keeps_sign,
    .reference = reference,
};
