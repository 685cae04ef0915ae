/* preprocessing_settings.h: the settings of docs/photographs.md, from options and layer lists. */
#pragma once

#include "graph/graph.h"

/* As typed; NULL for those that are not given. */
typedef struct {
    const char *preset, *scale, *mean, *std, *channel_order;
    const char *resize, *crop_fraction, *pad_value, *pad_align, *interpolation;
} cvd_preprocessing_texts;

/* Checks all that can be checked without a model. An error quotes the value and gives the rule. */
cvd_status cvd_preprocessing_check(const cvd_preprocessing_texts *texts, cvd_error *err);

/* Lays the preset over the settings of every input that is a picture, and the single options over
 * that. Another input takes only a range, and only if it has none. */
cvd_status cvd_preprocessing_apply(cvd_graph *graph, const cvd_preprocessing_texts *texts,
                                   cvd_error *err);

/* Reads the keys of a layer list's input, other than scale, mean and std. The rule's range must be
 * set. */
struct cJSON;
cvd_status cvd_preprocessing_read_keys(cvd_preprocessing *rule, const struct cJSON *input,
                                       cvd_error *err);
