#include "graph/build/sizes.h"

#include "base/arith.h"

bool cvd_same_size(cvd_size x, cvd_size y)
{
    if (!x.value || !y.value)
        return cvd_size_is_known(x) && cvd_size_is(y, x.least);
    return x.value->tensor == y.value->tensor && x.value->start.pixels == y.value->start.pixels &&
           x.value->start.channels == y.value->start.channels;
}

static cvd_size bounded(cvd_array *value, int64_t least, int64_t most)
{
    return least < most ? (cvd_size){least, most, value} : cvd_known_size(least);
}

cvd_size cvd_size_between(cvd_builder *b, cvd_array *x, int64_t least, int64_t most)
{
    x = cvd_build_cast(b, cvd_build_reshape(b, x, &(cvd_shape){0}, CVD_NO_BATCH), CVD_TYPE_INT64);
    if (!x || !cvd_array_is_constant(x))
        return bounded(x, least, most);
    if (cvd_array_at(x, 0).times_batch)
        (void)cvd_build_fail_batch(b);
    return cvd_known_size(cvd_number_whole(cvd_array_at(x, 0)));
}

cvd_array *cvd_size_array(cvd_builder *b, cvd_size size)
{
    if (!cvd_size_is_known(size))
        return size.value;
    int64_t *element = cvd_builder_alloc(b, 1, sizeof *element);
    if (element)
        *element = size.least;
    return cvd_build_constant(b, &(cvd_shape){0}, CVD_HOST_I64, element);
}

/* Each function is monotonic in each operand, so its extremes are at the corners, unless it wraps
 * or divides by 0 on the way. */
static cvd_size bounds_of(cvd_function_kind kind, cvd_size x, cvd_size y)
{
    if (kind == CVD_FN_EQUAL) {
        const bool same = cvd_same_size(x, y);
        return (cvd_size){same, same || (x.least <= y.most && y.least <= x.most), NULL};
    }
    const bool known = cvd_size_is_known(x) && cvd_size_is_known(y);
    const cvd_function function = {.kind = kind};
    cvd_size bounds = {INT64_MAX, INT64_MIN, NULL};
    for (int corner = 0; corner < 4; corner++) {
        const int64_t p = corner & 1 ? x.most : x.least, q = corner & 2 ? y.most : y.least;
        int64_t result;
        const bool breaks = kind == CVD_FN_ADD   ? __builtin_add_overflow(p, q, &result)
                            : kind == CVD_FN_SUB ? __builtin_sub_overflow(p, q, &result)
                            : kind == CVD_FN_MUL ? __builtin_mul_overflow(p, q, &result)
                                                 : kind == CVD_FN_DIV && y.least <= 0;
        if (breaks && !known)
            return (cvd_size){INT64_MIN, INT64_MAX, NULL};
        result = cvd_integer_value(function, p, q);
        bounds.least = cvd_min(bounds.least, result);
        bounds.most = cvd_max(bounds.most, result);
    }
    return bounds;
}

/* Whether the result is always x. */
static bool gives_first(cvd_function_kind kind, cvd_size x, cvd_size y)
{
    return kind == CVD_FN_MIN                         ? x.most <= y.least || cvd_same_size(x, y)
           : kind == CVD_FN_MAX                       ? x.least >= y.most || cvd_same_size(x, y)
           : kind == CVD_FN_ADD || kind == CVD_FN_SUB ? cvd_size_is(y, 0)
           : kind == CVD_FN_MUL || kind == CVD_FN_DIV ? cvd_size_is(y, 1)
                                                      : false;
}

cvd_size cvd_size_apply(cvd_builder *b, cvd_function_kind kind, cvd_size x, cvd_size y)
{
    if (gives_first(kind, x, y))
        return x;
    if (kind != CVD_FN_SUB && kind != CVD_FN_DIV && gives_first(kind, y, x))
        return y;
    if ((kind == CVD_FN_SUB || kind == CVD_FN_LESS) && cvd_same_size(x, y))
        return cvd_known_size(0);
    const cvd_size bounds = bounds_of(kind, x, y);
    if (cvd_size_is_known(bounds))
        return bounds;
    return cvd_size_between(b,
                            cvd_build_binary(b, kind, cvd_size_array(b, x), cvd_size_array(b, y)),
                            bounds.least, bounds.most);
}

cvd_size cvd_size_with(cvd_builder *b, cvd_function_kind kind, cvd_size x, int64_t y)
{
    return cvd_size_apply(b, kind, x, cvd_known_size(y));
}

cvd_size cvd_size_select(cvd_builder *b, cvd_size truth, cvd_size then, cvd_size otherwise)
{
    if (cvd_size_is_known(truth) || cvd_same_size(then, otherwise))
        return cvd_size_is(truth, 0) ? otherwise : then;
    const cvd_size change = cvd_size_apply(b, CVD_FN_SUB, then, otherwise);
    const cvd_size chosen =
        cvd_size_apply(b, CVD_FN_ADD, otherwise, cvd_size_apply(b, CVD_FN_MUL, change, truth));
    return bounded(chosen.value, cvd_min(then.least, otherwise.least),
                   cvd_max(then.most, otherwise.most));
}

cvd_size cvd_size_of_range(cvd_builder *b, cvd_size first, cvd_size end, int64_t step)
{
    const int64_t stride = step < 0 ? -step : step;
    cvd_size span = cvd_size_apply(b, CVD_FN_SUB, step < 0 ? first : end, step < 0 ? end : first);
    span = cvd_size_with(b, CVD_FN_ADD, cvd_size_with(b, CVD_FN_MAX, span, 0), stride - 1);
    return cvd_size_with(b, CVD_FN_DIV, span, stride);
}

static void require(cvd_builder *b, cvd_function_kind kind, cvd_size x, cvd_size y,
                    const char *fault)
{
    const cvd_size truth = bounds_of(kind, x, y);
    if (!cvd_size_is(truth, 1))
        cvd_build_require(b,
                          cvd_size_is_known(truth) ? cvd_size_array(b, truth)
                                                   : cvd_build_binary(b, kind, cvd_size_array(b, x),
                                                                      cvd_size_array(b, y)),
                          "%s", fault);
}

cvd_size cvd_require_equal(cvd_builder *b, cvd_size x, cvd_size y)
{
    require(b, CVD_FN_EQUAL, x, y, "sizes that depend on the data must be equal here, and are not");
    return bounded(x.value, cvd_max(x.least, y.least), cvd_min(x.most, y.most));
}

cvd_size cvd_require_within(cvd_builder *b, cvd_size size, cvd_size most, const char *fault)
{
    require(b, CVD_FN_LESS, cvd_known_size(-1), size, "a size is negative");
    if (size.most > most.least && !cvd_same_size(size, most))
        require(b, CVD_FN_LESS, size, cvd_size_with(b, CVD_FN_ADD, most, 1), fault);
    return bounded(size.value, cvd_min(cvd_max(size.least, 0), most.most),
                   cvd_min(size.most, most.most));
}

cvd_size cvd_require_capacity(cvd_builder *b, cvd_size size)
{
    _Static_assert(CVD_MOST_CAPACITY == 2097152, "the message quotes it");
    return cvd_require_within(
        b, size, cvd_known_size(cvd_size_is_known(size) ? CVD_MAX_ELEMENTS : CVD_MOST_CAPACITY),
        "a size that depends on the data passes the capacity of 2097152");
}
