/* listener.h: the listening socket, and what the process has to serve sockets with. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/socket.h>

#define CVD_TLS_PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2" /* in GnuTLS's words */
#define CVD_TLS_KEY_MISMATCH                                                                       \
    "--tls-key must be the key of the first certificate in --tls-cert, without a passphrase, and " \
    "both must be whole"

typedef struct {
    int socket;          /* non-blocking, and closed in child processes; the caller's to close */
    const char *address; /* as it was given */
    char url[128];
    bool loopback; /* only this machine can reach it */
} cvd_listener;

/* address is HOST:PORT or [IPV6]:PORT. It must outlive the listener. The scheme is for the URL. */
cvd_status cvd_listener_open(cvd_listener *out, const char *address, const char *scheme,
                             cvd_error *err);

cvd_status cvd_address_resolve(const char *address, struct sockaddr_storage *out,
                               socklen_t *out_bytes, cvd_error *err);

/* For a socket that is yet to connect to the address, or listen at it. Where BBR is the default, it
 * spaces segments out with timers even on loopback, which has no link to spare. */
void cvd_socket_unpace_if_local(int socket, const struct sockaddr_storage *address);

/* Every connection takes a descriptor, and the usual soft limit is only 1024. */
void cvd_raise_open_files_limit(void);

int cvd_core_count(void); /* that this process may use */
