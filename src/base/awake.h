/* awake.h: a clock that stands still while the process is paused, by SIGSTOP, a frozen container or
 * a suspended machine. It is for deadlines that blame someone else for being slow. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* A pause shows as a gap between ticks, and the clock counts only this much of a gap. */
enum { CVD_LONGEST_TICK_NS = 200000000 };

/* One thread calls this, well within CVD_LONGEST_TICK_NS of the last time. */
void cvd_awake_tick(void);
/* Says that no tick will follow. From then on, as before the first, pauses go unnoticed. */
void cvd_awake_end_ticks(void);

int64_t cvd_awake_ns(void);

/* Waits on a condition from cvd_cond_init, and may wake early. False if the deadline, which is a
 * time of cvd_awake_ns, has passed. */
bool cvd_cond_wait_awake(pthread_cond_t *cond, pthread_mutex_t *lock, int64_t deadline_ns);
