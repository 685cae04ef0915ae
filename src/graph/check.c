#include "graph/check.h"

#include "base/arith.h"
#include "graph/infer.h"

#include <math.h>

/* Of one row. */
typedef struct {
    int64_t pixels, channels;
} extent;

static extent extent_of(const cvd_shape *shape)
{
    return (extent){cvd_shape_elements(shape) / shape->dims[1], shape->dims[1]};
}

static cvd_status check_concat(int run, const cvd_shape *inputs, int input_count, extent output,
                               cvd_error *err)
{
    const int64_t runs = run > 0 ? output.pixels / run : 1;
    bool fits = run == 0 || output.pixels % run == 0;
    int64_t total = 0;
    for (int i = 0; fits && i < input_count; i++) {
        const extent input = extent_of(&inputs[i]);
        fits = run ? input.channels == output.channels && input.pixels % runs == 0
                   : input.pixels == output.pixels;
        total += run ? input.pixels : input.channels;
    }
    if (!fits || total != (run ? output.pixels : output.channels))
        return cvd_fail(err, CVD_EINVAL, "its inputs do not add up to its shape");
    return CVD_OK;
}

static bool stays_inside(const cvd_operation *operation, const cvd_access *access, extent tensor)
{
    const cvd_loop_nest *nest = &operation->nest;
    extent least = {access->start.pixels, access->start.channels}, most = least;
    for (int axis = 0;; axis++) { /* judged after each axis, before a sum could overflow */
        if (least.pixels < 0 || least.channels < 0 || most.pixels >= tensor.pixels ||
            most.channels >= tensor.channels)
            return false;
        if (axis == nest->rank)
            return true;
        const bool by_table = operation->op == CVD_OP_RESAMPLE && cvd_axis_in(nest->marked, axis);
        const int64_t last = (by_table ? operation->extent : nest->sizes[axis]) - 1;
        const extent reach = {last * access->steps[axis].pixels,
                              last * access->steps[axis].channels};
        least = (extent){least.pixels + cvd_min(reach.pixels, 0),
                         least.channels + cvd_min(reach.channels, 0)};
        most = (extent){most.pixels + cvd_max(reach.pixels, 0),
                        most.channels + cvd_max(reach.channels, 0)};
    }
}

/* Each moving axis must step over exactly what the faster ones of its kind have covered. */
static bool writes_each_once(const cvd_operation *operation, extent output)
{
    const cvd_loop_nest *nest = &operation->nest;
    unsigned moving = 0;
    for (int axis = 0; axis < nest->rank; axis++) {
        const cvd_stride step = nest->output.steps[axis];
        if (nest->sizes[axis] > 1 &&
            !(operation->op == CVD_OP_REDUCE && cvd_axis_in(nest->marked, axis)))
            moving |= 1U << axis;
        else if (step.pixels || step.channels)
            return false;
    }
    extent covered = {1, 1};
    for (int round = 0; round < nest->rank; round++) {
        for (int axis = 0; axis < nest->rank; axis++) {
            const cvd_stride step = nest->output.steps[axis];
            const bool by_pixels = step.pixels == covered.pixels && step.channels == 0;
            if (!cvd_axis_in(moving, axis) ||
                !(by_pixels || (step.channels == covered.channels && step.pixels == 0)))
                continue;
            *(by_pixels ? &covered.pixels : &covered.channels) *= nest->sizes[axis];
            moving &= ~(1U << axis);
        }
    }
    return moving == 0 && covered.pixels == output.pixels && covered.channels == output.channels &&
           nest->output.start.pixels == 0 && nest->output.start.channels == 0 &&
           !nest->output.in_weights;
}

static bool settings_suit(const cvd_operation *operation, int input_count)
{
    const cvd_loop_nest *nest = &operation->nest;
    cvd_shape terms = {0};
    for (int axis = 0; axis < nest->rank; axis++)
        if (cvd_axis_in(nest->marked, axis))
            terms.dims[terms.rank++] = nest->sizes[axis];
    if (nest->marked >> nest->rank || cvd_shape_elements(&terms) > CVD_MAX_ELEMENTS)
        return false;
    const bool reads_one_input = nest->operand_count == 1 && input_count == 1;
    switch (operation->op) {
    case CVD_OP_MAP:
        return terms.rank == 0 &&
               nest->operand_count == 1 + cvd_function_is_binary(operation->function.kind);
    case CVD_OP_REDUCE:
        return nest->operand_count > 0 && (operation->fold != CVD_FOLD_ARGMAX || terms.rank <= 1);
    case CVD_OP_NORMALISE:
        return reads_one_input && operation->function.alpha > 0;
    default:
        return reads_one_input && terms.rank == 1 && operation->taps > 0 && operation->extent > 0 &&
               (operation->fold == CVD_FOLD_SUM || operation->fold == CVD_FOLD_MAX) &&
               operation->weight_count == 2 * terms.dims[0] * operation->taps + 1;
    }
}

static cvd_status check_quantising(cvd_function function, cvd_error *err)
{
    const cvd_quant_range quants = function.kind == CVD_FN_QUANTISE_FP8
                                       ? (cvd_quant_range){0, 0}
                                       : cvd_function_range(function.kind);
    if (!(function.alpha > 0 && isfinite(function.alpha)))
        return cvd_fail(err, CVD_EINVAL, "its scale (alpha) is %g, and must be finite and above 0",
                        function.alpha);
    if (!(function.beta >= quants.least && function.beta <= quants.most) ||
        function.beta != floorf(function.beta))
        return cvd_fail(err, CVD_EINVAL,
                        "its zero point (beta) is %g, and must be a whole number from %g to %g",
                        function.beta, quants.least, quants.most);
    return CVD_OK;
}

cvd_status cvd_check_general(const cvd_operation *operation, const cvd_shape *inputs,
                             int input_count, const cvd_shape *output, cvd_error *err)
{
    const cvd_loop_nest *nest = &operation->nest;
    if (cvd_shape_elements(output) < 1 || cvd_shape_elements(output) > CVD_MAX_ELEMENTS)
        return cvd_fail(err, CVD_EINVAL, "shape %s must have 1 to %d elements",
                        cvd_shape_format(output).text, CVD_MAX_ELEMENTS);
    if (operation->op == CVD_OP_CONCAT)
        return check_concat(operation->run, inputs, input_count, extent_of(output), err);
    if (operation->op == CVD_OP_MAP && cvd_function_quantises(operation->function.kind))
        CVD_TRY(check_quantising(operation->function, err));
    int tensors_read = 0;
    for (int i = 0; i < nest->operand_count; i++)
        tensors_read += !nest->operands[i].in_weights;
    if (tensors_read != input_count || !settings_suit(operation, input_count))
        return cvd_fail(err, CVD_EINVAL, "its inputs, operands and settings do not suit a %s",
                        cvd_op_name(operation->op));
    for (int i = 0; i < nest->operand_count; i++) {
        const cvd_access *access = &nest->operands[i];
        const extent tensor = access->in_weights ? (extent){1, operation->weight_count}
                                                 : extent_of(&inputs[cvd_nest_input(nest, i)]);
        if (!stays_inside(operation, access, tensor))
            return cvd_fail(err, CVD_EINVAL, "operand %d is read outside its tensor", i);
    }
    if (!writes_each_once(operation, extent_of(output)))
        return cvd_fail(err, CVD_EINVAL, "it does not write each element of %s once",
                        cvd_shape_format(output).text);
    return CVD_OK;
}

cvd_status cvd_check_table(const cvd_operation *operation, const float *weights, cvd_error *err)
{
    for (int i = 0; operation->op == CVD_OP_RESAMPLE && i + 1 < operation->weight_count; i += 2) {
        const double index = weights[i];
        if (!(index >= -1 && index < operation->extent && index == floor(index)))
            return cvd_fail(err, CVD_EINVAL, "its table holds the index %g, for an axis of %d",
                            index, operation->extent);
    }
    return CVD_OK;
}
