#include "server/kserve/request_parser.h"

#include "base/arith.h"
#include "base/half.h"
#include "server/core/limits.h"
#include "server/kserve/number.h"

#include <inttypes.h>
#include <stdlib.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "binary tensors are little-endian");

enum { WHOLE_BODY = -1 };

struct cvd_request_parser {
    cvd_request_parser_options options;
    int64_t json_bytes; /* or WHOLE_BODY */
    int64_t received_bytes, written_bytes;
    cvd_json_stream *scanner; /* only until the JSON has ended */
    cvd_request_header envelope;
    int64_t binary_bytes;       /* of all binary inputs together */
    int input;                  /* the first that is not yet whole, in the order sent */
    int64_t input_offset_bytes; /* how much of it has come */
};

static int64_t max_elements(const cvd_model *model, int max_batch)
{
    int64_t most = 0;
    for (; model; model = model->next_shape) {
        int64_t elements = 0;
        for (int i = 0; i < model->graph->input_count; i++)
            elements += cvd_shape_elements(&model->graph->inputs[i].shape);
        most = cvd_max(most, elements);
    }
    return most * max_batch;
}

int64_t cvd_body_limit_bytes(const cvd_model *model, int max_batch)
{
    return CVD_MAX_ENVELOPE_BYTES + max_elements(model, max_batch) * CVD_BODY_BYTES_PER_ELEMENT;
}

static void write_numbers(cvd_request_parser *decoder, const cvd_sent_input *input)
{
    const cvd_request_parser_options *sink = &decoder->options;
    const size_t total = (size_t)input->elements, width = cvd_dtype_bytes(input->type);
    decoder->written_bytes += cvd_sent_input_bytes(input);
    if (input->type == CVD_F32) {
        sink->write(sink->context, input->port, 0, input->numbers, total * width);
        return;
    }
    enum { BLOCK = 2048 };
    union {
        cvd_half halves[BLOCK];
        uint8_t pixels[BLOCK];
    } block;
    for (size_t first = 0; first < total; first += BLOCK) {
        const size_t count = total - first < BLOCK ? total - first : BLOCK;
        for (size_t i = 0; i < count; i++) {
            if (input->type == CVD_F16)
                block.halves[i] = cvd_half_from_float(input->numbers[first + i]);
            else
                block.pixels[i] = (uint8_t)input->numbers[first + i];
        }
        sink->write(sink->context, input->port, first * width, &block, count * width);
    }
}

/* An input that came as JSON is written here. It is left with no elements to wait for, and so is
 * one in shared memory. */
static cvd_status begin_tensors(cvd_request_parser *decoder, cvd_error *err)
{
    cvd_request_header *envelope = &decoder->envelope;
    CVD_TRY(decoder->options.begin(decoder->options.context, envelope, err));
    for (int i = 0; i < envelope->input_count; i++) {
        cvd_sent_input *input = &envelope->inputs[i];
        if (input->numbers)
            write_numbers(decoder, input);
        if (input->numbers || input->place.region)
            input->elements = 0;
        input->numbers = NULL;
        decoder->written_bytes += (int64_t)input->files.length;
        decoder->binary_bytes += cvd_sent_input_bytes(input);
    }
    return CVD_OK;
}

static cvd_status end_json(cvd_request_parser *decoder, cvd_error *err)
{
    CVD_TRY(cvd_json_stream_finish(decoder->scanner, err));
    CVD_TRY(cvd_request_header_parse(&decoder->envelope, decoder->scanner, decoder->options.model,
                                     decoder->options.max_batch, err));
    CVD_TRY(begin_tensors(decoder, err));
    cvd_json_stream_destroy(decoder->scanner);
    decoder->scanner = NULL;
    return CVD_OK;
}

static cvd_status start(cvd_request_parser *decoder, cvd_error *err)
{
    const cvd_request_parser_options *options = &decoder->options;
    decoder->json_bytes = WHOLE_BODY;
    if (options->json_length && !cvd_count_parse(options->json_length, &decoder->json_bytes))
        return cvd_fail(err, CVD_EINVAL,
                        CVD_JSON_LENGTH_HEADER " is \"%.40s\", expected a byte count",
                        options->json_length);
    if (decoder->json_bytes != 0)
        return cvd_json_stream_create(&decoder->scanner,
                                      max_elements(options->model, options->max_batch), err);
    CVD_TRY(cvd_request_header_assume(&decoder->envelope, options->model, err));
    return begin_tensors(decoder, err);
}

cvd_status cvd_request_parser_create(cvd_request_parser **out,
                                     const cvd_request_parser_options *options, cvd_error *err)
{
    cvd_request_parser *decoder = calloc(1, sizeof *decoder);
    if (!decoder)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    decoder->options = *options;
    decoder->envelope.checkpoint = options->checkpoint;
    const cvd_status status = start(decoder, err);
    if (status)
        cvd_request_parser_destroy(decoder);
    else
        *out = decoder;
    return status;
}

void cvd_request_parser_destroy(cvd_request_parser *decoder)
{
    if (!decoder)
        return;
    cvd_json_stream_destroy(decoder->scanner);
    cvd_request_header_free(&decoder->envelope);
    free(decoder);
}

/* Bytes past the last tensor are dropped; the error waits until it can say how many there were. */
static void write_binary(cvd_request_parser *decoder, const char *bytes, int64_t count)
{
    while (count > 0 && decoder->input < decoder->envelope.input_count) {
        cvd_sent_input *input = &decoder->envelope.inputs[decoder->input];
        const int64_t missing = cvd_sent_input_bytes(input) - decoder->input_offset_bytes;
        const int64_t taken = cvd_min(count, missing);
        if (input->file_count > 0)
            cvd_text_append(&input->files, bytes, (size_t)taken);
        else if (taken > 0)
            decoder->options.write(decoder->options.context, input->port,
                                   (size_t)decoder->input_offset_bytes, bytes, (size_t)taken);
        bytes += taken;
        count -= taken;
        decoder->written_bytes += taken;
        decoder->input_offset_bytes += taken;
        if (taken == missing) {
            decoder->input++;
            decoder->input_offset_bytes = 0;
        }
    }
}

cvd_status cvd_request_parser_feed(cvd_request_parser *decoder, const char *bytes, size_t count,
                                   cvd_error *err)
{
    int64_t json_count = 0;
    if (decoder->scanner) {
        const int64_t missing = decoder->json_bytes == WHOLE_BODY
                                    ? INT64_MAX
                                    : decoder->json_bytes - decoder->received_bytes;
        json_count = cvd_min((int64_t)count, missing);
        CVD_TRY(cvd_json_stream_feed(decoder->scanner, bytes, (size_t)json_count, err));
        if (json_count < (int64_t)count) /* or else it is left to finish, which may take longer */
            CVD_TRY(end_json(decoder, err));
    }
    write_binary(decoder, bytes + json_count, (int64_t)count - json_count);
    decoder->received_bytes += (int64_t)count;
    return CVD_OK;
}

cvd_status cvd_request_parser_finish(cvd_request_parser *decoder, cvd_error *err)
{
    if (decoder->json_bytes == WHOLE_BODY) {
        CVD_TRY(end_json(decoder, err));
        if (decoder->binary_bytes > 0)
            return cvd_fail(err, CVD_EINVAL,
                            "an input has `binary_data_size`, but " CVD_JSON_LENGTH_HEADER
                            " is missing");
        return CVD_OK;
    }
    const int64_t after_json = decoder->received_bytes - decoder->json_bytes;
    if (after_json == 0 && decoder->scanner)
        CVD_TRY(end_json(decoder, err));
    if (after_json < 0)
        return cvd_fail(err, CVD_EINVAL,
                        CVD_JSON_LENGTH_HEADER " is %" PRId64 ", but the body has only %" PRId64
                                               " bytes",
                        decoder->json_bytes, decoder->received_bytes);
    if (after_json == decoder->binary_bytes)
        return CVD_OK;
    const bool raw = decoder->json_bytes == 0;
    return cvd_fail(err, CVD_EINVAL,
                    "the body has %" PRId64 " bytes of binary tensors, expected %" PRId64 "%s%s",
                    after_json, decoder->binary_bytes, raw ? " for one row of " : "",
                    raw ? cvd_datatype_name(decoder->envelope.inputs[0].type) : "");
}

const cvd_request_header *cvd_request_parser_envelope(const cvd_request_parser *decoder)
{
    return &decoder->envelope;
}

bool cvd_request_parser_has_files(const cvd_request_parser *decoder)
{
    for (int i = 0; i < decoder->envelope.input_count; i++)
        if (decoder->envelope.inputs[i].file_count > 0)
            return true;
    return decoder->scanner && cvd_json_stream_has_strings(decoder->scanner);
}

void cvd_request_parser_drop_files(cvd_request_parser *decoder)
{
    for (int i = 0; i < decoder->envelope.input_count; i++)
        cvd_text_free(&decoder->envelope.inputs[i].files);
}

int64_t cvd_request_parser_held_bytes(const cvd_request_parser *decoder)
{
    return decoder->written_bytes +
           (decoder->scanner ? (int64_t)cvd_json_stream_held_bytes(decoder->scanner) : 0);
}

int64_t cvd_request_parser_pending_bytes(const cvd_request_parser *decoder)
{
    return decoder->scanner ? decoder->received_bytes : 0;
}
