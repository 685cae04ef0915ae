/* loops32.h: a step's coalesced outer loops in 32 bits and without divisions, which costs a thread
 * a fraction of what cvd_coalesced_seek does. */
#pragma once

#include "backend/loops.h"
#include "common/divisor.h"

enum { CVD_SHORT_LOOPS = 6 };

typedef struct {
    int count; /* 0 if there are too many loops, or offsets need over 32 bits */
    cvd_divisor sizes[CVD_SHORT_LOOPS];
    int strides[CVD_SHORT_LOOPS][CVD_ACCESSES], starts[CVD_ACCESSES];
} cvd_loops32;

cvd_loops32 cvd_loops32_make(const cvd_coalesced *coalesced);

/* As cvd_coalesced_seek. */
CVD_HOST_DEVICE cvd_offsets cvd_loops32_seek(const cvd_loops32 *coalesced, int item)
{
    int at[CVD_ACCESSES] = {coalesced->starts[CVD_X], coalesced->starts[CVD_Y], 0};
    for (int loop = 0; loop < CVD_SHORT_LOOPS; loop++) { /* a fixed count, so that it unrolls */
        if (loop == coalesced->count)
            break;
        const int index = cvd_divide_off(&item, coalesced->sizes[loop]);
        for (int access = 0; access < CVD_ACCESSES; access++)
            at[access] += index * coalesced->strides[loop][access];
    }
    const cvd_offsets offsets = {{at[CVD_X], at[CVD_Y], at[CVD_OUT]}};
    return offsets;
}
