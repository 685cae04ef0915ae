/* recurrence.h: the builder's LSTM, GRU and RNN. See graph/ops/recurrent.c. */
#pragma once

#include "graph/build/builder.h"

/* Weights are constants, shaped and ordered as ONNX has them. Those from `biases` on may be NULL.
 */
typedef struct {
    cvd_cell cell;            /* its steps and peepholes follow from the arrays */
    cvd_array *x;             /* [sequences, steps, features] */
    cvd_array *input_weights; /* [directions, gates x hidden, features] */
    cvd_array *weights;       /* [directions, gates x hidden, hidden] */
    cvd_array *biases;        /* [directions, 2 x gates x hidden] */
    cvd_array *peepholes;     /* [directions, 3 x hidden] */
    cvd_array *first[2];      /* h and c, each [sequences, directions, hidden] */
    cvd_array *lengths;       /* [sequences] */
} cvd_recurrent_layer;

/* All are NULL after a failure. */
typedef struct {
    cvd_array *y;       /* [sequences, steps, directions, hidden] */
    cvd_array *last[2]; /* shaped as the first; only an LSTM has the second */
} cvd_recurrent_result;

cvd_recurrent_result cvd_build_recurrence(cvd_builder *b, const cvd_recurrent_layer *layer);
