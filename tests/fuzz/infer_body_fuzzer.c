/* The infer body's parser, and the encoder behind it. An input's first line is the value of
 * Inference-Header-Content-Length, or empty for none, and the rest is the body. */
#include "base/utf8.h"
#include "server/kserve/request_parser.h"
#include "server/kserve/response_writer.h"

#include <assert.h>
#include <cJSON.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { MAX_BATCH = 2, PORTS = 2, MOST_ELEMENTS = MAX_BATCH * 6 };

/* It takes "a" [N, 1, 2, 3] and "b" [N, 2], and gives "y" and "z". */
static const cvd_model *the_model(void)
{
    static cvd_model model;
    if (model.graph)
        return &model;
    const cvd_operation relu = {.op = CVD_OP_IDENTITY, .activation = CVD_ACTIVATION_RELU};
    const cvd_shape shapes[PORTS] = {{4, {CVD_BATCH, 1, 2, 3}}, {2, {CVD_BATCH, 2}}};
    const char *const inputs[PORTS] = {"a", "b"}, *const outputs[PORTS] = {"y", "z"};
    cvd_error err;
    int tensors[PORTS], result;
    bool failed = cvd_graph_create(&model.graph, true, &err);
    for (int i = 0; i < PORTS && !failed; i++)
        failed = cvd_graph_add_input(model.graph, inputs[i], &shapes[i], &tensors[i], &err);
    for (int i = 0; i < PORTS && !failed; i++)
        failed = cvd_graph_add_layer(model.graph, outputs[i], &relu, &tensors[i], 1, NULL, &result,
                                     &err) ||
                 cvd_graph_add_output(model.graph, outputs[i], result, &err);
    assert(!failed);
    return &model;
}

typedef struct {
    cvd_status status;
    cvd_call_header header;
    size_t expected_bytes[PORTS], written_bytes[PORTS];
    char tensors[PORTS][MOST_ELEMENTS * sizeof(float)];
} reading;

static void write_tensor(void *context, int port, size_t offset, const void *bytes, size_t count)
{
    reading *seen = context;
    assert(offset == seen->written_bytes[port] && offset + count <= seen->expected_bytes[port]);
    assert(offset + count <= sizeof seen->tensors[port]);
    memcpy(seen->tensors[port] + offset, bytes, count);
    seen->written_bytes[port] += count;
}

static cvd_status begin(void *context, const cvd_call_descriptor *descriptor, cvd_error *err)
{
    reading *seen = context;
    cvd_call_header *header = &seen->header;
    CVD_TRY(cvd_call_header_fill(header, descriptor, the_model(), MAX_BATCH, err));
    assert(header->rows >= 1 && header->rows <= MAX_BATCH && header->input_count == PORTS);
    for (const cvd_sent_input *input = header->inputs; input < header->inputs + PORTS; input++)
        seen->expected_bytes[input->port] =
            input->place.region ? 0 : (size_t)input->elements * cvd_type_bytes(input->type);
    cvd_call_header_start_writing(header, write_tensor, seen);
    return CVD_OK;
}

static void write_raw(void *context, const char *bytes, size_t count)
{
    cvd_call_header_write(&((reading *)context)->header, bytes, count);
}

static void check_reply(const cvd_call_header *header)
{
    static const float values[MOST_ELEMENTS] = {0.5F, -1, 3};
    const cvd_graph *graph = the_model()->graph;
    cvd_output outputs[PORTS];
    for (int i = 0; i < PORTS; i++) {
        outputs[i] = cvd_output_describe(graph, &graph->outputs[i], header->rows, 0);
        outputs[i].data = values;
    }
    cvd_text reply = {0};
    const size_t json_bytes =
        cvd_encode_inference(&reply, &(cvd_served_model){"m", 1}, the_model(), header, outputs);
    cJSON *parsed = cJSON_ParseWithLength(reply.data, json_bytes);
    assert(parsed && cvd_utf8_prefix(reply.data, json_bytes) == json_bytes);
    cJSON_Delete(parsed);
    cvd_text_free(&reply);
}

static reading read_body(const char *json_length, const char *body, size_t size, size_t chunk_bytes)
{
    reading seen = {0};
    cvd_request_parser parser = {
        .model = the_model(), .begin = begin, .write = write_raw, .context = &seen};
    cvd_error err = {0};
    seen.status = cvd_request_parser_start(&parser, MAX_BATCH, json_length, &err);
    for (size_t at = 0; at < size && !seen.status; at += chunk_bytes)
        seen.status = cvd_request_parser_feed(
            &parser, body + at, size - at < chunk_bytes ? size - at : chunk_bytes, &err);
    if (!seen.status)
        seen.status = cvd_request_parser_finish(&parser, &err);
    if (seen.status) {
        assert(err.text[0]);
    } else {
        assert(memcmp(seen.written_bytes, seen.expected_bytes, sizeof seen.written_bytes) == 0);
        check_reply(&seen.header);
    }
    cvd_request_parser_free(&parser);
    cvd_call_header_free(&seen.header);
    return seen;
}

/* However the network cuts a body up, the result is the same. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *text = (const char *)data, *line_end = memchr(text, '\n', size);
    if (!line_end)
        return 0;
    char *json_length = line_end > text ? strndup(text, (size_t)(line_end - text)) : NULL;
    const size_t body_bytes = size - (size_t)(line_end + 1 - text);
    const reading whole = read_body(json_length, line_end + 1, body_bytes, size);
    const reading pieces = read_body(json_length, line_end + 1, body_bytes, 1 + size % 7);
    assert(whole.status == pieces.status);
    assert(whole.status || memcmp(whole.tensors, pieces.tensors, sizeof whole.tensors) == 0);
    free(json_length);
    return 0;
}
