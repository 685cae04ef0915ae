/* response_writer.h: the bodies of replies. Each function appends to out, whose `failed` tells of
 * trouble.
 */
#pragma once

#include "server/kserve/request_header.h"
#include "server/server.h"

void cvd_encode_error(cvd_text *out, const char *message);
void cvd_encode_server_metadata(cvd_text *out, const cvd_server_options *options);
void cvd_encode_model_readiness(cvd_text *out, const char *name);
void cvd_encode_model_metadata(cvd_text *out, const cvd_served_model *served,
                               const cvd_instance_info *info);
void cvd_encode_model_config(cvd_text *out, const cvd_served_model *served,
                             const cvd_instance_info *info);

/* One output's bytes, in its declared type. */
void cvd_encode_binary_tensor(cvd_text *out, const cvd_port *port, const float *values, int rows);

/* outputs holds each of the graph's, for the envelope's rows. Gives the length of the JSON; any
 * bytes after it are binary tensors. out must be empty. */
size_t cvd_encode_inference(cvd_text *out, const cvd_served_model *served, const cvd_model *model,
                            const cvd_request_header *envelope, const float *const *outputs);

/* Two parts of that: the opening of its object, and its "outputs" member with a comma before it. */
void cvd_encode_reply_start(cvd_text *out, const cvd_served_model *served);
void cvd_encode_outputs(cvd_text *out, cvd_text *binary, const cvd_model *model,
                        const cvd_request_header *envelope, const float *const *outputs);

/* Of an output over all rows. Several runs of a model of fixed shapes are joined along the first
 * axis if that is the inputs' own, and otherwise along a new one. */
cvd_shape cvd_output_shape(const cvd_graph *graph, const cvd_port *port, int64_t rows);
