/* offline_device.h: a device that is not here, as the caches describe it. It has the algorithms of
 * this version of convd that a tuner recorded, and the candidates that have rows. It runs nothing,
 * so it suits frozen tuning alone, whose answers are then those that the real device would get. */
#pragma once

#include "backend/device.h"

typedef struct {
    const char *const *cache_paths;
    size_t cache_count;
    const char *name;      /* a device's name or key, or a part of only one key, in any case */
    int sm_limit, threads; /* as given to convd; 0 threads stands for any count */
} cvd_offline_query;

/* CVD_ENOENT unless exactly one device fits. The caller ends *out with cvd_device_close. */
cvd_status cvd_offline_device_open(cvd_device **out, const cvd_offline_query *query,
                                   cvd_error *err);

/* Stands in for `configs`, which is NULL in a recorded device's algorithms. */
size_t cvd_offline_configs(const cvd_device *device, const cvd_algorithm *algorithm,
                           const char *problem_key, cvd_config out[CVD_MAX_CONFIGS]);
