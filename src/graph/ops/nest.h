/* nest.h: what the operators that run over a loop nest share: its check, and the reference's way of
 * reading it, which has no code in common with the coalesced loops that kernels run. */
#pragma once

#include "graph/operator.h"

/* Checks that the operation's nest stays inside its tensors and writes each output once, so that
 * any backend can run it safely. `suits` says whether the operator's own rules hold. `reduces` says
 * that the output does not have the marked axes. */
cvd_status cvd_nest_check(const cvd_operation *operation, bool suits, bool reduces,
                          const cvd_shape *inputs, int input_count, const cvd_shape *output,
                          cvd_error *err);

/* The number of iterations of the marked axes, for cvd_operator.terms. */
double cvd_nest_terms(const cvd_operands *x);

typedef struct {
    const cvd_operands *x;
    const cvd_loop_nest *nest;
    int64_t image; /* 0 unless the nest is per image */
    int64_t indices[CVD_MAX_RANK];
} cvd_iteration;

/* The iteration that writes an output's element. Axes that the output does not have are at 0. */
cvd_iteration cvd_iteration_at(const cvd_operands *x, cvd_point at);

/* `absent` stands in for an operand that the nest does not have. */
double cvd_iteration_operand(const cvd_iteration *it, int operand, double absent);

/* A shortcut to that element and the channels after it. NULL if they are not in memory. */
const float *cvd_iteration_channels(const cvd_iteration *it, int operand);

/* Folds the product of the operands, less `centre`, over the marked axes. */
double cvd_iteration_fold(cvd_iteration it, cvd_fold fold, double centre);

/* Pixels are counted through all lines and images. */
int64_t cvd_pixel_of(const int64_t *dims, cvd_point at);
double cvd_read_pixel(const cvd_operands *x, int input, int64_t pixel, int64_t channel);
