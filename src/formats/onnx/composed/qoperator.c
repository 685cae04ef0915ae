/* The QOperator format, in which an operator carries its operands' scales and zero points. Each
 * node becomes what the QDQ format would have, so both reach the same 8-bit kernels. */
#include "formats/onnx/composed/composed.h"

#include <string.h>

static bool is_8_bits(const cvd_array *x)
{
    return x->type == CVD_TYPE_INT8 || x->type == CVD_TYPE_UINT8;
}

/* The scale at this input, and the zero point that follows it. */
static cvd_scaling scaling_at(const cvd_onnx_node *node, int input, int axis)
{
    const cvd_scaling scaling = {cvd_onnx_input(node, input), cvd_onnx_input(node, input + 1),
                                 axis};
    if (!scaling.scale)
        (void)cvd_build_fail(node->b, "its input %d is missing", input);
    else if (!cvd_array_is_constant(scaling.scale) ||
             (scaling.zero && !cvd_array_is_constant(scaling.zero)))
        (void)cvd_build_fail(node->b, "its scales and zero points must be constants");
    return scaling;
}

static cvd_function_kind quantiser_for(const cvd_array *like)
{
    return like->type == CVD_TYPE_INT8 ? CVD_FN_QUANTISE_INT8 : CVD_FN_QUANTISE_UINT8;
}

/* The numbers that an input stands for. `axis` is where its scales lie if there are several. */
static cvd_array *operand(const cvd_onnx_node *node, int input, int axis)
{
    cvd_builder *b = node->b;
    cvd_array *x = cvd_onnx_input(node, input);
    if (!x || !is_8_bits(x))
        return cvd_build_fail(b, "its input %d must be INT8 or UINT8", input);
    const cvd_scaling scaling =
        scaling_at(node, input + 1, (int)cvd_max(axis < 0 ? axis + x->shape.rank : axis, 0));
    cvd_array *y = b->failed ? NULL : cvd_build_dequantise(b, x, &scaling);
    if (!y || cvd_array_is_constant(x) || y == x->quantisation.rounded ||
        cvd_array_count(scaling.scale) != 1)
        return y;
    /* This changes no value, and shows the passes that the next layer may read 8 bits. */
    return cvd_build_dequantise(b, cvd_build_quantise(b, quantiser_for(x), y, &scaling), &scaling);
}

/* Quantises y by the scale at an input, to the type of its zero point or else of input `like`. */
static cvd_array *result(const cvd_onnx_node *node, cvd_array *y, int input, int like)
{
    const cvd_scaling scaling = scaling_at(node, input, 0);
    if (node->b->failed)
        return NULL;
    if (cvd_array_count(scaling.scale) != 1)
        return cvd_build_fail(node->b, "its result must have one scale");
    return cvd_build_quantise(
        node->b, quantiser_for(scaling.zero ? scaling.zero : node->inputs[like]), y, &scaling);
}

/* A bias counts in steps of the product of the operands' scales. */
static cvd_array *bias_at(const cvd_onnx_node *node, int input, double factor)
{
    cvd_builder *b = node->b;
    if (!cvd_onnx_input(node, input) || b->failed)
        return NULL;
    cvd_array *step = cvd_build_binary(b, CVD_FN_MUL, node->inputs[1], node->inputs[4]);
    return cvd_build_binary(b, CVD_FN_MUL, cvd_with_number(b, CVD_FN_MUL, step, factor),
                            node->inputs[input]);
}

static cvd_array *channels_first(const cvd_onnx_node *node, cvd_array *x)
{
    const bool moves = x && x->shape.rank > 2 && cvd_onnx_int(node, "channels_last", 0);
    return moves ? cvd_build_move_axis(node->b, x, x->shape.rank - 1, 1) : x;
}

static cvd_array *channels_back(const cvd_onnx_node *node, cvd_array *y)
{
    const bool moves = y && y->shape.rank > 2 && cvd_onnx_int(node, "channels_last", 0);
    return moves ? cvd_build_move_axis(node->b, y, 1, y->shape.rank - 1) : y;
}

static cvd_array *lower_conv(const cvd_onnx_node *node)
{
    cvd_array *x = channels_first(node, operand(node, 0, 1)), *weights = operand(node, 3, 0);
    cvd_array *y = CVD_LOWER_AS(node, "Conv", x, weights, bias_at(node, 8, 1));
    return result(node, channels_back(node, y), 6, 0);
}

static cvd_array *lower_matmul(const cvd_onnx_node *node)
{
    cvd_array *x = operand(node, 0, -2);
    return result(node, cvd_build_matmul(node->b, x, operand(node, 3, -1)), 6, 0);
}

/* Without a scale for it, the result stays in floating point. */
static cvd_array *lower_gemm(const cvd_onnx_node *node)
{
    cvd_array *x = operand(node, 0, 0);
    cvd_array *weights = operand(node, 3, cvd_onnx_int(node, "transB", 0) ? 0 : 1);
    cvd_array *bias = bias_at(node, 6, cvd_onnx_float(node, "alpha", 1));
    cvd_array *y = CVD_LOWER_AS(node, "Gemm", x, weights, bias);
    return cvd_onnx_input(node, 7) ? result(node, y, 7, 0) : y;
}

static cvd_array *lower_binary(const cvd_onnx_node *node)
{
    cvd_array *x = operand(node, 0, 0), *y = operand(node, 3, 0);
    return result(node, cvd_build_binary(node->b, (cvd_function_kind)node->variant, x, y), 6, 0);
}

/* The plain operator's name is what follows "QLinear". */
static cvd_array *lower_unary(const cvd_onnx_node *node)
{
    const char *plain = strstr(node->known->name, "QLinear") + strlen("QLinear");
    cvd_onnx_node inner = *node;
    inner.opset = (int)cvd_min(cvd_max(cvd_onnx_int(node, "opset", node->opset), 0), INT16_MAX);
    cvd_array *y = CVD_LOWER_AS(&inner, plain, channels_first(node, operand(node, 0, 1)));
    return result(node, channels_back(node, y), 3, 0);
}

static cvd_array *lower_concat(const cvd_onnx_node *node)
{
    const int count = node->input_count / 3;
    cvd_array **parts = cvd_onnx_reserve(node->b, count);
    for (int i = 0; parts && i < count; i++)
        parts[i] = operand(node, 2 + 3 * i, 0);
    return result(node, cvd_onnx_lower_as(node, "Concat", parts, count), 0, 2);
}

static cvd_array *lower_where(const cvd_onnx_node *node)
{
    cvd_array *x = operand(node, 1, 0), *y = operand(node, 4, 0);
    return result(node, cvd_onnx_select(node->b, node->inputs[0], x, y), 7, 1);
}

static cvd_array *lower_channels_last_pool(const cvd_onnx_node *node)
{
    const int last = (int)cvd_max(node->inputs[0]->shape.rank - 1, 0);
    if (last < 2)
        return cvd_build_fail(node->b, "its input has no spatial axis");
    cvd_array *x = cvd_build_move_axis(node->b, node->inputs[0], last, 1);
    return cvd_build_move_axis(node->b, CVD_LOWER_AS(node, "MaxPool", x), 1, last);
}

static cvd_array *lower_plain(const cvd_onnx_node *node)
{
    return cvd_onnx_lower_as(node, strrchr(node->known->name, '.') + 1, node->inputs,
                             node->input_count);
}

cvd_array *cvd_onnx_lower_dense(const cvd_onnx_node *node)
{
    static const char *const only_pick =
        "MaxPool GlobalMaxPool Reshape Flatten Squeeze Unsqueeze Transpose Slice Split "
        "DepthToSpace SpaceToDepth com.microsoft.NhwcMaxPool";
    const cvd_array *x = cvd_onnx_input(node, 0);
    if (!x || !x->quantisation.rounded || !is_8_bits(x) ||
        !cvd_onnx_find_word(only_pick, node->known->name))
        return node->known->lower(node);
    cvd_builder *b = node->b;
    const cvd_function quantiser = x->quantisation.function;
    node->inputs[0] = x->quantisation.rounded;
    node->outputs[0] = node->known->lower(node);
    const cvd_scaling scaling = {cvd_build_scalar(b, quantiser.alpha),
                                 cvd_build_scalar(b, quantiser.beta), 0};
    for (int i = 0; i < node->output_count && !b->failed; i++)
        if (node->outputs[i] && !cvd_type_is_integer(node->outputs[i]->type))
            node->outputs[i] = cvd_build_quantise(b, quantiser.kind, node->outputs[i], &scaling);
    return node->outputs[0];
}

#define MS "com.microsoft."
#define POOL CVD_WINDOW_ATTRIBUTES "ceil_mode "

const cvd_onnx_operator cvd_onnx_qoperators[] = {
    {"QLinearConv", lower_conv, 8, CVD_WINDOW_ATTRIBUTES "group", 0, CVD_INPUTS_FROM(1)},
    {MS "QLinearConv", lower_conv, 8, CVD_WINDOW_ATTRIBUTES "group channels_last", 0,
     CVD_INPUTS_FROM(1)},
    {"QLinearMatMul", lower_matmul, 8, ""},
    {MS "QGemm", lower_gemm, 2, "alpha transA transB"},
    {MS "QLinearAdd", lower_binary, 2, "", CVD_FN_ADD},
    {MS "QLinearMul", lower_binary, 2, "", CVD_FN_MUL},
    {MS "QLinearConcat", lower_concat, 4, "axis"},
    {MS "QLinearWhere", lower_where, 3, ""},
    {MS "QLinearAveragePool", lower_unary, 2, POOL "count_include_pad channels_last"},
    {MS "QLinearGlobalAveragePool", lower_unary, 2, "channels_last"},
    {MS "QLinearSigmoid", lower_unary, 2, ""},
    {MS "QLinearLeakyRelu", lower_unary, 2, "alpha"},
    {MS "QLinearSoftmax", lower_unary, 2, "axis opset"},
    {MS "NhwcMaxPool", lower_channels_last_pool, 1, POOL},
    {MS "QuantizeLinear", lower_plain, 2, "axis", 0, CVD_INPUTS_FROM(1)},
    {MS "DequantizeLinear", lower_plain, 2, "axis", 0, CVD_INPUTS_FROM(1)},
    {0},
};
