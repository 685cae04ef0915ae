/* The fused operators that ONNX Runtime's optimiser saves. They are taken apart, since convd's own
 * passes and tuner choose what to fuse. */
#include "formats/onnx/composed/composed.h"

#define ACTIVATION                                                                                 \
    "activation=Identity|Relu|LeakyRelu|Clip|Sigmoid|Tanh|HardSigmoid|HardSwish|Elu|Selu|"         \
    "Softplus|Softsign|ThresholdedRelu|ScaledTanh|ParametricSoftplus "

enum { MOST_PARAMETERS = 3 };

/* A convolution lists its activation's parameters, and a product names each. */
static cvd_array *activate(const cvd_onnx_node *node, cvd_array *x)
{
    static const char *const fused_names[] = {"activation_alpha", "activation_beta",
                                              "activation_gamma"};
    if (cvd_onnx_choice(node, "activation") == 0)
        return x;
    const char *activation = cvd_onnx_attribute(node, "activation")->s;
    const bool clips = cvd_onnx_find_word("Clip", activation);
    char *const names[] = {clips ? "min" : "alpha", clips ? "max" : "beta", "gamma"};
    const cvd_onnx_list listed = cvd_onnx_get_list(node, CVD_NO_INPUT, "activation_params");
    Onnx__Attribute attributes[MOST_PARAMETERS], *given[MOST_PARAMETERS];
    Onnx__Node message = {.attribute = given};
    for (int i = 0; i < MOST_PARAMETERS; i++) {
        const double value =
            cvd_onnx_number(node, listed, i, cvd_onnx_float(node, fused_names[i], 0));
        attributes[i] = (Onnx__Attribute){.name = names[i], .has_f = true, .f = (float)value};
        if (i < listed.count || cvd_onnx_attribute(node, fused_names[i]))
            given[message.n_attribute++] = &attributes[i];
    }
    cvd_onnx_node inner = *node;
    inner.message = &message;
    return CVD_LOWER_AS(&inner, activation, x);
}

static cvd_array *lower_conv(const cvd_onnx_node *node)
{
    cvd_array *y =
        CVD_LOWER_AS(node, "Conv", node->inputs[0], node->inputs[1], cvd_onnx_input(node, 2));
    return activate(node, cvd_plus_input(node, y, 3));
}

static cvd_array *lower_gemm(const cvd_onnx_node *node)
{
    return activate(node, cvd_onnx_lower_as(node, "Gemm", node->inputs, node->input_count));
}

static cvd_array *matrix(const cvd_onnx_node *node, int input)
{
    cvd_array *x = node->inputs[input];
    const int rank = x->shape.rank;
    if (rank > 2 && cvd_onnx_int(node, input ? "transBatchB" : "transBatchA", 0))
        x = cvd_build_move_axis(node->b, x, 0, rank - 2);
    if (rank > 1 && cvd_onnx_int(node, input ? "transB" : "transA", 0))
        x = cvd_build_move_axis(node->b, x, rank - 1, rank - 2);
    return x;
}

static cvd_array *lower_matmul(const cvd_onnx_node *node)
{
    cvd_array *x = matrix(node, 0), *y = cvd_build_matmul(node->b, x, matrix(node, 1));
    const float alpha = cvd_onnx_float(node, "alpha", 1);
    return alpha == 1 ? y : cvd_with_number(node->b, CVD_FN_MUL, y, alpha);
}

static cvd_array *lower_gelu(const cvd_onnx_node *node)
{
    return cvd_apply_to(node->b, (cvd_function_kind)node->variant,
                        cvd_plus_input(node, node->inputs[0], 1));
}

static cvd_array *lower_quick_gelu(const cvd_onnx_node *node)
{
    const cvd_function silu = {CVD_FN_SILU, cvd_onnx_float(node, "alpha", 1.702F), 0};
    return cvd_build_unary(node->b, silu, node->inputs[0]);
}

enum { CENTRED, SIMPLIFIED };

/* The fourth output is the sum that it normalises. */
static cvd_array *lower_skip_norm(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    const bool centred = node->variant == CENTRED;
    cvd_array *sum = cvd_plus_input(node, node->inputs[0], centred ? 4 : 3);
    if (!(sum = cvd_plus_input(node, sum, 1)))
        return NULL;
    if (cvd_onnx_has_output(node, 3))
        node->outputs[3] = sum;
    const unsigned last = 1U << cvd_onnx_axis(node, -1, sum->shape.rank);
    const float epsilon = cvd_onnx_float(node, "epsilon", 1e-12F);
    cvd_array *y = centred ? cvd_build_normalise(b, sum, last, epsilon)
                           : cvd_onnx_rms_normalise(b, sum, last, epsilon);
    return cvd_build_affine(b, y, node->inputs[2], centred ? cvd_onnx_input(node, 3) : NULL);
}

const cvd_onnx_operator cvd_onnx_fused[] = {
    {"com.microsoft.FusedConv", lower_conv, 2,
     CVD_WINDOW_ATTRIBUTES ACTIVATION "activation_params group", 0, CVD_INPUT(1) | CVD_INPUT(2)},
    {"com.microsoft.FusedGemm", lower_gemm, 2,
     ACTIVATION "activation_alpha activation_beta activation_gamma alpha beta transA transB"},
    {"com.microsoft.FusedMatMul", lower_matmul, 2, "alpha transA transB transBatchA transBatchB"},
    {"com.microsoft.Gelu", lower_gelu, 1, "", CVD_FN_GELU},
    {"com.microsoft.BiasGelu", lower_gelu, 2, "", CVD_FN_GELU},
    {"com.microsoft.FastGelu", lower_gelu, 1, "", CVD_FN_GELU_TANH},
    {"com.microsoft.QuickGelu", lower_quick_gelu, 1, "alpha"},
    {"com.microsoft.SkipLayerNormalization", lower_skip_norm, 3, "epsilon", CENTRED, 0,
     CVD_EXTRA_OUTPUTS},
    {"com.microsoft.SkipSimplifiedLayerNormalization", lower_skip_norm, 3, "epsilon", SIMPLIFIED, 0,
     CVD_EXTRA_OUTPUTS},
    {0},
};
