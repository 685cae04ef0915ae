#include "ops/loops32.h"

#include <stdlib.h>

static bool fits_32_bits(const cvd_coalesced *coalesced)
{
    const cvd_loops *loops = &coalesced->outer;
    for (int access = 0; access < CVD_ACCESSES; access++) {
        int64_t reach = llabs(coalesced->starts[access]);
        for (int loop = 0; loop < loops->count; loop++)
            reach += (loops->sizes[loop] - 1) * llabs(loops->strides[loop][access]);
        if (reach > INT32_MAX)
            return false;
    }
    return loops->items <= INT32_MAX;
}

cvd_loops32 cvd_loops32_make(const cvd_coalesced *coalesced)
{
    const cvd_loops *loops = &coalesced->outer;
    cvd_loops32 result = {0};
    if (loops->count > CVD_SHORT_LOOPS || !fits_32_bits(coalesced))
        return result;
    result.count = loops->count;
    for (int loop = 0; loop < loops->count; loop++)
        result.sizes[loop] = cvd_divisor_make(loops->sizes[loop]);
    for (int access = 0; access < CVD_ACCESSES; access++) {
        result.starts[access] = (int)coalesced->starts[access];
        for (int loop = 0; loop < loops->count; loop++)
            result.strides[loop][access] = (int)loops->strides[loop][access];
    }
    return result;
}
