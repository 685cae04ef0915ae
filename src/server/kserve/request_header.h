/* request_header.h: what an infer request says about its tensors, checked against a model's graph.
 */
#pragma once

#include "graph/model.h"
#include "server/core/checkpoint.h"
#include "server/kserve/tensor_spec.h"

typedef struct {
    const cvd_model *model; /* the one of its shapes that the tensors have */
    char *id;               /* NULL if none was sent */
    int rows;
    int64_t timeout_us, priority; /* 0 if not sent */
    cvd_sent_input *inputs;       /* each of the graph's once, in the order sent */
    cvd_wanted_output *outputs;
    int input_count, output_count;
    cvd_checkpoint checkpoint; /* consulted while a long reply is written */
} cvd_request_header;

/* Both fill a zeroed envelope, which the caller frees whether they succeed or not. */
cvd_status cvd_request_header_parse(cvd_request_header *out, const cvd_json_stream *scanner,
                                    const cvd_model *model, int max_batch, cvd_error *err);
/* For a body without JSON: one row of the only input in its declared type and first shape, and all
 * outputs as binary. */
cvd_status cvd_request_header_assume(cvd_request_header *out, const cvd_model *model,
                                     cvd_error *err);

void cvd_request_header_free(cvd_request_header *envelope);
