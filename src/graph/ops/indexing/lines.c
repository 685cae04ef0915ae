#include "graph/ops/indexing/lines.h"

#include "graph/ops/nest.h"

#include <stdlib.h>

cvd_status cvd_lines_check(cvd_line_layout lines, const cvd_shape *input, const cvd_shape *output,
                           cvd_error *err)
{
    const int64_t block = (int64_t)lines.extent * lines.inner, elements = cvd_shape_elements(input);
    if (block < 1 || elements % block != 0)
        return cvd_fail(err, CVD_EINVAL, "%s does not divide into lines of %d that are %d apart",
                        cvd_shape_format(input).text, lines.extent, lines.inner);
    if (cvd_shape_elements(output) != elements)
        return cvd_fail(err, CVD_EINVAL, "its output %s must have as many elements as %s",
                        cvd_shape_format(output).text, cvd_shape_format(input).text);
    return CVD_OK;
}

int64_t cvd_dims_elements(const int64_t *dims)
{
    return dims[CVD_N] * dims[CVD_C] * dims[CVD_H] * dims[CVD_W];
}

double cvd_read_element(const cvd_operands *x, int input, int64_t element)
{
    const int64_t channels = x->input_dims[input][CVD_C];
    return cvd_read_pixel(x, input, element / channels, element % channels);
}

bool cvd_lines_reference(const cvd_operands *x, cvd_line_layout lines, cvd_line_reference *compute,
                         int64_t image, double *output)
{
    const int64_t size = cvd_dims_elements(x->output_dims) / x->output_dims[CVD_N];
    const int64_t first = image * size, block = (int64_t)lines.extent * lines.inner;
    double *line = calloc(2 * (size_t)lines.extent, sizeof *line);
    if (!line)
        return false;
    for (int64_t outer = first / block; outer * block < first + size; outer++) {
        for (int64_t inner = 0; inner < lines.inner; inner++) {
            compute(x, outer, inner, line);
            for (int64_t i = 0; i < lines.extent; i++) {
                const int64_t at = outer * block + i * lines.inner + inner - first;
                if (at >= 0 && at < size)
                    output[at] = line[i];
            }
        }
    }
    free(line);
    return true;
}
