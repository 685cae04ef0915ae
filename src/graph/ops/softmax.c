/* softmax: over the channels of each pixel. */
#include "graph/operator.h"

#include <math.h>

static bool is_never_negative(const cvd_operation *operation, const float *weights, bool inputs)
{
    (void)operation, (void)weights, (void)inputs;
    return true;
}

static double terms(const cvd_operands *x)
{
    return (double)x->input_dims[0][CVD_C];
}

/* exp(x) / sum(exp(other)) is taken as 1 / sum(exp(other - x)), where an overflow rightly gives 0.
 */
static double reference(const cvd_operands *x, int output, cvd_point at)
{
    (void)output;
    const double own = x->read(x, 0, at);
    double sum = 0;
    for (at.c = 0; at.c < x->input_dims[0][CVD_C]; at.c++)
        sum += exp(x->read(x, 0, at) - own);
    return 1 / sum;
}

/* A probability may be as small as it likes, and must still have its digits. */
static double gain(const cvd_operation *operation, double term_count)
{
    (void)operation, (void)term_count;
    return 0;
}

const cvd_operator cvd_op_softmax = {
    .name = "softmax",
    .least_inputs = 1,
    .most_inputs = 1,
    .numerics = {.effect = CVD_NORMALISES},
    .is_never_negative = is_never_negative,
    .terms = terms,
    .reference = reference,
    .gain = gain,
};
