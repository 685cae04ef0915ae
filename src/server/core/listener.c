#include "server/core/listener.h"

#include "server/core/limits.h"

#include <ctype.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

cvd_status cvd_address_resolve(const char *address, struct sockaddr_storage *out,
                               socklen_t *out_bytes, cvd_error *err)
{
    const char *colon = strrchr(address, ':');
    const int length = colon ? (int)(colon - address) : 0;
    const bool bracketed = length > 2 && address[0] == '[' && address[length - 1] == ']';
    char host[NI_MAXHOST];
    snprintf(host, sizeof host, "%.*s", length - 2 * bracketed, address + bracketed);
    char *end;
    if (length == 0 || !isdigit((unsigned char)colon[1]) ||
        strtoul(colon + 1, &end, 10) > UINT16_MAX || *end || (!bracketed && strchr(host, ':')))
        return cvd_fail(err, CVD_EINVAL,
                        "expected HOST:PORT or [IPV6]:PORT, with a port from 0 to 65535");
    const struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found;
    const int code = getaddrinfo(host, colon + 1, &hints, &found);
    if (code != 0)
        return cvd_fail(err, CVD_EINVAL, "%s", gai_strerror(code));
    /* "localhost" may come as ::1 first, but a client that tries only one tries 127.0.0.1. */
    const struct addrinfo *chosen = found;
    for (const struct addrinfo *at = found->ai_next; at; at = at->ai_next)
        if (at->ai_family == AF_INET && chosen->ai_family != AF_INET)
            chosen = at;
    memcpy(out, chosen->ai_addr, chosen->ai_addrlen);
    *out_bytes = chosen->ai_addrlen;
    freeaddrinfo(found);
    return CVD_OK;
}

static bool is_loopback(const struct sockaddr_storage *address)
{
    if (address->ss_family == AF_INET6) {
        const struct in6_addr *ipv6 = &((const struct sockaddr_in6 *)address)->sin6_addr;
        return IN6_IS_ADDR_LOOPBACK(ipv6) ||
               (IN6_IS_ADDR_V4MAPPED(ipv6) && ipv6->s6_addr[12] == IN_LOOPBACKNET);
    }
    struct sockaddr_in ipv4;
    memcpy(&ipv4, address, sizeof ipv4);
    return ntohl(ipv4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

void cvd_socket_unpace_if_local(int socket, const struct sockaddr_storage *address)
{
    static const char reno[] = "reno"; /* which every kernel has, and allows to every user */
    if (is_loopback(address))
        setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, reno, sizeof reno - 1);
}

static bool describe(int socket_fd, const char *scheme, cvd_listener *out)
{
    struct sockaddr_storage bound = {0};
    socklen_t size = sizeof bound;
    char host[80], port[8];
    if (getsockname(socket_fd, (struct sockaddr *)&bound, &size) != 0 ||
        getnameinfo((struct sockaddr *)&bound, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return false;
    const bool ipv6 = bound.ss_family == AF_INET6;
    snprintf(out->url, sizeof out->url, "%s://%s%s%s:%s", scheme, ipv6 ? "[" : "", host,
             ipv6 ? "]" : "", port);
    out->socket = socket_fd;
    out->loopback = is_loopback(&bound);
    return true;
}

static cvd_status listen_at(const struct sockaddr_storage *at, socklen_t at_bytes,
                            const char *scheme, cvd_listener *out, cvd_error *err)
{
    const int on = 1;
    const int fd = socket(at->ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return cvd_fail(err, CVD_EIO, "%s", strerror(errno));
    cvd_socket_unpace_if_local(fd, at);
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0 &&
        bind(fd, (const struct sockaddr *)at, at_bytes) == 0 &&
        listen(fd, CVD_MAX_CONNECTIONS) == 0 && describe(fd, scheme, out))
        return CVD_OK;
    cvd_error_set(err, CVD_EIO, "%s", strerror(errno));
    close(fd);
    return CVD_EIO;
}

cvd_status cvd_listener_open(cvd_listener *out, const char *address, const char *scheme,
                             cvd_error *err)
{
    struct sockaddr_storage at;
    socklen_t at_bytes;
    if (cvd_address_resolve(address, &at, &at_bytes, err) ||
        listen_at(&at, at_bytes, scheme, out, err))
        return cvd_wrap(err, "listen on %s", address);
    out->address = address;
    return CVD_OK;
}

void cvd_raise_open_files_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < limit.rlim_max) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

int cvd_core_count(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}
