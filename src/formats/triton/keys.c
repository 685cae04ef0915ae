/* The table follows ModelConfig in Triton's model_config.proto. A key that is not in it is refused,
 * since nobody can tell whether a misspelt or newer one would have changed the answers. */
#include "formats/triton/keys.h"

#include "base/arith.h"
#include "formats/json.h"

#include <stdio.h>
#include <string.h>

typedef enum {
    VALUE,
    VALUES,
    MESSAGE,
    MESSAGES,
    IGNORED, /* with all that it holds: it bears on speed, order or monitoring alone */
    REFUSED  /* unless it is false */
} treatment;

typedef struct {
    const char *outer, *name; /* outer is the name of the message that holds it */
    treatment treatment;
    const char *reason; /* for a refusal */
} key;

#define ONLY_TENSORRT "only TensorRT plans have such tensors"
#define NOT_RAGGED "convd does not make ragged batches"

static const key keys[] = {
    {"", "name", VALUE, NULL},
    {"", "platform", VALUE, NULL},
    {"", "backend", VALUE, NULL},
    {"", "runtime", VALUE, NULL},
    {"", "default_model_filename", VALUE, NULL},
    {"", "max_batch_size", VALUE, NULL},
    {"", "version_policy", MESSAGE, NULL},
    {"", "input", MESSAGES, NULL},
    {"", "output", MESSAGES, NULL},
    {"", "dynamic_batching", MESSAGE, NULL},
    {"", "parameters", MESSAGES, NULL},
    {"", "model_transaction_policy", MESSAGE, NULL},
    {"", "model_repository_agents", MESSAGE, NULL},
    {"", "optimization", IGNORED, NULL},
    {"", "instance_group", IGNORED, NULL},
    {"", "model_warmup", IGNORED, NULL},
    {"", "response_cache", IGNORED, NULL},
    {"", "metric_tags", IGNORED, NULL},
    {"", "model_metrics", IGNORED, NULL},
    {"", "model_operations", IGNORED, NULL}, /* a file that needs such an operator is refused */
    {"", "sequence_batching", REFUSED, "convd keeps no state between requests"},
    {"", "ensemble_scheduling", REFUSED, "convd does not run ensembles"},
    {"", "batch_input", REFUSED, NOT_RAGGED},
    {"", "batch_output", REFUSED, NOT_RAGGED},
    {"", "cc_model_filenames", REFUSED,
     "convd takes one file for every GPU, which default_model_filename may name"},

    {"version_policy", "latest", MESSAGE, NULL},
    {"version_policy", "all", MESSAGE, NULL},
    {"version_policy", "specific", MESSAGE, NULL},
    {"latest", "num_versions", VALUE, NULL},
    {"specific", "versions", VALUES, NULL},

    {"input", "name", VALUE, NULL},
    {"input", "data_type", VALUE, NULL},
    {"input", "format", VALUE, NULL},
    {"input", "dims", VALUES, NULL},
    {"input", "reshape", MESSAGE, NULL},
    {"input", "optional", REFUSED, "convd needs every input in every request"},
    {"input", "allow_ragged_batch", REFUSED, NOT_RAGGED},
    {"input", "is_shape_tensor", REFUSED, ONLY_TENSORRT},
    {"input", "is_non_linear_format_io", REFUSED, ONLY_TENSORRT},
    {"output", "name", VALUE, NULL},
    {"output", "data_type", VALUE, NULL},
    {"output", "dims", VALUES, NULL},
    {"output", "reshape", MESSAGE, NULL},
    {"output", "label_filename", VALUE, NULL},
    {"output", "is_shape_tensor", REFUSED, ONLY_TENSORRT},
    {"output", "is_non_linear_format_io", REFUSED, ONLY_TENSORRT},
    {"reshape", "shape", VALUES, NULL},

    {"dynamic_batching", "max_queue_delay_microseconds", VALUE, NULL},
    {"dynamic_batching", "preferred_batch_size", IGNORED, NULL},
    {"dynamic_batching", "preserve_ordering", IGNORED, NULL},
    {"dynamic_batching", "priority_levels", IGNORED, NULL},
    {"dynamic_batching", "default_priority_level", IGNORED, NULL},
    {"dynamic_batching", "default_queue_policy", IGNORED, NULL},
    {"dynamic_batching", "priority_queue_policy", IGNORED, NULL},

    {"parameters", "key", VALUE, NULL},
    {"parameters", "value", MESSAGE, NULL},
    {"value", "string_value", VALUE, NULL},
    {"model_transaction_policy", "decoupled", REFUSED, "convd gives one reply to each request"},
    {"model_repository_agents", "agents", REFUSED,
     "convd runs no agents, so the files would be neither checked nor changed"},
};

typedef struct {
    cvd_text *ignored;
    bool listed[CVD_COUNT(keys)];
} walk;

static cvd_status find_key(const char *outer, const char *name, const char *path, const key **out,
                           cvd_error *err)
{
    const char *siblings[CVD_COUNT(keys)];
    size_t count = 0;
    for (*out = keys; *out < keys + CVD_COUNT(keys); ++*out) {
        if (strcmp((*out)->outer, outer) != 0)
            continue;
        if (strcmp((*out)->name, name) == 0)
            return CVD_OK;
        siblings[count++] = (*out)->name;
    }
    const char *near = cvd_near_word(name, siblings, count);
    if (near)
        return cvd_fail(err, CVD_EINVAL, "unknown key %s; did you mean %s?", path, near);
    return cvd_fail(err, CVD_EINVAL, "unknown key %s", path);
}

static bool is_false(const cJSON *field)
{
    static const char *const spellings[] = {"false", "False", "f", "0"};
    for (size_t i = 0; cJSON_IsString(field) && i < CVD_COUNT(spellings); i++)
        if (strcmp(field->valuestring, spellings[i]) == 0)
            return true;
    return false;
}

static cvd_status check_form(const cJSON *message, const cJSON *field, const key *known,
                             const char *path, cvd_error *err)
{
    const bool is_message = known->treatment == MESSAGE || known->treatment == MESSAGES;
    const bool repeats = known->treatment == VALUES || known->treatment == MESSAGES;
    if (is_message != cJSON_IsObject(field))
        return cvd_fail(err, CVD_EINVAL, "%s must be %s", path,
                        is_message ? "a message in braces" : "a value without braces");
    if (!repeats && cvd_json_find(message, field->string) != field)
        return cvd_fail(err, CVD_EINVAL, "%s is given twice", path);
    return CVD_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion): it goes no deeper than the table */
static cvd_status check_message(walk *w, const cJSON *message, const char *prefix, cvd_error *err)
{
    for (const cJSON *field = message->child; field; field = field->next) {
        char path[256];
        snprintf(path, sizeof path, "%.128s%s%.80s", prefix, *prefix ? "." : "", field->string);
        const key *known;
        CVD_TRY(find_key(*prefix ? message->string : "", field->string, path, &known, err));
        if (known->treatment == REFUSED) {
            if (!is_false(field))
                return cvd_fail(err, CVD_EINVAL, "%s cannot be honoured: %s", path, known->reason);
        } else if (known->treatment == IGNORED) {
            if (!w->listed[known - keys])
                cvd_text_printf(w->ignored, "%s%s", w->ignored->length ? ", " : "", path);
            w->listed[known - keys] = true;
        } else {
            CVD_TRY(check_form(message, field, known, path, err));
            CVD_TRY(check_message(w, field, path, err));
        }
    }
    return CVD_OK;
}

cvd_status cvd_triton_check_keys(const cJSON *root, cvd_text *ignored, cvd_error *err)
{
    return check_message(&(walk){.ignored = ignored}, root, "", err);
}
