/* Attention is written out in its parts, which graph/passes/attention.c then finds as it does in
 * any other file. So the rare options that the primitive lacks work too. */
#include "formats/onnx/node.h"

#include <inttypes.h>
#include <math.h>

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };
enum { PRESENT_KEY = 1, PRESENT_VALUE, SCORES };
enum { HEAD_AXIS = 1, TOKEN_AXIS, FEATURE_AXIS };

static cvd_array *with_number(cvd_builder *b, cvd_function_kind kind, cvd_array *x, double y)
{
    return cvd_build_binary(b, kind, x, cvd_build_scalar(b, y));
}

/* Makes two axes of one, the first of which has `outer` elements. */
static cvd_array *split_axis(cvd_builder *b, cvd_array *x, int axis, int64_t outer)
{
    x = x && cvd_builder_keeps_rows(b, x, 1U << axis) ? cvd_build_unsqueeze(b, x, axis) : NULL;
    if (!x)
        return NULL;
    cvd_shape shape = x->shape;
    if (outer < 1 || shape.dims[axis + 1] % outer != 0)
        return cvd_build_fail(b, "%" PRId64 " does not divide into %" PRId64 " heads",
                              shape.dims[axis + 1], outer);
    shape.dims[axis] = outer;
    shape.dims[axis + 1] /= outer;
    return cvd_build_reshape(b, x, &shape, x->batch);
}

/* Makes one axis of this one and the next. */
static cvd_array *join_axes(cvd_builder *b, cvd_array *x, int axis)
{
    if (!x || !cvd_builder_keeps_rows(b, x, 3U << axis))
        return NULL;
    cvd_shape shape = x->shape;
    shape.dims[axis + 1] *= shape.dims[axis];
    shape.dims[axis] = 1;
    return cvd_build_squeeze(b, cvd_build_reshape(b, x, &shape, x->batch), 1U << axis);
}

/* Q, K or V as [batch][heads][tokens][features], after any that are cached. */
static cvd_array *by_heads(const cvd_onnx_node *node, int input)
{
    cvd_builder *b = node->b;
    cvd_array *x = node->inputs[input];
    if (x->shape.rank != node->inputs[QUERY]->shape.rank || x->shape.rank < 3 || x->shape.rank > 4)
        return cvd_build_fail(b, "Q, K and V must all have three axes, or all four");
    if (x->shape.rank == 3) {
        const int64_t heads = cvd_onnx_int(node, input ? "kv_num_heads" : "q_num_heads", 0);
        x = cvd_build_move_axis(b, split_axis(b, x, 2, heads), 2, HEAD_AXIS);
    }
    cvd_array *past = input ? cvd_onnx_input(node, input - KEY + PAST_KEY) : NULL;
    if (past && past->shape.rank != 4)
        return cvd_build_fail(b, "past keys and values must have four axes");
    return x && past ? cvd_build_concat(b, (cvd_array *[]){past, x}, 2, TOKEN_AXIS) : x;
}

/* Each key's or value's head serves a group of the queries' heads. */
static cvd_array *repeat_heads(cvd_builder *b, cvd_array *x, const cvd_array *q)
{
    const int64_t heads = x->shape.dims[HEAD_AXIS], wanted = q->shape.dims[HEAD_AXIS];
    if (heads == wanted)
        return x;
    if (heads < 1 || wanted % heads != 0)
        return cvd_build_fail(b, "%" PRId64 " heads cannot share %" PRId64, wanted, heads);
    const cvd_shape group = {3, {wanted / heads, 1, 1}};
    x = cvd_build_expand(b, cvd_build_unsqueeze(b, x, HEAD_AXIS + 1), &group, CVD_NO_BATCH);
    return join_axes(b, x, HEAD_AXIS);
}

/* 0 for the keys that may be seen, and -infinity for the others. */
static cvd_array *hide_unless(cvd_builder *b, cvd_array *seen)
{
    return cvd_build_binary(b, CVD_FN_MASK, cvd_build_scalar(b, -INFINITY),
                            with_number(b, CVD_FN_EQUAL, seen, 0));
}

static cvd_array *plus(cvd_builder *b, cvd_array *sum, cvd_array *term)
{
    return sum ? cvd_build_binary(b, CVD_FN_ADD, sum, term) : term;
}

/* A mask that is shorter than the keys hides the rest. */
static cvd_array *given_mask(const cvd_onnx_node *node, int64_t keys)
{
    cvd_builder *b = node->b;
    cvd_array *mask = cvd_onnx_input(node, MASK);
    mask = mask && mask->type == CVD_TYPE_BOOL ? hide_unless(b, mask)
                                               : cvd_build_cast(b, mask, CVD_TYPE_FLOAT);
    const int last = mask ? mask->shape.rank - 1 : -1;
    if (last < 0 || mask->shape.dims[last] >= keys ||
        (mask->shape.dims[last] == 1 && node->opset < 24))
        return mask;
    cvd_shape rest = mask->shape;
    rest.dims[last] = keys - rest.dims[last];
    cvd_array *hidden = cvd_build_expand(b, cvd_build_scalar(b, -INFINITY), &rest, mask->batch);
    return hidden ? cvd_build_concat(b, (cvd_array *[]){mask, hidden}, 2, last) : NULL;
}

/* All that is added to the scores. NULL without a failure means that there is nothing. */
static cvd_array *bias_of(const cvd_onnx_node *node, int64_t queries, int64_t keys)
{
    cvd_builder *b = node->b;
    cvd_array *bias = given_mask(node, keys), *counts = cvd_onnx_input(node, KEY_COUNTS);
    cvd_array *places = cvd_build_range(b, 0, 1, keys, CVD_TYPE_INT64);
    for (int axis = 1; counts && axis <= FEATURE_AXIS; axis++)
        counts = cvd_build_unsqueeze(b, counts, counts->shape.rank);
    if (counts)
        bias = plus(b, bias, hide_unless(b, cvd_build_binary(b, CVD_FN_LESS, places, counts)));
    if (!cvd_onnx_int(node, "is_causal", 0))
        return bias;
    const cvd_array *past = cvd_onnx_input(node, PAST_KEY);
    const int64_t shift = counts ? -queries : past ? past->shape.dims[TOKEN_AXIS] : 0;
    cvd_array *ends = cvd_build_range(b, (double)shift + 1, 1, queries, CVD_TYPE_INT64);
    ends = plus(b, counts, cvd_build_unsqueeze(b, ends, 1));
    return plus(b, bias, hide_unless(b, cvd_build_binary(b, CVD_FN_LESS, places, ends)));
}

/* Sets to 0 the rows of the queries that see no key. */
static cvd_array *clear_blind_rows(cvd_builder *b, cvd_array *x, cvd_array *bias)
{
    if (!bias || bias->shape.rank == 0)
        return x;
    cvd_array *most = cvd_build_reduce(b, CVD_FOLD_MAX, bias, 1U << (bias->shape.rank - 1));
    cvd_array *blind = with_number(b, CVD_FN_EQUAL, most, -INFINITY);
    bool may_be = blind && !cvd_array_is_constant(blind);
    for (int64_t i = 0; blind && !may_be && i < cvd_array_count(blind); i++)
        may_be = cvd_array_at(blind, i).value != 0;
    return may_be ? cvd_build_binary(b, CVD_FN_MASK, x, with_number(b, CVD_FN_EQUAL, blind, 0)) : x;
}

static cvd_array *soft_cap(cvd_builder *b, cvd_array *x, float cap)
{
    if (!(cap > 0))
        return x;
    x = cvd_build_unary(b, (cvd_function){.kind = CVD_FN_TANH}, with_number(b, CVD_FN_DIV, x, cap));
    return with_number(b, CVD_FN_MUL, x, cap);
}

static cvd_array *lower_attention(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    cvd_array *q = by_heads(node, QUERY), *k = by_heads(node, KEY), *v = by_heads(node, VALUE);
    const int64_t shown = cvd_onnx_int(node, "qk_matmul_output_mode", 0);
    if (!q || !k || !v)
        return NULL;
    if (shown < 0 || shown > 3)
        return cvd_build_fail(b, "qk_matmul_output_mode is %" PRId64 "; it must be 0 to 3", shown);
    const float usual_scale = 1 / sqrtf((float)q->shape.dims[FEATURE_AXIS]);
    cvd_array *bias = bias_of(node, q->shape.dims[TOKEN_AXIS], k->shape.dims[TOKEN_AXIS]);
    cvd_array *product = cvd_build_matmul(
        b, q, cvd_build_move_axis(b, repeat_heads(b, k, q), TOKEN_AXIS, FEATURE_AXIS));
    cvd_array *scores =
        with_number(b, CVD_FN_MUL, product, cvd_onnx_float(node, "scale", usual_scale));
    cvd_array *capped = soft_cap(b, scores, cvd_onnx_float(node, "softcap", 0));
    cvd_array *biased = bias ? cvd_build_binary(b, CVD_FN_ADD, capped, bias) : capped;
    if (!biased)
        return NULL;
    if (!cvd_shape_equal(&biased->shape, &product->shape))
        return cvd_build_fail(b, "its mask does not suit scores of shape %s",
                              cvd_shape_format(&product->shape).text);
    cvd_array *weights = cvd_build_softmax(b, biased, FEATURE_AXIS);
    cvd_array *y = clear_blind_rows(b, cvd_build_matmul(b, weights, repeat_heads(b, v, q)), bias);

    if (cvd_onnx_has_output(node, PRESENT_KEY))
        node->outputs[PRESENT_KEY] = k;
    if (cvd_onnx_has_output(node, PRESENT_VALUE))
        node->outputs[PRESENT_VALUE] = v;
    if (cvd_onnx_has_output(node, SCORES))
        node->outputs[SCORES] = shown == 3 ? clear_blind_rows(b, weights, bias)
                                           : (cvd_array *[]){scores, capped, biased}[shown];
    if (node->inputs[QUERY]->shape.rank == 4)
        return y;
    return join_axes(b, cvd_build_move_axis(b, y, HEAD_AXIS, 2), 2);
}

const cvd_onnx_operator cvd_onnx_attention[] = {
    {"Attention", lower_attention, 3,
     "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision", 0,
     0, CVD_EXTRA_OUTPUTS},
    {0},
};
