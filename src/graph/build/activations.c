/* Matches SiLU, GELU, Mish, hard sigmoid and hard swish where a file writes them in parts. Each
 * result of scalar arithmetic is kept in one normal form, so the order in which an exporter happens
 * to scale, shift and multiply makes no difference. */
#include "graph/build/internal.h"

#include <math.h>

/* Files round such numbers as 1 / 6 to fp32. */
static bool is_near(double x, double wanted)
{
    return fabs(x - wanted) <= 3e-7 * fabs(wanted);
}

static bool is_scalar(const cvd_array *x, double *value)
{
    if (!cvd_array_is_constant(x) || cvd_array_count(x) != 1)
        return false;
    *value = cvd_array_at(x, 0).value;
    return isfinite(*value);
}

static cvd_formula itself(cvd_array *x)
{
    return (cvd_formula){.x = x, .slope = 1, .gain = 1};
}

static cvd_formula recorded_formula(cvd_array *x)
{
    return x->formula.x ? x->formula : itself(x);
}

/* Whether it is gain * x + offset. */
static bool is_affine(const cvd_formula *f)
{
    return f->inner.kind == CVD_FN_COPY && !f->times_x;
}

static cvd_formula unary_formula(cvd_function function, cvd_array *x)
{
    cvd_formula f = recorded_formula(x);
    if (function.kind == CVD_FN_TANH && f.inner.kind == CVD_FN_SOFTPLUS && !f.times_x &&
        f.gain == 1 && f.offset == 0) {
        f.inner.kind = CVD_FN_MISH; /* stands for its gate, tanh(softplus()) */
        return f;
    }
    if (function.kind != CVD_FN_SIGMOID && function.kind != CVD_FN_ERF &&
        function.kind != CVD_FN_CLIP && function.kind != CVD_FN_HARD_SIGMOID &&
        function.kind != CVD_FN_SOFTPLUS)
        return (cvd_formula){0};
    if (!is_affine(&f))
        f = itself(x);
    f = (cvd_formula){.x = f.x, .inner = function, .slope = f.gain, .shift = f.offset, .gain = 1};
    if (function.kind == CVD_FN_HARD_SIGMOID) {
        f.inner = (cvd_function){CVD_FN_CLIP, 0, 1};
        f.slope *= function.alpha;
        f.shift = f.shift * function.alpha + function.beta;
    }
    return f;
}

static cvd_formula scalar_formula(cvd_function_kind kind, cvd_array *x, double scalar)
{
    cvd_formula f = recorded_formula(x);
    if (kind == CVD_FN_MUL || kind == CVD_FN_DIV) {
        const double factor = kind == CVD_FN_MUL ? scalar : 1 / scalar;
        f.gain *= factor;
        f.offset *= factor;
    } else if (kind == CVD_FN_ADD || kind == CVD_FN_SUB) {
        f = f.times_x ? itself(x) : f;
        f.offset += kind == CVD_FN_ADD ? scalar : -scalar;
    } else {
        f.x = NULL;
    }
    return f;
}

/* A gate times a multiple of its own x. */
static cvd_formula product_formula(cvd_array *gate, cvd_array *other)
{
    cvd_formula f = gate->formula;
    const cvd_formula factor = f.x == other ? itself(other) : recorded_formula(other);
    if (f.x != factor.x || f.times_x || !is_affine(&factor) || factor.offset != 0)
        return (cvd_formula){0};
    f.times_x = true;
    f.gain *= factor.gain;
    f.offset *= factor.gain;
    return f;
}

cvd_formula cvd_formula_of(cvd_function function, cvd_array *x, cvd_array *y)
{
    double scalar;
    if (cvd_type_is_integer(x->type))
        return (cvd_formula){0};
    if (!y)
        return unary_formula(function, x);
    if (is_scalar(y, &scalar))
        return scalar_formula(function.kind, x, scalar);
    if (is_scalar(x, &scalar) && (function.kind == CVD_FN_ADD || function.kind == CVD_FN_MUL))
        return scalar_formula(function.kind, y, scalar);
    if (function.kind != CVD_FN_MUL)
        return (cvd_formula){0};
    const cvd_formula gated = product_formula(x, y);
    return gated.x ? gated : product_formula(y, x);
}

bool cvd_match_activation(const cvd_formula *f, cvd_function *out)
{
    const cvd_function inner = f->inner;
    if (!f->x || !isfinite((float)f->slope) || !isfinite((float)f->shift))
        return false;
    if (inner.kind == CVD_FN_CLIP) {
        *out = (cvd_function){f->times_x ? CVD_FN_HARD_SWISH : CVD_FN_HARD_SIGMOID,
                              (float)(f->slope * f->gain), (float)(f->shift * f->gain)};
        /* A plain clip is left alone: it is one layer anyway, and may yet be part of a match. */
        return inner.alpha == 0 && inner.beta > 0 && is_near(f->gain * inner.beta, 1) &&
               f->offset == 0 && (f->times_x || f->gain != 1);
    }
    if (!f->times_x || f->shift != 0)
        return false;
    if (inner.kind == CVD_FN_ERF) {
        *out = (cvd_function){.kind = CVD_FN_GELU};
        return is_near(f->slope, M_SQRT1_2) && f->gain == 0.5 && f->offset == 0.5;
    }
    *out = inner.kind == CVD_FN_MISH ? inner : (cvd_function){CVD_FN_SILU, (float)f->slope, 0};
    return f->gain == 1 && f->offset == 0 &&
           (inner.kind == CVD_FN_SIGMOID || (inner.kind == CVD_FN_MISH && f->slope == 1));
}
