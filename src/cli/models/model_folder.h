/* model_folder.h: one model of a Triton repository: config.pbtxt and VERSION/model.onnx. */
#pragma once

#include "cli/options/settings.h"

#include <limits.h>

typedef struct {
    char text[PATH_MAX]; /* empty if it would be longer */
} cvd_path;

cvd_path cvd_path_join(const char *folder, const char *name);
bool cvd_is_folder(const char *path);
bool cvd_is_gone(const char *path); /* and not just out of reach */

/* Whether it has a configuration or a version's file, and so is no repository. */
bool cvd_is_model_folder(const char *folder);
/* Whether convd is meant to serve it, even if it is broken. If not, *why_not says what it is. */
bool cvd_model_folder_is_ours(const char *folder, cvd_error *why_not);

/* For a model whose path is its folder: calls `take` with its settings for each version that is to
 * be served, the highest first. A failure to find any comes before the first call. */
typedef cvd_status cvd_version_taker(void *context, const cvd_model_settings *version,
                                     cvd_error *err);
cvd_status cvd_model_folder_list(const cvd_model_settings *model, cvd_version_taker *take,
                                 void *context, cvd_error *err);

/* For a model whose path is its folder: points the path at the file of the version to serve, and
 * fills in from config.pbtxt what the options have left open. The new texts are kept in `texts`. */
cvd_status cvd_model_folder_read(cvd_model_settings *model, cvd_settings *texts, cvd_error *err);

/* Gives one shape of a loaded model what its config.pbtxt says of its inputs and outputs. It does
 * nothing for a model without one. Call it before the model is quantised. */
cvd_status cvd_model_folder_apply(cvd_model *model, const cvd_model_settings *wanted,
                                  cvd_error *err);
