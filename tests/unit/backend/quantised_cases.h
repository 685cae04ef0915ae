/* code_cases.h: the steps of the other tables, in 8 bits. */
#pragma once

#include "backend/step.h"

/* A variant is a precision, with the types of a step's operands, residuals and results.
 * From QUANTS_FROM_FP16 on, a convolution stays in fp16 and a conversion follows it. */
enum {
    QUANTS_UNSIGNED = 0,
    QUANTS_SIGNED = 1,
    QUANTS_E4M3 = 4,
    QUANTS_E4M3_TO_FP16 = 6,
    QUANTS_FROM_FP16 = 7,
    QUANT_VARIANTS = 9
};

/* Changes a step in fp16. False if it has a layer that never meets codes. */
bool quant_step(cvd_step *step, int variant);
