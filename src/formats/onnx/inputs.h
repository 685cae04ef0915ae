/* inputs.h: an ONNX model's inputs, with the sizes that it leaves open filled in. */
#pragma once

#include "formats/load.h"
#include "formats/onnx/diagnostics.h"
#include "formats/onnx/index.h"

enum { CVD_OPEN_SIZE = -2, CVD_UNKNOWN_RANK = -1 };

typedef struct {
    int count;
    const char *names[CVD_MAX_PORTS];
    cvd_shape shapes[CVD_MAX_PORTS]; /* dims[0] is CVD_BATCH where that axis is open */
    cvd_type types[CVD_MAX_PORTS];
    bool lacks_sizes[CVD_MAX_PORTS];
} cvd_onnx_inputs;

/* An unsupported input is left out, and is a diagnostic, not a failure. Sizes may stay open. */
cvd_status cvd_onnx_inputs_read(cvd_onnx_inputs *out, const Onnx__Graph *graph,
                                const cvd_onnx_index *index, const cvd_load_options *options,
                                cvd_diagnostics *diagnostics, cvd_error *err);

bool cvd_onnx_port_is_half(const Onnx__Port *port);
