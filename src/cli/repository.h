/* repository.h: Triton's model repositories: NAME/config.pbtxt and NAME/VERSION/model.onnx. */
#pragma once

#include "cli/settings.h"

bool cvd_is_folder(const char *path);

/* Replaces each of the settings' models that is a repository by the models' folders in it. */
cvd_status cvd_repositories_expand(cvd_settings *settings, cvd_error *err);

/* For a model whose path is its folder: points the path at the highest version's file, and fills in
 * from config.pbtxt what the options have left open. The new texts are kept in `texts`. */
cvd_status cvd_model_folder_read(cvd_model_settings *model, cvd_settings *texts, cvd_error *err);

/* Gives one shape of a loaded model what its config.pbtxt says of its inputs and outputs. It does
 * nothing for a model without one. Call it before the model is quantised. */
cvd_status cvd_model_folder_apply(cvd_model *model, const cvd_model_settings *wanted,
                                  cvd_error *err);
