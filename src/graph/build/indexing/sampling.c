/* Operations that read a map between its pixels. */
#include "graph/build/indexing/indices.h"

#include <inttypes.h>

/* x is [N, C, sizes...] and the grid is [N, ..., coordinate]. */
static cvd_array *sample_into(cvd_builder *b, cvd_array *x, cvd_array *grid, cvd_grid_sample how,
                              const cvd_place *place)
{
    x = cvd_build_store(b, cvd_build_cast(b, x, CVD_TYPE_FLOAT), 1);
    grid = grid ? cvd_build_store(b, grid, grid->shape.rank - 1) : NULL;
    if (!x || !grid)
        return NULL;
    for (int i = 0, axis = x->shape.rank - 1; i < CVD_MAX_SAMPLED_AXES; i++, axis--)
        how.sizes[i] = axis >= 2 ? (int)x->shape.dims[axis] : 1;
    const cvd_operation sample = {.op = CVD_OP_GRID_SAMPLE, .grid_sample = how};
    return cvd_build_layer_at(b, &sample, (int[]){x->tensor, grid->tensor}, 2, place);
}

/* Whether both have the same images along their first axis. Otherwise it fails the builder. */
static bool same_images(cvd_builder *b, const cvd_array *x, const cvd_array *other)
{
    if (!cvd_same_batch(x, other) || x->batch.axis != 0)
        (void)cvd_build_fail_batch(b);
    else if (x->shape.rank < 3 || x->shape.rank > 2 + CVD_MAX_SAMPLED_AXES)
        (void)cvd_build_fail(b, "its input %s must have 1 to %d spatial axes",
                             cvd_shape_format(&x->shape).text, CVD_MAX_SAMPLED_AXES);
    else if (other->shape.rank != x->shape.rank || other->shape.dims[0] != x->shape.dims[0])
        (void)cvd_build_fail(b, "%s does not suit its input %s",
                             cvd_shape_format(&other->shape).text,
                             cvd_shape_format(&x->shape).text);
    return !b->failed;
}

cvd_array *cvd_build_grid_sample(cvd_builder *b, cvd_array *x, cvd_array *grid, cvd_grid_sample how)
{
    if (!x || !grid || !same_images(b, x, grid))
        return NULL;
    const int axes = x->shape.rank - 2;
    if (grid->shape.dims[axes + 1] != axes)
        return cvd_build_fail(b, "grid %s does not have %d coordinates for each point",
                              cvd_shape_format(&grid->shape).text, axes);
    cvd_array like = {.shape = x->shape, .batch = x->batch};
    for (int i = 0; i < axes; i++)
        like.shape.dims[2 + i] = grid->shape.dims[1 + i];
    if (!cvd_builder_admits(b, &like.shape))
        return NULL;
    const cvd_place place = cvd_place_by_axis(b, &like, 1);
    return cvd_build_cast(b, sample_into(b, x, grid, how, &place), x->type);
}

cvd_array *cvd_build_roi_align(cvd_builder *b, cvd_array *x, cvd_array *boxes, cvd_array *indices,
                               cvd_roi_align how)
{
    if (!x || !boxes || !indices || !cvd_builder_keeps_rows(b, x, ~0U) ||
        !cvd_builder_keeps_rows(b, boxes, ~0U) || !cvd_builder_keeps_rows(b, indices, ~0U))
        return NULL;
    const int64_t *dims = x->shape.dims, count = cvd_array_count(indices);
    if (x->shape.rank != 4 || !cvd_shape_equal(&boxes->shape, &(cvd_shape){2, {count, 4}}))
        return cvd_build_fail(b, "boxes %s with %" PRId64 " indices do not suit images %s",
                              cvd_shape_format(&boxes->shape).text, count,
                              cvd_shape_format(&x->shape).text);
    const cvd_array like = {.shape = {4, {count, dims[1], how.bins[1], how.bins[0]}}};
    if (!cvd_builder_admits(b, &like.shape) || count == 0)
        return cvd_build_blank(b, &like);
    how.maps = (int)dims[0];
    how.sizes[0] = (int)dims[3];
    how.sizes[1] = (int)dims[2];
    indices = cvd_build_store(b, cvd_build_checked_indices(b, indices, 0, how.maps), CVD_FLAT);
    x = cvd_build_store(b, x, 1);
    boxes = cvd_build_store(b, boxes, 1);
    if (!x || !boxes || !indices)
        return NULL;
    const cvd_place place = cvd_place_by_axis(b, &like, 1);
    return cvd_build_layer_at(b, &(cvd_operation){.op = CVD_OP_ROI_ALIGN, .roi_align = how},
                              (int[]){x->tensor, boxes->tensor, indices->tensor}, 3, &place);
}

/* Where each tap lies before its offset, as [output pixel][tap][coordinate], with x first. */
static cvd_array *regular_places(cvd_builder *b, const cvd_shape *outputs, int64_t taps,
                                 const cvd_sliding_window *windows)
{
    const int axes = outputs->rank - 2;
    const cvd_array like = {.shape = {3, {cvd_shape_product(outputs, 2, 2 + axes), taps, axes}}};
    cvd_array *places = cvd_build_blank(b, &like);
    for (int64_t i = 0, count = places ? cvd_array_count(places) : 0; i < count;) {
        int64_t pixel = i / axes / taps, tap = i / axes % taps;
        for (int axis = axes - 1; axis >= 0; axis--, i++) {
            const cvd_sliding_window *window = &windows[axis];
            const int64_t at = pixel % outputs->dims[2 + axis] * window->stride - window->before +
                               tap % window->size * window->dilation;
            cvd_array_put(b, places, i, (cvd_number){.value = (double)at});
            pixel /= outputs->dims[2 + axis];
            tap /= window->size;
        }
    }
    return places;
}

/* [N, group * tap * last, pixels...] as [N, group, pixel, tap, last]. */
static cvd_array *by_pixel_and_tap(cvd_builder *b, cvd_array *x, int64_t groups, int64_t taps,
                                   int64_t last)
{
    const cvd_shape split = {
        5, {x->shape.dims[0], groups, taps, last, cvd_shape_product(&x->shape, 2, x->shape.rank)}};
    return cvd_build_move_axis(b, cvd_build_reshape(b, x, &split, x->batch), 4, 2);
}

/* Gives [N, offset group, pixel, tap, channel], with a pixel's taps side by side in memory. */
static cvd_array *sample_taps(cvd_builder *b, cvd_array *x, const cvd_deformation *how,
                              int64_t taps)
{
    const int axes = x->shape.rank - 2;
    const int64_t groups = how->offset_groups, channels = x->shape.dims[1] / groups;
    cvd_array *grid = by_pixel_and_tap(b, how->offsets, groups, taps, axes);
    grid = cvd_build_binary(b, CVD_FN_ADD, cvd_build_slice(b, grid, 4, axes - 1, axes, -1),
                            regular_places(b, &how->offsets->shape, taps, how->windows));
    if (!grid)
        return NULL;
    cvd_shape maps = x->shape, columns = grid->shape;
    maps.dims[0] *= groups;
    maps.dims[1] = columns.dims[4] = channels;
    if (!cvd_builder_admits(b, &columns))
        return NULL;
    cvd_array like = {.shape = how->offsets->shape, .batch = x->batch};
    like.shape.dims[0] = maps.dims[0];
    like.shape.dims[1] = taps * channels;
    cvd_place place = cvd_place_by_axis(b, &like, 1);
    const int lanes = (int)channels, pixels = (int)columns.dims[2];
    const cvd_stride steps[] = {{(int)groups * pixels, 0}, {pixels, 0}, {1, 0}, {0, lanes}, {0, 1}};
    place.array.shape = columns;
    for (size_t axis = 0; axis < CVD_COUNT(steps); axis++)
        place.array.steps[axis] = steps[axis];
    cvd_array *samples = sample_into(b, cvd_build_reshape(b, x, &maps, x->batch), grid,
                                     (cvd_grid_sample){.coordinates = CVD_IN_PIXELS}, &place);
    return how->mask ? cvd_build_binary(b, CVD_FN_MUL, samples,
                                        by_pixel_and_tap(b, how->mask, groups, taps, 1))
                     : samples;
}

static bool deformation_fits(cvd_builder *b, const cvd_array *x, const cvd_deformation *how,
                             int64_t taps)
{
    if (!same_images(b, x, how->offsets) || (how->mask && !same_images(b, x, how->mask)))
        return false;
    const int64_t channels = x->shape.dims[1], groups = how->offset_groups;
    if (groups < 1 || channels % groups != 0 || cvd_array_count(how->weights) == 0 ||
        how->weights->shape.dims[1] * how->groups != channels) {
        (void)cvd_build_fail(b, "weights %s and their groups do not suit input %s",
                             cvd_shape_format(&how->weights->shape).text,
                             cvd_shape_format(&x->shape).text);
        return false;
    }
    cvd_shape mask = x->shape;
    mask.dims[1] = groups * taps;
    for (int axis = 2; axis < mask.rank; axis++) {
        const cvd_sliding_window *window = &how->windows[axis - 2];
        const int64_t room =
            mask.dims[axis] + window->before + window->after - cvd_window_span(window);
        mask.dims[axis] = room < 0 ? 0 : room / window->stride + 1;
    }
    cvd_shape offsets = mask;
    offsets.dims[1] *= mask.rank - 2;
    if (!cvd_shape_equal(&how->offsets->shape, &offsets) || cvd_array_count(how->offsets) == 0)
        (void)cvd_build_fail(b, "its offsets are %s, not %s",
                             cvd_shape_format(&how->offsets->shape).text,
                             cvd_shape_format(&offsets).text);
    else if (how->mask && !cvd_shape_equal(&how->mask->shape, &mask))
        (void)cvd_build_fail(b, "its mask is %s, not %s", cvd_shape_format(&how->mask->shape).text,
                             cvd_shape_format(&mask).text);
    return !b->failed;
}

/* The samples become the channels of a 1x1 convolution. Without groups its weights are put in the
 * samples' order, which spares a copy of them. */
cvd_array *cvd_build_deformable_conv(cvd_builder *b, cvd_array *x, const cvd_deformation *how)
{
    if (!x || !how->bias)
        return NULL;
    const int rank = x->shape.rank;
    const int64_t *dims = how->weights->shape.dims;
    const int64_t taps = cvd_shape_product(&how->weights->shape, 2, rank);
    if (!deformation_fits(b, x, how, taps))
        return NULL;
    cvd_array *columns = cvd_build_move_axis(b, sample_taps(b, x, how, taps), 2, 4);
    cvd_array *weights = how->weights;
    if (how->groups == 1) {
        const cvd_shape split = {4,
                                 {dims[0], how->offset_groups, dims[1] / how->offset_groups, taps}};
        weights = cvd_build_move_axis(b, cvd_build_reshape(b, weights, &split, CVD_NO_BATCH), 3, 2);
    } else {
        columns = cvd_build_move_axis(b, columns, 3, 2);
    }
    cvd_shape image = how->offsets->shape, filters = {rank, {dims[0], dims[1] * taps, 1, 1, 1}};
    image.dims[1] = x->shape.dims[1] * taps;
    const cvd_sliding_window one = {.size = 1, .stride = 1, .dilation = 1};
    columns = cvd_build_reshape(b, columns, &image, x->batch);
    return cvd_build_conv(b, columns, cvd_build_reshape(b, weights, &filters, CVD_NO_BATCH),
                          how->bias, how->groups, (cvd_sliding_window[]){one, one, one});
}
