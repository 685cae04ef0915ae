/* Operations whose every result depends on whole axes: reductions, normalisation and softmax. */
#include "graph/build/internal.h"

#include <math.h>

static cvd_array reduced(const cvd_array *x, unsigned axes)
{
    cvd_array like = *x;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (cvd_axis_in(axes, axis))
            like.shape.dims[axis] = 1;
    return like;
}

/* For shape arithmetic, and for weights that a model standardises. Not for an argmax. */
static cvd_array *reduce_constant(cvd_builder *b, cvd_fold fold, cvd_array *x, unsigned axes)
{
    const cvd_function pairwise = {.kind = fold == CVD_FOLD_PRODUCT ? CVD_FN_MUL
                                           : fold == CVD_FOLD_MAX   ? CVD_FN_MAX
                                           : fold == CVD_FOLD_MIN   ? CVD_FN_MIN
                                                                    : CVD_FN_ADD};
    x = cvd_type_is_integer(x->type) ? cvd_build_retype(b, x, CVD_TYPE_INT64) : x;
    if (!x)
        return NULL;
    const cvd_array like = reduced(x, axes);
    x = fold == CVD_FOLD_L2 ? cvd_build_binary(b, CVD_FN_MUL, x, x) : x;
    for (int axis = like.shape.rank - 1; axis >= 0; axis--)
        if (cvd_axis_in(axes, axis))
            x = cvd_build_move_axis(b, x, axis, like.shape.rank - 1);
    cvd_array *result =
        x && cvd_builder_spend(b, cvd_array_count(x)) ? cvd_build_blank(b, &like) : NULL;
    if (!result)
        return NULL;
    const int64_t count = cvd_array_count(result), terms = cvd_array_count(x) / count;
    for (int64_t i = 0; i < count; i++) {
        cvd_number all = cvd_array_at(x, i * terms);
        for (int64_t term = 1; term < terms; term++)
            all = cvd_number_apply(b, pairwise, cvd_type_is_integer(x->type), all,
                                   cvd_array_at(x, i * terms + term));
        if (fold == CVD_FOLD_MEAN)
            all.value /= (double)terms;
        else if (fold == CVD_FOLD_L2)
            all.value = sqrt(all.value);
        cvd_array_put(b, result, i, all);
    }
    return b->failed ? NULL : result;
}

/* For an empty x. Each result, if there is any, is what the fold starts from. */
static cvd_array *reduce_nothing(cvd_builder *b, cvd_fold fold, const cvd_array *x, unsigned axes)
{
    cvd_array like = reduced(x, axes);
    const bool integer = cvd_type_is_integer(x->type);
    const cvd_type_facts *type = cvd_type_of(x->type);
    cvd_number start = {.value = fold == CVD_FOLD_PRODUCT};
    if (fold == CVD_FOLD_MAX)
        start = integer ? cvd_whole_number(type->least) : (cvd_number){.value = -INFINITY};
    else if (fold == CVD_FOLD_MIN)
        start = integer ? cvd_whole_number(type->most) : (cvd_number){.value = INFINITY};
    else if (fold == CVD_FOLD_ARGMAX)
        like.type = CVD_TYPE_INT64;
    if ((fold == CVD_FOLD_ARGMAX || fold == CVD_FOLD_MEAN) && cvd_array_count(&like) > 0)
        return cvd_build_fail(b, "it has no value over an empty axis of shape %s",
                              cvd_shape_format(&x->shape).text);
    cvd_array *result = cvd_build_blank(b, &like);
    for (int64_t i = 0, count = cvd_array_count(&like); result && i < count; i++)
        cvd_array_put(b, result, i, start);
    return result;
}

/* Whether the axes are just those that lie along the pixels of an image that x fills. */
static bool covers_the_pixels(const cvd_builder *b, const cvd_array *x, unsigned axes,
                              int channel_axis)
{
    if (channel_axis < 1 || axes != (1U << x->shape.rank) - 2 - (1U << channel_axis))
        return false;
    const cvd_place place = cvd_place_by_axis(b, x, channel_axis);
    return cvd_array_is_at(b, x, &place) && (!b->graph->batched || x->shape.dims[0] == 1);
}

static cvd_array *reduce_tensor(cvd_builder *b, cvd_fold fold, cvd_array *x, unsigned axes)
{
    const int channel_axis = cvd_array_channel_axis(x);
    const bool integer = cvd_type_is_integer(x->type);
    cvd_array like = reduced(x, axes);
    if (fold == CVD_FOLD_ARGMAX || (integer && fold != CVD_FOLD_MAX && fold != CVD_FOLD_MIN))
        like.type = CVD_TYPE_INT64;
    const cvd_place place = cvd_place_by_axis(b, &like, channel_axis);
    if (fold == CVD_FOLD_MEAN && !integer && covers_the_pixels(b, x, axes, channel_axis))
        return cvd_build_layer(b, &(cvd_operation){.op = CVD_OP_GLOBAL_AVG_POOL}, x, NULL,
                               &place.array);
    const cvd_operation reduce = {.op = CVD_OP_REDUCE,
                                  .reduce = {.nest.marked = axes, .fold = fold}};
    cvd_array *result = cvd_build_nest(b, reduce, x, NULL, &place);
    return fold == CVD_FOLD_ARGMAX ? result : cvd_build_cast(b, result, x->type);
}

cvd_array *cvd_build_reduce(cvd_builder *b, cvd_fold fold, cvd_array *x, unsigned axes)
{
    if (!x)
        return NULL;
    if (!cvd_builder_keeps_rows(b, x, axes))
        return NULL;
    if (cvd_array_count(x) == 0)
        return reduce_nothing(b, fold, x, axes);
    if (cvd_array_is_constant(x) && fold != CVD_FOLD_ARGMAX)
        return cvd_build_cast(b, reduce_constant(b, fold, x, axes), x->type);
    return reduce_tensor(b, fold, x, axes);
}

/* For weights that a model standardises, which must stay constants. */
static cvd_array *normalise_constant(cvd_builder *b, cvd_array *x, unsigned axes, float epsilon)
{
    x = cvd_build_binary(b, CVD_FN_SUB, x, cvd_build_reduce(b, CVD_FOLD_MEAN, x, axes));
    cvd_array *variance =
        cvd_build_reduce(b, CVD_FOLD_MEAN, cvd_build_binary(b, CVD_FN_MUL, x, x), axes);
    variance = cvd_build_binary(b, CVD_FN_ADD, variance, cvd_build_scalar(b, epsilon));
    return cvd_build_binary(b, CVD_FN_DIV, x,
                            cvd_build_unary(b, (cvd_function){.kind = CVD_FN_SQRT}, variance));
}

cvd_array *cvd_build_normalise(cvd_builder *b, cvd_array *x, unsigned axes, float epsilon)
{
    if (x && cvd_array_count(x) == 0)
        return x;
    if (x && cvd_array_is_constant(x) && epsilon >= 0)
        return normalise_constant(b, x, axes, fmaxf(epsilon, 1e-30F));
    x = cvd_build_on_device(b, x);
    if (!x)
        return NULL;
    if (!cvd_builder_keeps_rows(b, x, axes))
        return NULL;
    if (!(epsilon >= 0))
        return cvd_build_fail(b, "epsilon is %g; it cannot be negative", epsilon);
    const cvd_place place = cvd_place_like(b, x);
    const cvd_operation normalise = {
        .op = CVD_OP_NORMALISE,
        .normalise = {.nest.marked = axes, .epsilon = fmaxf(epsilon, 1e-30F)}};
    return cvd_build_nest(b, normalise, x, NULL, &place);
}

cvd_array *cvd_build_softmax(cvd_builder *b, cvd_array *x, int axis)
{
    if (x && cvd_is_batch_axis(x, axis))
        return cvd_build_fail_batch(b);
    if (x && cvd_array_count(x) == 0)
        return x;
    x = cvd_build_store(b, x, axis);
    return cvd_build_layer(b, &(cvd_operation){.op = CVD_OP_SOFTMAX}, x, NULL, x);
}
