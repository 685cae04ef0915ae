/* resample: along the marked axis, each output is the sum or the maximum of `taps` inputs, each
 * times a coefficient. It serves resizing, padding, constant gathers and unusual pools.
 * The weights are a table [size][taps][index, coefficient] and then a fill value, which the index
 * -1 stands for. A tap whose coefficient is 0 is left out. */
#include "base/random.h"
#include "graph/ops/nest.h"

#include <math.h>

static cvd_status infer(const cvd_operation *operation, const cvd_shape *inputs, int input_count,
                        cvd_shape *output, cvd_error *err)
{
    const cvd_loop_nest *nest = &operation->resample.nest;
    const cvd_fold fold = operation->resample.fold;
    const int taps = operation->resample.taps;
    const bool suits = nest->operand_count == 1 && __builtin_popcount(nest->marked) == 1 &&
                       taps > 0 && nest->extent > 0 &&
                       (fold == CVD_FOLD_SUM || fold == CVD_FOLD_MAX) &&
                       nest->weight_count == 2 * cvd_nest_count(nest, nest->marked) * taps + 1;
    return cvd_nest_check(operation, suits, false, inputs, input_count, output, err);
}

static cvd_status check_weights(const cvd_operation *operation, const float *table, cvd_error *err)
{
    const cvd_loop_nest *nest = &operation->resample.nest;
    for (int i = 0; i + 1 < nest->weight_count; i += 2) {
        const double index = table[i];
        if (!(index >= -1 && index < nest->extent && index == floor(index)))
            return cvd_fail(err, CVD_EINVAL, "its table holds the index %g, for an axis of %d",
                            index, nest->extent);
    }
    return CVD_OK;
}

static bool is_never_negative(const cvd_operation *operation, const float *table, bool inputs)
{
    const int fill = operation->resample.nest.weight_count - 1;
    for (int i = 1; i < fill; i += 2)
        inputs &= table[i] >= 0;
    return inputs && table[fill] >= 0;
}

static cvd_effect effect_of(const cvd_operation *operation, const float *table)
{
    bool selects = operation->resample.taps == 1 || operation->resample.fold == CVD_FOLD_MAX;
    for (int i = 1; i + 1 < operation->resample.nest.weight_count; i += 2)
        selects &= table[i] == 0 || table[i] == 1;
    return selects ? CVD_MOVES : CVD_SUMS;
}

static double terms(const cvd_operands *x)
{
    return x->operation->resample.taps;
}

static double reference(const cvd_operands *x, int output, cvd_point at)
{
    (void)output;
    cvd_iteration it = cvd_iteration_at(x, at);
    const int axis = __builtin_ctz(it.nest->marked), taps = x->operation->resample.taps;
    const float *tap = x->weights + 2 * it.indices[axis] * taps;
    const double fill = x->weights[it.nest->weight_count - 1];
    double sum = 0, most = -INFINITY;
    for (int t = 0; t < taps; t++, tap += 2) {
        if (tap[1] == 0)
            continue;
        it.indices[axis] = (int64_t)tap[0];
        const double value = tap[1] * (tap[0] < 0 ? fill : cvd_iteration_operand(&it, 0, 0));
        sum += value;
        most = value > most || isnan(value) ? value : most;
    }
    return x->operation->resample.fold == CVD_FOLD_MAX ? most : sum;
}

/* The indices climb with the rows, as those of real tables do, and a few stand for the fill. */
static void test_data(const cvd_operation *operation, int input, float *table, int64_t count,
                      uint64_t *random)
{
    const int64_t taps = input == CVD_WEIGHTS ? count / 2 : 0;
    const int64_t extent = operation->resample.nest.extent;
    for (int64_t i = 0; i < taps; i++) {
        const int64_t index = (i * extent / taps + cvd_random_below(random, 3)) % extent;
        table[2 * i] = cvd_random_below(random, 8) == 0 ? -1 : (float)index;
    }
}

const cvd_operator cvd_op_resample = {
    .name = "resample",
    .attributes = {{CVD_ATTRIBUTE("fold", FOLD, resample.fold)},
                   {CVD_ATTRIBUTE("taps", INT, resample.taps)},
                   {CVD_ATTRIBUTE("extent", INT, resample.nest.extent)},
                   {CVD_ATTRIBUTE("loops", NEST, resample.nest), .required = true}},
    .least_inputs = 1,
    .most_inputs = 1,
    .shape_is_given = true,
    .takes_integers = true,
    .numerics = {.effect_of = effect_of, .mixes_types = true},
    .infer = infer,
    .check_weights = check_weights,
    .is_never_negative = is_never_negative,
    .terms = terms,
    .reference = reference,
    .test_data = test_data,
};
