/* infer_reader.h: reads a ModelInferRequest in pieces of any size. It knows neither HTTP/2 nor the
 * engine. One thread at a time uses a reader.
 *
 * Raw tensors are passed on as they arrive, without a copy, if the model's name and all its inputs
 * came before them. Other fields may follow. Only files, and raw tensors that come earlier than
 * that, are kept until the message ends. */
#pragma once

#include "server/core/limits.h"
#include "server/grpc/infer_message.h"

typedef struct cvd_infer_reader cvd_infer_reader;

typedef struct {
    /* Sets the reader's model and most_elements from its name and version. It is called again if a
     * later field changes those. */
    cvd_status (*open)(void *context, cvd_infer_reader *reader, cvd_error *err);
    /* Called once, and a second time with `again` if more fields follow the raw tensors. */
    cvd_status (*begin)(void *context, const cvd_call_descriptor *descriptor, bool again,
                        cvd_error *err);
    void (*write)(void *context, const char *bytes, size_t count);
} cvd_infer_sink;

/* Its owner sets the first group of fields, and leaves the rest zeroed. */
struct cvd_infer_reader {
    const cvd_infer_sink *sink;
    void *context;
    int64_t size; /* of the message; 0 if it is not known */

    char name[CVD_MAX_MODEL_NAME_BYTES + 1], version[24];
    const cvd_model *model;
    int64_t most_elements;
    cvd_text kept; /* the fields so far, but for the raw tensors that were passed on */
    int64_t received_bytes;
    bool has_files, streams;

    char head[CVD_MAX_FIELD_HEAD_BYTES];
    size_t head_bytes;
    cvd_proto_field field; /* the one that is arriving */
    uint64_t missing_bytes;
    int64_t envelope_bytes; /* of all but the tensors' elements */
    int input_count, next_input;
    bool unopened, keeps_raw, needs_amending;
    cvd_infer_message message;
};

/* CVD_EINVAL is the sender's fault. After any failure the reader can only be freed, and the sink
 * may do that before it returns its own. */
cvd_status cvd_infer_reader_feed(cvd_infer_reader *reader, const char *bytes, size_t count,
                                 cvd_error *err);
/* For after the last piece. The first is quick, and leaves the model open. The second takes time
 * for what was kept. */
cvd_status cvd_infer_reader_end(cvd_infer_reader *reader, cvd_error *err);
cvd_status cvd_infer_reader_finish(cvd_infer_reader *reader, cvd_error *err);
void cvd_infer_reader_free(cvd_infer_reader *reader); /* may be repeated */
