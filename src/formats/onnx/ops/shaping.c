/* Constants, shapes, and the operators that only regroup or reorder axes. */
#include "formats/onnx/node.h"

#include <inttypes.h>
#include <math.h>

static cvd_array *lower_constant(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    if (node->message->n_attribute != 1)
        return cvd_build_fail(b, "it needs one value");
    const Onnx__Attribute *value = node->message->attribute[0];
    if (value->t)
        return cvd_onnx_constant(b, node->file, value->t);
    if (cvd_onnx_attribute(node, "value_int"))
        return cvd_build_constant(b, &(cvd_shape){0}, CVD_HOST_I64, &value->i);
    if (cvd_onnx_attribute(node, "value_float"))
        return cvd_build_scalar(b, value->f);
    if (cvd_onnx_attribute(node, "value_floats"))
        return cvd_build_constant(b, &(cvd_shape){1, {(int64_t)value->n_floats}}, CVD_HOST_F32,
                                  value->floats);
    return cvd_build_constant(b, &(cvd_shape){1, {(int64_t)value->n_ints}}, CVD_HOST_I64,
                              value->ints);
}

static cvd_array *lower_shape(const cvd_onnx_node *node)
{
    const cvd_array *x = node->inputs[0];
    const int rank = x->shape.rank;
    int64_t bounds[] = {cvd_onnx_int(node, "start", 0), cvd_onnx_int(node, "end", rank)};
    for (int i = 0; i < 2; i++)
        bounds[i] = bounds[i] < 0 ? cvd_max(bounds[i] + rank, 0) : cvd_min(bounds[i], rank);
    const cvd_shape length = {1, {cvd_max(bounds[1] - bounds[0], 0)}};
    cvd_number *sizes = cvd_builder_alloc(node->b, length.dims[0], sizeof *sizes);
    for (int64_t axis = bounds[0]; sizes && axis < bounds[1]; axis++)
        sizes[axis - bounds[0]] =
            (cvd_number){(double)x->shape.dims[axis], cvd_is_batch_axis(x, (int)axis), 0};
    return cvd_build_constant(node->b, &length, CVD_HOST_NUMBER, sizes);
}

static cvd_array *lower_size(const cvd_onnx_node *node)
{
    cvd_number *size = cvd_builder_alloc(node->b, 1, sizeof *size);
    if (size)
        *size = (cvd_number){(double)cvd_array_count(node->inputs[0]),
                             cvd_array_is_batched(node->inputs[0]), 0};
    return cvd_build_constant(node->b, &(cvd_shape){0}, CVD_HOST_NUMBER, size);
}

/* A shape that an input gives, and which axis is a multiple of the batch size. False after a
 * failure. */
static bool read_shape(const cvd_onnx_node *node, int input, cvd_shape *shape,
                       cvd_batch_factor *batch)
{
    const cvd_onnx_list sizes = cvd_onnx_get_list(node, input, NULL);
    if (sizes.count > CVD_MAX_RANK)
        (void)cvd_build_fail(node->b, "it makes a tensor of more than %d axes", CVD_MAX_RANK);
    *shape = (cvd_shape){.rank = (int)cvd_min(sizes.count, CVD_MAX_RANK)};
    *batch = CVD_NO_BATCH;
    for (int axis = 0; axis < shape->rank; axis++) {
        const cvd_number size = cvd_array_at(sizes.numbers, axis);
        if (size.times_batch && size.value >= 1 && !batch->inner) {
            shape->dims[axis] = cvd_onnx_clamp(size.value);
            *batch = (cvd_batch_factor){axis, shape->dims[axis]};
        } else {
            shape->dims[axis] = cvd_onnx_integer(node, sizes, axis, 0);
        }
    }
    return !node->b->failed;
}

static cvd_array *expand_to_input(const cvd_onnx_node *node, cvd_array *x, int input)
{
    cvd_shape shape;
    cvd_batch_factor batch;
    return read_shape(node, input, &shape, &batch) ? cvd_build_expand(node->b, x, &shape, batch)
                                                   : NULL;
}

static cvd_array *lower_expand(const cvd_onnx_node *node)
{
    return expand_to_input(node, node->inputs[0], 1);
}

static cvd_array *lower_constant_of_shape(const cvd_onnx_node *node)
{
    const Onnx__Attribute *value = cvd_onnx_attribute(node, "value");
    cvd_array *fill = value && value->t ? cvd_onnx_constant(node->b, node->file, value->t)
                                        : cvd_build_scalar(node->b, 0);
    return expand_to_input(node, cvd_build_reshape(node->b, fill, &(cvd_shape){0}, CVD_NO_BATCH),
                           0);
}

static cvd_array *lower_range(const cvd_onnx_node *node)
{
    double given[3];
    for (int i = 0; i < 3; i++)
        given[i] = cvd_onnx_number(node, cvd_onnx_get_list(node, i, NULL), 0, NAN);
    const double first = given[0], step = given[2], count = ceil((given[1] - first) / step);
    if (!isfinite(count))
        return cvd_build_fail(node->b, "no range goes from %g to %g by %g", first, given[1], step);
    return cvd_build_range(node->b, first, step, cvd_max(cvd_onnx_clamp(count), 0),
                           node->inputs[0]->type);
}

static cvd_array *lower_reshape(const cvd_onnx_node *node)
{
    cvd_array *x = node->inputs[0];
    cvd_shape shape;
    cvd_batch_factor batch;
    if (!read_shape(node, 1, &shape, &batch))
        return NULL;
    int open = -1;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] == 0 && axis < x->shape.rank && !cvd_onnx_int(node, "allowzero", 0)) {
            shape.dims[axis] = x->shape.dims[axis];
            if (cvd_is_batch_axis(x, axis) && batch.inner)
                return cvd_build_fail_batch(node->b);
            batch = cvd_is_batch_axis(x, axis) ? x->batch : batch;
        } else if (shape.dims[axis] == -1 && open < 0) {
            shape.dims[open = axis] = 1;
        }
    }
    const int64_t others = cvd_shape_elements(&shape);
    if (open >= 0 && others > 0)
        shape.dims[open] = cvd_array_count(x) / others;
    return cvd_build_reshape(node->b, x, &shape,
                             batch.inner || open < 0 ? batch : cvd_batch_at(x, open));
}

static cvd_array *lower_flatten(const cvd_onnx_node *node)
{
    cvd_array *x = node->inputs[0];
    const int64_t given = cvd_onnx_int(node, "axis", 1);
    const int split =
        given == x->shape.rank ? x->shape.rank : cvd_onnx_axis(node, given, x->shape.rank);
    cvd_shape shape = {2, {1, 1}};
    for (int axis = 0; axis < x->shape.rank; axis++)
        shape.dims[axis >= split] *= x->shape.dims[axis];
    return cvd_build_reshape(node->b, x, &shape, cvd_batch_at(x, x->batch.axis >= split));
}

static cvd_array *lower_squeeze(const cvd_onnx_node *node)
{
    cvd_array *x = node->inputs[0];
    const cvd_onnx_list given = cvd_onnx_get_list(node, 1, "axes");
    unsigned axes = given.count > 0 ? cvd_onnx_axis_set(node, given, x->shape.rank) : 0;
    for (int axis = 0; given.count == 0 && axis < x->shape.rank; axis++)
        if (x->shape.dims[axis] == 1 && !(node->keeps_batch && cvd_is_batch_axis(x, axis)))
            axes |= 1U << axis;
    return cvd_build_squeeze(node->b, x, axes);
}

static cvd_array *lower_unsqueeze(const cvd_onnx_node *node)
{
    cvd_array *x = node->inputs[0];
    const cvd_onnx_list given = cvd_onnx_get_list(node, 1, "axes");
    if (!given.numbers || given.count > CVD_MAX_RANK - x->shape.rank)
        return cvd_build_fail(node->b, "it needs axes, and may make at most %d", CVD_MAX_RANK);
    const unsigned axes = cvd_onnx_axis_set(node, given, x->shape.rank + (int)given.count);
    for (int axis = 0; axis < CVD_MAX_RANK; axis++)
        x = cvd_axis_in(axes, axis) ? cvd_build_unsqueeze(node->b, x, axis) : x;
    return x;
}

static cvd_array *lower_transpose(const cvd_onnx_node *node)
{
    const int rank = node->inputs[0]->shape.rank;
    const cvd_onnx_list given = cvd_onnx_get_list(node, CVD_NO_INPUT, "perm");
    int order[CVD_MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++)
        order[axis] = rank - 1 - axis;
    if (given.numbers && cvd_onnx_axes(node, given, rank, order) != rank)
        return cvd_build_fail(node->b, "perm must list all %d axes", rank);
    return cvd_build_transpose(node->b, node->inputs[0], order);
}

enum { TO_SPACE, TO_DEPTH };

/* Both operators split an image into six axes, reorder those and join them again. */
static cvd_array *lower_blocks(const cvd_onnx_node *node)
{
    static const int orders[2][2][CVD_MAX_RANK] = {
        [TO_SPACE] = {{0, 3, 4, 1, 5, 2}, {0, 1, 4, 2, 5, 3}},
        [TO_DEPTH] = {{0, 3, 5, 1, 2, 4}, {0, 1, 3, 5, 2, 4}}};
    cvd_array *x = node->inputs[0];
    const int64_t block = cvd_onnx_int(node, "blocksize", 0), *dims = x->shape.dims;
    if (x->shape.rank != 4 || block < 1 || block > INT16_MAX)
        return cvd_build_fail(node->b, "blocks of %" PRId64 " do not suit shape %s", block,
                              cvd_shape_format(&x->shape).text);
    if (!cvd_builder_keeps_rows(node->b, x, ~1U))
        return NULL;
    const int64_t n = dims[0], c = dims[1], h = dims[2], w = dims[3], area = block * block;
    const int channels_first = cvd_onnx_choice(node, "mode");
    cvd_shape split = {6, {n, c, h / block, block, w / block, block}};
    cvd_shape joined = {4, {n, c * area, h / block, w / block}};
    if (node->variant == TO_SPACE) {
        split = channels_first ? (cvd_shape){6, {n, c / area, block, block, h, w}}
                               : (cvd_shape){6, {n, block, block, c / area, h, w}};
        joined = (cvd_shape){4, {n, c / area, h * block, w * block}};
    }
    cvd_array *blocks = cvd_build_reshape(node->b, x, &split, x->batch);
    blocks = cvd_build_transpose(node->b, blocks, orders[node->variant][channels_first]);
    return cvd_build_reshape(node->b, blocks, &joined, x->batch);
}

const cvd_onnx_operator cvd_onnx_shaping[] = {
    {"Constant", lower_constant, 0, "value value_float value_floats value_int value_ints", 0},
    {"ConstantOfShape", lower_constant_of_shape, 1, "value", 0, CVD_INPUT(0)},
    {"Range", lower_range, 3, "", 0, CVD_INPUTS_FROM(0)},
    {"Shape", lower_shape, 1, "start end", 0, 0, CVD_READS_ONLY_SHAPES},
    {"Size", lower_size, 1, "", 0, 0, CVD_READS_ONLY_SHAPES},
    {"Reshape", lower_reshape, 2, "allowzero", 0, CVD_INPUTS_FROM(1)},
    {"Flatten", lower_flatten, 1, "axis", 0},
    {"Squeeze", lower_squeeze, 1, "axes", 0, CVD_INPUTS_FROM(1)},
    {"Unsqueeze", lower_unsqueeze, 1, "axes", 0, CVD_INPUTS_FROM(1)},
    {"Transpose", lower_transpose, 1, "perm", 0},
    {"Expand", lower_expand, 2, "", 0, CVD_INPUTS_FROM(1)},
    {"DepthToSpace", lower_blocks, 1, "blocksize mode=DCR|CRD", TO_SPACE},
    {"SpaceToDepth", lower_blocks, 1, "blocksize mode=DCR|CRD", TO_DEPTH},
    {0},
};
