/* device_lock.h: keeps processes that tune on the same GPU from timing at once, which would spoil
 * each other's results. One thread uses a lock. */
#pragma once

#include "tune/tuner.h"

/* The owner sets the first two fields and zeroes the rest. */
typedef struct {
    const cvd_device *device;
    const cvd_tuner_options *options;
    int socket;
    bool held;
    bool overdue;   /* the last wait ran out, so the device is shared, and the next does not wait */
    bool announced; /* it has had to wait, and has logged that */
} cvd_device_lock;

/* Waits until no other process has the lock, and after two minutes goes on without it. It fails
 * only if tuning is canceled. The caller releases it either way. */
cvd_status cvd_device_lock_acquire(cvd_device_lock *lock, cvd_error *err);
void cvd_device_lock_release(cvd_device_lock *lock); /* accepts one that is not held */
