/* quantisation.h: how a tensor is stored in 8 bits: a number is a quantised value times a scale. */
#pragma once

#include "graph/function.h"
#include "graph/shape.h"

typedef enum { CVD_QUANT_INT8, CVD_QUANT_FP8, CVD_QUANT_TYPES } cvd_quant_type;

const char *cvd_quant_type_name(cvd_quant_type type); /* "int8", "fp8" */

/* Zeroed, it stands for a tensor in floating point. */
typedef struct {
    cvd_dtype type; /* CVD_I8, CVD_U8 or CVD_F8 */
    float scale;
} cvd_quantisation;

static inline bool cvd_dtype_is_quantised(cvd_dtype type)
{
    return type == CVD_I8 || type == CVD_U8 || type == CVD_F8;
}

static inline bool cvd_is_quantised(cvd_quantisation quantisation)
{
    return cvd_dtype_is_quantised(quantisation.type);
}

/* The function that rounds a number to the nearest one that the quantisation can hold. */
cvd_function cvd_fake_quantiser(cvd_quantisation quantisation);

/* The reverse. The result is zeroed unless the function is a quantiser with 0 in the middle or at
 * the start of its range, because TMA pads with the quantised value 0, which must stand for 0. */
cvd_quantisation cvd_quantisation_of(cvd_function function);

/* Recovers a filter's scale from its dequantised weights, even after a batch norm was folded in or
 * `convd convert` rewrote them. Returns 0 if no scale makes them quantised values of this type. */
float cvd_find_weight_scale(const float *weights, size_t count, cvd_dtype type);
