/* reduce: a sum, a maximum or another fold of its operands' product over the marked axes. With two
 * operands it multiplies by a vector, or multiplies matrices of integers. */
#include "graph/ops/nest.h"

#include <math.h>

static cvd_status infer(const cvd_operation *operation, const cvd_shape *inputs, int input_count,
                        cvd_shape *output, cvd_error *err)
{
    const cvd_loop_nest *nest = &operation->reduce.nest;
    const bool suits = nest->operand_count > 0 && (operation->reduce.fold != CVD_FOLD_ARGMAX ||
                                                   __builtin_popcount(nest->marked) <= 1);
    return cvd_nest_check(operation, suits, true, inputs, input_count, output, err);
}

static cvd_effect effect_of(const cvd_operation *operation, const float *weights)
{
    (void)weights;
    static const cvd_effect effects[CVD_FOLD_COUNT] = {
        [CVD_FOLD_SUM] = CVD_SUMS,       [CVD_FOLD_MEAN] = CVD_AVERAGES,
        [CVD_FOLD_L2] = CVD_TAKES_NORM,  [CVD_FOLD_PRODUCT] = CVD_SQUARES,
        [CVD_FOLD_MAX] = CVD_MOVES,      [CVD_FOLD_MIN] = CVD_MOVES,
        [CVD_FOLD_ARGMAX] = CVD_COMPARES};
    return operation->reduce.nest.operand_count > 1 ? CVD_MULTIPLIES_MATRICES
                                                    : effects[operation->reduce.fold];
}

static double reference(const cvd_operands *x, int output, cvd_point at)
{
    (void)output;
    return cvd_iteration_fold(cvd_iteration_at(x, at), x->operation->reduce.fold, 0);
}

/* A product of many integers would overflow. */
static void test_data(const cvd_operation *operation, int input, float *values, int64_t count,
                      uint64_t *random)
{
    (void)input, (void)random;
    for (int64_t i = 0; operation->reduce.fold == CVD_FOLD_PRODUCT && i < count; i++)
        values[i] = fmaxf(-1, fminf(values[i], 1));
}

static double gain(const cvd_operation *operation, double terms)
{
    const cvd_fold fold = operation->reduce.fold;
    return fold == CVD_FOLD_MEAN ? 1 / sqrt(terms) : fold == CVD_FOLD_SUM ? sqrt(terms) : 1;
}

const cvd_operator cvd_op_reduce = {
    .name = "reduce",
    .attributes = {{CVD_ATTRIBUTE("fold", FOLD, reduce.fold)},
                   {CVD_ATTRIBUTE("loops", NEST, reduce.nest), .required = true}},
    .most_inputs = CVD_MAX_OPERANDS,
    .shape_is_given = true,
    .takes_integers = true,
    .multiply_adds = true,
    .numerics = {.effect_of = effect_of, .mixes_types = true},
    .infer = infer,
    .is_never_negative = cvd_keeps_sign,
    .terms = cvd_nest_terms,
    .reference = reference,
    .test_data = test_data,
    .gain = gain,
};
