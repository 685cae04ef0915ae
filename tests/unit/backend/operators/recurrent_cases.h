/* recurrent_cases.h: rows of awkward shapes for the recurrence. Each adds layers to the graph. */
#pragma once

#include "graph/build/builder.h"

void usual_recurrences(cvd_builder *b);
void unusual_recurrences(cvd_builder *b);
