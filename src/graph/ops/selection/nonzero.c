/* nonzero: the indices of the first `capacity` elements of each line that are not 0, followed by
 * zeros. The second output says how many such elements there are, which may be more. */
#include "graph/ops/nest.h"
#include "graph/ops/selection/lines.h"

static cvd_status infer(const cvd_operation *operation, const cvd_shape *inputs, int input_count,
                        cvd_shape *outputs, cvd_error *err)
{
    (void)input_count;
    outputs[0].dims[1] = operation->nonzero.capacity;
    outputs[1].dims[1] = 1;
    return cvd_check_range("capacity", operation->nonzero.capacity, 1, (int)inputs[0].dims[1], err);
}

static bool reference_image(const cvd_operands *x, int64_t image, double *const *outputs)
{
    const int64_t lines = cvd_lines_per_image(x, 0), capacity = x->operation->nonzero.capacity;
    for (int64_t own = 0; own < lines; own++) {
        int64_t found = 0;
        for (int64_t i = 0; i < x->input_dims[0][CVD_C]; i++)
            if (cvd_read_pixel(x, 0, image * lines + own, i) != 0 && found++ < capacity)
                outputs[0][own * capacity + found - 1] = (double)i;
        outputs[1][own] = (double)found;
        for (; found < capacity; found++)
            outputs[0][own * capacity + found] = 0;
    }
    return true;
}

static void test_data(const cvd_operation *operation, int input, float *values, int64_t count,
                      uint64_t *random)
{
    (void)operation, (void)input, (void)random;
    for (int64_t i = 0; i < count; i++)
        values[i] = values[i] < 0 ? 0 : values[i];
}

const cvd_operator cvd_op_nonzero = {
    .name = "nonzero",
    .attributes = {{CVD_ATTRIBUTE("capacity", INT, nonzero.capacity), .required = true}},
    .least_inputs = 1,
    .most_inputs = 1,
    .further_outputs = 1,
    .numerics = {.effect = CVD_COMPARES, .mixes_types = true},
    .infer = infer,
    .reference_image = reference_image,
    .test_data = test_data,
};
