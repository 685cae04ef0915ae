/* The reference against values worked out by hand. */
#include "backend/cases.h"
#include "backend/reference.h"
#include "base/arith.h"
#include "runner.h"

#include <math.h>

enum { MOST = 12 };

/* Tensors are dense and channels last; weights are [K][C / groups][R][S]. */
static const struct {
    step_case step;
    float x[MOST], residual[MOST], weights[MOST], bias[MOST];
    int count;
    double y[MOST];
} rows[] = {
    {{"the filter is not flipped", .in = {1, 1, 2, 3}, .k = 1, .size = {2, 2}},
     .x = {1, 2, 3, 4, 5, 6},
     .weights = {1, 10, 100, 1000},
     .bias = {0.5F},
     .count = 2,
     .y = {5421.5, 6532.5}},
    {{"order of filters, channels and taps", .in = {1, 2, 1, 2}, .k = 2, .size = {1, 2}},
     .x = {1, 2, 3, 4},
     .weights = {1, 10, 100, 1000, 0, 0, 1, 0},
     .bias = {0, 7},
     .count = 2,
     .y = {4231, 9}},
    {{"padding at the top and right", .in = {1, 1, 1, 2}, .k = 1, .size = {2, 2},
      .pad = {1, 0, 0, 1}},
     .x = {1, 2},
     .weights = {1, 10, 100, 1000},
     .count = 2,
     .y = {2100, 200}},
    {{"stride and dilation across", .in = {1, 1, 1, 7}, .k = 1, .size = {1, 2}, .stride = {1, 2},
      .dilation = {1, 3}},
     .x = {1, 2, 3, 4, 5, 6, 7},
     .weights = {1, 10},
     .count = 2,
     .y = {41, 63}},
    {{"stride and dilation down", .in = {1, 1, 7, 1}, .k = 1, .size = {2, 1}, .stride = {3, 1},
      .dilation = {2, 1}},
     .x = {1, 2, 3, 4, 5, 6, 7},
     .weights = {1, 10},
     .count = 2,
     .y = {31, 64}},
    {{"groups", .in = {1, 4, 1, 1}, .k = 4, .groups = 2},
     .x = {1, 2, 3, 4},
     .weights = {1, 10, 10, 1, 1, 10, 10, 1},
     .count = 4,
     .y = {21, 12, 43, 34}},
    {{"the residual comes before relu", .in = {3, 1, 1, 1}, .k = 1, .residual = RESIDUAL_OWN,
      .relu = true},
     .x = {-1, 1, NAN},
     .residual = {5, -5, 0},
     .weights = {2},
     .bias = {1},
     .count = 3,
     .y = {4, 0, NAN}},
    {{"conv and max pool", .in = {1, 1, 2, 4}, .k = 1, .pool = {2, 2, 0}},
     .x = {4, 2, 8, 7, 3, 5, 6, 9},
     .weights = {-1},
     .bias = {1},
     .count = 2,
     .y = {-1, -5}},
    {{"scale", .in = {1, 2, 1, 2}, .op = CVD_OP_SCALE},
     .x = {1, 2, 3, 4},
     .weights = {2, -1},
     .bias = {10, 20},
     .count = 4,
     .y = {12, 18, 16, 16}},
    {{"add", .in = {2, 1, 1, 1}, .op = CVD_OP_ADD, .residual = RESIDUAL_OWN},
     .x = {1, 2},
     .residual = {10, -20},
     .count = 2,
     .y = {11, -18}},
    {{"relu", .in = {1, 3, 1, 1}, .op = CVD_OP_IDENTITY, .relu = true},
     .x = {-1, 2, NAN},
     .count = 3,
     .y = {0, 2, NAN}},
    {{"max pool skips padding, keeps NaN", .in = {1, 1, 1, 4}, .op = CVD_OP_MAX_POOL,
      .size = {1, 2}, .pad = {0, 1, 0, 0}},
     .x = {-3, -2, NAN, 5},
     .count = 4,
     .y = {-3, -2, NAN, NAN}},
    {{"average of the pixels", .in = {1, 1, 1, 2}, .op = CVD_OP_AVG_POOL, .size = {2, 2},
      .pad = {1, 1, 0, 0}},
     .x = {2, 6},
     .count = 2,
     .y = {2, 4}},
    {{"average of the window", .in = {1, 1, 1, 2}, .op = CVD_OP_AVG_POOL, .size = {2, 2},
      .pad = {1, 1, 0, 0}, .count_padding = true},
     .x = {2, 6},
     .count = 2,
     .y = {0.5, 2}},
    {{"global pool", .in = {2, 2, 2, 1}, .op = CVD_OP_GLOBAL_AVG_POOL},
     .x = {1, 10, 3, 30, 5, 50, 7, 70},
     .count = 4,
     .y = {2, 20, 6, 60}},
    {{"flatten puts channels first", .in = {1, 2, 2, 3}, .op = CVD_OP_FLATTEN},
     .x = {1, 7, 2, 8, 3, 9, 4, 10, 5, 11, 6, 12},
     .count = 12,
     .y = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}},
    {{"softmax of large numbers", .in = {3, 2, 1, 1}, .op = CVD_OP_SOFTMAX},
     .x = {5000, 5000, 0, 1, -900, 900},
     .count = 6,
     .y = {0.5, 0.5, 0.2689414213699951, 0.7310585786300049, 0, 1}},
};

START_TEST(reference_gives_the_worked_values)
{
    step_case row = rows[_i].step;
    row.pitch = PITCH_DENSE;
    cvd_step step = case_step(&row, CVD_FP32);
    step.nodes[0].weights = rows[_i].weights;
    step.nodes[0].bias = rows[_i].bias;
    const cvd_reference reference = {
        .step = &step, .inputs = {{.elements = rows[_i].x}, {.elements = rows[_i].residual}}};
    const int output = step.nodes[step.node_count - 1].output;
    const cvd_view *view = &step.values[output].view;
    ck_assert_int_eq(cvd_view_elements(view), rows[_i].count);
    for (int i = 0; i < rows[_i].count; i++) {
        const double got = cvd_reference_at(&reference, output, cvd_point_at_offset(view, i));
        const double expected = rows[_i].y[i];
        ck_assert_msg(isnan(expected) ? isnan(got) : fabs(got - expected) < 1e-12,
                      "%s: element %d is %g, not %g", row.why, i, got, expected);
    }
}
END_TEST

START_TEST(conv_reads_an_inner_value)
{
    static const float x[] = {1, -2}, weights[] = {10, 100}, bias[] = {3};
    const cvd_view two = cvd_view_make(CVD_F32, 1, 2, 1, 1, 2),
                   one = cvd_view_make(CVD_F32, 1, 1, 1, 1, 1);
    const cvd_window window = {.size = {1, 1}, .stride = {1, 1}, .dilation = {1, 1}};
    const cvd_step step = {
        .node_count = 2,
        .value_count = 3,
        .nodes = {{{.op = CVD_OP_IDENTITY, .activation = CVD_ACTIVATION_RELU},
                   .input_count = 1,
                   .output = 1},
                  {{.op = CVD_OP_CONV, .conv = {window, .filters = 1, .groups = 1}},
                   .input_count = 1,
                   .inputs = {1},
                   .output = 2,
                   .weights = weights,
                   .bias = bias}},
        .values = {{CVD_VALUE_INPUT, two}, {CVD_VALUE_INNER, two}, {CVD_VALUE_OUTPUT, one}}};
    const cvd_reference reference = {.step = &step, .inputs = {{.elements = x}}};
    ck_assert_double_eq(cvd_reference_at(&reference, 2, (cvd_point){0}), 13);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("reference");
    TCase *tests = tcase_create("reference");
    tcase_add_loop_test(tests, reference_gives_the_worked_values, 0, CVD_COUNT(rows));
    tcase_add_test(tests, conv_reads_an_inner_value);
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
