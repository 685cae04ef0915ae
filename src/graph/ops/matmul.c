/* matmul: products of matrices, x [rows][inner] times y [inner][columns]. Operands are read in
 * place, so either may be transposed, broadcast or a constant. */
#include "graph/ops/matmul.h"

#include "graph/ops/nest.h"

#include <math.h>

bool cvd_nest_is_matmul(const cvd_loop_nest *nest)
{
    const int first = nest->rank - CVD_MATMUL_LOOPS;
    return first >= 0 && nest->operand_count == 2 && nest->marked == 1U << (first + CVD_INNER) &&
           !cvd_access_moves(&nest->operands[0], first + CVD_COLUMNS) &&
           !cvd_access_moves(&nest->operands[1], first + CVD_ROWS);
}

static cvd_status infer(const cvd_operation *operation, const cvd_shape *inputs, int input_count,
                        cvd_shape *output, cvd_error *err)
{
    const bool suits = cvd_nest_is_matmul(&operation->matmul.nest);
    return cvd_nest_check(operation, suits, true, inputs, input_count, output, err);
}

static double reference(const cvd_operands *x, int output, cvd_point at)
{
    (void)output;
    return cvd_iteration_fold(cvd_iteration_at(x, at), CVD_FOLD_SUM, 0);
}

/* Trials scale weights down by as much as a sum grows. */
static double gain(const cvd_operation *operation, double terms)
{
    return operation->matmul.nest.weight_count ? 1 : sqrt(terms);
}

const cvd_operator cvd_op_matmul = {
    .name = "matmul",
    .attributes = {{CVD_ATTRIBUTE("loops", NEST, matmul.nest), .required = true}},
    .most_inputs = 2,
    .shape_is_given = true,
    .multiply_adds = true,
    .numerics = {.effect = CVD_MULTIPLIES_MATRICES},
    .infer = infer,
    .is_never_negative = cvd_keeps_sign,
    .terms = cvd_nest_terms,
    .reference = reference,
    .gain = gain,
};
