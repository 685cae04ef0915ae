/* device_lock.c: the lock is a name bound among Linux's abstract sockets. Unlike a lock file, it
 * needs no writable folder, works between users, and is released when its process dies. */
#include "tune/search/device_lock.h"

#include "base/log.h"
#include "tune/process/client.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { POLL_MS = 2, WAIT_S = 120, NO_SOCKET = -1 };

/* Gives NO_SOCKET if the wait ran out or was canceled, or if the system has no such locks. It
 * counts polls, not the clock, so that a pause uses up none of the wait. */
static int acquire(cvd_device_lock *lock, const char *role, double *waited_s)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "convd/%s/%s", role,
             lock->device->identity);
    const double most_s = lock->overdue ? 0 : WAIT_S;
    const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return NO_SOCKET;
    while (bind(fd, (const struct sockaddr *)&address, sizeof address) != 0) {
        const bool taken = errno == EADDRINUSE;
        lock->overdue = taken && *waited_s >= most_s;
        if (!taken || lock->overdue || cvd_tuning_check_cancel(lock->options, &(cvd_error){0})) {
            close(fd);
            return NO_SOCKET;
        }
        if (!lock->announced)
            cvd_log_info("another process is tuning on %s; taking turns", lock->device->spec);
        lock->announced = true;
        poll(NULL, 0, POLL_MS);
        *waited_s += POLL_MS * 1e-3;
    }
    return fd;
}

cvd_status cvd_device_lock_acquire(cvd_device_lock *lock, cvd_error *err)
{
    if (!lock->device->identity[0])
        return CVD_OK;
    /* For fairness a waiter holds the gate, so that the last holder cannot get back in first. */
    double waited_s = 0;
    const int gate = acquire(lock, "gate", &waited_s);
    lock->socket = acquire(lock, "turn", &waited_s);
    if (gate != NO_SOCKET)
        close(gate);
    lock->held = lock->socket != NO_SOCKET;
    lock->overdue &= !lock->held;
    return cvd_tuning_check_cancel(lock->options, err);
}

void cvd_device_lock_release(cvd_device_lock *lock)
{
    if (lock->held)
        close(lock->socket);
    lock->held = false;
}
