#include "formats/triton/config.h"

#include "base/arith.h"
#include "formats/json_document.h"
#include "formats/triton/keys.h"
#include "formats/triton/pbtxt.h"
#include "graph/graph.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* An enum's value may be written as its name or its number, so these are in the numbers' order. */
static const char *const formats[] = {"FORMAT_NONE", "FORMAT_NHWC", "FORMAT_NCHW"};
static const char *const data_types[] = {"TYPE_INVALID", "TYPE_BOOL",   "TYPE_UINT8", "TYPE_UINT16",
                                         "TYPE_UINT32",  "TYPE_UINT64", "TYPE_INT8",  "TYPE_INT16",
                                         "TYPE_INT32",   "TYPE_INT64",  "TYPE_FP16",  "TYPE_FP32",
                                         "TYPE_FP64",    "TYPE_STRING", "TYPE_BF16"};

static cvd_status read_integer(const cJSON *field, int64_t least, int64_t most, int64_t *out,
                               cvd_error *err)
{
    char *end;
    errno = 0;
    *out = strtoll(field->valuestring, &end, 0);
    if (errno || end == field->valuestring || *end || *out < least || *out > most)
        return cvd_fail(err, CVD_EINVAL, "%s is \"%.40s\", expected %" PRId64 " to %" PRId64,
                        field->string, field->valuestring, least, most);
    return CVD_OK;
}

/* *out is 0 if the key is absent. */
static cvd_status read_count(const cJSON *message, const char *key, int *out, cvd_error *err)
{
    const cJSON *field = cvd_json_find(message, key);
    int64_t count = 0;
    if (field)
        CVD_TRY(read_integer(field, 0, INT_MAX, &count, err));
    *out = (int)count;
    return CVD_OK;
}

/* *out is 0 if the key is absent. */
static cvd_status read_enum(const cJSON *message, const char *key, const char *const *names,
                            int64_t count, int64_t *out, cvd_error *err)
{
    const cJSON *field = cvd_json_find(message, key);
    for (*out = 0; *out < count; ++*out)
        if (!field || strcmp(field->valuestring, names[*out]) == 0)
            return CVD_OK;
    if (read_integer(field, 0, count - 1, out, err) == CVD_OK)
        return CVD_OK;
    return cvd_fail(err, CVD_EINVAL, "%s is \"%.40s\", expected a name such as %s", key,
                    field->valuestring, cvd_nearest_word(field->valuestring, names, (size_t)count));
}

static cvd_status read_sizes(const cJSON *message, const char *key, int most_axes, cvd_shape *out,
                             cvd_error *err)
{
    *out = (cvd_shape){0};
    for (const cJSON *field = message->child; field; field = field->next) {
        if (strcmp(field->string, key) != 0)
            continue;
        if (out->rank == most_axes)
            return cvd_fail(err, CVD_EINVAL, "%s has more than %d sizes", key, most_axes);
        CVD_TRY(read_integer(field, -1, INT_MAX, &out->dims[out->rank++], err));
    }
    return CVD_OK;
}

static cvd_status read_tensor(const cJSON *message, int most_axes, cvd_triton_tensor *out,
                              cvd_error *err)
{
    int64_t type, format;
    CVD_TRY(read_enum(message, "data_type", data_types, CVD_COUNT(data_types), &type, err));
    CVD_TRY(read_enum(message, "format", formats, CVD_COUNT(formats), &format, err));
    out->data_type = type ? data_types[type] : "";
    out->format = (cvd_image_format)format;
    out->label_file = cvd_get_text(message, "label_filename");
    CVD_TRY(read_sizes(message, "dims", most_axes, &out->dims, err));
    out->file_dims = out->dims;
    const cJSON *reshape = cvd_json_find(message, "reshape");
    out->reshaped = reshape != NULL;
    return reshape ? read_sizes(reshape, "shape", most_axes, &out->file_dims, err) : CVD_OK;
}

/* role is "input" or "output". */
static cvd_status read_tensors(const cvd_triton_config *config, const char *role,
                               cvd_triton_tensors *out, cvd_error *err)
{
    out->items = calloc(CVD_MAX_PORTS, sizeof *out->items);
    if (!out->items)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    for (const cJSON *field = config->tree->child; field; field = field->next) {
        if (strcmp(field->string, role) != 0)
            continue;
        if (out->count == CVD_MAX_PORTS)
            return cvd_fail(err, CVD_EINVAL, "it has more than %d %ss", CVD_MAX_PORTS, role);
        cvd_triton_tensor *tensor = &out->items[out->count++];
        tensor->name = cvd_get_text(field, "name");
        for (const cvd_triton_tensor *earlier = out->items; earlier < tensor; earlier++)
            if (strcmp(earlier->name, tensor->name) == 0)
                return cvd_fail(err, CVD_EINVAL, "%s \"%.80s\" is given twice", role, tensor->name);
        if (read_tensor(field, CVD_MAX_RANK - (config->max_batch > 0), tensor, err))
            return cvd_wrap(err, "%s \"%.80s\"", role, tensor->name);
    }
    return CVD_OK;
}

/* These backends only run a network, so an ONNX export of their model gives the same answers.
 * A platform's name starts with its backend's. */
static bool only_runs_networks(const char *backend)
{
    static const char *const names[] = {"convd",    "onnxruntime", "openvino",
                                        "tensorrt", "pytorch",     "tensorflow"};
    for (size_t i = 0; i < CVD_COUNT(names); i++) {
        const size_t length = strlen(names[i]);
        if (strncmp(backend, names[i], length) == 0 && strchr("_", backend[length]))
            return true;
    }
    return !*backend;
}

static cvd_status read_backend(cvd_triton_config *config, cvd_error *err)
{
    const char *file_name = cvd_get_text(config->tree, "default_model_filename");
    config->file_name = *file_name ? file_name : NULL;
    const char *const keys[] = {"backend", "platform", "runtime"};
    for (size_t i = 0; i < CVD_COUNT(keys); i++) {
        const char *value = cvd_get_text(config->tree, keys[i]);
        config->names_onnx |= strstr(value, "onnx") != NULL;
        const bool is_library = strncmp(value, "libtriton_", strlen("libtriton_")) == 0;
        config->is_foreign = !is_library && !only_runs_networks(value);
        if (config->is_foreign)
            return cvd_fail(err, CVD_EINVAL,
                            "its %s is \"%.40s\", and convd runs only the network in a file",
                            keys[i], value);
    }
    config->is_foreign = cvd_json_find(config->tree, "ensemble_scheduling") != NULL;
    return CVD_OK;
}

static cvd_status read_version_policy(cvd_triton_config *config, cvd_error *err)
{
    const cJSON *policy = cvd_json_find(config->tree, "version_policy");
    if (cJSON_GetArraySize(policy) > 1)
        return cvd_fail(err, CVD_EINVAL, "version_policy takes one of latest, all and specific");
    int latest_count;
    CVD_TRY(read_count(cvd_json_find(policy, "latest"), "num_versions", &latest_count, err));
    const cJSON *specific = cvd_triton_specific_versions(config);
    config->older_versions =
        specific || cvd_json_find(policy, "all") ? INT_MAX : (int)cvd_max(latest_count - 1, 0);
    if (specific && !specific->child)
        return cvd_fail(err, CVD_EINVAL, "version_policy.specific names no version");
    int64_t version;
    for (const cJSON *field = specific ? specific->child : NULL; field; field = field->next)
        CVD_TRY(read_integer(field, 0, INT64_MAX, &version, err));
    return CVD_OK;
}

/* An absent max_batch_size is 0 where the shapes are spelt out. Otherwise Triton fills it in from
 * the file, as convd does. */
static bool is_unbatched(const cvd_triton_config *config)
{
    bool stated = config->states_max_batch;
    for (int i = 0; i < config->inputs.count; i++)
        stated |= config->inputs.items[i].dims.rank > 0;
    for (int i = 0; i < config->outputs.count; i++)
        stated |= config->outputs.items[i].reshaped;
    return stated && config->max_batch == 0;
}

cvd_status cvd_triton_config_parse(cvd_triton_config *out, const char *text, cvd_error *err)
{
    *out = (cvd_triton_config){0};
    CVD_TRY(cvd_pbtxt_parse(&out->tree, text, err));
    CVD_TRY(read_backend(out, err));
    CVD_TRY(cvd_triton_check_keys(out->tree, &out->ignored, err));
    CVD_TRY(read_version_policy(out, err));
    CVD_TRY(read_count(out->tree, "max_batch_size", &out->max_batch, err));
    CVD_TRY(read_count(cvd_json_find(out->tree, "dynamic_batching"), "max_queue_delay_microseconds",
                       &out->max_delay_us, err));
    CVD_TRY(read_tensors(out, "input", &out->inputs, err));
    CVD_TRY(read_tensors(out, "output", &out->outputs, err));
    out->states_max_batch = cvd_json_find(out->tree, "max_batch_size") != NULL;
    out->unbatched = is_unbatched(out);
    return CVD_OK;
}

void cvd_triton_config_free(cvd_triton_config *config)
{
    cJSON_Delete(config->tree);
    free(config->inputs.items);
    free(config->outputs.items);
    cvd_text_free(&config->ignored);
    *config = (cvd_triton_config){0};
}

const cvd_triton_tensor *cvd_triton_sized_input(const cvd_triton_config *config, const char *name)
{
    for (int i = 0; config && i < config->inputs.count; i++) {
        const cvd_triton_tensor *input = &config->inputs.items[i];
        if (strcmp(input->name, name) == 0 && input->file_dims.rank > 0)
            return input;
    }
    return NULL;
}

const cJSON *cvd_triton_specific_versions(const cvd_triton_config *config)
{
    return cvd_json_find(cvd_json_find(config->tree, "version_policy"), "specific");
}

bool cvd_triton_allows_version(const cvd_triton_config *config, int64_t version)
{
    const cJSON *specific = cvd_triton_specific_versions(config);
    for (const cJSON *field = specific ? specific->child : NULL; field; field = field->next)
        if (strtoll(field->valuestring, NULL, 0) == version)
            return true;
    return !specific;
}
