/* Which files of a folder become samples, and what is said of those that cannot. */
#include "formats/files.h"

#include "formats/samples/folder.h"
#include "formats/samples/npy.h"

#include <math.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ELEMENTS = 2 * 4 * 4, MOST_ROWS = 10 };

/* Each row is filled with one number, counting from `first`. */
static void write_rows(const char *path, float first, int rows)
{
    cvd_error err;
    float values[MOST_ROWS][ELEMENTS];
    for (int row = 0; row < rows; row++)
        for (int i = 0; i < ELEMENTS; i++)
            values[row][i] = first + (float)row;
    assert_ok(
        cvd_npy_write(path, &(cvd_shape){4, {rows, 2, 4, 4}}, CVD_TYPE_FLOAT, values[0], &err),
        &err);
}

/* The number in each row that the folder gives, or else the error, must have this part. */
static void assert_gives(const char *folder, int most_rows, const char *part)
{
    write_layers("{'op': 'global_avg_pool'}");
    cvd_model *model = assert_loads(NULL);
    cvd_error err;
    cvd_sample_folder samples;
    cvd_text got = {0};
    if (cvd_sample_folder_read(&samples, folder, model->graph, most_rows, &err) != CVD_OK)
        cvd_text_printf(&got, "%s", err.text);
    for (int64_t row = 0; row < samples.rows; row++)
        cvd_text_printf(&got, "%s%g%s", row ? " " : "[",
                        samples.inputs[0][(row + 1) * ELEMENTS - 1],
                        row + 1 == samples.rows ? "]" : "");
    ck_assert_msg(got.data && strstr(got.data, part), "expected `%s` in `%s`", part, got.data);
    cvd_text_free(&got);
    cvd_sample_folder_free(&samples);
    cvd_model_destroy(model);
}

START_TEST(samples_are_spread_over_the_files_in_order)
{
    ck_assert(mkdir("s", S_IRWXU) == 0 && mkdir("s/b", S_IRWXU) == 0);
    ck_assert(mkdir("s/.trash", S_IRWXU) == 0 && symlink("..", "s/b/loop") == 0);
    write_rows("s/d.npy", 10, 10);
    write_rows("s/a.NPY", 1, 1);
    write_rows("s/b/2.npy", 3, 1);
    write_rows("s/b/1.npy", 2, 1);
    write_rows("s/.trash/old.npy", -1, 1);
    write_json("s/._a.npy", "what macOS leaves");
    write_json("s/Thumbs.db", "what Windows leaves");
    assert_gives("s/", 100, "[1 2 3 10 11 12 13 14 15 16 17 18 19]");
    assert_gives("s", 5, "[1 3 12 14 17]");
    assert_gives("s", 2, "[1 13]");
}
END_TEST

START_TEST(an_array_before_small_files_gives_its_share)
{
    ck_assert_int_eq(mkdir("s", S_IRWXU), 0);
    write_rows("s/a.npy", 0, 10);
    write_rows("s/b.npy", 10, 1);
    write_rows("s/c.npy", 11, 1);
    assert_gives("s", 12, "[0 1 2 3 4 5 6 7 8 9 10 11]");
    assert_gives("s", 6, "[0 2 4 6 8 10]");
}
END_TEST

START_TEST(a_folder_without_samples_is_refused)
{
    assert_gives("s", 8, "cannot read s: No such file");
    assert_gives("m.json", 8, "m.json is no folder; name the one that holds the samples");
    ck_assert_int_eq(mkdir("s", S_IRWXU), 0);
    assert_gives("s", 8, "s has no .jpg, .png or .npy file; put");
    write_json("s/cat.webp", "RIFF");
    assert_gives("s", 8, "s has no .jpg, .png or .npy file; put");
}
END_TEST

START_TEST(an_unreadable_sample_is_named)
{
    ck_assert_int_eq(mkdir("s", S_IRWXU), 0);
    write_rows("s/a.npy", 1, 1);
    const char *bad = "s/b.npy";
    if (_i == 0)
        write_bytes(bad, "", 0);
    else if (_i == 1)
        write_bytes(bad, "\x93NUMPY\x01", 7);
    else if (_i == 2)
        write_rows(bad, NAN, 1);
    else
        ck_assert_int_eq(_i == 3 ? symlink("absent", bad) : mkfifo(bad, S_IRWXU), 0);
    assert_gives("s", 8, "mend or remove the sample s/b.npy: ");
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("sample folder");
    TCase *tests = files_tcase(suite);
    tcase_add_test(tests, samples_are_spread_over_the_files_in_order);
    tcase_add_test(tests, an_array_before_small_files_gives_its_share);
    tcase_add_test(tests, a_folder_without_samples_is_refused);
    tcase_add_loop_test(tests, an_unreadable_sample_is_named, 0, 5);
    return run_suite(suite);
}
