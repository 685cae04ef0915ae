/* device_lock.c: a lock here is a name among Linux's abstract sockets, which nobody listens on.
 * Unlike a file it needs no writable folder, works between users, and goes when its process dies.
 */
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
static int acquire(cvd_device_lock *turn, const char *role, double *waited_s)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "convd/%s/%s", role,
             turn->device->identity);
    const double wait_s = turn->options->wait_s > 0 ? turn->options->wait_s : WAIT_S;
    const double most_s = turn->overdue ? 0 : wait_s;
    const int lock = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (lock < 0)
        return NO_SOCKET;
    while (bind(lock, (const struct sockaddr *)&address, sizeof address) != 0) {
        const bool taken = errno == EADDRINUSE;
        turn->overdue = taken && *waited_s >= most_s;
        if (!taken || turn->overdue || cvd_tuning_is_canceled(turn->options)) {
            close(lock);
            return NO_SOCKET;
        }
        if (!turn->announced)
            cvd_log_info("another process is tuning on %s; taking turns", turn->device->spec);
        turn->announced = true;
        poll(NULL, 0, POLL_MS);
        *waited_s += POLL_MS * 1e-3;
    }
    return lock;
}

cvd_status cvd_device_lock_acquire(cvd_device_lock *turn, cvd_error *err)
{
    if (!turn->device->identity[0])
        return CVD_OK;
    /* A waiter holds the gate, so a process that has just had its turn cannot get in before it. */
    double waited_s = 0;
    const int gate = acquire(turn, "gate", &waited_s);
    turn->socket = acquire(turn, "turn", &waited_s);
    if (gate != NO_SOCKET)
        close(gate);
    turn->held = turn->socket != NO_SOCKET;
    turn->overdue &= !turn->held;
    if (!cvd_tuning_is_canceled(turn->options))
        return CVD_OK;
    cvd_device_lock_release(turn);
    return cvd_fail(err, CVD_ECANCELED, "tuning was stopped");
}

void cvd_device_lock_release(cvd_device_lock *turn)
{
    if (turn->held)
        close(turn->socket);
    turn->held = false;
}
