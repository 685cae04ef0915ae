#include "common/epilogue.h"

#include "graph/activation.h"

#include <string.h>

/* Fitted to the exact GELU, from which it strays by 2.6e-5 at most: too much for fp32 alone. */
static const cvd_curve fitted_gelu = {CVD_CURVE_GELU, 0.797507884F, 0.037005646F, -0.000351516788F};
static const cvd_curve tanh_gelu = {CVD_CURVE_GELU, 0.797884561F, 0.0356774081F, 0};

/* Its kind is CVD_CURVE_NONE if no curve is that function. */
static cvd_curve curve_of(cvd_function function, cvd_precision precision)
{
    const cvd_curve none = {CVD_CURVE_NONE, 0, 0, 0};
    switch (function.kind) {
    case CVD_FN_SILU:
        return (cvd_curve){CVD_CURVE_SWISH, function.alpha / 2, 0, 0};
    case CVD_FN_GELU:
        return precision == CVD_FP32 ? none : fitted_gelu;
    case CVD_FN_GELU_TANH:
        return tanh_gelu;
    case CVD_FN_HARD_SWISH:
        return (cvd_curve){CVD_CURVE_HARD, function.alpha, function.beta, 0};
    case CVD_FN_LEAKY_RELU: /* a slope so steep that it is a step */
        if (function.alpha < 0 || function.alpha > 1)
            return none;
        return (cvd_curve){CVD_CURVE_HARD, 0x1p126F, 0, function.alpha};
    default:
        return none;
    }
}

static bool same_dims(const cvd_step *step, int a, int b)
{
    const int64_t *dims = step->values[a].view.dims;
    return memcmp(dims, step->values[b].view.dims, CVD_VIEW_RANK * sizeof *dims) == 0;
}

/* The next node, if only it could need the result so far, which is not yet coded. */
static const cvd_node *sole_reader(const cvd_step *step, const cvd_epilogue *epilogue)
{
    const cvd_value *result = &step->values[epilogue->output];
    if (epilogue->next_node == step->node_count || result->role != CVD_VALUE_INNER ||
        cvd_dtype_is_quantised(result->view.type) || cvd_step_reads(step, epilogue->output) != 1)
        return NULL;
    const cvd_node *node = &step->nodes[epilogue->next_node];
    return same_dims(step, epilogue->output, node->output) ? node : NULL;
}

/* Likewise, if that is not yet clamped either. */
static const cvd_node *follower(const cvd_step *step, const cvd_epilogue *epilogue)
{
    return isfinite(epilogue->least) || isfinite(epilogue->most) ? NULL
                                                                 : sole_reader(step, epilogue);
}

void cvd_epilogue_take(cvd_epilogue *epilogue, const cvd_node *node)
{
    if (node->operation.activation == CVD_ACTIVATION_RELU) {
        epilogue->least = fmaxf(epilogue->least, 0);
        epilogue->most = fmaxf(epilogue->most, 0);
    }
    epilogue->output = node->output;
    epilogue->next_node++;
}

static void take_activation(const cvd_step *step, cvd_epilogue *epilogue)
{
    const cvd_node *node = follower(step, epilogue);
    if (!node || !cvd_operation_is_activation(&node->operation) ||
        node->inputs[0] != epilogue->output)
        return;
    const cvd_function function = node->operation.function;
    const cvd_curve curve = curve_of(function, step->precision);
    if (function.kind == CVD_FN_CLIP && function.alpha <= function.beta) {
        epilogue->least = function.alpha;
        epilogue->most = function.beta;
        cvd_epilogue_take(epilogue, node);
    } else if (curve.kind != CVD_CURVE_NONE && epilogue->residual == CVD_NO_VALUE) {
        epilogue->curve = curve;
        cvd_epilogue_take(epilogue, node);
    }
}

static void take_addition(const cvd_step *step, cvd_epilogue *epilogue)
{
    const cvd_node *node = follower(step, epilogue);
    if (!node || node->operation.op != CVD_OP_ADD || epilogue->residual != CVD_NO_VALUE ||
        (node->inputs[0] != epilogue->output && node->inputs[1] != epilogue->output))
        return;
    epilogue->residual = node->inputs[node->inputs[0] == epilogue->output];
    cvd_epilogue_take(epilogue, node);
}

static void take_encoding(const cvd_step *step, cvd_epilogue *epilogue)
{
    const cvd_node *node = sole_reader(step, epilogue);
    if (node && node->operation.op == CVD_OP_IDENTITY && node->inputs[0] == epilogue->output &&
        cvd_dtype_is_quantised(cvd_node_output(step, node)->type))
        cvd_epilogue_take(epilogue, node);
}

cvd_epilogue cvd_epilogue_at(const cvd_step *step, int index)
{
    const cvd_node *conv = &step->nodes[index];
    cvd_epilogue epilogue = {.least = -INFINITY,
                             .most = INFINITY,
                             .residual = conv->input_count > 1 ? conv->inputs[1] : CVD_NO_VALUE,
                             .next_node = index};
    cvd_epilogue_take(&epilogue, conv);
    take_activation(step, &epilogue);
    take_addition(step, &epilogue);
    take_encoding(step, &epilogue);
    return epilogue;
}

cvd_conv cvd_epilogue_conv(const cvd_step *step, int index, const cvd_epilogue *epilogue)
{
    cvd_conv conv = cvd_node_conv(step, &step->nodes[index]);
    conv.y_pitch = (int)step->values[epilogue->output].view.strides[CVD_W];
    if (epilogue->residual != CVD_NO_VALUE)
        conv.residual_pitch = (int)step->values[epilogue->residual].view.strides[CVD_W];
    return conv;
}

bool cvd_step_is_conv_and_epilogue(const cvd_step *step)
{
    return step->nodes[0].operation.op == CVD_OP_CONV &&
           cvd_epilogue_at(step, 0).next_node == step->node_count;
}
