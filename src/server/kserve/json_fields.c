#include "server/kserve/json_fields.h"

#include "graph/shape.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    char text[200];
} excerpt;

/* The start of a value as JSON, for a message. */
static excerpt quote(const cJSON *value)
{
    excerpt result = {""};
    char *json = cJSON_PrintUnformatted(value);
    if (cJSON_IsNumber(value) && isinf(value->valuedouble))
        result = (excerpt){"not finite"};
    else if (json)
        snprintf(result.text, sizeof result.text, "%.100s%s", json,
                 strlen(json) > 100 ? "..." : "");
    cJSON_free(json);
    return result;
}

static cJSON_bool is_long_count(const cJSON *value)
{
    return cJSON_IsNumber(value) && value->valuedouble >= 0 && value->valuedouble <= 0x1p64 &&
           value->valuedouble == floor(value->valuedouble);
}

static cJSON_bool is_count(const cJSON *value)
{
    return is_long_count(value) && value->valuedouble <= 0x1p53;
}

static cJSON_bool is_shape(const cJSON *value)
{
    int rank = 0;
    for (const cJSON *dim = value->child; dim; dim = dim->next)
        if (!is_count(dim) || ++rank > CVD_MAX_RANK)
            return false;
    return cJSON_IsArray(value);
}

static cJSON_bool is_object_list(const cJSON *value)
{
    for (const cJSON *item = value->child; item; item = item->next)
        if (!cJSON_IsObject(item))
            return false;
    return cJSON_IsArray(value);
}

static const struct {
    cJSON_bool (*matches)(const cJSON *value);
    const char *description;
} kinds[] = {
    [CVD_A_STRING] = {cJSON_IsString, "a string"},
    [CVD_A_FLAG] = {cJSON_IsBool, "true or false"},
    [CVD_A_COUNT] = {is_count, "a whole number that is not negative"},
    [CVD_A_LONG_COUNT] = {is_long_count, "a whole number that is not negative"},
    [CVD_A_SHAPE] = {is_shape, "an array of up to 8 positive whole numbers"},
    [CVD_AN_ARRAY] = {cJSON_IsArray, "an array of numbers"},
    [CVD_AN_OBJECT] = {cJSON_IsObject, "an object"},
    [CVD_AN_OBJECT_LIST] = {is_object_list, "an array of objects"},
};

cvd_status cvd_field_optional(const cJSON *object, const char *key, cvd_field_kind kind,
                              const cJSON **out, cvd_error *err)
{
    const cJSON *found = NULL;
    for (const cJSON *member = object ? object->child : NULL; member; member = member->next) {
        if (strcmp(member->string, key) != 0)
            continue;
        if (found)
            return cvd_fail(err, CVD_EINVAL, "`%s` is given twice, expected once", key);
        found = member;
    }
    *out = cJSON_IsNull(found) ? NULL : found;
    if (*out && !kinds[kind].matches(found))
        return cvd_fail(err, CVD_EINVAL, "`%s` is %s, expected %s", key, quote(found).text,
                        kinds[kind].description);
    return CVD_OK;
}

cvd_status cvd_field_required(const cJSON *object, const char *key, cvd_field_kind kind,
                              const cJSON **out, cvd_error *err)
{
    CVD_TRY(cvd_field_optional(object, key, kind, out, err));
    if (!*out)
        return cvd_fail(err, CVD_EINVAL, "`%s` is missing, expected %s", key,
                        kinds[kind].description);
    return CVD_OK;
}
