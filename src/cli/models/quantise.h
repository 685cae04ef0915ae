/* quantise.h: what --precision int8 and fp8, --scales and --simulate do to a loaded model. */
#pragma once

#include "cli/options/settings.h"

/* For one of a model's shapes. After a failure the model can only be destroyed. */
cvd_status cvd_model_quantise(const cvd_model *model, const cvd_model_settings *wanted,
                              cvd_error *err);

/* Appends " (48 of 54 convolutions)" for a graph that has any in 8 bits. */
void cvd_describe_quantised_layers(const cvd_graph *graph, cvd_text *out);
