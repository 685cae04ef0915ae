/* Which nodes an epilogue stands for, and whether its fast activations are accurate. */
#include "backend/cases.h"
#include "base/arith.h"
#include "common/epilogue.h"
#include "runner.h"

#define CONV .in = {2, 8, 5, 6}, .k = 8, .pitch = PITCH_WIDE
#define SILU .then = {CVD_FN_SILU, 1, 0}
#define UNCLAMPED -INFINITY, INFINITY

/* clang-format off */
static const struct {
    step_case row;
    int nodes; /* that the epilogue stands for */
    cvd_fast_kind activation;
    float least, most;
    bool residual;
} epilogues[] = {
    {{"nothing", CONV}, 1, CVD_FAST_NONE, UNCLAMPED, false},
    {{"its own residual and ReLU", CONV, .residual = RESIDUAL_OWN, .relu = true},
     1, CVD_FAST_NONE, 0, INFINITY, true},
    {{"an activation", CONV, SILU}, 2, CVD_FAST_SWISH, UNCLAMPED, false},
    {{"a clip after a residual", CONV, .residual = RESIDUAL_OWN, .then = {CVD_FN_CLIP, -1, 6}},
     2, CVD_FAST_NONE, -1, 6, true},
    {{"an activation, an addition and a ReLU", CONV, SILU, .add = {RESIDUAL_OWN, .relu = true}},
     3, CVD_FAST_SWISH, 0, INFINITY, true},
    {{"an addition to the input", CONV, SILU, .add = {RESIDUAL_IS_INPUT, .swapped = true}},
     3, CVD_FAST_SWISH, UNCLAMPED, true},
    {{"no activation after a residual", CONV, .residual = RESIDUAL_OWN, SILU},
     1, CVD_FAST_NONE, UNCLAMPED, true},
    {{"no activation after a ReLU", CONV, .relu = true, SILU}, 1, CVD_FAST_NONE, 0, INFINITY, false},
    {{"no addition after a clip", CONV, .then = {CVD_FN_CLIP, 0, 6},
     .add = {.other = RESIDUAL_OWN}},
     2, CVD_FAST_NONE, 0, 6, false},
    {{"no second addition", CONV, .residual = RESIDUAL_OWN, .add = {.other = RESIDUAL_OWN}},
     1, CVD_FAST_NONE, UNCLAMPED, true},
    {{"no clip with crossed bounds", CONV, .then = {CVD_FN_CLIP, 1, 0}},
     1, CVD_FAST_NONE, UNCLAMPED, false},
    {{"no leak steeper than 1", CONV, .then = {CVD_FN_LEAKY_RELU, 2, 0}},
     1, CVD_FAST_NONE, UNCLAMPED, false},
    {{"no other function", CONV, .then = {.kind = CVD_FN_TANH}},
     1, CVD_FAST_NONE, UNCLAMPED, false},
    {{"no pool", CONV, SILU, .pool = {2, 2, 0}}, 2, CVD_FAST_SWISH, UNCLAMPED, false},
};
/* clang-format on */

START_TEST(epilogues_take_what_fits_their_formula)
{
    const cvd_step step = case_step(&epilogues[_i].row, CVD_FP16);
    const cvd_epilogue epilogue = cvd_gpu_epilogue_at(&step, 0);
    const cvd_conv conv = cvd_epilogue_conv(&step, 0, &epilogue);
    ck_assert_msg(epilogue.next_node == epilogues[_i].nodes &&
                      cvd_epilogue_args_of(&epilogue).activation.kind == epilogues[_i].activation &&
                      epilogue.least == epilogues[_i].least &&
                      epilogue.most == epilogues[_i].most &&
                      (epilogue.residual != CVD_NO_VALUE) == epilogues[_i].residual,
                  "%s", epilogues[_i].row.why);
    ck_assert_int_eq(epilogue.output, step.nodes[epilogue.next_node - 1].output);
    ck_assert(cvd_step_is_conv_and_epilogue(&step) == (epilogue.next_node == step.node_count));
    ck_assert_int_eq(conv.y_pitch, step.values[epilogue.output].view.strides[CVD_W]);
    if (epilogue.residual == CVD_NO_VALUE) {
        ck_assert_int_eq(conv.residual_pitch, 0);
    } else {
        ck_assert_int_eq(step.values[epilogue.residual].role, CVD_VALUE_INPUT);
        ck_assert_int_eq(conv.residual_pitch, step.values[epilogue.residual].view.strides[CVD_W]);
    }
}
END_TEST

static bool has_any(cvd_function function, cvd_precision precision)
{
    (void)function, (void)precision;
    return true;
}

START_TEST(rules_decide_what_is_fused)
{
    const cvd_epilogue_rules last = {.has_activation = has_any, .activation_last = true};
    cvd_step step = case_step(&(step_case){CONV, .residual = RESIDUAL_OWN, SILU}, CVD_FP32);
    const cvd_epilogue epilogue = cvd_epilogue_match(&step, 0, last);
    ck_assert(epilogue.next_node == 2 && epilogue.residual_first);
    ck_assert(epilogue.activation.kind == CVD_FN_SILU && epilogue.bias == step.nodes[0].bias);
    ck_assert_int_eq(cvd_epilogue_match(&step, 0, (cvd_epilogue_rules){0}).next_node, 1);
    step.nodes[1].operation.activation = CVD_ACTIVATION_RELU;
    ck_assert_int_eq(cvd_epilogue_match(&step, 0, last).next_node, 1);

    step = case_step(&(step_case){CONV, SILU, .add = {.other = RESIDUAL_OWN}}, CVD_FP32);
    ck_assert_int_eq(cvd_epilogue_match(&step, 0, last).next_node, 2);
}
END_TEST

START_TEST(sums_that_others_read_end_the_epilogue)
{
    cvd_step step = case_step(&(step_case){CONV, SILU}, CVD_FP16);
    step.values[step.nodes[0].output].role = CVD_VALUE_OUTPUT;
    ck_assert_int_eq(cvd_gpu_epilogue_at(&step, 0).next_node, 1);

    step = case_step(&(step_case){CONV, SILU, .add = {.other = RESIDUAL_OWN}}, CVD_FP16);
    step.nodes[2].inputs[1] = step.nodes[0].output;
    ck_assert_int_eq(cvd_gpu_epilogue_at(&step, 0).next_node, 1);
}
END_TEST

static const struct {
    cvd_function function;
    double error; /* the most, beside that of rounding */
} activations[] = {
    {{CVD_FN_SILU, 1, 0}, 0},
    {{CVD_FN_SILU, 1.702F, 0}, 0},
    {{.kind = CVD_FN_GELU}, 2.6e-5},
    {{.kind = CVD_FN_GELU_TANH}, 0},
    {{CVD_FN_LEAKY_RELU, 0.1F, 0}, 0},
    {{CVD_FN_LEAKY_RELU, 0, 0}, 0},
    {{CVD_FN_HARD_SWISH, 1.0F / 6, 0.5F}, 0},
};

START_TEST(fast_forms_follow_their_functions)
{
    const step_case row = {CONV, .then = activations[_i].function};
    const cvd_step step = case_step(&row, CVD_FP16), exact = case_step(&row, CVD_FP32);
    ck_assert(cvd_step_is_conv_and_epilogue(&step));
    ck_assert(cvd_step_is_conv_and_epilogue(&exact) == (activations[_i].error == 0));
    const cvd_epilogue epilogue = cvd_gpu_epilogue_at(&step, 0);
    const cvd_fast_activation fast = cvd_epilogue_args_of(&epilogue).activation;
    for (int i = -4000; i <= 4000; i++) {
        const float x = sinhf((float)i / 350); /* close together near 0, and up to 46,000 */
        const double error =
            fabs(cvd_fast_value(fast.kind, &fast, x, true) - cvd_function_value(row.then, x, 0));
        if (!(error <= activations[_i].error + 3e-7 * fabsf(x)))
            ck_abort_msg("it is off by %g at %g", error, x);
    }
    ck_assert(isnan(cvd_fast_value(fast.kind, &fast, NAN, true)));
}
END_TEST

int main(void)
{
    TCase *cases = tcase_create("epilogue");
    tcase_add_loop_test(cases, epilogues_take_what_fits_their_formula, 0, CVD_COUNT(epilogues));
    tcase_add_test(cases, rules_decide_what_is_fused);
    tcase_add_test(cases, sums_that_others_read_end_the_epilogue);
    tcase_add_loop_test(cases, fast_forms_follow_their_functions, 0, CVD_COUNT(activations));
    Suite *suite = suite_create("epilogue");
    suite_add_tcase(suite, cases);
    return run_suite(suite);
}
