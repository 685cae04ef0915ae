/* http_request_internal.h: an HTTP request, which is a call and the state of its codec. */
#pragma once

#include "server/core/call.h"
#include "server/http/http_request.h"
#include "server/http/route.h"
#include "server/kserve/prediction.h"
#include "server/kserve/request_parser.h"

typedef struct {
    cvd_call call; /* first, so that the codec's functions can cast it back */
    struct MHD_Connection *connection;
    cvd_io_thread *io;
    cvd_work resumption;
    cvd_route route;
    bool is_preflight;
    const char *allowed_origin; /* for a page of another origin that may read the reply */
    int64_t declared_bytes;     /* -1 without a Content-Length */
    int64_t body_bytes, discarded_bytes;
    cvd_control_request control;
    cvd_text body; /* on all routes but infer, which streams */

    /* For inferences. */
    cvd_request_parser parser;  /* on the infer route */
    cvd_prediction *prediction; /* on the predict route */
    bool compressed, awaits_model;
    cvd_text packed_body;      /* in either case, until a decoder takes it */
    int64_t plain_bytes;       /* of the body, once inflated */
    int64_t plain_limit_bytes; /* without the allowance for files in base64 */
    size_t json_bytes;         /* of the reply, if binary tensors follow; else 0 */
} cvd_http_request;

static inline const char *cvd_http_header(const cvd_http_request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

static inline const char *cvd_http_query(const cvd_http_request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, name);
}

/* http_response.c: sends the call's reply, or else its refusal. */
enum MHD_Result cvd_http_send(cvd_http_request *request);

/* infer_route.c: the infer and predict routes. The last three are parts of the codec. */
void cvd_infer_open(cvd_http_request *request);
void cvd_infer_take(cvd_http_request *request, const char *chunk, size_t bytes);
void cvd_infer_submit(cvd_http_request *request);
uint64_t cvd_infer_peek_timeout_us(cvd_call *call);
cvd_status cvd_infer_decode(cvd_call *call);
void cvd_infer_encode(cvd_call *call, const cvd_model *model, const cvd_output *outputs);

/* control_routes.c: all other routes. It fills the call's reply, refuses it, or defers it. */
void cvd_http_answer(cvd_http_request *request);
