/* Rules for the operators that read a shape, make an array of one, or regroup axes. */
#include "formats/onnx/counted/counted.h"

cvd_array *cvd_counted_shape(const cvd_onnx_node *node)
{
    const cvd_counted x = cvd_counted_of(node->inputs[0]);
    const int rank = x.padded->shape.rank;
    const cvd_array *capacities = cvd_onnx_lower_padded(node, NULL, 0);
    const int64_t start = cvd_onnx_int(node, "start", 0);
    const int64_t first = start < 0 ? cvd_max(start + rank, 0) : cvd_min(start, rank);
    return capacities
               ? cvd_build_size_list(node->b, x.sizes + first, &capacities->shape, CVD_TYPE_INT64)
               : NULL;
}

static cvd_size product(cvd_builder *b, const cvd_size *sizes, int first, int end)
{
    cvd_size all = cvd_known_size(1);
    for (int axis = first; axis < end; axis++)
        all = cvd_size_apply(b, CVD_FN_MUL, all, sizes[axis]);
    return all;
}

cvd_array *cvd_counted_size(const cvd_onnx_node *node)
{
    const cvd_counted x = cvd_counted_of(node->inputs[0]);
    const cvd_size all = product(node->b, x.sizes, 0, x.padded->shape.rank);
    return cvd_build_size_list(node->b, &all, &(cvd_shape){0}, CVD_TYPE_INT64);
}

static cvd_shape capacities_of(const cvd_size *sizes, int rank)
{
    cvd_shape shape = {.rank = rank};
    for (int axis = 0; axis < rank; axis++)
        shape.dims[axis] = sizes[axis].most;
    return shape;
}

/* A shape, as `outer` lines that each have some number of runs of `inner` elements. */
typedef struct {
    int axis; /* that counts the runs; the rank if all sizes are known */
    int64_t outer, inner;
    bool regular; /* no other size is unknown, and none is 0 */
} runs;

static runs runs_of(const cvd_size *sizes, int rank)
{
    runs r = {.axis = rank, .regular = true};
    cvd_shape before = {0}, after = {0};
    for (int axis = 0; axis < rank; axis++) {
        cvd_shape *side = r.axis < rank ? &after : &before;
        if (r.axis == rank && !cvd_size_is_known(sizes[axis]))
            r.axis = axis;
        else if (cvd_size_is_known(sizes[axis]) && sizes[axis].most > 0)
            side->dims[side->rank++] = sizes[axis].most;
        else
            r.regular = false;
    }
    r.outer = cvd_shape_elements(&before);
    r.inner = cvd_shape_elements(&after);
    r.regular &= r.outer <= CVD_MAX_ELEMENTS && r.inner <= CVD_MAX_ELEMENTS;
    return r;
}

/* Deals the elements in use, `used` of each line of x, into other lines. */
static cvd_array *deal(cvd_builder *b, cvd_array *x, int64_t lines, cvd_size used,
                       int64_t new_lines, cvd_size new_used)
{
    const int64_t all = cvd_array_count(x);
    cvd_array *firsts = cvd_build_binary(b, CVD_FN_MUL, cvd_build_places(b, new_lines),
                                         cvd_size_array(b, new_used));
    cvd_array *ranks = cvd_build_binary(b, CVD_FN_ADD, cvd_build_unsqueeze(b, firsts, 1),
                                        cvd_build_places(b, new_used.most));
    cvd_array *length = cvd_size_array(b, cvd_size_with(b, CVD_FN_MAX, used, 1));
    cvd_array *starts =
        cvd_build_binary(b, CVD_FN_MUL, cvd_build_binary(b, CVD_FN_DIV, ranks, length),
                         cvd_size_array(b, cvd_known_size(all / lines)));
    cvd_array *places =
        cvd_build_binary(b, CVD_FN_ADD, starts, cvd_build_binary(b, CVD_FN_MOD, ranks, length));
    return cvd_build_pick(b, cvd_build_reshape(b, x, &(cvd_shape){1, {all}}, CVD_NO_BATCH), 0,
                          places);
}

/* The size of the axis `open`, if there is one, is whatever is left. */
static cvd_array *regroup(const cvd_onnx_node *node, cvd_size *sizes, int rank, int open)
{
    cvd_builder *b = node->b;
    const cvd_counted x = cvd_counted_of(node->inputs[0]);
    const int old_rank = x.padded->shape.rank;
    const runs from = runs_of(x.sizes, old_rank);
    const cvd_size count = from.axis < old_rank ? x.sizes[from.axis] : cvd_known_size(1);
    runs to = runs_of(sizes, rank);
    if (open >= 0 && from.regular && to.regular) {
        const int64_t each = from.outer * from.inner, others = to.outer * to.inner;
        if (to.axis < rank && !cvd_same_size(sizes[to.axis], count))
            return cvd_onnx_refuse_counted(node, "work out a -1 beside another axis");
        sizes[open] = to.axis < rank ? cvd_known_size(each / others) : (cvd_size){0, 1, NULL};
        open = to.axis < rank ? -1 : open;
        to = runs_of(sizes, rank);
    }
    if (!from.regular || !to.regular)
        return cvd_onnx_refuse_counted(node, "reshape an empty tensor, or one with a second axis");

    const int64_t each = from.outer * from.inner, new_each = to.outer * to.inner;
    const cvd_size total = cvd_size_with(b, CVD_FN_MUL, count, each);
    cvd_size new_count = each % new_each == 0 ? cvd_size_with(b, CVD_FN_MUL, count, each / new_each)
                                              : cvd_size_with(b, CVD_FN_DIV, total, new_each);
    if (each % new_each != 0)
        cvd_require_equal(b, total, cvd_size_with(b, CVD_FN_MUL, new_count, new_each));
    if (open < 0)
        new_count =
            cvd_require_equal(b, to.axis < rank ? sizes[to.axis] : cvd_known_size(1), new_count);
    if (to.axis < rank)
        sizes[to.axis] = new_count;

    const cvd_shape shape = capacities_of(sizes, rank);
    cvd_array *lines;
    if (from.outer == to.outer || (from.outer == 1 && cvd_size_is_known(new_count))) {
        const cvd_shape old = {2, {from.outer, count.most * from.inner}};
        lines = cvd_build_with_capacity(b, cvd_build_reshape(b, x.padded, &old, CVD_NO_BATCH), 1,
                                        cvd_shape_elements(&shape) / from.outer);
    } else {
        lines = deal(b, x.padded, from.outer, cvd_size_with(b, CVD_FN_MUL, count, from.inner),
                     to.outer, cvd_size_with(b, CVD_FN_MUL, new_count, to.inner));
    }
    return cvd_build_counted(b, cvd_build_reshape(b, lines, &shape, CVD_NO_BATCH), sizes);
}

/* Gives the rank; -1 after a failure. */
static int read_shape(const cvd_onnx_node *node, int input, cvd_size sizes[CVD_MAX_RANK])
{
    const cvd_size_list given = cvd_onnx_get_sizes(node, input, NULL);
    if (given.count > CVD_MAX_RANK)
        (void)cvd_build_fail(node->b, "it makes a tensor of more than %d axes", CVD_MAX_RANK);
    for (int axis = 0; axis < given.count && !node->b->failed; axis++)
        sizes[axis] = given.sizes[axis];
    return node->b->failed ? -1 : given.count;
}

cvd_array *cvd_counted_reshape(const cvd_onnx_node *node)
{
    const cvd_counted x = cvd_counted_of(node->inputs[0]);
    cvd_size sizes[CVD_MAX_RANK];
    const int rank = read_shape(node, 1, sizes);
    int open = -1;
    for (int axis = 0; axis < rank; axis++) {
        if (cvd_size_is(sizes[axis], 0) && !cvd_onnx_int(node, "allowzero", 0))
            sizes[axis] = x.sizes[axis];
        else if (cvd_size_is(sizes[axis], -1) && open < 0)
            sizes[open = axis] = cvd_known_size(1);
    }
    return rank < 0 ? NULL : regroup(node, sizes, rank, open);
}

cvd_array *cvd_counted_flatten(const cvd_onnx_node *node)
{
    const cvd_counted x = cvd_counted_of(node->inputs[0]);
    const int rank = x.padded->shape.rank;
    const int64_t given = cvd_onnx_int(node, "axis", 1);
    const int split = given == rank ? rank : cvd_onnx_axis(node, given, rank);
    const int open = cvd_counted_axes(&x) >> split != 0;
    cvd_size sizes[2];
    sizes[open] = cvd_known_size(1);
    sizes[!open] = product(node->b, x.sizes, open ? 0 : split, open ? split : rank);
    return regroup(node, sizes, 2, open);
}

cvd_array *cvd_counted_transpose(const cvd_onnx_node *node)
{
    const cvd_counted x = cvd_counted_of(node->inputs[0]);
    const int rank = x.padded->shape.rank;
    const cvd_onnx_list given = cvd_onnx_get_list(node, CVD_NO_INPUT, "perm");
    int order[CVD_MAX_RANK];
    cvd_size sizes[CVD_MAX_RANK] = {{0}};
    for (int axis = cvd_onnx_axes(node, given, rank, order); axis-- > 0;)
        sizes[axis] = x.sizes[given.numbers ? order[axis] : rank - 1 - axis];
    return cvd_build_counted(node->b, cvd_onnx_lower_padded(node, NULL, 0), sizes);
}

cvd_array *cvd_counted_squeeze(const cvd_onnx_node *node)
{
    cvd_counted x = cvd_counted_of(node->inputs[0]);
    const cvd_onnx_list given = cvd_onnx_get_list(node, 1, "axes");
    if (given.count == 0)
        return cvd_onnx_refuse_counted(node, "go without axes for a tensor");
    const unsigned axes = cvd_onnx_axis_set(node, given, x.padded->shape.rank);
    cvd_size sizes[CVD_MAX_RANK];
    for (int axis = 0, kept = 0; axis < x.padded->shape.rank; axis++) {
        if (!cvd_axis_in(axes, axis))
            sizes[kept++] = x.sizes[axis];
        else if (!cvd_size_is_known(x.sizes[axis]))
            x.sizes[axis] = cvd_require_equal(node->b, x.sizes[axis], cvd_known_size(1));
    }
    cvd_array *fitted = cvd_build_fitted(node->b, x.padded, x.sizes);
    return cvd_build_counted(node->b, cvd_build_squeeze(node->b, fitted, axes), sizes);
}

cvd_array *cvd_counted_unsqueeze(const cvd_onnx_node *node)
{
    const cvd_counted x = cvd_counted_of(node->inputs[0]);
    cvd_array *padded = cvd_onnx_lower_padded(node, NULL, 0);
    if (!padded)
        return NULL;
    const unsigned axes =
        cvd_onnx_axis_set(node, cvd_onnx_get_list(node, 1, "axes"), padded->shape.rank);
    cvd_size sizes[CVD_MAX_RANK];
    for (int axis = 0, old = 0; axis < padded->shape.rank; axis++)
        sizes[axis] = cvd_axis_in(axes, axis) ? cvd_known_size(1) : x.sizes[old++];
    return cvd_build_counted(node->b, padded, sizes);
}

static cvd_array *expand_to_input(const cvd_onnx_node *node, cvd_array *array, int input)
{
    cvd_builder *b = node->b;
    cvd_size wanted[CVD_MAX_RANK], sizes[CVD_MAX_RANK];
    const int given = read_shape(node, input, wanted);
    if (!array || given < 0)
        return NULL;
    cvd_counted x = cvd_counted_of(array);
    const int rank = (int)cvd_max(given, array->shape.rank);
    for (int axis = 0; axis < rank; axis++) {
        const int own = axis - (rank - array->shape.rank), other = axis - (rank - given);
        sizes[axis] = other < 0 ? cvd_known_size(1) : wanted[other];
        if (own < 0 || cvd_size_is(x.sizes[own], 1))
            sizes[axis] = cvd_require_capacity(b, sizes[axis]);
        else if (cvd_size_is(sizes[axis], 1))
            sizes[axis] = x.sizes[own];
        else
            sizes[axis] = x.sizes[own] = cvd_require_equal(b, x.sizes[own], sizes[axis]);
    }
    const cvd_shape shape = capacities_of(sizes, rank);
    cvd_array *fitted = cvd_build_fitted(b, x.padded, x.sizes);
    return cvd_build_counted(b, cvd_build_expand(b, fitted, &shape, CVD_NO_BATCH), sizes);
}

cvd_array *cvd_counted_expand(const cvd_onnx_node *node)
{
    return expand_to_input(node, node->inputs[0], 1);
}

cvd_array *cvd_counted_constant_of_shape(const cvd_onnx_node *node)
{
    cvd_array *no_axes = cvd_build_places(node->b, 0);
    return expand_to_input(node, cvd_onnx_lower_padded(node, &no_axes, 1), 0);
}

cvd_array *cvd_counted_range(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    const cvd_size_list first = cvd_onnx_get_sizes(node, 0, NULL);
    const cvd_size_list end = cvd_onnx_get_sizes(node, 1, NULL);
    const int64_t step = cvd_onnx_integer(node, cvd_onnx_get_list(node, 2, NULL), 0, 0);
    if (first.count != 1 || end.count != 1 || step == 0)
        return cvd_build_fail(b, "it needs one start, one limit and a step other than 0");
    const cvd_size count =
        cvd_require_capacity(b, cvd_size_of_range(b, *first.sizes, *end.sizes, step));
    cvd_array *range = cvd_build_binary(
        b, CVD_FN_ADD, cvd_build_range(b, 0, (double)step, count.most, CVD_TYPE_INT64),
        cvd_size_array(b, *first.sizes));
    return cvd_build_counted(b, cvd_build_cast(b, range, node->inputs[0]->type), &count);
}
