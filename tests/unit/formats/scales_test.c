/* The scales file: what it gives back, and each way in which it may not suit a model. */
#include "formats/files.h"

#include "base/arith.h"
#include "formats/scales/scales_file.h"

#include <float.h>
#include <stdio.h>
#include <sys/stat.h>

#define SCALES "s.json"

static cvd_model *load(float last_weight)
{
    const float weights[] = {1, 2, 3, last_weight};
    write_weights("{'c.weight': {'dtype': 'F32', 'shape': [2, 2, 1, 1], 'data_offsets': [0, 16]}}",
                  weights, sizeof weights);
    write_layers("{'name': 'c', 'op': 'conv', 'filters': 2, 'kernel': 1}, {'op': 'relu'},"
                 "{'name': 'p', 'op': 'global_avg_pool'}");
    return assert_loads(NULL);
}

/* Written out, so that a change of the format or of the hash, which retires users' files, shows. */
static const char good[] =
    "{'format': 1, 'weights_hash': 'e4c742e5280609b2',\n"
    "'inputs': {'x': {'least': -2, 'most': 3, 'never_negative': false,\n"
    "  'int8': {'scale': 0.025}, 'fp8': {'scale': 0.5}}},\n"
    "'layers': {'c': {'least': 0, 'most': 9, 'never_negative': true,\n"
    "  'int8': {'scale': 0.33333334, 'weight_scales': [0.25, 4], 'bias_shifts': [0, -1e-3]},\n"
    "  'fp8': {'scale': 2, 'weight_scales': [5, 6], 'bias_shifts': [7, 8], 'keep_fp16': "
    "'a\\\\b'}},\n"
    "'p': {'least': 1, 'most': 3.4028235e38, 'never_negative': true,\n"
    "  'int8': {'scale': 11}, 'fp8': {'scale': 12}}}}\n";

static void write_edited(const char *old, const char *new)
{
    const char *at = strstr(good, old);
    ck_assert_ptr_nonnull(at);
    cvd_text text = {0};
    cvd_text_printf(&text, "%.*s%s%s", (int)(at - good), good, new, at + strlen(old));
    write_json(SCALES, text.data);
    cvd_text_free(&text);
}

static cvd_scales *assert_reads_the_good_values(const cvd_graph *graph)
{
    cvd_error err;
    cvd_scales *scales = NULL;
    assert_ok(cvd_scales_read(&scales, SCALES, graph, &err), &err);
    const cvd_tensor_scales *x = &scales->tensors[graph->inputs[0].tensor];
    const cvd_tensor_scales *c = &scales->tensors[graph->layers[0].outputs[0]];
    const cvd_layer_scales *conv = &scales->layers[0];
    ck_assert(x->least == -2 && x->most == 3 && x->scale[CVD_QUANT_INT8] == 0.025F);
    ck_assert(c->scale[CVD_QUANT_INT8] == 1.0F / 3 && c->scale[CVD_QUANT_FP8] == 2);
    ck_assert_int_eq(cvd_tensor_quantiser(x, CVD_QUANT_INT8).kind, CVD_FN_QUANTISE_INT8);
    ck_assert_int_eq(cvd_tensor_quantiser(c, CVD_QUANT_INT8).kind, CVD_FN_QUANTISE_UINT8);
    ck_assert_float_eq(cvd_filter_quantiser(conv, CVD_QUANT_FP8, 1).alpha, 6);
    ck_assert_float_eq(conv->bias_shifts[CVD_QUANT_INT8][1], -1e-3F);
    ck_assert_ptr_null(conv->fp16_reason[CVD_QUANT_INT8]);
    ck_assert_str_eq(conv->fp16_reason[CVD_QUANT_FP8], "a\\b");
    ck_assert_ptr_null(scales->layers[1].weight_scales[CVD_QUANT_INT8]);
    return scales;
}

static void assert_unfit(cvd_model *model, const char *cause)
{
    cvd_error err;
    cvd_scales *scales = NULL;
    ck_assert(cvd_scales_read(&scales, SCALES, model->graph, &err) != CVD_OK && !scales);
    ck_assert_msg(strstr(err.text, "scales " SCALES ": ") && strstr(err.text, cause) &&
                      strstr(err.text, "`convd calibrate MODEL FOLDER`"),
                  "expected `%s` in `%s`", cause, err.text);
    cvd_model_destroy(model);
}

START_TEST(what_is_read_and_written_stays_the_same)
{
    cvd_error err;
    cvd_model *model = load(4);
    write_edited("{", _i ? "\xef\xbb\xbf\r\n{" : "{");
    cvd_scales *scales = assert_reads_the_good_values(model->graph);
    ck_assert_int_eq(cvd_scales_write(scales, model->graph, SCALES, &err), CVD_EIO);
    ck_assert_str_eq(err.text, "create " SCALES ": File exists");
    remove(SCALES);
    assert_ok(cvd_scales_write(scales, model->graph, SCALES, &err), &err);
    cvd_scales_destroy(assert_reads_the_good_values(model->graph));
    cvd_scales_destroy(scales);
    cvd_model_destroy(model);
}
END_TEST

static const float awkward[] = {-0.0F, 0x1p-149F, FLT_MIN, 0.1F, 0x1.000002p0F, 16777216, -FLT_MAX};

START_TEST(a_float_reads_back_to_the_same_bits)
{
    cvd_error err;
    cvd_model *model = load(4);
    write_json(SCALES, good);
    cvd_scales *written = assert_reads_the_good_values(model->graph), *read = NULL;
    written->layers[0].bias_shifts[CVD_QUANT_FP8][0] = awkward[_i];
    remove(SCALES);
    assert_ok(cvd_scales_write(written, model->graph, SCALES, &err), &err);
    assert_ok(cvd_scales_read(&read, SCALES, model->graph, &err), &err);
    ck_assert_mem_eq(read->layers[0].bias_shifts[CVD_QUANT_FP8], &awkward[_i], sizeof(float));
    cvd_scales_destroy(read);
    cvd_scales_destroy(written);
    cvd_model_destroy(model);
}
END_TEST

static const struct {
    const char *old, *new, *cause;
} mistakes[] = {
    {"'format': 1", "'format': 2, 'more': 0", "it has format 2, and this convd reads format 1"},
    {"'format': 1,", "", "no scales file, since it lacks \"format\""},
    {"'weights_hash'", "'weights'", "no scales file, since it lacks \"weights_hash\""},
    {"'x'", "'y'", "input x: the file has no scales for it"},
    {"'p'", "'q'", "layer p: the file has no scales for it"},
    {", 'fp8': {'scale': 12}", "", "layer p: key \"fp8\" is missing"},
    {"'scale': 11", "'scale': 0", "layer p: int8: \"scale\" must be a number above 0"},
    {"'scale': 11", "'scale': 1e39", "fits fp32"},
    {"'scale': 11", "'scale': '11'", "must be a number above 0"},
    {"[5, 6]", "[5]", "layer c: fp8: \"weight_scales\" must list 2 numbers"},
    {"[5, 6]", "[5, -6]", "weight_scales[1]"},
    {"[7, 8]", "[null, 8]", "bias_shifts[0]"},
    {"'keep_fp16'", "'keep_f16'", "did you mean \"keep_fp16\"?"},
    {"'least': 0,", "'least': 0, 'keep_fp16': 'why',", "belongs inside \"int8\" or \"fp8\""},
    {"false", "true", "input x: it is marked \"never_negative\", but may be negative"},
    {"12}}}}", "12}", "the JSON ends too soon"},
};

START_TEST(a_mistake_is_named)
{
    write_edited(mistakes[_i].old, mistakes[_i].new);
    assert_unfit(load(4), mistakes[_i].cause);
}
END_TEST

START_TEST(scales_for_other_weights_are_refused)
{
    write_json(SCALES, good);
    assert_unfit(load(-4), "it is for other weights (hash e4c742e5280609b2, not");
    assert_unfit(load(0x1.000002p2F), "it is for other weights");
}
END_TEST

START_TEST(an_unreadable_file_is_refused)
{
    assert_unfit(load(4), "no such file");
    ck_assert_int_eq(mkdir(SCALES, S_IRWXU), 0);
    assert_unfit(load(4), "folder");
    remove(SCALES);
    write_bytes(SCALES, "\x89PNG\r\n\x1a\n\0\0\0\rIHDR", 16);
    assert_unfit(load(4), "a scales file");
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("scales");
    TCase *tests = files_tcase(suite);
    tcase_add_loop_test(tests, what_is_read_and_written_stays_the_same, 0, 2);
    tcase_add_loop_test(tests, a_float_reads_back_to_the_same_bits, 0, CVD_COUNT(awkward));
    tcase_add_loop_test(tests, a_mistake_is_named, 0, CVD_COUNT(mistakes));
    tcase_add_test(tests, scales_for_other_weights_are_refused);
    tcase_add_test(tests, an_unreadable_file_is_refused);
    return run_suite(suite);
}
