#include "graph/infer.h"

static cvd_status check_elements(const char *what, const cvd_shape *shape, cvd_error *err)
{
    if (cvd_shape_elements(shape) > CVD_MAX_ELEMENTS)
        return cvd_fail(err, CVD_EINVAL, "%s of shape %s would pass the limit of %d elements", what,
                        cvd_shape_format(shape).text, CVD_MAX_ELEMENTS);
    return CVD_OK;
}

cvd_status cvd_infer_layer(const cvd_operation *operation, const cvd_shape *inputs, int input_count,
                           const cvd_shape *given, cvd_inferred *out, cvd_error *err)
{
    const cvd_operator *definition = cvd_operator_of(operation->op);
    const int allowed =
        input_count < definition->least_inputs ? definition->least_inputs : definition->most_inputs;
    if (input_count < definition->least_inputs || input_count > definition->most_inputs)
        return cvd_fail(err, CVD_EINVAL, "%s takes %d input%s, not %d", definition->name, allowed,
                        allowed > 1 ? "s" : "", input_count);
    const cvd_shape first = definition->shape_is_given ? *given : inputs[0];
    if (cvd_shape_elements(&first) < 1 || cvd_shape_elements(&first) > CVD_MAX_ELEMENTS)
        return cvd_fail(err, CVD_EINVAL, "shape %s must have 1 to %d elements",
                        cvd_shape_format(&first).text, CVD_MAX_ELEMENTS);
    for (int i = 0; i <= definition->further_outputs; i++)
        out->outputs[i] = first;
    if (definition->infer)
        CVD_TRY(definition->infer(operation, inputs, input_count, out->outputs, err));
    for (int i = 0; i <= definition->further_outputs; i++)
        CVD_TRY(check_elements("an output", &out->outputs[i], err));
    out->weights = cvd_operation_weights(operation, inputs);
    return check_elements("weights", &out->weights, err);
}

cvd_status cvd_check_input_shape(const cvd_shape *shape, bool batched, cvd_error *err)
{
    if (shape->rank != 2 && shape->rank != 4)
        return cvd_fail(err, CVD_EINVAL, "the shape must be %s",
                        batched ? "[channels, height, width] or [features], without the batch axis"
                                : "[batch, channels, height, width] or [batch, features]");
    if (batched && shape->dims[0] != CVD_BATCH)
        return cvd_fail(err, CVD_EINVAL, "shape %s has no open batch axis",
                        cvd_shape_format(shape).text);
    for (int axis = batched ? 1 : 0; axis < shape->rank; axis++)
        CVD_TRY(
            cvd_check_range("a size in the shape", shape->dims[axis], 1, CVD_MAX_INPUT_DIM, err));
    return check_elements("an input", shape, err);
}
