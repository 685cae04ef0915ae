#include "server/http/http_request_internal.h"

#include "server/http/origin.h"
#include "server/http/status.h"
#include "server/kserve/number.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The caller's own id is kept if it is safe in a header and in a log. */
static void choose_id(cvd_http_request *x)
{
    const char *given = cvd_http_request_header(x, CVD_REQUEST_ID_HEADER);
    size_t length = 0;
    while (given && given[length] > ' ' && given[length] < 0x7f)
        length++;
    if (length > 0 && length < sizeof x->id && given[length] == '\0')
        memcpy(x->id, given, length);
    else
        snprintf(x->id, sizeof x->id, "%08" PRIx32 "-%" PRIu64, x->service->id_prefix,
                 ++x->service->next_id);
}

static bool is_probe(cvd_route_kind kind)
{
    return kind == CVD_ROUTE_LIVE || kind == CVD_ROUTE_READY || kind == CVD_ROUTE_MODEL_READY;
}

/* Why a route that exists is off; NULL if it is not. */
static const char *prohibition(const cvd_service *service, cvd_route_kind kind)
{
    if ((kind == CVD_ROUTE_LOAD || kind == CVD_ROUTE_UNLOAD) && !service->options.control)
        return "loading and unloading are off; --allow-model-control turns them on";
    if (kind >= CVD_ROUTE_REGION_STATUS && !service->regions)
        return CVD_SHARED_MEMORY_IS_OFF;
    return NULL;
}

/* A browser sends its preflight without a token, and learns nothing of the routes from the reply.
 */
static cvd_outcome check_origin(cvd_http_request *x, const char *method)
{
    cvd_provenance request = {.host = cvd_http_request_header(x, "Host"),
                              .origin = cvd_http_request_header(x, "Origin"),
                              .fetch_site = cvd_http_request_header(x, "Sec-Fetch-Site")};
    request.fetch_mode = request.fetch_site ? cvd_http_request_header(x, "Sec-Fetch-Mode") : NULL;
    request.page = request.origin ? cvd_http_request_header(x, CVD_PAGE_HEADER) : NULL;
    if (cvd_origin_check(&x->service->options, cvd_io_thread_listener(x->io), &request,
                         &x->allowed_origin, &x->error))
        return CVD_FORBIDDEN;
    x->is_preflight = x->allowed_origin && strcmp(method, "OPTIONS") == 0 &&
                      cvd_http_request_header(x, "Access-Control-Request-Method");
    return CVD_ANSWERED;
}

/* A caller without a token learns nothing but whether a probe passes. */
static cvd_outcome choose_route(cvd_http_request *x, const cvd_endpoint_options *endpoint,
                                const char *path, const char *method, cvd_error *err)
{
    cvd_service *service = x->service;
    const cvd_route *route = &x->route;
    const cvd_status parsed = cvd_route_parse(&x->route, path, err);
    if (parsed == CVD_OK && route->model[0])
        x->entry = cvd_registry_find(&service->registry, route->model, route->version, err);
    x->version = x->entry ? x->entry->version : 0;
    const bool found = parsed == CVD_OK && (!route->model[0] || x->entry);
    if (endpoint->probes_only &&
        !(found && (is_probe(route->kind) || route->kind == CVD_ROUTE_METRICS))) {
        cvd_error_set(err, CVD_ENOENT, "this port has only /metrics and the health checks");
        return CVD_NOT_FOUND;
    }
    if (!endpoint->probes_only &&
        !(found && (is_probe(route->kind) || cvd_page_file_of(route->kind))) &&
        !cvd_keyring_admits(&service->keyring, cvd_http_request_header(x, "Authorization"))) {
        cvd_error_set(err, CVD_EINVAL,
                      "expected the header \"Authorization: Bearer TOKEN\" with a valid token");
        return CVD_UNAUTHORIZED;
    }
    if (!found)
        return parsed == CVD_EINVAL ? CVD_BAD_REQUEST : CVD_NOT_FOUND;
    x->is_infer = route->kind == CVD_ROUTE_INFER || route->kind == CVD_ROUTE_PREDICT;
    if (route->posted ? strcmp(method, "POST") != 0
                      : strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0) {
        cvd_error_set(err, CVD_EINVAL, "the method is %.20s, but %.200s takes %s", method, path,
                      cvd_route_methods(route));
        return CVD_WRONG_METHOD;
    }
    const char *why_off = prohibition(service, route->kind);
    if (why_off)
        cvd_error_set(err, CVD_EINVAL, "%s", why_off);
    return why_off ? CVD_FORBIDDEN : CVD_ANSWERED;
}

/* A reply before the end of the body closes the connection, and a client that writes everything
 * before it reads would then see a broken pipe. So a refusal waits, unless the client is waiting
 * for leave to send, or the body is too long to sit through. */
static enum MHD_Result take_headers(cvd_http_request *x, const cvd_endpoint_options *endpoint,
                                    const char *path, const char *method)
{
    const char *length = cvd_http_request_header(x, "Content-Length");
    const char *expect = cvd_http_request_header(x, "Expect");
    if (!length || !cvd_count_parse(length, &x->declared_bytes))
        x->declared_bytes = -1;
    choose_id(x);
    x->outcome = check_origin(x, method);
    if (x->outcome == CVD_ANSWERED && !x->is_preflight)
        x->outcome = choose_route(x, endpoint, path, method, &x->error);
    if (x->outcome == CVD_ANSWERED && x->is_infer)
        cvd_infer_begin(x);
    const bool client_waits = expect && strcasecmp(expect, "100-continue") == 0;
    if (x->outcome != CVD_ANSWERED && (client_waits || x->declared_bytes > CVD_MAX_DISCARDED_BYTES))
        return cvd_http_request_send(x);
    cvd_connection_note_bytes(x->link, 0);
    return MHD_YES;
}

static enum MHD_Result take_chunk(cvd_http_request *x, const char *chunk, size_t bytes)
{
    x->body_bytes += (int64_t)bytes;
    cvd_connection_note_bytes(x->link, bytes);
    if (x->inference) {
        cvd_infer_take(x, chunk, bytes);
    } else if (x->outcome != CVD_ANSWERED || !x->route.posted) {
        x->discarded_bytes += (int64_t)bytes;
    } else if (x->body_bytes <= CVD_MAX_ENVELOPE_BYTES) {
        cvd_text_append(&x->small_body, chunk, bytes);
    } else {
        cvd_error_set(&x->error, CVD_EINVAL, "this route takes a body of at most %d bytes",
                      CVD_MAX_ENVELOPE_BYTES);
        cvd_http_request_refuse(x, CVD_TOO_LARGE);
    }
    return x->discarded_bytes <= CVD_MAX_DISCARDED_BYTES ? MHD_YES : MHD_NO;
}

/* Once the connection is suspended, the exchange is another thread's but for `received`. */
static enum MHD_Result end_body(cvd_http_request *x)
{
    if (!cvd_connection_enter(x->link, CVD_CONNECTION_WAITING))
        return MHD_NO;
    if (x->outcome == CVD_ANSWERED && !x->is_preflight)
        (x->is_infer ? cvd_infer_submit : cvd_query_answer)(x);
    return x->received ? MHD_YES : cvd_http_request_send(x);
}

enum MHD_Result cvd_http_request_advance(void *io, struct MHD_Connection *connection,
                                         const char *path, const char *method, const char *version,
                                         const char *chunk, size_t *chunk_bytes, void **state)
{
    (void)version;
    cvd_io_thread_note_progress(io);
    cvd_http_request *x = *state;
    if (!x) {
        cvd_connection *link =
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
        if (!link || !cvd_connection_enter(link, CVD_CONNECTION_RECEIVING) ||
            !(x = calloc(1, sizeof *x)))
            return MHD_NO;
        *state = x;
        x->service = cvd_io_thread_endpoint(io)->service;
        x->io = io;
        x->connection = connection;
        x->link = link;
        return take_headers(x, cvd_io_thread_endpoint(io), path, method);
    }
    if (*chunk_bytes > 0) {
        const size_t taken = *chunk_bytes;
        *chunk_bytes = 0;
        return take_chunk(x, chunk, taken);
    }
    if (!x->received)
        return end_body(x);
    if (x->inference && !x->encoded)
        cvd_infer_encode(x);
    return cvd_http_request_send(x);
}

static void account(cvd_http_request *x, bool completed)
{
    const cvd_connection_fate fate = cvd_connection_read_fate(x->link);
    const bool cut = fate != CVD_CONNECTION_OPEN;
    if (cut && !x->replied)
        x->outcome = fate == CVD_CONNECTION_EVICTED ? CVD_NOT_READY : CVD_SLOW_UPLOAD;
    else if (x->inference && !x->counted)
        x->outcome = cvd_inference_was_dropped(x->inference) ? CVD_DROPPED : CVD_ABANDONED;
    else if (x->inference && completed)
        cvd_infer_sent(x);
    else if (x->inference && cut)
        cvd_counters_count(x->entry->stats, x->version, CVD_SLOW_READER);
    cvd_http_request_count(x);
}

void cvd_http_request_complete(void *unused, struct MHD_Connection *connection, void **state,
                               enum MHD_RequestTerminationCode how)
{
    (void)unused;
    (void)connection;
    cvd_http_request *x = *state;
    if (!x)
        return;
    account(x, how == MHD_REQUEST_TERMINATED_COMPLETED_OK);
    cvd_connection_hold(x->link, NULL);
    cvd_connection_enter(x->link, CVD_CONNECTION_IDLE);
    cvd_inference_destroy(x->inference);
    cvd_text_free(&x->packed_body);
    cvd_text_free(&x->small_body);
    cvd_text_free(&x->reply);
    cvd_budget_hold(x, 0);
    if (x->received)
        cvd_admission_leave(x->service->admission, CVD_PHASE_RECEIVED);
    if (x->accepted)
        cvd_admission_leave(x->service->admission, CVD_PHASE_ACCEPTED);
    free(x);
    *state = NULL;
}
