#include "formats/layer_list/attributes.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static void put_ints(cJSON *object, const char *key, const int *values, int count)
{
    cJSON_AddItemToObjectCS(object, key, cJSON_CreateIntArray(values, count));
}

void cvd_layer_put_shape(cJSON *object, const char *key, const cvd_shape *shape)
{
    int sizes[CVD_MAX_RANK], count = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] != CVD_BATCH)
            sizes[count++] = (int)shape->dims[axis];
    put_ints(object, key, sizes, count);
}

static void put_window(cJSON *object, const cvd_window *w)
{
    put_ints(object, "kernel", w->size, 2);
    put_ints(object, "stride", w->stride, 2);
    put_ints(object, "pad",
             (int[]){w->pad_before[0], w->pad_before[1], w->pad_after[0], w->pad_after[1]}, 4);
    if (w->dilation[0] > 1 || w->dilation[1] > 1)
        put_ints(object, "dilation", w->dilation, 2);
}

static void put_float(cJSON *object, const char *key, float value)
{
    char digits[32];
    snprintf(digits, sizeof digits, "%.9g", value);
    if (value != 0)
        (isfinite(value) ? cJSON_AddRawToObject : cJSON_AddStringToObject)(object, key, digits);
}

static void put_function(cJSON *object, const cvd_function *function)
{
    cJSON_AddStringToObject(object, "function", cvd_function_name(function->kind));
    put_float(object, "alpha", function->alpha);
    put_float(object, "beta", function->beta);
}

static void put_functions(cJSON *list, const cvd_function *functions)
{
    for (int i = 0; list && i < CVD_CELL_FUNCTIONS; i++) {
        cJSON *object = cJSON_CreateObject();
        put_function(object, &functions[i]);
        cJSON_AddItemToArray(list, object);
    }
}

static void put_access(cJSON *object, const cvd_access *access, int rank)
{
    int pixels[CVD_MAX_RANK + 1], channels[CVD_MAX_RANK + 1];
    for (int i = 0; i <= rank; i++) {
        pixels[i] = (i ? access->steps[i - 1] : access->start).pixels;
        channels[i] = (i ? access->steps[i - 1] : access->start).channels;
    }
    if (!access->in_weights)
        put_ints(object, "pixels", pixels, rank + 1);
    put_ints(object, access->in_weights ? "weights" : "channels", channels, rank + 1);
}

static void put_nest(cJSON *object, const cvd_loop_nest *nest)
{
    int over[CVD_MAX_RANK], count = 0;
    for (int axis = 0; axis < nest->rank; axis++)
        if (cvd_axis_in(nest->marked, axis))
            over[count++] = axis;
    if (nest->weight_count)
        cJSON_AddNumberToObject(object, "weights", nest->weight_count);
    put_ints(object, "loops", nest->sizes, nest->rank);
    if (count > 0)
        put_ints(object, "over", over, count);
    for (int i = 0; i < nest->operand_count; i++)
        put_access(cJSON_AddObjectToObject(object, cvd_operand_name(i)), &nest->operands[i],
                   nest->rank);
    put_access(cJSON_AddObjectToObject(object, "out"), &nest->output, nest->rank);
}

static bool is_elementwise(const cvd_graph *graph, const cvd_layer *layer,
                           const cvd_loop_nest *nest)
{
    bool same = layer->input_count == nest->operand_count;
    for (int i = 0; same && i < layer->input_count; i++)
        same =
            memcmp(nest->operands[i].steps, nest->output.steps, sizeof nest->output.steps) == 0 &&
            cvd_shape_equal(&graph->tensors[layer->inputs[i]].shape,
                            &graph->tensors[layer->outputs[0]].shape);
    return same;
}

void cvd_layer_put_attributes(cJSON *object, const cvd_graph *graph, const cvd_layer *layer)
{
    const cvd_operator *definition = cvd_operator_of(layer->operation.op);
    bool needs_shape = definition->shape_is_given;
    for (const cvd_attribute *a = definition->attributes; a->name; a++) {
        const void *value = cvd_attribute_in(&layer->operation, a);
        switch (a->type) {
        case CVD_ATTRIBUTE_INT:
            if (*(const int *)value != a->initial)
                cJSON_AddNumberToObject(object, a->name, *(const int *)value);
            break;
        case CVD_ATTRIBUTE_FLAG:
            if (*(const bool *)value != a->initial)
                cJSON_AddBoolToObject(object, a->name, *(const bool *)value);
            break;
        case CVD_ATTRIBUTE_FLOAT:
            put_float(object, a->name, *(const float *)value);
            break;
        case CVD_ATTRIBUTE_FUNCTION:
            put_function(object, value);
            break;
        case CVD_ATTRIBUTE_FUNCTIONS:
            put_functions(cJSON_AddArrayToObject(object, a->name), value);
            break;
        case CVD_ATTRIBUTE_CHOICE:
            cJSON_AddStringToObject(object, a->name, a->words[*(const int *)value]);
            break;
        case CVD_ATTRIBUTE_FOLD:
            cJSON_AddStringToObject(object, a->name, cvd_fold_name(*(const cvd_fold *)value));
            break;
        case CVD_ATTRIBUTE_WINDOW:
            put_window(object, value);
            break;
        case CVD_ATTRIBUTE_NEST:
            needs_shape = a->required || !is_elementwise(graph, layer, value);
            if (needs_shape)
                put_nest(object, value);
            break;
        }
    }
    int integers[CVD_MAX_LAYER_OUTPUTS], count = 0;
    for (int i = 0; i < layer->output_count; i++)
        if (graph->tensors[layer->outputs[i]].storage == CVD_STORED_INT64)
            integers[count++] = i;
    if (count > 0)
        put_ints(object, "int64", integers, count);
    if (needs_shape)
        cvd_layer_put_shape(object, "shape", &graph->tensors[layer->outputs[0]].shape);
}
