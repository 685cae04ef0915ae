#include "runner.h"

#include "base/arith.h"
#include "base/random.h"
#include "server/metrics/prometheus.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LABELS "model=\"a\\\"b\\\\\",version=\"3\""
#define SECONDS(count) ((int64_t)((count)*1e9))

static cvd_registry registry;

static void fill_registry(void)
{
    cvd_error err;
    assert_ok(cvd_registry_fill(&registry, &(cvd_served_model){"a\"b\\", 3}, 1, &err), &err);
}

static void free_registry(void)
{
    cvd_registry_free(&registry);
}

static void record(int64_t now_ns, int64_t duration_ns)
{
    const int64_t stages_ns[CVD_STAGE_COUNT] = {[CVD_STAGE_COMPUTE] = duration_ns};
    cvd_counters_time(registry.first->counters, 3, now_ns, duration_ns, stages_ns);
}

/* A sample's value, as a scrape at that time reads it. */
static double scrape(const char *series, int64_t now_ns)
{
    cvd_text page = {0};
    cvd_metrics_write(&page, &registry, now_ns);
    const char *line = strstr(page.data, series);
    ck_assert_msg(line != NULL, "no %s", series);
    const double value = strtod(line + strlen(series), NULL);
    cvd_text_free(&page);
    return value;
}

static double quantile(double fraction, int64_t now_ns)
{
    char series[128];
    snprintf(series, sizeof series, "convd_request_latency_seconds{%s,quantile=\"%g\"}", LABELS,
             fraction);
    return scrape(series, now_ns);
}

/* Each turns a uniform number in [0, 1) into seconds. */
static double constant(double u)
{
    return 0.001048576 + 0 * u; /* 2^20 ns: the edge of a bin, where the error is largest */
}

static double uniform(double u)
{
    return 0.0002 + 0.01 * u;
}

static double two_peaks(double u)
{
    return u < 0.98 ? 0.0003 + u * 1e-5 : 2 + u;
}

static double heavy_tail(double u)
{
    return 0.0001 / (1 - u);
}

static double nanoseconds_to_minutes(double u)
{
    return 1e-8 * pow(1e11, u);
}

static const struct {
    double (*shape)(double u);
    int count;
} series[] = {
    {constant, 1000},  {uniform, 1},        {uniform, 7},         {uniform, 100},
    {uniform, 100000}, {two_peaks, 100000}, {heavy_tail, 100000}, {nanoseconds_to_minutes, 100000}};

static int compare_durations(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

START_TEST(exported_quantiles_are_within_one_percent_of_exact)
{
    static const int percents[] = {50, 95, 99};
    const int count = series[_i].count;
    int64_t *durations_ns = calloc((size_t)count, sizeof *durations_ns);
    uint64_t random = (uint64_t)_i;
    for (int i = 0; i < count; i++) {
        durations_ns[i] = SECONDS(series[_i].shape((cvd_random_float(&random) + 1.0) / 2));
        record(SECONDS(1000 + 59.0 * i / count), durations_ns[i]);
    }
    qsort(durations_ns, (size_t)count, sizeof *durations_ns, compare_durations);
    for (size_t i = 0; i < CVD_COUNT(percents); i++) {
        const int64_t rank = cvd_ceil_div((int64_t)count * percents[i], 100);
        const double exact = (double)durations_ns[rank - 1] * 1e-9;
        ck_assert_double_eq_tol(quantile(percents[i] / 100.0, SECONDS(1059)), exact, exact / 100);
    }
    free(durations_ns);
}
END_TEST

START_TEST(quantiles_forget_after_a_minute_and_totals_do_not)
{
    ck_assert_double_nan(quantile(0.5, 0));
    record(SECONDS(100), SECONDS(4));
    record(SECONDS(130), SECONDS(0.002));
    ck_assert_double_eq_tol(quantile(0.99, SECONDS(159.9)), 4, 0.04);
    ck_assert_double_eq_tol(quantile(0.99, SECONDS(160)), 0.002, 0.00002);
    ck_assert_double_nan(quantile(0.99, SECONDS(190)));
    record(SECONDS(220), SECONDS(1)); /* takes the place that second 100 had */
    ck_assert_double_eq_tol(quantile(0.99, SECONDS(220)), 1, 0.01);
    ck_assert_double_eq(scrape("convd_request_latency_seconds_count{" LABELS "}", SECONDS(999)), 3);
    ck_assert_double_eq_tol(scrape("convd_request_latency_seconds_sum{" LABELS "}", SECONDS(999)),
                            5.002, 1e-9);
}
END_TEST

START_TEST(histograms_are_cumulative_and_include_their_bounds)
{
    static const int64_t durations_ns[] = {0, 100000, 100001, SECONDS(30), INT64_MAX};
    for (size_t i = 0; i < CVD_COUNT(durations_ns); i++)
        record(0, durations_ns[i]);
#define BUCKET(bound)                                                                              \
    scrape("convd_request_duration_seconds_bucket{" LABELS ",le=\"" bound "\"}", 0)
    ck_assert_double_eq(BUCKET("0.0001"), 2);
    ck_assert_double_eq(BUCKET("0.00025"), 3);
    ck_assert_double_eq(BUCKET("10"), 3);
    ck_assert_double_eq(BUCKET("30"), 4);
    ck_assert_double_eq(BUCKET("+Inf"), 5);
    ck_assert_double_eq(scrape("_bucket{" LABELS ",stage=\"queue\",le=\"0.0001\"}", 0), 5);
    ck_assert_double_eq(scrape("_bucket{" LABELS ",stage=\"compute\",le=\"0.0001\"}", 0), 2);
}
END_TEST

START_TEST(refusals_with_one_status_share_its_series)
{
    for (cvd_outcome outcome = 0; outcome < CVD_OUTCOME_COUNT; outcome++)
        cvd_counters_count(registry.first->counters, 3, outcome);
    ck_assert_double_eq(scrape("convd_requests_total{" LABELS ",code=\"200\"}", 0), 1);
    ck_assert_double_eq(scrape("convd_requests_total{" LABELS ",code=\"503\"}", 0), 7);
    ck_assert_double_eq(scrape("_refused_total{" LABELS ",reason=\"queue_full\"}", 0), 1);
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("metrics");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, fill_registry, free_registry);
    tcase_add_loop_test(tests, exported_quantiles_are_within_one_percent_of_exact, 0,
                        CVD_COUNT(series));
    tcase_add_test(tests, quantiles_forget_after_a_minute_and_totals_do_not);
    tcase_add_test(tests, histograms_are_cumulative_and_include_their_bounds);
    tcase_add_test(tests, refusals_with_one_status_share_its_series);
    Suite *suite = suite_create("server metrics");
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
