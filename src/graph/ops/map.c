/* map: a function of one or two operands. With the function `copy` it rearranges a tensor. */
#include "graph/ops/nest.h"

#include <math.h>

static cvd_status check_quantiser(cvd_function function, cvd_error *err)
{
    const cvd_quant_range range = function.kind == CVD_FN_QUANTISE_FP8
                                      ? (cvd_quant_range){0, 0}
                                      : cvd_function_range(function.kind);
    if (!(function.alpha > 0 && isfinite(function.alpha)))
        return cvd_fail(err, CVD_EINVAL, "its scale (alpha) is %g, and must be finite and above 0",
                        function.alpha);
    if (!(function.beta >= range.least && function.beta <= range.most) ||
        function.beta != floorf(function.beta))
        return cvd_fail(err, CVD_EINVAL,
                        "its zero point (beta) is %g, and must be a whole number from %g to %g",
                        function.beta, range.least, range.most);
    return CVD_OK;
}

static cvd_status infer(const cvd_operation *operation, const cvd_shape *inputs, int input_count,
                        cvd_shape *output, cvd_error *err)
{
    const cvd_loop_nest *nest = &operation->map.nest;
    const cvd_function function = operation->map.function;
    if (cvd_function_quantises(function.kind))
        CVD_TRY(check_quantiser(function, err));
    const bool suits =
        !nest->marked && nest->operand_count == 1 + cvd_function_is_binary(function.kind);
    return cvd_nest_check(operation, suits, false, inputs, input_count, output, err);
}

static bool is_never_negative(const cvd_operation *operation, const float *weights, bool inputs)
{
    const cvd_function function = operation->map.function;
    const bool operands = cvd_keeps_sign(operation, weights, inputs);
    switch (function.kind) {
    case CVD_FN_ABS:
    case CVD_FN_EXP:
    case CVD_FN_SQRT:
    case CVD_FN_SIGMOID:
    case CVD_FN_SOFTPLUS:
    case CVD_FN_HARD_SIGMOID:
        return true;
    case CVD_FN_CLIP:
        return function.beta >= 0 && (function.alpha >= 0 || operands);
    case CVD_FN_COPY:
    case CVD_FN_ADD:
    case CVD_FN_MUL:
    case CVD_FN_MIN:
    case CVD_FN_MAX:
        return operands;
    default:
        return false;
    }
}

static bool is_epsilon(float number)
{
    return number > 0 && number < CVD_FP16_LEAST_NORMAL;
}

static cvd_effect effect_of_power(const cvd_loop_nest *nest, const float *weights)
{
    if (!nest->operands[1].in_weights)
        return CVD_EXPONENTIATES;
    return weights[0] > 1 ? CVD_SQUARES : weights[0] < 1 ? CVD_TAKES_ROOT : CVD_ADDS;
}

static cvd_effect effect_of(const cvd_operation *operation, const float *weights)
{
    const cvd_function function = operation->map.function;
    const bool has_epsilon = operation->map.nest.weight_count == 1 && is_epsilon(weights[0]);
    switch (function.kind) {
    case CVD_FN_COPY:
    case CVD_FN_NEG:
    case CVD_FN_ABS:
    case CVD_FN_MASK:
    case CVD_FN_MIN:
        return CVD_MOVES;
    case CVD_FN_MAX:
        return has_epsilon ? CVD_ADDS_EPSILON : CVD_MOVES;
    case CVD_FN_ADD:
        return has_epsilon ? CVD_ADDS_EPSILON : CVD_ADDS;
    case CVD_FN_CLIP:
        return is_epsilon(function.alpha) ? CVD_ADDS_EPSILON : CVD_ADDS;
    case CVD_FN_MUL:
        return CVD_MULTIPLIES;
    case CVD_FN_DIV:
        return CVD_DIVIDES;
    case CVD_FN_POW:
        return effect_of_power(&operation->map.nest, weights);
    case CVD_FN_EXP:
    case CVD_FN_SINH:
    case CVD_FN_COSH:
        return CVD_EXPONENTIATES;
    case CVD_FN_SQRT:
        return CVD_TAKES_ROOT;
    case CVD_FN_LOG:
        return CVD_TAKES_LOGARITHM;
    case CVD_FN_ERF:
    case CVD_FN_TANH:
    case CVD_FN_SIGMOID:
    case CVD_FN_HARD_SIGMOID:
    case CVD_FN_ATAN:
        return CVD_SATURATES;
    case CVD_FN_SIGN:
    case CVD_FN_EQUAL:
    case CVD_FN_LESS:
        return CVD_COMPARES;
    case CVD_FN_FLOOR:
    case CVD_FN_CEIL:
    case CVD_FN_ROUND:
    case CVD_FN_TRUNC:
    case CVD_FN_FMOD:
    case CVD_FN_MOD:
        return CVD_ROUNDS;
    case CVD_FN_WRAP:
        return CVD_NARROWS;
    case CVD_FN_SIN:
    case CVD_FN_COS:
        return CVD_OSCILLATES;
    default:
        return CVD_ADDS;
    }
}

static double reference(const cvd_operands *x, int output, cvd_point at)
{
    (void)output;
    const cvd_iteration it = cvd_iteration_at(x, at);
    return cvd_function_value(x->operation->map.function, cvd_iteration_operand(&it, 0, 0),
                              cvd_iteration_operand(&it, 1, 0));
}

/* Each function is tried where it is finite, and a wrap on large numbers. */
static void test_data(const cvd_operation *operation, int input, float *values, int64_t count,
                      uint64_t *random)
{
    (void)input, (void)random;
    const cvd_function_kind kind = operation->map.function.kind;
    if (kind == CVD_FN_SQRT || kind == CVD_FN_LOG || kind == CVD_FN_POW)
        for (int64_t i = 0; i < count; i++)
            values[i] = fabsf(values[i]);
    for (int64_t i = 0; kind == CVD_FN_WRAP && i < count; i++)
        values[i] *= 100;
    for (int64_t i = 0; kind == CVD_FN_ACOSH && i < count; i++)
        values[i] = 1 + fabsf(values[i]);
    if (kind == CVD_FN_ASIN || kind == CVD_FN_ACOS || kind == CVD_FN_ATANH || kind == CVD_FN_TAN)
        for (int64_t i = 0; i < count; i++)
            values[i] = fmodf(values[i], 0.875F);
}

const cvd_operator cvd_op_map = {
    .name = "map",
    .attributes = {{CVD_ATTRIBUTE("function", FUNCTION, map.function)},
                   {CVD_ATTRIBUTE("loops", NEST, map.nest)}},
    .most_inputs = CVD_MAX_OPERANDS,
    .shape_is_given = true,
    .takes_integers = true,
    .numerics = {.effect_of = effect_of, .mixes_types = true},
    .infer = infer,
    .is_never_negative = is_never_negative,
    .reference = reference,
    .test_data = test_data,
};
