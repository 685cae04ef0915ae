#include "formats/json_document.h"

#include "runner.h"

#include <math.h>

START_TEST(any_value_makes_valid_json)
{
    cJSON *row = cJSON_CreateObject();
    cvd_put_text(row, "text", "\"\n\xff\xc3\xa9\xc3");
    cvd_put_measure(row, "third", 1.0 / 3);
    cvd_put_measure(row, "unknown", NAN);
    cvd_put_measure(row, "endless", INFINITY);
    cvd_put_hash(row, "hash", 0xab);
    char *text = cJSON_PrintUnformatted(row);
    ck_assert_str_eq(text,
                     "{\"text\":\"\\\"\\n\xef\xbf\xbd\xc3\xa9\xef\xbf\xbd\",\"third\":0.333333,"
                     "\"unknown\":null,\"endless\":null,\"hash\":\"00000000000000ab\"}");
    ck_assert(isnan(cvd_get_number(row, "unknown")) && isnan(cvd_get_number(row, "absent")));
    ck_assert_str_eq(cvd_get_text(row, "absent"), "");
    cJSON_free(text);
    cJSON_Delete(row);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("json_document");
    TCase *tests = tcase_create("json");
    tcase_add_test(tests, any_value_makes_valid_json);
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
