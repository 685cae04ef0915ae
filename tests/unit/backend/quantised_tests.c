/* What only the 8-bit kernels promise: sums in int8 are exact, those in E4M3 lose little, and E4M3
 * keeps NaN. */
#include "backend/cases.h"
#include "backend/element.h"
#include "backend/quantised_cases.h"
#include "backend/subject.h"
#include "base/random.h"
#include "runner.h"

#include <stdlib.h>

enum { CHANNELS = 4096, FILTERS = 64, PIXELS = 5 };

static void make_data(cvd_trial_data *data, int variant, bool relu)
{
    const step_case row = {.in = {1, CHANNELS, 1, PIXELS}, .k = FILTERS, .relu = relu};
    cvd_step step = case_step(&row, CVD_FP16);
    cvd_error err;
    ck_assert(quant_step(&step, variant));
    assert_ok(cvd_trial_data_init(data, &step, 0, 1, &err), &err);
}

/* Calls check with each candidate's output, [PIXELS][FILTERS]. */
static void run_all(const cvd_trial_data *data,
                    void (*check)(const void *, const cvd_trial_data *, const char *))
{
    cvd_candidate *candidates = NULL;
    const size_t count = subject_candidates(&data->step, &candidates);
    for (size_t i = 0; i < count; i++) {
        void *result = subject_run(data, &candidates[i]);
        check(result, data, candidates[i].config.text);
        free(result);
    }
    free(candidates);
}

static void check_remainders(const void *result, const cvd_trial_data *data, const char *config)
{
    for (int i = 0; i < PIXELS * FILTERS; i++) {
        const float got = cvd_element_at(result, data->step.values[1].view.type, i);
        const int expected = i / FILTERS + i % FILTERS;
        ck_assert_msg(got == (float)expected, "%s: output %d is %g, not %d", config, i, got,
                      expected);
    }
}

/* The first half of the channels takes the sum past 2^24, where fp32 would drop its last bits, and
 * the second half takes all that back. What is left is the pixel's number plus the filter's. */
START_TEST(sums_in_int8_are_exact)
{
    cvd_trial_data data = {0};
    make_data(&data, _i, false);
    data.step.values[0].view.scale = data.step.values[1].view.scale = 1;
    for (int pixel = 0; pixel < PIXELS; pixel++)
        for (int c = 0; c < CHANNELS; c++)
            subject_set_input(&data, 0, (cvd_point){.c = c, .w = pixel},
                              (float)(c == 0                 ? pixel
                                      : c == 1               ? 1
                                      : _i == VARIANT_SIGNED ? 127
                                                             : 255));
    for (int k = 0; k < FILTERS; k++) {
        data.weight_scales[0][k] = 1;
        data.biases[0][k] = 0;
        for (int c = 0; c < CHANNELS; c++)
            data.weights[0][k * CHANNELS + c] = (float)(c == 0              ? 1
                                                        : c == 1            ? k
                                                        : c <= CHANNELS / 2 ? 127
                                                                            : -127);
    }
    run_all(&data, check_remainders);
    cvd_trial_data_free(&data);
}
END_TEST

static void check_nan(const void *result, const cvd_trial_data *data, const char *config)
{
    for (int i = 0; i < PIXELS * FILTERS; i++)
        ck_assert_msg(isnan(cvd_element_at(result, data->step.values[1].view.type, i)) ==
                          (i / FILTERS == 2),
                      "%s: output %d", config, i);
}

START_TEST(nan_in_e4m3_reaches_its_own_pixel_alone)
{
    cvd_trial_data data = {0};
    make_data(&data, VARIANT_E4M3, _i);
    subject_set_input(&data, 0, (cvd_point){.c = 77, .w = 2}, NAN);
    run_all(&data, check_nan);
    cvd_trial_data_free(&data);
}
END_TEST

static void check_loss(const void *result, const cvd_trial_data *data, const char *config)
{
    const cvd_reference reference = {.step = &data->step,
                                     .inputs = {{.elements = data->values[0].floats}}};
    double squares = 0, errors = 0;
    for (int i = 0; i < PIXELS * FILTERS; i++) {
        const double expected =
            cvd_reference_at(&reference, 1, (cvd_point){.c = i % FILTERS, .w = i / FILTERS});
        squares += expected * expected;
        errors += pow(cvd_element_at(result, CVD_F16, i) - expected, 2);
    }
    ck_assert_msg(sqrt(errors / squares) < 0.01, "%s: error %g", config, sqrt(errors / squares));
}

/* A trial's values are too small to show what tensor cores drop from a sum. With those of a real
 * layer, it must stay far below the 3.6% that rounding the operands costs anyway. */
START_TEST(long_sums_in_e4m3_lose_little)
{
    cvd_trial_data data = {0};
    uint64_t random = 1;
    make_data(&data, VARIANT_E4M3_TO_FP16, false);
    data.step.values[0].view.scale = 1;
    for (int i = 0; i < PIXELS * CHANNELS; i++)
        subject_set_input(&data, 0, (cvd_point){.c = i % CHANNELS, .w = i / CHANNELS},
                          cvd_element_round(CVD_F8, 448 * fabsf(cvd_random_float(&random))));
    for (int i = 0; i < FILTERS * CHANNELS; i++) {
        const float scale = data.weight_scales[0][i / CHANNELS] = 0x1p-16F;
        data.weights[0][i] = scale * cvd_element_round(CVD_F8, 448 * cvd_random_float(&random));
    }
    run_all(&data, check_loss);
    cvd_trial_data_free(&data);
}
END_TEST

TCase *quant_tests(void)
{
    TCase *tests = tcase_create("quantised");
    tcase_set_timeout(tests, 60);
    tcase_add_loop_test(tests, sums_in_int8_are_exact, VARIANT_UNSIGNED, VARIANT_SIGNED + 1);
    tcase_add_loop_test(tests, nan_in_e4m3_reaches_its_own_pixel_alone, 0, 2);
    tcase_add_test(tests, long_sums_in_e4m3_lose_little);
    return tests;
}
