/* response_writer.h: the reply to an inference. It is streamed, since it is mostly tensor data and
 * a tree would cost allocations on every request. Each function appends to out, and sets its
 * `failed` if memory runs out or the header's checkpoint fails. */
#pragma once

#include "server/core/call_header.h"
#include "server/core/options.h"

static inline const char *cvd_output_datatype(const cvd_port *port)
{
    return port->integer ? "INT64" : port->declared.half ? "FP16" : "FP32";
}

/* outputs holds each of the graph's, for the header's rows. Gives the length of the JSON; any
 * bytes after it are binary tensors. out must be empty. */
size_t cvd_encode_inference(cvd_text *out, const cvd_served_model *served, const cvd_model *model,
                            const cvd_call_header *header, const float *const *outputs);

/* Two parts of that: the opening of its object, and its "outputs" member with a comma before it. */
void cvd_encode_reply_start(cvd_text *out, const cvd_served_model *served);
void cvd_encode_outputs(cvd_text *out, cvd_text *binary, const cvd_model *model,
                        const cvd_call_header *header, const float *const *outputs);

/* Of an output over all rows. Several runs of a model of fixed shapes are joined along the first
 * axis if that is the inputs' own, and otherwise along a new one. */
cvd_shape cvd_output_shape(const cvd_graph *graph, const cvd_port *port, int64_t rows);
