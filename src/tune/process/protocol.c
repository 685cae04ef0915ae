#include "tune/process/protocol.h"

#include "base/version.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>

cvd_greeting cvd_greeting_make(const cvd_device *device)
{
    cvd_greeting greeting = {0};
    snprintf(greeting.build, sizeof greeting.build, "convd racer %s %zu %zu", CVD_VERSION,
             sizeof(cvd_racer_request), sizeof(cvd_racer_reply));
    snprintf(greeting.device_key, sizeof greeting.device_key, "%s", device->key);
    return greeting;
}

cvd_status cvd_racer_candidate(const cvd_device *device, const cvd_candidate_name *name,
                               const cvd_config *config, cvd_candidate *out, cvd_error *err)
{
    *out = (cvd_candidate){cvd_named_algorithm(device, name), *config};
    if (!out->algorithm) /* the program was replaced, which is not the candidate's fault */
        return cvd_fail(err, CVD_EBUSY, "the racing process has no revision %d of %s",
                        name->revision, name->algorithm);
    return CVD_OK;
}

bool cvd_racer_send(int socket, const void *message, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        const ssize_t sent = send(socket, (const char *)message + done, bytes - done, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            return false;
        done += sent > 0 ? (size_t)sent : 0;
    }
    return true;
}
