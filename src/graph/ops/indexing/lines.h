/* lines.h: what the operators that work on a cvd_line_layout share. */
#pragma once

#include "graph/operator.h"

/* Checks that the input consists of whole lines, and that the output has as many elements. */
cvd_status cvd_lines_check(cvd_line_layout lines, const cvd_shape *input, const cvd_shape *output,
                           cvd_error *err);

int64_t cvd_dims_elements(const int64_t *dims);
/* Elements are counted in the order of memory, through all images. */
double cvd_read_element(const cvd_operands *x, int input, int64_t element);

/* Gives the line with these indices. It has room for twice the extent. */
typedef void cvd_line_reference(const cvd_operands *x, int64_t outer, int64_t inner, double *line);

/* As cvd_operator.reference_image, from the lines that pass through the image. */
bool cvd_lines_reference(const cvd_operands *x, cvd_line_layout lines, cvd_line_reference *compute,
                         int64_t image, double *output);
