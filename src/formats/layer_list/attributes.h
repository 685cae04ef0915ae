/* attributes.h: an operation as the keys of a layer's JSON object, in both directions. The keys
 * come from the operator's definition, so a new operator needs nothing here. */
#pragma once

#include "formats/json.h"
#include "graph/graph.h"
#include "graph/infer.h"

typedef struct {
    cvd_operation operation;
    bool is_batch_norm; /* a scale whose weights come with statistics to fold in */
    double eps;         /* of a batch norm */
    cvd_shape sizes;    /* "shape" as it is written, for an operator that needs it */
    cvd_storage storage[CVD_MAX_LAYER_OUTPUTS];
} cvd_layer_settings;

/* Checks all of the layer's keys, and reads all but "name" and "from". */
cvd_status cvd_layer_settings_parse(cvd_layer_settings *out, const cJSON *layer, cvd_error *err);

/* Completes the operation with what follows from its inputs, and then does as cvd_infer_layer. */
cvd_status cvd_layer_settings_infer(cvd_layer_settings *settings, bool batched,
                                    const cvd_shape *inputs, int input_count, cvd_inferred *out,
                                    cvd_error *err);

/* Reads a list of positive sizes, if the key is there, and puts CVD_BATCH first if `batched`. */
cvd_status cvd_layer_get_shape(const cJSON *object, const char *key, bool batched, cvd_shape *out,
                               cvd_error *err);

/* The reverse of each. These are in write_attributes.c. */
void cvd_layer_put_attributes(cJSON *object, const cvd_graph *graph, const cvd_layer *layer);
void cvd_layer_put_shape(cJSON *object, const char *key, const cvd_shape *shape);
