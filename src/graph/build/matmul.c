/* Products of matrices. */
#include "graph/build/internal.h"

/* Folding one product of two constants takes about as long as making this share of a constant. */
enum { TERMS_PER_CONSTANT = 16 };

/* x [..., K] times constant weights [K, M] is a 1x1 convolution, and so is raced like one. */
static cvd_array *multiply_by_weights(cvd_builder *b, cvd_array *x, cvd_array *weights)
{
    const int last = x->shape.rank - 1;
    const cvd_array *filters = cvd_build_move_axis(b, weights, 1, 0);
    cvd_array like = *x;
    like.shape.dims[last] = weights->shape.dims[1];
    if (!filters || !cvd_builder_admits(b, &like.shape) ||
        !cvd_builder_spend(b, cvd_array_count(filters)))
        return NULL;
    const cvd_operation conv = {
        .op = CVD_OP_CONV,
        .conv = {.window = {.size = {1, 1}, .stride = {1, 1}, .dilation = {1, 1}},
                 .filters = (int)filters->shape.dims[0],
                 .groups = 1}};
    /* The order of the pixels does not matter to it, so they may stay as they are. */
    if (!cvd_array_fills_tensor(b, x) || x->steps[last].channels != 1 ||
        x->shape.dims[last] != b->graph->tensors[x->tensor].shape.dims[1]) {
        x = cvd_build_store(b, x, last);
        like = cvd_place_by_axis(b, &like, last).array;
    }
    cvd_builder_expect_filters(b, filters);
    cvd_array *result = cvd_build_layer(b, &conv, x, NULL, &like);
    return cvd_builder_read_filters(b, filters, result) ? result : NULL;
}

/* Whether a step along the axis stays within a pixel. */
static bool is_in_channels(const cvd_array *x, int axis)
{
    return x->steps[axis].channels != 0 && x->steps[axis].pixels == 0;
}

/* A place for the sums, which have the loops' shape with K cut to 1. If the heads of y lie side by
 * side in a pixel, as the values of an attention do, then so do the product's, and a projection
 * reads them with no copy. The same goes for x in a product that is written transposed. */
static cvd_place place_product(const cvd_builder *b, const cvd_array *like, const cvd_array *x,
                               const cvd_array *y)
{
    const int rows = like->shape.rank - 3, columns = rows + 1;
    const bool transposed =
        !cvd_array_is_constant(x) && is_in_channels(x, rows) && !is_in_channels(y, columns);
    const cvd_array *values = transposed ? x : y;
    const int inner = transposed ? rows : columns;
    if (cvd_array_is_constant(values) || !is_in_channels(values, inner))
        return cvd_place_by_axis(b, like, columns);

    cvd_array tokens = *like;
    for (int axis = 0; axis < rows; axis++)
        tokens.shape.dims[axis] = is_in_channels(values, axis) ? 1 : like->shape.dims[axis];
    cvd_place place = cvd_place_by_axis(b, &tokens, inner);
    place.array.shape = like->shape;
    for (int axis = rows - 1; axis >= 0; axis--) {
        if (!is_in_channels(values, axis))
            continue;
        place.array.steps[axis].channels = (int)place.tensor.dims[1];
        place.tensor.dims[1] *= like->shape.dims[axis];
    }
    cvd_shape image = b->graph->tensors[values->tensor].shape; /* keeps a feature map's lines */
    image.dims[1] = place.tensor.dims[1];
    if (image.rank == 4 && image.dims[0] == place.tensor.dims[0] &&
        cvd_shape_elements(&image) == cvd_shape_elements(&place.tensor))
        place.tensor = image;
    return place;
}

static cvd_array *multiply_constants(cvd_builder *b, const cvd_array *like, const cvd_array *x,
                                     const cvd_array *y)
{
    const int last = x->shape.rank - 1;
    const int64_t count = cvd_array_count(like), terms = x->shape.dims[last];
    cvd_array *result =
        cvd_builder_spend(b, count * terms / TERMS_PER_CONSTANT) ? cvd_build_blank(b, like) : NULL;
    const bool integer = cvd_type_is_integer(like->type);
    const cvd_function multiply = {.kind = CVD_FN_MUL}, add = {.kind = CVD_FN_ADD};
    for (int64_t i = 0; result && i < count; i++) {
        cvd_number sum = {0};
        for (int64_t term = i * terms; term < (i + 1) * terms; term++) {
            const cvd_number product = cvd_number_apply(b, multiply, integer, cvd_array_at(x, term),
                                                        cvd_array_at(y, term));
            sum = cvd_number_apply(b, add, integer, sum, product);
        }
        cvd_array_put(b, result, i, sum);
    }
    return b->failed ? NULL : result;
}

/* Broadcasts against all but the last axis, since the product of all the loops may pass any limit.
 */
static cvd_array *spread(cvd_builder *b, const cvd_array *x, const cvd_array *other)
{
    cvd_array thin = *x, like = *other;
    thin.shape.dims[x->shape.rank - 1] = like.shape.dims[other->shape.rank - 1] = 1;
    cvd_array *wide = cvd_build_broadcast(b, &thin, &like);
    if (wide) {
        wide->shape.dims[wide->shape.rank - 1] = x->shape.dims[x->shape.rank - 1];
        wide->steps[wide->shape.rank - 1] = x->steps[x->shape.rank - 1];
    }
    return wide;
}

/* Both have the shape of the loops, [..., rows, columns, K]. */
static cvd_array *sum_products(cvd_builder *b, cvd_array *x, cvd_array *y)
{
    const int last = x->shape.rank - 1;
    const bool integer = cvd_type_is_integer(x->type);
    cvd_array like = *x;
    like.shape.dims[last] = 1;
    like.type = integer ? CVD_TYPE_INT64 : x->type;
    if (cvd_array_count(x) == 0 || (cvd_array_is_constant(x) && cvd_array_is_constant(y)))
        return cvd_build_cast(b, multiply_constants(b, &like, x, y), x->type);
    /* A product with a vector reuses nothing, so it gains more from a reduction's kernels. */
    cvd_operation operation = {.op = CVD_OP_MATMUL, .matmul.nest.marked = 1U << last};
    if (integer || like.shape.dims[last - 1] == 1 || like.shape.dims[last - 2] == 1)
        operation = (cvd_operation){.op = CVD_OP_REDUCE,
                                    .reduce = {.nest.marked = 1U << last, .fold = CVD_FOLD_SUM}};
    const cvd_place place = place_product(b, &like, x, y);
    return cvd_build_cast(b, cvd_build_nest(b, operation, x, y, &place), x->type);
}

/* Both have at least two axes. */
static cvd_array *multiply_matrices(cvd_builder *b, cvd_array *x, cvd_array *y)
{
    const int x_last = x->shape.rank - 1, y_last = y->shape.rank - 1;
    if (!cvd_builder_keeps_rows(b, x, 1U << x_last) ||
        !cvd_builder_keeps_rows(b, y, 1U << (y_last - 1)))
        return NULL;
    if (x->shape.dims[x_last] != y->shape.dims[y_last - 1])
        return cvd_build_fail(b, "cannot multiply matrices %s and %s",
                              cvd_shape_format(&x->shape).text, cvd_shape_format(&y->shape).text);
    if (cvd_array_is_constant(y) && y_last == 1 && !cvd_array_is_batched(y) &&
        !cvd_array_is_constant(x) && !cvd_type_is_integer(x->type))
        return multiply_by_weights(b, x, y);
    x = cvd_build_unsqueeze(b, x, x_last);
    y = cvd_build_unsqueeze(b, cvd_build_move_axis(b, y, y_last, y_last - 1), y_last - 1);
    if (!x || !y)
        return NULL;
    cvd_array *rows = spread(b, x, y), *columns = spread(b, y, x);
    if (!rows || !columns)
        return NULL;
    return cvd_build_squeeze(b, sum_products(b, rows, columns), 1U << (rows->shape.rank - 1));
}

cvd_array *cvd_build_matmul(cvd_builder *b, cvd_array *x, cvd_array *y)
{
    if (!x || !y)
        return NULL;
    if (x->shape.rank == 0 || y->shape.rank == 0)
        return cvd_build_fail(b, "a scalar is not a matrix");
    const bool x_is_row = x->shape.rank == 1, y_is_column = y->shape.rank == 1;
    x = x_is_row ? cvd_build_unsqueeze(b, x, 0) : x;
    y = y_is_column ? cvd_build_unsqueeze(b, y, 1) : y;
    cvd_array *product = x && y ? multiply_matrices(b, x, y) : NULL;
    if (!product)
        return NULL;
    const unsigned added = (x_is_row ? 1U : 0U) | (y_is_column ? 2U : 0U);
    return cvd_build_squeeze(b, product, added << (product->shape.rank - 2));
}

cvd_array *cvd_build_diagonal(cvd_builder *b, cvd_array *x, int kept, int other)
{
    if (!x || !cvd_builder_keeps_rows(b, x, 1U << kept | 1U << other))
        return NULL;
    if (x->shape.dims[kept] != x->shape.dims[other])
        return cvd_build_fail(b, "axes %d and %d of shape %s have no diagonal", kept, other,
                              cvd_shape_format(&x->shape).text);
    cvd_array view = *x;
    view.steps[kept].pixels += x->steps[other].pixels;
    view.steps[kept].channels += x->steps[other].channels;
    view.shape.dims[other] = 1;
    return cvd_build_clone(b, &view);
}
