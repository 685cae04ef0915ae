/* http_request_internal.h: the state of an exchange, for the files that take it through its life.
 */
#pragma once

#include "server/core/call.h"
#include "server/http/compression.h"
#include "server/http/http_request.h"
#include "server/http/route.h"

typedef struct {
    cvd_service *service;
    struct MHD_Connection *connection;
    cvd_io_thread *io;
    cvd_connection *link;
    cvd_route route;
    cvd_registered_model *entry; /* NULL unless the path names a model of ours */
    int64_t version;             /* the entry's, under which the request is counted */
    char id[CVD_MAX_REQUEST_ID_BYTES + 1];
    cvd_outcome outcome; /* CVD_ANSWERED until something goes wrong */
    cvd_error error;
    bool is_infer, accepted, received, counted, replied;
    bool is_preflight;
    const char *allowed_origin; /* for a page of another origin that may read the reply */
    int64_t declared_bytes;     /* -1 without a Content-Length */
    int64_t body_bytes, discarded_bytes;
    cvd_holding holding;
    cvd_text small_body; /* on the other routes */
    cvd_work work;

    cvd_inference *inference; /* NULL on other routes, and once refused */
    bool compressed;
    cvd_text packed_body; /* a compressed one, until a decoder takes it */
    int64_t plain_bytes;  /* of the body, once inflated */

    cvd_reply_cost cost; /* from when it is submitted */
    cvd_text reply;
    size_t json_bytes; /* of an inference's reply, if binary tensors follow; else 0 */
    cvd_content_coding reply_coding;
    bool encoded;
} cvd_http_request;

/* refusal.c */
const char *cvd_http_request_header(const cvd_http_request *x, const char *name);
/* Settles the reply as x->error, and frees at once what the request held. */
void cvd_http_request_refuse(cvd_http_request *x, cvd_outcome outcome);
void cvd_http_request_refuse_by_status(cvd_http_request *x);
/* These give false or NULL after a refusal. */
bool cvd_http_request_check_health(cvd_http_request *x);
bool cvd_http_request_accept(cvd_http_request *x);
bool cvd_http_request_suspend(cvd_http_request *x);
bool cvd_http_request_check_caller(cvd_http_request *x); /* that it has not left */
cvd_instance *cvd_http_request_acquire(cvd_http_request *x, cvd_registered_model *entry);
/* From any thread. The exchange may be gone before it returns. */
void cvd_http_request_resume(cvd_http_request *x);
/* Suspends the connection and has the crew call run with the exchange, unless too many wait. */
void cvd_http_request_defer(cvd_http_request *x, cvd_thread_pool *pool,
                            void (*run)(void *exchange));
bool cvd_http_request_has_left(void *exchange); /* takes a system call */
/* It fails with CVD_ECANCELED once the caller has left. */
cvd_checkpoint cvd_http_request_checkpoint(cvd_http_request *x);
void cvd_http_request_count(cvd_http_request *x);

/* http_response.c: sends x->reply, or else the refusal. */
enum MHD_Result cvd_http_request_send(cvd_http_request *x);

/* budget.c. Those that give false have set x->error, and leave the refusal to the caller. */
/* The connections' limit bounds the sum of these. */
enum { CVD_ALWAYS_GRANTED_BYTES = 64 << 10 };
/* Changes the exchange's part of the transfer memory. Shrinking always succeeds. */
bool cvd_budget_hold(cvd_http_request *x, int64_t bytes);
bool cvd_budget_hold_for_encoding(cvd_http_request *x, int64_t bytes);
/* The reply exists and its result had room, so what little it adds is counted but never refused. */
void cvd_budget_hold_reply(cvd_http_request *x);
/* The backlog is a model's results that wait for a helper. The first says, before a request is run,
 * whether it has room for the result at present. */
bool cvd_budget_expects_room(cvd_http_request *x);
bool cvd_budget_join_backlog(cvd_http_request *x);
void cvd_budget_leave_backlog(cvd_http_request *x);

/* infer_route.c */
void cvd_infer_begin(cvd_http_request *x);
void cvd_infer_take(cvd_http_request *x, const char *chunk, size_t bytes);
/* Suspends the connection, unless it refuses. */
void cvd_infer_submit(cvd_http_request *x);
/* As cvd_http_request_refuse_by_status, but CVD_EBUSY is a timeout. */
void cvd_infer_refuse(cvd_http_request *x);

/* infer_reply.c */
void cvd_infer_done(void *exchange); /* the engine's callback */
void cvd_infer_encode(cvd_http_request *x);
void cvd_infer_sent(cvd_http_request *x);

/* control_routes.c: all other routes. It fills x->reply, refuses, or suspends the connection. */
void cvd_query_answer(cvd_http_request *x);
