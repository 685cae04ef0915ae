/* attention: softmax(scale * Q K^T + addends) V, for each head. An addend is a bias or a mask,
 * which is -infinity for a key that a query may not see. If a query sees no key, its softmax is
 * NaN. A guarded attention takes such a softmax as 0, as PyTorch's does. */
#include "graph/ops/matmul.h"
#include "graph/ops/nest.h"

#include <math.h>

/* Which of the last four loops may not move each operand. */
static const unsigned still_loops[] = {[CVD_Q] = 1U << CVD_KEYS | 1U << CVD_WIDTH,
                                       [CVD_K] = 1U << CVD_QUERIES | 1U << CVD_WIDTH,
                                       [CVD_V] = 1U << CVD_QUERIES | 1U << CVD_DEPTH,
                                       [CVD_FIRST_ADDEND] = 1U << CVD_DEPTH | 1U << CVD_WIDTH};

static cvd_status infer(const cvd_operation *operation, const cvd_shape *inputs, int input_count,
                        cvd_shape *output, cvd_error *err)
{
    const cvd_loop_nest *nest = &operation->attention.nest;
    const int first = nest->rank - CVD_ATTENTION_LOOPS;
    bool suits = first >= 0 && nest->operand_count >= CVD_FIRST_ADDEND &&
                 nest->marked == (1U << CVD_KEYS | 1U << CVD_DEPTH) << first &&
                 isfinite(operation->attention.scale);
    for (int i = 0; suits && i < nest->operand_count; i++)
        for (int loop = 0; loop < CVD_ATTENTION_LOOPS; loop++)
            if (cvd_axis_in(still_loops[i < CVD_FIRST_ADDEND ? i : CVD_FIRST_ADDEND], loop))
                suits &= !cvd_access_moves(&nest->operands[i], first + loop);
    return cvd_nest_check(operation, suits, true, inputs, input_count, output, err);
}

static double size_of(const cvd_operation *operation, int loop)
{
    const cvd_loop_nest *nest = &operation->attention.nest;
    return nest->sizes[nest->rank - CVD_ATTENTION_LOOPS + loop];
}

/* The outputs of one query share the cost of its scores. */
static double terms(const cvd_operands *x)
{
    const cvd_operation *op = x->operation;
    return size_of(op, CVD_KEYS) * (1 + size_of(op, CVD_DEPTH) / size_of(op, CVD_WIDTH));
}

/* The depth loop's elements, if they follow each other in memory; otherwise NULL. */
static const float *find_line(const cvd_iteration *it, int operand, int depth)
{
    const cvd_stride step = it->nest->operands[operand].steps[depth];
    return step.pixels == 0 && step.channels == 1 ? cvd_iteration_channels(it, operand) : NULL;
}

static double score(cvd_iteration it, int depth)
{
    double sum = 0;
    const float *q = find_line(&it, CVD_Q, depth), *k = find_line(&it, CVD_K, depth);
    for (int i = 0; i < it.nest->sizes[depth]; i++) {
        it.indices[depth] = i;
        sum += (q ? q[i] : cvd_iteration_operand(&it, CVD_Q, 0)) *
               (k ? k[i] : cvd_iteration_operand(&it, CVD_K, 0));
    }
    sum *= it.x->operation->attention.scale;
    for (int i = CVD_FIRST_ADDEND; i < it.nest->operand_count; i++)
        sum += cvd_iteration_operand(&it, i, 0);
    return sum;
}

static double reference(const cvd_operands *x, int output, cvd_point at)
{
    (void)output;
    cvd_iteration it = cvd_iteration_at(x, at);
    const int first = it.nest->rank - CVD_ATTENTION_LOOPS;
    double most = -INFINITY, total = 0, sum = 0;
    for (int key = 0; key < it.nest->sizes[first + CVD_KEYS]; key++) {
        it.indices[first + CVD_KEYS] = key;
        const double own = score(it, first + CVD_DEPTH);
        if (own > most) {
            total *= exp(most - own);
            sum *= exp(most - own);
            most = own;
        }
        const double weight = own == -INFINITY ? 0 : exp(own - most);
        total += weight;
        sum += weight * cvd_iteration_operand(&it, CVD_V, 0);
    }
    return x->operation->attention.guarded && !(total > 0) ? 0 : sum / total;
}

/* A softmax magnifies the rounding errors of large scores, so the first input is scaled down until
 * they are near 1. A power of two keeps its numbers exact. */
static void test_data(const cvd_operation *operation, int input, float *values, int64_t count,
                      uint64_t *random)
{
    (void)random;
    const double typical_product = 0.35;
    const double spread =
        fabsf(operation->attention.scale) * typical_product * sqrt(size_of(operation, CVD_DEPTH));
    for (int64_t i = 0; input == 0 && spread > 2 && i < count; i++)
        values[i] = ldexpf(values[i], -ilogb(spread));
}

const cvd_operator cvd_op_attention = {
    .name = "attention",
    .attributes = {{CVD_ATTRIBUTE("scale", FLOAT, attention.scale), .required = true},
                   {CVD_ATTRIBUTE("guarded", FLAG, attention.guarded)},
                   {CVD_ATTRIBUTE("loops", NEST, attention.nest), .required = true,
                    .initial = CVD_MAX_NEST_OPERANDS}},
    .most_inputs = CVD_MAX_NEST_OPERANDS,
    .shape_is_given = true,
    .multiply_adds = true,
    .numerics = {.effect = CVD_MAKES_FEATURES, .first_mask = CVD_FIRST_ADDEND, .mixes_types = true},
    .infer = infer,
    .terms = terms,
    .reference = reference,
    .test_data = test_data,
    .gain = cvd_gain_of_mean,
};
