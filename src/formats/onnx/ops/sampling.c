/* Operators that read a map between its pixels, and the grids for that. */
#include "formats/onnx/node.h"

#include "graph/build/indexing/indexing.h"

#include <inttypes.h>

/* Opset 20 renamed two modes. These words repeat the order of cvd_sample_mode. */
#define MODE "mode=linear|nearest|cubic|bilinear|nearest|bicubic"

static cvd_array *lower_grid_sample(const cvd_onnx_node *node)
{
    const cvd_grid_sample how = {
        .interpolation = (cvd_sample_mode)(cvd_onnx_choice(node, "mode") % 3),
        .padding = (cvd_sample_padding)cvd_onnx_choice(node, "padding_mode"),
        .coordinates = cvd_onnx_int(node, "align_corners", 0) ? CVD_UNIT_CENTRES : CVD_UNIT_EDGES};
    return cvd_build_grid_sample(node->b, node->inputs[0], node->inputs[1], how);
}

/* The grid is the last column of theta plus each other one times a coordinate. */
static cvd_array *lower_affine_grid(const cvd_onnx_node *node)
{
    cvd_builder *b = node->b;
    cvd_array *theta = node->inputs[0];
    const cvd_onnx_list sizes = cvd_onnx_get_list(node, 1, NULL);
    const int axes = (int)cvd_min(sizes.count, CVD_MAX_RANK) - 2;
    const cvd_shape matrices = {3, {theta->shape.dims[0], axes, axes + 1}};
    if ((axes != 2 && axes != 3) || !cvd_shape_equal(&theta->shape, &matrices))
        return cvd_build_fail(b, "theta %s does not suit a size of %" PRId64 " axes",
                              cvd_shape_format(&theta->shape).text, sizes.count);
    if (!cvd_builder_keeps_rows(b, theta, ~1U))
        return NULL;
    const bool corners = cvd_onnx_int(node, "align_corners", 0);
    for (int i = 0; i < axes; i++)
        theta = cvd_build_unsqueeze(b, theta, 1);
    cvd_array *grid = cvd_build_slice(b, theta, axes + 2, axes, 1, 1);
    for (int i = 0; i < axes; i++) {
        const int64_t size = cvd_onnx_integer(node, sizes, axes + 1 - i, 0);
        const double step = 2 / (double)cvd_max(size - corners, 1);
        cvd_array *places =
            cvd_build_range(b, corners ? -1 : step / 2 - 1, step, size, CVD_TYPE_FLOAT);
        for (int after = 0; after < i + 2; after++)
            places = cvd_build_unsqueeze(b, places, 1);
        cvd_array *column = cvd_build_slice(b, theta, axes + 2, i, 1, 1);
        grid =
            cvd_build_binary(b, CVD_FN_ADD, grid, cvd_build_binary(b, CVD_FN_MUL, column, places));
    }
    return cvd_build_squeeze(b, grid, 1U << (axes + 2));
}

static int bounded(const cvd_onnx_node *node, const char *name, int least)
{
    const int64_t value = cvd_onnx_int(node, name, least);
    if (value < least || value > CVD_MAX_WINDOW)
        (void)cvd_build_fail(node->b, "%s is %" PRId64 "; it must be from %d to %d", name, value,
                             least, CVD_MAX_WINDOW);
    return node->b->failed ? least : (int)value;
}

static cvd_array *lower_roi_align(const cvd_onnx_node *node)
{
    const char *mapping = "coordinate_transformation_mode";
    const bool adaptive = cvd_onnx_int(node, "sampling_ratio", 0) <= 0;
    const cvd_roi_align how = {
        .bins = {bounded(node, "output_width", 1), bounded(node, "output_height", 1)},
        .samples = adaptive ? 0 : bounded(node, "sampling_ratio", 1),
        .scale = cvd_onnx_float(node, "spatial_scale", 1),
        .aligned = cvd_onnx_attribute(node, mapping) ? cvd_onnx_choice(node, mapping) == 0
                                                     : node->opset >= 16,
        .max = cvd_onnx_choice(node, "mode") == 1};
    return cvd_build_roi_align(node->b, node->inputs[0], node->inputs[1], node->inputs[2], how);
}

const cvd_onnx_operator cvd_onnx_sampling[] = {
    {"GridSample", lower_grid_sample, 2, MODE " padding_mode=zeros|border|reflection align_corners",
     0},
    {"AffineGrid", lower_affine_grid, 2, "align_corners", 0, CVD_INPUT(1)},
    {"RoiAlign", lower_roi_align, 3,
     "coordinate_transformation_mode=half_pixel|output_half_pixel mode=avg|max output_height "
     "output_width sampling_ratio spatial_scale",
     0},
    {0},
};
