/* write.h: a model as a layer list and its safetensors. */
#pragma once

#include "graph/model.h"

/* Writes NAME.json at `path`, and beside it NAME.safetensors and, for any labels, NAME.labels.json.
 * None may exist yet. They are then read back as a check, and after any failure none is left. The
 * model comes from ONNX. */
cvd_status cvd_layer_list_write(const cvd_model *model, const char *path, cvd_error *err);
