/* repository.h: Triton's model repositories, which have a folder for each model. */
#pragma once

#include "cli/models/model_folder.h"

/* Replaces each of the settings' models that is a repository by the models' folders in it. A broken
 * model is listed like any other, so that it fails when it is loaded. */
cvd_status cvd_repositories_expand(cvd_settings *settings, cvd_error *err);
