/* open_model.h: the part of loading that lets requests choose an ONNX model's sizes. */
#pragma once

#include "formats/onnx/onnx.h"

/* What is known before the first graph is built. It starts zeroed. */
typedef struct {
    bool is_open;
    cvd_onnx_inputs declared;
    cvd_shape limits[CVD_MAX_PORTS]; /* of rank 0 where none is stated */
    /* Without --input-shape, these are options for the sizes to tune ahead. */
    cvd_text usual[CVD_MAX_PORTS];
    const char *usual_texts[CVD_MAX_PORTS];
} cvd_opening;

/* Decides whether requests choose the sizes. If so, *options then has sizes for the first shape,
 * unless none were found. The caller frees *out, after a failure too. */
cvd_status cvd_opening_begin(cvd_opening *out, cvd_onnx_source *source, cvd_load_options *options,
                             cvd_error *err);
/* Gives `open` to all of the model's shapes, if any axis stays open. It then takes *source, and
 * leaves NULL there. */
cvd_status cvd_opening_finish(const cvd_opening *opening, cvd_model *model,
                              cvd_onnx_source **source, const cvd_triton_config *config,
                              cvd_error *err);
void cvd_opening_free(cvd_opening *opening);
