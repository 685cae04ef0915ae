/* shape.h: element types and logical shapes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What is in memory. In a tensor, the 8-bit types hold quantised values. */
typedef enum { CVD_F32, CVD_F16, CVD_U8, CVD_BF16, CVD_I8, CVD_F8 /* E4M3 */, CVD_I64 } cvd_dtype;

size_t cvd_dtype_bytes(cvd_dtype type);
const char *cvd_dtype_name(cvd_dtype type); /* "f32", "f16", "u8", "bf16", "i8", "f8" */

enum { CVD_MAX_RANK = 8 };

/* Stands in dims[0] for the batch size, which each plan fixes. */
#define CVD_BATCH (-1)

/* Axes are in PyTorch's order, [N, C, H, W] or [N, C], whatever the layout in memory. */
typedef struct {
    int rank;
    int64_t dims[CVD_MAX_RANK];
} cvd_shape;

/* The number of elements in one row, so CVD_BATCH counts as 1. It saturates at INT64_MAX. */
int64_t cvd_shape_elements(const cvd_shape *shape);
/* The elements of a tensor of rank 2 or 4 that follow its first axis. */
static inline int64_t cvd_shape_features(const cvd_shape *shape)
{
    return shape->rank == 4 ? shape->dims[1] * shape->dims[2] * shape->dims[3] : shape->dims[1];
}

bool cvd_shape_equal(const cvd_shape *a, const cvd_shape *b);

typedef struct {
    char text[CVD_MAX_RANK * 22 + 4];
} cvd_shape_text;

/* "[N, 3, 224, 224]". Returned by value, so `cvd_shape_format(&s).text` can go to printf. */
cvd_shape_text cvd_shape_format(const cvd_shape *shape);
