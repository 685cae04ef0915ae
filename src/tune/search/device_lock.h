/* device_lock.h: lets the processes that tune on one GPU time one at a time. One thread uses a
 * turn. */
#pragma once

#include "tune/tuner.h"

/* The owner sets the first two fields and zeroes the rest. */
typedef struct {
    const cvd_device *device;
    const cvd_tuner_options *options;
    int socket;
    bool held;
    bool overdue; /* the last wait ran out, so the device is shared, and the next does not wait */
    bool announced;
} cvd_device_lock;

/* Waits until no other process has the turn, for six times the tuner's patience at most. It fails
 * only if tuning is canceled. */
cvd_status cvd_device_lock_acquire(cvd_device_lock *turn, cvd_error *err);
void cvd_device_lock_release(cvd_device_lock *turn); /* accepts one that is not held */
