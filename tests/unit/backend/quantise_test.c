/* The three forms of each quantising function: its definition, the formula that the GPU compiles,
 * and the CPU's vector code. They must agree to the bit, on ties above all. */
#include "backend/formulas.h"
#include "base/arith.h"
#include "cpu/kernels.h"
#include "runner.h"

static float by_formula(cvd_function function, float x)
{
    const float y = 0;
    float out = NAN;
    cvd_apply(function, 1, &x, &y, &out);
    return out;
}

static float by_vectors(const cvd_kernels *kernels, cvd_function function, float x)
{
    float out;
    kernels->map(&(cvd_map_rows){
        .function = function, .least = -INFINITY, .rows = 1, .columns = 1, .x = &x, .out = &out});
    return out;
}

static bool same(float a, float b)
{
    return a == b || (isnan(a) && isnan(b));
}

static bool all_give(cvd_function function, float x, float expected)
{
    bool agree = same((float)cvd_function_value(function, x, 0), expected) &&
                 same(by_formula(function, x), expected) &&
                 same(by_vectors(&cvd_kernels_portable, function, x), expected);
#ifdef __x86_64__
    const cvd_kernels *const wider[] = {&cvd_kernels_avx2, &cvd_kernels_avx512};
    for (size_t i = 0; i < CVD_COUNT(wider) && wider[i]->isa <= cvd_host_isa(); i++)
        agree &= same(by_vectors(wider[i], function, x), expected);
#endif
    return agree;
}

static const struct {
    const char *why;
    cvd_function function;
    float x, expected;
} cases[] = {
    {"a tie goes down to even", {CVD_FN_QUANTISE_INT8, 2, 0}, 5, 4},
    {"a tie goes up to even", {CVD_FN_QUANTISE_INT8, 2, 0}, -7, -8},
    {"an odd zero point is added after rounding", {CVD_FN_QUANTISE_UINT8, 2, 3}, 5, 4},
    {"a tie only in fp32", {CVD_FN_QUANTISE_INT8, 0.1F, 0}, 0.35F, 4 * 0.1F},
    {"the top of int8", {CVD_FN_QUANTISE_INT8, 0.5F, 27}, 1e30F, 50},
    {"the bottom of int8", {CVD_FN_QUANTISE_INT8, 0.5F, 0}, -INFINITY, -64},
    {"the top of uint8", {CVD_FN_QUANTISE_UINT8, 1, 0}, 255.6F, 255},
    {"the bottom of uint8", {CVD_FN_QUANTISE_UINT8, 1, 10}, -11, -10},
    {"NaN stays in int8", {CVD_FN_QUANTISE_INT8, 1, 0}, NAN, NAN},
    {"an fp8 tie goes down", {CVD_FN_QUANTISE_FP8, 1, 0}, 17, 16},
    {"an fp8 tie goes up", {CVD_FN_QUANTISE_FP8, 2, 0}, -38, -40},
    {"up to the next power of two", {CVD_FN_QUANTISE_FP8, 1, 0}, 31.1F, 32},
    {"the top of fp8", {CVD_FN_QUANTISE_FP8, 1, 0}, INFINITY, 448},
    {"a subnormal", {CVD_FN_QUANTISE_FP8, 1, 0}, 0x2.cp-9F, 0x3p-9F},
    {"half of the least subnormal", {CVD_FN_QUANTISE_FP8, 1, 0}, 0x1p-10F, 0},
    {"NaN stays in fp8", {CVD_FN_QUANTISE_FP8, 1, 0}, NAN, NAN},
};

START_TEST(known_values)
{
    ck_assert_msg(all_give(cases[_i].function, cases[_i].x, cases[_i].expected), "%s",
                  cases[_i].why);
}
END_TEST

/* The numbers of nine significant bits hold every value and every tie of each type. */
START_TEST(the_forms_agree_around_every_tie)
{
    const cvd_function function = {CVD_FN_QUANTISE_INT8 + _i, 0.037F, _i < 2 ? 5 : 0};
    for (int exponent = -20; exponent <= 1; exponent++) {
        for (int digits = -511; digits <= 511; digits++) {
            const float tie = ldexpf((float)digits, exponent) * function.alpha;
            const float near[] = {nextafterf(tie, -INFINITY), tie, nextafterf(tie, INFINITY)};
            for (size_t i = 0; i < CVD_COUNT(near); i++)
                if (!all_give(function, near[i], (float)cvd_function_value(function, near[i], 0)))
                    ck_abort_msg("%s of %a", cvd_function_name(function.kind), near[i]);
        }
    }
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("quantise");
    TCase *tests = tcase_create("quantise");
    tcase_add_loop_test(tests, known_values, 0, CVD_COUNT(cases));
    tcase_add_loop_test(tests, the_forms_agree_around_every_tie, 0, 3);
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
