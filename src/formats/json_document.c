#include "formats/json_document.h"

#include "base/text.h"
#include "base/utf8.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

cJSON *cvd_put_row(cJSON *list)
{
    cJSON *row = list ? cJSON_CreateObject() : NULL;
    cJSON_AddItemToArray(list, row);
    return row;
}

cJSON *cvd_put_text(cJSON *object, const char *key, const char *text)
{
    cvd_text valid = {0};
    cvd_utf8_append(&valid, text);
    cJSON *member =
        valid.failed ? NULL : cJSON_AddStringToObject(object, key, valid.data ? valid.data : "");
    cvd_text_free(&valid);
    return member;
}

cJSON *cvd_put_count(cJSON *object, const char *key, uint64_t count)
{
    return cJSON_AddNumberToObject(object, key, (double)count);
}

cJSON *cvd_put_hash(cJSON *object, const char *key, uint64_t hash)
{
    char digits[sizeof "0123456789abcdef"];
    snprintf(digits, sizeof digits, "%016" PRIx64, hash);
    return cJSON_AddStringToObject(object, key, digits);
}

cJSON *cvd_put_measure(cJSON *object, const char *key, double value)
{
    char digits[32];
    snprintf(digits, sizeof digits, "%.6g", value);
    return isfinite(value) ? cJSON_AddNumberToObject(object, key, strtod(digits, NULL))
                           : cJSON_AddNullToObject(object, key);
}

const char *cvd_get_text(const cJSON *object, const char *key)
{
    const char *text = cJSON_GetStringValue(cvd_json_find(object, key));
    return text ? text : "";
}

double cvd_get_number(const cJSON *object, const char *key)
{
    return cJSON_GetNumberValue(cvd_json_find(object, key));
}

bool cvd_get_flag(const cJSON *object, const char *key)
{
    return cJSON_IsTrue(cvd_json_find(object, key));
}
