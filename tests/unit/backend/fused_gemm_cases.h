/* fused_gemm_cases.h: steps of dense convolutions with several sources, and chains of them. */
#pragma once

#include "backend/step.h"

extern const size_t product_case_count;
const char *product_case_why(size_t index);
bool product_case_is_chain(size_t index);
/* Its weight pointers are NULL. */
cvd_step product_case_step(size_t index, cvd_precision precision);
