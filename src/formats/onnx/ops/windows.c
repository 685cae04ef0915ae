/* Convolutions, pools and matrix products. */
#include "formats/onnx/node.h"

#include "graph/build/indexing/indexing.h"
#include "graph/infer.h"

#include <inttypes.h>

typedef enum { NOTSET, VALID, SAME_UPPER, SAME_LOWER } auto_pad;
#define AUTO_PAD "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER"

static auto_pad padding_rule(const cvd_onnx_node *node)
{
    return (auto_pad)cvd_onnx_choice(node, "auto_pad");
}

/* One of an attribute's `count` numbers, within the limits for windows. */
static int64_t window_number(const cvd_onnx_node *node, const char *name, int count, int index,
                             int64_t otherwise, int64_t least)
{
    const cvd_onnx_list list = cvd_onnx_get_list(node, CVD_NO_INPUT, name);
    const int64_t value = cvd_onnx_integer(node, list, index, otherwise);
    if (list.count > 0 && list.count != count)
        (void)cvd_build_fail(node->b, "%s has %" PRId64 " numbers, not %d", name, list.count,
                             count);
    else if (value < least || value > CVD_MAX_WINDOW)
        (void)cvd_build_fail(node->b, "%s holds %" PRId64 "; each must be from %" PRId64 " to %d",
                             name, value, least, CVD_MAX_WINDOW);
    return node->b->failed ? least : value;
}

/* Reads a window per spatial axis, with its declared padding. Gives their count, or 0.
 */
static int read_windows(const cvd_onnx_node *node, const cvd_array *weights,
                        cvd_sliding_window windows[CVD_MAX_RANK])
{
    const cvd_shape *shape = &node->inputs[0]->shape;
    const int axes = shape->rank - 2;
    if (axes < 1)
        (void)cvd_build_fail(node->b, "its input %s has no spatial axis",
                             cvd_shape_format(shape).text);
    else if (weights && weights->shape.rank != shape->rank)
        (void)cvd_build_fail(node->b, "weights %s do not suit input %s",
                             cvd_shape_format(&weights->shape).text, cvd_shape_format(shape).text);
    const bool declared = padding_rule(node) == NOTSET;
    for (int i = 0; i < axes; i++) {
        const int64_t size = weights ? weights->shape.dims[2 + i] : 0;
        windows[i] = (cvd_sliding_window){
            .size = window_number(node, "kernel_shape", axes, i, size, 1),
            .stride = window_number(node, "strides", axes, i, 1, 1),
            .dilation = window_number(node, "dilations", axes, i, 1, 1),
            .before = declared ? window_number(node, "pads", 2 * axes, i, 0, 0) : 0,
            .after = declared ? window_number(node, "pads", 2 * axes, axes + i, 0, 0) : 0,
        };
        if (weights && windows[i].size != size)
            (void)cvd_build_fail(node->b, "kernel_shape is not that of weights %s",
                                 cvd_shape_format(&weights->shape).text);
    }
    return node->b->failed ? 0 : axes;
}

/* An odd total puts the extra pixel at the end under SAME_UPPER, and otherwise at the start. */
static void share_padding(cvd_sliding_window *window, int64_t total, auto_pad rule)
{
    const int64_t half = total >= 0 ? total / 2 : -cvd_ceil_div(-total, 2);
    window->before = rule == SAME_UPPER ? half : total - half;
    window->after = total - window->before;
}

bool cvd_onnx_read_windows(const cvd_onnx_node *node, const cvd_array *weights,
                           cvd_sliding_window windows[CVD_MAX_RANK])
{
    const int axes = read_windows(node, weights, windows);
    const auto_pad rule = padding_rule(node);
    for (int i = 0; rule >= SAME_UPPER && i < axes; i++) {
        const int64_t extent = node->inputs[0]->shape.dims[2 + i], stride = windows[i].stride;
        const int64_t reach =
            (cvd_ceil_div(extent, stride) - 1) * stride + cvd_window_span(&windows[i]);
        share_padding(&windows[i], cvd_max(reach - extent, 0), rule);
    }
    return axes > 0;
}

static cvd_array *bias_of(const cvd_onnx_node *node, int input, int64_t filters)
{
    cvd_array *given = cvd_onnx_input(node, input);
    return given ? given
                 : cvd_build_expand(node->b, cvd_build_scalar(node->b, 0),
                                    &(cvd_shape){1, {filters}}, CVD_NO_BATCH);
}

static int64_t groups_of(const cvd_onnx_node *node)
{
    return cvd_min(cvd_max(cvd_onnx_int(node, "group", 1), 0), CVD_MAX_ELEMENTS);
}

static cvd_array *lower_conv(const cvd_onnx_node *node)
{
    cvd_array *weights = node->inputs[1];
    cvd_sliding_window windows[CVD_MAX_RANK];
    if (!cvd_onnx_read_windows(node, weights, windows))
        return NULL;
    return cvd_build_conv(node->b, node->inputs[0], weights,
                          bias_of(node, 2, weights->shape.dims[0]), groups_of(node), windows);
}

static cvd_array *lower_transposed_conv(const cvd_onnx_node *node)
{
    cvd_array *x = node->inputs[0], *weights = node->inputs[1];
    cvd_sliding_window windows[CVD_MAX_RANK];
    const int axes = read_windows(node, weights, windows);
    const auto_pad rule = padding_rule(node);
    const cvd_onnx_list sizes = cvd_onnx_get_list(node, CVD_NO_INPUT, "output_shape");
    if (axes == 0 || (sizes.count > 0 && sizes.count != axes && sizes.count != axes + 2))
        return cvd_build_fail(node->b, "output_shape has %" PRId64 " sizes for %d axes",
                              sizes.count, axes);
    for (int i = 0; i < axes; i++) {
        cvd_sliding_window *window = &windows[i];
        const int64_t extra = window_number(node, "output_padding", axes, i, 0, 0);
        const int64_t extent = x->shape.dims[2 + i];
        const int64_t full = (extent - 1) * window->stride + cvd_window_span(window) + extra;
        if (sizes.count > 0 || rule >= SAME_UPPER) {
            const int64_t wanted = sizes.count > 0
                                       ? cvd_onnx_integer(node, sizes, sizes.count - axes + i, 0)
                                       : extent * window->stride;
            share_padding(window, cvd_max(full - wanted, 0), rule);
            window->after -= sizes.count > 0 ? cvd_max(wanted - full, 0) : 0;
        }
        window->after -= extra;
    }
    const int64_t groups = groups_of(node);
    return cvd_build_transposed_conv(
        node->b, x, weights, bias_of(node, 2, weights->shape.dims[1] * groups), groups, windows);
}

static cvd_array *lower_deformable_conv(const cvd_onnx_node *node)
{
    cvd_array *weights = node->inputs[1];
    cvd_sliding_window windows[CVD_MAX_RANK];
    if (!read_windows(node, weights, windows))
        return NULL;
    const cvd_deformation how = {.weights = weights,
                                 .bias = bias_of(node, 3, weights->shape.dims[0]),
                                 .offsets = node->inputs[2],
                                 .mask = cvd_onnx_input(node, 4),
                                 .groups = groups_of(node),
                                 .offset_groups = cvd_onnx_int(node, "offset_group", 1),
                                 .windows = windows};
    return cvd_build_deformable_conv(node->b, node->inputs[0], &how);
}

static cvd_array *lower_pool(const cvd_onnx_node *node)
{
    const cvd_pooling pooling = {.op = (cvd_op)node->variant,
                                 .count_padding = cvd_onnx_int(node, "count_include_pad", 0),
                                 .ceil = cvd_onnx_int(node, "ceil_mode", 0) &&
                                         padding_rule(node) < SAME_UPPER};
    cvd_sliding_window windows[CVD_MAX_RANK];
    if (!cvd_onnx_read_windows(node, NULL, windows))
        return NULL;
    cvd_array *pooled = cvd_build_pool(node->b, node->inputs[0], pooling, windows);
    if (pooling.op == CVD_OP_MAX_POOL && cvd_onnx_output_is_read(node, 1))
        node->outputs[1] = cvd_build_pool_indices(node->b, node->inputs[0], pooled, windows,
                                                  cvd_onnx_int(node, "storage_order", 0));
    return pooled;
}

static cvd_array *lower_unpool(const cvd_onnx_node *node)
{
    cvd_shape shape = node->inputs[0]->shape;
    cvd_sliding_window windows[CVD_MAX_RANK];
    const int axes = read_windows(node, NULL, windows);
    const cvd_onnx_list sizes = cvd_onnx_get_list(node, 2, NULL);
    if (sizes.numbers && sizes.count != shape.rank)
        return cvd_build_fail(node->b, "output_shape has %" PRId64 " sizes for %d axes",
                              sizes.count, shape.rank);
    for (int i = 0; i < axes; i++)
        shape.dims[2 + i] = (shape.dims[2 + i] - 1) * windows[i].stride + windows[i].size -
                            windows[i].before - windows[i].after;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = cvd_onnx_integer(node, sizes, axis, shape.dims[axis]);
    return cvd_build_unpool(node->b, node->inputs[0], node->inputs[1], &shape);
}

static cvd_array *lower_matmul(const cvd_onnx_node *node)
{
    return cvd_build_matmul(node->b, node->inputs[0], node->inputs[1]);
}

static cvd_array *scaled(const cvd_onnx_node *node, cvd_array *x, const char *factor)
{
    const float value = cvd_onnx_float(node, factor, 1);
    return value == 1 ? x
                      : cvd_build_binary(node->b, CVD_FN_MUL, x, cvd_build_scalar(node->b, value));
}

static cvd_array *lower_gemm(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    cvd_array *x = node->inputs[0], *y = node->inputs[1], *addend = cvd_onnx_input(node, 2);
    if (x->shape.rank != 2 || y->shape.rank != 2)
        return cvd_build_fail(b, "%s and %s are not both matrices",
                              cvd_shape_format(&x->shape).text, cvd_shape_format(&y->shape).text);
    x = cvd_onnx_int(node, "transA", 0) ? cvd_build_move_axis(b, x, 1, 0) : x;
    y = cvd_onnx_int(node, "transB", 0) ? cvd_build_move_axis(b, y, 1, 0) : y;
    cvd_array *product = scaled(node, cvd_build_matmul(b, x, y), "alpha");
    return addend ? cvd_build_binary(b, CVD_FN_ADD, product, scaled(node, addend, "beta"))
                  : product;
}

#define WINDOW AUTO_PAD " dilations kernel_shape pads strides "

const cvd_onnx_operator cvd_onnx_windows[] = {
    {"Conv", lower_conv, 2, WINDOW "group", 0, CVD_INPUTS_FROM(1)},
    {"ConvTranspose", lower_transposed_conv, 2, WINDOW "group output_padding output_shape", 0,
     CVD_INPUTS_FROM(1)},
    {"DeformConv", lower_deformable_conv, 3,
     "dilations kernel_shape pads strides group offset_group", 0, CVD_INPUT(1) | CVD_INPUT(3)},
    {"MaxPool", lower_pool, 1, WINDOW "ceil_mode storage_order", CVD_OP_MAX_POOL, 0,
     CVD_EXTRA_OUTPUTS},
    {"MaxUnpool", lower_unpool, 2, "kernel_shape pads strides", 0, CVD_INPUT(2)},
    {"AveragePool", lower_pool, 1, WINDOW "ceil_mode count_include_pad", CVD_OP_AVG_POOL},
    {"MatMul", lower_matmul, 2, "", 0},
    {"Gemm", lower_gemm, 2, "alpha beta transA transB broadcast", 0},
    {0},
};
