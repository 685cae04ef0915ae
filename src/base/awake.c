#include "base/awake.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/wait.h"

/* The clock never passes the horizon, so a thread that wakes from a pause before the next tick does
 * not see it jump. The horizon is written last and read first, so that a reader never combines a
 * new one with an old total of pauses. */
static _Atomic int64_t paused_ns, horizon_ns = CVD_NEVER;

int64_t cvd_awake_ns(void)
{
    const int64_t latest_ns = horizon_ns;
    return cvd_min(cvd_now_ns() - paused_ns, latest_ns);
}

void cvd_awake_tick(void)
{
    const int64_t now_ns = cvd_now_ns();
    const int64_t awake_ns = cvd_min(now_ns - paused_ns, horizon_ns);
    paused_ns = now_ns - awake_ns;
    horizon_ns = awake_ns + CVD_LONGEST_TICK_NS;
}

void cvd_awake_end_ticks(void)
{
    cvd_awake_tick();
    horizon_ns = CVD_NEVER;
}

bool cvd_cond_wait_awake(pthread_cond_t *cond, pthread_mutex_t *lock, int64_t deadline_ns)
{
    const int64_t left_ns = deadline_ns - cvd_awake_ns();
    if (left_ns <= 0)
        return false;
    cvd_cond_wait_until(cond, lock, cvd_now_ns() + cvd_min(left_ns, CVD_LONGEST_TICK_NS));
    return true;
}
