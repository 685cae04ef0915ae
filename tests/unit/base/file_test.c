#include "runner.h"

#include "base/arith.h"
#include "base/file.h"

#include <stdlib.h>

#define SAMPLE CVD_SOURCE_DIR "/config/digits/digits.safetensors"

static const struct {
    const char *path, *stem, *beside;
    bool is_json;
} paths[] = {
    {"net.json", "net", "w.bin", true},
    {"/a/net.v2.JSON", "net.v2", "/a/w.bin", true},
    {"a.json/net", "net", "a.json/w.bin", false},
    {"../.hidden", ".hidden", "../w.bin", false},
};

START_TEST(paths_come_apart)
{
    char *stem = cvd_path_stem(paths[_i].path);
    char *relative = cvd_path_beside(paths[_i].path, "w.bin");
    char *absolute = cvd_path_beside(paths[_i].path, "/w.bin");
    ck_assert_str_eq(stem, paths[_i].stem);
    ck_assert_str_eq(relative, paths[_i].beside);
    ck_assert_str_eq(absolute, "/w.bin");
    ck_assert_int_eq(cvd_path_has_extension(paths[_i].path, ".json"), paths[_i].is_json);
    free(stem);
    free(relative);
    free(absolute);
}
END_TEST

static const size_t read_limits[] = {0, 5, 16384, 16385, SIZE_MAX};

START_TEST(reading_whole_agrees_with_reading_a_part_up_to_its_limit)
{
    cvd_error err;
    cvd_file file;
    cvd_text text = {0};
    assert_ok(cvd_file_open(&file, SAMPLE, &err), &err);
    assert_ok(cvd_file_read(&text, SAMPLE, read_limits[_i], &err), &err);
    ck_assert_uint_gt(file.length, 16385);
    ck_assert_uint_eq(text.length, read_limits[_i] == SIZE_MAX ? file.length : read_limits[_i]);
    const size_t half = text.length / 2;
    char *part = malloc(half + 1);
    assert_ok(cvd_file_read_at(&file, half, half, part, &err), &err);
    ck_assert_int_eq(memcmp(text.data + half, part, half), 0);
    free(part);
    cvd_text_free(&text);
    cvd_file_close(&file);
}
END_TEST

START_TEST(a_missing_file_and_a_folder_are_told_apart)
{
    cvd_error err;
    cvd_file file;
    cvd_text text = {0};
    ck_assert_int_eq(cvd_file_open(&file, SAMPLE ".absent", &err), CVD_ENOENT);
    ck_assert_int_eq(cvd_file_read(&text, SAMPLE ".absent", 1, &err), CVD_ENOENT);
    ck_assert_int_eq(cvd_file_open(&file, CVD_SOURCE_DIR, &err), CVD_EINVAL);
    ck_assert_int_eq(cvd_file_read(&text, CVD_SOURCE_DIR, 1, &err), CVD_EINVAL);
    ck_assert_str_eq(err.text, "this is a folder, not a file");
    cvd_text_free(&text);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("file");
    TCase *tests = tcase_create("file");
    tcase_add_loop_test(tests, paths_come_apart, 0, CVD_COUNT(paths));
    tcase_add_loop_test(tests, reading_whole_agrees_with_reading_a_part_up_to_its_limit, 0,
                        CVD_COUNT(read_limits));
    tcase_add_test(tests, a_missing_file_and_a_folder_are_told_apart);
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
