/* client.h: the tuner's end of the racing process. It must be stopped by the thread that started
 * it, since it is killed when that thread ends. */
#pragma once

#include "tune/process/protocol.h"

#include <sys/types.h>

/* The owner sets the first two fields and zeroes the rest. */
typedef struct {
    const cvd_device *device;
    const cvd_tuner_options *options;
    pid_t pid; /* 0 while there is no process */
    int socket;
    double paused_s; /* for how long either process was held up during the last order */
    bool tainted;    /* the owner sets it when a candidate may have damaged this process */
} cvd_racer_client;

typedef enum {
    CVD_RACER_ANSWERED,
    CVD_RACER_CRASHED,
    CVD_RACER_KILLED, /* by a signal from outside, such as the out-of-memory killer's */
    CVD_RACER_TIMED_OUT,
    CVD_RACER_CANCELED
} cvd_racer_fate;

/* Starts it and waits until it has opened the same device. */
cvd_status cvd_racer_start(cvd_racer_client *child, cvd_error *err);
void cvd_racer_stop(cvd_racer_client *child); /* accepts one that is not running */

/* Unless it answered, the process is gone afterwards and answer->error says what happened. */
cvd_racer_fate cvd_racer_ask(cvd_racer_client *child, const cvd_racer_request *order,
                             double timeout_s, cvd_racer_reply *answer);

bool cvd_tuning_is_canceled(const cvd_tuner_options *options);
double cvd_tuning_patience_s(const cvd_tuner_options *options);
