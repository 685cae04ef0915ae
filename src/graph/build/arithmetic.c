/* Functions of one or two arrays. Where it can, this makes the layers that the passes fuse into a
 * convolution: a ReLU, a sum, a scale per channel. All else is a map. */
#include "graph/build/internal.h"

#include <math.h>

cvd_array *cvd_build_map(cvd_builder *b, cvd_function function, cvd_array *x, cvd_array *y,
                         cvd_type type)
{
    if (!x || b->failed)
        return NULL;
    if (cvd_array_count(x) == 0 || (cvd_array_is_constant(x) && (!y || cvd_array_is_constant(y)))) {
        const bool integer = cvd_type_is_integer(x->type) || function.kind == CVD_FN_WRAP;
        cvd_array *result =
            cvd_build_blank(b, &(cvd_array){.shape = x->shape, .batch = x->batch, .type = type});
        for (int64_t i = 0, count = cvd_array_count(x); result && i < count; i++) {
            const cvd_number second = y ? cvd_array_at(y, i) : (cvd_number){0};
            cvd_array_put(b, result, i,
                          cvd_number_apply(b, function, integer, cvd_array_at(x, i), second));
        }
        return b->failed ? NULL : result;
    }
    const bool y_leads = y && (cvd_array_is_constant(x) ||
                               (!cvd_array_fills_tensor(b, x) && cvd_array_fills_tensor(b, y)));
    cvd_place place = cvd_place_like(b, y_leads ? y : x);
    place.array.type = type;
    return cvd_build_nest(b, (cvd_operation){.op = CVD_OP_MAP, .map.function = function}, x, y,
                          &place);
}

cvd_array *cvd_build_unary(cvd_builder *b, cvd_function function, cvd_array *x)
{
    if (!x)
        return NULL;
    if (cvd_type_is_integer(x->type))
        return cvd_build_integer_map(b, function, x, NULL);
    if (cvd_array_is_constant(x) || cvd_array_count(x) == 0)
        return cvd_build_map(b, function, x, NULL, CVD_TYPE_FLOAT);
    cvd_array *result;
    if (function.kind == CVD_FN_CLIP && function.alpha == 0 && function.beta == INFINITY) {
        const cvd_operation relu = {.op = CVD_OP_IDENTITY, .activation = CVD_ACTIVATION_RELU};
        cvd_array *whole =
            cvd_array_fills_tensor(b, x) ? x : cvd_build_store(b, x, cvd_array_channel_axis(x));
        result = cvd_build_layer(b, &relu, whole, NULL, whole);
    } else {
        result = cvd_build_map(b, function, x, NULL, CVD_TYPE_FLOAT);
    }
    if (result)
        result->formula = cvd_formula_of(function, x, NULL);
    return result;
}

/* Whether a constant of the shape of x is finite, and varies with the tensor's channel alone. If
 * so, *line gets one value for each channel. */
static bool is_per_channel(const cvd_builder *b, const cvd_array *x, const cvd_array *constant,
                           cvd_array *line)
{
    if (!cvd_array_is_constant(constant) || !cvd_array_fills_tensor(b, x))
        return false;
    const int64_t channels = b->graph->tensors[x->tensor].shape.dims[1];
    *line = *constant;
    line->shape = (cvd_shape){1, {channels}};
    line->steps[0] = (cvd_stride){0};
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (constant->steps[axis].channels == 0)
            continue;
        if (x->steps[axis].channels != 1 || x->shape.dims[axis] != channels)
            return false;
        line->steps[0] = constant->steps[axis];
    }
    for (int64_t c = 0; c < (line->steps[0].channels ? channels : 1); c++)
        if (!isfinite((float)cvd_array_at(line, c).value))
            return false;
    return true;
}

/* All three have one shape. NULL without a failure means that a scale cannot do it. */
static cvd_array *try_scale(cvd_builder *b, cvd_array *x, const cvd_array *gain,
                            const cvd_array *offset)
{
    cvd_array gains, offsets;
    if (!x || !gain || !offset || cvd_type_is_integer(x->type) ||
        !is_per_channel(b, x, gain, &gains) || !is_per_channel(b, x, offset, &offsets) ||
        !cvd_builder_spend(b, cvd_array_count(&gains)))
        return NULL;
    cvd_array *result = cvd_build_layer(b, &(cvd_operation){.op = CVD_OP_SCALE}, x, NULL, x);
    const cvd_layer *scale = result ? cvd_builder_producer(b, result) : NULL;
    return scale && cvd_array_read(b, &gains, scale->weights) &&
                   cvd_array_read(b, &offsets, scale->bias)
               ? result
               : NULL;
}

/* Adds a scale layer if the producer of x could be fused with one; else returns NULL. */
static cvd_array *try_fusable(cvd_builder *b, cvd_function_kind kind, cvd_array *x,
                              cvd_array *constant)
{
    const cvd_layer *producer = cvd_builder_producer(b, x);
    if (!producer ||
        (!cvd_op_convolves(producer->operation.op) && producer->operation.op != CVD_OP_SCALE))
        return NULL;
    if (kind == CVD_FN_ADD)
        return try_scale(b, x, cvd_build_broadcast(b, cvd_build_scalar(b, 1), x), constant);
    return kind == CVD_FN_MUL
               ? try_scale(b, x, constant, cvd_build_broadcast(b, cvd_build_scalar(b, 0), x))
               : NULL;
}

static bool have_one_layout(const cvd_builder *b, const cvd_array *x, const cvd_array *y)
{
    return cvd_array_fills_tensor(b, x) && cvd_array_fills_tensor(b, y) &&
           cvd_array_same_steps(x, y) &&
           cvd_shape_equal(&b->graph->tensors[x->tensor].shape,
                           &b->graph->tensors[y->tensor].shape);
}

/* Both have one shape, and at least one is computed. */
static cvd_array *combine(cvd_builder *b, cvd_function_kind kind, cvd_array *x, cvd_array *y)
{
    if (kind == CVD_FN_ADD && have_one_layout(b, x, y))
        return cvd_build_layer(b, &(cvd_operation){.op = CVD_OP_ADD}, x, y, x);
    cvd_array *scaled =
        cvd_array_is_constant(x) ? try_fusable(b, kind, y, x) : try_fusable(b, kind, x, y);
    return scaled ? scaled : cvd_build_map(b, (cvd_function){.kind = kind}, x, y, CVD_TYPE_FLOAT);
}

cvd_array *cvd_build_binary(cvd_builder *b, cvd_function_kind kind, cvd_array *x, cvd_array *y)
{
    if (x && !cvd_type_is_integer(x->type))
        y = cvd_build_cast(b, y, CVD_TYPE_FLOAT);
    if (!x || !y)
        return NULL;
    const bool folds =
        !cvd_type_is_integer(x->type) && cvd_array_is_constant(x) && cvd_array_is_constant(y);
    cvd_array rooms[2];
    cvd_array *wide_x =
        folds ? cvd_build_broadcast_briefly(b, x, y, &rooms[0]) : cvd_build_broadcast(b, x, y);
    cvd_array *wide_y =
        folds ? cvd_build_broadcast_briefly(b, y, x, &rooms[1]) : cvd_build_broadcast(b, y, x);
    if (!wide_x || !wide_y)
        return NULL;
    const cvd_function function = {.kind = kind};
    if (cvd_type_is_integer(x->type))
        return cvd_build_integer_map(b, function, wide_x, wide_y);
    const bool compares = kind == CVD_FN_EQUAL || kind == CVD_FN_LESS;
    if (compares || cvd_array_count(wide_x) == 0 || folds)
        return cvd_build_map(b, function, wide_x, wide_y,
                             compares ? CVD_TYPE_BOOL : CVD_TYPE_FLOAT);

    cvd_formula formula = cvd_formula_of(function, x, y);
    if (formula.x &&
        !(cvd_shape_equal(&formula.x->shape, &wide_x->shape) && cvd_same_batch(formula.x, wide_x)))
        formula.x = NULL;
    cvd_function activation;
    if (cvd_match_activation(&formula, &activation)) /* a pass drops its unused parts */
        return cvd_build_unary(b, activation, formula.x);
    cvd_array *result = combine(b, kind, wide_x, wide_y);
    if (result)
        result->formula = formula;
    return result;
}

cvd_array *cvd_build_affine(cvd_builder *b, cvd_array *x, cvd_array *gain, cvd_array *offset)
{
    cvd_array rooms[2];
    const cvd_array *wide_offset =
        cvd_build_broadcast_briefly(b, offset ? offset : cvd_build_scalar(b, 0), x, &rooms[0]);
    const cvd_array *wide_gain = cvd_build_broadcast_briefly(b, gain, x, &rooms[1]);
    if (!wide_gain || !wide_offset)
        return NULL;
    if (!cvd_shape_equal(&wide_gain->shape, &x->shape) ||
        !cvd_shape_equal(&wide_offset->shape, &x->shape))
        return cvd_build_fail(b, "its scale or bias does not suit shape %s",
                              cvd_shape_format(&x->shape).text);
    cvd_array *result = try_scale(b, x, wide_gain, wide_offset);
    if (result)
        return result;
    result = cvd_build_binary(b, CVD_FN_MUL, x, gain);
    return offset ? cvd_build_binary(b, CVD_FN_ADD, result, offset) : result;
}
