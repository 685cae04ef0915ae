/* A call's reply as an HTTP response: its status, its headers and its body. */
#include "server/http/http_request_internal.h"

#include "base/arith.h"
#include "server/http/status.h"
#include "server/kserve/metadata.h"
#include "server/metrics/prometheus.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool add_stage_times(const cvd_http_request *request, struct MHD_Response *response)
{
    if (!cvd_call_is_inferring(&request->call) || !cvd_http_header(request, "X-Server-Timing"))
        return true;
    const int64_t *ns = request->call.stages_ns;
    char times[160];
    snprintf(times, sizeof times,
             "receive;dur=%.4f, decode;dur=%.4f, queue;dur=%.4f, compute;dur=%.4f",
             (double)ns[CVD_STAGE_RECEIVE] / 1e6, (double)ns[CVD_STAGE_DECODE] / 1e6,
             (double)ns[CVD_STAGE_QUEUE] / 1e6, (double)ns[CVD_STAGE_COMPUTE] / 1e6);
    return MHD_add_response_header(response, "Server-Timing", times) == MHD_YES;
}

static bool add_headers(const cvd_http_request *request, struct MHD_Response *response)
{
    const cvd_call *call = &request->call;
    const bool is_metrics =
        call->outcome == CVD_ANSWERED && request->route.kind == CVD_ROUTE_METRICS;
    const cvd_page_file *file =
        call->outcome == CVD_ANSWERED ? cvd_page_file_of(request->route.kind) : NULL;
    const bool has_binary = request->json_bytes > 0;
    const char *asked =
        request->is_preflight ? cvd_http_header(request, "Access-Control-Request-Headers") : NULL;
    char json_length[24];
    snprintf(json_length, sizeof json_length, "%zu", request->json_bytes);
    const struct {
        bool wanted;
        const char *name, *value;
    } headers[] = {
        {is_metrics, "Content-Type", CVD_METRICS_CONTENT_TYPE},
        {file != NULL, "Content-Type", file ? file->content_type : NULL},
        {file != NULL, "Content-Security-Policy", CVD_PAGE_POLICY},
        {!is_metrics && !file && !has_binary && !request->is_preflight, "Content-Type",
         "application/json"},
        {has_binary, "Content-Type", "application/octet-stream"},
        {has_binary, CVD_JSON_LENGTH_HEADER, json_length},
        {call->reply_coding != CVD_IDENTITY, "Content-Encoding",
         cvd_coding_name(call->reply_coding)},
        {call->id[0] != '\0', CVD_REQUEST_ID_HEADER, call->id},
        {call->outcome == CVD_UNAUTHORIZED, "WWW-Authenticate", "Bearer"},
        {call->outcome == CVD_WRONG_METHOD, "Allow", cvd_route_methods(&request->route)},
        {call->outcome == CVD_UNSUPPORTED_ENCODING, "Accept-Encoding", CVD_CODINGS_TAKEN},
        {cvd_outcome_describe(call->outcome).code == MHD_HTTP_SERVICE_UNAVAILABLE, "Retry-After",
         "1"},
        {call->service->draining, "Connection", "close"},
        {call->service->options.allowed_origin_count > 0, "Vary", "Origin"},
        {request->allowed_origin != NULL, "Access-Control-Allow-Origin", request->allowed_origin},
        {request->allowed_origin != NULL, "Access-Control-Expose-Headers",
         CVD_JSON_LENGTH_HEADER ", " CVD_REQUEST_ID_HEADER
                                ", Retry-After, Server-Timing, WWW-Authenticate"},
        {request->is_preflight, "Access-Control-Allow-Methods", "GET, HEAD, POST"},
        {asked && *asked, "Access-Control-Allow-Headers", asked},
        {request->is_preflight, "Access-Control-Allow-Private-Network", "true"},
        {request->is_preflight, "Access-Control-Max-Age", "600"},
    };
    for (size_t i = 0; i < CVD_COUNT(headers); i++)
        if (headers[i].wanted &&
            MHD_add_response_header(response, headers[i].name, headers[i].value) != MHD_YES)
            return false;
    return true;
}

typedef struct {
    cvd_io_thread *io;
    cvd_text body;
} long_reply;

static ssize_t read_long_reply(void *context, uint64_t offset, char *out, size_t capacity)
{
    const long_reply *reply = context;
    const int64_t count = cvd_min((int64_t)capacity, (int64_t)(reply->body.length - offset));
    memcpy(out, reply->body.data + offset, (size_t)count);
    cvd_io_thread_note_progress(reply->io);
    return count;
}

static void free_long_reply(void *context)
{
    long_reply *reply = context;
    cvd_text_free(&reply->body);
    free(reply);
}

/* It owns request->call.reply's bytes, unless it is NULL. Over TLS a run of the library sends one
 * record, so a long reply is handed over in blocks, which shows the I/O thread that those runs make
 * progress. */
static struct MHD_Response *create_response(const cvd_http_request *request)
{
    enum { BLOCK_BYTES = 64 << 10 };
    if (!cvd_io_thread_endpoint(request->io)->encrypted ||
        request->call.reply.length <= BLOCK_BYTES)
        return MHD_create_response_from_buffer(request->call.reply.length, request->call.reply.data,
                                               MHD_RESPMEM_MUST_FREE);
    long_reply *reply = malloc(sizeof *reply);
    if (!reply)
        return NULL;
    *reply = (long_reply){request->io, request->call.reply};
    struct MHD_Response *response = MHD_create_response_from_callback(
        request->call.reply.length, BLOCK_BYTES, read_long_reply, reply, free_long_reply);
    if (!response)
        free(reply);
    return response;
}

enum MHD_Result cvd_http_send(cvd_http_request *request)
{
    cvd_call *call = &request->call;
    if (call->outcome == CVD_DROPPED ||
        !cvd_connection_enter(call->connection, CVD_CONNECTION_SENDING))
        return MHD_NO;
    /* An inference has counted its reply already, and a scrape of the metrics port never fails. */
    if (call->outcome == CVD_ANSWERED && !call->is_inference &&
        !cvd_io_thread_endpoint(request->io)->probes_only)
        cvd_call_hold(call, (int64_t)call->reply.length);
    if (call->outcome != CVD_ANSWERED)
        cvd_encode_error(&call->reply, call->error.text);
    cvd_call_count(call);
    struct MHD_Response *response = call->reply.failed ? NULL : create_response(request);
    if (!response)
        return MHD_NO;
    call->reply = (cvd_text){0};
    const unsigned code =
        request->is_preflight ? MHD_HTTP_NO_CONTENT : cvd_outcome_describe(call->outcome).code;
    call->replied = add_headers(request, response) && add_stage_times(request, response) &&
                    MHD_queue_response(request->connection, code, response) == MHD_YES;
    MHD_destroy_response(response);
    return call->replied ? MHD_YES : MHD_NO;
}
