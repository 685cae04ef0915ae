/* json_stream.h: splits an infer request's JSON, as it arrives, into its tensors' numbers and the
 * rest. The rest, the envelope, is small, strictly valid JSON that is safe to give to cJSON. In it,
 * the n-th inputs[].data array of the text has become [n]. One thread at a time uses a scanner. */
#pragma once

#include "base/text.h"
#include "graph/shape.h"

typedef struct cvd_json_stream cvd_json_stream;

/* Numbers past max_numbers are counted but not kept, so that the error can wait for the shapes. */
cvd_status cvd_json_stream_create(cvd_json_stream **out, int64_t max_numbers, cvd_error *err);
void cvd_json_stream_destroy(cvd_json_stream *scanner); /* accepts NULL */

/* After a failure of either, the scanner can only be destroyed. */
cvd_status cvd_json_stream_feed(cvd_json_stream *scanner, const char *bytes, size_t count,
                                cvd_error *err);
cvd_status cvd_json_stream_finish(cvd_json_stream *scanner, cvd_error *err);

size_t cvd_json_stream_held_bytes(const cvd_json_stream *scanner);
bool cvd_json_stream_has_strings(const cvd_json_stream *scanner); /* in `data` */

typedef struct {
    cvd_shape nesting; /* the arrays' lengths, outermost first */
    int64_t count;
    const float *numbers; /* the scanner's; NULL if not all were kept */
    /* How many of the count are strings, and those decoded from base64, as in a binary tensor. */
    int64_t string_count;
    const char *strings;
    size_t string_bytes;
} cvd_data_array;

/* These two are for a finished scanner. */
const cvd_text *cvd_json_stream_envelope(const cvd_json_stream *scanner);
cvd_data_array cvd_json_stream_array(const cvd_json_stream *scanner, int index);
