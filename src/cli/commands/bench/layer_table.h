/* layer_table.h: a table of convolutions, for `bench --layers`. It is tab-separated, and its first
 * line names the columns: layer, c, h, w, k, r, stride, pad, dilation and groups, in any order. */
#pragma once

#include "graph/model.h"

/* Each row is a model of one layer, conv + bias + ReLU, whose weights are zero. */
typedef struct {
    cvd_model **models;
    size_t count;
} cvd_layer_table;

/* The caller frees *out, after a failure too. An error names the file and the line. */
cvd_status cvd_layer_table_read(cvd_layer_table *out, const char *path, cvd_error *err);

/* Quantises the input and output of each layer that can run in 8 bits, as after a ReLU. */
cvd_status cvd_layer_table_quantise(const cvd_layer_table *table, cvd_quant_type type,
                                    cvd_error *err);
void cvd_layer_table_free(cvd_layer_table *table);
