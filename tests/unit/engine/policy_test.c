#include "base/arith.h"
#include "engine/policy.h"
#include "runner.h"

/* Shaped like ResNet-50 on a large GPU, and like anything on one CPU core. */
static const cvd_buckets gpu = {
    7, {1, 2, 4, 8, 16, 32, 64}, {180000, 220000, 280000, 370000, 550000, 900000, 1600000}};
static const cvd_buckets linear = {4, {1, 2, 4, 6}, {10, 20, 40, 60}};

static const struct {
    const char *why;
    const cvd_buckets *buckets;
    int waiting_rows, first_rows, limit;
} limits[] = {
    {"a lone row", &gpu, 1, 1, 1},
    {"a deep queue gives a full batch", &gpu, 500, 1, 64},
    {"an exact fit", &gpu, 16, 1, 16},
    {"cheap padding is taken", &gpu, 3, 1, 3},
    {"a nearly full bucket is padded", &gpu, 60, 1, 60},
    {"one row does not double the batch", &gpu, 33, 1, 32},
    {"the first request is never split", &gpu, 34, 33, 34},
    {"where rows cost the same, nothing is padded", &linear, 5, 1, 4},
};

START_TEST(a_batch_is_padded_only_where_that_pays)
{
    const int limit =
        cvd_batch_limit(limits[_i].buckets, limits[_i].waiting_rows, limits[_i].first_rows);
    ck_assert_msg(limit == limits[_i].limit, "%s: %d", limits[_i].why, limit);
}
END_TEST

enum { NOW_NS = 1000000000, PIXEL_BYTES = 150528 };

START_TEST(a_small_batch_holds_nothing_up)
{
    cvd_pace pace = {0};
    cvd_pace_start(&pace, &gpu, 2, (size_t)2 * PIXEL_BYTES, NOW_NS);
    ck_assert_int_le(pace.next_start_ns, NOW_NS);
}
END_TEST

START_TEST(the_next_batch_starts_shortly_before_the_device_is_free)
{
    const size_t bytes = (size_t)64 * PIXEL_BYTES;
    const int64_t cost_ns = gpu.cost_ns[6];
    cvd_pace pace = {0}, heavier = {0};
    const int64_t first = cvd_pace_start(&pace, &gpu, 64, bytes, NOW_NS);
    ck_assert_int_gt(pace.next_start_ns, NOW_NS + cost_ns / 2);
    ck_assert_int_lt(pace.next_start_ns, NOW_NS + cost_ns);
    cvd_pace_start(&heavier, &gpu, 64, 4 * bytes, NOW_NS);
    ck_assert_int_lt(heavier.next_start_ns, pace.next_start_ns);

    /* The first ends far later than its cost said, which must not make the third start early. */
    const int64_t second = cvd_pace_start(&pace, &gpu, 64, bytes, pace.next_start_ns);
    const int64_t late_ns = NOW_NS + 5 * cost_ns;
    cvd_pace_finish(&pace, first, late_ns);
    ck_assert_int_gt(pace.next_start_ns, late_ns + cost_ns / 2);
    ck_assert_int_lt(pace.next_start_ns, late_ns + cost_ns);

    /* The second ends early, and an idle device waits for nothing. */
    cvd_pace_finish(&pace, second, late_ns + 1);
    ck_assert_int_le(pace.next_start_ns, late_ns + 1);
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("policy");
    tcase_add_loop_test(tests, a_batch_is_padded_only_where_that_pays, 0, CVD_COUNT(limits));
    tcase_add_test(tests, a_small_batch_holds_nothing_up);
    tcase_add_test(tests, the_next_batch_starts_shortly_before_the_device_is_free);
    Suite *suite = suite_create("policy");
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
