#include "runner.h"

#include "base/arith.h"
#include "base/hash.h"
#include "base/random.h"

START_TEST(overflow_is_reported)
{
    int64_t result;
    ck_assert(cvd_checked_mul(INT64_C(1) << 31, INT64_C(1) << 31, &result));
    ck_assert_int_eq(result, INT64_C(1) << 62);
    ck_assert(!cvd_checked_mul(INT64_C(1) << 32, INT64_C(1) << 31, &result));
    ck_assert(!cvd_checked_mul(INT64_MIN, -1, &result));
}
END_TEST

START_TEST(rounding_up_leaves_multiples_alone)
{
    ck_assert_int_eq(cvd_ceil_div(0, 8), 0);
    ck_assert_int_eq(cvd_round_up(8, 8), 8);
    ck_assert_int_eq(cvd_round_up(9, 8), 16);
}
END_TEST

/* Stored keys depend on these values: FNV-1a of "\0" and of "foobar\0". */
START_TEST(the_hash_never_changes)
{
    ck_assert_uint_eq(cvd_hash_text(CVD_HASH_START, ""), 0xaf63bd4c8601b7df);
    ck_assert_uint_eq(cvd_hash_text(CVD_HASH_START, "foobar"), 0x34531ca7168b8f38);
    ck_assert_uint_ne(cvd_hash_text(cvd_hash_text(CVD_HASH_START, "ab"), "c"),
                      cvd_hash_text(cvd_hash_text(CVD_HASH_START, "a"), "bc"));
}
END_TEST

START_TEST(random_numbers_are_splitmix_and_fill_their_range)
{
    uint64_t state = 0;
    ck_assert_uint_eq(cvd_random_next(&state), 0xe220a8397b1dcdaf);
    float least = 0, most = 0;
    uint64_t seen = 0;
    for (int i = 0; i < 10000; i++) {
        const float value = cvd_random_float(&state);
        least = value < least ? value : least;
        most = value > most ? value : most;
        seen |= UINT64_C(1) << cvd_random_below(&state, 7);
    }
    ck_assert(least >= -1 && least < -0.99 && most > 0.99 && most < 1);
    ck_assert_uint_eq(seen, 0x7f);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("numbers");
    TCase *tests = tcase_create("numbers");
    tcase_add_test(tests, overflow_is_reported);
    tcase_add_test(tests, rounding_up_leaves_multiples_alone);
    tcase_add_test(tests, the_hash_never_changes);
    tcase_add_test(tests, random_numbers_are_splitmix_and_fill_their_range);
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
