#undef _FORTIFY_SOURCE /* which would define poll too */
#include "fast_forward.h"

#include "base/wait.h"

#include <poll.h>
#include <sqlite3.h>
#include <sys/syscall.h>
#include <unistd.h>

static fast_forward current;
static _Atomic int64_t skipped_ns;

int clock_gettime(clockid_t clock, struct timespec *out)
{
    const int result = (int)syscall(SYS_clock_gettime, clock, out);
    if (result == 0 && clock == CLOCK_MONOTONIC)
        *out = cvd_timespec(out->tv_sec * INT64_C(1000000000) + out->tv_nsec + skipped_ns);
    return result;
}

int poll(struct pollfd *files, nfds_t count, int timeout_ms)
{
    const int64_t timeout_ns = timeout_ms * INT64_C(1000000);
    if (count == 0 && current.skips_sleeps) {
        skipped_ns += timeout_ns;
        return 0;
    }
    const int speedup = count > 0 && current.poll_speedup ? current.poll_speedup : 1;
    const struct timespec timeout = cvd_timespec(timeout_ns / speedup);
    return ppoll(files, count, timeout_ms < 0 ? NULL : &timeout, NULL);
}

static int sleep_by_poll(sqlite3_vfs *vfs, int microseconds)
{
    (void)vfs;
    poll(NULL, 0, (microseconds + 999) / 1000);
    return microseconds;
}

void set_fast_forward(fast_forward wanted)
{
    current = wanted;
    sqlite3_vfs_find(NULL)->xSleep = sleep_by_poll;
}
