/* offline_device.h: a stand-in for a device that this machine lacks, built from what the caches
 * record about it. It cannot run anything, but frozen tuning gets the same answers from it as from
 * the real device, which is how `convd cache check --gpu` works. */
#pragma once

#include "backend/device.h"

typedef struct {
    const char *const *cache_paths;
    size_t cache_count;
    const char *name;      /* a device's name or key, or a part of only one key, in any case */
    int sm_limit, threads; /* as given to convd; 0 threads stands for any count */
    cvd_pattern *offer; /* all that the real device's algorithms may offer; a cache does not say */
} cvd_offline_query;

/* CVD_ENOENT unless exactly one device fits. The caller ends *out with cvd_device_close. */
cvd_status cvd_offline_device_open(cvd_device **out, const cvd_offline_query *query,
                                   cvd_error *err);

/* Stands in for `configs`, which is NULL in an offline device's algorithms. */
size_t cvd_offline_configs(const cvd_device *device, const cvd_algorithm *algorithm,
                           const char *problem_key, cvd_config out[CVD_MAX_CONFIGS]);
