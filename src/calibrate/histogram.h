/* histogram.h: the magnitudes of a tensor's values over many samples, and the scale that suits
 * them. */
#pragma once

#include "graph/function.h"

#include <stddef.h>

/* A bin is a float's exponent and first 5 fraction bits, so no range need be known beforehand. */
enum { CVD_BIN_SHIFT = 18, CVD_BINS = 255 << (23 - CVD_BIN_SHIFT) };

/* It starts zeroed. Infinities and NaN are left out. */
typedef struct {
    float weights[CVD_BINS]; /* the sum of its shares in the samples' sums of squares */
    float least, most;
    bool any;
} cvd_histogram;

/* Each sample counts in inverse proportion to its own sum of squares, so that its relative error is
 * what matters, and a sample of huge numbers has no more say than another. */
void cvd_histogram_add(cvd_histogram *histogram, const float *sample, size_t count);

/* The scale for a quantising function at which rounding and saturation together make nearly the
 * least squared error. Of those it takes the largest, to leave headroom for values that no sample
 * had. */
float cvd_histogram_scale(const cvd_histogram *histogram, cvd_function_kind kind);

/* The scale at which the function's largest quantised value stands for `largest`, to four
 * digits. */
float cvd_scale_reaching(double largest, cvd_function_kind kind);
