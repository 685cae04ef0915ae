#include "runner.h"

#include "base/arith.h"
#include "base/escape.h"
#include "base/half.h"
#include "base/random.h"
#include "server/kserve/number.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define LOST "\xef\xbf\xbd"

static const struct {
    const char *why, *text, *json, *label;
} escapes[] = {
    {"empty", "", "\"\"", "\"\""},
    {"what ends a value", "a\"b\\c\nd", "\"a\\\"b\\\\c\\nd\"", "\"a\\\"b\\\\c\\nd\""},
    {"other controls", "\r\x1b", "\"\\u000d\\u001b\"", "\"" LOST LOST "\""},
    {"printf's own", "%s%n", "\"%s%n\"", "\"%s%n\""},
    {"2, 3 and 4 bytes", "é€🙂", "\"é€🙂\"", "\"é€🙂\""},
    {"cut inside a character", "a\xe2\x82", "\"a" LOST LOST "\"", "\"a" LOST LOST "\""},
    {"a lead byte before a quote", "\xc3\"", "\"" LOST "\\\"\"", "\"" LOST "\\\"\""},
    {"overlong", "\xc0\xa2", "\"" LOST LOST "\"", "\"" LOST LOST "\""},
    {"a surrogate", "\xed\xa0\x80", "\"" LOST LOST LOST "\"", "\"" LOST LOST LOST "\""},
    {"past U+10FFFF", "\xf4\x90\x80\x80", "\"" LOST LOST LOST LOST "\"",
     "\"" LOST LOST LOST LOST "\""},
};

START_TEST(text_stays_text)
{
    cvd_text json = {0}, label = {0};
    cvd_json_append_string(&json, escapes[_i].text);
    cvd_label_append_value(&label, escapes[_i].text);
    ck_assert_str_eq(json.data, escapes[_i].json);
    ck_assert_str_eq(label.data, escapes[_i].label);
    cvd_text_free(&json);
    cvd_text_free(&label);
}
END_TEST

START_TEST(only_json_numbers_are_numbers)
{
    static const char *const words[] = {"",   "-",   "+1",    "01",  "1.",  ".5",   "1e",  "1e+",
                                        "1x", "0x1", "1.2.3", "nan", "inf", "-NaN", "--1", "1e1.5"};
    float value;
    for (size_t i = 0; i < CVD_COUNT(words); i++)
        ck_assert_msg(cvd_number_parse(words[i], &value) == CVD_NUMBER_MALFORMED, "%s", words[i]);
}
END_TEST

static void check_against_strtof(const char *word)
{
    const float expected = strtof(word, NULL);
    float got = 0;
    const cvd_number_status status = cvd_number_parse(word, &got);
    if (isinf(expected)
            ? status != CVD_NUMBER_TOO_LARGE
            : status != CVD_NUMBER_OK || cvd_float_bits(got) != cvd_float_bits(expected))
        ck_abort_msg("%s: got %a, expected %a", word, (double)got, (double)expected);
}

/* Midpoints between floats are where rounding twice goes wrong. */
START_TEST(numbers_round_as_strtof_does)
{
    static const char *const edges[] = {"0",
                                        "-0",
                                        "0e999",
                                        "1e-999",
                                        "1e99999999999",
                                        "1e-45",
                                        "16777217",
                                        "3.4028235e38",
                                        "3.4028236e38",
                                        "18446744073709551616",
                                        "0.00000000000000000000001"};
    for (size_t i = 0; i < CVD_COUNT(edges); i++)
        check_against_strtof(edges[i]);
    uint64_t random = 1;
    for (int i = 0; i < 200000; i++) {
        const float low =
            ldexpf(cvd_random_float(&random), (int)cvd_random_below(&random, 160) - 40);
        const double midpoint = ((double)low + (double)nextafterf(low, INFINITY)) / 2;
        char word[64];
        snprintf(word, sizeof word, "%.*g", 1 + i % 22, midpoint);
        check_against_strtof(word);
    }
}
END_TEST

START_TEST(printed_floats_read_back_to_the_same_bits)
{
    static const float edges[] = {0, -0.0F, INFINITY, -INFINITY, NAN};
    uint64_t random = 2;
    for (size_t i = 0; i < 50000; i++) {
        const float value = i < CVD_COUNT(edges)
                                ? edges[i]
                                : cvd_float_from_bits((uint32_t)cvd_random_next(&random));
        cvd_text text = {0};
        float back = 0;
        cvd_number_append(&text, value);
        if (cvd_number_parse(text.data, &back) != CVD_NUMBER_OK ||
            (isnan(value) ? !isnan(back) : cvd_float_bits(back) != cvd_float_bits(value)))
            ck_abort_msg("%a was printed as %s", (double)value, text.data);
        cvd_text_free(&text);
    }
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("text");
    tcase_set_timeout(tests, 60);
    tcase_add_loop_test(tests, text_stays_text, 0, CVD_COUNT(escapes));
    tcase_add_test(tests, only_json_numbers_are_numbers);
    tcase_add_test(tests, numbers_round_as_strtof_does);
    tcase_add_test(tests, printed_floats_read_back_to_the_same_bits);
    Suite *suite = suite_create("server text");
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
