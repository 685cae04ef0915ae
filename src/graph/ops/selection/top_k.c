/* top_k: the k largest or smallest elements of each line, best first, and their indices. If there
 * is a second input, only that many elements of a line take part, and zeros fill what is left. */
#include "base/random.h"
#include "graph/ops/selection/lines.h"

#include <stdlib.h>

static cvd_status infer(const cvd_operation *operation, const cvd_shape *inputs, int input_count,
                        cvd_shape *outputs, cvd_error *err)
{
    CVD_TRY(cvd_check_range("k", operation->top_k.k, 1, (int)inputs[0].dims[1], err));
    outputs[0].dims[1] = outputs[1].dims[1] = operation->top_k.k;
    return cvd_check_settings(inputs, inputs + 1, input_count - 1, err);
}

static bool reference_image(const cvd_operands *x, int64_t image, double *const *outputs)
{
    const int64_t lines = cvd_lines_per_image(x, 0), length = x->input_dims[0][CVD_C];
    const int64_t k = x->operation->top_k.k;
    for (int64_t own = 0; own < lines; own++) {
        const int64_t line = image * lines + own;
        const int64_t count = x->input_count > 1 ? cvd_read_count(x, 1, line, length) : length;
        cvd_ranked *ranked = cvd_rank_line(x, line, count, x->operation->top_k.smallest);
        if (!ranked)
            return false;
        for (int64_t i = 0; i < k; i++) {
            outputs[0][own * k + i] = i < count ? ranked[i].value : 0;
            outputs[1][own * k + i] = i < count ? (double)ranked[i].index : 0;
        }
        free(ranked);
    }
    return true;
}

static void test_data(const cvd_operation *operation, int input, float *values, int64_t count,
                      uint64_t *random)
{
    for (int64_t i = 0; input == 1 && i < count; i++)
        values[i] = (float)cvd_random_below(random, 3 * (int64_t)operation->top_k.k);
}

const cvd_operator cvd_op_top_k = {
    .name = "top_k",
    .attributes = {{CVD_ATTRIBUTE("k", INT, top_k.k), .required = true},
                   {CVD_ATTRIBUTE("smallest", FLAG, top_k.smallest)}},
    .least_inputs = 1,
    .most_inputs = 2,
    .further_outputs = 1,
    .numerics = {.effect = CVD_MOVES, .mixes_types = true},
    .infer = infer,
    .reference_image = reference_image,
    .test_data = test_data,
};
