#include "formats/layer_list/attributes.h"

#include "base/arith.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* The keys that an attribute has beside its own name. Each list ends with NULL. */
static const char *const further_keys[][6] = {
    [CVD_ATTRIBUTE_FUNCTION] = {"alpha", "beta"},
    [CVD_ATTRIBUTE_WINDOW] = {"stride", "pad", "dilation"},
    [CVD_ATTRIBUTE_NEST] = {"x", "out", "y", "weights"},
};

cvd_status cvd_layer_get_shape(const cJSON *object, const char *key, bool batched, cvd_shape *out,
                               cvd_error *err)
{
    const cJSON *sizes = cvd_json_find(object, key);
    if (!sizes)
        return CVD_OK;
    *out = (cvd_shape){.dims = {batched ? CVD_BATCH : 0}};
    const int count = cvd_json_to_integers(sizes, 1, CVD_MAX_ELEMENTS, out->dims + batched,
                                           CVD_MAX_RANK - batched);
    if (count < 0)
        return cvd_json_mismatch(sizes, "a short list of positive sizes", err);
    out->rank = count + batched;
    return CVD_OK;
}

/* Reads a number, [height, width] or, if there is room, four sides. Shorter forms repeat. */
static cvd_status get_sides(const cJSON *layer, const char *key, int least, int *out, int capacity,
                            cvd_error *err)
{
    const cJSON *value = cvd_json_find(layer, key);
    if (!value)
        return CVD_OK;
    int64_t given[4];
    const bool single = cvd_json_to_integer(value, least, CVD_MAX_WINDOW, given);
    const int count =
        single ? 1 : cvd_json_to_integers(value, least, CVD_MAX_WINDOW, given, capacity);
    if (!single && count != 2 && count != 4) {
        char expected[128];
        snprintf(expected, sizeof expected, "a whole number from %d to %d or a list %s of them",
                 least, CVD_MAX_WINDOW,
                 capacity == 4 ? "[height, width] or [top, left, bottom, right]"
                               : "[height, width]");
        return cvd_json_mismatch(value, expected, err);
    }
    for (int i = 0; i < capacity; i++)
        out[i] = (int)given[i % count];
    return CVD_OK;
}

static cvd_status get_window(const cJSON *layer, int stride, cvd_window *window, cvd_error *err)
{
    int pads[4] = {0};
    CVD_TRY(get_sides(layer, "kernel", 1, window->size, 2, err));
    CVD_TRY(get_sides(layer, "pad", 0, pads, 4, err));
    for (int axis = 0; axis < 2; axis++) {
        window->stride[axis] = stride ? stride : window->size[axis];
        window->dilation[axis] = 1;
        window->pad_before[axis] = pads[axis];
        window->pad_after[axis] = pads[2 + axis];
    }
    CVD_TRY(get_sides(layer, "stride", 1, window->stride, 2, err));
    return get_sides(layer, "dilation", 1, window->dilation, 2, err);
}

/* JSON has no infinity, which a clip may need, so that is written as a string. */
static cvd_status get_float(const cJSON *layer, const char *key, float *out, cvd_error *err)
{
    const char *word = cJSON_GetStringValue(cvd_json_find(layer, key));
    double value = 0;
    if (word && strcmp(word + (word[0] == '-'), "inf") == 0)
        value = word[0] == '-' ? -INFINITY : INFINITY;
    else
        CVD_TRY(cvd_json_get_number(layer, key, &value, err));
    *out = (float)value;
    return CVD_OK;
}

/* Finds the key's value among the words. The first word is the default. */
static cvd_status get_word(const cJSON *layer, const char *key, const char *const *words, int count,
                           int *out, cvd_error *err)
{
    const char *word = words[0];
    CVD_TRY(cvd_json_get_string(layer, key, &word, err));
    for (*out = 0; *out < count; ++*out)
        if (strcmp(word, words[*out]) == 0)
            return CVD_OK;
    cvd_text all = {0};
    for (int i = 0; i < count; i++)
        cvd_text_printf(&all, "%s%s", i ? ", " : "", words[i]);
    cvd_error_set(err, CVD_EINVAL, "unknown %s \"%.64s\"; did you mean \"%s\"? The %ss are %s", key,
                  word, cvd_nearest_word(word, words, (size_t)count), key, all.data);
    cvd_text_free(&all);
    return CVD_EINVAL;
}

/* An access is a start and then a step for each loop. The weights are one pixel. */
static cvd_status get_access(const cJSON *object, int rank, cvd_access *access, cvd_error *err)
{
    static const char *const forms[][3] = {{"pixels", "channels"}, {"weights"}};
    int64_t numbers[2][CVD_MAX_RANK + 1] = {{0}};
    access->in_weights = cvd_json_find(object, "weights") != NULL;
    const char *const *keys = forms[access->in_weights];
    CVD_TRY(cvd_json_check_keys(object, keys, err));
    for (int i = 0; keys[i]; i++) {
        CVD_TRY(cvd_json_require(object, keys[i], err));
        const cJSON *list = cvd_json_find(object, keys[i]);
        if (cvd_json_to_integers(list, -CVD_MAX_ELEMENTS, CVD_MAX_ELEMENTS,
                                 numbers[i + access->in_weights], rank + 1) != rank + 1)
            return cvd_json_mismatch(list, "a list of a start and a step for each loop", err);
    }
    access->start = (cvd_stride){(int)numbers[0][0], (int)numbers[1][0]};
    for (int axis = 0; axis < rank; axis++)
        access->steps[axis] = (cvd_stride){(int)numbers[0][axis + 1], (int)numbers[1][axis + 1]};
    return CVD_OK;
}

/* A layer that has none of the keys is left without operands, and is elementwise. */
static cvd_status get_nest(const cJSON *layer, cvd_loop_nest *nest, cvd_error *err)
{
    static const char *const keys[] = {"shape", "loops", "x", "out", "y", "over", "weights"};
    enum { REQUIRED = 4 };
    bool given = false;
    for (size_t i = 0; i < CVD_COUNT(keys); i++)
        given |= cvd_json_find(layer, keys[i]) != NULL;
    if (!given)
        return CVD_OK;
    for (size_t i = 0; i < REQUIRED; i++)
        CVD_TRY(cvd_json_require(layer, keys[i], err));
    cvd_shape loops = {0};
    CVD_TRY(cvd_layer_get_shape(layer, "loops", false, &loops, err));
    CVD_TRY(cvd_json_get_int(layer, "weights", 1, CVD_MAX_ELEMENTS, &nest->weight_count, err));
    nest->rank = loops.rank;
    for (int axis = 0; axis < loops.rank; axis++)
        nest->sizes[axis] = (int)loops.dims[axis];

    const cJSON *over = cvd_json_find(layer, "over");
    int64_t marked[CVD_MAX_RANK];
    const int count = over ? cvd_json_to_integers(over, 0, nest->rank - 1, marked, nest->rank) : 0;
    if (count < 0)
        return cvd_json_mismatch(over, "a list of indices into \"loops\"", err);
    for (int i = 0; i < count; i++)
        nest->marked |= 1U << marked[i];
    for (int i = 0; i < CVD_MAX_NEST_OPERANDS; i++)
        nest->operand_count =
            cvd_json_find(layer, cvd_operand_name(i)) ? i + 1 : nest->operand_count;
    for (int i = 0; i < nest->operand_count; i++) {
        const char *name = cvd_operand_name(i);
        CVD_TRY(cvd_json_require(layer, name, err));
        CVD_TRY(get_access(cvd_json_find(layer, name), nest->rank, &nest->operands[i], err));
    }
    return get_access(cvd_json_find(layer, "out"), nest->rank, &nest->output, err);
}

static cvd_status get_function(const cJSON *object, cvd_function *function, cvd_error *err)
{
    const char *words[CVD_FN_COUNT];
    for (int i = 0; i < CVD_FN_COUNT; i++)
        words[i] = cvd_function_name((cvd_function_kind)i);
    int word = 0;
    CVD_TRY(get_word(object, "function", words, CVD_FN_COUNT, &word, err));
    function->kind = (cvd_function_kind)word;
    CVD_TRY(get_float(object, "alpha", &function->alpha, err));
    return get_float(object, "beta", &function->beta, err);
}

static cvd_status get_functions(const cJSON *list, cvd_function *functions, cvd_error *err)
{
    static const char *const keys[] = {"function", "alpha", "beta", NULL};
    bool suits = cJSON_IsArray(list) && cJSON_GetArraySize(list) == CVD_CELL_FUNCTIONS;
    for (int i = 0; suits && i < CVD_CELL_FUNCTIONS; i++) {
        const cJSON *object = cJSON_GetArrayItem(list, i);
        if (!(suits = cJSON_IsObject(object)))
            break;
        CVD_TRY(cvd_json_check_keys(object, keys, err));
        CVD_TRY(get_function(object, &functions[i], err));
    }
    return suits ? CVD_OK
                 : cvd_json_mismatch(list, "a list of three objects with a \"function\"", err);
}

static cvd_status get_attribute(const cJSON *layer, const cvd_attribute *attribute, void *value,
                                cvd_error *err)
{
    const char *key = attribute->name, *words[CVD_FOLD_COUNT];
    int word = 0;
    if (attribute->required)
        CVD_TRY(cvd_json_require(layer, key, err));
    switch (attribute->type) {
    case CVD_ATTRIBUTE_INT:
        *(int *)value = attribute->initial;
        return cvd_json_get_int(layer, key, 1, CVD_MAX_ELEMENTS, value, err);
    case CVD_ATTRIBUTE_FLAG:
        *(bool *)value = attribute->initial;
        return cvd_json_get_bool(layer, key, value, err);
    case CVD_ATTRIBUTE_FLOAT:
        return get_float(layer, key, value, err);
    case CVD_ATTRIBUTE_WINDOW:
        return get_window(layer, attribute->initial, value, err);
    case CVD_ATTRIBUTE_NEST:
        return get_nest(layer, value, err);
    case CVD_ATTRIBUTE_CHOICE:
        while (attribute->words[word])
            word++;
        return get_word(layer, key, attribute->words, word, value, err);
    case CVD_ATTRIBUTE_FOLD:
        for (int i = 0; i < CVD_FOLD_COUNT; i++)
            words[i] = cvd_fold_name((cvd_fold)i);
        CVD_TRY(get_word(layer, key, words, CVD_FOLD_COUNT, &word, err));
        *(cvd_fold *)value = (cvd_fold)word;
        break;
    case CVD_ATTRIBUTE_FUNCTION:
        return get_function(layer, value, err);
    case CVD_ATTRIBUTE_FUNCTIONS:
        return get_functions(cvd_json_find(layer, key), value, err);
    }
    return CVD_OK;
}

static cvd_status check_keys(const cJSON *layer, const cvd_layer_settings *settings, cvd_error *err)
{
    const cvd_operator *definition = cvd_operator_of(settings->operation.op);
    const char *keys[6 + CVD_MAX_ATTRIBUTES * CVD_COUNT(*further_keys)] = {"op", "name", "from"};
    size_t count = 3;
    if (definition->shape_is_given || definition->further_outputs > 0)
        keys[count++] = "int64";
    if (definition->shape_is_given || settings->is_batch_norm)
        keys[count++] = settings->is_batch_norm ? "eps" : "shape";
    for (const cvd_attribute *attribute = definition->attributes; attribute->name; attribute++) {
        keys[count++] = attribute->name;
        for (const char *const *key = further_keys[attribute->type]; *key; key++)
            keys[count++] = *key;
        if (attribute->type == CVD_ATTRIBUTE_NEST && attribute->required)
            keys[count++] = "over"; /* A nest that may be elementwise has no marked axes. */
        for (int i = CVD_MAX_OPERANDS;
             attribute->type == CVD_ATTRIBUTE_NEST && i < attribute->initial; i++)
            keys[count++] = cvd_operand_name(i);
    }
    return cvd_json_check_keys(layer, keys, err);
}

/* Files call an identity "relu", after its activation, and have "batch_norm" beside "scale". */
static cvd_status get_operator(const cJSON *layer, cvd_layer_settings *out, cvd_error *err)
{
    enum { BATCH_NORM = CVD_OP_COUNT };
    const char *names[] = {[BATCH_NORM] = "batch_norm"};
    for (int op = 0; op < CVD_OP_COUNT; op++)
        names[op] = op == CVD_OP_IDENTITY ? "relu" : cvd_op_name((cvd_op)op);
    int op;
    CVD_TRY(cvd_json_require(layer, "op", err));
    CVD_TRY(get_word(layer, "op", names, CVD_COUNT(names), &op, err));
    memset(out, 0, sizeof *out);
    out->is_batch_norm = op == BATCH_NORM;
    out->operation.op = out->is_batch_norm ? CVD_OP_SCALE : (cvd_op)op;
    out->operation.activation = op == CVD_OP_IDENTITY ? CVD_ACTIVATION_RELU : CVD_ACTIVATION_NONE;
    return CVD_OK;
}

static cvd_status get_storage(const cJSON *layer, cvd_layer_settings *out, cvd_error *err)
{
    const cJSON *given = cvd_json_find(layer, "int64");
    const int last = cvd_operator_of(out->operation.op)->further_outputs;
    int64_t outputs[CVD_MAX_LAYER_OUTPUTS];
    const int count = given ? cvd_json_to_integers(given, 0, last, outputs, last + 1) : 0;
    for (int i = 0; i < count; i++)
        out->storage[outputs[i]] = CVD_STORED_INT64;
    return count < 0 ? cvd_json_mismatch(given, "a list of its outputs, such as [0]", err) : CVD_OK;
}

cvd_status cvd_layer_settings_parse(cvd_layer_settings *out, const cJSON *layer, cvd_error *err)
{
    if (!cJSON_IsObject(layer))
        return cvd_json_mismatch(layer, "a JSON object", err);
    CVD_TRY(get_operator(layer, out, err));
    CVD_TRY(check_keys(layer, out, err));
    CVD_TRY(get_storage(layer, out, err));
    const cvd_operator *definition = cvd_operator_of(out->operation.op);
    for (const cvd_attribute *a = definition->attributes; a->name; a++)
        CVD_TRY(get_attribute(layer, a, cvd_attribute_in(&out->operation, a), err));
    if (definition->shape_is_given && !cvd_operation_nest(&out->operation))
        CVD_TRY(cvd_json_require(layer, "shape", err));
    if (!out->is_batch_norm)
        return cvd_layer_get_shape(layer, "shape", false, &out->sizes, err);
    out->eps = 1e-5;
    CVD_TRY(cvd_json_get_number(layer, "eps", &out->eps, err));
    return out->eps < 0 ? cvd_json_mismatch(cvd_json_find(layer, "eps"), "0 or more", err) : CVD_OK;
}

cvd_status cvd_layer_settings_infer(cvd_layer_settings *settings, bool batched,
                                    const cvd_shape *inputs, int input_count, cvd_inferred *out,
                                    cvd_error *err)
{
    cvd_loop_nest *nest = cvd_operation_nest(&settings->operation);
    cvd_shape given = {settings->sizes.rank + batched, {CVD_BATCH}};
    if (nest && nest->operand_count == 0) {
        if (input_count < 1 || !cvd_shape_equal(&inputs[0], &inputs[input_count - 1]))
            return cvd_fail(err, CVD_EINVAL, "without \"loops\" it needs inputs of one shape");
        given = inputs[0];
        *nest = cvd_nest_elementwise(&given, (int)cvd_min(input_count, CVD_MAX_OPERANDS));
    } else if (cvd_operator_of(settings->operation.op)->shape_is_given) {
        if (given.rank != 2 && given.rank != 4)
            return cvd_fail(err, CVD_EINVAL, "\"shape\" must have as many sizes as an input's may");
        for (int axis = 0; axis < settings->sizes.rank; axis++)
            given.dims[axis + batched] = settings->sizes.dims[axis];
    }
    if (nest)
        nest->per_image = batched;
    return cvd_infer_layer(&settings->operation, inputs, input_count, &given, out, err);
}
