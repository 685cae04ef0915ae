/* Each layer gets one line. A fused layer is written as its parts, which loading fuses again. */
#include "formats/layer_list/write.h"

#include "formats/json_document.h"
#include "formats/layer_list/attributes.h"
#include "formats/layer_list/ports.h"
#include "formats/load.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LIST, WEIGHTS, LABELS, FILE_COUNT };

typedef struct {
    char text[384];
} part_name;

static part_name name_part(const char *name, const char *suffix)
{
    part_name part;
    snprintf(part.text, sizeof part.text, "%s%s", name, suffix);
    return part;
}

static bool has_residual(const cvd_layer *layer)
{
    return cvd_op_convolves(layer->operation.op) && layer->input_count > 1;
}

static bool has_fused_relu(const cvd_layer *layer)
{
    return layer->operation.op != CVD_OP_IDENTITY &&
           layer->operation.activation == CVD_ACTIVATION_RELU;
}

/* The name of the input, or of the last part of the layer, that makes a tensor. */
static cJSON *source_of(const cvd_graph *graph, int tensor)
{
    if (graph->tensors[tensor].producer == CVD_NO_LAYER) {
        const cvd_port *input = graph->inputs;
        while (input->tensor != tensor)
            input++;
        return cJSON_CreateString(input->name);
    }
    const cvd_layer *layer = &graph->layers[graph->tensors[tensor].producer];
    const char *suffix = has_fused_relu(layer) ? "#relu" : has_residual(layer) ? "#add" : "";
    char further[16];
    for (int i = 1; i < layer->output_count; i++)
        if (layer->outputs[i] == tensor && snprintf(further, sizeof further, ":%d", i))
            suffix = further;
    return cJSON_CreateString(name_part(layer->name, suffix).text);
}

static cJSON *put_part(cJSON *layers, const char *name, const char *suffix, const char *op)
{
    cJSON *object = cvd_put_row(layers);
    cvd_put_text(object, "name", name_part(name, suffix).text);
    cvd_put_text(object, "op", op);
    return object;
}

static void put_layer(cJSON *layers, const cvd_graph *graph, const cvd_layer *layer)
{
    const cvd_op op = layer->operation.op;
    cJSON *object =
        put_part(layers, layer->name, "", op == CVD_OP_IDENTITY ? "relu" : cvd_op_name(op));
    cJSON *from = cJSON_AddArrayToObject(object, "from");
    for (int i = 0; i < layer->input_count - has_residual(layer); i++)
        cJSON_AddItemToArray(from, source_of(graph, layer->inputs[i]));
    cvd_layer_put_attributes(object, graph, layer);
    if (has_residual(layer)) {
        from = cJSON_AddArrayToObject(put_part(layers, layer->name, "#add", "add"), "from");
        cJSON_AddItemToArray(from, cJSON_CreateString(layer->name));
        cJSON_AddItemToArray(from, source_of(graph, layer->inputs[1]));
    }
    if (has_fused_relu(layer))
        put_part(layers, layer->name, "#relu", "relu");
}

/* cJSON's own digits may read back as a neighbouring double, so these are printed here. */
static void put_numbers(cJSON *object, const char *key, const double *values, int count)
{
    cJSON *list = count > 1 ? cJSON_AddArrayToObject(object, key) : object;
    for (int i = 0; i < count; i++) {
        char digits[32];
        snprintf(digits, sizeof digits, "%.15g", values[i]);
        if (strtod(digits, NULL) != values[i])
            snprintf(digits, sizeof digits, "%.17g", values[i]);
        cJSON_AddRawToObject(list, key, digits);
    }
}

static void put_preprocessing(cJSON *object, const cvd_port *input)
{
    const cvd_preprocessing *rule = &input->preprocessing;
    cvd_frame frame = {.channels = 1};
    const bool is_picture = cvd_port_frame(input, &frame);
    if (rule->range == CVD_RANGE_UNKNOWN)
        cvd_put_text(object, "scale", "unknown");
    else
        put_numbers(object, "scale", &rule->scale, 1);
    if (rule->range == CVD_RANGE_GIVEN) {
        put_numbers(object, "mean", rule->mean, frame.channels);
        put_numbers(object, "std", rule->std, frame.channels);
    }
    if (!rule->given || !is_picture)
        return;
    cvd_put_text(object, "channel_order", cvd_channel_order_names[rule->order]);
    cvd_put_text(object, "resize", cvd_resize_names[rule->resize]);
    cvd_put_text(object, "interpolation", cvd_interpolation_names[rule->interpolation]);
    if (rule->resize == CVD_RESIZE_CROP)
        put_numbers(object, "crop_fraction", &rule->crop_fraction, 1);
    if (rule->pad_value)
        cJSON_AddNumberToObject(object, "pad_value", rule->pad_value);
    if (rule->pad_align != CVD_ALIGN_CENTER)
        cvd_put_text(object, "pad_align", cvd_pad_align_names[rule->pad_align]);
}

static void put_port(cJSON *ports, const cvd_graph *graph, const cvd_port *port, bool is_input)
{
    const cvd_shape *stored = &graph->tensors[port->tensor].shape;
    cJSON *object = cvd_put_row(ports);
    cvd_put_text(object, "name", port->name);
    if (is_input)
        cvd_layer_put_shape(object, "shape", stored);
    else
        cJSON_AddItemToObjectCS(object, "from", source_of(graph, port->tensor));
    cvd_list_put_port(object, graph, port);
    if (is_input && cvd_type_holds_pixels(port->type))
        put_preprocessing(object, port);
}

static bool weights_are_finite(const cvd_graph *graph)
{
    bool finite = true;
    for (const cvd_layer *l = graph->layers; l < graph->layers + graph->layer_count; l++) {
        for (size_t i = cvd_layer_weight_count(graph, l); i-- > 0;)
            finite &= isfinite(l->weights[i]) != 0;
        for (size_t i = cvd_layer_bias_count(graph, l); i-- > 0;)
            finite &= isfinite(l->bias[i]) != 0;
    }
    return finite;
}

static cJSON *make_list(const cvd_model *model, const cvd_text *paths)
{
    const cvd_graph *graph = model->graph;
    cJSON *list = cJSON_CreateObject();
    cJSON_AddNumberToObject(list, "format", 1);
    cvd_put_text(list, "weights", basename(paths[WEIGHTS].data));
    if (!weights_are_finite(graph))
        cJSON_AddFalseToObject(list, "finite_weights");
    if (model->labels.count > 0)
        cvd_put_text(list, "labels", basename(paths[LABELS].data));
    cJSON_AddBoolToObject(list, "batched", graph->batched);
    if (graph->file_batch)
        cJSON_AddNumberToObject(list, "file_batch", graph->file_batch);
    cJSON *inputs = cJSON_AddArrayToObject(list, "inputs");
    cJSON *layers = cJSON_AddArrayToObject(list, "layers");
    cJSON *outputs = cJSON_AddArrayToObject(list, "outputs");
    for (int i = 0; i < graph->input_count; i++)
        put_port(inputs, graph, &graph->inputs[i], true);
    for (int i = 0; i < graph->layer_count; i++)
        put_layer(layers, graph, &graph->layers[i]);
    for (int i = 0; i < graph->output_count; i++)
        put_port(outputs, graph, &graph->outputs[i], false);
    return list;
}

static void list_tensor(cJSON *header, const char *name, const cvd_shape *shape, double *offset)
{
    const double span[] = {*offset, *offset + (double)cvd_shape_elements(shape) * sizeof(float)};
    cJSON *tensor = cJSON_AddObjectToObject(header, name);
    cvd_put_text(tensor, "dtype", "F32");
    cvd_layer_put_shape(tensor, "shape", shape);
    cJSON_AddItemToObjectCS(tensor, "data_offsets", cJSON_CreateDoubleArray(span, 2));
    *offset = span[1];
}

static cJSON *make_weights_header(const cvd_graph *graph)
{
    cJSON *header = cJSON_CreateObject();
    double offset = 0;
    for (const cvd_layer *l = graph->layers; l < graph->layers + graph->layer_count; l++) {
        const cvd_shape shape =
            cvd_operation_weights(&l->operation, &graph->tensors[l->inputs[0]].shape);
        if (l->weights)
            list_tensor(header, name_part(l->name, ".weight").text, &shape, &offset);
        if (l->bias)
            list_tensor(header, name_part(l->name, ".bias").text, &(cvd_shape){1, {shape.dims[0]}},
                        &offset);
    }
    return header;
}

/* Down to `depth` levels, each member has a line of its own. */
static bool print_lines(FILE *file, const cJSON *value, int depth, int indent)
{
    if (depth == 0 || !value || !value->child) {
        char *text = cJSON_PrintUnformatted(value);
        const bool ok = text && fputs(text, file) >= 0;
        free(text);
        return ok;
    }
    const bool is_list = cJSON_IsArray(value);
    bool ok = true;
    for (const cJSON *item = value->child; item; item = item->next) {
        fprintf(file, "%c\n%*s", item != value->child ? ',' : "{["[is_list], indent + 2, "");
        if (!is_list)
            fprintf(file, "\"%s\": ", item->string);
        ok &= print_lines(file, item, depth - 1, indent + 2);
    }
    fprintf(file, "\n%*s%s%s", indent, "", is_list ? "]" : "}", indent ? "" : "\n");
    return ok;
}

static bool print_weights(FILE *file, const cJSON *header, const cvd_graph *graph)
{
    char *text = cJSON_PrintUnformatted(header);
    if (!text)
        return false;
    const uint64_t length = (strlen(text) + 7) / 8 * 8; /* spaces align the data */
    fwrite(&length, sizeof length, 1, file);
    fprintf(file, "%-*s", (int)length, text);
    free(text);
    for (const cvd_layer *l = graph->layers; l < graph->layers + graph->layer_count; l++) {
        if (l->weights)
            fwrite(l->weights, sizeof(float), cvd_layer_weight_count(graph, l), file);
        if (l->bias)
            fwrite(l->bias, sizeof(float), cvd_layer_bias_count(graph, l), file);
    }
    return true;
}

/* Leaves no file after a failure, unless it was there before. */
static cvd_status write_file(const cvd_model *model, const cvd_text *paths, int kind,
                             cvd_error *err)
{
    const char *path = paths[kind].data;
    FILE *file = fopen(path, "wbxe");
    if (!file)
        return cvd_fail(err, CVD_EIO, "create %s: %s", path, strerror(errno));
    cJSON *json = kind == LIST ? make_list(model, paths)
                  : kind == WEIGHTS
                      ? make_weights_header(model->graph)
                      : cJSON_CreateStringArray((const char *const *)model->labels.names,
                                                model->labels.count);
    const bool printed =
        kind == WEIGHTS ? print_weights(file, json, model->graph) : print_lines(file, json, 2, 0);
    cJSON_Delete(json);
    const bool failed = !printed || ferror(file);
    if (fclose(file) == 0 && !failed)
        return CVD_OK;
    cvd_error_set(err, CVD_EIO, "write %s: %s", path, strerror(errno));
    remove(path);
    return CVD_EIO;
}

static cvd_status write_all(const cvd_model *model, const cvd_text *paths, cvd_error *err)
{
    if (paths[LIST].failed || paths[WEIGHTS].failed || paths[LABELS].failed)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for a path");
    const int count = model->labels.count > 0 ? FILE_COUNT : LABELS;
    int written = 0;
    while (written < count && !write_file(model, paths, written, err))
        written++;
    cvd_status status = written < count ? CVD_EIO : CVD_OK;
    cvd_model *again = NULL;
    if (status == CVD_OK && cvd_model_load(&again, paths[LIST].data, NULL, err))
        status = cvd_wrap(err, "a layer list cannot hold this model");
    cvd_model_destroy(again);
    while (status != CVD_OK && written > 0)
        remove(paths[--written].data);
    return status;
}

cvd_status cvd_layer_list_write(const cvd_model *model, const char *path, cvd_error *err)
{
    cvd_text paths[FILE_COUNT] = {{0}};
    const int stem = (int)(strlen(path) - strlen(".json"));
    cvd_text_printf(&paths[LIST], "%s", path);
    cvd_text_printf(&paths[WEIGHTS], "%.*s.safetensors", stem, path);
    cvd_text_printf(&paths[LABELS], "%.*s.labels.json", stem, path);
    const cvd_status status = write_all(model, paths, err);
    for (int file = 0; file < FILE_COUNT; file++)
        cvd_text_free(&paths[file]);
    return status;
}
