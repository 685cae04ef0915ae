/* portable.h: kernels that are written once, in C, for both backends. Each computes one item at a
 * time, independently of all others: a GPU gives each item a thread, and a CPU shares them out. So
 * the tests on a CPU check the very code that a GPU runs. They take tensors of any type, and are
 * the baseline that a specialised kernel has to beat.
 *
 * A kernel NAME has a row in table.h, and a header, listed in kernels.h, with three things:
 *
 *     cvd_NAME_args   its arguments, which start with a cvd_items called `items`
 *     cvd_NAME_bind   a cvd_portable_bind that fills them
 *     cvd_NAME_item   CVD_EVERYWHERE void (const cvd_NAME_args *, int64_t item) */
#pragma once

#include "backend/algorithm.h"
#include "base/half.h"
#include "graph/integer.h"

typedef struct {
    int64_t count;
    int64_t work; /* roughly how many elements one item reads */
} cvd_items;

typedef cvd_status cvd_portable_bind(void *args, const cvd_step *step, const cvd_config *config,
                                     const cvd_binding *binding, cvd_error *err);

CVD_EVERYWHERE float cvd_read_float(const void *d_data, cvd_dtype type, int64_t at)
{
    return type == CVD_F32    ? ((const float *)d_data)[at]
           : type == CVD_F16  ? cvd_half_to_float(((const uint16_t *)d_data)[at])
           : type == CVD_BF16 ? cvd_bfloat_to_float(((const uint16_t *)d_data)[at])
                              : (float)((const int64_t *)d_data)[at];
}

CVD_EVERYWHERE int64_t cvd_read_integer(const void *d_data, cvd_dtype type, int64_t at)
{
    return type == CVD_I64 ? ((const int64_t *)d_data)[at]
                           : cvd_truncate(cvd_read_float(d_data, type, at));
}

CVD_EVERYWHERE void cvd_write_float(void *d_data, cvd_dtype type, int64_t at, float value,
                                    cvd_activation activation)
{
    value = activation == CVD_ACTIVATION_RELU && value < 0 ? 0 : value;
    if (type == CVD_F32)
        ((float *)d_data)[at] = value;
    else if (type == CVD_I64)
        ((int64_t *)d_data)[at] = cvd_truncate(value);
    else
        ((uint16_t *)d_data)[at] =
            type == CVD_F16 ? cvd_half_from_float(value) : cvd_bfloat_from_float(value);
}

CVD_EVERYWHERE void cvd_write_integer(void *d_data, cvd_dtype type, int64_t at, int64_t value,
                                      cvd_activation activation)
{
    if (type == CVD_I64)
        ((int64_t *)d_data)[at] = activation == CVD_ACTIVATION_RELU && value < 0 ? 0 : value;
    else
        cvd_write_float(d_data, type, at, (float)value, activation);
}

/* Exact for every type. */
CVD_EVERYWHERE void cvd_move_element(void *d_to, cvd_dtype to_type, int64_t to, const void *d_from,
                                     cvd_dtype from_type, int64_t from, cvd_activation activation)
{
    if (from_type == CVD_I64)
        cvd_write_integer(d_to, to_type, to, ((const int64_t *)d_from)[from], activation);
    else
        cvd_write_float(d_to, to_type, to, cvd_read_float(d_from, from_type, from), activation);
}
