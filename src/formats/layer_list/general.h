/* general.h: the general operations in a layer list. */
#pragma once

#include "formats/layer_list/layers.h"
#include "graph/infer.h"

/* Reads the keys of map, reduce, normalise, resample or concat. */
cvd_status cvd_layer_general_parse(cvd_layer_settings *out, const cJSON *layer, cvd_error *err);

/* As cvd_infer_layer. It also completes the operation with what follows from its inputs. */
cvd_status cvd_layer_general_infer(cvd_layer_settings *settings, bool batched,
                                   const cvd_shape *inputs, int input_count, cvd_inferred *out,
                                   cvd_error *err);

/* Reads a list of positive sizes, if the key is there, and puts CVD_BATCH first if `batched`. */
cvd_status cvd_layer_get_shape(const cJSON *object, const char *key, bool batched, cvd_shape *out,
                               cvd_error *err);
