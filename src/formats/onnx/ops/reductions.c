/* Reductions, softmax and the normalisations. */
#include "formats/onnx/validate.h"

#include <inttypes.h>
#include <math.h>

static cvd_array *apply(cvd_builder *b, cvd_function_kind kind, cvd_array *x)
{
    return cvd_build_unary(b, (cvd_function){.kind = kind}, x);
}

static cvd_array *with_number(cvd_builder *b, cvd_function_kind kind, cvd_array *x, double y)
{
    return cvd_build_binary(b, kind, x, cvd_build_scalar(b, y));
}

static unsigned axes_from(const cvd_array *x, int first)
{
    return (1U << x->shape.rank) - (1U << cvd_min(first, x->shape.rank));
}

static cvd_array *keep_or_drop(const cvd_onnx_node *node, cvd_array *reduced, unsigned axes)
{
    return cvd_onnx_int(node, "keepdims", 1) ? reduced : cvd_build_squeeze(node->b, reduced, axes);
}

/* Other kinds of sum, numbered after the plain reductions. */
enum { SUM_OF_MAGNITUDES = CVD_FOLD_COUNT, SUM_OF_SQUARES, LOG_SUM, LOG_SUM_EXP };

/* The largest term is taken out first, unless it is infinite, so that nothing overflows. */
static cvd_array *log_sum_exp(cvd_builder *b, cvd_array *x, unsigned axes)
{
    cvd_array *most = cvd_build_reduce(b, CVD_FOLD_MAX, x, axes);
    most = cvd_build_binary(b, CVD_FN_MASK, most,
                            with_number(b, CVD_FN_LESS, apply(b, CVD_FN_ABS, most), INFINITY));
    cvd_array *terms = apply(b, CVD_FN_EXP, cvd_build_binary(b, CVD_FN_SUB, x, most));
    cvd_array *sum = cvd_build_reduce(b, CVD_FOLD_SUM, terms, axes);
    return cvd_build_binary(b, CVD_FN_ADD, apply(b, CVD_FN_LOG, sum), most);
}

static cvd_array *lower_reduce(const cvd_onnx_node *node)
{
    cvd_array *x = node->inputs[0];
    const cvd_onnx_list given = cvd_onnx_get_list(node, 1, "axes");
    const unsigned axes = given.count > 0 ? cvd_onnx_axis_set(node, given, x->shape.rank)
                          : cvd_onnx_int(node, "noop_with_empty_axes", 0) ? 0
                                                                          : axes_from(x, 0);
    if (node->variant == LOG_SUM || node->variant == LOG_SUM_EXP) {
        cvd_builder *b = node->b;
        cvd_array *y = cvd_build_cast(b, x, CVD_TYPE_FLOAT);
        y = node->variant == LOG_SUM
                ? apply(b, CVD_FN_LOG, cvd_build_reduce(b, CVD_FOLD_SUM, y, axes))
                : log_sum_exp(b, y, axes);
        return keep_or_drop(node, cvd_build_cast(b, y, x->type), axes);
    }
    if (node->variant == SUM_OF_MAGNITUDES)
        x = apply(node->b, CVD_FN_ABS, x);
    else if (node->variant == SUM_OF_SQUARES)
        x = cvd_build_binary(node->b, CVD_FN_MUL, x, x);
    const cvd_fold fold = node->variant < CVD_FOLD_COUNT ? (cvd_fold)node->variant : CVD_FOLD_SUM;
    return keep_or_drop(node, cvd_build_reduce(node->b, fold, x, axes), axes);
}

static cvd_array *lower_global_pool(const cvd_onnx_node *node)
{
    return cvd_build_reduce(node->b, (cvd_fold)node->variant, node->inputs[0],
                            axes_from(node->inputs[0], 2));
}

/* ArgMin negates its input, and select_last_index reverses it, so one ArgMax serves all. */
static cvd_array *lower_argmax(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    cvd_array *x = node->inputs[0];
    const int axis = cvd_onnx_axis(node, cvd_onnx_int(node, "axis", 0), x->shape.rank);
    const int64_t extent = x->shape.dims[axis];
    const bool last = cvd_onnx_int(node, "select_last_index", 0);
    if (node->variant == CVD_FOLD_MIN && cvd_type_is_integer(x->type)) /* -1 - x cannot overflow */
        x = cvd_build_binary(b, CVD_FN_SUB,
                             cvd_build_retype(b, cvd_build_scalar(b, -1), CVD_TYPE_INT64), x);
    else if (node->variant == CVD_FOLD_MIN)
        x = apply(b, CVD_FN_NEG, x);
    x = last ? cvd_build_slice(b, x, axis, extent - 1, extent, -1) : x;
    x = cvd_build_reduce(b, CVD_FOLD_ARGMAX, x, 1U << axis);
    x = last ? with_number(b, CVD_FN_ADD, apply(b, CVD_FN_NEG, x), (double)extent - 1) : x;
    return keep_or_drop(node, x, 1U << axis);
}

static cvd_array *log_softmax(cvd_builder *b, cvd_array *x, int axis)
{
    x = cvd_build_binary(b, CVD_FN_SUB, x, cvd_build_reduce(b, CVD_FOLD_MAX, x, 1U << axis));
    cvd_array *sum = cvd_build_reduce(b, CVD_FOLD_SUM, apply(b, CVD_FN_EXP, x), 1U << axis);
    return cvd_build_binary(b, CVD_FN_SUB, x, apply(b, CVD_FN_LOG, sum));
}

enum { PLAIN, LOGARITHM };

/* Before opset 13 it is taken over the axis and all later ones together. */
static cvd_array *lower_softmax(const cvd_onnx_node *node)
{
    cvd_array *x = node->inputs[0];
    const bool flattens = node->opset < 13;
    const int axis =
        cvd_onnx_axis(node, cvd_onnx_int(node, "axis", flattens ? 1 : -1), x->shape.rank);
    cvd_shape shape = x->shape;
    while (flattens && shape.rank > axis + 1)
        shape.dims[axis] *= shape.dims[--shape.rank];
    if (!cvd_builder_keeps_rows(node->b, x, flattens ? axes_from(x, axis) : 1U << axis))
        return NULL;
    cvd_array *y = cvd_build_reshape(node->b, x, &shape, x->batch);
    y = node->variant == LOGARITHM ? log_softmax(node->b, y, axis)
                                   : cvd_build_softmax(node->b, y, axis);
    return cvd_build_reshape(node->b, y, &x->shape, x->batch);
}

static float epsilon_of(const cvd_onnx_node *node)
{
    return cvd_onnx_float(node, "epsilon", 1e-5F);
}

/* An input that has a value for each channel of x. */
static cvd_array *per_channel(const cvd_onnx_node *node, int input, const cvd_array *x)
{
    return cvd_build_along(node->b, node->inputs[input], x, 1);
}

static cvd_array *lower_batch_norm(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    cvd_array *x = node->inputs[0];
    if (cvd_onnx_uses_batch_statistics(node)) {
        x = cvd_build_normalise(b, x, axes_from(x, 0) & ~(1U << 1), epsilon_of(node));
        return cvd_build_affine(b, x, per_channel(node, 1, x), per_channel(node, 2, x));
    }
    cvd_array *variance = with_number(b, CVD_FN_ADD, per_channel(node, 4, x), epsilon_of(node));
    cvd_array *gain =
        cvd_build_binary(b, CVD_FN_DIV, per_channel(node, 1, x), apply(b, CVD_FN_SQRT, variance));
    cvd_array *shift = cvd_build_binary(b, CVD_FN_MUL, per_channel(node, 3, x), gain);
    cvd_array *y = cvd_build_affine(
        b, x, gain, cvd_build_binary(b, CVD_FN_SUB, per_channel(node, 2, x), shift));
    if (y && !cvd_array_is_constant(y) && b->graph->tensors[y->tensor].producer != CVD_NO_LAYER)
        b->graph->layers[b->graph->tensors[y->tensor].producer].normalised = true;
    return y;
}

static bool is_filled_with(const cvd_array *x, int64_t count, double value)
{
    bool filled = cvd_array_is_constant(x) && cvd_array_count(x) == count;
    for (int64_t i = 0; filled && i < count; i++)
        filled = cvd_array_at(x, i).value == value;
    return filled;
}

/* PyTorch writes a group norm as a plain instance norm of an image reshaped to [N, groups, -1].
 * This gives that image, and otherwise NULL. */
static cvd_array *grouped_image(const cvd_onnx_node *node)
{
    const cvd_array *x = node->inputs[0];
    cvd_array *image = x->unreshaped;
    return image && x->shape.rank == 3 && image->shape.rank > 2 &&
                   image->shape.rank < CVD_MAX_RANK && image->shape.dims[0] == x->shape.dims[0] &&
                   cvd_same_batch(image, x) && x->batch.axis == 0 &&
                   image->shape.dims[1] % x->shape.dims[1] == 0 &&
                   is_filled_with(node->inputs[1], x->shape.dims[1], 1) &&
                   is_filled_with(node->inputs[2], x->shape.dims[1], 0)
               ? image
               : NULL;
}

/* The result has an axis for the groups, before that of a group's channels. */
static cvd_array *normalise_groups(const cvd_onnx_node *node, cvd_array *x, int64_t groups)
{
    cvd_builder *b = node->b;
    cvd_array *y = cvd_build_unsqueeze(b, x, 1);
    if (!y || !cvd_builder_keeps_rows(b, x, axes_from(x, 1)))
        return NULL;
    cvd_shape split = y->shape;
    split.dims[1] = groups;
    split.dims[2] /= groups;
    return cvd_build_normalise(b, cvd_build_reshape(b, y, &split, x->batch), axes_from(y, 2),
                               epsilon_of(node));
}

static cvd_array *lower_instance_norm(const cvd_onnx_node *node)
{
    cvd_array *x = node->inputs[0], *image = grouped_image(node);
    if (image) {
        cvd_array *y = normalise_groups(node, image, x->shape.dims[1]);
        y = cvd_build_reshape(node->b, y, &image->shape, image->batch);
        return cvd_build_reshape(node->b, y, &x->shape, x->batch);
    }
    x = cvd_build_normalise(node->b, x, axes_from(x, 2), epsilon_of(node));
    return cvd_build_affine(node->b, x, per_channel(node, 1, x), per_channel(node, 2, x));
}

static cvd_array *lower_group_norm(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    cvd_array *x = node->inputs[0];
    const int64_t groups = cvd_onnx_int(node, "num_groups", 0);
    if (x->shape.rank < 2 || groups < 1 || x->shape.dims[1] % groups != 0)
        return cvd_build_fail(b, "%" PRId64 " groups do not suit shape %s", groups,
                              cvd_shape_format(&x->shape).text);
    cvd_array *y = normalise_groups(node, x, groups);
    if (!y)
        return NULL;
    if (cvd_array_count(node->inputs[1]) !=
        x->shape.dims[1]) { /* opset 18 has one for each group */
        y = cvd_build_affine(b, y, per_channel(node, 1, y), per_channel(node, 2, y));
        return cvd_build_reshape(b, y, &x->shape, x->batch);
    }
    y = cvd_build_reshape(b, y, &x->shape, x->batch);
    return cvd_build_affine(b, y, per_channel(node, 1, y), per_channel(node, 2, y));
}

static cvd_array *lower_layer_norm(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    cvd_array *x = node->inputs[0];
    const unsigned axes =
        axes_from(x, cvd_onnx_axis(node, cvd_onnx_int(node, "axis", -1), x->shape.rank));
    cvd_array *y = cvd_build_normalise(b, x, axes, epsilon_of(node));
    y = cvd_build_affine(b, y, node->inputs[1], cvd_onnx_input(node, 2));
    if (node->output_count > 1)
        node->outputs[1] = cvd_build_reduce(b, CVD_FOLD_MEAN, x, axes);
    if (node->output_count > 2) {
        cvd_array *centred = cvd_build_binary(b, CVD_FN_SUB, x, node->outputs[1]);
        cvd_array *squares = cvd_build_binary(b, CVD_FN_MUL, centred, centred);
        cvd_array *variance = cvd_build_reduce(b, CVD_FOLD_MEAN, squares, axes);
        node->outputs[2] = with_number(
            b, CVD_FN_POW, with_number(b, CVD_FN_ADD, variance, epsilon_of(node)), -0.5);
    }
    return y;
}

static cvd_array *lower_lrn(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    cvd_array *x = node->inputs[0];
    const int64_t size = cvd_onnx_int(node, "size", 0);
    if (x->shape.rank < 2 || size < 1)
        return cvd_build_fail(b, "size %" PRId64 " does not suit shape %s", size,
                              cvd_shape_format(&x->shape).text);
    const float coefficient = cvd_onnx_float(node, "alpha", 1e-4F) / (float)size;
    cvd_table *table = cvd_builder_table(b, x->shape.dims[1], size);
    for (int64_t i = 0; table && i < table->size * size; i++) {
        const int64_t channel = i / size + i % size - (size - 1) / 2;
        if (channel >= 0 && channel < table->size)
            table->taps[i] = (cvd_tap){(float)channel, 1};
    }
    /* The scaling comes first, so that fp16 can hold the squares. */
    cvd_array *scaled = with_number(b, CVD_FN_MUL, x, coefficient);
    cvd_array *sums = cvd_build_resample(b, cvd_build_binary(b, CVD_FN_MUL, scaled, x), 1, table);
    sums = with_number(b, CVD_FN_ADD, sums, cvd_onnx_float(node, "bias", 1));
    return cvd_build_binary(b, CVD_FN_DIV, x,
                            with_number(b, CVD_FN_POW, sums, cvd_onnx_float(node, "beta", 0.75F)));
}

#define REDUCE "axes keepdims noop_with_empty_axes"

const cvd_onnx_operator cvd_onnx_reductions[] = {
    {"GlobalAveragePool", lower_global_pool, 1, "", CVD_FOLD_MEAN},
    {"GlobalMaxPool", lower_global_pool, 1, "", CVD_FOLD_MAX},
    {"ReduceMean", lower_reduce, 1, REDUCE, CVD_FOLD_MEAN, CVD_INPUTS_FROM(1)},
    {"ReduceSum", lower_reduce, 1, REDUCE, CVD_FOLD_SUM, CVD_INPUTS_FROM(1)},
    {"ReduceMax", lower_reduce, 1, REDUCE, CVD_FOLD_MAX, CVD_INPUTS_FROM(1)},
    {"ReduceMin", lower_reduce, 1, REDUCE, CVD_FOLD_MIN, CVD_INPUTS_FROM(1)},
    {"ReduceProd", lower_reduce, 1, REDUCE, CVD_FOLD_PRODUCT, CVD_INPUTS_FROM(1)},
    {"ReduceL1", lower_reduce, 1, REDUCE, SUM_OF_MAGNITUDES, CVD_INPUTS_FROM(1)},
    {"ReduceL2", lower_reduce, 1, REDUCE, CVD_FOLD_L2, CVD_INPUTS_FROM(1)},
    {"ReduceSumSquare", lower_reduce, 1, REDUCE, SUM_OF_SQUARES, CVD_INPUTS_FROM(1)},
    {"ReduceLogSum", lower_reduce, 1, REDUCE, LOG_SUM, CVD_INPUT(1)},
    {"ReduceLogSumExp", lower_reduce, 1, REDUCE, LOG_SUM_EXP, CVD_INPUT(1)},
    {"ArgMax", lower_argmax, 1, "axis keepdims select_last_index", CVD_FOLD_MAX},
    {"ArgMin", lower_argmax, 1, "axis keepdims select_last_index", CVD_FOLD_MIN},
    {"Softmax", lower_softmax, 1, "axis", PLAIN},
    {"LogSoftmax", lower_softmax, 1, "axis", LOGARITHM},
    {"BatchNormalization", lower_batch_norm, 5, "epsilon momentum spatial is_test training_mode",
     0},
    {"InstanceNormalization", lower_instance_norm, 3, "epsilon", 0},
    {"GroupNormalization", lower_group_norm, 3, "epsilon num_groups stash_type", 0},
    {"LayerNormalization", lower_layer_norm, 2, "axis epsilon stash_type", 0, 0, CVD_EXTRA_OUTPUTS},
    {"LRN", lower_lrn, 1, "alpha beta bias size", 0},
    {0},
};
