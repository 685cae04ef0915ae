/* counted.h: arrays whose sizes depend on the data. Along such an axis an array has a fixed
 * capacity, and a count on the device says how much of that is in use. The rest is padding, which
 * may hold anything, so an operation that looks along the axis must fill it first.
 *
 * The builder's other operations refuse a counted array. They are given the padded one instead. */
#pragma once

#include "graph/build/sizes.h"

typedef struct {
    cvd_array *padded; /* NULL after a failure */
    cvd_size sizes[CVD_MAX_RANK];
} cvd_counted;

/* What cvd_array.dynamic records. */
struct cvd_dynamic {
    cvd_counted counted;
    /* For a short list of sizes, such as a counted array's shape: each one. Otherwise NULL. */
    const cvd_size *elements;
    /* For counted indices that need no check: the size of the axis that they were picked from. */
    cvd_size source;
};

static inline bool cvd_array_is_counted(const cvd_array *x)
{
    return x && x->dynamic && !x->dynamic->elements;
}

static inline bool cvd_array_lists_sizes(const cvd_array *x)
{
    return x && x->dynamic && x->dynamic->elements;
}

/* Any array can be taken apart. Putting it together cuts each axis to the most that its size can
 * be, and gives a plain array if all sizes are known. */
cvd_counted cvd_counted_of(cvd_array *x);
cvd_array *cvd_build_counted(cvd_builder *b, cvd_array *padded, const cvd_size *sizes);

/* Notes that x, if it is counted, holds indices from 0 to below `source`, and tells whether such a
 * note proves that they suit an axis of this size. */
cvd_array *cvd_build_indices_into(cvd_builder *b, cvd_array *x, cvd_size source);
bool cvd_indices_suit(const cvd_array *x, cvd_size size);

/* A bit for each axis whose size is not known. */
unsigned cvd_counted_axes(const cvd_counted *x);

/* These convert between arrays of integers and their elements, which the builder owns. */
enum { CVD_MOST_LISTED_SIZES = 4 * CVD_MAX_RANK };
const cvd_size *cvd_sizes_in(cvd_builder *b, cvd_array *x);
cvd_array *cvd_build_size_list(cvd_builder *b, const cvd_size *elements, const cvd_shape *shape,
                               cvd_type type);

/* Cuts or pads an axis. */
cvd_array *cvd_build_with_capacity(cvd_builder *b, cvd_array *x, int axis, int64_t capacity);
/* The padded array, with each axis at the most that these sizes can be. */
cvd_array *cvd_build_fitted(cvd_builder *b, cvd_array *padded, const cvd_size *sizes);

/* 0, 1, 2 and so on, as int64. */
cvd_array *cvd_build_places(cvd_builder *b, int64_t count);
/* Picks along an axis by a vector of places. One outside the axis is no fault, and gives garbage.
 */
cvd_array *cvd_build_pick(cvd_builder *b, cvd_array *x, int axis, cvd_array *places);

/* Whether an element is in use, judging by these axes. It broadcasts against the padded array. */
cvd_array *cvd_build_in_use(cvd_builder *b, const cvd_counted *x, unsigned axes);
/* x where the truth holds, and elsewhere `fill`, or 0 if that is NULL. */
cvd_array *cvd_build_fill_unless(cvd_builder *b, cvd_array *truth, cvd_array *x, cvd_array *fill);
/* The padded array, with `fill` or 0 in the padding of these axes. */
cvd_array *cvd_build_fill_padding(cvd_builder *b, const cvd_counted *x, unsigned axes,
                                  cvd_array *fill);

/* One of two arrays of one rank and type, whose sizes may differ. The truth is a scalar. */
cvd_array *cvd_build_either(cvd_builder *b, cvd_array *truth, cvd_array *then,
                            cvd_array *otherwise);
/* As cvd_build_output, for any array. */
cvd_array *cvd_build_any_output(cvd_builder *b, const char *name, cvd_array *x);
