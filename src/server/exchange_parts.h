/* exchange_parts.h: the state of an exchange, for the files that take it through its life. */
#pragma once

#include "server/coding.h"
#include "server/exchange.h"
#include "server/inference.h"
#include "server/route.h"

typedef struct {
    cvd_service *service;
    struct MHD_Connection *connection;
    cvd_io_thread *io;
    cvd_link *link;
    cvd_route route;
    cvd_entry *entry; /* NULL unless the path names a model of ours */
    int64_t version;  /* the entry's, under which the request is counted */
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
    cvd_chore chore;

    cvd_inference *inference; /* NULL on other routes, and once refused */
    bool compressed;
    cvd_text packed_body; /* a compressed one, until a decoder takes it */
    int64_t plain_bytes;  /* of the body, once inflated */

    cvd_reply_cost cost; /* from when it is submitted */
    cvd_text reply;
    size_t json_bytes; /* of an inference's reply, if binary tensors follow; else 0 */
    cvd_content_coding reply_coding;
    bool encoded;
} cvd_exchange;

/* reply.c */
const char *cvd_exchange_header(const cvd_exchange *x, const char *name);
/* Settles the reply as x->error, and frees at once what the request held. */
void cvd_exchange_refuse(cvd_exchange *x, cvd_outcome outcome);
void cvd_exchange_refuse_by_status(cvd_exchange *x);
/* These give false or NULL after a refusal. */
bool cvd_exchange_check_health(cvd_exchange *x);
bool cvd_exchange_accept(cvd_exchange *x);
bool cvd_exchange_suspend(cvd_exchange *x);
bool cvd_exchange_check_caller(cvd_exchange *x); /* that it has not left */
cvd_instance *cvd_exchange_acquire(cvd_exchange *x, cvd_entry *entry);
/* From any thread. The exchange may be gone before it returns. */
void cvd_exchange_resume(cvd_exchange *x);
/* Suspends the connection and has the crew call run with the exchange, unless too many wait. */
void cvd_exchange_defer(cvd_exchange *x, cvd_crew *crew, void (*run)(void *exchange));
bool cvd_exchange_has_left(void *exchange); /* takes a system call */
/* It fails with CVD_ECANCELED once the caller has left. */
cvd_checkpoint cvd_exchange_checkpoint(cvd_exchange *x);
void cvd_exchange_count(cvd_exchange *x);

/* response.c: sends x->reply, or else the refusal. */
enum MHD_Result cvd_exchange_send(cvd_exchange *x);

/* budget.c. Those that give false have set x->error, and leave the refusal to the caller. */
/* The connections' limit bounds the sum of these. */
enum { CVD_ALWAYS_GRANTED_BYTES = 64 << 10 };
/* Changes the exchange's part of the transfer memory. Shrinking always succeeds. */
bool cvd_budget_hold(cvd_exchange *x, int64_t bytes);
bool cvd_budget_hold_for_encoding(cvd_exchange *x, int64_t bytes);
/* The reply exists and its result had room, so what little it adds is counted but never refused. */
void cvd_budget_hold_reply(cvd_exchange *x);
/* The backlog is a model's results that wait for a helper. The first says, before a request is run,
 * whether it has room for the result at present. */
bool cvd_budget_expects_room(cvd_exchange *x);
bool cvd_budget_join_backlog(cvd_exchange *x);
void cvd_budget_leave_backlog(cvd_exchange *x);

/* infer_route.c */
void cvd_infer_begin(cvd_exchange *x);
void cvd_infer_take(cvd_exchange *x, const char *chunk, size_t bytes);
/* Suspends the connection, unless it refuses. */
void cvd_infer_submit(cvd_exchange *x);
/* As cvd_exchange_refuse_by_status, but CVD_EBUSY is a timeout. */
void cvd_infer_refuse(cvd_exchange *x);

/* infer_reply.c */
void cvd_infer_done(void *exchange); /* the engine's callback */
void cvd_infer_encode(cvd_exchange *x);
void cvd_infer_sent(cvd_exchange *x);

/* queries.c: all other routes. It fills x->reply, refuses, or suspends the connection. */
void cvd_query_answer(cvd_exchange *x);
