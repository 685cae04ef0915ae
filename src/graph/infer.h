/* infer.h: whether an operation suits its inputs, and the shapes that follow from them. */
#pragma once

#include "graph/operator.h"

enum { CVD_MAX_INPUT_DIM = 1 << 20 }; /* for each axis of a graph's input */

typedef struct {
    cvd_shape outputs[CVD_MAX_LAYER_OUTPUTS];
    cvd_shape weights; /* rank 0 if there are none. A bias has dims[0] values. */
} cvd_inferred;

/* `given` is the output's shape for an operator that needs it, and may otherwise be NULL. Nothing
 * is allocated, so a reader can check the shapes against its file before it adds the layer. */
cvd_status cvd_infer_layer(const cvd_operation *operation, const cvd_shape *inputs, int input_count,
                           const cvd_shape *given, cvd_inferred *out, cvd_error *err);

/* Whether a graph can take an input of this shape. */
cvd_status cvd_check_input_shape(const cvd_shape *shape, bool batched, cvd_error *err);
