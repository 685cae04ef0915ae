/* quantisation.h: how a tensor's numbers are stored in 8 bits. A number is its code times a scale.
 */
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

/* The function that gives the nearest number of the coding. */
cvd_function cvd_fake_quantiser(cvd_quantisation quantisation);

/* The reverse. It is zeroed unless the function quantises, to a range that has 0 in its middle or
 * at its start: the copy engine pads with the code 0, which must therefore stand for 0. */
cvd_quantisation cvd_quantisation_of(cvd_function function);
