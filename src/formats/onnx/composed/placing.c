/* Operators that put elements at fixed places: crops, the identity matrix, and Col2Im. */
#include "formats/onnx/composed/composed.h"

#include <inttypes.h>

/* `pads` has the amounts before each axis and then those after, and negative ones crop. */
static cvd_array *pad(const cvd_onnx_node *node, const int64_t *pads)
{
    const cvd_shape length = {1, {2 * (int64_t)node->inputs[0]->shape.rank}};
    return CVD_LOWER_AS(node, "Pad", node->inputs[0],
                        cvd_build_constant(node->b, &length, CVD_HOST_I64, pads));
}

static cvd_array *lower_centre_crop_pad(const cvd_onnx_node *node)
{
    const cvd_array *x = node->inputs[0];
    const cvd_onnx_list sizes = cvd_onnx_get_list(node, 1, NULL);
    int axes[CVD_MAX_RANK];
    const int rank = x->shape.rank;
    const int count =
        cvd_onnx_axes(node, cvd_onnx_get_list(node, CVD_NO_INPUT, "axes"), rank, axes);
    if (sizes.count != count)
        return cvd_build_fail(node->b, "it has %" PRId64 " sizes for %d axes", sizes.count, count);
    int64_t pads[2 * CVD_MAX_RANK] = {0};
    for (int i = 0; i < count && cvd_builder_keeps_rows(node->b, x, 1U << axes[i]); i++) {
        const int64_t growth = cvd_onnx_integer(node, sizes, i, 0) - x->shape.dims[axes[i]];
        pads[axes[i]] = growth / 2;
        pads[rank + axes[i]] = growth - growth / 2;
    }
    return pad(node, pads);
}

/* The border is left, top, right and bottom. A height and a width in `scale` replace the last two.
 */
static cvd_array *lower_crop(const cvd_onnx_node *node)
{
    const cvd_shape *shape = &node->inputs[0]->shape;
    const cvd_onnx_list border = cvd_onnx_get_list(node, CVD_NO_INPUT, "border"),
                        sizes = cvd_onnx_get_list(node, CVD_NO_INPUT, "scale");
    if (shape->rank != 4 || border.count != 4 || (sizes.count != 0 && sizes.count != 2))
        return cvd_build_fail(node->b, "it needs an image, 4 borders, and 2 sizes or none");
    int64_t pads[8] = {0};
    for (int i = 0; i < 2; i++) {
        const int64_t before = cvd_onnx_integer(node, border, 1 - i, 0);
        const int64_t after =
            sizes.count ? shape->dims[2 + i] - before - cvd_onnx_integer(node, sizes, i, 0)
                        : cvd_onnx_integer(node, border, 3 - i, 0);
        if (before < 0 || after < 0)
            return cvd_build_fail(node->b, "it reaches outside %s", cvd_shape_format(shape).text);
        pads[2 + i] = -before;
        pads[6 + i] = -after;
    }
    return pad(node, pads);
}

static cvd_array *lower_eye(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    const cvd_array *x = node->inputs[0];
    const cvd_onnx_type given = cvd_onnx_type_of(cvd_onnx_int(node, "dtype", 0));
    const bool typed = cvd_onnx_attribute(node, "dtype");
    if (x->shape.rank != 2 || (typed && !given.supported))
        return cvd_build_fail(b, "it needs a matrix, and a type that is supported");
    if (!cvd_builder_keeps_rows(b, x, 3))
        return NULL;
    cvd_array *diagonal =
        cvd_build_range(b, (double)cvd_onnx_int(node, "k", 0), 1, x->shape.dims[0], CVD_TYPE_INT64);
    cvd_array *columns = cvd_build_range(b, 0, 1, x->shape.dims[1], CVD_TYPE_INT64);
    cvd_array *eye =
        cvd_build_binary(b, CVD_FN_EQUAL, cvd_build_unsqueeze(b, diagonal, 1), columns);
    return cvd_build_cast(b, eye, typed ? given.type : x->type);
}

static int64_t window_number(const cvd_onnx_node *node, int input, const char *name, int index,
                             int64_t least)
{
    const int64_t value =
        cvd_onnx_integer(node, cvd_onnx_get_list(node, input, name), index, least);
    if (value < least || value > CVD_MAX_WINDOW)
        (void)cvd_build_fail(node->b, "%s holds %" PRId64 "; each must be from %" PRId64 " to %d",
                             name, value, least, CVD_MAX_WINDOW);
    return node->b->failed ? least : value;
}

/* Sums an axis of [place in the block][block] into one of pixels. */
static cvd_table *overlap_table(cvd_builder *b, const cvd_sliding_window *w, int64_t pixels,
                                int64_t blocks)
{
    cvd_table *table = cvd_builder_table(b, pixels, w->size);
    for (int64_t i = 0; table && i < pixels * w->size; i++) {
        const int64_t place = i % w->size, start = i / w->size + w->before - place * w->dilation;
        const int64_t block = start / w->stride;
        if (start >= 0 && start % w->stride == 0 && block < blocks)
            table->taps[i] = (cvd_tap){(float)(place * blocks + block), 1};
    }
    return table;
}

static cvd_array *lower_col2im(const cvd_onnx_node *node)
{
    enum { MOST_AXES = (CVD_MAX_RANK - 2) / 2 };
    cvd_builder *b = node->b;
    cvd_array *x = node->inputs[0];
    const int axes = (int)cvd_array_count(node->inputs[1]);
    if (x->shape.rank != 3 || axes > MOST_AXES || cvd_array_count(node->inputs[2]) != axes)
        return cvd_build_fail(b, "it needs 3 axes, and an image and a block of up to %d",
                              MOST_AXES);
    cvd_shape split = {2 + 2 * axes, {x->shape.dims[0], x->shape.dims[1]}}, joined = {2 + axes};
    int order[CVD_MAX_RANK] = {0, 1};
    const cvd_table *tables[MOST_AXES];
    for (int i = 0; i < axes; i++) {
        const cvd_sliding_window w = {window_number(node, 2, "block_shape", i, 1),
                                      window_number(node, CVD_NO_INPUT, "strides", i, 1),
                                      window_number(node, CVD_NO_INPUT, "dilations", i, 1),
                                      window_number(node, CVD_NO_INPUT, "pads", i, 0),
                                      window_number(node, CVD_NO_INPUT, "pads", axes + i, 0)};
        const int64_t pixels = cvd_onnx_integer(node, cvd_onnx_get_list(node, 1, NULL), i, 0);
        const int64_t room = pixels + w.before + w.after - cvd_window_span(&w);
        const int64_t blocks = room < 0 ? 0 : room / w.stride + 1;
        if (!(tables[i] = overlap_table(b, &w, pixels, blocks)))
            return NULL;
        split.dims[1] /= w.size;
        split.dims[2 + i] = w.size;
        split.dims[2 + axes + i] = blocks;
        joined.dims[2 + i] = w.size * blocks;
        order[2 + 2 * i] = 2 + i;
        order[3 + 2 * i] = 2 + axes + i;
    }
    joined.dims[0] = split.dims[0];
    joined.dims[1] = split.dims[1];
    if (!cvd_builder_keeps_rows(b, x, 1U << 1 | 1U << 2))
        return NULL;
    cvd_array *y = cvd_build_transpose(b, cvd_build_reshape(b, x, &split, x->batch), order);
    y = cvd_build_reshape(b, y, &joined, x->batch);
    for (int i = 0; i < axes; i++)
        y = cvd_build_resample(b, y, 2 + i, tables[i]);
    return y;
}

const cvd_onnx_operator cvd_onnx_placing[] = {
    {"CenterCropPad", lower_centre_crop_pad, 2, "axes", 0, CVD_INPUT(1)},
    {"Crop", lower_crop, 1, "border scale"},
    {"EyeLike", lower_eye, 1, "dtype k", 0, 0, CVD_READS_ONLY_SHAPES},
    {"Col2Im", lower_col2im, 3, "dilations pads strides", 0, CVD_INPUTS_FROM(1)},
    {0},
};
