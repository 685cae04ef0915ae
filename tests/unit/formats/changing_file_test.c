/* Files that another program changes after convd has opened them. */
#include "files.h"

#include "base/arith.h"
#include "formats/safetensors.h"
#include "formats/samples/file.h"
#include "formats/samples/npy.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

enum { ROWS = 16, COLUMNS = 4096, COUNT = ROWS * COLUMNS };
typedef enum { TRUNCATE, OVERWRITE, APPEND, RENAME_OVER, CHANGE_COUNT } change;

static const cvd_shape shape = {2, {ROWS, COLUMNS}};
static float values[COUNT], got[COUNT];

static void count_up(void)
{
    for (int i = 0; i < COUNT; i++)
        values[i] = (float)i;
}

/* Gives what the reader should then get. A file that has lost its name is still whole. */
static cvd_status apply(change how, const char *path)
{
    if (how == RENAME_OVER) {
        write_bytes("other", "x", 1);
        ck_assert_int_eq(rename("other", path), 0);
        return CVD_OK;
    }
    const int file = open(path, O_WRONLY | (how == TRUNCATE ? O_TRUNC
                                            : how == APPEND ? O_APPEND
                                                            : 0));
    ck_assert_int_eq(write(file, "x", 1), 1);
    close(file);
    return CVD_EBUSY;
}

START_TEST(weights_come_from_the_file_as_it_was_opened_or_not_at_all)
{
    count_up();
    write_weights("{'w':{'dtype':'F32','shape':[16,4096],'data_offsets':[0,262144]}}", values,
                  sizeof values);
    cvd_error err;
    cvd_safetensors *file;
    const cvd_stored_tensor *tensor;
    assert_ok(cvd_safetensors_open(&file, "w.safetensors", &err), &err);
    assert_ok(cvd_safetensors_find(file, "w", &shape, false, &tensor, &err), &err);
    const cvd_status expected = apply(_i, "w.safetensors");
    ck_assert_int_eq(cvd_safetensors_read(tensor, got, &err), expected);
    int same = 0;
    while (same < COUNT && got[same] == values[same])
        same++;
    if (expected == CVD_OK)
        ck_assert_int_eq(same, COUNT);
    else
        ck_assert_ptr_nonnull(strstr(err.text, "changed while it was read"));
    cvd_safetensors_close(file);
}
END_TEST

START_TEST(only_the_wanted_items_are_read_and_a_change_is_noticed)
{
    count_up();
    cvd_error err;
    cvd_sample_file file = {0};
    cvd_npy array;
    assert_ok(cvd_npy_write("a.npy", &shape, CVD_TYPE_FLOAT, values, &err), &err);
    assert_ok(cvd_sample_file_open(&file, "a.npy", &err), &err);
    assert_ok(cvd_npy_parse(&array, file.bytes, file.length, &err), &err);
    assert_ok(cvd_sample_file_fetch(&file, 5, ROWS, &err), &err);
    for (int i = 4 * COLUMNS; i < 7 * COLUMNS; i += COLUMNS - 1)
        ck_assert(cvd_npy_element(&array, i) == (i / COLUMNS == 5 ? i : 0));
    const cvd_status expected = apply(_i, "a.npy");
    ck_assert_int_eq(cvd_sample_file_fetch(&file, ROWS - 1, ROWS, &err), expected);
    ck_assert(expected != CVD_OK || cvd_npy_element(&array, COUNT - 1) == COUNT - 1);
    cvd_sample_file_close(&file);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("changing_file");
    TCase *tests = files_tcase(suite);
    tcase_add_loop_test(tests, weights_come_from_the_file_as_it_was_opened_or_not_at_all, 0,
                        CHANGE_COUNT);
    tcase_add_loop_test(tests, only_the_wanted_items_are_read_and_a_change_is_noticed, 0,
                        CHANGE_COUNT);
    return run_suite(suite);
}
