#include "backend/epilogue.h"

#include "graph/activation.h"

#include <assert.h>
#include <math.h>
#include <string.h>

/* The next node, if it keeps the shape and nothing else needs the unquantised result so far. */
static const cvd_node *sole_reader(const cvd_step *step, const cvd_epilogue *epilogue)
{
    const cvd_value *result = &step->values[epilogue->output];
    if (epilogue->next_node == step->node_count || result->role != CVD_VALUE_INNER ||
        cvd_dtype_is_quantised(result->view.type) || cvd_step_reads(step, epilogue->output) != 1)
        return NULL;
    const cvd_node *node = &step->nodes[epilogue->next_node];
    const int64_t *dims = cvd_node_output(step, node)->dims;
    return memcmp(result->view.dims, dims, sizeof result->view.dims) == 0 ? node : NULL;
}

/* Only the requantisation comes after the clamp. */
static bool is_clamped(const cvd_epilogue *epilogue)
{
    return isfinite(epilogue->least) || isfinite(epilogue->most);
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

static void take_activation(const cvd_step *step, cvd_epilogue *epilogue, cvd_epilogue_rules rules)
{
    const cvd_node *node = sole_reader(step, epilogue);
    if (!node || is_clamped(epilogue) || !cvd_operation_is_activation(&node->operation) ||
        node->inputs[0] != epilogue->output)
        return;
    const cvd_function function = node->operation.map.function;
    const bool after_residual = epilogue->residual != CVD_NO_VALUE;
    const bool in_order = rules.activation_last ? node->operation.activation == CVD_ACTIVATION_NONE
                                                : function.kind == CVD_FN_CLIP || !after_residual;
    if (!in_order || !rules.has_activation(function, step->precision))
        return;
    if (function.kind == CVD_FN_CLIP) {
        epilogue->least = function.alpha;
        epilogue->most = function.beta;
    } else {
        epilogue->activation = function;
        epilogue->residual_first = after_residual;
    }
    cvd_epilogue_take(epilogue, node);
}

static void take_addition(const cvd_step *step, cvd_epilogue *epilogue)
{
    const cvd_node *node = sole_reader(step, epilogue);
    if (!node || is_clamped(epilogue) || node->operation.op != CVD_OP_ADD ||
        epilogue->residual != CVD_NO_VALUE ||
        (node->inputs[0] != epilogue->output && node->inputs[1] != epilogue->output))
        return;
    epilogue->residual = node->inputs[node->inputs[0] == epilogue->output];
    cvd_epilogue_take(epilogue, node);
}

static void take_quantisation(const cvd_step *step, cvd_epilogue *epilogue)
{
    const cvd_node *node = sole_reader(step, epilogue);
    if (node && node->operation.op == CVD_OP_IDENTITY && node->inputs[0] == epilogue->output &&
        cvd_dtype_is_quantised(cvd_node_output(step, node)->type))
        cvd_epilogue_take(epilogue, node);
}

cvd_epilogue cvd_epilogue_match(const cvd_step *step, int index, cvd_epilogue_rules rules)
{
    const cvd_node *node = &step->nodes[index];
    cvd_epilogue epilogue = {.bias = node->bias,
                             .least = -INFINITY,
                             .most = INFINITY,
                             .residual = node->input_count > 1 ? node->inputs[1] : CVD_NO_VALUE,
                             .next_node = index};
    cvd_epilogue_take(&epilogue, node);
    if (rules.has_activation)
        take_activation(step, &epilogue, rules);
    if (rules.adds)
        take_addition(step, &epilogue);
    if (rules.quantises)
        take_quantisation(step, &epilogue);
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

cvd_requantisation cvd_epilogue_requantisation(const cvd_step *step, const cvd_epilogue *epilogue,
                                               cvd_dtype input)
{
    assert(!epilogue->residual_first);
    const cvd_view *y = &step->values[epilogue->output].view;
    const cvd_view *residual =
        epilogue->residual == CVD_NO_VALUE ? y : &step->values[epilogue->residual].view;
    const bool activates = cvd_epilogue_activates(epilogue);
    cvd_requantisation out = {.output = y->type,
                              .residual = residual->type,
                              .before_activation = activates ? 1 : 1 / y->scale,
                              .after_activation = activates ? 1 / y->scale : 1,
                              .residual_gain = residual->scale / y->scale,
                              .least = epilogue->least / y->scale,
                              .most = epilogue->most / y->scale,
                              .e4m3_relu = y->type == CVD_F8 && epilogue->least == 0};
    cvd_quant_range range = {-INFINITY, INFINITY};
    if (cvd_dtype_is_quantised(y->type))
        range = cvd_function_range(cvd_fake_quantiser((cvd_quantisation){y->type, 1}).kind);
    out.clamps = (out.least > range.least && !out.e4m3_relu) || out.most < range.most;
    const bool relu = input == CVD_U8 ? epilogue->least <= 0 : input == CVD_F8 && out.e4m3_relu;
    out.relu_only =
        relu && y->type == input && residual->type == input && !activates && isinf(epilogue->most);
    return out;
}
