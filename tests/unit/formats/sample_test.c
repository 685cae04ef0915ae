/* .npy files and preprocessing settings, on an input of three channels, one row and two columns. */
#include "base/arith.h"
#include "files.h"
#include "formats/samples/sample.h"

#include <stdio.h>
#include <string.h>

enum { ELEMENTS = 6, MOST_ITEMS = 2 };

static void write_model(const char *keys)
{
    char text[512];
    snprintf(text, sizeof text,
             "{'inputs': [{'name': 'x', 'shape': [3, 1, 2]%s}], 'layers': [{'op': 'relu'}]}", keys);
    write_json("m.json", text);
}

typedef struct {
    const char *type, *order, *shape;
    byte_string data;
} array_file;

static cvd_status read_array(cvd_sample *out, const cvd_load_options *options,
                             const array_file *array, cvd_error *err)
{
    enum { START = 10 };
    char file[512] = "\x93NUMPY\1";
    const int length =
        snprintf(file + START, 128, "{'descr': %s, 'fortran_order': %s, 'shape': %s, }\n",
                 array->type, array->order, array->shape);
    file[START - 2] = (char)length;
    memcpy(file + START + length, array->data.bytes, array->data.count);
    cvd_model *model = assert_loads(options);
    const cvd_status status = cvd_sample_read(out, model->graph, 0, MOST_ITEMS, file,
                                              START + length + array->data.count, err);
    cvd_model_destroy(model);
    return status;
}

#define PIXELS                                                                                     \
    {                                                                                              \
        "'|u1'", "False", "(1, 2, 3)", BYTES("\1\2\3\4\5\6")                                       \
    }

static const struct {
    const char *why, *keys;
    cvd_preprocessing_texts options;
    array_file array;
    float values[ELEMENTS];
} arrays[] = {
    {"signed numbers are not scaled",
     ", 'mean': 9",
     {0},
     {"'|i1'", "False", "(3, 1, 2)", BYTES("\1\2\3\4\5\xff")},
     {1, 2, 3, 4, 5, -1}},
    {"Fortran order",
     "",
     {0},
     {"'|i1'", "True", "(1, 3, 1, 2)", BYTES("\1\2\3\4\5\6")},
     {1, 4, 2, 5, 3, 6}},
    {"big-endian halves",
     "",
     {0},
     {"'>f2'", "False", "(3L, 1L, 2L)", BYTES("\x3c\0\xc0\0\x38\0\0\0\0\0\x7b\xff")},
     {1, -2, 0.5F, 0, 0, 65504}},
    {"little-endian shorts",
     "",
     {0},
     {"\"<i2\"", "False", "(3,1,2)", BYTES("\1\0\0\1\xfe\xff\0\x80\0\0\0\0")},
     {1, 256, -2, -32768, 0, 0}},
    {"pixels, channels last",
     ", 'scale': 2, 'mean': [2, 0, 0], 'std': [1, 2, 4]",
     {0},
     PIXELS,
     {0, 6, 2, 5, 1.5F, 3}},
    {"the mean is in the network's order",
     ", 'scale': 1, 'mean': [3, 0, 0], 'channel_order': 'bgr'",
     {0},
     PIXELS,
     {0, 3, 2, 5, 1, 4}},
    {"an option replaces its key alone",
     ", 'scale': 9, 'std': 2",
     {.scale = "4/2", .mean = "0, 2,0"},
     PIXELS,
     {1, 4, 1, 4, 3, 6}},
    {"a grey picture is stretched",
     ", 'scale': 1",
     {0},
     {"'|u1'", "False", "(1, 1)", BYTES("\7")},
     {7, 7, 7, 7, 7, 7}},
    {"a pad value implies padding, and alpha is dropped",
     ", 'scale': 1",
     {.pad_value = "114"},
     {"'|u1'", "False", "(1, 1, 4)", BYTES("\1\2\3\0")},
     {1, 114, 2, 114, 3, 114}},
};

START_TEST(array_becomes_the_input)
{
    write_model(arrays[_i].keys);
    cvd_sample sample = {0};
    cvd_error err;
    const cvd_load_options options = {.preprocessing = arrays[_i].options};
    assert_ok(read_array(&sample, &options, &arrays[_i].array, &err), &err);
    ck_assert_int_eq(sample.items, 1);
    for (int i = 0; i < ELEMENTS; i++)
        ck_assert_msg(sample.values[i] == arrays[_i].values[i], "%s: element %d is %g",
                      arrays[_i].why, i, sample.values[i]);
    cvd_sample_free(&sample);
}
END_TEST

static const struct {
    array_file array;
    const char *message;
} bad_arrays[] = {
    {{"'|O'", "False", "(1,)", BYTES("x")}, "dtype is '|O'"},
    {{"'<f16'", "False", "(1,)", BYTES("x")}, "dtype is '<f16'"},
    {{"[('a', '<f4')]", "False", "(1,)", BYTES("1234")}, "records"},
    {{"'|u1'", "Maybe", "(1,)", BYTES("x")}, "no valid 'fortran_order'"},
    {{"'|u1'", "False", "(-1,)", BYTES("x")}, "no valid 'shape'"},
    {{"'|u1'", "False", "(0, 3, 1, 2)", BYTES("")}, "is empty"},
    {{"'|u1'", "False", "(1,1,1,1,1,1,1,1,1)", BYTES("x")}, "over 8 axes"},
    {{"'<f4'", "False", "(3, 1, 2)", BYTES("12345")}, "cut off: 5 bytes"},
    {{"'|u1'", "False", "(4294967296, 4294967296)", BYTES("")}, "cut off"},
    {{"'|u1'", "False", "(1,)", BYTES("xy")}, "2 bytes of data, expected 1"},
    {{"'|i1'", "False", "(2, 2)", BYTES("1234")}, "shape is [2, 2], expected [N, 3, 1, 2]"},
    {{"'|u1'", "False", "()", BYTES("1")}, "shape is []"},
    {{"'|u1'", "False", "(3, 3, 1, 2)", BYTES("123456123456123456")}, "adds 3 to a batch"},
    {{"'>f8'", "False", "(3, 1, 2)",
      BYTES("\x7f\0"
            "3456781234567812345678123456781234567812345678")},
     "does not fit in FP32"},
};

START_TEST(bad_array_is_refused)
{
    write_model("");
    cvd_sample sample = {0};
    cvd_error err;
    ck_assert_int_eq(read_array(&sample, NULL, &bad_arrays[_i].array, &err), CVD_EINVAL);
    ck_assert_msg(strstr(err.text, bad_arrays[_i].message), "%s", err.text);
    cvd_sample_free(&sample);
}
END_TEST

static const struct {
    const char *keys;
    cvd_preprocessing_texts options;
    const char *message;
} bad_settings[] = {
    {", 'resize': 'fit'", {0}, "input x: the resize rule \"fit\" is none of stretch, crop, pad"},
    {", 'resize': 256", {0}, "\"resize\" must be"},
    {", 'crop_fraction': 95", {0}, "crop fraction \"95\" is not from 0.1 to 1"},
    {", 'pad_value': 0.5", {0}, "pad value \"0.5\""},
    {"", {.interpolation = "cubic"}, "none of bilinear, bicubic, lanczos"},
    {"", {.scale = "1/0"}, "the scale \"1/0\""},
    {"", {.mean = "1,2"}, "not one number, or three"},
    {"", {.mean = "1,2,3,4"}, "not one number, or three"},
    {"", {.mean = "nan"}, "not one number, or three"},
    {"", {.std = "1,0,1"}, "std 0 is not above 0"},
    {"", {.std = "1e-60"}, "too large for fp32"},
};

START_TEST(bad_setting_is_refused)
{
    write_model(bad_settings[_i].keys);
    assert_refused(&(cvd_load_options){.preprocessing = bad_settings[_i].options},
                   bad_settings[_i].message);
}
END_TEST

START_TEST(options_reach_uint8_tensors)
{
    write_model(", 'std': [1, 2, 4]");
    cvd_model *model =
        assert_loads(&(cvd_load_options){.preprocessing = {.scale = "2", .mean = "1"}});
    ck_assert_float_eq(model->graph->inputs[0].pixel_gain[2], 0.5F);
    ck_assert_float_eq(model->graph->inputs[0].pixel_bias[2], -0.25F);
    cvd_model_destroy(model);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("sample");
    TCase *tests = files_tcase(suite);
    tcase_add_loop_test(tests, array_becomes_the_input, 0, CVD_COUNT(arrays));
    tcase_add_loop_test(tests, bad_array_is_refused, 0, CVD_COUNT(bad_arrays));
    tcase_add_loop_test(tests, bad_setting_is_refused, 0, CVD_COUNT(bad_settings));
    tcase_add_test(tests, options_reach_uint8_tensors);
    return run_suite(suite);
}
