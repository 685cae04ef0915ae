/* QuantizeLinear and DequantizeLinear, with one scale for a tensor or for each index of an axis. */
#include "formats/onnx/node.h"

static cvd_scaling scaling_of(const cvd_onnx_node *node)
{
    cvd_scaling scaling = {.scale = node->inputs[1], .zero = cvd_onnx_input(node, 2)};
    if (cvd_onnx_int(node, "block_size", 0) != 0)
        (void)cvd_build_fail(node->b, "blocked quantisation is not supported; quantise the model "
                                      "per tensor or per channel");
    else if (cvd_array_count(scaling.scale) != 1)
        scaling.axis =
            cvd_onnx_axis(node, cvd_onnx_int(node, "axis", 1), node->inputs[0]->shape.rank);
    return scaling;
}

static int64_t type_of_quants(const cvd_onnx_node *node)
{
    const cvd_array *zero = cvd_onnx_input(node, 2);
    const int64_t named = cvd_onnx_int(node, "output_dtype", 0);
    return named ? named : zero ? zero->file_type : CVD_ONNX_UINT8;
}

static cvd_array *lower_quantise(const cvd_onnx_node *node)
{
    const cvd_scaling scaling = scaling_of(node);
    const int64_t type = type_of_quants(node);
    if (type == 0)
        return cvd_build_fail(node->b, "its zero point is computed, so its type is not known; "
                                       "fold the model's constants");
    if (type != CVD_ONNX_INT8 && type != CVD_ONNX_UINT8 && type != CVD_ONNX_E4M3)
        return cvd_build_fail(node->b, "it quantises to %s, which is not supported%s",
                              cvd_onnx_type_of(type).name, CVD_ONNX_USE_8_BITS);
    if (type == CVD_ONNX_E4M3 && !cvd_onnx_int(node, "saturate", 1))
        return cvd_build_fail(node->b, "saturate=0 is not supported; export it with saturate=1");
    const cvd_function_kind kind = type == CVD_ONNX_INT8    ? CVD_FN_QUANTISE_INT8
                                   : type == CVD_ONNX_UINT8 ? CVD_FN_QUANTISE_UINT8
                                                            : CVD_FN_QUANTISE_FP8;
    return cvd_build_quantise(node->b, kind, node->inputs[0], &scaling);
}

static cvd_array *lower_dequantise(const cvd_onnx_node *node)
{
    const cvd_scaling scaling = scaling_of(node);
    return cvd_build_dequantise(node->b, node->inputs[0], &scaling);
}

const cvd_onnx_operator cvd_onnx_quantising[] = {
    {"QuantizeLinear", lower_quantise, 2, "axis block_size output_dtype precision saturate", 0,
     CVD_INPUTS_FROM(1)},
    {"DequantizeLinear", lower_dequantise, 2, "axis block_size output_dtype", 0,
     CVD_INPUTS_FROM(1)},
    {0},
};
