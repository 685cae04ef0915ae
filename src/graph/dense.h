/* dense.h: elements as requests and replies hold them, in a port's own type. */
#pragma once

#include "base/half.h"
#include "graph/type.h"

/* For an integer type. Any byte but 0 is true. */
CVD_EVERYWHERE int64_t cvd_dense_integer(const void *data, cvd_type type, int64_t at)
{
    switch (type) {
    case CVD_TYPE_BOOL:
        return ((const uint8_t *)data)[at] != 0;
    case CVD_TYPE_INT8:
        return ((const int8_t *)data)[at];
    case CVD_TYPE_UINT8:
        return ((const uint8_t *)data)[at];
    case CVD_TYPE_INT16:
        return ((const int16_t *)data)[at];
    case CVD_TYPE_UINT16:
        return ((const uint16_t *)data)[at];
    case CVD_TYPE_INT32:
        return ((const int32_t *)data)[at];
    case CVD_TYPE_UINT32:
        return ((const uint32_t *)data)[at];
    default:
        return ((const int64_t *)data)[at];
    }
}

/* For any type. */
CVD_EVERYWHERE float cvd_dense_float(const void *data, cvd_type type, int64_t at)
{
    return type == CVD_TYPE_FLOAT     ? ((const float *)data)[at]
           : type == CVD_TYPE_FLOAT16 ? cvd_half_to_float(((const cvd_half *)data)[at])
                                      : (float)cvd_dense_integer(data, type, at);
}

/* For any type. A narrower integer wraps. */
CVD_EVERYWHERE void cvd_dense_put_integer(void *data, cvd_type type, int64_t at, int64_t value)
{
    if (type == CVD_TYPE_FLOAT)
        ((float *)data)[at] = (float)value;
    else if (type == CVD_TYPE_FLOAT16)
        ((cvd_half *)data)[at] = cvd_half_from_float((float)value);
    else if (type == CVD_TYPE_BOOL)
        ((uint8_t *)data)[at] = value != 0;
    else if (type == CVD_TYPE_INT8 || type == CVD_TYPE_UINT8)
        ((uint8_t *)data)[at] = (uint8_t)value;
    else if (type == CVD_TYPE_INT16 || type == CVD_TYPE_UINT16)
        ((uint16_t *)data)[at] = (uint16_t)value;
    else if (type == CVD_TYPE_INT32 || type == CVD_TYPE_UINT32)
        ((uint32_t *)data)[at] = (uint32_t)value;
    else
        ((int64_t *)data)[at] = value;
}

/* For any type. An integer is truncated. NaN, and what no INT64 holds, count as the least INT64. */
CVD_EVERYWHERE void cvd_dense_put_float(void *data, cvd_type type, int64_t at, float value)
{
    if (type == CVD_TYPE_FLOAT)
        ((float *)data)[at] = value;
    else if (type == CVD_TYPE_FLOAT16)
        ((cvd_half *)data)[at] = cvd_half_from_float(value);
    else
        cvd_dense_put_integer(data, type, at,
                              value > -0x1p63F && value < 0x1p63F ? (int64_t)value : INT64_MIN);
}
