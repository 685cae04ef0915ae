/* npy.h: NumPy's .npy files of numbers, in either byte order and either axis order. */
#pragma once

#include "base/error.h"
#include "graph/shape.h"
#include "graph/type.h"

/* It borrows the file's bytes. */
typedef struct {
    cvd_shape shape;
    int64_t strides[CVD_MAX_RANK]; /* in elements */
    const uint8_t *data;           /* holds every element; not aligned */
    char kind;                     /* 'f', 'i', 'u' or 'b' */
    int element_bytes;
    bool big_endian;
} cvd_npy;

cvd_status cvd_npy_parse(cvd_npy *out, const uint8_t *bytes, size_t length, cvd_error *err);

static inline bool cvd_npy_is_uint8(const cvd_npy *array)
{
    return array->kind == 'u' && array->element_bytes == 1;
}

/* The element at an offset made from the strides. */
double cvd_npy_element(const cvd_npy *array, int64_t offset);
/* The same exactly. False unless it is a whole number of 64 bits. */
bool cvd_npy_integer(const cvd_npy *array, int64_t offset, int64_t *out);

/* Writes dense elements of that type. An error gives the cause alone. */
cvd_status cvd_npy_write(const char *path, const cvd_shape *shape, cvd_type type,
                         const void *values, cvd_error *err);
