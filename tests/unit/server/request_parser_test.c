#include "runner.h"

#include "base/arith.h"
#include "base/half.h"
#include "base/random.h"
#include "server/core/limits.h"
#include "server/kserve/request_parser.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The model takes "a" [N, 2, 1, 3] and "b" [N, 2], and gives "y" and "z". */
enum { MAX_BATCH = 2, PORTS = 2, ROOM_BYTES = MAX_BATCH * 6 * 4 };
static cvd_graph *graph;

static void create_graph(void)
{
    const cvd_operation relu = {.op = CVD_OP_IDENTITY, .activation = CVD_ACTIVATION_RELU};
    const cvd_shape shapes[PORTS] = {{4, {CVD_BATCH, 2, 1, 3}}, {2, {CVD_BATCH, 2}}};
    const char *const inputs[PORTS] = {"a", "b"}, *const outputs[PORTS] = {"y", "z"};
    cvd_error err;
    int tensors[PORTS], result;
    assert_ok(cvd_graph_create(&graph, true, &err), &err);
    for (int i = 0; i < PORTS; i++)
        assert_ok(cvd_graph_add_input(graph, inputs[i], &shapes[i], &tensors[i], &err), &err);
    for (int i = 0; i < PORTS; i++) {
        assert_ok(
            cvd_graph_add_layer(graph, outputs[i], &relu, &tensors[i], 1, NULL, &result, &err),
            &err);
        assert_ok(cvd_graph_add_output(graph, outputs[i], result, &err), &err);
    }
}

static void destroy_graph(void)
{
    cvd_graph_destroy(graph);
}

/* What the parser hands over. A write that is out of order or bounds ends the test. */
typedef struct {
    cvd_request_parser parser;
    cvd_call_header header;
    cvd_sent_input inputs[PORTS];
    char bytes[PORTS][ROOM_BYTES];
    size_t counts[PORTS];
    const void *last_source;
} recorder;

static int64_t input_bytes(const cvd_sent_input *input)
{
    return input->elements * (int64_t)cvd_type_bytes(input->type);
}

static void record_write(void *context, int port, size_t offset, const void *bytes, size_t count)
{
    recorder *seen = context;
    if (offset != seen->counts[port] ||
        (int64_t)(offset + count) > input_bytes(&seen->inputs[port]))
        ck_abort_msg("input %d: a write of %zu bytes at %zu", port, count, offset);
    memcpy(seen->bytes[port] + offset, bytes, count);
    seen->counts[port] += count;
    seen->last_source = bytes;
}

static cvd_status begin(void *context, const cvd_call_descriptor *descriptor, cvd_error *err)
{
    recorder *seen = context;
    CVD_TRY(cvd_call_header_fill(&seen->header, descriptor, seen->parser.model, MAX_BATCH, err));
    for (int i = 0; i < seen->header.input_count; i++)
        seen->inputs[seen->header.inputs[i].port] = seen->header.inputs[i];
    cvd_call_header_start_writing(&seen->header, record_write, seen);
    return CVD_OK;
}

static void write_raw(void *context, const char *bytes, size_t count)
{
    cvd_call_header_write(&((recorder *)context)->header, bytes, count);
}

static cvd_status start(recorder *seen, const char *json_length, cvd_error *err)
{
    static cvd_model model;
    model.graph = graph;
    *seen = (recorder){
        .parser = {.model = &model, .begin = begin, .write = write_raw, .context = seen}};
    return cvd_request_parser_start(&seen->parser, MAX_BATCH, json_length, err);
}

static void stop(recorder *seen)
{
    cvd_request_parser_free(&seen->parser);
    cvd_call_header_free(&seen->header);
}

/* Each chunk is a heap block of its own, so that AddressSanitizer sees a read past it. */
static cvd_status feed_copy(cvd_request_parser *parser, const char *bytes, size_t count,
                            cvd_error *err)
{
    char *copy = malloc(count ? count : 1);
    memcpy(copy, bytes, count);
    const cvd_status status = cvd_request_parser_feed(parser, copy, count, err);
    free(copy);
    return status;
}

static cvd_status feed_all(cvd_request_parser *parser, const cvd_text *body, size_t split,
                           cvd_error *err)
{
    if (split <= body->length) {
        CVD_TRY(feed_copy(parser, body->data, split, err));
        CVD_TRY(feed_copy(parser, body->data + split, body->length - split, err));
    } else {
        for (size_t i = 0; i < body->length; i++)
            CVD_TRY(feed_copy(parser, body->data + i, 1, err));
    }
    return cvd_request_parser_finish(parser, err);
}

static void describe(const cvd_call_header *header, const recorder *seen, cvd_text *out)
{
    cvd_text_printf(out, "id=%s rows=%d", header->id ? header->id : "none", header->rows);
    for (int port = 0; port < graph->input_count; port++) {
        const cvd_sent_input *input = &seen->inputs[port];
        const size_t width = cvd_type_bytes(input->type);
        cvd_text_printf(out, " %s%s",
                        input->type == CVD_TYPE_FLOAT     ? "f32"
                        : input->type == CVD_TYPE_FLOAT16 ? "f16"
                                                          : "u8",
                        input->channels_last ? "/hwc" : "");
        for (size_t at = 0; at < seen->counts[port]; at += width) {
            uint32_t bits = 0;
            memcpy(&bits, seen->bytes[port] + at, width);
            const float value = input->type == CVD_TYPE_FLOAT ? cvd_float_from_bits(bits)
                                : input->type == CVD_TYPE_FLOAT16
                                    ? cvd_half_to_float((cvd_half)bits)
                                    : (float)bits;
            cvd_text_printf(out, "%c%g", at ? ',' : ':', (double)value);
        }
    }
    for (int i = 0; i < header->output_count; i++) {
        const cvd_wanted_output *output = &header->outputs[i];
        cvd_text_printf(out, " %s:%s", graph->outputs[output->port].name,
                        output->binary ? "binary" : "json");
        if (output->classes)
            cvd_text_printf(out, ":top%d", (int)output->classes);
    }
}

/* The request in words, or the error. A split past the end feeds single bytes. */
static cvd_status decode(const cvd_text *body, const char *json_length, size_t split, cvd_text *out)
{
    recorder seen;
    cvd_error err;
    cvd_status status = start(&seen, json_length, &err);
    if (!status)
        status = feed_all(&seen.parser, body, split, &err);
    if (status)
        cvd_text_printf(out, "%s", err.text);
    else
        describe(&seen.header, &seen, out);
    for (int port = 0; !status && port < graph->input_count; port++)
        if ((int64_t)seen.counts[port] != input_bytes(&seen.inputs[port]))
            ck_abort_msg("accepted with input %d incomplete", port);
    stop(&seen);
    return status;
}

/* In a row, ' stands for ", and the JSON ends at | where there is one. */
typedef struct {
    const char *why, *body, *expected, *json_length;
} body_case;

static const char *build_body(const body_case *row, cvd_text *body, char length[static 24])
{
    const char *json_length = NULL;
    cvd_text_append(body, "", 0);
    for (const char *at = row->body; *at; at++) {
        if (*at == '|') {
            snprintf(length, 24, "%zu", body->length);
            json_length = length;
        } else {
            cvd_text_append(body, *at == '\'' ? "\"" : at, 1);
        }
    }
    return row->json_length ? row->json_length : json_length;
}

static void check_every_split(const body_case *row, cvd_status expected)
{
    char length[24];
    cvd_text body = {0};
    const char *json_length = build_body(row, &body, length);
    for (size_t split = 0; split <= body.length + 1; split++) {
        cvd_text got = {0};
        const cvd_status status = decode(&body, json_length, split, &got);
        const bool right = expected == CVD_OK ? strcmp(got.data, row->expected) == 0
                                              : strstr(got.data, row->expected) != NULL;
        if (status != expected || !right)
            ck_abort_msg("%s, split at %zu: %s", row->why, split, got.data);
        cvd_text_free(&got);
    }
    cvd_text_free(&body);
}

#define TENSOR(name, type, shape, rest)                                                            \
    "{'name':'" name "','datatype':'" type "','shape':" shape "," rest "}"
#define BINARY(bytes) "'parameters':{'binary_data_size':" #bytes "}"
#define A_DATA(data) TENSOR("a", "FP32", "[1,2,1,3]", "'data':" data)
#define A A_DATA("[1,2,3,4,5,6]")
#define B TENSOR("b", "FP32", "[1,2]", "'data':[7,8]")
#define A_PIXELS TENSOR("a", "UINT8", "[1,2,1,3]", BINARY(6))
#define WITH_B(a) "{'inputs':[" a "," B "]}"
#define WITH_INPUTS(rest) "{'inputs':[" A "," B "]," rest "}"
#define A_AND_B "rows=1 f32:1,2,3,4,5,6 f32:7,8"
#define PLAIN "id=none " A_AND_B " y:json z:json"

static const body_case sound[] = {
    {"flat", WITH_B(A), PLAIN, NULL},
    {"a length header that covers the whole body", WITH_B(A) "|", PLAIN, NULL},
    {"nested", WITH_B(A_DATA("[[[[1,2,3]],[[4,5,6]]]]")), PLAIN, NULL},
    {"nested in part", WITH_B(A_DATA("[[1,2,3],[4,5,6]]")), PLAIN, NULL},
    {"byte-order mark and CRLF", "\xef\xbb\xbf\r\n{ 'inputs' :\t[" A " ,\r\n" B "] }\r\n", PLAIN,
     NULL},
    {"data before shape, b before a",
     "{'inputs':[" B ",{'data':[1,2,3,4,5,6],'shape':[1,2,1,3],'datatype':'FP32','name':'a'}]}",
     PLAIN, NULL},
    {"escaped keys",
     "{'\\u0069nputs':[" TENSOR("a", "FP32", "[1,2,1,3]", "'d\\u0061ta':[1,2,3,4,5,6]") "," B "]}",
     PLAIN, NULL},
    {"`data` in other places",
     WITH_INPUTS("'x':[{'data':['s',{}]}],'parameters':{'data':[NaN,true]}"), PLAIN, NULL},
    {"null and empty members", WITH_INPUTS("'id':null,'parameters':null,'outputs':[]"), PLAIN,
     NULL},
    {"every form of number", WITH_B(A_DATA("[NaN,Infinity,-Infinity,-0.0,2.5E+1,1e-2]")),
     "id=none rows=1 f32:nan,inf,-inf,-0,25,0.01 f32:7,8 y:json z:json", NULL},
    {"brackets and escapes in the id", WITH_INPUTS("'id':']\\'\\\\\xc3\xa9\\u00e9'"),
     "id=]\"\\\xc3\xa9\xc3\xa9 " A_AND_B " y:json z:json", NULL},
    {"FP16 and UINT8 as JSON, two rows",
     "{'inputs':[" TENSOR(
         "a", "UINT8", "[2,1,3,2]",
         "'data':[0,1,2,3,4,5,6,7,8,9,10.0,255]") "," TENSOR("b", "FP16", "[2,2]",
                                                             "'data':[0.5,65504,-2,NaN]") "]}",
     "id=none rows=2 u8/hwc:0,1,2,3,4,5,6,7,8,9,10,255 f16:0.5,65504,-2,nan y:json z:json", NULL},
    {"binary and JSON mixed", WITH_B(A_PIXELS) "|{[abc]",
     "id=none rows=1 u8:123,91,97,98,99,93 f32:7,8 y:json z:json", NULL},
    {"two binary tensors in the order sent",
     "{'inputs':[" TENSOR("b", "FP16", "[1,2]", BINARY(4)) "," A_PIXELS
                                                           "]}|\x80\x3c\x80\xc0\1\2\3\4\5\6",
     "id=none rows=1 u8:1,2,3,4,5,6 f16:1.125,-2.25 y:json z:json", NULL},
    {"binary_data_output alone", WITH_INPUTS("'parameters':{'binary_data_output':true}"),
     "id=none " A_AND_B " y:binary z:binary", NULL},
    {"an output's own binary_data wins",
     WITH_INPUTS("'outputs':[{'name':'z','parameters':{'binary_data':false}},{'name':'y','"
                 "parameters':{'classification':3}}],'parameters':{'binary_data_output':true}"),
     "id=none " A_AND_B " z:json y:binary:top3", NULL},
};

static const body_case faulty[] = {
    {"empty", "", "the body is empty", NULL},
    {"not an object", "[1]", "column 1: found '[', expected '{'", NULL},
    {"a picture", "\xff\xd8\xff", "found byte 0xff, expected '{'", NULL},
    {"line and column", "{\n  'inputs' [", "line 2, column 12: found '[', expected ':'", NULL},
    {"cut short", "{'inputs':[{'data':[1,2", "the text ends, expected ',' or ']'", NULL},
    {"cut in a string", "{'inp", "expected a closing quote", NULL},
    {"text after the end", WITH_B(A) "}", "found '}', expected nothing more", NULL},
    {"trailing comma", WITH_B(A_DATA("[1,2,3,4,5,6,]")), "found ']', expected a number", NULL},
    {"missing comma", WITH_B(A_DATA("[1 2]")), "found '2', expected ',' or ']'", NULL},
    {"crossed brackets", "{'inputs':[}", "found '}', expected a value", NULL},
    {"a bare word", "{'id':hello}", "found hello, expected a value", NULL},
    {"a string in data", WITH_B(A_DATA("['1']")), "`data` has strings, expected numbers", NULL},
    {"null in data", WITH_B(A_DATA("[null]")), "found null in `data`", NULL},
    {"past FP32", WITH_B(A_DATA("[1e39]")), "1e39 in `data`, expected a number that fits", NULL},
    {"past FP16", "{'inputs':[" TENSOR("b", "FP16", "[1,2]", "'data':[0,65520]") "]}",
     "element 1 of `data` is 65520", NULL},
    {"past UINT8", "{'inputs':[" TENSOR("b", "UINT8", "[1,2]", "'data':[256,0]") "]}",
     "is 256, expected a whole number", NULL},
    {"a fraction as UINT8", "{'inputs':[" TENSOR("b", "UINT8", "[1,2]", "'data':[0.5,NaN]") "]}",
     "is 0.5", NULL},
    {"ragged rows", WITH_B(A_DATA("[[1,2],[3,4,5,6]]")), "ragged", NULL},
    {"a number beside an array", WITH_B(A_DATA("[[1,2,3,4,5],6]")), "ragged", NULL},
    {"an array beside a number", WITH_B(A_DATA("[1,[2,3,4,5,6]]")), "ragged", NULL},
    {"nested as another layout", WITH_B(A_DATA("[[1,2],[3,4],[5,6]]")),
     "nested as [3, 2], expected [1, 2, 1, 3]", NULL},
    {"data too deep", WITH_B(A_DATA("[[[[[[[[[1]]]]]]]]]")), "nested over 8", NULL},
    {"JSON too deep", "{'x':[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[", "limit of 32 levels", NULL},
    {"no numbers", WITH_B(A_DATA("[]")), "has 0 numbers, expected 6", NULL},
    {"more numbers than are kept", WITH_B(A_DATA("[1,2,3,4,5,6,7,8,9,0,1,2,3,4,5,6,7,8]")),
     "has 18 numbers, expected 6", NULL},
    {"data as a number", WITH_B(A_DATA("0")), "`data` is 0, expected an array", NULL},
    {"data twice", WITH_B(A_DATA("[1],'data':[2]")), "`data` is given twice", NULL},
    {"not UTF-8", "{'id':'\xc3('}", "byte 0xc3 in a string, expected UTF-8", NULL},
    {"a NUL would cut the id", "{'id':'a\\u0000b'}", "found \\u0000", NULL},
    {"a short escape", "{'id':'\\u12'}", "found \\u12", NULL},
    {"half a surrogate pair", "{'id':'\\ud800'}", "cannot read the value", NULL},
    {"a raw newline", "{'id':'a\nb'}", "byte 0x0a in a string", NULL},
    {"a numeric id", "{'id':7}", "`id` is 7, expected a string", NULL},
    {"no inputs", "{'Inputs':[]}", "`inputs` is missing", NULL},
    {"inputs as an object", "{'inputs':{'a':{'data':[1]}}}", "expected an array of objects", NULL},
    {"an input left out", "{'inputs':[" A "]}",
     "input \"b\" is missing, expected with shape [N, 2]", NULL},
    {"an input too many", "{'inputs':[" A "," B "," B "]}", "input \"b\": it is given twice", NULL},
    {"an unknown input", "{'inputs':[{'name':'c'}]}", "no input \"c\"; the model has \"a\", \"b\"",
     NULL},
    {"a nameless input", "{'inputs':[{}]}", "an input: `name` is missing", NULL},
    {"datatype", WITH_B(TENSOR("a", "INT64", "[1]", "'data':[1]")),
     "is \"INT64\", expected FP32, FP16, UINT8 or BYTES", NULL},
    {"no batch axis", WITH_B(TENSOR("a", "FP32", "[2,1,3]", BINARY(24))),
     "is [2, 1, 3], expected [N, 2, 1, 3]", NULL},
    {"floats are never NHWC", WITH_B(TENSOR("a", "FP32", "[1,1,3,2]", BINARY(24))),
     "is [1, 1, 3, 2], expected [N, 2, 1, 3]", NULL},
    {"pixels in neither layout", WITH_B(TENSOR("a", "UINT8", "[1,6]", BINARY(6))),
     "expected [N, 2, 1, 3] or [N, 1, 3, 2]", NULL},
    {"no axes", WITH_B(TENSOR("a", "FP32", "[]", BINARY(4))), "`shape` is []", NULL},
    {"an open axis", WITH_B(TENSOR("a", "FP32", "[-1,2,1,3]", BINARY(24))), "`shape` is [-1,2,1,3]",
     NULL},
    {"a string axis", WITH_B(TENSOR("a", "FP32", "['1',2,1,3]", BINARY(24))),
     "`shape` is [\"1\",2,1,3]", NULL},
    {"too many axes", WITH_B(TENSOR("a", "FP32", "[1,1,1,1,1,1,1,1,1]", BINARY(4))), "up to 8",
     NULL},
    {"no rows", WITH_B(TENSOR("a", "FP32", "[0,2,1,3]", BINARY(0))),
     "batch size is 0, expected 1 to 2", NULL},
    {"rows that wrap to 1", WITH_B(TENSOR("a", "FP32", "[4294967297,2,1,3]", BINARY(24))),
     "batch size is 4294967297", NULL},
    {"a product that overflows",
     WITH_B(TENSOR("a", "FP32", "[1,4294967296,4294967296,3]", BINARY(0))), "expected [N, 2, 1, 3]",
     NULL},
    {"rows that differ", WITH_B(TENSOR("a", "UINT8", "[2,2,1,3]", BINARY(12))),
     "batch size is 1, expected 2", NULL},
    {"no values", WITH_B(TENSOR("a", "FP32", "[1,2,1,3]", "'x':0")), "neither `data` nor", NULL},
    {"values twice", WITH_B(A_DATA("[1,2,3,4,5,6]," BINARY(24))), "both `data` and", NULL},
    {"binary size", WITH_B(TENSOR("a", "FP32", "[1,2,1,3]", BINARY(6))),
     "is 6, expected 24 for FP32", NULL},
    {"binary cut short", WITH_B(A_PIXELS) "|12345", "has 5 bytes of binary tensors, expected 6",
     NULL},
    {"binary left over", WITH_B(A_PIXELS) "|1234567", "has 7 bytes of binary tensors, expected 6",
     NULL},
    {"binary size without a header", WITH_B(A_PIXELS), "Content-Length is missing", NULL},
    {"binary bytes without a header", WITH_B(A_PIXELS) "123456", "Inference-Header-Content-Length",
     NULL},
    {"a header past the body", "{}", "is 3, but the body has only 2 bytes", "3"},
    {"a negative header", "{}", "is \"-2\", expected a byte count", "-2"},
    {"a header that overflows", "{}", "expected a byte count", "18446744073709551618"},
    {"a bare tensor for two inputs", "1234", "this one has 2", "0"},
    {"shared memory",
     WITH_B(TENSOR("a", "FP32", "[1,2,1,3]", "'parameters':{'shared_memory_region':'r'}")),
     "`shared_memory_byte_size` is missing", NULL},
    {"a tensor in two places",
     WITH_B(TENSOR(
         "a", "FP32", "[1,2,1,3]",
         "'data':[1],'parameters':{'shared_memory_region':'r','shared_memory_byte_size':24}")),
     "both in shared memory and in the body", NULL},
    {"a negative timeout", WITH_INPUTS("'parameters':{'timeout':-1}"), "`timeout` is -1", NULL},
    {"a priority in words", WITH_INPUTS("'parameters':{'priority':'high'}"),
     "`priority` is \"high\"", NULL},
    {"an unknown output", WITH_INPUTS("'outputs':[{'name':'a'}]"),
     "no output \"a\"; the model has \"y\", \"z\"", NULL},
    {"an output too many", WITH_INPUTS("'outputs':[{'name':'y'},{'name':'z'},{'name':'y'}]"),
     "asked for twice", NULL},
    {"negative classes", WITH_INPUTS("'outputs':[{'name':'y','parameters':{'classification':-1}}]"),
     "`classification` is -1", NULL},
};

START_TEST(sound_body_decodes_alike_at_every_split)
{
    check_every_split(&sound[_i], CVD_OK);
}
END_TEST

START_TEST(faulty_body_names_its_fault_at_every_split)
{
    check_every_split(&faulty[_i], CVD_EINVAL);
}
END_TEST

START_TEST(bare_tensor_is_written_from_the_chunk_itself)
{
    const float values[6] = {1, 2, 3, 4, 5, 6};
    recorder seen;
    cvd_error err;
    graph->input_count = 1;
    cvd_request_parser *parser = &seen.parser;
    assert_ok(start(&seen, "0", &err), &err);
    graph->input_count = PORTS;
    assert_ok(cvd_request_parser_feed(parser, (const char *)values, sizeof values, &err), &err);
    assert_ok(cvd_request_parser_finish(parser, &err), &err);
    ck_assert_ptr_eq(seen.last_source, values);
    ck_assert_uint_eq(seen.counts[0], sizeof values);
    ck_assert_int_eq(seen.header.written_bytes, sizeof values);
    ck_assert(seen.header.outputs[1].binary);
    stop(&seen);
}
END_TEST

static const struct {
    const char *start, *repeated, *expected;
} endless[] = {
    {"{\"id\":\"", "x", "over the limit of 65536 bytes"},
    {"{\"x\":[", "0,", "over the limit of 65536 bytes"},
    {"{\"inputs\":[", "{\"data\":[]},", "over the limit of 65536 bytes"},
    {"{\"inputs\":[{\"data\":[", "1", "over the limit of 128 characters"},
    {"{\"inputs\":[{\"data\":[", "1,", NULL}, /* the body's limit ends these two */
    {"{", " ", NULL},
};

START_TEST(endless_text_takes_bounded_memory)
{
    recorder seen;
    cvd_error err;
    cvd_request_parser *parser = &seen.parser;
    assert_ok(start(&seen, NULL, &err), &err);
    cvd_status status =
        cvd_request_parser_feed(parser, endless[_i].start, strlen(endless[_i].start), &err);
    for (int i = 0; i < 2 * CVD_MAX_ENVELOPE_BYTES && !status; i++)
        status = cvd_request_parser_feed(parser, endless[_i].repeated, strlen(endless[_i].repeated),
                                         &err);
    if (endless[_i].expected)
        ck_assert(status == CVD_EINVAL && strstr(err.text, endless[_i].expected));
    else
        ck_assert(status == CVD_OK && cvd_json_stream_held_bytes(parser->stream) < 200);
    stop(&seen);
}
END_TEST

/* Whatever the damage, the verdict is the same in one chunk and in single bytes. */
START_TEST(damaged_body_is_judged_alike_in_any_chunks)
{
    static const char damage[] = "{}[],:\"\\0123456789.-e \0\xff";
    uint64_t random = (uint64_t)_i;
    for (int round = 0; round < 300; round++) {
        char length[24];
        cvd_text body = {0}, whole = {0}, bytewise = {0};
        const char *json_length = build_body(&sound[_i], &body, length);
        for (int64_t hits = 1 + cvd_random_below(&random, 2); hits > 0; hits--)
            body.data[cvd_random_below(&random, (int64_t)body.length)] =
                damage[cvd_random_below(&random, sizeof damage - 1)];
        const cvd_status status = decode(&body, json_length, 0, &whole);
        ck_assert(status == CVD_OK || status == CVD_EINVAL);
        ck_assert_int_eq(decode(&body, json_length, body.length + 1, &bytewise), status);
        ck_assert_str_eq(whole.data, bytewise.data);
        cvd_text_free(&body);
        cvd_text_free(&whole);
        cvd_text_free(&bytewise);
    }
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("parser");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, create_graph, destroy_graph);
    tcase_add_loop_test(tests, sound_body_decodes_alike_at_every_split, 0, CVD_COUNT(sound));
    tcase_add_loop_test(tests, faulty_body_names_its_fault_at_every_split, 0, CVD_COUNT(faulty));
    tcase_add_test(tests, bare_tensor_is_written_from_the_chunk_itself);
    tcase_add_loop_test(tests, endless_text_takes_bounded_memory, 0, CVD_COUNT(endless));
    tcase_add_loop_test(tests, damaged_body_is_judged_alike_in_any_chunks, 0, CVD_COUNT(sound));
    Suite *suite = suite_create("server parser");
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
