/* Activations, and the other operators that work element by element. */
#include "formats/onnx/node.h"

#include <math.h>

static cvd_array *apply(const cvd_onnx_node *node, cvd_function_kind kind, cvd_array *x)
{
    return cvd_build_unary(node->b, (cvd_function){.kind = kind}, x);
}

static cvd_array *with_number(const cvd_onnx_node *node, cvd_function_kind kind, cvd_array *x,
                              double y)
{
    return cvd_build_binary(node->b, kind, x, cvd_build_scalar(node->b, y));
}

static cvd_array *negation(const cvd_onnx_node *node, cvd_array *truth)
{
    return with_number(node, CVD_FN_EQUAL, truth, 0);
}

static cvd_array *lower_unary(const cvd_onnx_node *node)
{
    return apply(node, (cvd_function_kind)node->variant, node->inputs[0]);
}

typedef enum { RELU, LEAKY_RELU, ELU, SELU, HARD_SIGMOID, HARD_SWISH, SWISH } activation;

static cvd_array *lower_activation(const cvd_onnx_node *node)
{
    static const cvd_function defaults[] = {
        [RELU] = {CVD_FN_CLIP, 0, INFINITY},
        [LEAKY_RELU] = {CVD_FN_LEAKY_RELU, 0.01F, 0},
        [ELU] = {CVD_FN_ELU, 1, 1},
        [SELU] = {CVD_FN_ELU, 1.67326319F, 1.05070102F},
        [HARD_SIGMOID] = {CVD_FN_HARD_SIGMOID, 0.2F, 0.5F},
        [HARD_SWISH] = {CVD_FN_HARD_SWISH, 1.0F / 6, 0.5F},
        [SWISH] = {CVD_FN_SILU, 1, 0},
    };
    cvd_function function = defaults[node->variant];
    function.alpha = cvd_onnx_float(node, "alpha", function.alpha);
    function.beta = cvd_onnx_float(node, node->variant == SELU ? "gamma" : "beta", function.beta);
    if (node->variant == SELU)
        function.alpha *= function.beta;
    return cvd_build_unary(node->b, function, node->inputs[0]);
}

static cvd_array *lower_gelu(const cvd_onnx_node *node)
{
    const bool approximate = cvd_onnx_choice(node, "approximate");
    return apply(node, approximate ? CVD_FN_GELU_TANH : CVD_FN_GELU, node->inputs[0]);
}

static cvd_array *lower_clip(const cvd_onnx_node *node)
{
    cvd_array *x = node->inputs[0], *least = cvd_onnx_input(node, 1),
              *most = cvd_onnx_input(node, 2);
    if ((least && !cvd_array_is_constant(least)) || (most && !cvd_array_is_constant(most)) ||
        ((least || most) && cvd_type_is_integer(x->type))) {
        x = least ? cvd_build_binary(node->b, CVD_FN_MAX, x, least) : x;
        return most ? cvd_build_binary(node->b, CVD_FN_MIN, x, most) : x;
    }
    const cvd_function clip = {
        CVD_FN_CLIP, (float)cvd_onnx_number(node, cvd_onnx_get_list(node, 1, "min"), 0, -INFINITY),
        (float)cvd_onnx_number(node, cvd_onnx_get_list(node, 2, "max"), 0, INFINITY)};
    return cvd_build_unary(node->b, clip, x);
}

static cvd_array *lower_reciprocal(const cvd_onnx_node *node)
{
    cvd_array *one = cvd_build_retype(node->b, cvd_build_scalar(node->b, 1), node->inputs[0]->type);
    return cvd_build_binary(node->b, CVD_FN_DIV, one, node->inputs[0]);
}

/* Before opset 7 the second operand's axes start at `axis`, rather than ending with the first's. */
static cvd_array *align_at(const cvd_onnx_node *node, int64_t axis)
{
    const int rank = node->inputs[0]->shape.rank, first = cvd_onnx_axis(node, axis, rank);
    cvd_array *y = node->inputs[1];
    while (y && first + y->shape.rank < rank)
        y = cvd_build_unsqueeze(node->b, y, y->shape.rank);
    return y;
}

static cvd_array *lower_binary(const cvd_onnx_node *node)
{
    cvd_array *y = node->inputs[1];
    if (cvd_onnx_int(node, "broadcast", 0) && cvd_onnx_attribute(node, "axis"))
        y = align_at(node, cvd_onnx_int(node, "axis", 0));
    return cvd_build_binary(node->b, (cvd_function_kind)node->variant, node->inputs[0], y);
}

static cvd_array *lower_prelu(const cvd_onnx_node *node)
{
    const bool per_channel =
        node->opset < 7 && node->inputs[1]->shape.rank == 1 && node->inputs[0]->shape.rank > 1;
    return cvd_build_binary(node->b, CVD_FN_PRELU, node->inputs[0],
                            per_channel ? align_at(node, 1) : node->inputs[1]);
}

static cvd_array *lower_variadic(const cvd_onnx_node *node)
{
    cvd_array *result = node->inputs[0];
    for (int i = 1; i < node->input_count; i++)
        result =
            cvd_build_binary(node->b, (cvd_function_kind)node->variant, result, node->inputs[i]);
    return result;
}

static cvd_array *lower_mean(const cvd_onnx_node *node)
{
    return with_number(node, CVD_FN_DIV, lower_variadic(node), node->input_count);
}

static cvd_array *lower_mod(const cvd_onnx_node *node)
{
    const cvd_function_kind kind = cvd_onnx_int(node, "fmod", 0) ? CVD_FN_FMOD : CVD_FN_MOD;
    return cvd_build_binary(node->b, kind, node->inputs[0], node->inputs[1]);
}

enum { SWAPPED = 1, OR_EQUAL = 2 };

static cvd_array *lower_comparison(const cvd_onnx_node *node)
{
    const int first = node->variant & SWAPPED;
    cvd_array *x = node->inputs[first], *y = node->inputs[!first];
    cvd_array *less = cvd_build_binary(node->b, CVD_FN_LESS, x, y);
    if (!(node->variant & OR_EQUAL))
        return less;
    return cvd_build_binary(node->b, CVD_FN_MAX, less,
                            cvd_build_binary(node->b, CVD_FN_EQUAL, x, y));
}

static cvd_array *lower_not(const cvd_onnx_node *node)
{
    return negation(node, node->inputs[0]);
}

cvd_array *cvd_onnx_select(cvd_builder *b, cvd_array *condition, cvd_array *x, cvd_array *y)
{
    cvd_array *opposite = cvd_build_binary(b, CVD_FN_EQUAL, condition, cvd_build_scalar(b, 0));
    cvd_array *chosen = cvd_build_binary(b, CVD_FN_MASK, x, condition);
    return cvd_build_binary(b, CVD_FN_ADD, chosen, cvd_build_binary(b, CVD_FN_MASK, y, opposite));
}

static cvd_array *lower_where(const cvd_onnx_node *node)
{
    return cvd_onnx_select(node->b, node->inputs[0], node->inputs[1], node->inputs[2]);
}

/* A cast to a short float rounds, though arithmetic on the result is in the network's precision. */
static cvd_array *lower_cast(const cvd_onnx_node *node)
{
    const int64_t to = cvd_onnx_int(node, "to", 0);
    cvd_array *x = cvd_build_cast(node->b, node->inputs[0], cvd_onnx_type_of(to).type);
    const bool is_small = cvd_type_is_integer(node->inputs[0]->type) &&
                          cvd_type_storage(node->inputs[0]->type) == CVD_STORED_FLOAT;
    if (!is_small && (to == CVD_ONNX_FLOAT16 || to == CVD_ONNX_BFLOAT16))
        x = apply(node, to == CVD_ONNX_FLOAT16 ? CVD_FN_ROUND_FP16 : CVD_FN_ROUND_BF16, x);
    if (x && cvd_array_is_constant(x)) /* a zero point's type says what to quantise to */
        x = cvd_build_with_file_type(node->b, x, (int)to);
    return x;
}

static cvd_array *lower_cast_like(const cvd_onnx_node *node)
{
    return cvd_build_cast(node->b, node->inputs[0], node->inputs[1]->type);
}

static cvd_array *lower_identity(const cvd_onnx_node *node)
{
    return node->inputs[0];
}

/* Nothing is dropped outside training, so the mask is all true. */
static cvd_array *lower_dropout(const cvd_onnx_node *node)
{
    cvd_array *x = node->inputs[0];
    if (cvd_onnx_output_is_read(node, 1)) {
        cvd_array *one = cvd_build_retype(node->b, cvd_build_scalar(node->b, 1),
                                          node->opset < 10 ? x->type : CVD_TYPE_BOOL);
        node->outputs[1] = cvd_build_broadcast(node->b, one, x);
    }
    return x;
}

#define OLD_BROADCAST "axis broadcast"

const cvd_onnx_operator cvd_onnx_arithmetic[] = {
    {"Relu", lower_activation, 1, "", RELU},
    {"LeakyRelu", lower_activation, 1, "alpha", LEAKY_RELU},
    {"Elu", lower_activation, 1, "alpha", ELU},
    {"Selu", lower_activation, 1, "alpha gamma", SELU},
    {"HardSigmoid", lower_activation, 1, "alpha beta", HARD_SIGMOID},
    {"HardSwish", lower_activation, 1, "", HARD_SWISH},
    {"Swish", lower_activation, 1, "alpha", SWISH},
    {"Gelu", lower_gelu, 1, "approximate=none|tanh", 0},
    {"Clip", lower_clip, 1, "min max", 0},
    {"PRelu", lower_prelu, 2, "", 0},
    {"Sigmoid", lower_unary, 1, "", CVD_FN_SIGMOID},
    {"Tanh", lower_unary, 1, "", CVD_FN_TANH},
    {"Softplus", lower_unary, 1, "", CVD_FN_SOFTPLUS},
    {"Mish", lower_unary, 1, "", CVD_FN_MISH},
    {"Erf", lower_unary, 1, "", CVD_FN_ERF},
    {"Exp", lower_unary, 1, "", CVD_FN_EXP},
    {"Log", lower_unary, 1, "", CVD_FN_LOG},
    {"Sqrt", lower_unary, 1, "", CVD_FN_SQRT},
    {"Neg", lower_unary, 1, "", CVD_FN_NEG},
    {"Abs", lower_unary, 1, "", CVD_FN_ABS},
    {"Floor", lower_unary, 1, "", CVD_FN_FLOOR},
    {"Ceil", lower_unary, 1, "", CVD_FN_CEIL},
    {"Round", lower_unary, 1, "", CVD_FN_ROUND},
    {"Sin", lower_unary, 1, "", CVD_FN_SIN},
    {"Cos", lower_unary, 1, "", CVD_FN_COS},
    {"Atan", lower_unary, 1, "", CVD_FN_ATAN},
    {"Softsign", lower_unary, 1, "", CVD_FN_SOFTSIGN},
    {"Tan", lower_unary, 1, "", CVD_FN_TAN},
    {"Asin", lower_unary, 1, "", CVD_FN_ASIN},
    {"Acos", lower_unary, 1, "", CVD_FN_ACOS},
    {"Sinh", lower_unary, 1, "", CVD_FN_SINH},
    {"Cosh", lower_unary, 1, "", CVD_FN_COSH},
    {"Asinh", lower_unary, 1, "", CVD_FN_ASINH},
    {"Acosh", lower_unary, 1, "", CVD_FN_ACOSH},
    {"Atanh", lower_unary, 1, "", CVD_FN_ATANH},
    {"Sign", lower_unary, 1, "", CVD_FN_SIGN},
    {"Reciprocal", lower_reciprocal, 1, "", 0},
    {"Add", lower_binary, 2, OLD_BROADCAST, CVD_FN_ADD},
    {"Sub", lower_binary, 2, OLD_BROADCAST, CVD_FN_SUB},
    {"Mul", lower_binary, 2, OLD_BROADCAST, CVD_FN_MUL},
    {"Div", lower_binary, 2, OLD_BROADCAST, CVD_FN_DIV},
    {"Pow", lower_binary, 2, OLD_BROADCAST, CVD_FN_POW},
    {"Mod", lower_mod, 2, "fmod", 0},
    {"Sum", lower_variadic, CVD_ALL_INPUTS, "", CVD_FN_ADD},
    {"Mean", lower_mean, CVD_ALL_INPUTS, "", CVD_FN_ADD},
    {"Min", lower_variadic, CVD_ALL_INPUTS, "", CVD_FN_MIN},
    {"Max", lower_variadic, CVD_ALL_INPUTS, "", CVD_FN_MAX},
    {"Equal", lower_binary, 2, OLD_BROADCAST, CVD_FN_EQUAL},
    {"Less", lower_comparison, 2, "", 0},
    {"Greater", lower_comparison, 2, "", SWAPPED},
    {"LessOrEqual", lower_comparison, 2, "", OR_EQUAL},
    {"GreaterOrEqual", lower_comparison, 2, "", SWAPPED | OR_EQUAL},
    {"And", lower_binary, 2, OLD_BROADCAST, CVD_FN_MIN},
    {"Or", lower_binary, 2, OLD_BROADCAST, CVD_FN_MAX},
    {"Not", lower_not, 1, "", 0},
    {"Where", lower_where, 3, "", 0},
    {"Cast", lower_cast, 1, "to saturate round_mode", 0},
    {"CastLike", lower_cast_like, 2, "saturate round_mode", 0},
    {"Identity", lower_identity, 1, "", 0, 0, CVD_PASSES_SEQUENCES},
    {"Dropout", lower_dropout, 1, "ratio is_test seed", 0, CVD_INPUT(2), CVD_EXTRA_OUTPUTS},
    {0},
};
