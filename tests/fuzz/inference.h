/* inference.h: a model and a stand-in for the call, for the fuzzers of both transports' requests.
 */
#pragma once

#include "server/core/call_header.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { MAX_BATCH = 2, PORTS = 2, MOST_ELEMENTS = MAX_BATCH * 6 };

typedef struct {
    cvd_status status;
    cvd_call_header header;
    size_t expected_bytes[PORTS], written_bytes[PORTS];
    char tensors[PORTS][MOST_ELEMENTS * sizeof(float)];
} reading;

/* It takes "a" [N, 1, 2, 3] and "b" [N, 2], and gives "y" and "z". */
const cvd_model *fuzz_model(void);
/* Their context is a reading. They abort unless each tensor is written in order and within bounds.
 */
cvd_status fuzz_begin(void *context, const cvd_call_descriptor *descriptor, cvd_error *err);
void fuzz_write(void *context, const char *bytes, size_t count);
const cvd_output *fuzz_outputs(const cvd_call_header *header);
