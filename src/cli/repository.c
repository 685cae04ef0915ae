#include "cli/repository.h"

#include "base/arith.h"
#include "base/log.h"
#include "cli/output.h"
#include "cli/values.h"
#include "engine/plan.h"
#include "formats/json.h"
#include "formats/labels.h"
#include "formats/onnx/onnx.h"
#include "formats/pbtxt.h"
#include "formats/text_file.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define CONFIG_NAME "config.pbtxt"

typedef struct {
    char text[PATH_MAX];
} path;

static path join(const char *folder, const char *name)
{
    path joined;
    if (snprintf(joined.text, sizeof joined.text, "%s/%s", folder, name) >= PATH_MAX)
        joined.text[0] = '\0';
    return joined;
}

bool cvd_is_folder(const char *at)
{
    struct stat facts;
    return stat(at, &facts) == 0 && S_ISDIR(facts.st_mode);
}

/* The highest that is at most `most`, or 0. As in Triton, a name that starts with 0 is no version.
 */
static int highest_version(const char *folder, int most)
{
    int highest = 0, version;
    DIR *listing = opendir(folder);
    for (const struct dirent *item; listing && (item = readdir(listing));)
        if (item->d_name[0] != '0' &&
            cvd_read_int(item->d_name, strlen(item->d_name), highest, most, &version) &&
            cvd_is_folder(join(folder, item->d_name).text))
            highest = version;
    if (listing)
        closedir(listing);
    return highest;
}

/* *out stays NULL if the folder has none, or an empty one. */
static cvd_status read_config(const char *folder, cJSON **out, cvd_error *err)
{
    const path file = join(folder, CONFIG_NAME);
    struct stat facts;
    if (stat(file.text, &facts) == 0 && facts.st_size == 0)
        return CVD_OK;
    cvd_text text = {0};
    cvd_status status = cvd_text_file_read(&text, file.text, "a model's configuration", err);
    if (status == CVD_OK)
        status = cvd_pbtxt_parse(out, text.data, err);
    cvd_text_free(&text);
    return status == CVD_OK || status == CVD_ENOENT ? CVD_OK : cvd_wrap(err, "%s", file.text);
}

/* CVD_ENOENT if the file is absent, and CVD_EIO if it is a link that leads nowhere. */
static cvd_status find_in_version(const char *folder, const cJSON *config, int version, path *out,
                                  cvd_error *err)
{
    const char *named = cvd_get_text(config, "default_model_filename");
    const char *const names[] = {*named ? named : "model.onnx", *named ? named : "model.json"};
    char digits[16];
    snprintf(digits, sizeof digits, "%d", version);
    cvd_error_set(err, CVD_ENOENT, "%s/%d holds no %s", folder, version,
                  *named ? named : "model.onnx or model.json");
    for (size_t i = 0; i < CVD_COUNT(names); i++) {
        *out = join(join(folder, digits).text, names[i]);
        if (access(out->text, F_OK) == 0)
            return CVD_OK;
        path target = {0};
        if (readlink(out->text, target.text, sizeof target.text - 1) > 0)
            cvd_error_set(err, CVD_EIO, "%s is a broken link to %s", out->text, target.text);
    }
    return err->status;
}

/* A version's folder without the file, such as one that is still being filled, is passed over. *why
 * says what is wrong with the highest, unless that is the one found. */
static cvd_status find_model_file(const char *folder, const cJSON *config, int *version, path *out,
                                  cvd_error *why)
{
    *version = highest_version(folder, INT_MAX);
    if (*version < 1)
        return cvd_fail(why, CVD_ENOENT, "%s has no version's folder, such as 1", folder);
    cvd_error later;
    for (cvd_error *err = why; *version > 0; err = &later) {
        if (find_in_version(folder, config, *version, out, err) == CVD_OK)
            return CVD_OK;
        *version = highest_version(folder, *version - 1);
    }
    return why->status;
}

/* Folders named by numbers do not tell, since a repository's models may have such names too. */
static bool is_one_model(const char *folder)
{
    int version;
    path file;
    cvd_error unused;
    return access(join(folder, CONFIG_NAME).text, F_OK) == 0 ||
           find_model_file(folder, NULL, &version, &file, &unused) != CVD_ENOENT;
}

/* Other backends' models and ensembles may share the repository. A broken configuration is left to
 * fail the load. */
static bool is_ours(const char *folder)
{
    cJSON *config = NULL;
    cvd_error err;
    int version;
    path file;
    bool ours = true;
    if (read_config(folder, &config, &err) == CVD_OK)
        ours = find_model_file(folder, config, &version, &file, &err) == CVD_OK;
    const char *named = cvd_get_text(config, "default_model_filename");
    if (ours && *named && !strstr(named, ".onnx") && !strstr(named, ".json")) {
        cvd_error_set(&err, CVD_EINVAL, "%s holds %s, which is not ONNX", folder, named);
        ours = false;
    }
    if (!ours)
        cvd_log_warning("passing over a model: %s", err.text);
    cJSON_Delete(config);
    return ours;
}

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

/* A link keeps its own name, but "." needs resolving. */
static cvd_status append_folder(cvd_settings *settings, cvd_model_settings model,
                                const char *folder, cvd_error *err)
{
    path whole = join(folder, "");
    for (size_t end = strlen(whole.text); end > 1 && whole.text[end - 1] == '/';)
        whole.text[--end] = '\0';
    CVD_TRY(cvd_settings_keep(settings, &model.path, err, "%s", whole.text));
    if (basename(whole.text)[0] == '.' && !realpath(folder, whole.text))
        return cvd_fail(err, CVD_EIO, "%s: %s", folder, strerror(errno));
    if (!model.name)
        CVD_TRY(cvd_settings_keep(settings, &model.name, err, "%s", basename(whole.text)));
    return append_model(settings, &model, err);
}

static cvd_status append_repository(cvd_settings *settings, const cvd_model_settings *repository,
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
    const size_t count_before = settings->model_count;
    cvd_status status = CVD_OK;
    for (int i = 0; i < count; i++) {
        const path folder = join(repository->path, items[i]->d_name);
        if (status == CVD_OK && items[i]->d_name[0] != '.' && cvd_is_folder(folder.text) &&
            is_ours(folder.text))
            status = append_folder(settings, *repository, folder.text, err);
        free(items[i]);
    }
    free(items);
    if (status == CVD_OK && settings->model_count == count_before)
        return cvd_fail(err, CVD_ENOENT,
                        "%s is a folder, but holds no NAME/VERSION/model.onnx or model.json",
                        repository->path);
    return status;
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
        else if (is_one_model(at))
            status = append_folder(settings, given[i], at, err);
        else
            status = append_repository(settings, &given[i], err);
    }
    free(given);
    return status;
}

static const char *const keys_used[] = {"name",
                                        "platform",
                                        "backend",
                                        "max_batch_size",
                                        "default_model_filename",
                                        "parameters",
                                        "input.name",
                                        "input.dims",
                                        "input.data_type",
                                        "output.name",
                                        "output.dims",
                                        "output.data_type",
                                        "output.label_filename",
                                        "dynamic_batching.max_queue_delay_microseconds"};

static void note_if_ignored(cvd_text *list, const char *outer, const char *name)
{
    char key[160], listed[170];
    snprintf(key, sizeof key, "%s%s%s", outer, *outer ? "." : "", name);
    snprintf(listed, sizeof listed, " %s,", key);
    for (size_t i = 0; i < CVD_COUNT(keys_used); i++)
        if (strcmp(key, keys_used[i]) == 0)
            return;
    if (!list->data || !strstr(list->data, listed))
        cvd_text_printf(list, "%s", listed);
}

static void list_ignored_keys(const char *folder, const cJSON *config)
{
    cvd_text list = {0};
    for (const cJSON *field = config->child; field; field = field->next) {
        const char *name = field->string;
        if (strcmp(name, "input") != 0 && strcmp(name, "output") != 0 &&
            strcmp(name, "dynamic_batching") != 0) {
            note_if_ignored(&list, "", name);
            continue;
        }
        for (const cJSON *inner = field->child; inner; inner = inner->next)
            note_if_ignored(&list, name, inner->string);
    }
    if (list.length > 0)
        cvd_log_warning("%s/" CONFIG_NAME ": ignoring%.*s", folder, (int)list.length - 1,
                        list.data);
    cvd_text_free(&list);
}

/* *out is 0 if the key is absent. */
static cvd_status read_count(const cJSON *message, const char *key, int most, int *out,
                             cvd_error *err)
{
    const char *text = cvd_get_text(message, key);
    *out = 0;
    if (cvd_json_find(message, key) && !cvd_read_int(text, strlen(text), 0, most, out))
        return cvd_fail(err, CVD_EINVAL, "%s is \"%.40s\", expected 0 to %d", key, text, most);
    return CVD_OK;
}

/* A shape without a name is the sole input's. */
static bool has_shape(const cvd_model_settings *model, const char *input)
{
    for (size_t i = 0; i < model->input_shapes.count; i++) {
        const char *shape = model->input_shapes.items[i], *sign = strrchr(shape, '=');
        if (!sign ||
            ((size_t)(sign - shape) == strlen(input) && strncmp(shape, input, strlen(input)) == 0))
            return true;
    }
    return false;
}

/* A model file may leave its height and width open and the configuration fix them. The first
 * `skipped` sizes are left to the file. */
static cvd_status add_input_shape(cvd_model_settings *model, const cJSON *input, int skipped,
                                  cvd_settings *texts, cvd_error *err)
{
    cvd_text dims = {0};
    bool fixed = !cvd_json_find(input, "reshape") && model->input_shapes.count < CVD_MAX_LIST;
    for (const cJSON *field = input->child; field; field = field->next) {
        if (strcmp(field->string, "dims") != 0 || skipped-- > 0)
            continue;
        fixed &= cJSON_IsString(field) && field->valuestring[0] != '-';
        cvd_text_printf(&dims, "%s%s", dims.length ? "x" : "", fixed ? field->valuestring : "");
    }
    cvd_status status = CVD_OK;
    if (fixed && dims.length > 0)
        status = cvd_settings_keep(texts, &model->input_shapes.items[model->input_shapes.count++],
                                   err, "%s=%s", cvd_get_text(input, "name"), dims.data);
    cvd_text_free(&dims);
    return status;
}

static cvd_status add_labels(cvd_model_settings *model, const char *output, const char *file,
                             cvd_settings *texts, cvd_error *err)
{
    cvd_text_list *outputs = &model->labelled_outputs, *files = &model->label_files;
    if (files->count == CVD_MAX_LIST)
        return cvd_fail(err, CVD_EINVAL, "it names more than %d label files", CVD_MAX_LIST);
    CVD_TRY(cvd_settings_keep(texts, &outputs->items[outputs->count++], err, "%s", output));
    return cvd_settings_keep(texts, &files->items[files->count++], err, "%s/%s", model->path, file);
}

/* Without a max_batch_size, `dims` starts with the batch axis, which only an ONNX file is sure to
 * let --input-shape leave out. */
static cvd_status apply_config(cvd_model_settings *model, const cJSON *config, bool is_onnx,
                               cvd_settings *texts, cvd_error *err)
{
    int max_batch, delay_us;
    CVD_TRY(read_count(config, "max_batch_size", model->max_batch ? INT_MAX : CVD_MAX_BATCH,
                       &max_batch, err));
    CVD_TRY(read_count(cvd_json_find(config, "dynamic_batching"), "max_queue_delay_microseconds",
                       INT_MAX, &delay_us, err));
    if (!model->max_batch)
        model->max_batch = max_batch;
    if (model->max_batch_delay_ns == CVD_NO_DELAY_GIVEN)
        model->max_batch_delay_ns = (int64_t)delay_us * 1000;

    cJSON *parameters = cJSON_CreateObject();
    cvd_status status = CVD_OK;
    for (const cJSON *field = config->child; field && status == CVD_OK; field = field->next) {
        const char *labels = cvd_get_text(field, "label_filename");
        if (strcmp(field->string, "input") == 0 && (max_batch > 0 || is_onnx) &&
            !has_shape(model, cvd_get_text(field, "name")))
            status = add_input_shape(model, field, max_batch == 0, texts, err);
        else if (strcmp(field->string, "output") == 0 && *labels && !model->labels)
            status = add_labels(model, cvd_get_text(field, "name"), labels, texts, err);
        else if (strcmp(field->string, "parameters") == 0)
            cvd_put_parameter(parameters, cvd_get_text(field, "key"),
                              cvd_get_text(cvd_json_find(field, "value"), "string_value"));
    }
    if (status == CVD_OK && !model->parameters)
        status = cvd_keep_parameters(texts, parameters, &model->parameters, err);
    cJSON_Delete(parameters);
    return status;
}

cvd_status cvd_model_folder_read(cvd_model_settings *model, cvd_settings *texts, cvd_error *err)
{
    const char *folder = model->path;
    cJSON *config = NULL;
    path file;
    CVD_TRY(read_config(folder, &config, err));
    cvd_status status = find_model_file(folder, config, &model->version, &file, err);
    if (status == CVD_OK && highest_version(folder, INT_MAX) > model->version)
        cvd_log_warning("%s, so version %d is taken", err->text, model->version);
    if (status == CVD_OK && config) {
        list_ignored_keys(folder, config);
        if (apply_config(model, config, cvd_onnx_is_model(file.text), texts, err))
            status = cvd_wrap(err, "%s/" CONFIG_NAME, folder);
    }
    cJSON_Delete(config);
    return status ? status : cvd_settings_keep(texts, &model->path, err, "%s", file.text);
}

cvd_status cvd_model_folder_apply(cvd_model *model, const cvd_model_settings *wanted,
                                  cvd_error *err)
{
    for (size_t i = 0; i < wanted->label_files.count; i++)
        CVD_TRY(cvd_labels_load_for_output(model, wanted->labelled_outputs.items[i],
                                           wanted->label_files.items[i], err));
    return CVD_OK;
}
