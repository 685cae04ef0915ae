/* ranking.h: the protocol's classification, for an output of any type. */
#pragma once

#include "engine/output.h"
#include "tasks/top_k.h"

/* cvd_top_k of the `classes` elements from `first` on. Integers are compared exactly, and `wanted`
 * may be 0. False if memory ran out. */
bool cvd_output_top_k(const cvd_output *output, int64_t first, int64_t classes, cvd_class *best,
                      int64_t wanted);

/* Appends an element as a class's score: a float with six decimals, or an integer. */
void cvd_output_append_score(cvd_text *out, const cvd_output *output, int64_t index);
