/* sizes.h: whole numbers that may depend on the data, with the bounds that are known when the graph
 * is built. Bounds give arrays their capacities, and let most arithmetic on sizes fold away. */
#pragma once

#include "graph/build/builder.h"

typedef struct {
    int64_t least, most;
    cvd_array *value; /* an int64 scalar, if the bounds differ */
} cvd_size;

/* The capacity of an axis for which no smaller bound is known. A 1080p frame's pixels fit. */
enum { CVD_MOST_CAPACITY = 1 << 21 };

static inline cvd_size cvd_known_size(int64_t size)
{
    return (cvd_size){size, size, NULL};
}

static inline bool cvd_size_is_known(cvd_size size)
{
    return size.least == size.most;
}

static inline bool cvd_size_is(cvd_size size, int64_t known)
{
    return size.least == known && size.most == known;
}

/* Whether the two are certain to be equal. */
bool cvd_same_size(cvd_size x, cvd_size y);

/* For an array of one integer. The caller vouches for the bounds of one that is computed. */
cvd_size cvd_size_between(cvd_builder *b, cvd_array *x, int64_t least, int64_t most);
cvd_array *cvd_size_array(cvd_builder *b, cvd_size size);

/* `kind` is add, sub, mul, div, min, max, equal or less. A truth is 0 or 1. */
cvd_size cvd_size_apply(cvd_builder *b, cvd_function_kind kind, cvd_size x, cvd_size y);
cvd_size cvd_size_with(cvd_builder *b, cvd_function_kind kind, cvd_size x, int64_t y);
cvd_size cvd_size_select(cvd_builder *b, cvd_size truth, cvd_size then, cvd_size otherwise);
/* How many steps, of either sign, fit from `first` up to but not including `end`. */
cvd_size cvd_size_of_range(cvd_builder *b, cvd_size first, cvd_size end, int64_t step);

/* These fail a request for which their condition does not hold, and give the size with the bounds
 * that follow from it. */
cvd_size cvd_require_equal(cvd_builder *b, cvd_size x, cvd_size y);
cvd_size cvd_require_within(cvd_builder *b, cvd_size size, cvd_size most, const char *fault);
cvd_size cvd_require_capacity(cvd_builder *b, cvd_size size);
