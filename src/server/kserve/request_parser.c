#include "server/kserve/request_parser.h"

#include "base/arith.h"
#include "server/kserve/number.h"

#include <inttypes.h>

enum { WHOLE_BODY = -1 };

static cvd_status begin(void *context, const cvd_call_descriptor *descriptor, cvd_error *err)
{
    cvd_request_parser *parser = context;
    CVD_TRY(parser->begin(parser->context, descriptor, err));
    for (int i = 0; i < descriptor->input_count; i++)
        parser->raw_bytes += descriptor->inputs[i].raw_bytes;
    return CVD_OK;
}

static cvd_status end_json(cvd_request_parser *parser, cvd_error *err)
{
    CVD_TRY(cvd_json_stream_finish(parser->stream, err));
    CVD_TRY(cvd_request_header_parse(parser->stream, parser->model->graph, begin, parser, err));
    cvd_request_parser_free(parser);
    return CVD_OK;
}

/* A body without JSON is one row of the only input, in its declared type and first shape. */
static cvd_status begin_bare_tensor(cvd_request_parser *parser, cvd_error *err)
{
    const cvd_graph *graph = parser->model->graph;
    if (graph->input_count != 1)
        return cvd_fail(err, CVD_EINVAL,
                        CVD_JSON_LENGTH_HEADER " is 0, which suits a model with one input; "
                                               "this one has %d",
                        graph->input_count);
    const cvd_port *port = &graph->inputs[0];
    cvd_input_descriptor input = {.name = port->name,
                                  .datatype = cvd_type_of(port->type)->name,
                                  .shape = *cvd_port_shape(port),
                                  .is_raw = true,
                                  .raw_bytes = cvd_shape_elements(&port->shape) *
                                               (int64_t)cvd_type_bytes(port->type)};
    for (int axis = 0; axis < input.shape.rank; axis++)
        if (input.shape.dims[axis] == CVD_BATCH)
            input.shape.dims[axis] = 1;
    const cvd_call_descriptor call = {.inputs = &input, .input_count = 1, .binary_outputs = true};
    return begin(parser, &call, err);
}

static bool has_wide_integers(const cvd_graph *graph)
{
    for (int i = 0; i < graph->input_count; i++)
        if (cvd_type_storage(graph->inputs[i].type) == CVD_STORED_INT64)
            return true;
    return false;
}

cvd_status cvd_request_parser_start(cvd_request_parser *parser, int max_batch,
                                    const char *json_length, cvd_error *err)
{
    parser->json_bytes = WHOLE_BODY;
    if (json_length && !cvd_count_parse(json_length, &parser->json_bytes))
        return cvd_fail(err, CVD_EINVAL,
                        CVD_JSON_LENGTH_HEADER " is \"%.40s\", expected a byte count", json_length);
    if (parser->json_bytes == 0)
        return begin_bare_tensor(parser, err);
    return cvd_json_stream_create(&parser->stream, cvd_max_input_elements(parser->model, max_batch),
                                  has_wide_integers(parser->model->graph), err);
}

void cvd_request_parser_free(cvd_request_parser *parser)
{
    cvd_json_stream_destroy(parser->stream);
    parser->stream = NULL;
}

cvd_status cvd_request_parser_feed(cvd_request_parser *parser, const char *bytes, size_t count,
                                   cvd_error *err)
{
    int64_t json_count = 0;
    if (parser->stream) {
        const int64_t missing = parser->json_bytes == WHOLE_BODY
                                    ? INT64_MAX
                                    : parser->json_bytes - parser->received_bytes;
        json_count = cvd_min((int64_t)count, missing);
        CVD_TRY(cvd_json_stream_feed(parser->stream, bytes, (size_t)json_count, err));
        if (json_count < (int64_t)count) /* or else it is left to finish, which may take longer */
            CVD_TRY(end_json(parser, err));
    }
    if (!parser->stream)
        parser->write(parser->context, bytes + json_count, count - (size_t)json_count);
    parser->received_bytes += (int64_t)count;
    return CVD_OK;
}

cvd_status cvd_request_parser_finish(cvd_request_parser *parser, cvd_error *err)
{
    if (parser->json_bytes == WHOLE_BODY) {
        CVD_TRY(end_json(parser, err));
        if (parser->raw_bytes > 0)
            return cvd_fail(err, CVD_EINVAL,
                            "an input has `binary_data_size`, but " CVD_JSON_LENGTH_HEADER
                            " is missing");
        return CVD_OK;
    }
    const int64_t after_json = parser->received_bytes - parser->json_bytes;
    if (after_json == 0 && parser->stream)
        CVD_TRY(end_json(parser, err));
    if (after_json < 0)
        return cvd_fail(err, CVD_EINVAL,
                        CVD_JSON_LENGTH_HEADER " is %" PRId64 ", but the body has only %" PRId64
                                               " bytes",
                        parser->json_bytes, parser->received_bytes);
    if (after_json == parser->raw_bytes)
        return CVD_OK;
    const bool raw = parser->json_bytes == 0;
    return cvd_fail(err, CVD_EINVAL,
                    "the body has %" PRId64 " bytes of binary tensors, expected %" PRId64 "%s%s",
                    after_json, parser->raw_bytes, raw ? " for one row of " : "",
                    raw ? cvd_type_of(parser->model->graph->inputs[0].type)->name : "");
}
