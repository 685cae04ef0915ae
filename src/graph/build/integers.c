/* Conversions between types, and arithmetic on integers. That is done in 64 bits, and a narrower
 * type's result is then wrapped, so kernels need to know only the one integer type. */
#include "graph/build/internal.h"

#include <math.h>

enum { LIMB_BITS = 22, MOST_EXACT_FLOAT = 1 << 24 };

static cvd_array *map_to(cvd_builder *b, cvd_function_kind kind, cvd_array *x, cvd_array *y,
                         cvd_type type)
{
    return cvd_build_map(b, (cvd_function){.kind = kind}, x, y, type);
}

cvd_array *cvd_build_retype(cvd_builder *b, cvd_array *x, cvd_type type)
{
    if (!x || x->type == type)
        return x;
    cvd_array *result = cvd_build_clone(b, x);
    if (result)
        result->type = type;
    return result;
}

cvd_array *cvd_build_cast(cvd_builder *b, cvd_array *x, cvd_type type)
{
    type = cvd_type_is_integer(type) ? type : CVD_TYPE_FLOAT;
    if (!x || x->type == type)
        return x;
    if (type == CVD_TYPE_BOOL) {
        cvd_array *zero = cvd_build_scalar(b, 0);
        return cvd_build_binary(b, CVD_FN_EQUAL, cvd_build_binary(b, CVD_FN_EQUAL, x, zero), zero);
    }
    const cvd_type_facts *from = cvd_type_of(x->type), *to = cvd_type_of(type);
    const bool fits =
        type == CVD_TYPE_FLOAT ||
        (cvd_type_is_integer(x->type) && from->least >= to->least && from->most <= to->most);
    if (fits && (cvd_array_is_constant(x) || cvd_type_storage(x->type) == cvd_type_storage(type)))
        return cvd_build_retype(b, x, type);
    if (fits || type == CVD_TYPE_INT64)
        return map_to(b, CVD_FN_COPY, x, NULL, type);
    const cvd_function wrap = {CVD_FN_WRAP, (float)to->least, (float)(to->most - to->least + 1)};
    return cvd_build_map(b, wrap, x, NULL, type);
}

static bool can_overflow(cvd_function_kind kind)
{
    return kind == CVD_FN_NEG || kind == CVD_FN_ABS || kind == CVD_FN_ADD || kind == CVD_FN_SUB ||
           kind == CVD_FN_MUL || kind == CVD_FN_DIV || kind == CVD_FN_POW || kind == CVD_FN_PRELU;
}

cvd_array *cvd_build_integer_map(cvd_builder *b, cvd_function function, cvd_array *x, cvd_array *y)
{
    const cvd_function_kind kind = function.kind;
    if (kind == CVD_FN_FLOOR || kind == CVD_FN_CEIL || kind == CVD_FN_ROUND || kind == CVD_FN_TRUNC)
        return x;
    if (kind == CVD_FN_EQUAL || kind == CVD_FN_LESS)
        return cvd_build_map(b, function, x, y, CVD_TYPE_BOOL);
    if (!cvd_function_takes_integers(kind) ||
        (y && kind == CVD_FN_POW && !cvd_type_is_integer(y->type))) {
        cvd_array *real = cvd_build_cast(b, x, CVD_TYPE_FLOAT);
        return cvd_build_cast(b, cvd_build_map(b, function, real, y, CVD_TYPE_FLOAT), x->type);
    }
    if (!can_overflow(kind))
        return cvd_build_map(b, function, x, y, x->type);
    return cvd_build_cast(b, cvd_build_map(b, function, x, y, CVD_TYPE_INT64), x->type);
}

/* Weights are floats, so a large integer is put together from three small ones. */
cvd_array *cvd_build_exact(cvd_builder *b, cvd_array *x)
{
    if (!x || !cvd_array_is_constant(x) || cvd_type_storage(x->type) != CVD_STORED_INT64)
        return x;
    cvd_array distinct = *x;
    for (int axis = 0; axis < x->shape.rank; axis++)
        distinct.shape.dims[axis] = x->steps[axis].channels ? x->shape.dims[axis] : 1;
    const int64_t count = cvd_array_count(&distinct);
    bool small = true;
    for (int64_t i = 0; small && i < count; i++)
        small = fabs(cvd_array_at(&distinct, i).value) <= MOST_EXACT_FLOAT;
    if (small)
        return x;
    distinct.type = CVD_TYPE_INT64;
    cvd_array *whole = NULL;
    for (int shift = 2 * LIMB_BITS; shift >= 0; shift -= LIMB_BITS) {
        cvd_array *limb = cvd_build_blank(b, &distinct);
        for (int64_t i = 0; limb && i < count; i++) {
            const int64_t bits = cvd_number_whole(cvd_array_at(&distinct, i)) >> shift;
            cvd_array_put(b, limb, i,
                          cvd_whole_number(whole ? bits & ((1 << LIMB_BITS) - 1) : bits));
        }
        cvd_array *base = cvd_build_scalar(b, 1 << LIMB_BITS);
        whole = whole ? cvd_build_binary(b, CVD_FN_ADD,
                                         cvd_build_binary(b, CVD_FN_MUL, whole, base), limb)
                      : cvd_build_on_device(b, limb);
    }
    return cvd_build_retype(b, cvd_build_expand(b, whole, &x->shape, x->batch), x->type);
}
