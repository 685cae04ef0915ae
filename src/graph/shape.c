#include "graph/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *name;
    size_t bytes;
} dtypes[] = {
    [CVD_F32] = {"f32", 4}, [CVD_F16] = {"f16", 2}, [CVD_U8] = {"u8", 1},  [CVD_BF16] = {"bf16", 2},
    [CVD_I8] = {"i8", 1},   [CVD_F8] = {"f8", 1},   [CVD_I64] = {"i64", 8}};

size_t cvd_dtype_bytes(cvd_dtype type)
{
    return dtypes[type].bytes;
}

const char *cvd_dtype_name(cvd_dtype type)
{
    return dtypes[type].name;
}

int64_t cvd_shape_elements(const cvd_shape *shape)
{
    int64_t elements = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        const int64_t size = shape->dims[axis];
        if (size == 0)
            return 0;
        if (size != CVD_BATCH && __builtin_mul_overflow(elements, size, &elements))
            elements = INT64_MAX;
    }
    return elements;
}

bool cvd_shape_equal(const cvd_shape *a, const cvd_shape *b)
{
    return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0;
}

cvd_shape_text cvd_shape_format(const cvd_shape *shape)
{
    cvd_shape_text out = {"["};
    size_t length = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        char size[21] = "N";
        if (axis > 0 || shape->dims[axis] != CVD_BATCH)
            snprintf(size, sizeof size, "%" PRId64, shape->dims[axis]);
        length += (size_t)snprintf(out.text + length, sizeof out.text - length, "%s%s",
                                   axis > 0 ? ", " : "", size);
    }
    out.text[length] = ']';
    return out;
}
