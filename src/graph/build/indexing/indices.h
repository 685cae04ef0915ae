/* indices.h: what the files of this folder share. */
#pragma once

#include "graph/build/indexing/indexing.h"
#include "graph/build/internal.h"

/* The product of the sizes from `first` up to `end`. */
int64_t cvd_shape_product(const cvd_shape *shape, int first, int end);
/* x with the axes from `first` up to `end` as one. If there are none, that is a new axis. */
cvd_array *cvd_build_merge_axes(cvd_builder *b, cvd_array *x, int first, int end);
cvd_array *cvd_build_integer(cvd_builder *b, int64_t value);

/* The indices as 64-bit integers, which have to lie from `least` to below `extent`. */
cvd_array *cvd_build_checked_indices(cvd_builder *b, cvd_array *indices, int64_t least,
                                     int64_t extent);
/* Turns the places along the indices' last axis into one index each, in row-major order over the
 * axes of x from `first` on. The places are checked. */
cvd_array *cvd_build_linear_indices(cvd_builder *b, cvd_array *indices, const cvd_array *x,
                                    int first);
/* An element of checked constant indices, counted from the start of the axis. */
int64_t cvd_index_at(const cvd_array *indices, int64_t i, int64_t extent);
/* The row-major place in x that element i of checked constant indices names along the axis. */
int64_t cvd_indexed_place(const cvd_array *x, const cvd_array *indices, int axis, int64_t i);

/* The lines along an axis, once cvd_build_store has given an array this channel axis. */
cvd_line_layout cvd_lines_along(const cvd_shape *shape, int axis, int channel_axis);
