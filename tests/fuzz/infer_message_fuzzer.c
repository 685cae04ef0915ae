/* The reader of gRPC's ModelInferRequest, the writer of its reply, and reflection. */
#include "inference.h"

#include "server/grpc/infer_reader.h"
#include "server/grpc/reflection.h"

#include <assert.h>
#include <inference.pb-c.h>
#include <string.h>

static cvd_status open_model(void *context, cvd_infer_reader *reader, cvd_error *err)
{
    (void)context;
    (void)err;
    reader->model = fuzz_model();
    reader->most_elements = cvd_max_input_elements(fuzz_model(), MAX_BATCH);
    return CVD_OK;
}

static cvd_status begin(void *context, const cvd_call_descriptor *descriptor, bool again,
                        cvd_error *err)
{
    reading *seen = context;
    assert(again == (seen->header.model != NULL));
    cvd_call_header_free(&seen->header);
    return fuzz_begin(seen, descriptor, err);
}

/* protobuf-c must be able to read the reply. */
static void check_reply(const cvd_call_header *header)
{
    cvd_text reply = {0};
    cvd_infer_reply_write(&reply, &(cvd_served_model){"m", 1}, fuzz_model(), header,
                          fuzz_outputs(header));
    Inference__ModelInferResponse *parsed =
        inference__model_infer_response__unpack(NULL, reply.length, (const uint8_t *)reply.data);
    assert(parsed && parsed->n_outputs == (size_t)header->output_count);
    assert(parsed->n_raw_output_contents == parsed->n_outputs &&
           strcmp(parsed->id, header->id) == 0);
    inference__model_infer_response__free_unpacked(parsed, NULL);
    cvd_text_free(&reply);
}

static reading read_message(const char *bytes, size_t size, size_t piece_bytes, bool knows_size)
{
    static const cvd_infer_sink sink = {open_model, begin, fuzz_write};
    reading seen = {0};
    cvd_infer_reader reader = {
        .sink = &sink, .context = &seen, .size = knows_size ? (int64_t)size : 0};
    cvd_error err = {0};
    for (size_t at = 0; at < size && !seen.status; at += piece_bytes)
        seen.status = cvd_infer_reader_feed(
            &reader, bytes + at, size - at < piece_bytes ? size - at : piece_bytes, &err);
    if (!seen.status)
        seen.status = cvd_infer_reader_end(&reader, &err);
    if (!seen.status)
        seen.status = cvd_infer_reader_finish(&reader, &err);
    if (seen.status) {
        assert(err.text[0]);
    } else {
        assert(memcmp(seen.written_bytes, seen.expected_bytes, sizeof seen.written_bytes) == 0);
        check_reply(&seen.header);
    }
    cvd_infer_reader_free(&reader);
    cvd_call_header_free(&seen.header);
    return seen;
}

/* However the network or the inflater cuts a message up, the result is the same. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *bytes = (const char *)data;
    const reading whole = read_message(bytes, size, size, true);
    const reading pieces = read_message(bytes, size, 1 + size % 7, size % 2 == 0);
    assert(whole.status == pieces.status);
    assert(whole.status || memcmp(whole.tensors, pieces.tensors, sizeof whole.tensors) == 0);
    cvd_text reply = {0};
    cvd_reflection_answer(&reply, (cvd_proto_span){bytes, size}, &(cvd_error){0});
    cvd_text_free(&reply);
    return 0;
}
