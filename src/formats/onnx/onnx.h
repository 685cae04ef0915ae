/* onnx.h: imports an ONNX file as a graph. docs/reference/onnx.md lists what is supported. */
#pragma once

#include "formats/load.h"

/* Whether the file is to be read as ONNX: by its extension, or else by its first bytes. */
bool cvd_onnx_is_model(const char *path);

/* On success the caller owns *out, which is not yet optimised. A model whose batch axis is open but
 * whose rows might meet is given a fixed batch of 1, with a warning in the log.
 * Two loads give the same *version only if they read the same files. */
cvd_status cvd_onnx_load(cvd_graph **out, uint64_t *version, const char *path,
                         const cvd_load_options *options, cvd_error *err);
