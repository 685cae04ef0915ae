/* Peak rates against the cards' data sheets. */
#include "base/arith.h"
#include "common/gpu.h"
#include "runner.h"

static const struct {
    const char *card;
    cvd_gpu gpu;
    cvd_precision precision;
    double mhz, tflops;
} rates[] = {
    {"H100 SXM", {9, 0, 132}, CVD_FP16, 1980, 989},
    {"H100 SXM", {9, 0, 132}, CVD_BFLOAT16, 1980, 989},
    {"H100 SXM", {9, 0, 132}, CVD_TF32, 1980, 495},
    {"H100 SXM", {9, 0, 132}, CVD_FP32, 1980, 67},
    {"a part of an H100 SXM", {9, 0, 32}, CVD_FP16, 1980, 240},
    {"H100 PCIe", {9, 0, 114}, CVD_FP16, 1755, 756},
    {"A100", {8, 0, 108}, CVD_FP16, 1410, 312},
    {"A10", {8, 6, 72}, CVD_TF32, 1695, 62.5},
    {"L4", {8, 9, 58}, CVD_FP16, 2040, 121},
    {"T4", {7, 5, 40}, CVD_FP16, 1590, 65},
    {"an unknown architecture", {99, 0, 100}, CVD_FP16, 2000, 0},
};

START_TEST(arithmetic_is_as_published)
{
    const double tflops =
        cvd_gpu_peak_flops_per_s(&rates[_i].gpu, rates[_i].mhz * 1e6, rates[_i].precision) * 1e-12;
    ck_assert_msg(tflops >= 0.99 * rates[_i].tflops && tflops <= 1.01 * rates[_i].tflops,
                  "%s: %g TFLOP/s", rates[_i].card, tflops);
}
END_TEST

START_TEST(memory_is_as_published)
{
    ck_assert_double_eq_tol(cvd_gpu_peak_bytes_per_s(2619e6, 5120), 3.35e12, 1e10); /* H100 SXM */
    ck_assert_double_eq_tol(cvd_gpu_peak_bytes_per_s(5001e6, 256), 320e9, 1e9);     /* T4 */
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("peak");
    TCase *tests = tcase_create("peak");
    tcase_add_loop_test(tests, arithmetic_is_as_published, 0, CVD_COUNT(rates));
    tcase_add_test(tests, memory_is_as_published);
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
