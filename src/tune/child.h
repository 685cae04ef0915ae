/* child.h: the tuner's end of the racing process. It must be stopped by the thread that started
 * it, since it is killed when that thread ends. */
#pragma once

#include "tune/wire.h"

#include <sys/types.h>

/* The owner sets the first two fields and zeroes the rest. */
typedef struct {
    const cvd_device *device;
    const cvd_tuner_options *options;
    pid_t pid; /* 0 while there is no process */
    int socket;
    double paused_s; /* for how long either process was held up during the last order */
    bool tainted;    /* the owner sets it when a candidate may have damaged this process */
} cvd_child;

typedef enum {
    CVD_CHILD_ANSWERED,
    CVD_CHILD_CRASHED,
    CVD_CHILD_KILLED, /* by a signal from outside, such as the out-of-memory killer's */
    CVD_CHILD_TIMED_OUT,
    CVD_CHILD_CANCELED
} cvd_child_fate;

/* Starts it and waits until it has opened the same device. */
cvd_status cvd_child_start(cvd_child *child, cvd_error *err);
void cvd_child_stop(cvd_child *child); /* accepts one that is not running */

/* Unless it answered, the process is gone afterwards and answer->error says what happened. */
cvd_child_fate cvd_child_ask(cvd_child *child, const cvd_order *order, double timeout_s,
                             cvd_answer *answer);

bool cvd_tuning_is_canceled(const cvd_tuner_options *options);
double cvd_tuning_patience_s(const cvd_tuner_options *options);
