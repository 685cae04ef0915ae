/* hang_detector.h: tells a device that is broken or hung from one that is slow or busy. The
 * watchdog's thread works in rounds. A round first adds up the load of every instance with
 * cvd_hang_weigh, and then checks each one against that load. */
#pragma once

#include "engine/instance.h"

/* The owner sets the first two fields and zeroes the rest. */
typedef struct {
    int64_t now_ns;      /* from cvd_awake_ns */
    int64_t patience_ns; /* --watchdog; 0 for no limit */
    /* What a batch may have to wait behind, going by each model's largest batch at warm-up: all
     * that runs on its device, or the slowest model's warm-up in a reload. */
    int64_t running_ns[CVD_MAX_DEVICES], slowest_ns;
} cvd_hang_round;

void cvd_hang_weigh(cvd_hang_round *round, const cvd_instance *instance);

/* CVD_EDEVICE if a device is broken for good, or if a batch has shown no progress for longer than
 * the patience and also than 20 times what it may be waiting behind. */
cvd_status cvd_hang_check(const cvd_hang_round *round, cvd_instance *instance, cvd_error *err);
