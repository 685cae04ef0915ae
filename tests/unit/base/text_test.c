/* Growing strings, errors and log lines. */
#include "runner.h"

#include "base/arith.h"
#include "base/log.h"
#include "base/text.h"

#include <stdio.h>
#include <unistd.h>

START_TEST(printing_crosses_every_capacity)
{
    for (int width = 1; width < 300; width++) {
        cvd_text text = {0};
        cvd_text_append(&text, "ab", 2);
        cvd_text_printf(&text, "%*d", width, 7);
        ck_assert(!text.failed);
        ck_assert_uint_eq(text.length, 2 + width);
        ck_assert_str_eq(text.data + 1 + width, "7");
        cvd_text_free(&text);
    }
}
END_TEST

START_TEST(appending_keeps_zero_bytes_and_terminates)
{
    cvd_text text = {0};
    cvd_text_append(&text, NULL, 0);
    ck_assert_str_eq(text.data, "");
    cvd_text_append(&text, "a\0b", 3);
    ck_assert_uint_eq(text.length, 3);
    ck_assert_mem_eq(text.data, "a\0b", 4);
    cvd_text_free(&text);
    ck_assert_ptr_null(text.data);
}
END_TEST

static const struct {
    const char *typo, *nearest;
} typos[] = {{"strid", "stride"}, {"kernels", "kernel"}, {"Pad", "pad"}, {"", "pad"}};

START_TEST(the_nearest_word_is_found)
{
    static const char *const words[] = {"kernel", "stride", "pad"};
    ck_assert_str_eq(cvd_nearest_word(typos[_i].typo, words, CVD_COUNT(words)), typos[_i].nearest);
}
END_TEST

START_TEST(context_goes_first_and_never_pushes_out_the_cause)
{
    cvd_error err;
    ck_assert_int_eq(cvd_fail(&err, CVD_EIO, "%d%% full", 100), CVD_EIO);
    ck_assert_int_eq(err.cause, CVD_CAUSE_OTHER);
    ck_assert_int_eq(cvd_blame(&err, CVD_CAUSE_INPUT_SHAPE), CVD_EIO);
    ck_assert_int_eq(cvd_wrap(&err, "disk %s", "a"), CVD_EIO);
    ck_assert_int_eq(err.cause, CVD_CAUSE_INPUT_SHAPE);
    ck_assert_str_eq(err.text, "disk a: 100% full");
    cvd_wrap(&err, "%5000s", "a long path");
    ck_assert_ptr_nonnull(strstr(err.text, ": disk a: 100% full"));
}
END_TEST

static void capture_warning(const char *message, char *line, size_t capacity)
{
    FILE *captured = tmpfile();
    const int saved = dup(STDERR_FILENO);
    dup2(fileno(captured), STDERR_FILENO);
    cvd_log_warning("%s", message);
    dup2(saved, STDERR_FILENO);
    close(saved);
    rewind(captured);
    ck_assert_uint_gt(fread(line, 1, capacity - 1, captured), 0);
    fclose(captured);
}

START_TEST(a_json_log_line_is_valid_utf8)
{
    char line[128] = "";
    cvd_log_use_json();
    capture_warning("a\"\n\xff", line, sizeof line);
    ck_assert_str_eq(line + strlen("{\"time\":\"2000-01-01T00:00:00.000000"),
                     "Z\",\"level\":\"warning\",\"message\":\"a\\\"\\n\xef\xbf\xbd\"}\n");
}
END_TEST

START_TEST(a_log_line_stays_one_line)
{
    char line[64] = "";
    capture_warning("a\nb\x1b[2J", line, sizeof line);
    ck_assert_str_eq(line, "convd: warning: a\\x0ab\\x1b[2J\n");
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("text");
    TCase *tests = tcase_create("text");
    tcase_add_test(tests, printing_crosses_every_capacity);
    tcase_add_test(tests, appending_keeps_zero_bytes_and_terminates);
    tcase_add_loop_test(tests, the_nearest_word_is_found, 0, CVD_COUNT(typos));
    tcase_add_test(tests, context_goes_first_and_never_pushes_out_the_cause);
    tcase_add_test(tests, a_log_line_stays_one_line);
    tcase_add_test(tests, a_json_log_line_is_valid_utf8);
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
