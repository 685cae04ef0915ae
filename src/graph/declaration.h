/* declaration.h: how a model's configuration presents an input or output to callers, where that
 * differs from what the model's file says. Plain data; a zeroed one changes nothing. */
#pragma once

#include "graph/shape.h"

typedef enum { CVD_FORMAT_UNSTATED, CVD_FORMAT_NHWC, CVD_FORMAT_NCHW } cvd_image_format;

typedef struct {
    /* Requests and replies have `shape`, which holds the port's elements in row-major order. At
     * most one axis is CVD_BATCH, and without such an axis it holds one row. */
    bool reshaped;
    cvd_shape shape;
    /* A bit for each axis that the reshape passes through: in `shape`, and in the port's own. */
    unsigned open_axes, open_file_axes;
    bool one_row; /* metadata shows 1 for the batch axis, which the file leaves open */
    cvd_image_format format;
    int file_position; /* among the file's outputs, from 0, as hiding some reorders them */
    int position;      /* in the configuration's list, from 1; 0 if it is not listed */
} cvd_declaration;
