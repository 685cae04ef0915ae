#include "formats/layer_list/layers.h"

#include "base/arith.h"
#include "base/text.h"
#include "formats/layer_list/general.h"

#include <stdio.h>
#include <string.h>

/* Reads a number, [height, width] or, if there is room, four sides; shorter forms repeat. */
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

static cvd_status parse_window(cvd_window *window, const cJSON *layer, bool is_pool, cvd_error *err)
{
    CVD_TRY(cvd_json_require(layer, "kernel", err));
    CVD_TRY(get_sides(layer, "kernel", 1, window->size, 2, err));
    int pads[4] = {0};
    CVD_TRY(get_sides(layer, "pad", 0, pads, 4, err));
    for (int axis = 0; axis < 2; axis++) {
        window->stride[axis] = is_pool ? window->size[axis] : 1;
        window->dilation[axis] = 1;
        window->pad_before[axis] = pads[axis];
        window->pad_after[axis] = pads[2 + axis];
    }
    CVD_TRY(get_sides(layer, "stride", 1, window->stride, 2, err));
    return get_sides(layer, "dilation", 1, window->dilation, 2, err);
}

static cvd_status parse_conv(cvd_layer_settings *out, const cJSON *layer, cvd_error *err)
{
    cvd_operation *conv = &out->operation;
    conv->groups = 1;
    CVD_TRY(cvd_json_require(layer, "filters", err));
    CVD_TRY(cvd_json_get_int(layer, "filters", 1, CVD_MAX_ELEMENTS, &conv->filters, err));
    CVD_TRY(cvd_json_get_int(layer, "groups", 1, CVD_MAX_ELEMENTS, &conv->groups, err));
    return parse_window(&conv->window, layer, false, err);
}

static cvd_status parse_batch_norm(cvd_layer_settings *out, const cJSON *layer, cvd_error *err)
{
    out->eps = 1e-5;
    CVD_TRY(cvd_json_get_number(layer, "eps", &out->eps, err));
    if (out->eps < 0)
        return cvd_json_mismatch(cvd_json_find(layer, "eps"), "0 or more", err);
    return CVD_OK;
}

static cvd_status parse_scale(cvd_layer_settings *out, const cJSON *layer, cvd_error *err)
{
    (void)layer, (void)err;
    out->plain_scale = true;
    return CVD_OK;
}

static cvd_status parse_pool(cvd_layer_settings *out, const cJSON *layer, cvd_error *err)
{
    CVD_TRY(cvd_json_get_bool(layer, "count_include_pad", &out->operation.count_padding, err));
    return parse_window(&out->operation.window, layer, true, err);
}

static cvd_status parse_linear(cvd_layer_settings *out, const cJSON *layer, cvd_error *err)
{
    CVD_TRY(cvd_json_require(layer, "features", err));
    return cvd_json_get_int(layer, "features", 1, CVD_MAX_ELEMENTS, &out->operation.filters, err);
}

#define COMMON_KEYS "op", "name", "from"
#define WINDOW_KEYS "kernel", "stride", "pad"
#define NEST_KEYS "shape", "loops", "x", "out"

static const struct {
    const char *name;
    cvd_operation defaults;
    cvd_status (*parse)(cvd_layer_settings *, const cJSON *, cvd_error *);
    const char *keys[14]; /* NULL-terminated */
} kinds[] = {
    {"conv",
     {.op = CVD_OP_CONV},
     parse_conv,
     {COMMON_KEYS, WINDOW_KEYS, "dilation", "filters", "groups"}},
    {"batch_norm", {.op = CVD_OP_SCALE}, parse_batch_norm, {COMMON_KEYS, "eps"}},
    {"relu", {.op = CVD_OP_IDENTITY, .activation = CVD_ACTIVATION_RELU}, NULL, {COMMON_KEYS}},
    {"add", {.op = CVD_OP_ADD}, NULL, {COMMON_KEYS}},
    {"max_pool", {.op = CVD_OP_MAX_POOL}, parse_pool, {COMMON_KEYS, WINDOW_KEYS, "dilation"}},
    {"avg_pool",
     {.op = CVD_OP_AVG_POOL, .count_padding = true},
     parse_pool,
     {COMMON_KEYS, WINDOW_KEYS, "dilation", "count_include_pad"}},
    {"global_avg_pool", {.op = CVD_OP_GLOBAL_AVG_POOL}, NULL, {COMMON_KEYS}},
    {"flatten", {.op = CVD_OP_FLATTEN}, NULL, {COMMON_KEYS}},
    {"linear", {.op = CVD_OP_LINEAR}, parse_linear, {COMMON_KEYS, "features"}},
    {"softmax", {.op = CVD_OP_SOFTMAX}, NULL, {COMMON_KEYS}},
    {"scale", {.op = CVD_OP_SCALE}, parse_scale, {COMMON_KEYS}},
    {"map",
     {.op = CVD_OP_MAP},
     cvd_layer_general_parse,
     {COMMON_KEYS, NEST_KEYS, "y", "weights", "function", "alpha", "beta"}},
    {"reduce",
     {.op = CVD_OP_REDUCE},
     cvd_layer_general_parse,
     {COMMON_KEYS, NEST_KEYS, "over", "y", "weights", "fold"}},
    {"normalise",
     {.op = CVD_OP_NORMALISE},
     cvd_layer_general_parse,
     {COMMON_KEYS, NEST_KEYS, "over", "eps"}},
    {"resample",
     {.op = CVD_OP_RESAMPLE},
     cvd_layer_general_parse,
     {COMMON_KEYS, NEST_KEYS, "over", "weights", "fold", "taps", "extent"}},
    {"concat", {.op = CVD_OP_CONCAT}, cvd_layer_general_parse, {COMMON_KEYS, "shape", "run"}},
};

static cvd_status refuse_unknown_op(const char *op, cvd_error *err)
{
    const char *names[CVD_COUNT(kinds)];
    char listed[CVD_COUNT(kinds) * 32];
    size_t length = 0;
    for (size_t i = 0; i < CVD_COUNT(kinds); i++) {
        names[i] = kinds[i].name;
        length += (size_t)snprintf(listed + length, sizeof listed - length, "%s%s",
                                   i > 0 ? ", " : "", names[i]);
    }
    return cvd_fail(err, CVD_EINVAL, "unknown op \"%.64s\"; did you mean \"%s\"? The ops are %s",
                    op, cvd_nearest_word(op, names, CVD_COUNT(kinds)), listed);
}

cvd_status cvd_layer_settings_parse(cvd_layer_settings *out, const cJSON *layer, cvd_error *err)
{
    const char *op = "";
    if (!cJSON_IsObject(layer))
        return cvd_json_mismatch(layer, "a JSON object", err);
    CVD_TRY(cvd_json_require(layer, "op", err));
    CVD_TRY(cvd_json_get_string(layer, "op", &op, err));
    for (size_t i = 0; i < CVD_COUNT(kinds); i++) {
        if (strcmp(op, kinds[i].name) != 0)
            continue;
        CVD_TRY(cvd_json_check_keys(layer, kinds[i].keys, err));
        *out = (cvd_layer_settings){.operation = kinds[i].defaults};
        return kinds[i].parse ? kinds[i].parse(out, layer, err) : CVD_OK;
    }
    return refuse_unknown_op(op, err);
}
