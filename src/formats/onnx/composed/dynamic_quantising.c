/* The operators of dynamically quantised models. Their sums pass what a float holds exactly, so
 * they are computed as integers. */
#include "formats/onnx/composed/composed.h"

typedef struct {
    cvd_array *values, *scale, *zero;
} quantised;

/* One range covers the whole tensor, and so all the rows of a batch. */
static quantised quantise(cvd_builder *b, cvd_array *x)
{
    const unsigned all = (1U << x->shape.rank) - 1;
    cvd_array *least = cvd_build_squeeze(b, cvd_build_reduce(b, CVD_FOLD_MIN, x, all), all);
    cvd_array *most = cvd_build_squeeze(b, cvd_build_reduce(b, CVD_FOLD_MAX, x, all), all);
    least = cvd_with_number(b, CVD_FN_MIN, least, 0);
    cvd_array *range =
        cvd_build_binary(b, CVD_FN_SUB, cvd_with_number(b, CVD_FN_MAX, most, 0), least);
    cvd_array *scale = cvd_with_number(b, CVD_FN_DIV, range, UINT8_MAX);
    scale = cvd_build_binary(b, CVD_FN_ADD, scale, cvd_with_number(b, CVD_FN_EQUAL, range, 0));

    const cvd_function saturate = {CVD_FN_QUANTISE_UINT8, 1, 0};
    cvd_array *zero = cvd_build_unary(
        b, saturate, cvd_build_binary(b, CVD_FN_DIV, cvd_apply_to(b, CVD_FN_NEG, least), scale));
    cvd_array *steps = cvd_apply_to(b, CVD_FN_ROUND, cvd_build_binary(b, CVD_FN_DIV, x, scale));
    steps = cvd_build_unary(b, saturate, cvd_build_binary(b, CVD_FN_ADD, steps, zero));
    return (quantised){cvd_build_cast(b, steps, CVD_TYPE_UINT8), scale,
                       cvd_build_cast(b, zero, CVD_TYPE_UINT8)};
}

static cvd_array *lower_quantise(const cvd_onnx_node *node)
{
    const quantised made = quantise(node->b, node->inputs[0]);
    if (node->output_count > 1)
        node->outputs[1] = made.scale;
    if (node->output_count > 2)
        node->outputs[2] = made.zero;
    return made.values;
}

/* x less its zero point, if it has one. A vector of them lies along the axis. */
static cvd_array *centred(cvd_builder *b, cvd_array *x, cvd_array *zero, int axis)
{
    if (x && zero && zero->shape.rank == 1 && cvd_array_count(zero) > 1)
        zero = cvd_build_along(b, zero, x, (int)cvd_max(axis < 0 ? axis + x->shape.rank : axis, 0));
    x = cvd_build_cast(b, x, CVD_TYPE_INT64);
    return zero ? cvd_build_binary(b, CVD_FN_SUB, x, zero) : x;
}

static cvd_array *product(cvd_builder *b, quantised x, quantised y)
{
    cvd_array *rows = centred(b, x.values, x.zero, -2);
    return cvd_build_cast(b, cvd_build_matmul(b, rows, centred(b, y.values, y.zero, -1)),
                          CVD_TYPE_INT32);
}

static cvd_array *scaled_product(const cvd_onnx_node *node, quantised x, quantised y, int bias)
{
    cvd_builder *b = node->b;
    cvd_array *sums = cvd_build_cast(b, product(b, x, y), CVD_TYPE_FLOAT);
    cvd_array *scale = cvd_build_binary(b, CVD_FN_MUL, x.scale, y.scale);
    return cvd_plus_input(node, cvd_build_binary(b, CVD_FN_MUL, sums, scale), bias);
}

static quantised inputs_at(const cvd_onnx_node *node, int values, int scale, int zero)
{
    return (quantised){node->inputs[values], cvd_onnx_input(node, scale),
                       cvd_onnx_input(node, zero)};
}

static cvd_array *lower_matmul(const cvd_onnx_node *node)
{
    return product(node->b, inputs_at(node, 0, CVD_NO_INPUT, 2),
                   inputs_at(node, 1, CVD_NO_INPUT, 3));
}

static cvd_array *lower_matmul_to_float(const cvd_onnx_node *node)
{
    return scaled_product(node, inputs_at(node, 0, 2, 4), inputs_at(node, 1, 3, 5), 6);
}

static cvd_array *lower_quantise_matmul(const cvd_onnx_node *node)
{
    return scaled_product(node, quantise(node->b, node->inputs[0]), inputs_at(node, 1, 2, 3), 4);
}

/* Makes a spatial axis into [place in the window][window], as one axis. */
static cvd_array *unfold(cvd_builder *b, cvd_array *x, int axis, const cvd_sliding_window *w,
                         int64_t windows)
{
    cvd_table *table = x ? cvd_builder_table(b, w->size * windows, 1) : NULL;
    for (int64_t i = 0; table && i < table->size; i++) {
        const int64_t at = i % windows * w->stride - w->before + i / windows * w->dilation;
        table->taps[i] = (cvd_tap){at >= 0 && at < x->shape.dims[axis] ? (float)at : -1, 1};
    }
    return cvd_build_resample(b, x, axis, table);
}

/* For each group, the matrix of its filters times that of the input's patches. */
static cvd_array *lower_conv(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    const cvd_array *image = node->inputs[0], *weights = node->inputs[1];
    const int64_t *dims = image->shape.dims, groups = cvd_onnx_int(node, "group", 1);
    const int axes = image->shape.rank - 2;
    cvd_sliding_window windows[CVD_MAX_RANK];
    if (!cvd_onnx_read_windows(node, weights, windows) || !cvd_builder_keeps_rows(b, image, ~1U) ||
        !cvd_builder_keeps_rows(b, weights, ~0U))
        return NULL;
    const int64_t filters = weights->shape.dims[0];
    if (2 + 2 * axes > CVD_MAX_RANK || groups < 1 || filters < groups || filters % groups != 0 ||
        dims[1] % groups != 0 || dims[1] / groups != weights->shape.dims[1])
        return cvd_build_fail(b, "weights %s do not suit input %s",
                              cvd_shape_format(&weights->shape).text,
                              cvd_shape_format(&image->shape).text);
    cvd_array *x = centred(b, node->inputs[0], cvd_onnx_input(node, 2), 1);
    cvd_shape split = {2 + 2 * axes, {dims[0], dims[1]}}, shape = {2 + axes, {dims[0], filters}};
    int order[CVD_MAX_RANK] = {0, 1};
    for (int i = 0; i < axes; i++) {
        const cvd_sliding_window *w = &windows[i];
        const int64_t room = dims[2 + i] + w->before + w->after - cvd_window_span(w);
        if (room < 0)
            return cvd_build_fail(b, "its window does not fit axis %d", 2 + i);
        split.dims[2 + 2 * i] = w->size;
        split.dims[3 + 2 * i] = shape.dims[2 + i] = room / w->stride + 1;
        order[2 + i] = 2 + 2 * i;
        order[2 + axes + i] = 3 + 2 * i;
        x = unfold(b, x, 2 + i, w, shape.dims[2 + i]);
    }
    x = cvd_build_transpose(b, cvd_build_reshape(b, x, &split, image->batch), order);
    const int64_t depth = cvd_array_count(weights) / filters;
    if (!x || depth == 0 || dims[0] == 0)
        return cvd_build_fail(b, "it works on an empty tensor");
    const int64_t pixels = cvd_array_count(x) / dims[0] / groups / depth;
    x = cvd_build_reshape(b, x, &(cvd_shape){4, {dims[0], groups, depth, pixels}}, image->batch);
    cvd_array *rows =
        cvd_build_reshape(b, centred(b, node->inputs[1], cvd_onnx_input(node, 3), 0),
                          &(cvd_shape){3, {groups, filters / groups, depth}}, CVD_NO_BATCH);
    cvd_array *sums = cvd_build_cast(b, cvd_build_matmul(b, rows, x), CVD_TYPE_INT32);
    return cvd_build_reshape(b, sums, &shape, image->batch);
}

const cvd_onnx_operator cvd_onnx_dynamic_quantising[] = {
    {"DynamicQuantizeLinear", lower_quantise, 1, "", 0, 0, CVD_EXTRA_OUTPUTS},
    {"ConvInteger", lower_conv, 2, CVD_WINDOW_ATTRIBUTES "group"},
    {"MatMulInteger", lower_matmul, 2, ""},
    {"com.microsoft.MatMulIntegerToFloat", lower_matmul_to_float, 4, ""},
    {"com.microsoft.DynamicQuantizeMatMul", lower_quantise_matmul, 3, ""},
    {0},
};
