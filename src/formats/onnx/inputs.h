/* inputs.h: an ONNX model's inputs, with the sizes that it leaves open filled in. */
#pragma once

#include "formats/onnx/diagnostics.h"
#include "formats/onnx/index.h"
#include "formats/onnx/onnx.h"

/* An unsupported input is left out, and is a diagnostic, not a failure. Sizes may stay open. */
cvd_status cvd_onnx_inputs_read(cvd_onnx_inputs *out, const Onnx__Graph *graph,
                                const cvd_onnx_index *index, const cvd_load_options *options,
                                cvd_diagnostics *diagnostics, cvd_error *err);

bool cvd_onnx_port_is_half(const Onnx__Port *port);
