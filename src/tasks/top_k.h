/* top_k.h: the highest of a row of scores. */
#pragma once

#include <stdint.h>

typedef struct {
    float score;
    int64_t index;
} cvd_class;

/* Fills best[0 .. wanted), highest first, for 1 <= wanted <= count. Ties go to the lower index, and
 * NaN comes before everything, as in PyTorch. best must have room for 2 * wanted. */
void cvd_top_k(const float *scores, int64_t count, cvd_class *best, int64_t wanted);
