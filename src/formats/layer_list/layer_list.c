#include "formats/layer_list/layer_list.h"

#include "base/text.h"
#include "base/utf8.h"
#include "formats/input_shape.h"
#include "formats/text_file.h"

#include <ctype.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NEWEST_FORMAT = 1 };

cvd_status cvd_check_name(const char *name, cvd_error *err)
{
    const size_t length = strlen(name);
    if (length == 0 || length > CVD_MAX_NAME_BYTES)
        return cvd_fail(err, CVD_EINVAL, "a name has 1 to %d bytes, not %zu", CVD_MAX_NAME_BYTES,
                        length);
    bool printable = cvd_utf8_prefix(name, length) == length;
    for (size_t i = 0; i < length; i++)
        printable &= !iscntrl((unsigned char)name[i]);
    if (!printable)
        return cvd_fail(err, CVD_EINVAL, "a name must be UTF-8 without control characters");
    return CVD_OK;
}

static int compare_names(const void *left, const void *right)
{
    const cvd_list_entry *a = left, *b = right;
    return strcmp(a->name, b->name);
}

/* Counts the entry that was just filled in, so that later layers can name it. */
static cvd_status commit_entry(cvd_layer_list *list, cvd_error *err)
{
    cvd_list_entry *entry = &list->entries[list->entry_count];
    cvd_list_entry **found = tsearch(entry, &list->names, compare_names);
    if (!found)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for the layer list");
    if (*found != entry)
        return cvd_fail(err, CVD_EINVAL, "the name is used twice");
    list->entry_count++;
    return CVD_OK;
}

static cvd_status find_entry(const cvd_layer_list *list, const cJSON *name, int *index,
                             cvd_error *err)
{
    if (!cJSON_IsString(name))
        return cvd_json_mismatch(name, "a name or a list of names", err);
    const cvd_list_entry key = {.name = name->valuestring};
    cvd_list_entry **found = tfind(&key, &list->names, compare_names);
    if (found) {
        *index = (int)(*found - list->entries);
        return CVD_OK;
    }
    const char *nearest = list->entries[0].name;
    for (int i = 1; i < list->entry_count; i++)
        nearest = cvd_nearest_word(key.name, (const char *[]){nearest, list->entries[i].name}, 2);
    return cvd_fail(err, CVD_EINVAL,
                    "no input or earlier layer is named \"%.255s\"; did you mean \"%s\"?", key.name,
                    nearest);
}

static cvd_status parse_name(cvd_list_entry *entry, cvd_error *err)
{
    const char *name = NULL;
    CVD_TRY(cvd_json_get_string(entry->source, "name", &name, err));
    if (name)
        CVD_TRY(cvd_check_name(name, err));
    entry->name = name;
    return CVD_OK;
}

/* `sizes` has a rank below CVD_MAX_RANK, so the batch axis fits. */
static cvd_status set_input_shape(const cvd_layer_list *list, cvd_list_entry *input,
                                  const cvd_shape *sizes, cvd_error *err)
{
    cvd_shape *shape = &input->shapes.outputs[0];
    *shape = (cvd_shape){0};
    if (list->batched)
        shape->dims[shape->rank++] = CVD_BATCH;
    for (int axis = 0; axis < sizes->rank; axis++)
        shape->dims[shape->rank++] = sizes->dims[axis];
    return cvd_check_input_shape(shape, list->batched, err);
}

static cvd_status parse_input(cvd_layer_list *list, cvd_list_entry *input, cvd_error *err)
{
    static const char *const keys[] = {
        "name",          "shape",     "scale",         "mean",      "std",
        "channel_order", "resize",    "crop_fraction", "pad_value", "pad_align",
        "interpolation", "served_as", "integer",       "type",      NULL};
    CVD_TRY(parse_name(input, err));
    CVD_TRY(cvd_json_check_keys(input->source, keys, err));
    CVD_TRY(cvd_json_require(input->source, "name", err));
    CVD_TRY(cvd_json_require(input->source, "shape", err));
    const cJSON *shape = cvd_json_find(input->source, "shape");
    cvd_shape sizes;
    sizes.rank = cvd_json_to_integers(shape, 1, INT64_MAX, sizes.dims, CVD_MAX_RANK - 1);
    if (sizes.rank < 0)
        return cvd_json_mismatch(shape, "a list of positive sizes such as [3, 224, 224]", err);
    CVD_TRY(set_input_shape(list, input, &sizes, err));
    return commit_entry(list, err);
}

static cvd_status replace_input_shapes(cvd_layer_list *list, const cvd_load_options *options,
                                       cvd_error *err)
{
    const char *names[CVD_MAX_PORTS];
    cvd_shape written[CVD_MAX_PORTS];
    for (int i = 0; i < list->input_count; i++) {
        names[i] = list->entries[i].name;
        written[i] = list->entries[i].shapes.outputs[0];
    }
    for (size_t i = 0; i < options->input_shape_count; i++) {
        const char *text = options->input_shapes[i];
        int input;
        cvd_shape sizes;
        if (cvd_input_shape_parse(text, names, list->input_count, &input, &sizes, err) ||
            set_input_shape(list, &list->entries[input], &sizes, err)) {
            cvd_wrap(err, "--input-shape %s", text);
            return cvd_blame(err, CVD_CAUSE_INPUT_SHAPE);
        }
        list->reshaped |=
            !cvd_shape_equal(&written[input], &list->entries[input].shapes.outputs[0]);
    }
    return CVD_OK;
}

/* "from" is one name or a list of them. Without it, a layer reads the entry before it. */
static cvd_status parse_from(const cvd_layer_list *list, cvd_list_entry *layer, cvd_error *err)
{
    const cJSON *from = cvd_json_find(layer->source, "from");
    const cvd_operator *definition = cvd_operator_of(layer->settings.operation.op);
    const int count = layer->input_count = cJSON_IsArray(from) ? cJSON_GetArraySize(from) : 1;
    if ((count == 0 && definition->least_inputs > 0) || count > CVD_MAX_LAYER_INPUTS)
        return cvd_fail(err, CVD_EINVAL, "\"from\" must list 1 to %d names, not %d",
                        CVD_MAX_LAYER_INPUTS, count);
    if (!from && list->input_count > 1 && list->entry_count == list->input_count)
        return cvd_fail(err, CVD_EINVAL, "with several inputs, the first layer needs \"from\"");
    layer->inputs[0] = list->entry_count - 1;
    const cJSON *name = from && cJSON_IsArray(from) ? from->child : from;
    for (int i = 0; name && i < count; i++, name = name->next)
        CVD_TRY(find_entry(list, name, &layer->inputs[i], err));
    /* In a file, a convolution's residual is an "add" layer, so it may not name a second input. */
    const bool fixed = cvd_op_convolves(layer->settings.operation.op) ||
                       definition->least_inputs == definition->most_inputs;
    if (!definition->shape_is_given && fixed && count != definition->least_inputs)
        return cvd_fail(err, CVD_EINVAL, "\"from\" must name %s",
                        layer->settings.operation.op == CVD_OP_ADD ? "the two tensors to add"
                                                                   : "one tensor");
    return CVD_OK;
}

/* The outputs of a layer after its first are named "NAME:1" and so on. */
static cvd_status add_further_outputs(cvd_layer_list *list, const cvd_list_entry *layer,
                                      cvd_error *err)
{
    for (int i = 1; i <= cvd_operator_of(layer->settings.operation.op)->further_outputs; i++) {
        char name[CVD_MAX_NAME_BYTES + 16];
        snprintf(name, sizeof name, "%s:%d", layer->name, i);
        const cJSON *kept = cJSON_AddStringToObject(list->document, "", name);
        if (!kept)
            return cvd_fail(err, CVD_ENOMEM, "out of memory for the layer list");
        list->entries[list->entry_count] = (cvd_list_entry){
            .name = kept->valuestring, .shapes.outputs = {layer->shapes.outputs[i]}};
        CVD_TRY(commit_entry(list, err));
    }
    return CVD_OK;
}

static cvd_status parse_layer(cvd_layer_list *list, cvd_list_entry *layer, cvd_error *err)
{
    CVD_TRY(parse_name(layer, err));
    CVD_TRY(cvd_layer_settings_parse(&layer->settings, layer->source, err));
    CVD_TRY(parse_from(list, layer, err));
    if (list->reshaped && layer->settings.sizes.rank > 0) {
        cvd_error_set(
            err, CVD_EINVAL,
            "its \"shape\" is fixed, so --input-shape cannot change the model; convert it again");
        return cvd_blame(err, CVD_CAUSE_INPUT_SHAPE);
    }
    cvd_shape shapes[CVD_MAX_LAYER_INPUTS];
    for (int i = 0; i < layer->input_count; i++)
        shapes[i] = list->entries[layer->inputs[i]].shapes.outputs[0];
    CVD_TRY(cvd_layer_settings_infer(&layer->settings, list->batched, shapes, layer->input_count,
                                     &layer->shapes, err));
    if (!layer->name && layer->shapes.weights.rank > 0)
        return cvd_fail(err, CVD_EINVAL, "it needs a \"name\", by which its weights are found");
    if (!layer->name) {
        snprintf(layer->default_name, sizeof layer->default_name, "%s#%d",
                 cvd_json_find(layer->source, "op")->valuestring,
                 list->entry_count - list->input_count + 1);
        layer->name = layer->default_name;
    }
    CVD_TRY(commit_entry(list, err));
    return add_further_outputs(list, layer, err);
}

/* Parses each object of a list. `noun` and the name, or else the position, go before an error. */
static cvd_status
parse_entries(cvd_layer_list *list, const cJSON *objects, const char *noun,
              cvd_status (*parse)(cvd_layer_list *, cvd_list_entry *, cvd_error *), cvd_error *err)
{
    int position = 1;
    for (const cJSON *object = objects->child; object; object = object->next, position++) {
        cvd_list_entry *entry = &list->entries[list->entry_count];
        entry->source = object;
        if (parse(list, entry, err) == CVD_OK)
            continue;
        if (entry->name)
            return cvd_wrap(err, "%s %s", noun, entry->name);
        const char *op = cJSON_GetStringValue(cvd_json_find(object, "op"));
        return cvd_wrap(err, "%s %.32s#%d", noun, op ? op : "", position);
    }
    return CVD_OK;
}

/* `given` is a layer's name, an object, or NULL for the last layer. */
static cvd_status parse_output(cvd_layer_list *list, const cJSON *given, cvd_error *err)
{
    static const char *const keys[] = {"name",       "from",         "served_as", "integer", "type",
                                       "counted_by", "counted_axis", "checks",    NULL};
    const cJSON *object = cJSON_IsObject(given) ? given : NULL;
    int index = list->entry_count - 1;
    if (object) {
        CVD_TRY(cvd_json_check_keys(object, keys, err));
        CVD_TRY(cvd_json_require(object, "from", err));
    }
    if (given)
        CVD_TRY(find_entry(list, object ? cvd_json_find(object, "from") : given, &index, err));
    const cvd_list_entry *entry = &list->entries[index];
    if (index < list->input_count)
        return cvd_fail(err, CVD_EINVAL, "\"%s\" is an input; an output must be a layer",
                        entry->name);
    const char *name = !given && entry->default_name[0] ? "output" : entry->name;
    CVD_TRY(cvd_json_get_string(object, "name", &name, err));
    CVD_TRY(cvd_check_name(name, err));
    for (int earlier = 0; earlier < list->output_count; earlier++)
        if (strcmp(list->outputs[earlier].name, name) == 0)
            return cvd_fail(err, CVD_EINVAL, "\"%s\" is listed twice", name);
    list->outputs[list->output_count].name = name;
    list->outputs[list->output_count].entry = index;
    list->outputs[list->output_count++].source = object;
    return CVD_OK;
}

static cvd_status parse_outputs(cvd_layer_list *list, cvd_error *err)
{
    const cJSON *given = cvd_json_find(list->document, "outputs");
    if (!cJSON_IsArray(given))
        return parse_output(list, given, err);
    const int count = cJSON_GetArraySize(given);
    if (count == 0 || count > CVD_MAX_PORTS)
        return cvd_fail(err, CVD_EINVAL, "\"outputs\" must list 1 to %d names, not %d",
                        CVD_MAX_PORTS, count);
    for (const cJSON *output = given->child; output; output = output->next)
        CVD_TRY(parse_output(list, output, err));
    return CVD_OK;
}

static cvd_status get_objects(const cJSON *document, const char *key, int most, const cJSON **out,
                              cvd_error *err)
{
    CVD_TRY(cvd_json_require(document, key, err));
    *out = cvd_json_find(document, key);
    if (!cJSON_IsArray(*out) || cJSON_GetArraySize(*out) == 0)
        return cvd_json_mismatch(*out, "a list of one or more objects", err);
    if (cJSON_GetArraySize(*out) > most)
        return cvd_fail(err, CVD_EINVAL, "%d %s pass the limit of %d", cJSON_GetArraySize(*out),
                        key, most);
    return CVD_OK;
}

static cvd_status parse_preamble(cvd_layer_list *list, cvd_error *err)
{
    static const char *const keys[] = {
        "format",         "name",   "weights", "labels",  "batched", "file_batch",
        "finite_weights", "inputs", "layers",  "outputs", NULL};
    const cJSON *document = list->document;
    /* Before the keys, since a newer format will have ones that are unknown here. */
    int format = 1;
    CVD_TRY(cvd_json_get_int(document, "format", 1, INT_MAX, &format, err));
    if (format > NEWEST_FORMAT)
        return cvd_fail(err, CVD_EINVAL, "format %d needs a newer convd; this one reads format %d",
                        format, NEWEST_FORMAT);
    CVD_TRY(cvd_json_check_keys(document, keys, err));
    CVD_TRY(cvd_json_get_string(document, "name", &list->name, err));
    CVD_TRY(cvd_json_get_string(document, "weights", &list->weights, err));
    CVD_TRY(cvd_json_get_string(document, "labels", &list->labels, err));
    list->batched = list->finite_weights = true;
    CVD_TRY(cvd_json_get_bool(document, "finite_weights", &list->finite_weights, err));
    CVD_TRY(cvd_json_get_bool(document, "batched", &list->batched, err));
    CVD_TRY(
        cvd_json_get_int(document, "file_batch", 1, CVD_MAX_FILE_BATCH, &list->file_batch, err));
    if (list->file_batch && !list->batched)
        return cvd_fail(err, CVD_EINVAL, "\"file_batch\" needs \"batched\" to be true");
    return CVD_OK;
}

cvd_status cvd_layer_list_parse(cvd_layer_list *list, const char *text,
                                const cvd_load_options *options, cvd_error *err)
{
    const cJSON *inputs, *layers;
    CVD_TRY(cvd_json_parse(&list->document, text, err));
    CVD_TRY(parse_preamble(list, err));
    CVD_TRY(get_objects(list->document, "inputs", CVD_MAX_PORTS, &inputs, err));
    CVD_TRY(get_objects(list->document, "layers", CVD_MAX_LAYERS, &layers, err));
    list->input_count = cJSON_GetArraySize(inputs);
    list->entries = calloc((size_t)list->input_count +
                               (size_t)cJSON_GetArraySize(layers) * CVD_MAX_LAYER_OUTPUTS,
                           sizeof *list->entries);
    if (!list->entries)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for the layer list");
    CVD_TRY(parse_entries(list, inputs, "input", parse_input, err));
    CVD_TRY(replace_input_shapes(list, options, err));
    CVD_TRY(parse_entries(list, layers, "layer", parse_layer, err));
    return parse_outputs(list, err) == CVD_OK ? CVD_OK : cvd_wrap(err, "outputs");
}

/* The tree only points into the array of entries. */
static void keep_entry(void *entry)
{
    (void)entry;
}

void cvd_layer_list_free(cvd_layer_list *list)
{
    tdestroy(list->names, keep_entry);
    free(list->entries);
    cJSON_Delete(list->document);
}
