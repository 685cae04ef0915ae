/* Printed by hand, so that a list of weight scales is one line and a float has no spare digits. */
#include "formats/scales/scales_file.h"

#include "base/escape.h"
#include "formats/text_file.h"

#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* With as few digits as give the same float back. */
static void put_float(cvd_text *out, const char *before, float value)
{
    char text[32];
    for (int digits = FLT_DIG; digits <= FLT_DECIMAL_DIG; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if ((float)strtod(text, NULL) == value)
            break;
    }
    cvd_text_printf(out, "%s%s", before, text);
}

static void put_list(cvd_text *out, const char *key, const float *values, int count)
{
    cvd_text_printf(out, ",\n        \"%s\": [", key);
    for (int i = 0; i < count; i++)
        put_float(out, i ? "," : "", values[i]);
    cvd_text_printf(out, "]");
}

/* Leaves the entry open. */
static void put_tensor(cvd_text *out, bool first, const char *name, const cvd_tensor_scales *tensor)
{
    cvd_text_printf(out, "%s\n    ", first ? "" : ",");
    cvd_json_append_string(out, name);
    put_float(out, ": {\"least\": ", tensor->least);
    put_float(out, ", \"most\": ", tensor->most);
    cvd_text_printf(out, ", \"never_negative\": %s", tensor->never_negative ? "true" : "false");
}

static void put_type(cvd_text *out, cvd_quant_type type, const cvd_tensor_scales *tensor,
                     const cvd_layer_scales *layer, int filters)
{
    const float *weights = layer->weight_scales[type];
    cvd_text_printf(out, ",%s\"%s\": ", weights ? "\n      " : " ", cvd_quant_type_name(type));
    put_float(out, "{\"scale\": ", tensor->scale[type]);
    if (layer->fp16_reason[type]) {
        cvd_text_printf(out, ", \"keep_fp16\": ");
        cvd_json_append_string(out, layer->fp16_reason[type]);
    }
    if (weights) {
        put_list(out, "weight_scales", weights, filters);
        put_list(out, "bias_shifts", layer->bias_shifts[type], filters);
    }
    cvd_text_printf(out, "}");
}

static void put_scales(cvd_text *out, const cvd_scales *scales, const cvd_graph *graph)
{
    cvd_text_printf(out, "{\n  \"format\": %d,\n  \"weights_hash\": \"%016" PRIx64 "\",\n",
                    CVD_SCALES_FORMAT, scales->weights_hash);
    cvd_text_printf(out, "  \"pixels_hash\": \"%016" PRIx64 "\",\n", scales->pixels_hash);
    cvd_text_printf(out, "  \"inputs\": {");
    for (int i = 0; i < graph->input_count; i++) {
        const cvd_tensor_scales *tensor = &scales->tensors[graph->inputs[i].tensor];
        put_tensor(out, i == 0, graph->inputs[i].name, tensor);
        for (cvd_quant_type type = 0; type < CVD_QUANT_TYPES; type++)
            put_type(out, type, tensor, &(cvd_layer_scales){0}, 0);
        cvd_text_printf(out, "}");
    }
    cvd_text_printf(out, "\n  },\n  \"layers\": {");
    for (int l = 0; l < graph->layer_count; l++) {
        const cvd_layer *layer = &graph->layers[l];
        const cvd_tensor_scales *tensor = &scales->tensors[layer->outputs[0]];
        put_tensor(out, l == 0, layer->name, tensor);
        for (cvd_quant_type type = 0; type < CVD_QUANT_TYPES; type++)
            put_type(out, type, tensor, &scales->layers[l], layer->operation.filters);
        cvd_text_printf(out, "}");
    }
    cvd_text_printf(out, "\n  }\n}\n");
}

static cvd_status create_file(const char *path, const cvd_text *text, cvd_error *err)
{
    if (text->failed)
        return cvd_fail(err, CVD_ENOMEM, "write %s: out of memory", path);
    if (text->length > CVD_MAX_TEXT_BYTES)
        return cvd_fail(
            err, CVD_EINVAL,
            "write %s: the model has too many filters for a scales file, whose limit is %d MiB",
            path, CVD_MAX_TEXT_BYTES >> 20);
    FILE *file = fopen(path, "wbxe");
    if (!file)
        return cvd_fail(err, CVD_EIO, "create %s: %s", path, strerror(errno));
    const bool whole = fwrite(text->data, 1, text->length, file) == text->length;
    if (fclose(file) == 0 && whole)
        return CVD_OK;
    cvd_error_set(err, CVD_EIO, "write %s: %s", path, strerror(errno));
    remove(path);
    return CVD_EIO;
}

cvd_status cvd_scales_write(const cvd_scales *scales, const cvd_graph *graph, const char *path,
                            cvd_error *err)
{
    cvd_text text = {0};
    put_scales(&text, scales, graph);
    const cvd_status status = create_file(path, &text, err);
    cvd_text_free(&text);
    return status;
}
