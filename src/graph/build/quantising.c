/* Quantising and dequantising. Quantised values are held as floats here, and a matching pair of the
 * two operations becomes one quantiser. */
#include "graph/build/internal.h"

#include <math.h>

static bool is_uniform(const cvd_scaling *scaling)
{
    return cvd_array_count(scaling->scale) == 1;
}

/* The scale is alpha and the zero point beta. */
static cvd_function function_at(cvd_function_kind kind, const cvd_scaling *scaling, int64_t index)
{
    return (cvd_function){kind, (float)cvd_array_at(scaling->scale, index).value,
                          scaling->zero ? (float)cvd_array_at(scaling->zero, index).value : 0};
}

static bool suits(cvd_builder *b, const cvd_array *x, const cvd_scaling *scaling)
{
    const int64_t count = cvd_array_count(scaling->scale);
    if (scaling->zero && cvd_array_count(scaling->zero) != count)
        (void)cvd_build_fail(b, "its scale has shape %s, but its zero point %s",
                             cvd_shape_format(&scaling->scale->shape).text,
                             cvd_shape_format(&scaling->zero->shape).text);
    else if (count != 1 && cvd_is_batch_axis(x, scaling->axis))
        (void)cvd_build_fail_batch(b);
    else if (count != 1 &&
             (scaling->scale->shape.rank != 1 || count != x->shape.dims[scaling->axis]))
        (void)cvd_build_fail(b, "its scale of shape %s does not suit axis %d of %s",
                             cvd_shape_format(&scaling->scale->shape).text, scaling->axis,
                             cvd_shape_format(&x->shape).text);
    return !b->failed;
}

static float quantise(cvd_function function, float x)
{
    const cvd_function unit = {function.kind, 1, function.beta};
    return (float)cvd_function_value(unit, x / function.alpha, 0) + function.beta;
}

static float dequantise(cvd_function function, float quantised)
{
    return (quantised - function.beta) * function.alpha;
}

/* This takes one pass and one buffer, since the constant may be a model's weights. */
static cvd_array *convert_constant(cvd_builder *b, cvd_function_kind kind, const cvd_array *x,
                                   const cvd_scaling *scaling, float (*each)(cvd_function, float))
{
    const int64_t count = cvd_array_count(x), scales = cvd_array_count(scaling->scale);
    float *values = cvd_builder_spend(b, count) ? cvd_builder_alloc(b, count, sizeof(float)) : NULL;
    if (!values || !cvd_array_read(b, x, values))
        return NULL;
    int64_t run = 1;
    for (int axis = scales == 1 ? 0 : scaling->axis + 1; axis < x->shape.rank; axis++)
        run *= x->shape.dims[axis];
    for (int64_t first = 0; first < count; first += run) {
        const cvd_function function = function_at(kind, scaling, first / run % scales);
        for (int64_t i = first; i < first + run; i++)
            values[i] = each(function, values[i]);
    }
    cvd_array *result = cvd_build_constant(b, &x->shape, CVD_HOST_F32, values);
    if (result)
        result->batch = x->batch;
    return result;
}

/* Combines x with the scales or the zero points, which are broadcast along their axis. */
static cvd_array *combine(cvd_builder *b, cvd_function_kind kind, cvd_array *x, cvd_array *numbers,
                          const cvd_scaling *scaling)
{
    if (!x || !numbers)
        return x;
    return cvd_build_binary(b, kind, x,
                            is_uniform(scaling)
                                ? cvd_build_scalar(b, cvd_array_at(numbers, 0).value)
                                : cvd_build_along(b, numbers, x, scaling->axis));
}

static cvd_array *quantise_tensor(cvd_builder *b, cvd_function_kind kind, cvd_array *x,
                                  const cvd_scaling *scaling)
{
    cvd_array *steps = combine(b, CVD_FN_DIV, x, scaling->scale, scaling);
    if (kind != CVD_FN_QUANTISE_FP8) { /* a tie is settled before the zero point is added */
        steps = cvd_build_unary(b, (cvd_function){.kind = CVD_FN_ROUND}, steps);
        steps = combine(b, CVD_FN_ADD, steps, scaling->zero, scaling);
    }
    return cvd_build_unary(b, (cvd_function){kind, 1, 0}, steps);
}

static bool scales_can_divide(cvd_builder *b, cvd_function_kind kind, const cvd_scaling *scaling)
{
    for (int64_t i = 0; !b->failed && i < cvd_array_count(scaling->scale); i++) {
        const cvd_function function = function_at(kind, scaling, i);
        if (!(function.alpha > 0 && isfinite(function.alpha)))
            (void)cvd_build_fail(b, "its scale is %g, and must be finite and above 0",
                                 function.alpha);
        else if (kind == CVD_FN_QUANTISE_FP8 && function.beta != 0)
            (void)cvd_build_fail(b, "its zero point is %g, and must be 0 for floats",
                                 function.beta);
    }
    return !b->failed;
}

cvd_array *cvd_build_quantise(cvd_builder *b, cvd_function_kind kind, cvd_array *x,
                              const cvd_scaling *scaling)
{
    const cvd_type type = kind == CVD_FN_QUANTISE_FP8    ? CVD_TYPE_FLOAT
                          : kind == CVD_FN_QUANTISE_INT8 ? CVD_TYPE_INT8
                                                         : CVD_TYPE_UINT8;
    x = cvd_build_cast(b, x, CVD_TYPE_FLOAT);
    if (!x || !suits(b, x, scaling) || !scales_can_divide(b, kind, scaling))
        return NULL;
    if (cvd_array_is_constant(x))
        return cvd_build_retype(b, convert_constant(b, kind, x, scaling, quantise), type);
    if (!is_uniform(scaling))
        return cvd_build_retype(b, quantise_tensor(b, kind, x, scaling), type);

    /* If only a matching dequantisation reads the quantised values, a pass drops their layers. */
    const cvd_function function = function_at(kind, scaling, 0);
    cvd_array *rounded = cvd_build_unary(b, function, x);
    cvd_array *quantised = cvd_build_retype(b, quantise_tensor(b, kind, rounded, scaling), type);
    if (quantised)
        quantised->quantisation = (cvd_quantised){rounded, function};
    return quantised;
}

cvd_array *cvd_build_dequantise(cvd_builder *b, cvd_array *quantised, const cvd_scaling *scaling)
{
    if (!quantised || !suits(b, quantised, scaling))
        return NULL;
    if (cvd_array_is_constant(quantised))
        return convert_constant(b, CVD_FN_COPY, quantised, scaling, dequantise);
    const cvd_quantised *quantisation = &quantised->quantisation;
    if (quantisation->rounded && is_uniform(scaling)) {
        const cvd_function back = function_at(quantisation->function.kind, scaling, 0);
        if (back.alpha == quantisation->function.alpha && back.beta == quantisation->function.beta)
            return quantisation->rounded;
    }
    cvd_array *steps = combine(b, CVD_FN_SUB, cvd_build_cast(b, quantised, CVD_TYPE_FLOAT),
                               scaling->zero, scaling);
    return combine(b, CVD_FN_MUL, steps, scaling->scale, scaling);
}
