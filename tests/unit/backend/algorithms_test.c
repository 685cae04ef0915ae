/* Every configuration of every algorithm of a device, in each precision, against the reference.
 *
 *     backend_algorithms_test [cpu|portable|avx2|avx512|cuda [ALGORITHM|-ALGORITHM]]
 *
 * cpu is the widest instruction set at hand. A name tests that algorithm alone, and -NAME all
 * others. CK_RUN_CASE picks one of table, random, products, nests, coverage, nan, transfer,
 * quantised and huge. CONVD_TEST_PRECISION keeps the comparisons with the reference to one
 * precision. A CPU takes the largest rows only if CONVD_TEST_LARGE is set. Each failing candidate
 * gets a line on stderr. */
#include "backend/cases.h"
#include "backend/fused_gemm_cases.h"
#include "backend/quantised_cases.h"
#include "backend/subject.h"
#include "backend/trial.h"
#include "base/arith.h"
#include "cpu/cpu.h"
#include "cpu/runtime/host.h"
#include "runner.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RANDOM_CASES = 60, RANDOM_CHAINS = 24, MIN_SAMPLES = 2048 };

static bool on_gpu;

/* As many as the reference works out in a few hundredths of a second: for most rows, all. */
static size_t sample_count(const cvd_step *step)
{
    const double budget_flops = on_gpu ? 40e6 : 8e6, least_flops = 200, exponential_flops = 20;
    const cvd_view *output = cvd_node_output(step, &step->nodes[step->node_count - 1]);
    double flops = cvd_step_flops(step) / (double)cvd_view_elements(output);
    if (step->nodes[0].operation.op == CVD_OP_SOFTMAX) /* each sample sums its whole row again */
        flops = exponential_flops * (double)output->dims[CVD_C];
    return (size_t)fmax(budget_flops / fmax(flops, least_flops), MIN_SAMPLES);
}

/* After an illegal access nothing works, and a flood of later failures would bury the cause. */
static void stop_if_device_is_lost(void)
{
    cvd_device *device = subject_device();
    cvd_error err;
    void *d_probe = NULL;
    if (cvd_device_alloc(device, CVD_MEMORY_DEVICE, 1, &d_probe, &err) ||
        device->backend->fill(device, d_probe, 0, 1, &err)) {
        fprintf(stderr, "the device is lost, so the test stops here: %s\n", err.text);
        exit(EXIT_FAILURE);
    }
    cvd_device_free(device, CVD_MEMORY_DEVICE, d_probe);
}

static void report(const cvd_candidate *candidate, const cvd_step *step, const char *why,
                   const char *fault)
{
    cvd_text summary = {0};
    cvd_step_summary(step, &summary);
    fprintf(stderr, "FAIL %s [%s] %s \"%s\" (%s): %s\n", candidate->algorithm->name,
            candidate->config.text, cvd_precision_name(step->precision), why, summary.data, fault);
    cvd_text_free(&summary);
}

static const char *config_fault(const cvd_candidate *candidates, size_t index)
{
    const cvd_candidate *candidate = &candidates[index];
    if (!(candidate->config.estimate_s > 0 && isfinite(candidate->config.estimate_s)))
        return "its estimate is not a positive number";
    for (size_t i = 0; i < index; i++)
        if (candidates[i].algorithm == candidate->algorithm &&
            strcmp(candidates[i].config.text, candidate->config.text) == 0)
            return "two configurations have this text";
    return candidate->config.text[0] ? NULL : "its configuration has no text";
}

/* Gives the number of candidates that fail. A brief check runs each algorithm once. */
static int check_step(const cvd_step *step, const char *why, uint64_t seed, bool brief)
{
    const char *only = getenv("CONVD_TEST_PRECISION");
    if (only && strcmp(only, cvd_precision_name(step->precision)) != 0)
        return 0;
    cvd_candidate *candidates = NULL;
    const size_t count = subject_candidates(step, &candidates);
    const cvd_trial_options options = {
        .samples = sample_count(step), .seed = seed, .both_depths = on_gpu && !brief};
    cvd_trial *trial = NULL;
    cvd_error err;
    if (count > 0)
        assert_ok(cvd_trial_create(&trial, subject_device(), step, &options, &err), &err);

    int failures = 0;
    for (size_t i = 0; i < count; i++) {
        if (brief && i > 0 && candidates[i].algorithm == candidates[i - 1].algorithm)
            continue;
        cvd_verdict verdict;
        const cvd_status status = cvd_trial_check(trial, &candidates[i], &verdict, &err);
        const char *fault = status != CVD_OK  ? err.text
                            : !verdict.passed ? verdict.fault
                                              : config_fault(candidates, i);
        if (fault)
            report(&candidates[i], step, why, fault);
        if (status != CVD_OK)
            stop_if_device_is_lost();
        failures += fault != NULL;
    }
    cvd_trial_destroy(trial);
    free(candidates);
    return failures;
}

static bool some_algorithm_accepts(const cvd_step *step)
{
    const cvd_backend *backend = subject_device()->backend;
    for (size_t a = 0; a < backend->algorithm_count; a++)
        if (subject_accepts(backend->algorithms[a], step))
            return true;
    return false;
}

/* The same for each variant in 8 bits of a step in fp16. */
static int check_in_8_bits(const cvd_step *fp16, const char *why, uint64_t seed)
{
    int failures = 0;
    for (int variant = 0; variant < QUANT_VARIANTS; variant++) {
        cvd_step step = *fp16;
        if (!quant_step(&step, variant) || !subject_runs(step.precision))
            continue;
        ck_assert_msg(step.node_count > 1 || some_algorithm_accepts(&step),
                      "%s: every algorithm refuses variant %d", why, variant);
        failures += check_step(&step, why, seed, false);
    }
    return failures;
}

static void check_case(const step_case *row, uint64_t seed)
{
    const cvd_step fp16 = case_step(row, CVD_FP16);
    int failures = check_in_8_bits(&fp16, row->why, seed);
    for (cvd_precision precision = 0; precision < CVD_FLOAT_PRECISIONS; precision++) {
        if (!subject_runs(precision))
            continue;
        const cvd_step step = case_step(row, precision);
        if (step.node_count == 1 && !some_algorithm_accepts(&step)) {
            fprintf(stderr, "FAIL %s \"%s\": every algorithm refuses it\n",
                    cvd_precision_name(precision), row->why);
            failures++;
        }
        if (on_gpu || !row->large || getenv("CONVD_TEST_LARGE"))
            failures += check_step(&step, row->why, seed, false);
    }
    ck_assert_msg(failures == 0, "%s: %d failed", row->why, failures);
}

START_TEST(table_matches_reference)
{
    check_case(&step_cases[_i], _i);
}
END_TEST

START_TEST(random_steps_match_reference)
{
    char why[32];
    snprintf(why, sizeof why, "seed %d", _i);
    step_case row = _i < RANDOM_CASES ? random_case(_i) : random_chain(_i);
    row.why = why;
    check_case(&row, _i);
}
END_TEST

/* clang-format off */
static const step_case huge_cases[] = {
    {"dense", .in = {8500, 16, 128, 126}, .k = 16, .size = {3, 3}, .pad = {1, 1, 1, 1}},
    {"depthwise", .in = {2125, 64, 128, 126}, .k = 64, .size = {3, 3}, .pad = {1, 1, 1, 1},
     .groups = 64},
    {"large depthwise", .in = {2125, 64, 128, 126}, .k = 64, .size = {9, 9}, .pad = {4, 4, 4, 4},
     .groups = 64},
    {"grouped", .in = {2125, 64, 128, 126}, .k = 64, .size = {3, 3}, .pad = {1, 1, 1, 1},
     .groups = 8},
    {"stem", .in = {2700, 3, 224, 224}, .k = 64, .size = {3, 3}, .stride = {2, 2},
     .pad = {1, 1, 1, 1}, .pitch = PITCH_STEM},
    {"relu", .in = {2125, 64, 128, 126}, .op = CVD_OP_IDENTITY, .relu = true},
    {"max pool", .in = {2125, 64, 128, 126}, .op = CVD_OP_MAX_POOL, .size = {2, 2},
     .stride = {2, 2}},
    {"global pool", .in = {2125, 64, 128, 126}, .op = CVD_OP_GLOBAL_AVG_POOL},
};
/* clang-format on */

START_TEST(tensors_past_31_bits_match_reference)
{
    cvd_step step = case_step(&huge_cases[_i], CVD_FP16);
    ck_assert_int_gt(cvd_max(cvd_view_elements(cvd_node_input(&step, &step.nodes[0], 0)),
                             cvd_view_elements(cvd_node_output(&step, &step.nodes[0]))),
                     INT32_MAX);
    ck_assert(some_algorithm_accepts(&step));
    ck_assert_int_eq(check_step(&step, huge_cases[_i].why, _i, true), 0);
    if (quant_step(&step, VARIANT_UNSIGNED) && subject_runs(CVD_INT8))
        ck_assert_int_eq(check_step(&step, huge_cases[_i].why, _i, true), 0);
}
END_TEST

static bool is_lone_activation(const cvd_step *step)
{
    return step->node_count == 1 && step->nodes[0].operation.op == CVD_OP_MAP &&
           step->value_count == 2 &&
           memcmp(step->values[0].view.dims, step->values[1].view.dims,
                  sizeof step->values[0].view.dims) == 0;
}

START_TEST(nest_steps_match_reference)
{
    int failures = 0;
    for (cvd_precision precision = 0; precision < CVD_FLOAT_PRECISIONS; precision++) {
        cvd_step steps[MAX_NEST_STEPS];
        const int count = subject_runs(precision) ? nest_case_steps(_i, precision, steps) : 0;
        for (int i = 0; i < count; i++) {
            ck_assert_msg(steps[i].node_count > 1 || some_algorithm_accepts(&steps[i]),
                          "%s: step %d is refused", nest_case_why(_i), i);
            failures += check_step(&steps[i], nest_case_why(_i), i, false);
            if (precision == CVD_FP16 && is_lone_activation(&steps[i]))
                failures += check_in_8_bits(&steps[i], nest_case_why(_i), i);
        }
    }
    ck_assert_msg(failures == 0, "%s: %d failed", nest_case_why(_i), failures);
}
END_TEST

START_TEST(products_and_chains_match_reference)
{
    const cvd_step fp16 = product_case_step(_i, CVD_FP16);
    int failures = check_in_8_bits(&fp16, product_case_why(_i), _i);
    for (cvd_precision precision = 0; precision < CVD_FLOAT_PRECISIONS; precision++) {
        const cvd_step step = product_case_step(_i, precision);
        if (subject_runs(precision))
            failures += check_step(&step, product_case_why(_i), _i, false);
    }
    ck_assert_msg(failures == 0, "%s: %d failed", product_case_why(_i), failures);
}
END_TEST

static bool accepts_some_product(const cvd_algorithm *algorithm)
{
    for (size_t row = 0; row < product_case_count; row++) {
        const cvd_step step = product_case_step(row, CVD_FP16);
        if (subject_accepts(algorithm, &step))
            return true;
    }
    return false;
}

static bool accepts_some_nest_row(const cvd_algorithm *algorithm)
{
    for (size_t row = 0; row < nest_case_count; row++) {
        cvd_step steps[MAX_NEST_STEPS];
        for (cvd_precision precision = CVD_FP32; precision <= CVD_TF32; precision++)
            for (int i = nest_case_steps(row, precision, steps); i > 0; i--)
                if (subject_accepts(algorithm, &steps[i - 1]))
                    return true;
    }
    return false;
}

static bool accepts_some_row(const cvd_algorithm *algorithm)
{
    for (size_t i = 0; i < step_case_count; i++) {
        cvd_step quantised = case_step(&step_cases[i], CVD_FP16);
        if (quant_step(&quantised, VARIANT_UNSIGNED) && subject_accepts(algorithm, &quantised))
            return true;
        for (cvd_precision precision = 0; precision < CVD_FLOAT_PRECISIONS; precision++) {
            const cvd_step step = case_step(&step_cases[i], precision);
            if (subject_runs(precision) && (on_gpu || !step_cases[i].large) &&
                subject_accepts(algorithm, &step))
                return true;
        }
    }
    return false;
}

START_TEST(every_algorithm_accepts_some_row)
{
    const cvd_backend *backend = subject_device()->backend;
    int included = 0, idle = 0;
    for (size_t a = 0; a < backend->algorithm_count; a++) {
        const cvd_algorithm *algorithm = backend->algorithms[a];
        included += subject_includes(algorithm);
        if (subject_includes(algorithm) && !accepts_some_row(algorithm) &&
            !accepts_some_nest_row(algorithm) && !accepts_some_product(algorithm)) {
            fprintf(stderr, "FAIL %s: it refuses every row\n", algorithm->name);
            idle++;
        }
    }
    ck_assert_msg(included > 0, "no algorithm has that name");
    ck_assert_int_eq(idle, 0);
}
END_TEST

static Suite *make_suite(void)
{
    TCase *table = tcase_create("table"), *seeded = tcase_create("random");
    TCase *coverage = tcase_create("coverage");
    tcase_set_timeout(table, 120);
    tcase_set_timeout(seeded, 120);
    tcase_add_loop_test(table, table_matches_reference, 0, (int)step_case_count);
    tcase_add_loop_test(seeded, random_steps_match_reference, 0, RANDOM_CASES + RANDOM_CHAINS);
    TCase *products = tcase_create("products");
    tcase_set_timeout(products, 120);
    tcase_add_loop_test(products, products_and_chains_match_reference, 0, (int)product_case_count);
    TCase *nests = tcase_create("nests");
    tcase_set_timeout(nests, 120);
    tcase_add_loop_test(nests, nest_steps_match_reference, 0, (int)nest_case_count);
    tcase_add_test(coverage, every_algorithm_accepts_some_row);

    Suite *suite = suite_create("algorithms");
    TCase *const parts[] = {transfer_tests(), coverage, table,      seeded,
                            products,         nests,    nan_tests()};
    for (size_t i = 0; i < CVD_COUNT(parts); i++)
        suite_add_tcase(suite, parts[i]);
    if (on_gpu) {
        TCase *huge = tcase_create("huge");
        tcase_add_loop_test(huge, tensors_past_31_bits_match_reference, 0, CVD_COUNT(huge_cases));
        suite_add_tcase(suite, huge);
    }
    if (on_gpu && subject_runs(CVD_INT8))
        suite_add_tcase(suite, quant_tests());
    return suite;
}

static int run_on_gpu(void)
{
    const cvd_backend *backend = NULL;
    cvd_device *device = NULL;
    cvd_error err;
    if (cvd_backend_load(&backend, CVD_CUDA_MODULE, &err) ||
        backend->open(&device, &(cvd_device_options){0}, &err)) {
        if (err.status == CVD_ENOENT)
            return skip_suite(err.text);
        fprintf(stderr, "%s\n", err.text);
        return EXIT_FAILURE;
    }
    on_gpu = true;
    subject_set_device(device);
    setenv("CK_FORK", "no", 1); /* CUDA does not survive a fork */
    const int status = run_suite(make_suite());
    cvd_device_close(device);
    return status;
}

static int run_on_isa(cvd_isa isa)
{
    if (isa > cvd_host_isa())
        return skip_suite("the processor lacks this instruction set");
    setenv(CVD_CPU_ISA_VARIABLE, cvd_isa_name(isa), 1);
    return run_suite(make_suite());
}

int main(int argc, char **argv)
{
    const char *device = argc > 1 && argc <= 3 ? argv[1] : argc == 1 ? "cpu" : "";
    subject_set_filter(argc > 2 ? argv[2] : NULL);
    if (strcmp(device, "cuda") == 0)
        return run_on_gpu();
    if (strcmp(device, "cpu") == 0)
        return run_on_isa(cvd_host_isa());
    for (cvd_isa isa = CVD_ISA_PORTABLE; isa <= CVD_ISA_AVX512; isa++)
        if (strcmp(device, cvd_isa_name(isa)) == 0)
            return run_on_isa(isa);
    fprintf(stderr, "usage: %s [cpu|portable|avx2|avx512|cuda [ALGORITHM|-ALGORITHM]]\n", argv[0]);
    return 2;
}
