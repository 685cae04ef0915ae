/* noise.h: tells a busy device from one that hiccups. */
#pragma once

#include "backend/trial.h"

/* Starts zeroed. */
typedef struct {
    int timings, disturbed;
} cvd_noise;

static inline void cvd_noise_add(cvd_noise *tally, const cvd_timing *timing)
{
    if (timing->count < 3) /* too few figures to be uneven */
        return;
    tally->timings++;
    tally->disturbed += timing->disturbed;
}

static inline bool cvd_noise_is_high(const cvd_noise *tally)
{
    return tally->disturbed >= 2 && 2 * tally->disturbed >= tally->timings;
}
