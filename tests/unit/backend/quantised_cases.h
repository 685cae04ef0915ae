/* quantised_cases.h: the steps of the other tables, in 8 bits. */
#pragma once

#include "backend/step.h"

/* A variant is a precision, with the types of a step's operands, residuals and results.
 * From VARIANT_FROM_FP16 on, a convolution stays in fp16 and a conversion follows it. */
enum {
    VARIANT_UNSIGNED = 0,
    VARIANT_SIGNED = 1,
    VARIANT_E4M3 = 4,
    VARIANT_E4M3_TO_FP16 = 6,
    VARIANT_FROM_FP16 = 7,
    QUANT_VARIANTS = 9
};

/* Changes a step in fp16. False if it has a layer that is never quantised. */
bool quant_step(cvd_step *step, int variant);
