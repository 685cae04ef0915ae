/* Settings are built in layers, weakest first: the table's initial values, the configuration file,
 * its entry for the model, variables, flags. */
#include "cli/options/settings.h"

#include "base/log.h"
#include "cli/options/config.h"
#include "cli/options/operands.h"
#include "cli/options/options.h"
#include "cli/options/suggest.h"
#include "cpu/cpu.h"
#include "formats/json_document.h"
#include "server/kserve/prediction.h"
#include "tune/cache/maintenance.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct cvd_kept_text {
    cvd_kept_text *next;
    char *text;
};

/* A value that came as a variable or a flag. */
typedef struct {
    const cvd_option *option;
    const char *text;
    cvd_spelling spelling;
} assignment;

typedef struct {
    cvd_settings *settings;
    cvd_command_id command;
    const char *const *variables;
    assignment *assignments; /* flags, then variables */
    size_t assignment_count;
    const char **operands;
    size_t operand_count;
} reader;

static cvd_status out_of_memory(cvd_error *err)
{
    return cvd_fail(err, CVD_ENOMEM, "read options: out of host memory");
}

cvd_status cvd_settings_keep(cvd_settings *settings, const char **out, cvd_error *err,
                             const char *format, ...)
{
    cvd_kept_text *kept = malloc(sizeof *kept);
    if (!kept)
        return out_of_memory(err);
    va_list args;
    va_start(args, format);
    const int length = vasprintf(&kept->text, format, args);
    va_end(args);
    if (length < 0) {
        free(kept);
        return out_of_memory(err);
    }
    kept->next = settings->kept;
    settings->kept = kept;
    *out = kept->text;
    return CVD_OK;
}

void cvd_put_parameter(cJSON *parameters, const char *key, const char *value)
{
    cvd_put_text(cJSON_AddObjectToObject(parameters, key), "string_value", value);
}

cvd_status cvd_keep_parameters(cvd_settings *settings, const cJSON *parameters, const char **out,
                               cvd_error *err)
{
    char *json = cJSON_PrintUnformatted(parameters);
    const cvd_status status =
        json ? cvd_settings_keep(settings, out, err, "%s", json) : out_of_memory(err);
    cJSON_free(json);
    return status;
}

void cvd_settings_free(cvd_settings *settings)
{
    while (settings->kept) {
        cvd_kept_text *kept = settings->kept;
        settings->kept = kept->next;
        free(kept->text);
        free(kept);
    }
    free(settings->models);
    free(settings->operands);
    *settings = (cvd_settings){0};
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static cvd_status keep_part(reader *r, const char *text, size_t length, const char **out,
                            cvd_error *err)
{
    return cvd_settings_keep(r->settings, out, err, "%.*s", (int)length, text);
}

static cvd_status assign(reader *r, const cvd_option *option, cvd_spelling spelling,
                         const char *text, size_t length, cvd_error *err)
{
    assignment *grown = reallocarray(r->assignments, r->assignment_count + 1, sizeof *grown);
    if (!grown)
        return out_of_memory(err);
    r->assignments = grown;
    assignment *added = &grown[r->assignment_count++];
    *added = (assignment){.option = option, .spelling = spelling};
    return keep_part(r, text, length, &added->text, err);
}

/* Reads the flag at **at, and moves *at on to its value if that is the next argument. */
static cvd_status read_flag(reader *r, const char *const **at, cvd_error *err)
{
    const char *argument = **at, *flag;
    const size_t length = strcspn(argument, "=");
    CVD_TRY(keep_part(r, argument, length, &flag, err));
    const cvd_option *option = cvd_option_find(flag, CVD_SPELL_FLAG);
    if (!option || !(option->commands & 1U << r->command)) {
        const cvd_suggestion suggestion =
            cvd_suggest_option(flag, (cvd_option_place){CVD_SPELL_FLAG, 1U << r->command, false});
        const char *advice = *suggestion.text ? suggestion.text : "; --help lists the options";
        if (option)
            return cvd_fail(err, CVD_EINVAL, "%s is not an option of this command%s", flag, advice);
        return cvd_fail(err, CVD_EINVAL, "unknown option %s%s", flag, advice);
    }

    const char *value, *next = (*at)[1];
    if (argument[length] == '=')
        value = argument + length + 1;
    else if (option->form == CVD_FORM_SWITCH)
        value = "true";
    else if (next && !starts_with(next, "--"))
        value = *++*at;
    else
        return cvd_fail(err, CVD_EINVAL, "%s needs a value: %s", flag, option->value);
    return assign(r, option, CVD_SPELL_FLAG, value, strlen(value), err);
}

static cvd_status read_arguments(reader *r, const char *const *arguments, cvd_error *err)
{
    bool flags_ended = false;
    for (const char *const *at = arguments; *at; at++) {
        if (flags_ended || **at != '-' || strcmp(*at, "-") == 0)
            r->operands[r->operand_count++] = *at;
        else if (strcmp(*at, "--") == 0)
            flags_ended = true;
        else
            CVD_TRY(read_flag(r, &at, err));
    }
    return CVD_OK;
}

/* For a service named convd, Kubernetes sets CONVD_SERVICE_HOST, CONVD_PORT=tcp://..., and more
 * that start with CONVD_PORT_. A CONVD_PORT that is just a number comes from a person. */
static bool is_from_kubernetes(const char *name, const char *value)
{
    return strstr(name, "_SERVICE_") || strstr(name, "_PORT_") ||
           (strstr(name, "_PORT") && strstr(value, "://"));
}

/* An unknown variable is no error, as the environment is not convd's alone. */
static void warn_of_variable(const reader *r, const char *name, const char *value)
{
    const cvd_option_place place = {CVD_SPELL_VARIABLE, 1U << r->command, false};
    if (!is_from_kubernetes(name, value) && !starts_with(name, "CONVD_TEST_") &&
        strcmp(name, CVD_CPU_ISA_VARIABLE) != 0)
        cvd_log_warning("ignoring unknown variable %s%s", name,
                        cvd_suggest_option(name, place).text);
}

static cvd_status read_variable(reader *r, const char *variable, cvd_error *err)
{
    const char *name, *value = strchr(variable, '=');
    if (!value || !starts_with(variable, "CONVD_"))
        return CVD_OK;
    CVD_TRY(keep_part(r, variable, (size_t)(value++ - variable), &name, err));
    const cvd_option *option = cvd_option_find(name, CVD_SPELL_VARIABLE);
    if (!option) {
        warn_of_variable(r, name, value);
        return CVD_OK;
    }
    const char *separator = option->form != CVD_FORM_REPEATED ? "" : option->is_path ? ":" : ",";
    for (value += strspn(value, separator); *value; value += strspn(value, separator)) {
        const size_t length = strcspn(value, separator);
        CVD_TRY(assign(r, option, CVD_SPELL_VARIABLE, value, length, err));
        value += length;
    }
    return CVD_OK;
}

/* Applies variables, then flags. */
static cvd_status apply(const reader *r, cvd_settings *settings, cvd_model_settings *model,
                        cvd_error *err)
{
    const cvd_spelling order[] = {CVD_SPELL_VARIABLE, CVD_SPELL_FLAG};
    for (size_t s = 0; s < sizeof order / sizeof order[0]; s++) {
        const cvd_option_target target = {.settings = settings, .model = model};
        for (size_t i = 0; i < r->assignment_count; i++)
            if (r->assignments[i].spelling == order[s])
                cvd_option_clear(&target, r->assignments[i].option);
        for (size_t i = 0; i < r->assignment_count; i++) {
            const assignment *given = &r->assignments[i];
            if (given->spelling == order[s] &&
                cvd_option_set(&target, given->option, given->text, err))
                return cvd_wrap(err, "%s", cvd_option_spell(given->option, order[s]).text);
        }
    }
    return CVD_OK;
}

/* Only flags are checked, since one environment or configuration may serve many commands. */
static cvd_status check_needs(const reader *r, cvd_error *err)
{
    for (size_t i = 0; i < r->assignment_count; i++) {
        const cvd_option *option = r->assignments[i].option;
        if (!option->needs || r->assignments[i].spelling != CVD_SPELL_FLAG)
            continue;
        const size_t offset = cvd_option_find(option->needs, CVD_SPELL_FLAG)->offset;
        if (!*(const char *const *)((const char *)r->settings + offset))
            return cvd_fail(err, CVD_EINVAL, "--%s needs %s", option->name, option->needs);
    }
    return CVD_OK;
}

static cvd_status set_initial_values(cvd_settings *settings, cvd_error *err)
{
    settings->common = (cvd_model_settings){.version = 1,
                                            .precision = CVD_DEVICE_PRECISION,
                                            .simulate = CVD_NO_SIMULATION,
                                            .max_batch_delay_ns = CVD_NO_DELAY_GIVEN};
    settings->top = CVD_DEFAULT_TOP;
    settings->cache.older_than_days = CVD_ANY_AGE;
    cvd_option_target target = {.settings = settings, .model = &settings->common};
    for (size_t i = 0; i < cvd_option_count; i++)
        if (cvd_options[i].initial)
            CVD_TRY(cvd_option_set(&target, &cvd_options[i], cvd_options[i].initial, err));
    return CVD_OK;
}

/* The XDG specification says to ignore a relative path. */
static const char *absolute_path_in(const reader *r, const char *name_and_sign)
{
    const size_t length = strlen(name_and_sign);
    for (const char *const *variable = r->variables; *variable; variable++)
        if (starts_with(*variable, name_and_sign) && (*variable)[length] == '/')
            return *variable + length;
    return NULL;
}

static cvd_status set_default_cache(reader *r, cvd_error *err)
{
    const char *folder = absolute_path_in(r, "XDG_CACHE_HOME=");
    const char *home = absolute_path_in(r, "HOME=");
    if (!folder && !home) {
        cvd_log_warning("no tuning cache: HOME and XDG_CACHE_HOME are not set, so give --cache");
        return CVD_OK;
    }
    r->settings->caches.count = 1;
    return cvd_settings_keep(r->settings, &r->settings->caches.items[0], err,
                             "%s%s/convd/tuning.db", folder ? folder : home,
                             folder ? "" : "/.cache");
}

static cvd_status read_all(reader *r, const char *const *arguments, cvd_error *err)
{
    cvd_settings *settings = r->settings;
    CVD_TRY(read_arguments(r, arguments, err));
    for (const char *const *variable = r->variables; *variable; variable++)
        CVD_TRY(read_variable(r, *variable, err));

    CVD_TRY(set_initial_values(settings, err));
    CVD_TRY(apply(r, settings, &settings->common, err));
    if (settings->config) {
        CVD_TRY(cvd_config_apply(settings, settings->config, err));
        CVD_TRY(apply(r, settings, &settings->common, err));
        for (size_t i = 0; i < settings->model_count; i++)
            CVD_TRY(apply(r, NULL, &settings->models[i], err));
    }
    CVD_TRY(check_needs(r, err));
    CVD_TRY(cvd_operands_take(settings, r->command, r->operands, r->operand_count, err));
    if (r->command == CVD_COMMAND_SERVE && settings->serve.log_format == CVD_LOG_FORMAT_JSON)
        cvd_log_use_json();
    CVD_TRY(cvd_operands_find_models(settings, r->command, r->operand_count, err));
    return settings->caches.count == 0 ? set_default_cache(r, err) : CVD_OK;
}

cvd_status cvd_settings_read(cvd_settings *out, cvd_command_id command,
                             const char *const *arguments, const char *const *variables,
                             cvd_error *err)
{
    *out = (cvd_settings){0};
    for (const char *const *at = arguments; *at && strcmp(*at, "--") != 0; at++)
        out->help |= strcmp(*at, "--help") == 0 || strcmp(*at, "-h") == 0;
    if (out->help)
        return CVD_OK;

    size_t count = 0;
    while (arguments[count])
        count++;
    reader r = {.settings = out, .command = command, .variables = variables};
    r.operands = calloc(count + 1, sizeof(char *));
    const cvd_status status = r.operands ? read_all(&r, arguments, err) : out_of_memory(err);
    free(r.operands);
    free(r.assignments);
    return status;
}
