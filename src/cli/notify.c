#include "cli/notify.h"

#include "base/clock.h"
#include "base/log.h"

#include <errno.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static void notify(const char *message)
{
    const char *name = getenv("NOTIFY_SOCKET");
    if (!name || !*name)
        return;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const size_t length = strlen(name);
    if (length >= sizeof address.sun_path || (name[0] != '/' && name[0] != '@')) {
        cvd_log_warning("NOTIFY_SOCKET is \"%.200s\", expected a Unix socket's path or @name",
                        name);
        return;
    }
    memcpy(address.sun_path, name, length);
    if (name[0] == '@')
        address.sun_path[0] = '\0';

    /* A manager that is behind may be waited for, but it must not keep convd from stopping. */
    const struct timeval timeout = {.tv_sec = 5};
    const int channel = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (channel < 0 ||
        setsockopt(channel, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) != 0 ||
        sendto(channel, message, strlen(message), MSG_NOSIGNAL, (struct sockaddr *)&address,
               (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length)) < 0)
        cvd_log_warning("cannot tell the service manager at %s: %s", name, strerror(errno));
    if (channel >= 0)
        close(channel);
}

void cvd_notify_ready(const char *status)
{
    char message[512];
    snprintf(message, sizeof message, "READY=1\nSTATUS=%s", status);
    notify(message);
}

/* With the time, Type=notify-reload can tell this reload from an earlier one. */
void cvd_notify_reloading(void)
{
    char message[64];
    snprintf(message, sizeof message, "RELOADING=1\nMONOTONIC_USEC=%" PRId64, cvd_now_ns() / 1000);
    notify(message);
}

void cvd_notify_stopping(void)
{
    notify("STOPPING=1");
}
