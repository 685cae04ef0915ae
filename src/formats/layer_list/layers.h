/* layers.h: the values of "op" in a layer list, and the keys that each takes. */
#pragma once

#include "formats/json.h"
#include "graph/operation.h"

typedef struct {
    cvd_operation operation;
    double eps;       /* batch norm */
    bool plain_scale; /* a scale that has no statistics to fold in */
    cvd_shape sizes;  /* a general operation's "shape", as written */
} cvd_layer_settings;

/* Checks all of the layer's keys, and reads all but "name" and "from". */
cvd_status cvd_layer_settings_parse(cvd_layer_settings *out, const cJSON *layer, cvd_error *err);
