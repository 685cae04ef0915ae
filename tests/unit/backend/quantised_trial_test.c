/* A trial in 8 bits must pass right results and catch wrong ones, over a type's whole range. */
#include "backend/cases.h"
#include "backend/element.h"
#include "backend/exact_backend.h"
#include "backend/fused_gemm_cases.h"
#include "backend/quantised_cases.h"
#include "backend/trial.h"
#include "backend/trial_data.h"
#include "base/arith.h"
#include "runner.h"

#include <stdlib.h>

START_TEST(stored_values_are_the_functions_own)
{
    static const cvd_dtype types[] = {CVD_I8, CVD_U8, CVD_F8};
    const cvd_function quantiser = cvd_fake_quantiser((cvd_quantisation){types[_i], 1});
    int wrong = 0;
    for (uint32_t bits = 0; bits < 0x10000;
         bits++) { /* every tie is a half, as are its neighbours */
        const float x = cvd_half_to_float((cvd_half)bits), quant = cvd_element_round(types[_i], x);
        if (isnan(x))
            wrong += types[_i] == CVD_F8 ? !isnan(quant) : quant != 0;
        else
            wrong += quant != cvd_function_value(quantiser, x, 0);
    }
    ck_assert_int_eq(wrong, 0);
}
END_TEST

typedef enum { SOUND, DROPS_A_TERM, MISSCALES_THE_RESIDUAL, IGNORES_THE_BIAS, FAULTS } fault;

enum { WEIGHTS = 24 * 256 * 9 };

static const step_case row = {
    .in = {1, 256, 4, 5}, .k = 24, .size = {3, 3}, .pad = {1, 1, 1, 1}, .residual = RESIDUAL_OWN};

static cvd_status bind_with_fault(void *state, const cvd_step *step, const cvd_config *config,
                                  const cvd_binding *binding, cvd_error *err)
{
    /* A pool knows weights by their address, so each fault has its own. */
    static float copies[FAULTS][WEIGHTS], no_bias[24];
    float *weights = copies[config->numbers[0]];
    cvd_step changed = *step;
    cvd_node *node = &changed.nodes[0];
    node->weights = memcpy(weights, node->weights, sizeof copies[0]);
    for (size_t i = 4; config->numbers[0] == DROPS_A_TERM && i < WEIGHTS; i += 256 * 9UL)
        weights[i] = 0;
    if (config->numbers[0] == MISSCALES_THE_RESIDUAL)
        changed.values[node->inputs[1]].view.scale *= 1.05F;
    if (config->numbers[0] == IGNORES_THE_BIAS)
        node->bias = no_bias;
    return exact_backend()->algorithms[0]->bind(state, &changed, config, binding, err);
}

START_TEST(only_the_sound_candidate_passes)
{
    cvd_step step = case_step(&row, CVD_FP16);
    ck_assert(quant_step(&step, _i));
    cvd_device *device;
    cvd_trial *trial;
    cvd_error err;
    assert_ok(exact_backend()->open(&device, &(cvd_device_options){0}, &err), &err);
    assert_ok(cvd_trial_create(&trial, device, &step, &(cvd_trial_options){1024, 1, false}, &err),
              &err);
    cvd_algorithm faulty = *exact_backend()->algorithms[0];
    faulty.bind = bind_with_fault;
    for (fault kind = SOUND; kind < FAULTS; kind++) {
        cvd_verdict verdict;
        assert_ok(
            cvd_trial_check(trial, &(cvd_candidate){&faulty, {.numbers = {kind}}}, &verdict, &err),
            &err);
        ck_assert_msg(verdict.passed == (kind == SOUND), "fault %d: error %g", kind, verdict.error);
    }
    cvd_trial_destroy(trial);
    cvd_device_close(device);
}
END_TEST

/* Results that were mostly saturated or 0 would hide a fault, and so would the same from an earlier
 * convolution of a chain. */
START_TEST(results_are_spread_over_the_quantised_range)
{
    static const int variants[] = {VARIANT_UNSIGNED, VARIANT_E4M3};
    for (size_t v = 0; v < CVD_COUNT(variants); v++) {
        cvd_step step = product_case_step(_i, CVD_FP16);
        if (!quant_step(&step, variants[v]))
            continue;
        cvd_trial_data data = {0};
        cvd_error err;
        assert_ok(cvd_trial_data_init(&data, &step, 128, 1, &err), &err);
        for (int value = 0; value < step.value_count; value++) {
            const cvd_trial_value *output = &data.values[value];
            const cvd_view *view = &data.step.values[value].view;
            size_t telling = 0;
            for (size_t i = 0; i < output->sample_count; i++) {
                const double quant = cvd_view_round(view, output->samples[i].expected);
                telling += quant != 0 && fabs(quant) < cvd_view_round(view, INFINITY);
            }
            ck_assert_msg(5 * telling >= output->sample_count, "%s, variant %d: %zu of %zu",
                          product_case_why(_i), variants[v], telling, output->sample_count);
        }
        cvd_trial_data_free(&data);
    }
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("quantised trial");
    TCase *tests = tcase_create("quantised trial");
    tcase_set_timeout(tests, 60);
    tcase_add_loop_test(tests, stored_values_are_the_functions_own, 0, 3);
    tcase_add_loop_test(tests, only_the_sound_candidate_passes, 0, VARIANT_FROM_FP16);
    tcase_add_loop_test(tests, results_are_spread_over_the_quantised_range, 0,
                        (int)product_case_count);
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
