#include "server/grpc/socket.h"

#include "server/core/listener.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

enum { RECORD_BYTES = 16 << 10 };

static gnutls_datum_t datum_of(const char *text)
{
    return (gnutls_datum_t){(unsigned char *)text, (unsigned)strlen(text)};
}

cvd_status cvd_tls_load(gnutls_certificate_credentials_t *out, const char *certificate,
                        const char *key, cvd_error *err)
{
    const gnutls_datum_t chain = datum_of(certificate), secret = datum_of(key);
    if (gnutls_certificate_allocate_credentials(out) < 0)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    if (gnutls_certificate_set_x509_key_mem(*out, &chain, &secret, GNUTLS_X509_FMT_PEM) < 0)
        return cvd_fail(err, CVD_EINVAL, CVD_TLS_KEY_MISMATCH);
    return CVD_OK;
}

/* An idle connection has no timeout, so keepalives find the peers that have vanished. With little
 * unsent data in the kernel, a slow reader's progress shows, and one long reply delays no other. */
static void tune(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){300}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){128 << 10}, sizeof(int));
}

bool cvd_socket_open(cvd_socket *out, int fd, gnutls_certificate_credentials_t credentials)
{
    *out = (cvd_socket){.fd = fd, .in_handshake = credentials != NULL};
    tune(fd);
    if (!credentials)
        return true;
    gnutls_session_t tls;
    if (gnutls_init(&tls, GNUTLS_SERVER | GNUTLS_NONBLOCK | GNUTLS_NO_SIGNAL) < 0)
        return false;
    out->tls = tls;
    gnutls_transport_set_int(tls, fd);
    const gnutls_datum_t protocol = datum_of("h2");
    return gnutls_priority_set_direct(tls, CVD_TLS_PRIORITIES, NULL) >= 0 &&
           gnutls_credentials_set(tls, GNUTLS_CRD_CERTIFICATE, credentials) >= 0 &&
           gnutls_alpn_set_protocols(tls, &protocol, 1, GNUTLS_ALPN_MANDATORY) >= 0;
}

void cvd_socket_close(cvd_socket *socket)
{
    if (socket->tls)
        gnutls_deinit(socket->tls);
    close(socket->fd);
}

static ssize_t plain_result(ssize_t count)
{
    return count > 0                                          ? count
           : count < 0 && (errno == EAGAIN || errno == EINTR) ? 0
                                                              : CVD_SOCKET_ENDED;
}

static ssize_t tls_result(ssize_t count)
{
    return count > 0                                                  ? count
           : count == GNUTLS_E_AGAIN || count == GNUTLS_E_INTERRUPTED ? 0
                                                                      : CVD_SOCKET_ENDED;
}

/* Only whole records are taken, so GnuTLS keeps nothing that the poll would not report. */
ssize_t cvd_socket_read(cvd_socket *socket, char *out, size_t room)
{
    if (!socket->tls)
        return plain_result(recv(socket->fd, out, room, 0));
    if (socket->in_handshake) {
        const int code = gnutls_handshake(socket->tls);
        if (code < 0)
            return tls_result(code);
        socket->in_handshake = false;
    }
    size_t total = 0;
    while (room - total >= RECORD_BYTES) {
        const ssize_t count =
            tls_result(gnutls_record_recv(socket->tls, out + total, room - total));
        if (count <= 0)
            return total > 0 ? (ssize_t)total : count;
        total += (size_t)count;
    }
    return (ssize_t)total;
}

bool cvd_socket_handshake_writes(const cvd_socket *socket)
{
    return socket->in_handshake && gnutls_record_get_direction(socket->tls) == 1;
}

ssize_t cvd_socket_write(cvd_socket *socket, const char *bytes, size_t count)
{
    return socket->tls ? tls_result(gnutls_record_send(socket->tls, bytes, count))
                       : plain_result(send(socket->fd, bytes, count, MSG_NOSIGNAL));
}

void cvd_socket_end_writing(cvd_socket *socket)
{
    if (socket->tls && !socket->in_handshake)
        gnutls_bye(socket->tls, GNUTLS_SHUT_WR);
    shutdown(socket->fd, SHUT_WR);
}
