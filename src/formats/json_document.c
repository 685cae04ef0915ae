#include "formats/json_document.h"

#include "base/utf8.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

cJSON *cvd_put_value(cJSON *parent, const char *key, cJSON *value)
{
    if (key ? cJSON_AddItemToObject(parent, key, value) : cJSON_AddItemToArray(parent, value))
        return value;
    cJSON_Delete(value);
    return NULL;
}

cJSON *cvd_put_row(cJSON *list)
{
    return cvd_put_value(list, NULL, cJSON_CreateObject());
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

__attribute__((format(printf, 2, 0))) static cJSON *format_value(cJSON *(*create)(const char *),
                                                                 const char *format, va_list args)
{
    char *text;
    if (vasprintf(&text, format, args) < 0)
        return NULL;
    cJSON *value = create(text);
    free(text);
    return value;
}

void cvd_put_digits(cJSON *parent, const char *key, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    cvd_put_value(parent, key, format_value(cJSON_CreateRaw, format, args));
    va_end(args);
}

void cvd_put_formatted(cJSON *parent, const char *key, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    cvd_put_value(parent, key, format_value(cJSON_CreateString, format, args));
    va_end(args);
}

void cvd_put_exact_count(cJSON *parent, const char *key, uint64_t count)
{
    cvd_put_digits(parent, key, "%" PRIu64, count);
}

void cvd_put_integers(cJSON *parent, const char *key, const int64_t *values, int count)
{
    cJSON *list = cvd_put_value(parent, key, cJSON_CreateArray());
    for (int i = 0; i < count; i++)
        cvd_put_digits(list, NULL, "%" PRId64, values[i]);
}

void cvd_json_write(cvd_text *out, cJSON *document)
{
    char *text = cJSON_PrintUnformatted(document);
    cJSON_Delete(document);
    if (text)
        cvd_utf8_append(out, text);
    out->failed |= !text;
    cJSON_free(text);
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
