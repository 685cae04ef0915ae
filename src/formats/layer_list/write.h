/* write.h: a model as a layer list and its safetensors. */
#pragma once

#include "graph/model.h"

/* Writes `path`, which ends in .json, and beside it the weights with .safetensors for that, and any
 * labels with .labels.json. None may exist yet. They are then read back, and after any failure none
 * is left. The model comes from ONNX. */
cvd_status cvd_layer_list_write(const cvd_model *model, const char *path, cvd_error *err);
