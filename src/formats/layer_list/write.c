/* Each layer gets one line. Fused ones are written as their parts, which loading fuses again. */
#include "formats/layer_list/write.h"

#include "base/escape.h"
#include "formats/load.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LIST, WEIGHTS, LABELS, FILE_COUNT };

typedef struct {
    const cvd_graph *graph;
    cvd_text paths[FILE_COUNT];
    cvd_text list, header, labels; /* the files' JSON */
    int64_t weight_bytes;          /* listed in the header so far */
    bool non_finite;               /* some of those are */
} writer;

/* Names hold no control characters. */
static void put_name(cvd_text *out, const char *name, const char *suffix)
{
    cvd_text_printf(out, "\"");
    for (; *name; name++)
        cvd_text_printf(out, *name == '"' || *name == '\\' ? "\\%c" : "%c", *name);
    cvd_text_printf(out, "%s\"", suffix);
}

static void put_sizes(cvd_text *out, const char *key, const cvd_shape *shape)
{
    const int first = shape->rank > 0 && shape->dims[0] == CVD_BATCH;
    cvd_text_printf(out, ", \"%s\": [", key);
    for (int axis = first; axis < shape->rank; axis++)
        cvd_text_printf(out, "%s%" PRId64, axis > first ? ", " : "", shape->dims[axis]);
    cvd_text_printf(out, "]");
}

static bool has_residual(const cvd_layer *layer)
{
    return layer->operation.op == CVD_OP_CONV && layer->input_count > 1;
}

static bool has_fused_relu(const cvd_layer *layer)
{
    return layer->operation.op != CVD_OP_IDENTITY &&
           layer->operation.activation == CVD_ACTIVATION_RELU;
}

/* The input, or the last part of the layer, that makes a tensor. */
static void put_source(writer *w, int tensor)
{
    const cvd_graph *graph = w->graph;
    for (int i = 0; graph->tensors[tensor].producer == CVD_NO_LAYER && i < graph->input_count; i++)
        if (graph->inputs[i].tensor == tensor)
            put_name(&w->list, graph->inputs[i].name, "");
    if (graph->tensors[tensor].producer == CVD_NO_LAYER)
        return;
    const cvd_layer *layer = &graph->layers[graph->tensors[tensor].producer];
    put_name(&w->list, layer->name,
             has_fused_relu(layer) ? "#relu"
             : has_residual(layer) ? "#add"
                                   : "");
}

static void open_object(cvd_text *out, const char *name, const char *suffix)
{
    const bool first = out->failed || out->data[out->length - 1] == '[';
    cvd_text_printf(out, "%s\n    {\"name\": ", first ? "" : ",");
    put_name(out, name, suffix);
}

static void put_window(cvd_text *out, const cvd_window *w)
{
    cvd_text_printf(out, ", \"kernel\": [%d, %d], \"stride\": [%d, %d], \"pad\": [%d, %d, %d, %d]",
                    w->size[0], w->size[1], w->stride[0], w->stride[1], w->pad_before[0],
                    w->pad_before[1], w->pad_after[0], w->pad_after[1]);
    if (w->dilation[0] > 1 || w->dilation[1] > 1)
        cvd_text_printf(out, ", \"dilation\": [%d, %d]", w->dilation[0], w->dilation[1]);
}

static void put_parameter(cvd_text *out, const char *key, float value)
{
    if (value != 0)
        cvd_text_printf(out, isfinite(value) ? ", \"%s\": %.9g" : ", \"%s\": \"%g\"", key, value);
}

static void put_count(cvd_text *out, const char *key, int value)
{
    if (value != 0)
        cvd_text_printf(out, ", \"%s\": %d", key, value);
}

static void put_access(cvd_text *out, const char *key, const cvd_access *access, int rank)
{
    cvd_text_printf(out, ", \"%s\": {", key);
    if (!access->in_weights) {
        cvd_text_printf(out, "\"pixels\": [%d", access->start.pixels);
        for (int axis = 0; axis < rank; axis++)
            cvd_text_printf(out, ", %d", access->steps[axis].pixels);
        cvd_text_printf(out, "], ");
    }
    cvd_text_printf(out, "\"%s\": [%d", access->in_weights ? "weights" : "channels",
                    access->start.channels);
    for (int axis = 0; axis < rank; axis++)
        cvd_text_printf(out, ", %d", access->steps[axis].channels);
    cvd_text_printf(out, "]}");
}

static void put_nest(cvd_text *out, const cvd_loop_nest *nest)
{
    cvd_shape loops = {.rank = nest->rank}, over = {0};
    for (int axis = 0; axis < nest->rank; axis++) {
        loops.dims[axis] = nest->sizes[axis];
        if (cvd_axis_in(nest->marked, axis))
            over.dims[over.rank++] = axis;
    }
    put_sizes(out, "loops", &loops);
    if (over.rank > 0)
        put_sizes(out, "over", &over);
    for (int i = 0; i < nest->operand_count; i++)
        put_access(out, i ? "y" : "x", &nest->operands[i], nest->rank);
    put_access(out, "out", &nest->output, nest->rank);
}

/* Whether it is a map that reads each element from the very place that it writes. */
static bool maps_in_place(const cvd_graph *graph, const cvd_layer *layer)
{
    const cvd_loop_nest *nest = &layer->operation.nest;
    bool same = layer->operation.op == CVD_OP_MAP && layer->input_count == nest->operand_count;
    for (int i = 0; same && i < layer->input_count; i++)
        same =
            memcmp(nest->operands[i].steps, nest->output.steps, sizeof nest->output.steps) == 0 &&
            cvd_shape_equal(&graph->tensors[layer->inputs[i]].shape,
                            &graph->tensors[layer->outputs[0]].shape);
    return same;
}

static void put_general(writer *w, const cvd_layer *layer)
{
    const cvd_operation *operation = &layer->operation;
    cvd_text *out = &w->list;
    if (operation->op == CVD_OP_MAP)
        cvd_text_printf(out, ", \"function\": \"%s\"", cvd_function_name(operation->function.kind));
    if (operation->op == CVD_OP_REDUCE || operation->op == CVD_OP_RESAMPLE)
        cvd_text_printf(out, ", \"fold\": \"%s\"", cvd_fold_name(operation->fold));
    put_parameter(out, operation->op == CVD_OP_NORMALISE ? "eps" : "alpha",
                  operation->function.alpha);
    put_parameter(out, "beta", operation->function.beta);
    if (maps_in_place(w->graph, layer))
        return;
    put_count(out, "taps", operation->taps);
    put_count(out, "extent", operation->extent);
    put_count(out, "run", operation->run);
    put_count(out, "weights", operation->weight_count);
    put_sizes(out, "shape", &w->graph->tensors[layer->outputs[0]].shape);
    if (operation->op != CVD_OP_CONCAT)
        put_nest(out, &operation->nest);
}

static void put_layer(writer *w, const cvd_layer *layer)
{
    const cvd_operation *operation = &layer->operation;
    cvd_text *out = &w->list;
    open_object(out, layer->name, "");
    cvd_text_printf(out, ", \"op\": \"%s\", \"from\": [",
                    operation->op == CVD_OP_IDENTITY ? "relu" : cvd_op_name(operation->op));
    for (int i = 0; i < layer->input_count - has_residual(layer); i++) {
        cvd_text_printf(out, "%s", i ? ", " : "");
        put_source(w, layer->inputs[i]);
    }
    cvd_text_printf(out, "]");
    put_count(out, "filters", operation->filters);
    put_count(out, "groups", operation->groups > 1 ? operation->groups : 0);
    if (operation->window.size[0] > 0)
        put_window(out, &operation->window);
    if (operation->op == CVD_OP_AVG_POOL && !operation->count_padding)
        cvd_text_printf(out, ", \"count_include_pad\": false");
    if (cvd_op_is_general(operation->op))
        put_general(w, layer);
    cvd_text_printf(out, "}");

    if (has_residual(layer)) {
        open_object(out, layer->name, "#add");
        cvd_text_printf(out, ", \"op\": \"add\", \"from\": [");
        put_name(out, layer->name, "");
        cvd_text_printf(out, ", ");
        put_source(w, layer->inputs[1]);
        cvd_text_printf(out, "]}");
    }
    if (has_fused_relu(layer)) {
        open_object(out, layer->name, "#relu");
        cvd_text_printf(out, ", \"op\": \"relu\"}");
    }
}

/* With no more digits than it takes to get the same number back. */
static void put_numbers(cvd_text *out, const char *key, const double *values, int count)
{
    cvd_text_printf(out, ", \"%s\": %s", key, count > 1 ? "[" : "");
    for (int i = 0; i < count; i++) {
        char digits[32];
        snprintf(digits, sizeof digits, "%.15g", values[i]);
        if (strtod(digits, NULL) != values[i])
            snprintf(digits, sizeof digits, "%.17g", values[i]);
        cvd_text_printf(out, "%s%s", i ? ", " : "", digits);
    }
    cvd_text_printf(out, "%s", count > 1 ? "]" : "");
}

static void put_preprocessing(cvd_text *out, const cvd_port *input)
{
    const cvd_preprocessing *rule = &input->preprocessing;
    cvd_frame frame = {.channels = 1};
    const bool is_picture = cvd_frame_of(&input->shape, rule, &frame);
    if (rule->range == CVD_RANGE_UNKNOWN)
        cvd_text_printf(out, ", \"scale\": \"unknown\"");
    else
        put_numbers(out, "scale", &rule->scale, 1);
    if (rule->range == CVD_RANGE_GIVEN) {
        put_numbers(out, "mean", rule->mean, frame.channels);
        put_numbers(out, "std", rule->std, frame.channels);
    }
    if (!rule->given || !is_picture)
        return;
    cvd_text_printf(out,
                    ", \"channel_order\": \"%s\", \"resize\": \"%s\", \"interpolation\": \"%s\"",
                    cvd_channel_order_names[rule->order], cvd_resize_names[rule->resize],
                    cvd_interpolation_names[rule->interpolation]);
    if (rule->resize == CVD_RESIZE_CROP)
        put_numbers(out, "crop_fraction", &rule->crop_fraction, 1);
    put_count(out, "pad_value", rule->pad_value);
    if (rule->pad_align != CVD_ALIGN_CENTER)
        cvd_text_printf(out, ", \"pad_align\": \"%s\"", cvd_pad_align_names[rule->pad_align]);
}

static void put_port(writer *w, const cvd_port *port, bool is_input)
{
    const cvd_shape *stored = &w->graph->tensors[port->tensor].shape;
    open_object(&w->list, port->name, "");
    if (is_input) {
        put_sizes(&w->list, "shape", stored);
    } else {
        cvd_text_printf(&w->list, ", \"from\": ");
        put_source(w, port->tensor);
    }
    if (!cvd_shape_equal(stored, &port->shape))
        put_sizes(&w->list, "served_as", &port->shape);
    if (port->integer)
        cvd_text_printf(&w->list, ", \"integer\": true");
    if (is_input)
        put_preprocessing(&w->list, port);
    cvd_text_printf(&w->list, "}");
}

static void put_file_name(writer *w, const char *key, int file)
{
    const char *path = w->paths[file].data, *slash = strrchr(path, '/');
    cvd_text_printf(&w->list, ",\n  \"%s\": ", key);
    cvd_json_append_string(&w->list, slash ? slash + 1 : path);
}

static void put_list(writer *w)
{
    const cvd_graph *graph = w->graph;
    cvd_text_printf(&w->list, "{\n  \"format\": 1");
    put_file_name(w, "weights", WEIGHTS);
    if (w->non_finite)
        cvd_text_printf(&w->list, ",\n  \"finite_weights\": false");
    if (w->labels.data)
        put_file_name(w, "labels", LABELS);
    cvd_text_printf(&w->list, ",\n  \"batched\": %s,\n  \"inputs\": [",
                    graph->batched ? "true" : "false");
    for (int i = 0; i < graph->input_count; i++)
        put_port(w, &graph->inputs[i], true);
    cvd_text_printf(&w->list, "\n  ],\n  \"layers\": [");
    for (int i = 0; i < graph->layer_count; i++)
        put_layer(w, &graph->layers[i]);
    cvd_text_printf(&w->list, "\n  ],\n  \"outputs\": [");
    for (int i = 0; i < graph->output_count; i++)
        put_port(w, &graph->outputs[i], false);
    cvd_text_printf(&w->list, "\n  ]\n}\n");
}

/* Of a layer that has weights. */
static cvd_shape weights_shape(const cvd_graph *graph, const cvd_layer *layer)
{
    const cvd_operation *operation = &layer->operation;
    if (cvd_op_is_general(operation->op))
        return (cvd_shape){1, {operation->weight_count}};
    const int64_t channels = graph->tensors[layer->inputs[0]].shape.dims[1];
    if (operation->op == CVD_OP_SCALE)
        return (cvd_shape){1, {channels}};
    return (cvd_shape){4,
                       {operation->filters, channels / operation->groups, operation->window.size[0],
                        operation->window.size[1]}};
}

/* Lists one tensor in the header or, given a file, writes its elements. */
static void put_tensor(writer *w, const char *name, const char *suffix, const cvd_shape *shape,
                       const float *elements, FILE *file)
{
    const int64_t count = cvd_shape_elements(shape),
                  end = w->weight_bytes + count * (int64_t)sizeof *elements;
    if (file) {
        fwrite(elements, sizeof *elements, (size_t)count, file);
        return;
    }
    for (int64_t i = 0; i < count; i++)
        w->non_finite |= !isfinite(elements[i]);
    cvd_text_printf(&w->header, "%s", w->weight_bytes > 0 ? ", " : "");
    put_name(&w->header, name, suffix);
    cvd_text_printf(&w->header, ": {\"dtype\": \"F32\"");
    put_sizes(&w->header, "shape", shape);
    cvd_text_printf(&w->header, ", \"data_offsets\": [%" PRId64 ", %" PRId64 "]}", w->weight_bytes,
                    end);
    w->weight_bytes = end;
}

static void put_tensors(writer *w, FILE *file)
{
    for (int i = 0; i < w->graph->layer_count; i++) {
        const cvd_layer *layer = &w->graph->layers[i];
        if (!layer->weights)
            continue;
        const cvd_shape shape = weights_shape(w->graph, layer);
        put_tensor(w, layer->name, ".weight", &shape, layer->weights, file);
        if (layer->bias)
            put_tensor(w, layer->name, ".bias", &(cvd_shape){1, {shape.dims[0]}}, layer->bias,
                       file);
    }
}

/* Leaves no file after a failure, unless it was there before. */
static cvd_status write_file(writer *w, const char *path, const cvd_text *json, cvd_error *err)
{
    FILE *file = fopen(path, "wbxe");
    if (!file)
        return cvd_fail(err, CVD_EIO, "create %s: %s", path, strerror(errno));
    const uint64_t length = json->length;
    if (json == &w->header)
        fwrite(&length, sizeof length, 1, file);
    fwrite(json->data, 1, json->length, file);
    if (json == &w->header)
        put_tensors(w, file);
    const bool failed = ferror(file);
    if (fclose(file) == 0 && !failed)
        return CVD_OK;
    cvd_error_set(err, CVD_EIO, "write %s: %s", path, strerror(errno));
    remove(path);
    return CVD_EIO;
}

static void put_labels(cvd_text *out, const cvd_model *model)
{
    for (int i = 0; i < model->labels.count; i++) {
        cvd_text_printf(out, "%s\n  ", i ? "," : "[");
        cvd_json_append_string(out, model->labels.names[i]);
        cvd_text_printf(out, "%s", i + 1 == model->labels.count ? "\n]\n" : "");
    }
}

static cvd_status write_all(writer *w, const cvd_model *model, cvd_error *err)
{
    if (w->paths[LIST].failed || w->paths[WEIGHTS].failed || w->paths[LABELS].failed)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for a path");
    put_labels(&w->labels, model);
    cvd_text_printf(&w->header, "{");
    put_tensors(w, NULL);
    cvd_text_printf(&w->header, "}%*s", (int)(7 - w->header.length % 8), ""); /* aligns the data */
    put_list(w);
    if (w->list.failed || w->header.failed || w->labels.failed)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for the layer list");

    const cvd_text *json[] = {[LIST] = &w->list, [WEIGHTS] = &w->header, [LABELS] = &w->labels};
    const int count = w->labels.data ? FILE_COUNT : LABELS;
    int written = 0;
    while (written < count && !write_file(w, w->paths[written].data, json[written], err))
        written++;
    cvd_status status = written < count ? CVD_EIO : CVD_OK;
    cvd_model *again = NULL;
    if (status == CVD_OK && cvd_model_load(&again, w->paths[LIST].data, NULL, err))
        status = cvd_wrap(err, "a layer list cannot hold this model");
    cvd_model_destroy(again);
    while (status != CVD_OK && written > 0)
        remove(w->paths[--written].data);
    return status;
}

cvd_status cvd_layer_list_write(const cvd_model *model, const char *path, cvd_error *err)
{
    writer w = {.graph = model->graph};
    const int stem = (int)(strlen(path) - strlen(".json"));
    cvd_text_printf(&w.paths[LIST], "%s", path);
    cvd_text_printf(&w.paths[WEIGHTS], "%.*s.safetensors", stem, path);
    cvd_text_printf(&w.paths[LABELS], "%.*s.labels.json", stem, path);
    const cvd_status status = write_all(&w, model, err);
    for (int file = 0; file < FILE_COUNT; file++)
        cvd_text_free(&w.paths[file]);
    cvd_text_free(&w.list);
    cvd_text_free(&w.header);
    cvd_text_free(&w.labels);
    return status;
}
