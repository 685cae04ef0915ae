#include "backend/quantised_cases.h"

#include "base/arith.h"
#include "graph/activation.h"

static const struct {
    cvd_precision precision;
    cvd_dtype operand, residual, result;
} variants[QUANT_VARIANTS] = {
    [VARIANT_UNSIGNED] = {CVD_INT8, CVD_U8, CVD_U8, CVD_U8},
    [VARIANT_SIGNED] = {CVD_INT8, CVD_I8, CVD_I8, CVD_I8},
    {CVD_INT8, CVD_U8, CVD_F16, CVD_I8},
    {CVD_INT8, CVD_I8, CVD_U8, CVD_F16},
    [VARIANT_E4M3] = {CVD_FP8, CVD_F8, CVD_F8, CVD_F8},
    {CVD_FP8, CVD_F8, CVD_F16, CVD_F8},
    [VARIANT_E4M3_TO_FP16] = {CVD_FP8, CVD_F8, CVD_F8, CVD_F16},
    [VARIANT_FROM_FP16] = {CVD_INT8, CVD_F16, CVD_F16, CVD_U8},
    {CVD_FP8, CVD_F16, CVD_F16, CVD_F8},
};

static bool can_be_quantised(const cvd_operation *operation)
{
    const cvd_op op = operation->op;
    return (op == CVD_OP_CONV && operation->conv.groups == 1) || op == CVD_OP_ADD ||
           op == CVD_OP_IDENTITY || op == CVD_OP_MAX_POOL || cvd_operation_is_activation(operation);
}

/* A pitch that was a multiple of 16 bytes stays one. */
static void retype(cvd_view *view, cvd_dtype type)
{
    const int64_t *dims = view->dims, pitch = view->strides[CVD_W];
    const bool pads = pitch % 8 == 0 && cvd_dtype_is_quantised(type);
    *view = cvd_view_make(type, dims[CVD_N], dims[CVD_C], dims[CVD_H], dims[CVD_W],
                          pads ? cvd_round_up(pitch, 16) : pitch);
}

static bool append_identity(cvd_step *step)
{
    const int result = step->nodes[step->node_count - 1].output;
    if (step->nodes[0].operation.op != CVD_OP_CONV || step->node_count == CVD_MAX_NODES)
        return false;
    step->values[step->value_count] = step->values[result];
    step->values[result].role = CVD_VALUE_INNER;
    step->nodes[step->node_count++] = (cvd_node){.operation.op = CVD_OP_IDENTITY,
                                                 .input_count = 1,
                                                 .inputs = {result},
                                                 .output = step->value_count++};
    return true;
}

bool quant_step(cvd_step *step, int variant)
{
    if (variant >= VARIANT_FROM_FP16 && !append_identity(step))
        return false;
    const cvd_node *last = &step->nodes[step->node_count - 1];
    const bool pooled = step->node_count > 1 && last->operation.op == CVD_OP_MAX_POOL;
    step->precision = variants[variant].precision;
    for (int v = 0; v < step->value_count; v++)
        if (step->values[v].role == CVD_VALUE_INPUT && !pooled) /* a stem stays in fp16 */
            retype(&step->values[v].view, variants[variant].residual);
    retype(&step->values[last->output].view, variants[variant].result);
    for (cvd_node *node = step->nodes; node <= last; node++) {
        if (!can_be_quantised(&node->operation))
            return false;
        if (node->operation.op != CVD_OP_CONV || pooled)
            continue;
        retype(&step->values[node->inputs[0]].view, variants[variant].operand);
        node->tied = variant < VARIANT_FROM_FP16 && node->input_count > 1 &&
                     cvd_step_producer(step, node->inputs[1]);
    }
    return !pooled || cvd_dtype_is_quantised(variants[variant].result);
}
