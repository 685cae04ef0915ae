/* cumulative_sum: each output is the sum of its line up to that element, or with `reverse` from it
 * on. An exclusive sum leaves the element itself out. */
#include "graph/ops/indexing/lines.h"

static cvd_status infer(const cvd_operation *operation, const cvd_shape *inputs, int input_count,
                        cvd_shape *output, cvd_error *err)
{
    (void)input_count;
    return cvd_lines_check(operation->cumulative_sum.lines, inputs, output, err);
}

static double terms(const cvd_operands *x)
{
    return x->operation->cumulative_sum.lines.extent;
}

static void reference_line(const cvd_operands *x, int64_t outer, int64_t inner, double *line)
{
    const cvd_cumulative_sum *scan = &x->operation->cumulative_sum;
    const int64_t extent = scan->lines.extent;
    double sum = 0;
    for (int64_t done = 0; done < extent; done++) {
        const int64_t i = scan->reverse ? extent - 1 - done : done;
        const double term =
            cvd_read_element(x, 0, (outer * extent + i) * scan->lines.inner + inner);
        line[i] = scan->exclusive ? sum : sum + term;
        sum += term;
    }
}

static bool reference_image(const cvd_operands *x, int64_t image, double *const *outputs)
{
    const cvd_line_layout lines = x->operation->cumulative_sum.lines;
    return cvd_lines_reference(x, lines, reference_line, image, outputs[0]);
}

const cvd_operator cvd_op_cumulative_sum = {
    .name = "cumulative_sum",
    .attributes = {{CVD_ATTRIBUTE("extent", INT, cumulative_sum.lines.extent), .required = true},
                   {CVD_ATTRIBUTE("inner", INT, cumulative_sum.lines.inner), .initial = 1},
                   {CVD_ATTRIBUTE("exclusive", FLAG, cumulative_sum.exclusive)},
                   {CVD_ATTRIBUTE("reverse", FLAG, cumulative_sum.reverse)}},
    .least_inputs = 1,
    .most_inputs = 1,
    .shape_is_given = true,
    .takes_integers = true,
    .numerics = {.effect = CVD_SUMS, .mixes_types = true},
    .infer = infer,
    .is_never_negative = cvd_keeps_sign,
    .terms = terms,
    .reference_image = reference_image,
};
