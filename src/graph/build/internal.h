/* internal.h: what the files behind builder.h share. */
#pragma once

#include "base/arith.h"
#include "graph/build/builder.h"
#include "graph/infer.h"

/* builder.c */

/* These fail the builder and return false if a shape is negative or too large, and if the budget
 * for constants is used up. */
bool cvd_builder_admits(cvd_builder *b, const cvd_shape *shape);
bool cvd_builder_spend(cvd_builder *b, int64_t constants);
/* A new array like this one, without its records of copies, formulas, padding and quantisation. */
cvd_array *cvd_build_clone(cvd_builder *b, const cvd_array *like);

/* Where a new layer's result goes: a tensor yet to be made, and the array that fills it. */
typedef struct {
    cvd_shape tensor;
    cvd_array array;
} cvd_place;

/* Adds a layer whose operator infers its shape. The result is `view`, moved to the new tensor. */
cvd_array *cvd_build_layer(cvd_builder *b, const cvd_operation *operation, cvd_array *x,
                           const cvd_array *addend, const cvd_array *view);
/* Adds a layer whose operator is given its shape, which is that of the place. */
cvd_array *cvd_build_layer_at(cvd_builder *b, const cvd_operation *operation, const int *inputs,
                              int input_count, const cvd_place *place);
/* Does that for an operator with a loop nest, and makes the nest. x has the shape of the loops, and
 * so has y unless it is NULL. One may be a constant, unless the operation has its own weights.
 * Along an axis that is looked up, x keeps its own size and the loops have that of the place. */
cvd_array *cvd_build_nest(cvd_builder *b, cvd_operation operation, cvd_array *x, cvd_array *y,
                          const cvd_place *place);
/* The layer that writes the array's tensor, or NULL. Adding a layer invalidates the pointer. */
cvd_layer *cvd_builder_producer(const cvd_builder *b, const cvd_array *x);

/* arithmetic.c and integers.c. Where there is a y, it has the shape of x. */

/* One map whose result has this type, or its folded value. It is in integers if x or the type is.
 */
cvd_array *cvd_build_map(cvd_builder *b, cvd_function function, cvd_array *x, cvd_array *y,
                         cvd_type type);
cvd_array *cvd_build_integer_map(cvd_builder *b, cvd_function function, cvd_array *x, cvd_array *y);
/* x, unless it is a constant of integers too large to be weights. Then a tensor that holds them. */
cvd_array *cvd_build_exact(cvd_builder *b, cvd_array *x);

/* constants.c */

/* A dense constant of the shape, batch and kind of `like`, for cvd_array_put to fill. */
cvd_array *cvd_build_blank(cvd_builder *b, const cvd_array *like);
void cvd_array_put(cvd_builder *b, cvd_array *blank, int64_t row_major_index, cvd_number number);
/* Writes a constant out in row-major order. False, and a failure, if it holds the batch size. */
bool cvd_array_read(cvd_builder *b, const cvd_array *constant, float *to);
/* These come before and after a convolution is added. `result` is NULL if that failed. */
void cvd_builder_expect_filters(cvd_builder *b, const cvd_array *filters);
bool cvd_builder_read_filters(cvd_builder *b, const cvd_array *filters, const cvd_array *result);
cvd_number cvd_number_apply(cvd_builder *b, cvd_function function, bool integer, cvd_number x,
                            cvd_number y);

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
/* Whether x lies in memory as it would in the place. Height and width may be split differently. */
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
cvd_formula cvd_formula_of(cvd_function function, cvd_array *x, cvd_array *y);
/* Whether the formula is a known activation of its x, which *out then receives. */
bool cvd_match_activation(const cvd_formula *formula, cvd_function *out);
