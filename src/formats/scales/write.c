#include "formats/scales/scales_file.h"

#include "formats/json_document.h"
#include "formats/text_file.h"

#include <errno.h>
#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    char text[32];
} float_digits;

/* The fewest digits that read back as the same float. cJSON would print a double's 17. */
static float_digits shortest(float value)
{
    float_digits out;
    for (int digits = FLT_DIG; digits <= FLT_DECIMAL_DIG; digits++) {
        snprintf(out.text, sizeof out.text, "%.*g", digits, value);
        if ((float)strtod(out.text, NULL) == value)
            break;
    }
    return out;
}

/* The put_ functions give false if memory ran out. */
static bool put_list(cJSON *object, const char *key, const float *values, int count)
{
    cJSON *list = cJSON_AddArrayToObject(object, key);
    bool ok = list;
    for (int i = 0; ok && i < count; i++)
        ok = cJSON_AddItemToArray(list, cJSON_CreateRaw(shortest(values[i]).text));
    return ok;
}

static bool put_tensor(cJSON *entry, const cvd_tensor_scales *tensor, const cvd_layer_scales *layer,
                       int filters)
{
    bool ok = cJSON_AddRawToObject(entry, "least", shortest(tensor->least).text) &&
              cJSON_AddRawToObject(entry, "most", shortest(tensor->most).text) &&
              cJSON_AddBoolToObject(entry, "never_negative", tensor->never_negative);
    for (cvd_quant_type type = 0; ok && type < CVD_QUANT_TYPES; type++) {
        cJSON *typed = cJSON_AddObjectToObject(entry, cvd_quant_type_name(type));
        ok = cJSON_AddRawToObject(typed, "scale", shortest(tensor->scale[type]).text);
        if (ok && layer->fp16_reason[type])
            ok = cvd_put_text(typed, "keep_fp16", layer->fp16_reason[type]);
        if (ok && layer->weight_scales[type])
            ok = put_list(typed, "weight_scales", layer->weight_scales[type], filters) &&
                 put_list(typed, "bias_shifts", layer->bias_shifts[type], filters);
    }
    return ok;
}

static bool put_scales(cJSON *root, const cvd_scales *scales, const cvd_graph *graph)
{
    bool ok = cvd_put_count(root, "format", CVD_SCALES_FORMAT) &&
              cvd_put_hash(root, "weights_hash", scales->weights_hash) &&
              cvd_put_hash(root, "pixels_hash", scales->pixels_hash);
    cJSON *inputs = cJSON_AddObjectToObject(root, "inputs");
    for (int i = 0; ok && i < graph->input_count; i++)
        ok = put_tensor(cJSON_AddObjectToObject(inputs, graph->inputs[i].name),
                        &scales->tensors[graph->inputs[i].tensor], &(cvd_layer_scales){0}, 0);
    cJSON *layers = cJSON_AddObjectToObject(root, "layers");
    for (int l = 0; ok && l < graph->layer_count; l++) {
        const cvd_layer *layer = &graph->layers[l];
        ok = put_tensor(cJSON_AddObjectToObject(layers, layer->name),
                        &scales->tensors[layer->outputs[0]], &scales->layers[l],
                        layer->operation.conv.filters);
    }
    return ok;
}

static cvd_status create_file(const char *path, const char *json, cvd_error *err)
{
    if (!json)
        return cvd_fail(err, CVD_ENOMEM, "write %s: out of memory", path);
    if (strlen(json) >= CVD_MAX_TEXT_BYTES)
        return cvd_fail(
            err, CVD_EINVAL,
            "write %s: the model has too many filters for a scales file, whose limit is %d MiB",
            path, CVD_MAX_TEXT_BYTES >> 20);
    FILE *file = fopen(path, "wbxe");
    if (!file)
        return cvd_fail(err, CVD_EIO, "create %s: %s", path, strerror(errno));
    const bool whole = fprintf(file, "%s\n", json) > 0;
    if (fclose(file) == 0 && whole)
        return CVD_OK;
    cvd_error_set(err, CVD_EIO, "write %s: %s", path, strerror(errno));
    remove(path);
    return CVD_EIO;
}

cvd_status cvd_scales_write(const cvd_scales *scales, const cvd_graph *graph, const char *path,
                            cvd_error *err)
{
    cJSON *root = cJSON_CreateObject();
    char *json = put_scales(root, scales, graph) ? cJSON_Print(root) : NULL;
    cJSON_Delete(root);
    const cvd_status status = create_file(path, json, err);
    cJSON_free(json);
    return status;
}
