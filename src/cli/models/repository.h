/* repository.h: Triton's model repositories, which have a folder for each model. */
#pragma once

#include "cli/models/model_folder.h"

/* Replaces each of the settings' models that is a repository by the models' folders in it. A broken
 * model is listed like any other, so that it fails when it is loaded. */
cvd_status cvd_repositories_expand(cvd_settings *settings, cvd_error *err);
/* Appends the models of one repository to `found`. It fails if there are none. */
cvd_status cvd_repository_list(cvd_settings *found, const cvd_model_settings *repository,
                               cvd_error *err);
/* Whether it can be read, and has a folder that could be a model's. */
bool cvd_repository_has_folders(const char *path);

/* Replaces each model that is a folder by one for each version that is to be served. One whose
 * versions cannot be found stays, so that it fails when it is loaded. */
cvd_status cvd_versions_expand(cvd_settings *settings, cvd_error *err);
/* Appends one model's versions to `found`, the lowest first. A file is a single version. */
cvd_status cvd_versions_list(cvd_settings *found, const cvd_model_settings *model, cvd_error *err);

static inline bool cvd_are_versions_of_one_model(const cvd_model_settings *a,
                                                 const cvd_model_settings *b)
{
    return a->path == b->path && a->version != b->version;
}
