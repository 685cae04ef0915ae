/* noise.h: tells whether so many timings were disturbed that the device must be busy. */
#pragma once

#include "backend/trial.h"

/* Starts zeroed. */
typedef struct {
    int timings, disturbed;
} cvd_noise;

static inline void cvd_noise_add(cvd_noise *tally, const cvd_timing *timing)
{
    if (timing->count < 3) /* too few replays to show a disturbance */
        return;
    tally->timings++;
    tally->disturbed += timing->disturbed;
}

static inline bool cvd_noise_is_high(const cvd_noise *tally)
{
    return tally->disturbed >= 2 && 2 * tally->disturbed >= tally->timings;
}
