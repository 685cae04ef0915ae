/* internal.h: what the files behind builder.h share. */
#pragma once

#include "base/arith.h"
#include "graph/build/builder.h"
#include "graph/infer.h"

/* builder.c */

/* Whether the shape has no negative size and few enough elements; if not, that is the failure. */
bool cvd_builder_admits(cvd_builder *b, const cvd_shape *shape);
bool cvd_builder_spend(cvd_builder *b, int64_t constants);
/* A new array like this one, but with no history. */
cvd_array *cvd_build_clone(cvd_builder *b, const cvd_array *like);

/* Where a new layer's result goes: a tensor yet to be made, and the array that fills it. */
typedef struct {
    cvd_shape tensor;
    cvd_array array;
} cvd_place;

/* Adds a layer that is not general. The result is `view`, moved to the new tensor. */
cvd_array *cvd_build_layer(cvd_builder *b, const cvd_operation *operation, cvd_array *x,
                           const cvd_array *addend, const cvd_array *view);
cvd_array *cvd_build_general(cvd_builder *b, const cvd_operation *operation, const int *inputs,
                             int input_count, const cvd_place *place);
/* Adds a general layer, making its nest. x has the shape of the loops, and so has y unless it is
 * NULL. One of the two may be a constant, unless the operation has weights of its own. */
cvd_array *cvd_build_nest(cvd_builder *b, cvd_operation operation, cvd_array *x, cvd_array *y,
                          const cvd_place *place);
/* The layer that writes the array's tensor, or NULL. The next new layer moves it. */
cvd_layer *cvd_builder_producer(const cvd_builder *b, const cvd_array *x);

/* constants.c */

/* A dense constant of the shape, batch and kind of `like`, for cvd_array_put to fill. */
cvd_array *cvd_build_blank(cvd_builder *b, const cvd_array *like);
void cvd_array_put(cvd_builder *b, cvd_array *blank, int64_t row_major_index, cvd_number number);
/* Writes a constant out in row-major order. False, and a failure, if it holds the batch size. */
bool cvd_array_read(cvd_builder *b, const cvd_array *constant, float *to);
cvd_number cvd_number_apply(cvd_builder *b, cvd_function function, cvd_number x, cvd_number y);

/* layout.c */

enum { CVD_FLAT = -1 }; /* as a channel axis: all axes lie along the channels of one pixel */

/* A place for an array of the shape, batch and kind of `like`, with this axis as the channels. */
cvd_place cvd_place_by_axis(const cvd_builder *b, const cvd_array *like, int channel_axis);
/* A place whose order in memory is that of x, or close to it. */
cvd_place cvd_place_like(const cvd_builder *b, const cvd_array *x);
int cvd_array_channel_axis(const cvd_array *x);
/* Whether x shows every element of a tensor once. */
bool cvd_array_fills_tensor(const cvd_builder *b, const cvd_array *x);
bool cvd_array_same_steps(const cvd_array *x, const cvd_array *y);
/* Whether x lies in memory as it would in the place, though its tensor's lines may be others. */
bool cvd_array_is_at(const cvd_builder *b, const cvd_array *x, const cvd_place *place);
cvd_array *cvd_build_copy(cvd_builder *b, cvd_array *x, const cvd_place *place);
/* x, or a copy of it, filling a tensor with this axis as the channels. */
cvd_array *cvd_build_store(cvd_builder *b, cvd_array *x, int channel_axis);
/* Likewise for [N, C, H, W], in a tensor of just that shape. */
cvd_array *cvd_build_store_image(cvd_builder *b, cvd_array *x);
/* x, unless it is a constant, which is then copied to a tensor. */
cvd_array *cvd_build_on_device(cvd_builder *b, cvd_array *x);

/* views.c */

/* Gives *x the shape, which has as many elements, if strides can express that. */
bool cvd_array_view_as(cvd_array *x, const cvd_shape *shape);

/* activations.c */

/* The formula for a function's result; y is NULL for a function of one operand. */
cvd_spelled cvd_spell(cvd_function function, cvd_array *x, cvd_array *y);
/* Whether the formula is one function of its x. */
bool cvd_spelling_is_activation(const cvd_spelled *spelling, cvd_function *out);
