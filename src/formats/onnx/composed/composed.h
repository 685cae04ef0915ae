/* composed.h: what the operators that are put together from plainer ones share. */
#pragma once

#include "formats/onnx/node.h"

/* Lowers the node, with its attributes, as the operator of this name with these inputs. */
#define CVD_LOWER_AS(node, name, ...)                                                              \
    cvd_onnx_lower_as(node, name, (cvd_array *[]){__VA_ARGS__},                                    \
                      (int)(sizeof((cvd_array *[]){__VA_ARGS__}) / sizeof(cvd_array *)))

#define CVD_WINDOW_ATTRIBUTES                                                                      \
    "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations kernel_shape pads strides "

static inline cvd_array *cvd_apply_to(cvd_builder *b, cvd_function_kind kind, cvd_array *x)
{
    return cvd_build_unary(b, (cvd_function){.kind = kind}, x);
}

static inline cvd_array *cvd_with_number(cvd_builder *b, cvd_function_kind kind, cvd_array *x,
                                         double y)
{
    return cvd_build_binary(b, kind, x, cvd_build_scalar(b, y));
}

/* x plus an input of the node, if it has that. */
static inline cvd_array *cvd_plus_input(const cvd_onnx_node *node, cvd_array *x, int input)
{
    cvd_array *addend = cvd_onnx_input(node, input);
    return addend ? cvd_build_binary(node->b, CVD_FN_ADD, x, addend) : x;
}

/* x over the root of its mean square on the axes. */
cvd_array *cvd_onnx_rms_normalise(cvd_builder *b, cvd_array *x, unsigned axes, float epsilon);
