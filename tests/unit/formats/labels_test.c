/* Labels, and the ways in which text files get saved. */
#include "formats/files.h"

#include "base/arith.h"
#include "base/utf8.h"
#include "formats/labels.h"
#include "formats/text_file.h"

#define CAFE "caf\xc3\xa9"

static const cvd_load_options options = {.labels_path = "labels"};

static const struct {
    const char *why;
    byte_string file;
} spellings[] = {
    {"clean", BYTES("[a], b\n" CAFE "\n")},
    {"no last line end", BYTES("[a], b\n" CAFE)},
    {"byte-order mark and CRLF", BYTES("\xef\xbb\xbf[a], b\r\n" CAFE "\r\n")},
    {"CR alone, and the end mark of DOS", BYTES("[a], b\r" CAFE "\r\x1a")},
    {"blank lines and spaces", BYTES("\n \n  [a], b \t\n\r\n" CAFE "\xc2\xa0 \n\n")},
    {"id2label out of order", BYTES("{\"id2label\": {\"1\": \"caf\\u00e9\", \"0\": \"[a], b\"}}")},
    {"label_names", BYTES("{\"num_classes\": 2, \"label_names\": [\"[a], b\", \"" CAFE "\"]}")},
    {"a bare list", BYTES("[\n\"[a], b\", \"" CAFE "\"]")},
    {"pairs", BYTES("{\"0\": [\"n01\", \"[a], b\"], \"1\": [\"n02\", \"" CAFE "\"]}")},
    {"Python's dictionary", BYTES("{0: '[a], b',\n 1: \"" CAFE "\",\n}\n")},
    {"a bare map", BYTES("{\"0\": \"[a], b\", \"1\": \"" CAFE "\"}")},
};

START_TEST(every_spelling_gives_the_same_labels)
{
    write_layers("{'op': 'global_avg_pool'}");
    write_bytes("labels", spellings[_i].file.bytes, spellings[_i].file.count);
    cvd_model *model = assert_loads(&options);
    ck_assert_msg(model->labels.count == 2 && strcmp(model->labels.names[0], "[a], b") == 0 &&
                      strcmp(model->labels.names[1], CAFE) == 0,
                  "%s", spellings[_i].why);
    cvd_model_destroy(model);
}
END_TEST

static const struct {
    byte_string file;
    const char *message;
} broken[] = {
    {BYTES("a\nb\nc\n"), "labels labels: it has 3 labels, but output output has 2 classes"},
    {BYTES("\n\n"), "it has 0 labels"},
    {BYTES("abc\0\nb"), "line 1 is not UTF-8"},
    {BYTES("a\ncaf\xe9\n"), "`iconv -f ENCODING -t UTF-8 'labels' > NEW_FILE`"},
    {BYTES("\xc3\xa8\n\xb9\xb7\n"), "line 2 is not UTF-8"}, /* GBK, whose first line passes */
    {BYTES("\xef\xbb\xbfx\n\xe9"), "line 2 is not UTF-8"},
    {BYTES("\xff\xfex\0\n\0y\0"), "iconv -f"},
    {BYTES("\0x\0\n\0y"), "iconv -f"},
    {BYTES("{\"num_classes\": 2}"), "neither \"id2label\" nor \"label_names\""},
    {BYTES("{\"id2label\": 2}"), "a list or an object of class names, not 2"},
    {BYTES("{\"id2label\": {\"1\": \"a\", \"2\": \"b\"}}"),
     "\"2\" is not a class index from 0 to 1"},
    {BYTES("{\"id2label\": {\"-1\": \"a\", \"0\": \"b\"}}"), "\"-1\" is not a class index"},
    {BYTES("{\"id2label\": {\"0\": \"a\", \"00\": \"b\"}}"), "class 0 is given twice"},
    {BYTES("{0: 'it\\'s', 1: b}"), "or the last }, at `1: b}`"},
    {BYTES("{0: 'a', 1: 'b"), "at `1: 'b`"},
    {BYTES("[\"a\", 1]"), "expected a class name, not 1"},
    {BYTES("[\"a\", \"\\udc00\"]"), "invalid JSON"},
};

START_TEST(broken_labels_are_explained)
{
    write_layers("{'op': 'global_avg_pool'}");
    write_bytes("labels", broken[_i].file.bytes, broken[_i].file.count);
    assert_refused(&options, broken[_i].message);
}
END_TEST

static const struct {
    const char *file, *first, *second; /* "-" for no label */
} triton_files[] = {
    {"a\nb\n", "a", "b"}, {"\nb\n", "-", "b"},       {"a\r\n\r\nc\r\n", "a", "-"},
    {"a", "a", "-"},      {"a\nb\nc\n\n", "a", "b"}, {"", "-", "-"},
};

START_TEST(line_n_of_a_triton_file_is_class_n)
{
    write_layers("{'op': 'global_avg_pool'}");
    write_bytes("labels", triton_files[_i].file, strlen(triton_files[_i].file));
    cvd_model *model = assert_loads(NULL);
    cvd_error err;
    assert_ok(cvd_labels_load_for_output(model, "output", "labels", &err), &err);
    const char *first = cvd_model_label(model, 0, 2, 0), *second = cvd_model_label(model, 0, 2, 1);
    ck_assert_str_eq(first ? first : "-", triton_files[_i].first);
    ck_assert_str_eq(second ? second : "-", triton_files[_i].second);
    cvd_model_destroy(model);
}
END_TEST

START_TEST(a_layer_list_from_windows_loads)
{
    write_json("m.json", "\xef\xbb\xbf\r\n{'inputs': [{'name': '" CAFE "', 'shape': [2]}],\r\n\r\n"
                         "'layers': [{'op': 'relu'}]}\r\n\r\n");
    cvd_model *model = assert_loads(NULL);
    ck_assert_str_eq(model->graph->inputs[0].name, CAFE);
    cvd_model_destroy(model);
}
END_TEST

static const struct {
    const char *why, *text;
    size_t valid_bytes;
} sequences[] = {
    {"every length", "a\xc3\xa9\xe2\x82\xac\xf4\x8f\xbf\xbf", 10},
    {"overlong", "a\xc0\x80", 1},
    {"overlong in three bytes", "a\xe0\x9f\xbf", 1},
    {"a surrogate", "a\xed\xa0\x80", 1},
    {"past U+10FFFF", "a\xf4\x90\x80\x80", 1},
    {"cut off", "a\xe2\x82", 1},
    {"a stray continuation", "a\x80\x80", 1},
};

START_TEST(only_well_formed_utf8_is_valid)
{
    const char *text = sequences[_i].text;
    ck_assert_msg(cvd_utf8_prefix(text, strlen(text)) == sequences[_i].valid_bytes, "%s",
                  sequences[_i].why);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("labels");
    TCase *tests = files_tcase(suite);
    tcase_add_loop_test(tests, every_spelling_gives_the_same_labels, 0, CVD_COUNT(spellings));
    tcase_add_loop_test(tests, broken_labels_are_explained, 0, CVD_COUNT(broken));
    tcase_add_loop_test(tests, line_n_of_a_triton_file_is_class_n, 0, CVD_COUNT(triton_files));
    tcase_add_test(tests, a_layer_list_from_windows_loads);
    tcase_add_loop_test(tests, only_well_formed_utf8_is_valid, 0, CVD_COUNT(sequences));
    return run_suite(suite);
}
