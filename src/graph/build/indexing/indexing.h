/* indexing.h: the builder's operations that read or write at places which data may choose. The
 * rules of builder.h hold here too.
 * A negative index counts from the end. One that is out of range fails the build if it is a
 * constant, and otherwise its request. */
#pragma once

#include "graph/build/builder.h"

/* ONNX's GatherElements. The result has the shape of the indices, which choose along one axis. */
cvd_array *cvd_build_gather_elements(cvd_builder *b, cvd_array *x, cvd_array *indices, int axis);
/* ONNX's Gather. The indices' axes take the place of that axis. */
cvd_array *cvd_build_take(cvd_builder *b, cvd_array *x, cvd_array *indices, int axis);
/* The indices' last axis holds a place in x. Both start with the same `shared_axes` axes. */
cvd_array *cvd_build_gather_nd(cvd_builder *b, cvd_array *x, cvd_array *indices, int shared_axes);

/* The reverses of the first and the last of those: x, with the updates combined into it. */
cvd_array *cvd_build_scatter_elements(cvd_builder *b, cvd_array *x, cvd_array *indices,
                                      cvd_array *updates, int axis,
                                      cvd_scatter_reduction reduction);
cvd_array *cvd_build_scatter_nd(cvd_builder *b, cvd_array *x, cvd_array *indices,
                                cvd_array *updates, cvd_scatter_reduction reduction);

cvd_array *cvd_build_cumulative_sum(cvd_builder *b, cvd_array *x, int axis, bool exclusive,
                                    bool reverse);

/* Where each element of a max pool's result came from, counted through all images and channels.
 * The first axis of a map is its fastest if `column_major` is set. */
cvd_array *cvd_build_pool_indices(cvd_builder *b, cvd_array *x, const cvd_array *pooled,
                                  const cvd_sliding_window *windows, bool column_major);
/* Zeros of this shape, with x at those places. */
cvd_array *cvd_build_unpool(cvd_builder *b, cvd_array *x, cvd_array *indices,
                            const cvd_shape *shape);

/* The arguments are those of ONNX's operators. The sizes of maps come from x. */
cvd_array *cvd_build_grid_sample(cvd_builder *b, cvd_array *x, cvd_array *grid,
                                 cvd_grid_sample how);
cvd_array *cvd_build_roi_align(cvd_builder *b, cvd_array *x, cvd_array *boxes, cvd_array *indices,
                               cvd_roi_align how);

typedef struct {
    cvd_array *weights, *bias, *offsets;
    cvd_array *mask; /* may be NULL */
    int64_t groups, offset_groups;
    const cvd_sliding_window *windows;
} cvd_deformation;

cvd_array *cvd_build_deformable_conv(cvd_builder *b, cvd_array *x, const cvd_deformation *how);
