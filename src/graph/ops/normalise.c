/* normalise: (x - mean) / sqrt(variance + epsilon) over the marked axes. It serves layer, instance
 * and group normalisation. */
#include "graph/ops/nest.h"

#include <math.h>

static cvd_status infer(const cvd_operation *operation, const cvd_shape *inputs, int input_count,
                        cvd_shape *output, cvd_error *err)
{
    const cvd_loop_nest *nest = &operation->normalise.nest;
    const bool suits =
        nest->operand_count == 1 && nest->weight_count == 0 && operation->normalise.epsilon > 0;
    return cvd_nest_check(operation, suits, false, inputs, input_count, output, err);
}

static void key(const cvd_operation *operation, cvd_text *out)
{
    cvd_text_printf(out, " alpha=%.9g beta=0", operation->normalise.epsilon);
    cvd_nest_key(&operation->normalise.nest, out);
}

static double reference(const cvd_operands *x, int output, cvd_point at)
{
    (void)output;
    const cvd_iteration it = cvd_iteration_at(x, at);
    const double mean = cvd_iteration_fold(it, CVD_FOLD_MEAN, 0);
    const double length = cvd_iteration_fold(it, CVD_FOLD_L2, mean);
    return (cvd_iteration_operand(&it, 0, 0) - mean) /
           sqrt(length * length / cvd_nest_terms(x) + x->operation->normalise.epsilon);
}

const cvd_operator cvd_op_normalise = {
    .name = "normalise",
    .attributes = {{CVD_ATTRIBUTE("eps", FLOAT, normalise.epsilon)},
                   {CVD_ATTRIBUTE("loops", NEST, normalise.nest), .required = true}},
    .least_inputs = 1,
    .most_inputs = 1,
    .shape_is_given = true,
    .numerics = {.effect = CVD_NORMALISES},
    .infer = infer,
    .key = key,
    .terms = cvd_nest_terms,
    .reference = reference,
};
