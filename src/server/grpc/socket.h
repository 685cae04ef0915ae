/* socket.h: a non-blocking socket, with or without TLS. One thread uses it. */
#pragma once

#include "base/error.h"

#include <gnutls/gnutls.h>
#include <sys/types.h>

typedef struct {
    int fd;
    gnutls_session_t tls; /* NULL without TLS */
    bool in_handshake;
} cvd_socket;

/* Reading and writing give a number of bytes, which is 0 if they would have to wait, or this. */
enum { CVD_SOCKET_ENDED = -1 };

/* From PEM texts. The caller frees *out with GnuTLS's function, after a failure too. */
cvd_status cvd_tls_load(gnutls_certificate_credentials_t *out, const char *certificate,
                        const char *key, cvd_error *err);

/* Takes over the descriptor, even if it fails. The credentials are NULL without TLS. */
bool cvd_socket_open(cvd_socket *out, int fd, gnutls_certificate_credentials_t credentials);
void cvd_socket_close(cvd_socket *socket);

/* It also moves a handshake along. The room is at least 16 KiB, which is a record of TLS. */
ssize_t cvd_socket_read(cvd_socket *socket, char *out, size_t room);
bool cvd_socket_handshake_writes(const cvd_socket *socket);
/* The bytes that were not taken must be offered again unchanged. */
ssize_t cvd_socket_write(cvd_socket *socket, const char *bytes, size_t count);
void cvd_socket_end_writing(cvd_socket *socket);
