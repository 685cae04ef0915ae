/* request_header.h: reads the JSON of an infer request into a call's descriptors. */
#pragma once

#include "server/kserve/json_stream.h"

/* The descriptor and all that it points to last only until this returns. */
typedef cvd_status cvd_descriptor_reader(void *context, const cvd_call_descriptor *descriptor,
                                         cvd_error *err);

/* Checks only the JSON's own types and the tensors' names, and leaves the rest to `take`. */
cvd_status cvd_request_header_parse(const cvd_json_stream *stream, const cvd_graph *graph,
                                    cvd_descriptor_reader *take, void *context, cvd_error *err);
