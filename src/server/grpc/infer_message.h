/* infer_message.h: a ModelInferRequest's fields as a call's descriptors, and a ModelInferResponse
 * from its outputs. proto/inference.proto has the messages. */
#pragma once

#include "server/core/call_header.h"
#include "server/core/options.h"
#include "server/grpc/protobuf.h"

enum {
    CVD_KEY_MODEL_NAME = CVD_BYTES_KEY(1),
    CVD_KEY_MODEL_VERSION = CVD_BYTES_KEY(2),
    CVD_KEY_ID = CVD_BYTES_KEY(3),
    CVD_KEY_PARAMETER = CVD_BYTES_KEY(4),
    CVD_KEY_INPUT = CVD_BYTES_KEY(5),
    CVD_KEY_OUTPUT = CVD_BYTES_KEY(6),
    CVD_KEY_RAW_INPUT = CVD_BYTES_KEY(7),
    /* These two are an input's. */
    CVD_KEY_DATATYPE = CVD_BYTES_KEY(2),
    CVD_KEY_CONTENTS = CVD_BYTES_KEY(5),
};

/* It owns all that its descriptor points to. */
typedef struct {
    cvd_call_descriptor call;
    cvd_input_descriptor *inputs;
    cvd_output_descriptor *outputs;
    cvd_text *elements; /* by input, for typed contents */
    char *strings;
} cvd_infer_message;

/* Fills a zeroed message, which the caller frees whether this succeeds or not. With raw_elsewhere,
 * the raw contents are not among the fields. Either way a raw tensor's size is the one that its
 * shape asks for, unless it has files. Typed contents are kept up to most_elements. */
cvd_status cvd_infer_message_parse(cvd_infer_message *out, cvd_proto_span fields,
                                   bool raw_elsewhere, int64_t most_elements, cvd_error *err);
void cvd_infer_message_free(cvd_infer_message *message); /* may be repeated */
/* 0 if the fields have none that is sound. */
uint64_t cvd_infer_message_timeout_us(cvd_proto_span fields);

/* Appends a ModelInferResponse. */
void cvd_infer_reply_write(cvd_text *out, const cvd_served_model *served, const cvd_model *model,
                           const cvd_call_header *header, const cvd_output *outputs);
