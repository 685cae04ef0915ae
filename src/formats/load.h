/* load.h: from a model file to an optimised graph. */
#pragma once

#include "formats/preprocessing_settings.h"
#include "formats/triton/config.h"
#include "graph/model.h"

typedef struct {
    const char *name;         /* NULL: the file's "name", or else its stem */
    const char *weights_path; /* NULL: the file's "weights" */
    const char *labels_path;  /* NULL: the file's "labels" */
    /* Each "NAME=3x640x640" replaces that input's shape; NAME= may be left out for a sole input.
     * Several for one input give a list of models. */
    const char *const *input_shapes;
    size_t input_shape_count;
    /* Whether requests may choose the sizes that an ONNX file leaves open. They do unless there are
     * input_shapes and no max_input_shapes, which are written in the same way. */
    bool opens_sizes;
    const char *const *max_input_shapes;
    size_t max_input_shape_count;
    /* NULL unless the model is a folder's. It sizes the ONNX inputs that input_shapes leave out. */
    const cvd_triton_config *config;
    cvd_preprocessing_texts preprocessing; /* laid over the file's */
    int max_batch; /* 0 unless the user gave one. Above 1, a batch that is fixed at 1 is shared. */
    bool keeps_fixed_batch; /* a fixed batch is built whole, even if its rows are independent */
} cvd_load_options;

/* On success the caller owns *out. An error names the file, the layer and the cause.
 * options may be NULL. */
cvd_status cvd_model_load(cvd_model **out, const char *path, const cvd_load_options *options,
                          cvd_error *err);
