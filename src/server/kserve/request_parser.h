/* request_parser.h: splits the body of an infer request, in chunks of any size, into descriptors
 * and raw bytes. It knows neither HTTP nor the engine. One thread at a time uses a parser. */
#pragma once

#include "server/kserve/request_header.h"

#define CVD_JSON_LENGTH_HEADER "Inference-Header-Content-Length"

/* Its owner sets the first group of fields, and leaves the rest zeroed. */
typedef struct {
    const cvd_model *model;
    cvd_descriptor_reader *begin; /* called once, when the JSON has been read */
    void (*write)(void *context, const char *bytes, size_t count); /* with all that follows it */
    void *context;

    cvd_json_stream *stream; /* only until the JSON has ended */
    int64_t json_bytes;      /* -1 if it is the whole body */
    int64_t received_bytes;
    int64_t raw_bytes; /* that the inputs' descriptors announce */
} cvd_request_parser;

/* json_length is the value of CVD_JSON_LENGTH_HEADER, or NULL. CVD_EINVAL is the sender's fault.
 * After any failure the parser can only be freed. */
cvd_status cvd_request_parser_start(cvd_request_parser *parser, int max_batch,
                                    const char *json_length, cvd_error *err);
cvd_status cvd_request_parser_feed(cvd_request_parser *parser, const char *bytes, size_t count,
                                   cvd_error *err);
/* On success the body had exactly the raw bytes that its JSON announced. */
cvd_status cvd_request_parser_finish(cvd_request_parser *parser, cvd_error *err);
void cvd_request_parser_free(cvd_request_parser *parser); /* may be repeated */
