#include "runner.h"

#include "base/arith.h"
#include "server/kserve/base64.h"

#include <string.h>

/* Each text is what follows a JSON string's opening quote. */
static const struct {
    const char *why, *text, *bytes; /* NULL if it is refused */
} cases[] = {
    {"plain", "+/+/QQ==\"", "\xfb\xff\xbf\x41"},
    {"the alphabet for URLs, unpadded", "-_-_QQ\"", "\xfb\xff\xbf\x41"},
    {"escaped slashes", "+\\/+\\/QQ==\"", "\xfb\xff\xbf\x41"},
    {"escaped padding", "QQ\\u003d\\u003D\"", "A"},
    {"escaped digits", "\\u002B\\u002f\\u002b/\\u0051Q==\"", "\xfb\xff\xbf\x41"},
    {"line breaks in both spellings", "QU\\r\\nJD\\u000d\\u000AQQ==\\n\"", "ABCA"},
    {"a digit after the padding", "QQ==\\u0051\"", NULL},
    {"a character whose low byte is a digit", "QU\\u014aD\"", NULL},
    {"an escaped quote", "QUJD\\\"\"", NULL},
    {"a quote by its number", "QUJD\\u0022\"", NULL},
    {"an escaped backslash", "QUJD\\u005cn\"", NULL},
    {"a NUL", "QUJD\\u0000\"", NULL},
    {"an escape cut short", "QUJD\\u00\"", NULL},
    {"a sign among the hex digits", "QU\\u+04aD\"", NULL},
};

START_TEST(escapes_are_undone_wherever_the_chunks_end)
{
    const char *text = cases[_i].text;
    const size_t length = strlen(text);
    for (size_t chunk = 1; chunk <= length; chunk++) {
        cvd_base64_reader reader = {0};
        cvd_base64_open(&reader);
        cvd_error err;
        cvd_status status = CVD_OK;
        bool closed = false;
        for (size_t at = 0, taken; at < length && !closed && status == CVD_OK; at += taken)
            status = cvd_base64_read(&reader, text + at, chunk < length - at ? chunk : length - at,
                                     &taken, &closed, &err);
        const char *wanted = cases[_i].bytes;
        const bool right = wanted ? status == CVD_OK && closed &&
                                        strcmp(reader.elements.data + reader.start, wanted) == 0
                                  : status == CVD_EINVAL;
        ck_assert_msg(right, "%s, in chunks of %zu", cases[_i].why, chunk);
        cvd_text_free(&reader.elements);
    }
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("base64");
    tcase_add_loop_test(tests, escapes_are_undone_wherever_the_chunks_end, 0, CVD_COUNT(cases));
    Suite *suite = suite_create("server base64");
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
