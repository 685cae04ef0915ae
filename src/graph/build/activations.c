/* Recognises SiLU, GELU, Mish, hard sigmoid and hard swish where a file spells them out. Each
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

static cvd_spelled itself(cvd_array *x)
{
    return (cvd_spelled){.x = x, .slope = 1, .gain = 1};
}

static cvd_spelled spelling_of(cvd_array *x)
{
    return x->spelling.x ? x->spelling : itself(x);
}

/* Whether it is gain * x + offset. */
static bool is_affine(const cvd_spelled *s)
{
    return s->inner.kind == CVD_FN_COPY && !s->times_x;
}

static cvd_spelled spell_unary(cvd_function function, cvd_array *x)
{
    cvd_spelled s = spelling_of(x);
    if (function.kind == CVD_FN_TANH && s.inner.kind == CVD_FN_SOFTPLUS && !s.times_x &&
        s.gain == 1 && s.offset == 0) {
        s.inner.kind = CVD_FN_MISH; /* stands for its gate, tanh(softplus()) */
        return s;
    }
    if (function.kind != CVD_FN_SIGMOID && function.kind != CVD_FN_ERF &&
        function.kind != CVD_FN_CLIP && function.kind != CVD_FN_HARD_SIGMOID &&
        function.kind != CVD_FN_SOFTPLUS)
        return (cvd_spelled){0};
    if (!is_affine(&s))
        s = itself(x);
    s = (cvd_spelled){.x = s.x, .inner = function, .slope = s.gain, .shift = s.offset, .gain = 1};
    if (function.kind == CVD_FN_HARD_SIGMOID) {
        s.inner = (cvd_function){CVD_FN_CLIP, 0, 1};
        s.slope *= function.alpha;
        s.shift = s.shift * function.alpha + function.beta;
    }
    return s;
}

static cvd_spelled spell_with_scalar(cvd_function_kind kind, cvd_array *x, double scalar)
{
    cvd_spelled s = spelling_of(x);
    if (kind == CVD_FN_MUL || kind == CVD_FN_DIV) {
        const double factor = kind == CVD_FN_MUL ? scalar : 1 / scalar;
        s.gain *= factor;
        s.offset *= factor;
    } else if (kind == CVD_FN_ADD || kind == CVD_FN_SUB) {
        s = s.times_x ? itself(x) : s;
        s.offset += kind == CVD_FN_ADD ? scalar : -scalar;
    } else {
        s.x = NULL;
    }
    return s;
}

/* A gate times a multiple of its own x. */
static cvd_spelled spell_product(cvd_array *gate, cvd_array *other)
{
    cvd_spelled s = gate->spelling;
    const cvd_spelled factor = s.x == other ? itself(other) : spelling_of(other);
    if (s.x != factor.x || s.times_x || !is_affine(&factor) || factor.offset != 0)
        return (cvd_spelled){0};
    s.times_x = true;
    s.gain *= factor.gain;
    s.offset *= factor.gain;
    return s;
}

cvd_spelled cvd_spell(cvd_function function, cvd_array *x, cvd_array *y)
{
    double scalar;
    if (x->integer)
        return (cvd_spelled){0};
    if (!y)
        return spell_unary(function, x);
    if (is_scalar(y, &scalar))
        return spell_with_scalar(function.kind, x, scalar);
    if (is_scalar(x, &scalar) && (function.kind == CVD_FN_ADD || function.kind == CVD_FN_MUL))
        return spell_with_scalar(function.kind, y, scalar);
    if (function.kind != CVD_FN_MUL)
        return (cvd_spelled){0};
    const cvd_spelled gated = spell_product(x, y);
    return gated.x ? gated : spell_product(y, x);
}

bool cvd_spelling_is_activation(const cvd_spelled *s, cvd_function *out)
{
    const cvd_function inner = s->inner;
    if (!s->x || !isfinite((float)s->slope) || !isfinite((float)s->shift))
        return false;
    if (inner.kind == CVD_FN_CLIP) {
        *out = (cvd_function){s->times_x ? CVD_FN_HARD_SWISH : CVD_FN_HARD_SIGMOID,
                              (float)(s->slope * s->gain), (float)(s->shift * s->gain)};
        /* A clip that is not scaled may yet become part of something, and is one step anyway. */
        return inner.alpha == 0 && inner.beta > 0 && is_near(s->gain * inner.beta, 1) &&
               s->offset == 0 && (s->times_x || s->gain != 1);
    }
    if (!s->times_x || s->shift != 0)
        return false;
    if (inner.kind == CVD_FN_ERF) {
        *out = (cvd_function){.kind = CVD_FN_GELU};
        return is_near(s->slope, M_SQRT1_2) && s->gain == 0.5 && s->offset == 0.5;
    }
    *out = inner.kind == CVD_FN_MISH ? inner : (cvd_function){CVD_FN_SILU, (float)s->slope, 0};
    return s->gain == 1 && s->offset == 0 &&
           (inner.kind == CVD_FN_SIGMOID || (inner.kind == CVD_FN_MISH && s->slope == 1));
}
