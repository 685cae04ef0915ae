/* http_client.h: just enough of an HTTP/1.1 client for a load generator, which must spend less on a
 * request than the server does. Plain HTTP, and replies that state their length. */
#pragma once

#include "base/text.h"

#include <sys/socket.h>

typedef struct {
    struct sockaddr_storage address;
    socklen_t address_bytes;
    char host[272];    /* as the Host header has it */
    char prefix[512];  /* the URL's path, without a slash at its end */
    const char *token; /* optional */
    bool speaks_grpc;
} cvd_http_peer;

/* url is [http://]HOST[:PORT][/PREFIX], or grpc://HOST:PORT. */
cvd_status cvd_http_peer_find(cvd_http_peer *out, const char *url, cvd_error *err);

/* On success the caller closes *out, a blocking socket. */
cvd_status cvd_http_connect(int *out, const cvd_http_peer *peer, cvd_error *err);

/* Appends a request's first line and headers. The caller may add more, and adds the empty line. */
void cvd_http_begin_request(cvd_text *out, const cvd_http_peer *peer, const char *method,
                            const char *path, size_t body_bytes);

/* A reply as it arrives. It starts zeroed, and its owner frees `text`. */
typedef struct {
    cvd_text text;     /* the head, and the start of the body */
    size_t head_bytes; /* 0 until the head is whole */
    size_t received_bytes, body_bytes;
    int status;
    bool closes; /* the server will close the connection after it */
} cvd_http_reply;

/* Keeps the bytes while `text` is shorter than keep_bytes, or the head is not whole. */
cvd_status cvd_http_reply_feed(cvd_http_reply *reply, const char *bytes, size_t count,
                               size_t keep_bytes, cvd_error *err);
bool cvd_http_reply_is_whole(const cvd_http_reply *reply);
void cvd_http_reply_reset(cvd_http_reply *reply);

/* Sends a whole request on a connection of its own. Any status but 200 is an error. */
cvd_status cvd_http_call(const cvd_http_peer *peer, const cvd_text *request, cvd_http_reply *reply,
                         cvd_error *err);
