/* scatter: the first input, with updates combined into the places along its lines that indices
 * name. The inputs are data [outer][extent][inner], indices and updates [outer][count][inner]. The
 * indices may also be [outer][count], and each then moves `inner` updates.
 * Updates are applied in their order, so the last one wins a replacement. A mean includes the
 * data's own element, and is rounded down for integers. A negative index counts from the end, and
 * one outside the line changes nothing. */
#include "base/random.h"
#include "graph/ops/indexing/lines.h"

#include <math.h>

enum { DATA, INDICES, UPDATES };

static cvd_status infer(const cvd_operation *operation, const cvd_shape *inputs, int input_count,
                        cvd_shape *output, cvd_error *err)
{
    (void)input_count;
    const cvd_line_layout lines = operation->scatter.lines;
    CVD_TRY(cvd_lines_check(lines, &inputs[DATA], output, err));
    const int64_t line_count = cvd_shape_elements(output) / lines.extent;
    const int64_t updates = cvd_shape_elements(&inputs[UPDATES]);
    const int64_t indices = cvd_shape_elements(&inputs[INDICES]);
    if (updates % line_count != 0 || (indices != updates && indices * lines.inner != updates))
        return cvd_fail(err, CVD_EINVAL, "indices %s and updates %s do not suit its lines",
                        cvd_shape_format(&inputs[INDICES]).text,
                        cvd_shape_format(&inputs[UPDATES]).text);
    return CVD_OK;
}

static double terms(const cvd_operands *x)
{
    const int64_t updates = cvd_dims_elements(x->input_dims[UPDATES]);
    return 1 + (double)updates / (double)cvd_dims_elements(x->output_dims);
}

static double combine(cvd_scatter_reduction reduction, double old, double update)
{
    switch (reduction) {
    case CVD_SCATTER_REPLACE:
        return update;
    case CVD_SCATTER_MUL:
        return old * update;
    case CVD_SCATTER_MAX:
        return update > old || isnan(update) ? update : old;
    case CVD_SCATTER_MIN:
        return update < old || isnan(update) ? update : old;
    default:
        return old + update;
    }
}

static void reference_line(const cvd_operands *x, int64_t outer, int64_t inner, double *line)
{
    const cvd_scatter *scatter = &x->operation->scatter;
    const int64_t extent = scatter->lines.extent, stride = scatter->lines.inner;
    const int64_t updates = cvd_dims_elements(x->input_dims[UPDATES]);
    const int64_t count = updates / (cvd_dims_elements(x->output_dims) / extent);
    const bool shared = cvd_dims_elements(x->input_dims[INDICES]) != updates;
    double *taken = line + extent;
    for (int64_t i = 0; i < extent; i++) {
        line[i] = cvd_read_element(x, DATA, (outer * extent + i) * stride + inner);
        taken[i] = 1;
    }
    for (int64_t slice = outer * count; slice < (outer + 1) * count; slice++) {
        const int64_t update = slice * stride + inner;
        const double index = trunc(cvd_read_element(x, INDICES, shared ? slice : update));
        if (!(index >= (double)-extent && index < (double)extent))
            continue;
        const int64_t i = (int64_t)index + (index < 0 ? extent : 0);
        line[i] = combine(scatter->reduction, line[i], cvd_read_element(x, UPDATES, update));
        taken[i]++;
    }
    for (int64_t i = 0; scatter->reduction == CVD_SCATTER_MEAN && i < extent; i++)
        line[i] = x->output_is_integer ? floor(line[i] / taken[i]) : line[i] / taken[i];
}

static bool reference_image(const cvd_operands *x, int64_t image, double *const *outputs)
{
    return cvd_lines_reference(x, x->operation->scatter.lines, reference_line, image, outputs[0]);
}

/* A product of many integers would overflow. */
static void test_data(const cvd_operation *operation, int input, float *values, int64_t count,
                      uint64_t *random)
{
    const int64_t extent = operation->scatter.lines.extent;
    for (int64_t i = 0; i < count; i++) {
        if (input == INDICES)
            values[i] = (float)(cvd_random_below(random, 2 * extent) - extent);
        else if (input == UPDATES && operation->scatter.reduction == CVD_SCATTER_MUL)
            values[i] = fmaxf(-1, fminf(values[i], 1));
    }
}

static cvd_effect effect_of(const cvd_operation *operation, const float *weights)
{
    (void)weights;
    const cvd_scatter_reduction reduction = operation->scatter.reduction;
    return reduction == CVD_SCATTER_ADD    ? CVD_SUMS
           : reduction == CVD_SCATTER_MUL  ? CVD_MULTIPLIES
           : reduction == CVD_SCATTER_MEAN ? CVD_AVERAGES
                                           : CVD_MOVES;
}

static const char *const reductions[] = {"replace", "add", "mul", "max", "min", "mean", NULL};

const cvd_operator cvd_op_scatter = {
    .name = "scatter",
    .attributes = {{CVD_ATTRIBUTE("reduction", CHOICE, scatter.reduction), .words = reductions},
                   {CVD_ATTRIBUTE("extent", INT, scatter.lines.extent), .required = true},
                   {CVD_ATTRIBUTE("inner", INT, scatter.lines.inner), .initial = 1}},
    .least_inputs = 3,
    .most_inputs = 3,
    .shape_is_given = true,
    .numerics = {.effect_of = effect_of, .mixes_types = true},
    .infer = infer,
    .terms = terms,
    .reference_image = reference_image,
    .test_data = test_data,
};
