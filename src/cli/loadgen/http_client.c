#include "cli/loadgen/http_client.h"

#include "server/core/listener.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

enum { MOST_HEAD_BYTES = 64 << 10, MOST_KEPT_BYTES = 1 << 20, TIMEOUT_S = 60 };

cvd_status cvd_http_peer_find(cvd_http_peer *out, const char *url, cvd_error *err)
{
    static const char scheme[] = "http://";
    const bool speaks_grpc = strncasecmp(url, "grpc://", strlen(scheme)) == 0;
    const char *host =
        speaks_grpc || strncasecmp(url, scheme, strlen(scheme)) == 0 ? url + strlen(scheme) : url;
    if (strstr(host, "://"))
        return cvd_fail(err, CVD_EINVAL, "only http:// and grpc:// are spoken");
    const size_t host_length = strcspn(host, "/");
    size_t prefix_length = strlen(host + host_length);
    while (prefix_length > 0 && host[host_length + prefix_length - 1] == '/')
        prefix_length--;
    if (host_length + sizeof ":80" > sizeof out->host || prefix_length >= sizeof out->prefix ||
        strpbrk(host, " \r\n") || (speaks_grpc && prefix_length > 0))
        return cvd_fail(err, CVD_EINVAL, "expected http://HOST:PORT or grpc://HOST:PORT");
    *out = (cvd_http_peer){.speaks_grpc = speaks_grpc};
    memcpy(out->host, host, host_length);
    memcpy(out->prefix, host + host_length, prefix_length);
    const char *colon = strrchr(out->host, ':');
    if (!colon || strchr(colon, ']'))
        memcpy(out->host + host_length, ":80", sizeof ":80");
    return cvd_address_resolve(out->host, &out->address, &out->address_bytes, err);
}

cvd_status cvd_http_connect(int *out, const cvd_http_peer *peer, cvd_error *err)
{
    const int on = 1;
    const struct timeval timeout = {.tv_sec = TIMEOUT_S};
    const int fd = socket(peer->address.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    cvd_socket_unpace_if_local(fd, &peer->address);
    if (fd >= 0 && setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0 &&
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0 &&
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) == 0 &&
        connect(fd, (const struct sockaddr *)&peer->address, peer->address_bytes) == 0) {
        *out = fd;
        return CVD_OK;
    }
    cvd_error_set(err, CVD_EIO, "connect to %s: %s", peer->host, strerror(errno));
    if (fd >= 0)
        close(fd);
    return CVD_EIO;
}

void cvd_http_begin_request(cvd_text *out, const cvd_http_peer *peer, const char *method,
                            const char *path, size_t body_bytes)
{
    cvd_text_printf(out, "%s %s%s HTTP/1.1\r\nHost: %s\r\nContent-Length: %zu\r\n", method,
                    peer->prefix, path, peer->host, body_bytes);
    if (peer->token)
        cvd_text_printf(out, "Authorization: Bearer %s\r\n", peer->token);
}

/* The value of the header whose line starts with line_start, or NULL. */
static const char *find_header(const char *head, const char *end, const char *line_start)
{
    const size_t length = strlen(line_start);
    for (const char *at = strchr(head, '\n'); at && at < end; at = strchr(at + 1, '\n'))
        if (strncasecmp(at + 1, line_start, length) == 0)
            return at + 1 + length + strspn(at + 1 + length, " \t");
    return NULL;
}

static cvd_status read_head(cvd_http_reply *reply, cvd_error *err)
{
    const char *head = reply->text.data, *end = strstr(head, "\r\n\r\n");
    if (!end && reply->text.length <= MOST_HEAD_BYTES)
        return CVD_OK;
    if (!end || strncmp(head, "HTTP/1.", strlen("HTTP/1.")) != 0)
        return cvd_fail(err, CVD_EIO, "the reply is not HTTP/1.1");
    const char *length = find_header(head, end, "Content-Length:");
    const char *connection = find_header(head, end, "Connection:");
    if (!length)
        return cvd_fail(err, CVD_EIO, "the reply has no Content-Length");
    reply->status = (int)strtol(head + strlen("HTTP/1.1"), NULL, 10);
    reply->head_bytes = (size_t)(end - head) + strlen("\r\n\r\n");
    reply->body_bytes = strtoull(length, NULL, 10);
    reply->closes = connection && strncasecmp(connection, "close", strlen("close")) == 0;
    return CVD_OK;
}

cvd_status cvd_http_reply_feed(cvd_http_reply *reply, const char *bytes, size_t count,
                               size_t keep_bytes, cvd_error *err)
{
    reply->received_bytes += count;
    if (!reply->head_bytes || reply->text.length < keep_bytes)
        cvd_text_append(&reply->text, bytes, count);
    if (reply->text.failed)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory for a reply");
    return reply->head_bytes ? CVD_OK : read_head(reply, err);
}

bool cvd_http_reply_is_whole(const cvd_http_reply *reply)
{
    return reply->head_bytes && reply->received_bytes - reply->head_bytes >= reply->body_bytes;
}

void cvd_http_reply_reset(cvd_http_reply *reply)
{
    *reply = (cvd_http_reply){.text = reply->text};
    reply->text.length = 0;
}

static cvd_status send_and_receive(int fd, const cvd_text *request, cvd_http_reply *reply,
                                   cvd_error *err)
{
    for (size_t sent = 0; sent < request->length;) {
        const ssize_t count = send(fd, request->data + sent, request->length - sent, MSG_NOSIGNAL);
        if (count < 0)
            return cvd_fail(err, CVD_EIO, "send: %s", strerror(errno));
        sent += (size_t)count;
    }
    while (!cvd_http_reply_is_whole(reply)) {
        char block[16 << 10];
        const ssize_t count = recv(fd, block, sizeof block, 0);
        if (count <= 0)
            return cvd_fail(err, CVD_EIO, "no reply: %s",
                            count ? strerror(errno) : "the server closed the connection");
        CVD_TRY(cvd_http_reply_feed(reply, block, (size_t)count, MOST_KEPT_BYTES, err));
    }
    if (reply->status != 200)
        return cvd_fail(err, CVD_EIO, "status %d: %.600s", reply->status,
                        reply->text.data + reply->head_bytes);
    return CVD_OK;
}

cvd_status cvd_http_call(const cvd_http_peer *peer, const cvd_text *request, cvd_http_reply *reply,
                         cvd_error *err)
{
    if (request->failed)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory for a request");
    int fd;
    CVD_TRY(cvd_http_connect(&fd, peer, err));
    const cvd_status status = send_and_receive(fd, request, reply, err);
    close(fd);
    return status;
}
