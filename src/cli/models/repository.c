#include "cli/models/repository.h"

#include "base/file.h"
#include "base/log.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static cvd_status append_model(cvd_settings *settings, const cvd_model_settings *model,
                               cvd_error *err)
{
    cvd_model_settings *grown =
        reallocarray(settings->models, settings->model_count + 1, sizeof *grown);
    if (!grown)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    settings->models = grown;
    grown[settings->model_count++] = *model;
    return CVD_OK;
}

static cvd_path without_last_slashes(const char *folder)
{
    cvd_path whole = cvd_path_join(folder, "");
    for (size_t end = strlen(whole.text); end > 1 && whole.text[end - 1] == '/';)
        whole.text[--end] = '\0';
    return whole;
}

/* A link keeps its own name, but "." needs resolving. */
static cvd_status append_folder(cvd_settings *settings, cvd_model_settings model,
                                const char *folder, cvd_error *err)
{
    cvd_path whole = without_last_slashes(folder);
    CVD_TRY(cvd_settings_keep(settings, &model.path, err, "%s", whole.text));
    if (basename(whole.text)[0] == '.' && !realpath(folder, whole.text))
        return cvd_fail(err, CVD_EIO, "%s: %s", folder, strerror(errno));
    if (!model.name)
        CVD_TRY(cvd_settings_keep(settings, &model.name, err, "%s", basename(whole.text)));
    return append_model(settings, &model, err);
}

/* A repository that is a volume of its own has a lost+found, which only root can read. */
static bool may_hold_a_model(const char *folder, const char *name)
{
    return name[0] != '.' && strcmp(name, "lost+found") != 0 && cvd_is_folder(folder);
}

bool cvd_repository_has_folders(const char *path)
{
    bool found = false;
    DIR *listing = opendir(path);
    for (const struct dirent *item; listing && !found && (item = readdir(listing));)
        found = may_hold_a_model(cvd_path_join(path, item->d_name).text, item->d_name);
    if (listing)
        closedir(listing);
    return found;
}

/* Other backends' models and ensembles may share the repository. */
static bool holds_a_model(const char *folder, const char *name)
{
    if (!may_hold_a_model(folder, name))
        return false;
    cvd_error why_not;
    const bool ours = cvd_model_folder_is_ours(folder, &why_not);
    if (!ours)
        cvd_log_warning("passing over a model: %s", why_not.text);
    return ours;
}

cvd_status cvd_repository_list(cvd_settings *settings, const cvd_model_settings *repository,
                               cvd_error *err)
{
    if (repository->name)
        return cvd_fail(err, CVD_EINVAL,
                        "%s is a repository, whose models are named by their folders",
                        repository->path);
    struct dirent **items;
    const int count = scandir(repository->path, &items, NULL, alphasort);
    if (count < 0)
        return cvd_fail(err, CVD_EIO, "%s: %s", repository->path, strerror(errno));
    cvd_model_settings model = *repository;
    model.repository = repository->path;
    const size_t count_before = settings->model_count;
    cvd_status status = CVD_OK;
    for (int i = 0; i < count; i++) {
        const char *name = items[i]->d_name;
        const cvd_path folder = cvd_path_join(repository->path, name);
        if (status == CVD_OK && holds_a_model(folder.text, name))
            status = append_folder(settings, model, folder.text, err);
        free(items[i]);
    }
    free(items);
    if (status == CVD_OK && settings->model_count == count_before)
        return cvd_fail(err, CVD_ENOENT,
                        "%s is a folder, but holds no NAME/VERSION/model.onnx or model.json",
                        repository->path);
    return status;
}

/* A model with external data, as a repository keeps one, but named on its own. */
static bool is_onnx_folder(const char *folder)
{
    return cvd_path_has_extension(without_last_slashes(folder).text, ".onnx") &&
           access(cvd_path_join(folder, "model.onnx").text, F_OK) == 0;
}

static cvd_status append_onnx_folder(cvd_settings *settings, cvd_model_settings model,
                                     cvd_error *err)
{
    const cvd_path folder = without_last_slashes(model.path);
    const char *name = basename(folder.text);
    if (!model.name)
        CVD_TRY(cvd_settings_keep(settings, &model.name, err, "%.*s",
                                  (int)(strlen(name) - strlen(".onnx")), name));
    CVD_TRY(cvd_settings_keep(settings, &model.path, err, "%s/model.onnx", folder.text));
    return append_model(settings, &model, err);
}

cvd_status cvd_repositories_expand(cvd_settings *settings, cvd_error *err)
{
    cvd_model_settings *given = settings->models;
    const size_t count = settings->model_count;
    settings->models = NULL;
    settings->model_count = 0;
    cvd_status status = CVD_OK;
    for (size_t i = 0; i < count && status == CVD_OK; i++) {
        const char *at = given[i].path;
        if (!cvd_is_folder(at))
            status = append_model(settings, &given[i], err);
        else if (cvd_is_model_folder(at))
            status = append_folder(settings, given[i], at, err);
        else if (is_onnx_folder(at))
            status = append_onnx_folder(settings, given[i], err);
        else
            status = cvd_repository_list(settings, &given[i], err);
    }
    free(given);
    return status;
}

static cvd_status append_version(void *found, const cvd_model_settings *version, cvd_error *err)
{
    return append_model(found, version, err);
}

cvd_status cvd_versions_list(cvd_settings *found, const cvd_model_settings *model, cvd_error *err)
{
    if (!cvd_is_folder(model->path))
        return append_model(found, model, err);
    const size_t first = found->model_count;
    CVD_TRY(cvd_model_folder_list(model, append_version, found, err));
    for (size_t low = first, end = found->model_count; low + 1 < end; low++, end--) {
        const cvd_model_settings higher = found->models[low];
        found->models[low] = found->models[end - 1];
        found->models[end - 1] = higher;
    }
    return CVD_OK;
}

cvd_status cvd_versions_expand(cvd_settings *settings, cvd_error *err)
{
    cvd_model_settings *given = settings->models;
    const size_t count = settings->model_count;
    settings->models = NULL;
    settings->model_count = 0;
    cvd_status status = CVD_OK;
    for (size_t i = 0; i < count && status == CVD_OK; i++) {
        status = cvd_versions_list(settings, &given[i], err);
        if (status != CVD_OK && status != CVD_ENOMEM)
            status = append_model(settings, &given[i], err);
    }
    free(given);
    return status;
}
