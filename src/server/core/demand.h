/* demand.h: calls that wait for their model to be loaded. All the callers of a model share one
 * load, and models are loaded one at a time, in the order first asked for. Safe to use from any
 * thread. */
#pragma once

#include "server/core/thread_pool.h"

#include <stdint.h>
#include <sys/queue.h>

typedef struct cvd_demand cvd_demand;
struct cvd_call;
struct cvd_service;

/* A call's place among those that wait. */
typedef struct {
    TAILQ_ENTRY(cvd_call) link;
    int64_t since_ns, timeout_ns; /* the second is 0 for no limit */
    cvd_work next_work;
} cvd_waiter;

cvd_status cvd_demand_start(cvd_demand **out, struct cvd_service *service, cvd_error *err);
void cvd_demand_stop(cvd_demand *demand); /* once no call is left; accepts NULL */

/* For a call that is running. Once it has its instance, a decoder runs call->work. If it is refused
 * instead, the codec's `done` is called. */
void cvd_demand_await(struct cvd_call *call);
