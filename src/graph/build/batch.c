#include "graph/build/batch.h"

#include "graph/build/internal.h"

#include <math.h>

cvd_array *cvd_build_with_batch(cvd_builder *b, const cvd_array *x, cvd_batch_factor batch)
{
    cvd_array *result = cvd_build_clone(b, x);
    if (result)
        result->batch = batch;
    return result;
}

static bool same_number(cvd_number x, cvd_number y)
{
    return x.value == y.value && signbit(x.value) == signbit(y.value) && x.excess == y.excess &&
           x.times_batch == y.times_batch;
}

/* Whether x is the same at every place along the axis. */
static bool repeats_along(cvd_builder *b, cvd_array *x, int axis)
{
    if (!x->steps[axis].pixels && !x->steps[axis].channels)
        return true;
    const int64_t count = cvd_array_count(x), row = count / x->shape.dims[axis];
    if (!cvd_array_is_constant(x) || !cvd_builder_spend(b, count) ||
        !(x = cvd_build_move_axis(b, x, axis, 0)))
        return false;
    for (int64_t i = row; i < count; i++)
        if (!same_number(cvd_array_at(x, i), cvd_array_at(x, i - row)))
            return false;
    return true;
}

cvd_array *cvd_build_one_row(cvd_builder *b, cvd_array *x, cvd_batch_factor batch, int64_t rows)
{
    const int axis = batch.axis;
    if (x->shape.rank + 2 > CVD_MAX_RANK || cvd_array_count(x) == 0 ||
        x->shape.dims[axis] % (rows * batch.inner) != 0)
        return x;
    cvd_shape row = x->shape, split = {.rank = x->shape.rank + 2};
    row.dims[axis] /= rows;
    for (int i = 0; i < row.rank; i++)
        split.dims[i < axis ? i : i + 2] = row.dims[i];
    split.dims[axis] = row.dims[axis] / batch.inner;
    split.dims[axis + 1] = rows;
    split.dims[axis + 2] = batch.inner;
    cvd_array *parts = cvd_build_reshape(b, x, &split, CVD_NO_BATCH);
    if (!parts || !repeats_along(b, parts, axis + 1))
        return x;
    cvd_array *first = cvd_build_slice(b, parts, axis + 1, 0, 1, 1);
    first = cvd_build_with_batch(b, cvd_build_reshape(b, first, &row, CVD_NO_BATCH), batch);
    return first ? first : x;
}
