#include "formats/scales/scales_file.h"

#include "base/log.h"
#include "formats/json.h"
#include "formats/text_file.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static cvd_status to_scale(const cJSON *value, float *out, cvd_error *err)
{
    const double scale = cJSON_GetNumberValue(value);
    if (!(scale >= FLT_MIN && scale <= FLT_MAX))
        return cvd_json_mismatch(value, "a number above 0 that fits fp32", err);
    *out = (float)scale;
    return CVD_OK;
}

static cvd_status to_float(const cJSON *value, float *out, cvd_error *err)
{
    const double number = cJSON_GetNumberValue(value);
    if (!(fabs(number) < 0x1.ffffffp127)) /* from which it would round to infinity */
        return cvd_json_mismatch(value, "a number that fits fp32", err);
    *out = (float)number;
    return CVD_OK;
}

static cvd_status read_list(float *out, const cJSON *object, const char *key, int filters,
                            cvd_status (*convert)(const cJSON *, float *, cvd_error *),
                            cvd_error *err)
{
    const cJSON *list = cvd_json_find(object, key);
    if (!cJSON_IsArray(list) || cJSON_GetArraySize(list) != filters)
        return cvd_fail(err, CVD_EINVAL, "\"%s\" must list %d numbers, one per filter", key,
                        filters);
    int k = 0;
    for (const cJSON *value = list->child; value; value = value->next, k++)
        if (convert(value, &out[k], err))
            return cvd_wrap(err, "%s[%d]", key, k);
    return CVD_OK;
}

/* What one entry of the file fills. */
typedef struct {
    cvd_tensor_scales *tensor;
    cvd_layer_scales *conv; /* NULL unless a dense convolution writes the tensor */
    int filters;
} target;

static cvd_status read_type(const target *to, cvd_quant_type type, const cJSON *object,
                            cvd_error *err)
{
    static const char *const conv_keys[] = {"scale", "weight_scales", "bias_shifts", "keep_fp16",
                                            NULL};
    static const char *const other_keys[] = {"scale", NULL};
    CVD_TRY(cvd_json_check_keys(object, to->conv ? conv_keys : other_keys, err));
    CVD_TRY(cvd_json_require(object, "scale", err));
    CVD_TRY(to_scale(cvd_json_find(object, "scale"), &to->tensor->scale[type], err));
    if (!to->conv)
        return CVD_OK;
    const char *reason = NULL;
    CVD_TRY(cvd_json_get_string(object, "keep_fp16", &reason, err));
    if (reason && !(to->conv->fp16_reason[type] = strdup(reason)))
        return cvd_fail(err, CVD_ENOMEM, "out of memory");
    CVD_TRY(read_list(to->conv->weight_scales[type], object, "weight_scales", to->filters, to_scale,
                      err));
    return read_list(to->conv->bias_shifts[type], object, "bias_shifts", to->filters, to_float,
                     err);
}

static cvd_status read_entry(const target *to, const cJSON *entry, cvd_error *err)
{
    static const char *const keys[] = {"least", "most", "never_negative", "int8", "fp8", NULL};
    if (!entry)
        return cvd_fail(err, CVD_EINVAL, "the file has no scales for it");
    if (cvd_json_find(entry, "keep_fp16"))
        return cvd_fail(err, CVD_EINVAL, "\"keep_fp16\" belongs inside \"int8\" or \"fp8\"");
    CVD_TRY(cvd_json_check_keys(entry, keys, err));
    for (int i = 0; keys[i]; i++)
        CVD_TRY(cvd_json_require(entry, keys[i], err));
    CVD_TRY(to_float(cvd_json_find(entry, "least"), &to->tensor->least, err));
    CVD_TRY(to_float(cvd_json_find(entry, "most"), &to->tensor->most, err));
    const bool proven = to->tensor->never_negative;
    CVD_TRY(cvd_json_get_bool(entry, "never_negative", &to->tensor->never_negative, err));
    if (to->tensor->never_negative && !proven)
        return cvd_fail(err, CVD_EINVAL, "it is marked \"never_negative\", but may be negative");
    for (cvd_quant_type type = 0; type < CVD_QUANT_TYPES; type++)
        if (read_type(to, type, cvd_json_find(entry, cvd_quant_type_name(type)), err))
            return cvd_wrap(err, "%s", cvd_quant_type_name(type));
    return CVD_OK;
}

/* The format is checked first, since another one may have other keys. */
static cvd_status check_header(const cJSON *root, uint64_t weights_hash, cvd_error *err)
{
    static const char *const keys[] = {"format", "weights_hash", "pixels_hash",
                                       "inputs", "layers",       NULL};
    int format = 0;
    const char *hash = NULL;
    CVD_TRY(cvd_json_get_int(root, "format", 1, INT32_MAX, &format, err));
    if (format > CVD_SCALES_FORMAT)
        return cvd_fail(err, CVD_EINVAL, "it has format %d, and this convd reads format %d", format,
                        CVD_SCALES_FORMAT);
    CVD_TRY(cvd_json_get_string(root, "weights_hash", &hash, err));
    if (!format || !hash)
        return cvd_fail(err, CVD_EINVAL, "it is no scales file, since it lacks \"%s\"",
                        format ? "weights_hash" : "format");
    CVD_TRY(cvd_json_check_keys(root, keys, err));
    char wanted[17];
    snprintf(wanted, sizeof wanted, "%016" PRIx64, weights_hash);
    if (strcmp(hash, wanted) != 0)
        return cvd_fail(err, CVD_EINVAL, "it is for other weights (hash %.32s, not the model's %s)",
                        hash, wanted);
    return CVD_OK;
}

/* A mismatch is only a warning, since callers who send floats do their own scaling. */
static cvd_status check_pixels(const cJSON *root, const char *path, uint64_t pixels_hash,
                               cvd_error *err)
{
    char wanted[17];
    const char *hash = wanted;
    snprintf(wanted, sizeof wanted, "%016" PRIx64, pixels_hash);
    CVD_TRY(cvd_json_get_string(root, "pixels_hash", &hash, err));
    if (strcmp(hash, wanted) != 0)
        cvd_log_warning("scales %s were found with another --scale, --mean or --std; if that "
                        "changes the inputs' range, calibrate again",
                        path);
    return CVD_OK;
}

static cvd_status read_root(cvd_scales *scales, const cJSON *root, const cvd_graph *graph,
                            cvd_error *err)
{
    CVD_TRY(check_header(root, scales->weights_hash, err));
    const cJSON *inputs = cvd_json_find(root, "inputs"), *layers = cvd_json_find(root, "layers");
    for (int i = 0; i < graph->input_count; i++) {
        const cvd_port *port = &graph->inputs[i];
        const target to = {.tensor = &scales->tensors[port->tensor]};
        if (read_entry(&to, cvd_json_find(inputs, port->name), err))
            return cvd_wrap(err, "input %s", port->name);
    }
    for (int l = 0; l < graph->layer_count; l++) {
        const cvd_layer *layer = &graph->layers[l];
        const target to = {&scales->tensors[layer->outputs[0]],
                           cvd_layer_is_dense_conv(layer) ? &scales->layers[l] : NULL,
                           layer->operation.conv.filters};
        if (read_entry(&to, cvd_json_find(layers, layer->name), err))
            return cvd_wrap(err, "layer %s", layer->name);
    }
    return CVD_OK;
}

static cvd_status blame_file(const char *path, cvd_error *err)
{
    const cvd_error cause = *err;
    return cvd_fail(
        err, cause.status,
        "scales %.300s: %.600s; `convd calibrate MODEL FOLDER` writes a file that suits",
        path ? path : "at this size", cause.text);
}

cvd_status cvd_scales_read_text(cvd_text *out, const char *path, cvd_error *err)
{
    return cvd_text_file_read(out, path, "a scales file", err) ? blame_file(path, err) : CVD_OK;
}

cvd_status cvd_scales_parse(cvd_scales **out, const char *text, const char *path,
                            const cvd_graph *graph, cvd_error *err)
{
    cJSON *root = NULL;
    cvd_scales *scales = NULL;
    const bool failed = cvd_json_parse(&root, text, err) ||
                        cvd_scales_create(&scales, graph, err) ||
                        read_root(scales, root, graph, err) ||
                        (path && check_pixels(root, path, scales->pixels_hash, err));
    cJSON_Delete(root);
    if (!failed) {
        *out = scales;
        return CVD_OK;
    }
    cvd_scales_destroy(scales);
    return blame_file(path, err);
}

cvd_status cvd_scales_read(cvd_scales **out, const char *path, const cvd_graph *graph,
                           cvd_error *err)
{
    cvd_text text = {0};
    cvd_status status = cvd_scales_read_text(&text, path, err);
    if (status == CVD_OK)
        status = cvd_scales_parse(out, text.data, path, graph, err);
    cvd_text_free(&text);
    return status;
}
