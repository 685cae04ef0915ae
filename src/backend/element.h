/* element.h: single elements of the storage types, on the host. 8-bit ones are not scaled here. */
#pragma once

#include "base/half.h"
#include "graph/integer.h"
#include "graph/quantisation/quantisation.h"

#include <math.h>

static inline float cvd_element_at(const void *elements, cvd_dtype type, size_t index)
{
    if (type == CVD_I64)
        return (float)((const int64_t *)elements)[index];
    if (type == CVD_F32)
        return ((const float *)elements)[index];
    if (cvd_dtype_is_quantised(type)) {
        const uint8_t byte = ((const uint8_t *)elements)[index];
        return type == CVD_F8 ? cvd_e4m3_to_float(byte)
                              : (float)(type == CVD_I8 && byte > 127 ? byte - 256 : byte);
    }
    const uint16_t bits = ((const uint16_t *)elements)[index];
    return type == CVD_F16 ? cvd_half_to_float(bits) : cvd_bfloat_to_float(bits);
}

/* It saturates, and an integer type takes NaN as 0. */
static inline uint8_t cvd_quant_from_float(cvd_dtype type, float value)
{
    if (type == CVD_F8)
        return cvd_e4m3_from_float(value);
    const float least = type == CVD_I8 ? -128 : 0;
    return isnan(value) ? 0 : (uint8_t)(int)rintf(fminf(fmaxf(value, least), least + 255));
}

static inline void cvd_element_put(void *elements, cvd_dtype type, size_t index, float value)
{
    if (type == CVD_F32)
        ((float *)elements)[index] = value;
    else if (type == CVD_I64)
        ((int64_t *)elements)[index] = cvd_truncate(value);
    else if (cvd_dtype_is_quantised(type))
        ((uint8_t *)elements)[index] = cvd_quant_from_float(type, value);
    else
        ((uint16_t *)elements)[index] =
            type == CVD_F16 ? cvd_half_from_float(value) : cvd_bfloat_from_float(value);
}

/* The nearest value that the type holds. */
static inline float cvd_element_round(cvd_dtype type, float value)
{
    if (type == CVD_F32)
        return value;
    if (type == CVD_I64)
        return truncf(value);
    _Alignas(int64_t) uint16_t bits[4] = {0};
    cvd_element_put(bits, type, 0, value);
    return cvd_element_at(bits, type, 0);
}
