/* json_fields.h: reads members of a request's JSON, with errors that say what was expected. */
#pragma once

#include "base/error.h"

#include <cJSON.h>
#include <stdint.h>

typedef enum {
    CVD_A_STRING,
    CVD_A_FLAG,
    CVD_A_COUNT,      /* a whole number from 0 to 2^53 */
    CVD_A_LONG_COUNT, /* to 2^64 */
    CVD_A_SHAPE,      /* up to CVD_MAX_RANK counts */
    CVD_AN_ARRAY,
    CVD_AN_OBJECT,
    CVD_AN_OBJECT_LIST,
} cvd_field_kind;

/* *out is NULL if the object is, or if the member is absent or null. */
cvd_status cvd_field_optional(const cJSON *object, const char *key, cvd_field_kind kind,
                              const cJSON **out, cvd_error *err);
cvd_status cvd_field_required(const cJSON *object, const char *key, cvd_field_kind kind,
                              const cJSON **out, cvd_error *err);

/* The value of a CVD_A_COUNT, or 0 if it is absent. */
static inline int64_t cvd_field_count(const cJSON *count)
{
    return count ? (int64_t)count->valuedouble : 0;
}
