/* json_stream.h: splits an infer request's JSON, as it arrives, into its tensors' numbers and the
 * rest. The rest, the envelope, is small, strictly valid JSON that is safe to give to cJSON. In it,
 * the n-th inputs[].data array of the text has become [n]. One thread at a time uses a stream. */
#pragma once

#include "server/core/call_header.h"

typedef struct cvd_json_stream cvd_json_stream;

/* Numbers past max_numbers are counted but not kept, so that the error can wait for the shapes. An
 * array may come before its datatype, so all are kept as floats, and as integers too if asked. */
cvd_status cvd_json_stream_create(cvd_json_stream **out, int64_t max_numbers, bool keeps_integers,
                                  cvd_error *err);
void cvd_json_stream_destroy(cvd_json_stream *stream); /* accepts NULL */

/* After a failure of either, the stream can only be destroyed. */
cvd_status cvd_json_stream_feed(cvd_json_stream *stream, const char *bytes, size_t count,
                                cvd_error *err);
cvd_status cvd_json_stream_finish(cvd_json_stream *stream, cvd_error *err);

size_t cvd_json_stream_held_bytes(const cvd_json_stream *stream);
bool cvd_json_stream_has_strings(const cvd_json_stream *stream); /* in `data` */

/* These two are for a finished stream, which owns what they point to. */
const cvd_text *cvd_json_stream_envelope(const cvd_json_stream *stream);
cvd_tensor_contents cvd_json_stream_array(const cvd_json_stream *stream, int index);
