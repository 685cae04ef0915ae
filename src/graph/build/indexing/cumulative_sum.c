/* Running sums along an axis. */
#include "graph/build/indexing/indices.h"

/* A table's cost is quadratic, but on a short axis its kernels make up for that. A layer sums each
 * line from end to end, so a long one is cut into blocks that run side by side. */
enum { LONGEST_TABLE = 16, LONGEST_LINE = 4096, BLOCK = 256 };

static cvd_array *sum_constant(cvd_builder *b, const cvd_array *x, cvd_cumulative_sum scan)
{
    const int64_t extent = scan.lines.extent, inner = scan.lines.inner;
    cvd_array *result = cvd_build_blank(b, x);
    for (int64_t line = 0; result && line < cvd_array_count(x) / extent; line++) {
        cvd_number sum = {0};
        for (int64_t done = 0; done < extent; done++) {
            const int64_t along = scan.reverse ? extent - 1 - done : done;
            const int64_t i = (line / inner * extent + along) * inner + line % inner;
            const cvd_number next =
                cvd_number_apply(b, (cvd_function){.kind = CVD_FN_ADD},
                                 cvd_type_is_integer(x->type), sum, cvd_array_at(x, i));
            cvd_array_put(b, result, i, scan.exclusive ? sum : next);
            sum = next;
        }
    }
    return b->failed ? NULL : result;
}

static cvd_array *sum_by_table(cvd_builder *b, cvd_array *x, int axis, cvd_cumulative_sum scan)
{
    const int64_t extent = scan.lines.extent, direction = scan.reverse ? -1 : 1;
    cvd_table *table = cvd_builder_table(b, extent, extent);
    for (int64_t i = 0; table && i < extent * extent; i++) {
        const int64_t sum = i / extent, term = i % extent;
        table->taps[i] =
            (cvd_tap){(sum - term) * direction >= scan.exclusive ? (float)term : -1, 1};
    }
    return cvd_build_resample(b, x, axis, table);
}

static cvd_array *sum_in_blocks(cvd_builder *b, cvd_array *x, int axis, cvd_cumulative_sum scan)
{
    const int64_t extent = scan.lines.extent, blocks = cvd_ceil_div(extent, BLOCK);
    cvd_shape shape = x->shape;
    shape.dims[axis] = blocks * BLOCK - extent;
    cvd_array *zero = cvd_build_retype(b, cvd_build_scalar(b, 0), x->type);
    cvd_array *parts[] = {x, cvd_build_expand(b, zero, &shape, x->batch)};
    cvd_array *padded = parts[1] ? cvd_build_concat(b, parts, 2, axis) : NULL;
    cvd_array *cut = cvd_build_unsqueeze(b, padded, axis);
    if (!cut)
        return NULL;
    shape = cut->shape;
    shape.dims[axis] = blocks;
    shape.dims[axis + 1] = BLOCK;
    cut = cvd_build_reshape(b, cut, &shape, cut->batch);
    cvd_array *totals = cvd_build_reduce(b, CVD_FOLD_SUM, cut, 1U << (axis + 1));
    cvd_array *earlier = cvd_build_cumulative_sum(b, totals, axis, true, scan.reverse);
    cvd_array *within = cvd_build_cumulative_sum(b, cut, axis + 1, scan.exclusive, scan.reverse);
    cvd_array *sums = cvd_build_binary(b, CVD_FN_ADD, within, earlier);
    return cvd_build_slice(b, cvd_build_merge_axes(b, sums, axis, axis + 2), axis, 0, extent, 1);
}

static cvd_array *sum_in_a_layer(cvd_builder *b, cvd_array *x, int axis, cvd_cumulative_sum scan)
{
    const int channel_axis = cvd_array_channel_axis(x);
    scan.lines = cvd_lines_along(&x->shape, axis, channel_axis);
    const cvd_place place = cvd_place_by_axis(b, x, channel_axis);
    const cvd_operation sum = {.op = CVD_OP_CUMULATIVE_SUM, .cumulative_sum = scan};
    x = cvd_build_store(b, x, channel_axis);
    return x ? cvd_build_layer_at(b, &sum, &x->tensor, 1, &place) : NULL;
}

cvd_array *cvd_build_cumulative_sum(cvd_builder *b, cvd_array *x, int axis, bool exclusive,
                                    bool reverse)
{
    if (!x || !cvd_builder_keeps_rows(b, x, 1U << axis))
        return NULL;
    if (cvd_array_count(x) == 0)
        return x;
    const cvd_type type = x->type;
    const cvd_cumulative_sum scan = {cvd_lines_along(&x->shape, axis, CVD_FLAT), exclusive,
                                     reverse};
    x = cvd_type_is_integer(type) ? cvd_build_cast(b, x, CVD_TYPE_INT64) : x;
    if (!x)
        return NULL;
    if (cvd_array_is_constant(x))
        x = sum_constant(b, x, scan);
    else if (scan.lines.extent <= LONGEST_TABLE)
        x = sum_by_table(b, x, axis, scan);
    else if (scan.lines.extent > LONGEST_LINE && x->shape.rank < CVD_MAX_RANK)
        x = sum_in_blocks(b, x, axis, scan);
    else
        x = sum_in_a_layer(b, x, axis, scan);
    return cvd_build_cast(b, x, type);
}
