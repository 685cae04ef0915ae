#include "cli/options/config.h"

#include "base/arith.h"
#include "base/file.h"
#include "cli/options/suggest.h"
#include "formats/json.h"
#include "formats/text_file.h"
#include "server/server.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    cvd_settings *settings;
    const char *path;
} config_file;

/* One file may serve every command, so any command's option may be suggested. */
static cvd_status check_key(const char *key, bool in_model, cvd_error *err)
{
    static const char *const top_keys[] = {"models"};
    static const char *const model_keys[] = {"name", "path", "version", "parameters"};
    const char *near = in_model ? cvd_near_word(key, model_keys, CVD_COUNT(model_keys))
                                : cvd_near_word(key, top_keys, CVD_COUNT(top_keys));
    if (cvd_option_find(key, CVD_SPELL_KEY) || (near && strcmp(near, key) == 0))
        return CVD_OK;
    if (near)
        return cvd_fail(err, CVD_EINVAL, "unknown key \"%s\"; did you mean \"%s\"?", key, near);
    return cvd_fail(err, CVD_EINVAL, "unknown key \"%.80s\"%s", key,
                    cvd_suggest_option(key, (cvd_option_place){CVD_SPELL_KEY, ~0U, in_model}).text);
}

static cvd_status check_keys(cJSON *object, bool in_model, cvd_error *err)
{
    if (!cJSON_IsObject(object))
        return cvd_json_mismatch(object, "a JSON object", err);
    for (cJSON *member = object->child; member; member = member->next) {
        /* People copy keys from flags, hyphens and all. */
        for (char *at = member->string; (at = strchr(at, '-'));)
            *at = '_';
        CVD_TRY(check_key(member->string, in_model, err));
        if (cvd_json_find(object, member->string) != member)
            return cvd_fail(err, CVD_EINVAL, "key \"%s\" is given twice", member->string);
    }
    return CVD_OK;
}

static cvd_status keep_text(const config_file *file, const char *text, bool is_path,
                            const char **out, cvd_error *err)
{
    if (!is_path || !*text)
        return cvd_settings_keep(file->settings, out, err, "%s", text);
    char *path = cvd_path_beside(file->path, text);
    if (!path)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    const cvd_status status = cvd_settings_keep(file->settings, out, err, "%s", path);
    free(path);
    return status;
}

static const char *kind_of(const cJSON *value)
{
    if (cJSON_IsNumber(value))
        return "a number";
    if (cJSON_IsBool(value))
        return "true or false";
    if (cJSON_IsArray(value))
        return "a list";
    return cJSON_IsObject(value) ? "an object" : "null";
}

/* The text that a flag would carry for this value. */
static cvd_status spell_value(const config_file *file, const cvd_option *option, const cJSON *value,
                              const char **out, cvd_error *err)
{
    if (cJSON_IsString(value))
        return keep_text(file, value->valuestring, option->is_path, out, err);
    if (cJSON_IsNumber(value) && !option->is_path)
        return cvd_settings_keep(file->settings, out, err, "%.15g", value->valuedouble);
    if (cJSON_IsBool(value) && option->form == CVD_FORM_SWITCH)
        return keep_text(file, cJSON_IsTrue(value) ? "true" : "false", false, out, err);
    return cvd_fail(err, CVD_EINVAL, "expected %s, not %s",
                    option->value ? option->value : "true or false", kind_of(value));
}

static cvd_status set_single(const config_file *file, cvd_option_target *target,
                             const cvd_option *option, const cJSON *value, cvd_error *err)
{
    const char *text;
    CVD_TRY(spell_value(file, option, value, &text, err));
    return cvd_option_set(target, option, text, err);
}

static cvd_status set_list(const config_file *file, cvd_option_target *target,
                           const cvd_option *option, const cJSON *list, cvd_error *err)
{
    const int count = cJSON_GetArraySize(list);
    if (count < 1 || count > CVD_MAX_LIST)
        return cvd_fail(err, CVD_EINVAL, "the list has %d items, not 1 to %d", count, CVD_MAX_LIST);
    const char *joined = NULL;
    for (const cJSON *item = list->child; item; item = item->next) {
        const char *text;
        CVD_TRY(spell_value(file, option, item, &text, err));
        if (option->form == CVD_FORM_REPEATED)
            CVD_TRY(cvd_option_set(target, option, text, err));
        else if (joined)
            CVD_TRY(cvd_settings_keep(file->settings, &joined, err, "%s,%s", joined, text));
        else
            joined = text;
    }
    return joined ? cvd_option_set(target, option, joined, err) : CVD_OK;
}

static cvd_status set_options(const config_file *file, cvd_option_target *target,
                              const cJSON *object, cvd_error *err)
{
    for (const cJSON *member = object->child; member; member = member->next) {
        const cvd_option *option = cvd_option_find(member->string, CVD_SPELL_KEY);
        if (!option)
            continue;
        if (strcmp(option->name, "config") == 0)
            return cvd_fail(err, CVD_EINVAL, "a configuration cannot name another in \"config\"");
        if (!option->per_model && !target->settings)
            return cvd_fail(err, CVD_EINVAL, "\"%s\" holds for all models, so it goes at the top",
                            member->string);
        const bool listed = cJSON_IsArray(member) &&
                            (option->form == CVD_FORM_REPEATED || option->form == CVD_FORM_JOINED);
        cvd_option_clear(target, option);
        if ((listed ? set_list : set_single)(file, target, option, member, err))
            return cvd_wrap(err, "\"%s\"", member->string);
    }
    return CVD_OK;
}

/* Clients take every value as a string, so any other is written out as JSON. */
static cvd_status read_parameters(const config_file *file, const cJSON *given,
                                  cvd_model_settings *model, cvd_error *err)
{
    if (!cJSON_IsObject(given))
        return cvd_json_mismatch(given, "an object", err);
    cJSON *parameters = cJSON_CreateObject();
    for (const cJSON *member = given->child; member; member = member->next) {
        const cJSON *wrapped = cvd_json_find(member, "string_value");
        const cJSON *value = wrapped ? wrapped : member;
        char *json = cJSON_PrintUnformatted(value);
        cvd_put_parameter(parameters, member->string,
                          cJSON_IsString(value) ? value->valuestring
                          : json                ? json
                                                : "");
        cJSON_free(json);
    }
    const cvd_status status =
        cvd_keep_parameters(file->settings, parameters, &model->parameters, err);
    cJSON_Delete(parameters);
    return status;
}

static cvd_status read_model(const config_file *file, cJSON *entry, cvd_model_settings *model,
                             cvd_error *err)
{
    *model = file->settings->common;
    if (cJSON_IsString(entry) && *entry->valuestring)
        return keep_text(file, entry->valuestring, true, &model->path, err);

    const char *name = NULL, *path = NULL;
    CVD_TRY(check_keys(entry, true, err));
    CVD_TRY(cvd_json_require(entry, "path", err));
    CVD_TRY(cvd_json_get_string(entry, "path", &path, err));
    CVD_TRY(keep_text(file, path, true, &model->path, err));
    CVD_TRY(cvd_json_get_string(entry, "name", &name, err));
    if (name) {
        CVD_TRY(cvd_server_check_name(name, err));
        CVD_TRY(keep_text(file, name, false, &model->name, err));
    }
    const cJSON *version = cvd_json_find(entry, "version");
    model->version_given = version != NULL;
    if (version && !cvd_json_to_integer(version, 1, INT64_MAX, &model->version))
        return cvd_json_mismatch(version, "a whole number from 1", err);
    if (cvd_json_find(entry, "parameters"))
        CVD_TRY(read_parameters(file, cvd_json_find(entry, "parameters"), model, err));
    return set_options(file, &(cvd_option_target){.model = model}, entry, err);
}

static cvd_status read_root(const config_file *file, cJSON *root, cvd_error *err)
{
    cvd_settings *settings = file->settings;
    CVD_TRY(check_keys(root, false, err));
    CVD_TRY(set_options(
        file, &(cvd_option_target){.settings = settings, .model = &settings->common}, root, err));

    const cJSON *models = cvd_json_find(root, "models");
    if (!models)
        return CVD_OK;
    if (!cJSON_IsArray(models))
        return cvd_json_mismatch(models, "a list", err);
    settings->models = calloc((size_t)cJSON_GetArraySize(models) + 1, sizeof *settings->models);
    if (!settings->models)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    for (cJSON *entry = models->child; entry; entry = entry->next, settings->model_count++)
        if (read_model(file, entry, &settings->models[settings->model_count], err))
            return cvd_wrap(err, "model %zu", settings->model_count + 1);
    return CVD_OK;
}

cvd_status cvd_config_apply(cvd_settings *settings, const char *path, cvd_error *err)
{
    const config_file file = {settings, path};
    cvd_text text = {0};
    cJSON *root = NULL;
    cvd_status status = cvd_text_file_read(&text, path, "a JSON configuration", err);
    if (status == CVD_OK)
        status = cvd_json_parse(&root, text.data, err);
    if (status == CVD_OK)
        status = read_root(&file, root, err);
    cJSON_Delete(root);
    cvd_text_free(&text);
    return status == CVD_OK ? CVD_OK : cvd_wrap(err, "%s", path);
}
