/* lines.h: walks a range of coalesced loops in lines, which are runs of the fastest loop. */
#pragma once

#include "backend/formulas.h"
#include "base/arith.h"
#include "cpu/layer.h"

/* How many items from `item` on, and before `end`, differ in the fastest loop alone. */
static inline int64_t cvd_line_length(const cvd_loops *loops, int64_t item, int64_t end)
{
    return cvd_min(end - item, loops->sizes[0] - item % loops->sizes[0]);
}

/* Also short enough for a sum along it to keep its digits. */
static inline int64_t cvd_short_line_length(const cvd_loops *loops, int64_t item)
{
    const int64_t most_terms = 1024;
    return cvd_line_length(loops, item, item + most_terms);
}

static inline void cvd_line_activate(float *line, int64_t count, int64_t stride,
                                     cvd_activation activation)
{
    for (int64_t i = 0; activation == CVD_ACTIVATION_RELU && i < count; i++)
        line[i * stride] = line[i * stride] < 0 ? 0 : line[i * stride];
}
