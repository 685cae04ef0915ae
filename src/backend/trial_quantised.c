#include "backend/trial_quantised.h"

#include "base/random.h"

#include <math.h>

static bool is_multiplied(const cvd_step *step, int value)
{
    for (const cvd_node *node = step->nodes; node < step->nodes + step->node_count; node++)
        if (node->operation.op == CVD_OP_CONV && node->inputs[0] == value)
            return true;
    return false;
}

/* Inputs reach the ends of their type's range, and a few results saturate. The operands in fp8 are
 * small multiples of its least value, 2^-9, and so have no bits for a sum to lose. */
static int scale_exponent(const cvd_step *step, int value)
{
    const cvd_dtype type = step->values[value].view.type;
    if (type == CVD_F8 && is_multiplied(step, value))
        return 5;
    const int exponent = type == CVD_F8 ? -9 : type == CVD_U8 ? -8 : -7;
    return exponent + (step->values[value].role != CVD_VALUE_INPUT);
}

void cvd_trial_choose_scales(cvd_step *step)
{
    for (int v = 0; v < step->value_count; v++)
        if (cvd_dtype_is_quantised(step->values[v].view.type))
            step->values[v].view.scale = ldexpf(1, scale_exponent(step, v) + v % 2);
}

static double largest_quantised(const cvd_step *step, const cvd_node *node, double terms)
{
    if (cvd_node_input(step, node, 0)->type == CVD_F8)
        return terms > 8192 ? 1 : 3;
    return step->node_count == 1 ? 127 : fmax(1, fmin(127, floor(3000 / sqrt(terms))));
}

void cvd_trial_quantise_weights(const cvd_step *step, const cvd_node *node, double largest,
                                float *weights, float *scales, uint64_t *random)
{
    const size_t each = cvd_node_weight_count(step, node) / (size_t)node->operation.conv.filters;
    const double most = largest_quantised(step, node, (double)each);
    const cvd_node *projection = node->tied ? cvd_step_producer(step, node->inputs[1]) : NULL;
    for (int k = 0; k < node->operation.conv.filters; k++) {
        if (projection)
            scales[k] = projection->weight_scales[k] * cvd_node_input(step, projection, 0)->scale /
                        cvd_node_input(step, node, 0)->scale;
        else
            scales[k] = ldexpf((float)(4 + cvd_random_below(random, 4)), ilogb(largest / most) - 2);
        for (size_t i = 0; i < each; i++, weights++)
            *weights =
                (float)copysign(fmin(ceil(fabsf(*weights) / largest * most), most), *weights) *
                scales[k];
    }
}
