/* Tests of floats, logic, and the activations that have no function of their own. */
#include "formats/onnx/composed/composed.h"

#include <math.h>

static cvd_array *negation(cvd_builder *b, cvd_array *truth)
{
    return cvd_with_number(b, CVD_FN_EQUAL, truth, 0);
}

static cvd_array *lower_is_nan(const cvd_onnx_node *node)
{
    cvd_array *x = node->inputs[0];
    return negation(node->b, cvd_build_binary(node->b, CVD_FN_EQUAL, x, x));
}

static cvd_array *lower_is_infinite(const cvd_onnx_node *node)
{
    const bool negative = cvd_onnx_int(node, "detect_negative", 1),
               positive = cvd_onnx_int(node, "detect_positive", 1);
    cvd_array *x = cvd_build_cast(node->b, node->inputs[0], CVD_TYPE_FLOAT);
    if (negative == positive)
        x = cvd_apply_to(node->b, CVD_FN_ABS, x);
    return cvd_with_number(node->b, CVD_FN_EQUAL, x, positive ? INFINITY : -INFINITY);
}

static cvd_array *lower_xor(const cvd_onnx_node *node)
{
    return negation(node->b, CVD_LOWER_AS(node, "Equal", node->inputs[0], node->inputs[1]));
}

enum { AND, OR, XOR };

static cvd_array *lower_bitwise(const cvd_onnx_node *node)
{
    static const char *const logical[] = {[AND] = "And", [OR] = "Or", [XOR] = "Xor"};
    if (node->inputs[0]->type != CVD_TYPE_BOOL || node->inputs[1]->type != CVD_TYPE_BOOL)
        return cvd_build_fail(node->b, "it is supported only on booleans");
    return CVD_LOWER_AS(node, logical[node->variant], node->inputs[0], node->inputs[1]);
}

static cvd_array *lower_bitwise_not(const cvd_onnx_node *node)
{
    cvd_array *x = node->inputs[0];
    if (x->type == CVD_TYPE_BOOL)
        return negation(node->b, x);
    return cvd_with_number(node->b, CVD_FN_SUB, cvd_apply_to(node->b, CVD_FN_NEG, x), 1);
}

static cvd_array *lower_celu(const cvd_onnx_node *node)
{
    const float alpha = cvd_onnx_float(node, "alpha", 1);
    if (!(alpha > 0))
        return cvd_build_fail(node->b, "its alpha is %g, and must be above 0", alpha);
    cvd_array *x = node->inputs[0];
    return cvd_build_unary(node->b, (cvd_function){CVD_FN_ELU, alpha, alpha},
                           alpha == 1 ? x : cvd_with_number(node->b, CVD_FN_DIV, x, alpha));
}

/* `value` where x is above the bound, and 0 elsewhere. */
static cvd_array *where_above(cvd_builder *b, cvd_array *x, float bound, cvd_array *value)
{
    cvd_array *above = cvd_build_binary(b, CVD_FN_LESS, cvd_build_scalar(b, bound), x);
    return cvd_with_number(b, CVD_FN_ADD, cvd_build_binary(b, CVD_FN_MASK, value, above), 0);
}

static cvd_array *lower_thresholded_relu(const cvd_onnx_node *node)
{
    const cvd_function relu = {CVD_FN_THRESHOLDED_RELU, cvd_onnx_float(node, "alpha", 1), 0};
    return cvd_build_unary(node->b, relu, node->inputs[0]);
}

static cvd_array *lower_shrink(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    cvd_array *x = cvd_build_cast(b, node->inputs[0], CVD_TYPE_FLOAT);
    const float bound = cvd_onnx_float(node, "lambd", 0.5F), bias = cvd_onnx_float(node, "bias", 0);
    cvd_array *y = cvd_onnx_select(
        b, cvd_with_number(b, CVD_FN_LESS, x, -bound), cvd_with_number(b, CVD_FN_ADD, x, bias),
        where_above(b, x, bound, cvd_with_number(b, CVD_FN_SUB, x, bias)));
    return cvd_build_cast(b, y, node->inputs[0]->type);
}

static cvd_array *lower_affine(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    return cvd_build_affine(b, node->inputs[0],
                            cvd_build_scalar(b, cvd_onnx_float(node, "alpha", 1)),
                            cvd_build_scalar(b, cvd_onnx_float(node, "beta", 0)));
}

static cvd_array *lower_image_scaler(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    cvd_array *x = node->inputs[0];
    const cvd_onnx_list bias = cvd_onnx_get_list(node, CVD_NO_INPUT, "bias");
    cvd_array offsets = bias.count > 0 ? *bias.numbers : (cvd_array){0};
    return cvd_build_affine(b, x, cvd_build_scalar(b, cvd_onnx_float(node, "scale", 1)),
                            bias.count > 0 ? cvd_build_along(b, &offsets, x, 1) : NULL);
}

/* alpha * f(beta * x) */
static cvd_array *lower_scaled(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    cvd_array *x = cvd_with_number(b, CVD_FN_MUL, node->inputs[0], cvd_onnx_float(node, "beta", 1));
    return cvd_with_number(b, CVD_FN_MUL, cvd_apply_to(b, (cvd_function_kind)node->variant, x),
                           cvd_onnx_float(node, "alpha", 1));
}

const cvd_onnx_operator cvd_onnx_elementwise[] = {
    {"IsNaN", lower_is_nan, 1, ""},
    {"IsInf", lower_is_infinite, 1, "detect_negative detect_positive"},
    {"Xor", lower_xor, 2, "axis broadcast"},
    {"BitwiseAnd", lower_bitwise, 2, "", AND},
    {"BitwiseOr", lower_bitwise, 2, "", OR},
    {"BitwiseXor", lower_bitwise, 2, "", XOR},
    {"BitwiseNot", lower_bitwise_not, 1, ""},
    {"Celu", lower_celu, 1, "alpha"},
    {"ThresholdedRelu", lower_thresholded_relu, 1, "alpha"},
    {"Shrink", lower_shrink, 1, "bias lambd"},
    {"Affine", lower_affine, 1, "alpha beta"},
    {"ImageScaler", lower_image_scaler, 1, "bias scale"},
    {"ScaledTanh", lower_scaled, 1, "alpha beta", CVD_FN_TANH},
    {"ParametricSoftplus", lower_scaled, 1, "alpha beta", CVD_FN_SOFTPLUS},
    {0},
};
