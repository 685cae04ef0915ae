/* linear: the flattened input times weights [K][C * H * W], plus a bias [K]. The passes turn it
 * into a convolution, so no backend sees it and it needs no reference. */
#include "graph/operator.h"

static cvd_status infer(const cvd_operation *operation, const cvd_shape *inputs, int input_count,
                        cvd_shape *output, cvd_error *err)
{
    (void)input_count;
    *output = (cvd_shape){2, {inputs->dims[0], operation->linear.features}};
    return cvd_check_range("features", operation->linear.features, 1, CVD_MAX_ELEMENTS, err);
}

static cvd_shape weights(const cvd_operation *operation, const cvd_shape *input)
{
    return (cvd_shape){2, {operation->linear.features, cvd_shape_features(input)}};
}

const cvd_operator cvd_op_linear = {
    .name = "linear",
    .attributes = {{CVD_ATTRIBUTE("features", INT, linear.features), .required = true}},
    .least_inputs = 1,
    .most_inputs = 1,
    .has_bias = true,
    .infer = infer,
    .weights = weights,
};
