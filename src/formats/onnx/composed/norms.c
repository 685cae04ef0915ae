/* Norms, and the normalisations and pools that are made of them. */
#include "formats/onnx/composed/composed.h"

static unsigned axes_from(const cvd_array *x, int first)
{
    return (1U << x->shape.rank) - (1U << cvd_min(first, x->shape.rank));
}

static int axis_of(const cvd_onnx_node *node)
{
    return cvd_onnx_axis(node, cvd_onnx_int(node, "axis", -1), node->inputs[0]->shape.rank);
}

cvd_array *cvd_onnx_rms_normalise(cvd_builder *b, cvd_array *x, unsigned axes, float epsilon)
{
    cvd_array *mean =
        cvd_build_reduce(b, CVD_FOLD_MEAN, cvd_build_binary(b, CVD_FN_MUL, x, x), axes);
    cvd_array *root = cvd_apply_to(b, CVD_FN_SQRT, cvd_with_number(b, CVD_FN_ADD, mean, epsilon));
    return cvd_build_binary(b, CVD_FN_DIV, x, root);
}

static cvd_array *lower_rms_norm(const cvd_onnx_node *node)
{
    cvd_array *x = node->inputs[0];
    x = cvd_onnx_rms_normalise(node->b, x, axes_from(x, axis_of(node)),
                               cvd_onnx_float(node, "epsilon", 1e-5F));
    return cvd_build_affine(node->b, x, node->inputs[1], NULL);
}

static cvd_array *lower_mean_variance_norm(const cvd_onnx_node *node)
{
    cvd_array *x = node->inputs[0];
    const cvd_onnx_list given = cvd_onnx_get_list(node, CVD_NO_INPUT, "axes");
    const unsigned axes =
        given.count > 0 ? cvd_onnx_axis_set(node, given, x->shape.rank) : axes_from(x, 0) & ~2U;
    return cvd_build_normalise(node->b, x, axes, 1e-18F); /* ONNX adds 1e-9 to the deviation */
}

static float power_of(const cvd_onnx_node *node)
{
    const float p = cvd_onnx_float(node, "p", 2);
    if (!(p > 0))
        (void)cvd_build_fail(node->b, "its p is %g, and must be above 0", p);
    return p;
}

static cvd_array *raised(cvd_builder *b, cvd_array *x, double power)
{
    return power == 1 ? x : cvd_with_number(b, CVD_FN_POW, x, power);
}

static cvd_array *norm_of(const cvd_onnx_node *node, unsigned axes)
{
    cvd_builder *b = node->b;
    const double p = power_of(node);
    if (p == 2)
        return cvd_build_reduce(b, CVD_FOLD_L2, node->inputs[0], axes);
    cvd_array *terms = raised(b, cvd_apply_to(b, CVD_FN_ABS, node->inputs[0]), p);
    return raised(b, cvd_build_reduce(b, CVD_FOLD_SUM, terms, axes), 1 / p);
}

/* A vector of zeros stays as it is. */
static cvd_array *lower_lp_norm(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    cvd_array *norm = norm_of(node, 1U << axis_of(node));
    norm = cvd_build_binary(b, CVD_FN_ADD, norm, cvd_with_number(b, CVD_FN_EQUAL, norm, 0));
    return cvd_build_binary(b, CVD_FN_DIV, node->inputs[0], norm);
}

static cvd_array *lower_global_lp_pool(const cvd_onnx_node *node)
{
    return norm_of(node, axes_from(node->inputs[0], 2));
}

/* A max pool with the same attributes gives the sizes, and is dropped as unused. */
static cvd_array *lower_lp_pool(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    const double p = power_of(node);
    const cvd_array *like = CVD_LOWER_AS(node, "MaxPool", node->inputs[0]);
    cvd_sliding_window windows[CVD_MAX_RANK];
    if (!like || !cvd_onnx_read_windows(node, NULL, windows))
        return NULL;
    cvd_array *x = raised(b, cvd_apply_to(b, CVD_FN_ABS, node->inputs[0]), p);
    for (int axis = 2; x && axis < like->shape.rank; axis++) {
        const cvd_sliding_window *w = &windows[axis - 2];
        cvd_table *table = cvd_builder_table(b, like->shape.dims[axis], w->size);
        for (int64_t i = 0; table && i < table->size * w->size; i++) {
            const int64_t at = i / w->size * w->stride - w->before + i % w->size * w->dilation;
            if (at >= 0 && at < x->shape.dims[axis])
                table->taps[i] = (cvd_tap){(float)at, 1};
        }
        x = cvd_build_resample(b, x, axis, table);
    }
    return raised(b, x, 1 / p);
}

/* Before opset 13 it is taken over the axis and all later ones together. */
static cvd_array *lower_hardmax(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    cvd_array *x = node->inputs[0];
    const bool flattens = node->opset < 13;
    const int axis =
        cvd_onnx_axis(node, cvd_onnx_int(node, "axis", flattens ? 1 : -1), x->shape.rank);
    cvd_shape shape = x->shape;
    while (flattens && shape.rank > axis + 1)
        shape.dims[axis] *= shape.dims[--shape.rank];
    if (!cvd_builder_keeps_rows(b, x, flattens ? axes_from(x, axis) : 1U << axis))
        return NULL;
    cvd_array *flat = cvd_build_reshape(b, x, &shape, x->batch);
    cvd_array *places = cvd_build_range(b, 0, 1, shape.dims[axis], CVD_TYPE_INT64);
    cvd_array *y =
        cvd_build_binary(b, CVD_FN_EQUAL, cvd_build_reduce(b, CVD_FOLD_ARGMAX, flat, 1U << axis),
                         cvd_build_along(b, places, flat, axis));
    return cvd_build_reshape(b, cvd_build_cast(b, y, x->type), &x->shape, x->batch);
}

const cvd_onnx_operator cvd_onnx_norms[] = {
    {"RMSNormalization", lower_rms_norm, 2, "axis epsilon stash_type"},
    {"SimplifiedLayerNormalization", lower_rms_norm, 2, "axis epsilon stash_type"},
    {"MeanVarianceNormalization", lower_mean_variance_norm, 1, "axes"},
    {"LpNormalization", lower_lp_norm, 1, "axis p"},
    {"GlobalLpPool", lower_global_lp_pool, 1, "p"},
    {"LpPool", lower_lp_pool, 1, CVD_WINDOW_ATTRIBUTES "ceil_mode p"},
    {"Hardmax", lower_hardmax, 1, "axis"},
    {0},
};
