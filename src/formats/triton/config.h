/* config.h: a Triton model's config.pbtxt, checked and read into plain values. */
#pragma once

#include "base/text.h"
#include "graph/declaration.h"

#include <cJSON.h>

#define CVD_TRITON_CONFIG_NAME "config.pbtxt"

/* Its shapes are as written: -1 is an open size, and they leave the batch axis out if the
 * configuration has a max_batch_size above 0. */
typedef struct {
    const char *name;
    const char *data_type, *label_file; /* "" if absent */
    cvd_image_format format;
    cvd_shape dims; /* of rank 0 if absent */
    bool reshaped;
    cvd_shape file_dims; /* what the model's file has: the reshape's sizes, or else dims */
} cvd_triton_tensor;

typedef struct {
    cvd_triton_tensor *items;
    int count;
} cvd_triton_tensors;

/* A zeroed one stands for a model without a configuration. */
typedef struct {
    cJSON *tree; /* owns the texts */
    /* These three are set whenever the text could be parsed, even if it is then refused. */
    const char *file_name; /* or NULL */
    bool names_onnx;       /* as its backend or platform */
    bool is_foreign;       /* an ensemble, or for a backend that runs code of the model's own */

    int max_batch;
    bool states_max_batch;
    bool unbatched; /* callers see no batch axis, unless its sizes turn out to leave that out */
    int max_delay_us;
    int older_versions; /* how many may be served besides the highest */
    cvd_triton_tensors inputs, outputs;
    cvd_text ignored; /* the keys that are passed over, as a list to show */
} cvd_triton_config;

/* Refuses whatever would change the answers and cannot be honoured. The caller frees *out, after a
 * failure too. */
cvd_status cvd_triton_config_parse(cvd_triton_config *out, const char *text, cvd_error *err);
void cvd_triton_config_free(cvd_triton_config *config);

/* NULL unless the configuration gives sizes for that input. Accepts a NULL configuration. */
const cvd_triton_tensor *cvd_triton_sized_input(const cvd_triton_config *config, const char *name);

/* The versions of a `specific` policy, as the members of a message; NULL under any other policy. */
const cJSON *cvd_triton_specific_versions(const cvd_triton_config *config);
/* Whether the policy lets this version be served, if it is among the highest. */
bool cvd_triton_allows_version(const cvd_triton_config *config, int64_t version);
