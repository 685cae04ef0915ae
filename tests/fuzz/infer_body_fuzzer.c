/* The infer body's parser, and the encoder behind it. An input's first line is the value of
 * Inference-Header-Content-Length, or empty for none, and the rest is the body. */
#include "inference.h"

#include "base/utf8.h"
#include "server/kserve/request_parser.h"
#include "server/kserve/response_writer.h"

#include <assert.h>
#include <cJSON.h>
#include <stdlib.h>
#include <string.h>

static void check_reply(const cvd_call_header *header)
{
    const cvd_output *outputs = fuzz_outputs(header);
    cvd_text reply = {0};
    const size_t json_bytes =
        cvd_encode_inference(&reply, &(cvd_served_model){"m", 1}, fuzz_model(), header, outputs);
    cJSON *parsed = cJSON_ParseWithLength(reply.data, json_bytes);
    assert(parsed && cvd_utf8_prefix(reply.data, json_bytes) == json_bytes);
    cJSON_Delete(parsed);
    cvd_text_free(&reply);
}

static reading read_body(const char *json_length, const char *body, size_t size, size_t chunk_bytes)
{
    reading seen = {0};
    cvd_request_parser parser = {
        .model = fuzz_model(), .begin = fuzz_begin, .write = fuzz_write, .context = &seen};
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
