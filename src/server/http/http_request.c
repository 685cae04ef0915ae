#include "server/http/http_request_internal.h"

#include "server/http/origin.h"
#include "server/http/status.h"
#include "server/kserve/number.h"

#include <stdlib.h>
#include <string.h>

static void discard(cvd_call *call)
{
    cvd_http_request *request = (cvd_http_request *)call;
    cvd_request_parser_free(&request->parser);
    cvd_prediction_destroy(request->prediction);
    request->prediction = NULL;
    cvd_text_free(&request->packed_body);
    cvd_text_free(&request->body);
    request->json_bytes = 0;
}

static void resume(void *context)
{
    cvd_http_request *request = context;
    MHD_resume_connection(request->connection);
    cvd_call_resume(&request->call);
}

/* Only the connection's own thread may touch its daemon. The request may be gone on return. */
static void post_resumption(cvd_call *call)
{
    cvd_http_request *request = (cvd_http_request *)call;
    request->resumption = (cvd_work){.run = resume, .context = request};
    cvd_io_thread_post(request->io, &request->resumption);
}

static const cvd_codec codec = {.decode = cvd_infer_decode,
                                .encode = cvd_infer_encode,
                                .discard = discard,
                                .done = post_resumption,
                                .peek_timeout_us = cvd_infer_peek_timeout_us};

/* A browser sends its preflight without a token, so the reply reveals nothing of the routes. */
static cvd_outcome check_origin(cvd_http_request *request, const char *method)
{
    cvd_provenance source = {.host = cvd_http_header(request, "Host"),
                             .origin = cvd_http_header(request, "Origin"),
                             .user_agent = cvd_http_header(request, "User-Agent"),
                             .language = cvd_http_header(request, "Accept-Language"),
                             .fetch_site = cvd_http_header(request, "Sec-Fetch-Site")};
    source.fetch_mode = source.fetch_site ? cvd_http_header(request, "Sec-Fetch-Mode") : NULL;
    source.page = source.origin ? cvd_http_header(request, CVD_PAGE_HEADER) : NULL;
    if (cvd_origin_check(&request->call.service->options, cvd_io_thread_listener(request->io),
                         &source, &request->allowed_origin, &request->call.error))
        return CVD_FORBIDDEN;
    request->is_preflight = request->allowed_origin && strcmp(method, "OPTIONS") == 0 &&
                            cvd_http_header(request, "Access-Control-Request-Method");
    return CVD_ANSWERED;
}

/* A caller without a token learns nothing but whether a probe passes. */
static cvd_outcome choose_route(cvd_http_request *request, const cvd_endpoint_options *endpoint,
                                const char *path, const char *method, cvd_error *err)
{
    cvd_call *call = &request->call;
    const cvd_route *route = &request->route;
    call->wanted_version = CVD_LATEST_VERSION;
    const bool found =
        cvd_route_parse(&request->route, path, err) == CVD_OK &&
        (!route->model[0] || cvd_call_find_model(call, route->model, route->version) ||
         route->control == CVD_CONTROL_LOAD);
    const bool is_probe = found && cvd_control_is_probe(route->control);
    if (endpoint->probes_only && !is_probe && !(found && route->kind == CVD_ROUTE_METRICS)) {
        cvd_error_set(err, CVD_ENOENT, "this port has only /metrics and the health checks");
        return CVD_NOT_FOUND;
    }
    if (!endpoint->probes_only && !is_probe && !(found && cvd_page_file_of(route->kind)) &&
        !cvd_call_check_token(call, cvd_http_header(request, "Authorization")))
        return call->outcome;
    if (!found)
        return CVD_NOT_FOUND;
    call->is_inference = route->kind == CVD_ROUTE_INFER || route->kind == CVD_ROUTE_PREDICT;
    if (route->posted ? strcmp(method, "POST") != 0
                      : strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0) {
        cvd_error_set(err, CVD_EINVAL, "the method is %.20s, but %.200s takes %s", method, path,
                      cvd_route_methods(route));
        return CVD_WRONG_METHOD;
    }
    cvd_control_check_allowed(call, route->control);
    return call->outcome;
}

/* A reply before the end of the body closes the connection, and a client that writes everything
 * before it reads would then see a broken pipe. So a refusal waits, unless the client is waiting
 * for 100 Continue, or the body is too long to sit through. */
static enum MHD_Result take_headers(cvd_http_request *request, const cvd_endpoint_options *endpoint,
                                    const char *path, const char *method)
{
    const char *length = cvd_http_header(request, "Content-Length");
    const char *expect = cvd_http_header(request, "Expect");
    if (!length || !cvd_count_parse(length, &request->declared_bytes))
        request->declared_bytes = -1;
    cvd_call_choose_id(&request->call, cvd_http_header(request, CVD_REQUEST_ID_HEADER));
    cvd_call_note_trace(&request->call, cvd_http_header(request, "traceparent"));
    request->call.outcome = check_origin(request, method);
    if (request->call.outcome == CVD_ANSWERED && !request->is_preflight)
        request->call.outcome = choose_route(request, endpoint, path, method, &request->call.error);
    if (request->call.outcome == CVD_ANSWERED && request->call.is_inference)
        cvd_infer_open(request);
    const bool client_waits = expect && strcasecmp(expect, "100-continue") == 0;
    if (request->call.outcome != CVD_ANSWERED &&
        (client_waits || request->declared_bytes > CVD_MAX_DISCARDED_BYTES))
        return cvd_http_send(request);
    cvd_connection_note_bytes(request->call.connection, 0);
    return MHD_YES;
}

static enum MHD_Result take_chunk(cvd_http_request *request, const char *chunk, size_t bytes)
{
    request->body_bytes += (int64_t)bytes;
    cvd_connection_note_bytes(request->call.connection, bytes);
    if (cvd_call_is_inferring(&request->call)) {
        cvd_infer_take(request, chunk, bytes);
    } else if (request->call.outcome != CVD_ANSWERED || !request->route.posted) {
        request->discarded_bytes += (int64_t)bytes;
    } else if (request->body_bytes <= CVD_MAX_ENVELOPE_BYTES) {
        cvd_text_append(&request->body, chunk, bytes);
    } else {
        cvd_call_refuse(&request->call, CVD_TOO_LARGE,
                        "this route takes a body of at most %d bytes", CVD_MAX_ENVELOPE_BYTES);
    }
    return request->discarded_bytes <= CVD_MAX_DISCARDED_BYTES ? MHD_YES : MHD_NO;
}

/* A call that was received belongs to other threads until it is resumed. Only this thread resumes
 * it, so suspending the connection afterwards is in time. */
static enum MHD_Result end_body(cvd_http_request *request)
{
    if (!cvd_connection_enter(request->call.connection, CVD_CONNECTION_WAITING))
        return MHD_NO;
    if (request->call.outcome == CVD_ANSWERED && !request->is_preflight)
        (request->call.is_inference ? cvd_infer_submit : cvd_http_answer)(request);
    if (!request->call.received)
        return cvd_http_send(request);
    MHD_suspend_connection(request->connection);
    return MHD_YES;
}

enum MHD_Result cvd_http_request_advance(void *io, struct MHD_Connection *connection,
                                         const char *path, const char *method, const char *version,
                                         const char *chunk, size_t *chunk_bytes, void **state)
{
    (void)version;
    cvd_io_thread_note_progress(io);
    cvd_http_request *request = *state;
    if (!request) {
        cvd_connection *record =
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
        if (!record || !cvd_connection_enter(record, CVD_CONNECTION_RECEIVING) ||
            !(request = calloc(1, sizeof *request)))
            return MHD_NO;
        *state = request;
        request->call.service = cvd_io_thread_endpoint(io)->service;
        request->call.codec = &codec;
        request->io = io;
        request->connection = connection;
        request->call.connection = record;
        return take_headers(request, cvd_io_thread_endpoint(io), path, method);
    }
    if (*chunk_bytes > 0) {
        const size_t taken = *chunk_bytes;
        *chunk_bytes = 0;
        return take_chunk(request, chunk, taken);
    }
    if (!request->call.received)
        return end_body(request);
    cvd_call_reply(&request->call);
    return cvd_http_send(request);
}

void cvd_http_request_complete(void *unused, struct MHD_Connection *connection, void **state,
                               enum MHD_RequestTerminationCode how)
{
    (void)unused;
    (void)connection;
    cvd_http_request *request = *state;
    if (!request)
        return;
    cvd_call_close(&request->call, how == MHD_REQUEST_TERMINATED_COMPLETED_OK);
    cvd_connection_enter(request->call.connection, CVD_CONNECTION_IDLE);
    free(request);
    *state = NULL;
}
