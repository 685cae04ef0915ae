/* A trial makes up all indices and coordinates, so only shapes matter here. Indices are constants
 * where that spares the layers of a range check. */
#include "backend/operators/indexing_cases.h"

#include "graph/build/indexing/indexing.h"

#include <stdio.h>

static cvd_array *input(cvd_builder *b, cvd_shape shape, cvd_type type)
{
    char name[16];
    snprintf(name, sizeof name, "x%d", b->graph->input_count);
    shape.dims[0] = b->graph->batched ? CVD_BATCH : 2;
    return cvd_build_input(b, name, &shape, type);
}

static cvd_array *image(cvd_builder *b, int64_t channels, int64_t height, int64_t width)
{
    return input(b, (cvd_shape){4, {0, channels, height, width}}, CVD_TYPE_FLOAT);
}

static cvd_array *filled(cvd_builder *b, double value, cvd_shape shape, cvd_batch_factor batch)
{
    return cvd_build_expand(b, cvd_build_scalar(b, value), &shape, batch);
}

static cvd_array *counting(cvd_builder *b, cvd_shape shape, cvd_type type)
{
    cvd_array *range = cvd_build_range(b, 0, 1, cvd_shape_elements(&shape), type);
    return cvd_build_reshape(b, range, &shape, CVD_NO_BATCH);
}

void gathers_from_tables(cvd_builder *b)
{
    cvd_array *indices = input(b, (cvd_shape){2, {0, 13}}, CVD_TYPE_INT64);
    cvd_build_take(b, counting(b, (cvd_shape){2, {50, 24}}, CVD_TYPE_FLOAT), indices, 0);
    cvd_build_take(b, counting(b, (cvd_shape){2, {3, 2}}, CVD_TYPE_INT64), indices, 1);
    cvd_build_take(b, counting(b, (cvd_shape){1, {1}}, CVD_TYPE_FLOAT), indices, 0);
    cvd_array *x = image(b, 5, 4, 30);
    cvd_array *places = counting(b, (cvd_shape){4, {1, 5, 1, 6}}, CVD_TYPE_INT64);
    cvd_build_gather(
        b, x, cvd_build_expand(b, places, &(cvd_shape){4, {x->shape.dims[0], 1, 4, 1}}, x->batch),
        3);
}

static void scatter_along(cvd_builder *b, cvd_array *x, int axis, int64_t count,
                          cvd_scatter_reduction reduction)
{
    cvd_shape shape = x->shape;
    shape.dims[axis] = count;
    cvd_build_scatter_elements(b, x, filled(b, 0, shape, x->batch), input(b, shape, x->type), axis,
                               reduction);
}

static void scatters(cvd_builder *b, cvd_type type)
{
    cvd_array *x = input(b, (cvd_shape){4, {0, 7, 3, 5}}, type);
    for (cvd_scatter_reduction reduction = 0; reduction <= CVD_SCATTER_MEAN; reduction++)
        scatter_along(b, x, 1 + (int)reduction % 3, 9, reduction);
    scatter_along(b, x, 2, 301, CVD_SCATTER_ADD);
    scatter_along(b, x, 2, 301, CVD_SCATTER_REPLACE);
    scatter_along(b, input(b, (cvd_shape){2, {0, 5000}}, type), 1, 1, CVD_SCATTER_MEAN);
    cvd_array *rows = cvd_build_move_axis(b, x, 2, 0);
    cvd_array *updates = cvd_build_move_axis(b, input(b, (cvd_shape){4, {0, 7, 8, 5}}, type), 2, 0);
    cvd_build_scatter_nd(b, rows, filled(b, 0, (cvd_shape){2, {8, 1}}, CVD_NO_BATCH), updates,
                         CVD_SCATTER_ADD);
}

void scatters_of_floats(cvd_builder *b)
{
    scatters(b, CVD_TYPE_FLOAT);
}

void scatters_of_integers(cvd_builder *b)
{
    scatters(b, CVD_TYPE_INT64);
}

void cumulative_sums(cvd_builder *b)
{
    cvd_array *x = image(b, 19, 17, 18);
    for (int form = 0; form < 4; form++)
        cvd_build_cumulative_sum(b, x, 1 + form % 3, form & 1, form & 2);
    cvd_build_cumulative_sum(b, image(b, 1, 4096, 1), 2, false, false);
    cvd_build_cumulative_sum(b, input(b, (cvd_shape){3, {0, 3, 40}}, CVD_TYPE_INT64), 2, true,
                             true);
}

void grid_samples(cvd_builder *b)
{
    cvd_array *x = image(b, 37, 5, 7), *grid = cvd_build_move_axis(b, image(b, 2, 6, 9), 1, 3);
    cvd_array *volume = input(b, (cvd_shape){5, {0, 3, 4, 1, 6}}, CVD_TYPE_FLOAT);
    cvd_array *points = input(b, (cvd_shape){5, {0, 3, 2, 5, 4}}, CVD_TYPE_FLOAT);
    points = cvd_build_move_axis(b, points, 1, 4);
    for (int form = 0; form < 18; form++) {
        const cvd_grid_sample how = {.interpolation = (cvd_sample_mode)(form % 3),
                                     .padding = (cvd_sample_padding)(form / 3 % 3),
                                     .coordinates = (cvd_coordinates)(form / 9)};
        cvd_build_grid_sample(b, x, grid, how);
        cvd_build_grid_sample(b, volume, points, how);
    }
    cvd_build_grid_sample(b, image(b, 32, 80, 80), grid, (cvd_grid_sample){0});
}

void deformable_convs(cvd_builder *b)
{
    const cvd_sliding_window windows[] = {{3, 1, 1, 1, 1}, {2, 2, 1, 0, 0}};
    for (int64_t groups = 1; groups <= 2; groups++) {
        const cvd_deformation how = {.weights =
                                         counting(b, (cvd_shape){4, {4, 38, 3, 2}}, CVD_TYPE_FLOAT),
                                     .bias = counting(b, (cvd_shape){1, {4}}, CVD_TYPE_FLOAT),
                                     .offsets = image(b, 12 * groups, 5, 3),
                                     .groups = 1,
                                     .offset_groups = groups,
                                     .windows = windows};
        cvd_build_deformable_conv(b, image(b, 38, 5, 7), &how);
    }
}

/* Boxes name their images, so the maps cannot have an open batch. */
void roi_aligns(cvd_builder *b)
{
    cvd_array *x = counting(b, (cvd_shape){4, {3, 21, 9, 7}}, CVD_TYPE_FLOAT);
    cvd_array *boxes = counting(b, (cvd_shape){2, {11, 4}}, CVD_TYPE_FLOAT);
    cvd_array *indices = filled(b, 0, (cvd_shape){1, {11}}, CVD_NO_BATCH);
    for (int form = 0; form < 8; form++) {
        const cvd_roi_align how = {.bins = {1 + form % 3, 2},
                                   .samples = form & 1 ? 3 : 0,
                                   .scale = 0.25F,
                                   .aligned = form & 2,
                                   .max = form & 4};
        cvd_build_roi_align(b, x, boxes, indices, how);
    }
}
