/* type.h: the types that models give their tensors, and how a graph stores them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Inside a network, every kind of float is CVD_TYPE_FLOAT. Only a port may be FLOAT16. */
typedef enum {
    CVD_TYPE_FLOAT,
    CVD_TYPE_FLOAT16,
    CVD_TYPE_BOOL,
    CVD_TYPE_INT8,
    CVD_TYPE_UINT8,
    CVD_TYPE_INT16,
    CVD_TYPE_UINT16,
    CVD_TYPE_INT32,
    CVD_TYPE_UINT32,
    CVD_TYPE_INT64,
    CVD_TYPE_COUNT
} cvd_type;

typedef struct {
    const char *name; /* as the inference protocol has it: "FP32", "BOOL", "INT64" */
    size_t bytes;     /* of an element in a request or a reply */
    int64_t least, most;
} cvd_type_facts;

const cvd_type_facts *cvd_type_of(cvd_type type);
/* False if no type has that name. */
bool cvd_type_find(const char *name, cvd_type *out);

static inline size_t cvd_type_bytes(cvd_type type)
{
    return cvd_type_of(type)->bytes;
}

static inline bool cvd_type_is_integer(cvd_type type)
{
    return type >= CVD_TYPE_BOOL;
}

typedef enum {
    CVD_STORED_FLOAT, /* in the float type that --precision chooses */
    CVD_STORED_FP32,  /* whatever the precision, because it needs the range or the digits */
    CVD_STORED_INT64
} cvd_storage;

/* Even bfloat16 holds every integer up to 256, so the 8-bit types are stored as floats. That lets
 * the fast kernels move and pool them, and makes a UINT8 image's conversion to floats free. */
static inline cvd_storage cvd_type_storage(cvd_type type)
{
    return type > CVD_TYPE_UINT8 ? CVD_STORED_INT64 : CVD_STORED_FLOAT;
}
