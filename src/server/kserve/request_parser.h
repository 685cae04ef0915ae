/* request_parser.h: turns the body of an infer request, in chunks of any size, into writes of its
 * tensors. It knows neither HTTP nor the engine. One thread at a time uses a decoder. */
#pragma once

#include "server/kserve/request_header.h"

typedef struct cvd_request_parser cvd_request_parser;

#define CVD_JSON_LENGTH_HEADER "Inference-Header-Content-Length"

typedef struct {
    const cvd_model *model;
    int max_batch;
    const char *json_length; /* the value of CVD_JSON_LENGTH_HEADER; NULL if there is none */

    /* Called once, when the JSON has been read and found to fit one of the shapes. */
    cvd_status (*begin)(void *context, const cvd_request_header *envelope, cvd_error *err);
    /* Then called with each input's bytes, in order. Those of a binary tensor are the chunk's own,
     * and may stop inside an element. */
    void (*write)(void *context, int port, size_t offset_bytes, const void *bytes, size_t count);
    void *context;
    cvd_checkpoint checkpoint; /* for the envelope */
} cvd_request_parser_options;

/* The model must outlive the decoder. */
cvd_status cvd_request_parser_create(cvd_request_parser **out,
                                     const cvd_request_parser_options *options, cvd_error *err);
void cvd_request_parser_destroy(cvd_request_parser *decoder); /* accepts NULL */

/* CVD_EINVAL is the sender's fault. After any failure the decoder can only be destroyed. */
cvd_status cvd_request_parser_feed(cvd_request_parser *decoder, const char *bytes, size_t count,
                                   cvd_error *err);
/* On success every byte of every input in the body has been written, except that the envelope
 * holds the files of BYTES tensors, until they are dropped. */
cvd_status cvd_request_parser_finish(cvd_request_parser *decoder, cvd_error *err);

/* For a finished decoder. The inputs' numbers are gone by then. */
const cvd_request_header *cvd_request_parser_envelope(const cvd_request_parser *decoder);

bool cvd_request_parser_has_files(const cvd_request_parser *decoder); /* so far */
void cvd_request_parser_drop_files(cvd_request_parser *decoder);

/* The memory that the body has filled so far, here and behind write. */
int64_t cvd_request_parser_held_bytes(const cvd_request_parser *decoder);

/* The bytes of JSON whose tensors cvd_request_parser_finish has yet to check and write. */
int64_t cvd_request_parser_pending_bytes(const cvd_request_parser *decoder);

/* No sound request for this model has a longer body. */
int64_t cvd_body_limit_bytes(const cvd_model *model, int max_batch);
