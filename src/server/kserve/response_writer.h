/* response_writer.h: the reply to an inference. It is streamed, since it is mostly tensor data and
 * a tree would cost allocations on every request. Each function appends to out, and sets its
 * `failed` if memory runs out or the header's checkpoint fails. */
#pragma once

#include "server/core/call_header.h"
#include "server/core/options.h"

/* outputs holds each of the graph's, for the header's rows. Gives the length of the JSON; any
 * bytes after it are binary tensors. out must be empty. */
size_t cvd_encode_inference(cvd_text *out, const cvd_served_model *served, const cvd_model *model,
                            const cvd_call_header *header, const cvd_output *outputs);

/* Two parts of that: the opening of its object, and its "outputs" member with a comma before it. */
void cvd_encode_reply_start(cvd_text *out, const cvd_served_model *served);
void cvd_encode_outputs(cvd_text *out, cvd_text *binary, const cvd_model *model,
                        const cvd_call_header *header, const cvd_output *outputs);

/* The elements of a binary output with `classification`, whose shape it gives. */
cvd_shape cvd_encode_classes(cvd_text *out, const cvd_model *model, const cvd_call_header *header,
                             const cvd_wanted_output *wanted, const cvd_output *output);
