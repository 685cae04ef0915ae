/* window.h: what the operators that slide a window over an image share. */
#pragma once

#include "graph/operator.h"

cvd_status cvd_check_image(const cvd_shape *input, cvd_error *err);

/* Checks the window, and sets the output's height and width. */
cvd_status cvd_window_infer(const cvd_window *window, const cvd_shape *input, cvd_shape *output,
                            cvd_error *err);

/* The sum over `count` channels of the first input from `at` on, each times a weight. */
double cvd_channel_dot(const cvd_operands *x, cvd_point at, int64_t count, const float *filter,
                       int64_t filter_stride);

/* Moves an output's place to the input pixel under tap (r, s). False if that is padding. */
static inline bool cvd_window_tap(const cvd_window *window, const int64_t *input_dims, int64_t r,
                                  int64_t s, cvd_point *at)
{
    at->h = at->h * window->stride[0] - window->pad_before[0] + r * window->dilation[0];
    at->w = at->w * window->stride[1] - window->pad_before[1] + s * window->dilation[1];
    return at->h >= 0 && at->h < input_dims[CVD_H] && at->w >= 0 && at->w < input_dims[CVD_W];
}
