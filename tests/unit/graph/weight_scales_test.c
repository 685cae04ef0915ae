#include "graph/quantisation/quantisation.h"

#include "base/half.h"
#include "base/random.h"
#include "runner.h"

#include <math.h>

enum { COUNT = 48 };

/* The largest value is anything, as it is in a filter that shares its scale with others, and the
 * weights have been through a batch norm. */
START_TEST(a_scale_is_found_that_gives_the_weights_back)
{
    uint64_t random = _i;
    const cvd_dtype type = _i % 2 ? CVD_F8 : CVD_I8;
    const int64_t limit = 1 + cvd_random_below(&random, type == CVD_F8 ? 127 : 128);
    const float scale = expf(10 * cvd_random_float(&random)),
                gain = 1.7F + cvd_random_float(&random);
    float weights[COUNT];
    for (int i = 0; i < COUNT; i++) {
        const int quant = (int)cvd_random_below(&random, limit);
        weights[i] = type == CVD_F8 ? cvd_e4m3_to_float(quant | i % 2 << 7)
                                    : (float)(i % 2 ? quant : -quant - 1);
        weights[i] = weights[i] * scale * gain;
    }
    const cvd_quantisation found = {type, cvd_find_weight_scale(weights, COUNT, type)};
    ck_assert(found.scale > 0);
    for (int i = 0; i < COUNT; i++)
        ck_assert(fabs(cvd_function_value(cvd_fake_quantiser(found), weights[i], 0) - weights[i]) <=
                  1e-5 * fabsf(weights[i]));

    for (int i = 0; i < COUNT; i++)
        weights[i] = cvd_random_float(&random);
    ck_assert(cvd_find_weight_scale(weights, COUNT, type) == 0);
}
END_TEST

START_TEST(zeros_have_a_scale_and_values_past_the_range_have_none)
{
    ck_assert(cvd_find_weight_scale((float[]){0, 0}, 2, CVD_I8) > 0);
    ck_assert(cvd_find_weight_scale((float[]){-128, 1}, 2, CVD_I8) == 1);
    ck_assert(cvd_find_weight_scale((float[]){128, 1}, 2, CVD_I8) == 0);
    ck_assert(cvd_find_weight_scale((float[]){NAN, 1}, 2, CVD_F8) == 0);
    ck_assert(cvd_find_weight_scale((float[]){INFINITY, 1}, 2, CVD_I8) == 0);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("weight scales");
    TCase *tests = tcase_create("weight scales");
    tcase_add_loop_test(tests, a_scale_is_found_that_gives_the_weights_back, 0, 60);
    tcase_add_test(tests, zeros_have_a_scale_and_values_past_the_range_have_none);
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
