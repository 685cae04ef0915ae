#include "graph/operator.h"

#include <inttypes.h>
#include <math.h>

const cvd_operator *cvd_operator_of(cvd_op op)
{
#define DEFINITION(NAME, name) &cvd_op_##name,
    static const cvd_operator *const operators[] = {CVD_OPERATORS(DEFINITION)};
    return operators[op];
}

const char *cvd_op_name(cvd_op op)
{
    return cvd_operator_of(op)->name;
}

static void *find_attribute(const cvd_operation *operation, cvd_attribute_type type)
{
    for (const cvd_attribute *a = cvd_operator_of(operation->op)->attributes; a->name; a++)
        if (a->type == type)
            return cvd_attribute_in(operation, a);
    return NULL;
}

cvd_window *cvd_operation_window(const cvd_operation *operation)
{
    return find_attribute(operation, CVD_ATTRIBUTE_WINDOW);
}

cvd_loop_nest *cvd_operation_nest(const cvd_operation *operation)
{
    return find_attribute(operation, CVD_ATTRIBUTE_NEST);
}

cvd_shape cvd_operation_weights(const cvd_operation *operation, const cvd_shape *input)
{
    const cvd_operator *definition = cvd_operator_of(operation->op);
    if (definition->weights)
        return definition->weights(operation, input);
    const cvd_loop_nest *nest = cvd_operation_nest(operation);
    return nest && nest->weight_count ? (cvd_shape){1, {nest->weight_count}} : (cvd_shape){0};
}

size_t cvd_operation_weight_count(const cvd_operation *operation, const cvd_shape *input)
{
    const cvd_shape weights = cvd_operation_weights(operation, input);
    return weights.rank > 0 ? (size_t)cvd_shape_elements(&weights) : 0;
}

cvd_status cvd_check_range(const char *what, int64_t value, int least, int most, cvd_error *err)
{
    if (value < least || value > most)
        return cvd_fail(err, CVD_EINVAL, "%s is %" PRId64 "; it must be from %d to %d", what, value,
                        least, most);
    return CVD_OK;
}

cvd_status cvd_check_addend(const cvd_shape *sum, const cvd_shape *addend, cvd_error *err)
{
    if (!cvd_shape_equal(sum, addend))
        return cvd_fail(err, CVD_EINVAL, "cannot add %s and %s: the shapes must be equal",
                        cvd_shape_format(sum).text, cvd_shape_format(addend).text);
    return CVD_OK;
}

bool cvd_keeps_sign(const cvd_operation *operation, const float *weights, bool inputs_are_not)
{
    const cvd_loop_nest *nest = cvd_operation_nest(operation);
    for (int i = 0; nest && i < nest->weight_count; i++)
        inputs_are_not &= weights[i] >= 0;
    return inputs_are_not;
}

double cvd_gain_of_mean(const cvd_operation *operation, double terms)
{
    (void)operation;
    return 1 / sqrt(terms);
}
