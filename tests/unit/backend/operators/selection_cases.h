/* selection_cases.h: small graphs with the operators that select from lines. */
#pragma once

#include "graph/build/builder.h"

void top_k_cases(cvd_builder *b);
void nonzero_cases(cvd_builder *b);
void nms_cases(cvd_builder *b);
