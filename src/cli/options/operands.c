#include "cli/options/operands.h"

#include "cli/models/repository.h"
#include "server/server.h"

#include <stdlib.h>
#include <string.h>

/* The commands that take something other than models. */
static const struct {
    const char *what;    /* NULL if every operand is a model */
    size_t fewest, most; /* of the operands that are not models */
    enum { NO_MODEL, MODEL_FIRST, OPTIONAL_MODEL_LAST } model;
} syntaxes[CVD_COMMAND_COUNT] = {
    [CVD_COMMAND_RUN] = {"a model and one or more files", 1, SIZE_MAX, MODEL_FIRST},
    [CVD_COMMAND_CALIBRATE] = {"a model and one folder of samples", 1, 1, MODEL_FIRST},
    [CVD_COMMAND_CONVERT] = {"an ONNX model and the layer list to write", 2, 2, NO_MODEL},
    [CVD_COMMAND_CACHE_LIST] = {"no arguments; name the cache with --cache", 0, 0, NO_MODEL},
    [CVD_COMMAND_CACHE_PRUNE] = {"no arguments; name the cache with --cache", 0, 0, NO_MODEL},
    [CVD_COMMAND_CACHE_EXPORT] = {"one file to write", 1, 1, NO_MODEL},
    [CVD_COMMAND_CACHE_MERGE] = {"1 to 64 files to read", 1, CVD_MAX_LIST, NO_MODEL},
    [CVD_COMMAND_CACHE_PIN] = {"a candidate and one model", 1, 1, OPTIONAL_MODEL_LAST},
    [CVD_COMMAND_CACHE_BAN] = {"a candidate and at most one model", 1, 1, OPTIONAL_MODEL_LAST},
};

/* The operand is the name of a configured model, NAME=PATH, or a path. */
static cvd_status read_model(cvd_settings *settings, const char *operand, cvd_model_settings *out,
                             cvd_error *err)
{
    for (size_t i = 0; i < settings->model_count; i++) {
        if (settings->models[i].name && strcmp(settings->models[i].name, operand) == 0) {
            *out = settings->models[i];
            return CVD_OK;
        }
    }
    *out = settings->common;
    const char *path = operand;
    const size_t length = strcspn(operand, "=/");
    if (operand[length] == '=') {
        CVD_TRY(cvd_settings_keep(settings, &out->name, err, "%.*s", (int)length, operand));
        if (cvd_server_check_name(out->name, err))
            return cvd_wrap(err, "%s", operand);
        path += length + 1;
    }
    if (!*path)
        return cvd_fail(err, CVD_EINVAL, "\"%s\" names no file; a model is PATH or NAME=PATH",
                        operand);
    return cvd_settings_keep(settings, &out->path, err, "%s", path);
}

static cvd_status replace_models(cvd_settings *settings, const char *const *given, size_t count,
                                 cvd_error *err)
{
    cvd_model_settings *models = calloc(count + 1, sizeof *models);
    cvd_status status = models ? CVD_OK : cvd_fail(err, CVD_ENOMEM, "out of host memory");
    for (size_t i = 0; status == CVD_OK && i < count; i++)
        status = read_model(settings, given[i], &models[i], err);
    free(settings->models);
    settings->models = models;
    settings->model_count = status == CVD_OK ? count : 0;
    return status;
}

cvd_status cvd_operands_take(cvd_settings *settings, cvd_command_id command,
                             const char *const *given, size_t count, cvd_error *err)
{
    if (!syntaxes[command].what)
        return count > 0 ? replace_models(settings, given, count, err) : CVD_OK;
    const size_t before = syntaxes[command].model == MODEL_FIRST && count > 0;
    const size_t after =
        syntaxes[command].model == OPTIONAL_MODEL_LAST && count > syntaxes[command].most;
    const size_t others = count - before - after;
    if (others < syntaxes[command].fewest || others > syntaxes[command].most)
        return cvd_fail(err, CVD_EINVAL, "this command takes %s", syntaxes[command].what);
    settings->operands = calloc(others + 1, sizeof *settings->operands);
    if (!settings->operands)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    for (size_t i = 0; i < others; i++)
        CVD_TRY(cvd_settings_keep(settings, &settings->operands[i], err, "%s", given[before + i]));
    settings->operand_count = others;
    return replace_models(settings, before ? given : given + others, before + after, err);
}

cvd_status cvd_operands_find_models(cvd_settings *settings, cvd_command_id command, size_t count,
                                    cvd_error *err)
{
    /* One configuration may serve many commands, and the others read all their models. */
    settings->serve.load_on_demand &= command == CVD_COMMAND_SERVE;
    if (syntaxes[command].what && syntaxes[command].model != MODEL_FIRST)
        return cvd_repositories_expand(settings, err);
    if (command == CVD_COMMAND_BENCH && settings->layers) {
        settings->model_count = 0;
        return count > 0 ? cvd_fail(err, CVD_EINVAL, "give a model or --layers, not both") : CVD_OK;
    }
    /* With --url the model is a name on the server, not a path. */
    if (command != CVD_COMMAND_BENCH || !settings->load.url)
        CVD_TRY(cvd_repositories_expand(settings, err));
    if (settings->model_count == 0)
        return cvd_fail(err, CVD_EINVAL, "no model is given, as an argument or in --config");
    const bool takes_one = command == CVD_COMMAND_EXPLAIN || command == CVD_COMMAND_BENCH ||
                           command == CVD_COMMAND_CALIBRATE;
    if (takes_one && settings->model_count > 1)
        return cvd_fail(err, CVD_EINVAL, "this command takes one model, and %zu are given",
                        settings->model_count);
    const bool takes_versions = command == CVD_COMMAND_SERVE || command == CVD_COMMAND_TUNE ||
                                command == CVD_COMMAND_CACHE_CHECK;
    return takes_versions ? cvd_versions_expand(settings, err) : CVD_OK;
}
