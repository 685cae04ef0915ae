/* thread_pool.h: threads for work that would hold up an I/O thread's other connections. Tasks
 * start in the order posted, or in that of their lanes. Safe to use from any thread. */
#pragma once

#include "base/error.h"

#include <stdint.h>
#include <sys/queue.h>

typedef struct cvd_thread_pool cvd_thread_pool;

/* Lanes take turns, so a long queue in one does not hold up another. A lane starts zeroed, belongs
 * to one pool, whose lock guards it, and must outlive that pool. */
typedef struct {
    uint64_t last_turn;
    int running;
} cvd_lane;

/* The poster's own memory, which the pool no longer touches once run has been called. */
typedef struct cvd_work {
    void (*run)(void *context);
    void *context;
    cvd_lane *lane;
    uint64_t turn;
    STAILQ_ENTRY(cvd_work) link;
} cvd_work;

/* The name, of at most 15 bytes, is what top and perf call the threads. One lane runs at most
 * `threads` tasks at once. The pool has one thread more, so long tasks keep no other lane
 * waiting. */
cvd_status cvd_thread_pool_create(cvd_thread_pool **out, const char *name, int threads,
                                  cvd_error *err);
void cvd_thread_pool_destroy(cvd_thread_pool *pool); /* finishes what was posted; accepts NULL */
void cvd_thread_pool_post(cvd_thread_pool *pool, cvd_work *work); /* in a lane of the pool's own */
void cvd_thread_pool_post_in_lane(cvd_thread_pool *pool, cvd_lane *lane, cvd_work *work);
int cvd_thread_pool_waiting(const cvd_thread_pool *pool); /* tasks that have not started */
