#include "server/grpc/infer_reader.h"

#include "base/arith.h"

#include <inttypes.h>
#include <string.h>

static cvd_proto_span kept_fields(const cvd_infer_reader *reader)
{
    return (cvd_proto_span){reader->kept.data, reader->kept.length};
}

static cvd_status keep(cvd_infer_reader *reader, const char *bytes, size_t count, cvd_error *err)
{
    cvd_text_append(&reader->kept, bytes, count);
    return reader->kept.failed ? cvd_fail(err, CVD_ENOMEM, "out of host memory") : CVD_OK;
}

static cvd_status charge_envelope(cvd_infer_reader *reader, uint64_t bytes, cvd_error *err)
{
    if (bytes > (uint64_t)(CVD_MAX_ENVELOPE_BYTES - reader->envelope_bytes))
        return cvd_fail(err, CVD_EINVAL,
                        "without its tensors' elements, the message is over the limit of %d bytes",
                        CVD_MAX_ENVELOPE_BYTES);
    reader->envelope_bytes += (int64_t)bytes;
    return CVD_OK;
}

static cvd_status open_model(cvd_infer_reader *reader, cvd_error *err)
{
    reader->unopened = false;
    return reader->sink->open(reader->context, reader, err);
}

static cvd_status parse(cvd_infer_reader *reader, cvd_error *err)
{
    cvd_infer_message_free(&reader->message);
    return cvd_infer_message_parse(&reader->message, kept_fields(reader), reader->streams,
                                   reader->most_elements, err);
}

/* Whether the raw tensors fill the rest of the message, from the start of the first one's bytes. */
static bool raw_inputs_come_last(const cvd_infer_reader *reader)
{
    const cvd_call_descriptor *call = &reader->message.call;
    int64_t left = reader->size - reader->received_bytes;
    bool first = true;
    for (const cvd_input_descriptor *in = call->inputs; in < call->inputs + call->input_count;
         in++) {
        char length[CVD_MAX_FIELD_HEAD_BYTES];
        if (!in->is_raw || left < 0)
            continue;
        left -= in->raw_bytes;
        if (!first && left >= 0)
            left -= 1 + (int64_t)cvd_proto_write_varint(length, (uint64_t)in->raw_bytes);
        first = false;
    }
    return reader->size > 0 && left <= 0;
}

/* Unless nothing can follow, a later field may ask for any output. */
static cvd_status start_streaming(cvd_infer_reader *reader, cvd_error *err)
{
    reader->streams = true;
    CVD_TRY(parse(reader, err));
    cvd_call_descriptor call = reader->message.call;
    if (call.output_count > 0 && !raw_inputs_come_last(reader)) {
        call.output_count = 0;
        reader->needs_amending = true;
    }
    return reader->sink->begin(reader->context, &call, false, err);
}

static const cvd_input_descriptor *next_raw_input(cvd_infer_reader *reader)
{
    const cvd_call_descriptor *call = &reader->message.call;
    while (reader->next_input < call->input_count)
        if (call->inputs[reader->next_input++].is_raw)
            return &call->inputs[reader->next_input - 1];
    return NULL;
}

static cvd_status check_raw_size(cvd_infer_reader *reader, uint64_t bytes, cvd_error *err)
{
    const cvd_input_descriptor *input = next_raw_input(reader);
    if (!input)
        return cvd_fail(err, CVD_EINVAL,
                        "`raw_input_contents` has more entries than there are inputs outside "
                        "shared memory");
    if (bytes != (uint64_t)input->raw_bytes)
        return cvd_fail(err, CVD_EINVAL,
                        "input \"%s\": its `raw_input_contents` have %" PRIu64
                        " bytes, expected %" PRId64 " for %s %s",
                        input->name, bytes, input->raw_bytes, input->datatype,
                        cvd_shape_format(&input->shape).text);
    return CVD_OK;
}

static cvd_status start_raw_input(cvd_infer_reader *reader, cvd_error *err)
{
    if (!reader->streams && !reader->keeps_raw && !reader->has_files && reader->model &&
        reader->input_count >= reader->model->graph->input_count)
        CVD_TRY(start_streaming(reader, err));
    reader->keeps_raw = !reader->streams;
    return reader->streams ? check_raw_size(reader, reader->field.value, err) : CVD_OK;
}

static bool is_passed_on(const cvd_infer_reader *reader)
{
    return reader->streams && reader->field.key == CVD_KEY_RAW_INPUT;
}

/* The model is opened after the id has been read, so that a refusal on a stream can carry that. */
static cvd_status start_field(cvd_infer_reader *reader, cvd_error *err)
{
    const uint32_t key = reader->field.key;
    const size_t head_bytes = reader->head_bytes;
    reader->head_bytes = 0;
    reader->missing_bytes = cvd_proto_has_bytes(&reader->field) ? reader->field.value : 0;
    if (reader->missing_bytes > CVD_MAX_MESSAGE_BYTES ||
        (reader->size > 0 &&
         (int64_t)reader->missing_bytes > reader->size - reader->received_bytes))
        return cvd_fail(err, CVD_EINVAL, CVD_NOT_PROTOBUF);
    const bool has_elements = key == CVD_KEY_INPUT || key == CVD_KEY_RAW_INPUT;
    CVD_TRY(charge_envelope(reader, head_bytes + (has_elements ? 0 : reader->missing_bytes), err));
    if (has_elements && reader->unopened && reader->name[0])
        CVD_TRY(open_model(reader, err));
    if (key == CVD_KEY_RAW_INPUT)
        CVD_TRY(start_raw_input(reader, err));
    if (is_passed_on(reader))
        return CVD_OK;
    reader->needs_amending = reader->streams;
    return keep(reader, reader->head, head_bytes, err);
}

/* Stops at the envelope's limit, which bounds the time that any one input takes here. */
static cvd_status survey_input(cvd_infer_reader *reader, cvd_proto_span input, cvd_error *err)
{
    if (reader->streams)
        return cvd_fail(err, CVD_EINVAL, "the request has more than the model's %d inputs",
                        reader->input_count);
    reader->input_count++;
    size_t before = input.size;
    for (cvd_proto_field field; cvd_proto_next(&input, &field, &(bool){false});
         before = input.size) {
        const size_t elements = field.key == CVD_KEY_CONTENTS ? field.bytes.size : 0;
        CVD_TRY(charge_envelope(reader, before - input.size - elements, err));
        reader->has_files |=
            field.key == CVD_KEY_DATATYPE && cvd_proto_equals(field.bytes, "BYTES");
    }
    return CVD_OK;
}

static cvd_status end_field(cvd_infer_reader *reader, cvd_error *err)
{
    const uint32_t key = reader->field.key;
    if (key != CVD_KEY_MODEL_NAME && key != CVD_KEY_MODEL_VERSION && key != CVD_KEY_INPUT)
        return CVD_OK;
    const cvd_proto_span bytes = {reader->kept.data + reader->kept.length - reader->field.value,
                                  reader->field.value};
    if (key == CVD_KEY_INPUT)
        return survey_input(reader, bytes, err);
    reader->unopened = true;
    if (key == CVD_KEY_MODEL_NAME)
        return cvd_proto_copy_string(reader->name, sizeof reader->name, bytes, "`model_name`", err);
    return cvd_proto_copy_string(reader->version, sizeof reader->version, bytes, "`model_version`",
                                 err);
}

/* A head is a few bytes, which may come one at a time. */
static cvd_status take_head_byte(cvd_infer_reader *reader, char byte, bool *whole, cvd_error *err)
{
    bool malformed = false;
    reader->head[reader->head_bytes++] = byte;
    *whole = cvd_proto_take_head(&(cvd_proto_span){reader->head, reader->head_bytes},
                                 &reader->field, &malformed);
    if (malformed)
        return cvd_fail(err, CVD_EINVAL, CVD_NOT_PROTOBUF);
    return *whole ? start_field(reader, err) : CVD_OK;
}

cvd_status cvd_infer_reader_feed(cvd_infer_reader *reader, const char *bytes, size_t count,
                                 cvd_error *err)
{
    while (count > 0) {
        const size_t taken =
            (size_t)cvd_max(cvd_min((int64_t)count, (int64_t)reader->missing_bytes), 1);
        bool past_head = true;
        reader->received_bytes += (int64_t)taken;
        if (reader->missing_bytes == 0) {
            CVD_TRY(take_head_byte(reader, *bytes, &past_head, err));
        } else {
            reader->missing_bytes -= taken;
            if (is_passed_on(reader))
                reader->sink->write(reader->context, bytes, taken);
            else
                CVD_TRY(keep(reader, bytes, taken, err));
        }
        if (past_head && reader->missing_bytes == 0)
            CVD_TRY(end_field(reader, err));
        bytes += taken;
        count -= taken;
    }
    return CVD_OK;
}

cvd_status cvd_infer_reader_end(cvd_infer_reader *reader, cvd_error *err)
{
    if (reader->head_bytes > 0 || reader->missing_bytes > 0)
        return cvd_fail(err, CVD_EINVAL, CVD_NOT_PROTOBUF);
    return reader->unopened || !reader->model ? open_model(reader, err) : CVD_OK;
}

static cvd_status write_kept_inputs(cvd_infer_reader *reader, cvd_error *err)
{
    cvd_proto_span rest = kept_fields(reader);
    for (cvd_proto_field field; cvd_proto_next(&rest, &field, &(bool){false});) {
        if (field.key != CVD_KEY_RAW_INPUT)
            continue;
        CVD_TRY(check_raw_size(reader, field.value, err));
        reader->sink->write(reader->context, field.bytes.data, field.bytes.size);
    }
    return CVD_OK;
}

cvd_status cvd_infer_reader_finish(cvd_infer_reader *reader, cvd_error *err)
{
    if (!reader->streams || reader->needs_amending) {
        CVD_TRY(parse(reader, err));
        CVD_TRY(reader->sink->begin(reader->context, &reader->message.call, reader->streams, err));
    }
    CVD_TRY(write_kept_inputs(reader, err));
    const cvd_input_descriptor *missing = next_raw_input(reader);
    if (missing)
        return cvd_fail(err, CVD_EINVAL, "input \"%s\" has no entry in `raw_input_contents`",
                        missing->name);
    cvd_infer_reader_free(reader);
    return CVD_OK;
}

void cvd_infer_reader_free(cvd_infer_reader *reader)
{
    cvd_text_free(&reader->kept);
    cvd_infer_message_free(&reader->message);
}
