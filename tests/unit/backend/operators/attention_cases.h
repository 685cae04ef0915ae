/* attention_cases.h: rows for the table in loop_nest_cases.c. */
#pragma once

#include "graph/build/builder.h"

void awkward_matmuls(cvd_builder *b);
void attention_of_each_size(cvd_builder *b);
void attention_with_addends(cvd_builder *b);
