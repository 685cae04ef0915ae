#include "formats/layer_list/general.h"

#include "base/text.h"
#include "graph/check.h"

#include <math.h>
#include <string.h>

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

static cvd_status get_word(const cJSON *layer, const char *key, const char *const *words, int count,
                           int *out, cvd_error *err)
{
    const char *word = words[0];
    CVD_TRY(cvd_json_get_string(layer, key, &word, err));
    for (*out = 0; *out < count; ++*out)
        if (strcmp(word, words[*out]) == 0)
            return CVD_OK;
    return cvd_fail(err, CVD_EINVAL, "unknown %s \"%.64s\"; did you mean \"%s\"?", key, word,
                    cvd_nearest_word(word, words, (size_t)count));
}

/* JSON has no infinity, which a clip may need. */
static cvd_status get_parameter(const cJSON *layer, const char *key, float *out, cvd_error *err)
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

static cvd_status parse_arithmetic(cvd_operation *operation, const cJSON *layer, cvd_error *err)
{
    const char *functions[CVD_FN_COUNT], *folds[CVD_FOLD_COUNT];
    int function, fold;
    for (int i = 0; i < CVD_FN_COUNT; i++)
        functions[i] = cvd_function_name((cvd_function_kind)i);
    for (int i = 0; i < CVD_FOLD_COUNT; i++)
        folds[i] = cvd_fold_name((cvd_fold)i);
    CVD_TRY(get_word(layer, "function", functions, CVD_FN_COUNT, &function, err));
    CVD_TRY(get_word(layer, "fold", folds, CVD_FOLD_COUNT, &fold, err));
    operation->function.kind = (cvd_function_kind)function;
    operation->fold = (cvd_fold)fold;
    const char *alpha = operation->op == CVD_OP_NORMALISE ? "eps" : "alpha";
    CVD_TRY(get_parameter(layer, alpha, &operation->function.alpha, err));
    return get_parameter(layer, "beta", &operation->function.beta, err);
}

/* A start and then a step for each loop; the weights are one pixel. */
static cvd_status parse_access(const cJSON *object, int rank, cvd_access *access, cvd_error *err)
{
    static const char *const tensor_keys[] = {"pixels", "channels", NULL}, *const weight_keys[] = {
                                                                               "weights", NULL};
    int64_t numbers[2][CVD_MAX_RANK + 1] = {{0}};
    access->in_weights = cvd_json_find(object, "weights") != NULL;
    const char *const *keys = access->in_weights ? weight_keys : tensor_keys;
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

static cvd_status parse_nest(cvd_loop_nest *nest, const cJSON *layer, cvd_error *err)
{
    static const char *const required[] = {"shape", "loops", "x", "out"};
    for (size_t i = 0; i < sizeof required / sizeof *required; i++)
        CVD_TRY(cvd_json_require(layer, required[i], err));
    cvd_shape loops = {0};
    CVD_TRY(cvd_layer_get_shape(layer, "loops", false, &loops, err));
    nest->rank = loops.rank;
    for (int axis = 0; axis < loops.rank; axis++)
        nest->sizes[axis] = (int)loops.dims[axis];

    const cJSON *over = cvd_json_find(layer, "over"), *y = cvd_json_find(layer, "y");
    int64_t marked[CVD_MAX_RANK];
    const int count = over ? cvd_json_to_integers(over, 0, nest->rank - 1, marked, nest->rank) : 0;
    if (count < 0)
        return cvd_json_mismatch(over, "a list of indices into \"loops\"", err);
    for (int i = 0; i < count; i++)
        nest->marked |= 1U << marked[i];
    nest->operand_count = y ? 2 : 1;
    if (y)
        CVD_TRY(parse_access(y, nest->rank, &nest->operands[1], err));
    CVD_TRY(parse_access(cvd_json_find(layer, "x"), nest->rank, &nest->operands[0], err));
    return parse_access(cvd_json_find(layer, "out"), nest->rank, &nest->output, err);
}

cvd_status cvd_layer_general_parse(cvd_layer_settings *out, const cJSON *layer, cvd_error *err)
{
    static const char *const nest_keys[] = {"shape", "loops", "x", "y", "out", "weights"};
    cvd_operation *operation = &out->operation;
    CVD_TRY(parse_arithmetic(operation, layer, err));
    CVD_TRY(cvd_json_get_int(layer, "taps", 1, CVD_MAX_ELEMENTS, &operation->taps, err));
    CVD_TRY(cvd_json_get_int(layer, "extent", 1, CVD_MAX_ELEMENTS, &operation->extent, err));
    CVD_TRY(cvd_json_get_int(layer, "run", 1, CVD_MAX_ELEMENTS, &operation->run, err));
    CVD_TRY(cvd_json_get_int(layer, "weights", 1, CVD_MAX_ELEMENTS, &operation->weight_count, err));
    CVD_TRY(cvd_layer_get_shape(layer, "shape", false, &out->sizes, err));
    if (operation->op == CVD_OP_CONCAT)
        return cvd_json_require(layer, "shape", err);
    bool has_nest = operation->op != CVD_OP_MAP;
    for (size_t i = 0; i < sizeof nest_keys / sizeof *nest_keys; i++)
        has_nest |= cvd_json_find(layer, nest_keys[i]) != NULL;
    return has_nest ? parse_nest(&operation->nest, layer, err) : CVD_OK;
}

cvd_status cvd_layer_general_infer(cvd_layer_settings *settings, bool batched,
                                   const cvd_shape *inputs, int input_count, cvd_inferred *out,
                                   cvd_error *err)
{
    cvd_operation *operation = &settings->operation;
    *out = (cvd_inferred){.weights = {operation->weight_count > 0, {operation->weight_count}}};
    if (operation->op == CVD_OP_MAP && operation->nest.operand_count == 0) {
        if (input_count < 1 || !cvd_shape_equal(&inputs[0], &inputs[input_count - 1]))
            return cvd_fail(err, CVD_EINVAL, "without \"loops\" it needs inputs of one shape");
        out->output = inputs[0];
        operation->nest =
            cvd_nest_in_place(&inputs[0], 1 + cvd_function_is_binary(operation->function.kind));
    } else {
        out->output = (cvd_shape){settings->sizes.rank + batched, {CVD_BATCH}};
        if (out->output.rank != 2 && out->output.rank != 4)
            return cvd_fail(err, CVD_EINVAL, "\"shape\" must have as many sizes as an input's may");
        for (int axis = 0; axis < settings->sizes.rank; axis++)
            out->output.dims[axis + batched] = settings->sizes.dims[axis];
    }
    operation->nest.per_image = batched && operation->op != CVD_OP_CONCAT;
    return cvd_check_general(operation, inputs, input_count, &out->output, err);
}
