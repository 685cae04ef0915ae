/* client.h: the tuner's end of the racing process. It must be stopped by the thread that started
 * it, since it is killed when that thread ends. */
#pragma once

#include "tune/process/protocol.h"

#include <sys/types.h>

/* What a request may always take before it counts as hung. A large problem adds to it. */
enum { CVD_RACER_TIMEOUT_S = 20 };

/* The owner sets the first two fields and zeroes the rest. */
typedef struct {
    const cvd_device *device;
    const cvd_tuner_options *options;
    pid_t pid; /* 0 while there is no process */
    int socket;
    double paused_s; /* for how long either process was held up during the last request */
    bool tainted;    /* the owner sets it when a candidate may have damaged this process */
} cvd_racer_client;

typedef enum {
    CVD_RACER_ANSWERED,
    CVD_RACER_CRASHED,
    CVD_RACER_KILLED, /* by a signal from outside, such as the out-of-memory killer's */
    CVD_RACER_TIMED_OUT,
    CVD_RACER_CANCELED
} cvd_racer_status;

/* Starts it and waits until it has opened the same device. */
cvd_status cvd_racer_start(cvd_racer_client *racer, cvd_error *err);
void cvd_racer_stop(cvd_racer_client *racer); /* accepts one that is not running */

/* Unless it answered, the process is gone afterwards and reply->error says what happened. */
cvd_racer_status cvd_racer_ask(cvd_racer_client *racer, const cvd_racer_request *request,
                               double timeout_s, cvd_racer_reply *reply);

/* CVD_ECANCELED once options->cancel is set. */
cvd_status cvd_tuning_check_cancel(const cvd_tuner_options *options, cvd_error *err);
