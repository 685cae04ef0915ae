/* scales_file.h: scales as JSON; proto/scales.schema.json is the contract. A tensor goes by the
 * name of the input that it is, or of the layer that writes it. Errors name the file. */
#pragma once

#include "base/text.h"
#include "graph/quantisation/scales.h"

enum { CVD_SCALES_FORMAT = 1 };

/* For an optimised graph. On success the caller owns *out, in which every scale is above 0. */
cvd_status cvd_scales_read(cvd_scales **out, const char *path, const cvd_graph *graph,
                           cvd_error *err);

/* Its two halves. The second gives a warning about the pixels only if it has a path. */
cvd_status cvd_scales_read_text(cvd_text *out, const char *path, cvd_error *err);
cvd_status cvd_scales_parse(cvd_scales **out, const char *text, const char *path,
                            const cvd_graph *graph, cvd_error *err);

/* It overwrites nothing, and leaves no file after a failure. */
cvd_status cvd_scales_write(const cvd_scales *scales, const cvd_graph *graph, const char *path,
                            cvd_error *err);
