/* gather: each output is an element of the first operand, whose index along the marked axis is the
 * second operand. A negative index counts from the end, and one outside the axis gives 0. */
#include "base/random.h"
#include "graph/ops/nest.h"

static cvd_status infer(const cvd_operation *operation, const cvd_shape *inputs, int input_count,
                        cvd_shape *output, cvd_error *err)
{
    const cvd_loop_nest *nest = &operation->gather.nest;
    const bool suits = nest->operand_count == 2 && nest->extent > 0;
    return cvd_nest_check(operation, suits, false, inputs, input_count, output, err);
}

static double reference(const cvd_operands *x, int output, cvd_point at)
{
    (void)output;
    cvd_iteration it = cvd_iteration_at(x, at);
    const double index = cvd_iteration_operand(&it, 1, 0), extent = it.nest->extent;
    if (!(index >= -extent && index < extent))
        return 0;
    it.indices[__builtin_ctz(it.nest->marked)] = (int64_t)(index < 0 ? index + extent : index);
    return cvd_iteration_operand(&it, 0, 0);
}

static void test_data(const cvd_operation *operation, int input, float *values, int64_t count,
                      uint64_t *random)
{
    const cvd_loop_nest *nest = &operation->gather.nest;
    const int indices = nest->operands[1].in_weights ? CVD_WEIGHTS : cvd_nest_input(nest, 1);
    for (int64_t i = 0; i < count; i++) {
        if (input == indices)
            values[i] = (float)(cvd_random_below(random, 2L * nest->extent) - nest->extent);
        else if (input == CVD_WEIGHTS) /* The output may hold integers. */
            values[i] = (float)(cvd_random_below(random, 199) - 99);
    }
}

const cvd_operator cvd_op_gather = {
    .name = "gather",
    .attributes = {{CVD_ATTRIBUTE("extent", INT, gather.nest.extent), .required = true},
                   {CVD_ATTRIBUTE("loops", NEST, gather.nest), .required = true}},
    .least_inputs = 1,
    .most_inputs = 2,
    .shape_is_given = true,
    .numerics = {.effect = CVD_MOVES, .mixes_types = true},
    .infer = infer,
    .reference = reference,
    .test_data = test_data,
};
