#include "cli/models/model_folder.h"

#include "base/arith.h"
#include "base/log.h"
#include "formats/json_document.h"
#include "formats/onnx/onnx.h"
#include "formats/text_file.h"
#include "formats/triton/signature.h"
#include "planner/buckets.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

cvd_path cvd_path_join(const char *folder, const char *name)
{
    cvd_path joined;
    if (snprintf(joined.text, sizeof joined.text, "%s/%s", folder, name) >= PATH_MAX)
        joined.text[0] = '\0';
    return joined;
}

bool cvd_is_folder(const char *path)
{
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

bool cvd_is_gone(const char *path)
{
    struct stat facts;
    return lstat(path, &facts) != 0 && errno == ENOENT;
}

/* Where a model's file is looked for. */
typedef struct {
    const char *folder, *file_name;  /* the second may be NULL */
    const cvd_triton_config *policy; /* NULL allows every version */
    int64_t pinned;                  /* the only version to take, or 0 */
} search;

/* 0 for any other name. As in Triton, one that starts with 0 is no version. */
static int64_t version_named(const char *name)
{
    char *end;
    errno = 0;
    const int64_t version = strtoll(name, &end, 10);
    return name[0] < '1' || name[0] > '9' || *end || errno ? 0 : version;
}

/* The highest that is allowed and at most `most`, or 0. */
static int64_t highest_version(const search *s, int64_t most)
{
    int64_t highest = 0;
    DIR *listing = opendir(s->folder);
    for (const struct dirent *item; listing && (item = readdir(listing));) {
        const int64_t version = version_named(item->d_name);
        const bool allowed = s->pinned
                                 ? version == s->pinned
                                 : !s->policy || cvd_triton_allows_version(s->policy, version);
        if (version > highest && version <= most && allowed &&
            cvd_is_folder(cvd_path_join(s->folder, item->d_name).text))
            highest = version;
    }
    if (listing)
        closedir(listing);
    return highest;
}

/* CVD_ENOENT if the file is absent, and CVD_EIO if something is there in its place. A model with
 * external data may be a folder, which holds it as model.onnx. */
static cvd_status find_in_version(const search *s, int64_t version, cvd_path *out, cvd_error *err)
{
    const char *named = s->file_name;
    const char *const names[] = {named ? named : "model.onnx", named ? named : "model.json"};
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRId64, version);
    cvd_error_set(err, CVD_ENOENT, "%s/%s holds no %s", s->folder, digits,
                  named ? named : "model.onnx or model.json");
    for (size_t i = 0; i < CVD_COUNT(names); i++) {
        *out = cvd_path_join(cvd_path_join(s->folder, digits).text, names[i]);
        if (cvd_is_folder(out->text)) {
            cvd_error_set(err, CVD_EIO, "%s is a folder without a model.onnx", out->text);
            *out = cvd_path_join(out->text, "model.onnx");
        }
        /* A file that cannot be reached must fail its load, not give way to an older version. */
        if (access(out->text, F_OK) == 0 || errno == EACCES)
            return CVD_OK;
        cvd_path target = {0};
        if (readlink(out->text, target.text, sizeof target.text - 1) > 0)
            cvd_error_set(err, CVD_EIO, "%s is a broken link to %s", out->text, target.text);
    }
    return err->status;
}

static cvd_status refuse_versions(const search *s, cvd_error *err)
{
    if (s->pinned)
        return cvd_fail(err, CVD_ENOENT, "%s has no version %" PRId64, s->folder, s->pinned);
    const cJSON *specific = s->policy ? cvd_triton_specific_versions(s->policy) : NULL;
    if (specific)
        return cvd_fail(err, CVD_ENOENT,
                        "%s has no folder for a version that its version_policy names, such as %s",
                        s->folder, specific->child->valuestring);
    return cvd_fail(err, CVD_ENOENT, "%s has no version's folder, such as 1", s->folder);
}

/* A version's folder without the file, such as one that is still being filled, is passed over. *why
 * says what is wrong with the highest, unless that is the one found. */
static cvd_status find_model_file(const search *s, int64_t *version, cvd_path *out, cvd_error *why)
{
    *version = highest_version(s, INT64_MAX);
    if (*version < 1)
        return refuse_versions(s, why);
    cvd_error later;
    for (cvd_error *err = why; *version > 0; err = &later) {
        if (find_in_version(s, *version, out, err) == CVD_OK)
            return CVD_OK;
        *version = highest_version(s, *version - 1);
    }
    return why->status;
}

/* Whether any version has the file, or something broken in its place. */
static bool has_model_file(const char *folder, const char *file_name, cvd_error *why_not)
{
    int64_t version;
    cvd_path file;
    const search anywhere = {.folder = folder, .file_name = file_name};
    return find_model_file(&anywhere, &version, &file, why_not) != CVD_ENOENT;
}

/* Both outputs stay zeroed if the folder has no configuration, or an empty one. The caller frees
 * them, after a failure too. */
static cvd_status read_config(const char *folder, cvd_text *text, cvd_triton_config *config,
                              cvd_error *err)
{
    const cvd_path file = cvd_path_join(folder, CVD_TRITON_CONFIG_NAME);
    struct stat facts;
    /* A link that leads nowhere is an error, since what it should hold may pin the version. */
    if (cvd_is_gone(file.text))
        return CVD_OK;
    if (stat(file.text, &facts) == 0 && facts.st_size == 0)
        return CVD_OK;
    if (cvd_text_file_read(text, file.text, "a model's configuration", err) ||
        cvd_triton_config_parse(config, text->data, err))
        return cvd_wrap(err, "%s", file.text);
    return CVD_OK;
}

/* Numbered subfolders prove nothing, since a repository's models may have such names too. */
bool cvd_is_model_folder(const char *folder)
{
    cvd_error unused;
    return access(cvd_path_join(folder, CVD_TRITON_CONFIG_NAME).text, F_OK) == 0 ||
           has_model_file(folder, NULL, &unused);
}

bool cvd_model_folder_is_ours(const char *folder, cvd_error *why_not)
{
    cvd_text text = {0};
    cvd_triton_config config = {0};
    const bool unreadable = read_config(folder, &text, &config, why_not) && !config.tree;
    const char *named = config.file_name;
    bool ours = !config.is_foreign;
    if (ours && !unreadable && !config.names_onnx) {
        ours = has_model_file(folder, named, why_not);
        if (ours && named && !strstr(named, ".onnx") && !strstr(named, ".json")) {
            cvd_error_set(why_not, CVD_EINVAL, "%s holds %s, which is not ONNX", folder, named);
            ours = false;
        }
    }
    cvd_triton_config_free(&config);
    cvd_text_free(&text);
    return ours;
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

/* A layer list takes the configuration's sizes as it would take --input-shape. */
static cvd_status add_input_shape(cvd_model_settings *model, const cvd_triton_tensor *input,
                                  cvd_settings *texts, cvd_error *err)
{
    const cvd_shape *shape = &input->file_dims;
    cvd_text sizes = {0};
    bool fixed = model->input_shapes.count < CVD_MAX_LIST && !has_shape(model, input->name);
    for (int axis = 0; axis < shape->rank; axis++) {
        fixed &= shape->dims[axis] >= 0;
        cvd_text_printf(&sizes, "%s%" PRId64, sizes.length ? "x" : "", shape->dims[axis]);
    }
    cvd_status status = CVD_OK;
    if (fixed && sizes.length > 0)
        status = cvd_settings_keep(texts, &model->input_shapes.items[model->input_shapes.count++],
                                   err, "%s=%s", input->name, sizes.data);
    cvd_text_free(&sizes);
    return status;
}

static cvd_status add_parameters(cvd_model_settings *model, const cvd_triton_config *config,
                                 cvd_settings *texts, cvd_error *err)
{
    cJSON *parameters = cJSON_CreateObject();
    for (const cJSON *field = config->tree->child; field; field = field->next)
        if (strcmp(field->string, "parameters") == 0)
            cvd_put_parameter(parameters, cvd_get_text(field, "key"),
                              cvd_get_text(cvd_json_find(field, "value"), "string_value"));
    const cvd_status status = cvd_keep_parameters(texts, parameters, &model->parameters, err);
    cJSON_Delete(parameters);
    return status;
}

static cvd_status fill_settings(cvd_model_settings *model, const cvd_triton_config *config,
                                bool is_onnx, cvd_settings *texts, cvd_error *err)
{
    if (!model->max_batch && config->max_batch > CVD_MAX_BATCH && !model->quiet)
        cvd_log_warning("%s/" CVD_TRITON_CONFIG_NAME
                        ": max_batch_size is %d, so the limit of %d is taken",
                        model->folder, config->max_batch, CVD_MAX_BATCH);
    if (!model->max_batch)
        model->max_batch = (int)cvd_min(config->max_batch, CVD_MAX_BATCH);
    if (model->max_batch_delay_ns == CVD_NO_DELAY_GIVEN)
        model->max_batch_delay_ns = (int64_t)config->max_delay_us * 1000;
    for (int i = 0; config->max_batch > 0 && !is_onnx && i < config->inputs.count; i++)
        CVD_TRY(add_input_shape(model, &config->inputs.items[i], texts, err));
    return model->parameters ? CVD_OK : add_parameters(model, config, texts, err);
}

static cvd_status read_version(cvd_model_settings *model, const cvd_triton_config *config,
                               cvd_settings *texts, cvd_error *err)
{
    const search wanted = {model->folder, config->file_name, config,
                           model->version_given ? model->version : 0};
    cvd_path file;
    CVD_TRY(find_model_file(&wanted, &model->version, &file, err));
    if (highest_version(&wanted, INT64_MAX) > model->version)
        cvd_log_warning("%s, so version %" PRId64 " is taken", err->text, model->version);
    if (config->ignored.length > 0 && !model->quiet)
        cvd_log_warning("%s/" CVD_TRITON_CONFIG_NAME ": ignoring %s", model->folder,
                        config->ignored.data);
    if (config->tree && fill_settings(model, config, cvd_onnx_is_model(file.text), texts, err))
        return cvd_wrap(err, "%s/" CVD_TRITON_CONFIG_NAME, model->folder);
    return cvd_settings_keep(texts, &model->path, err, "%s", file.text);
}

static cvd_status list_versions(cvd_model_settings model, const cvd_triton_config *config,
                                cvd_version_taker *take, void *context, cvd_error *err)
{
    const search wanted = {model.path, config->file_name, config,
                           model.version_given ? model.version : 0};
    cvd_path file;
    CVD_TRY(find_model_file(&wanted, &model.version, &file, err));
    if (highest_version(&wanted, INT64_MAX) > model.version)
        cvd_log_warning("%s, so version %" PRId64 " is taken", err->text, model.version);
    model.version_found = !model.version_given;
    model.version_given = true;
    for (int64_t left = (int64_t)config->older_versions + 1; left > 0 && model.version > 0;
         model.version = highest_version(&wanted, model.version - 1)) {
        if (find_in_version(&wanted, model.version, &file, err)) {
            cvd_log_warning("passing over a version: %s", err->text);
            continue;
        }
        CVD_TRY(take(context, &model, err));
        model.quiet = true;
        left--;
    }
    return CVD_OK;
}

cvd_status cvd_model_folder_list(const cvd_model_settings *model, cvd_version_taker *take,
                                 void *context, cvd_error *err)
{
    cvd_text text = {0};
    cvd_triton_config config = {0};
    cvd_status status = read_config(model->path, &text, &config, err);
    if (status == CVD_OK)
        status = list_versions(*model, &config, take, context, err);
    cvd_triton_config_free(&config);
    cvd_text_free(&text);
    return status;
}

cvd_status cvd_model_folder_read(cvd_model_settings *model, cvd_settings *texts, cvd_error *err)
{
    cvd_text text = {0};
    cvd_triton_config config = {0};
    model->folder = model->path;
    cvd_status status = read_config(model->folder, &text, &config, err);
    if (status == CVD_OK && config.tree)
        status = cvd_settings_keep(texts, &model->triton_config, err, "%s", text.data);
    if (status == CVD_OK)
        status = read_version(model, &config, texts, err);
    cvd_triton_config_free(&config);
    cvd_text_free(&text);
    return status;
}

cvd_status cvd_model_folder_apply(cvd_model *model, const cvd_model_settings *wanted,
                                  cvd_error *err)
{
    if (!wanted->triton_config)
        return CVD_OK;
    cvd_triton_config config;
    const bool failed =
        cvd_triton_config_parse(&config, wanted->triton_config, err) ||
        cvd_triton_apply_signature(model, &config, wanted->labels ? NULL : wanted->folder, err);
    cvd_triton_config_free(&config);
    return failed ? cvd_wrap(err, "%s/" CVD_TRITON_CONFIG_NAME, wanted->folder) : CVD_OK;
}
