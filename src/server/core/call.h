/* call.h: one request to the server, whatever transport carried it. The call owns validation,
 * admission, deadlines, the transfer memory and counting. A codec only translates the wire format.
 *
 * An inference goes through these steps, and skips to cvd_call_close once it has been refused:
 *
 *     open -> begin -> write... -> submit -> (the codec's `done`) -> resume -> reply -> close
 *
 * If its model is still to be loaded, open gives it no instance. The codec then keeps the message,
 * submits, and begins and writes in its `decode`.
 *
 * Other requests use only the first group of functions. One thread at a time uses a call, and
 * between submit and `done` that is not the transport's. */
#pragma once

#include "engine/request.h"
#include "server/core/call_header.h"
#include "server/core/compression.h"
#include "server/core/limits.h"
#include "server/core/service.h"

typedef struct cvd_call cvd_call;

/* What a transport does for its calls. A failure is written to call->error. */
typedef struct {
    /* Runs after submit, on a thread that may take as long as submit was told. It finishes reading
     * the message, and so may still begin and write. */
    cvd_status (*decode)(cvd_call *call);
    /* Writes call->reply from the model's outputs. */
    void (*encode)(cvd_call *call, const cvd_model *model, const cvd_output *outputs);
    /* Frees what the codec holds for a call that is refused or closed. It may be repeated. */
    void (*discard)(cvd_call *call);
    /* Called once after a submit or a defer, on any thread. The transport then calls
     * cvd_call_resume on its own thread. */
    void (*done)(cvd_call *call);
    /* The timeout in a message that was kept for want of an instance, or 0. It runs on a helper. */
    uint64_t (*peek_timeout_us)(cvd_call *call);
} cvd_codec;

/* What a reply will take, estimated before it is written. */
typedef struct {
    int64_t result_bytes;   /* of the outputs as the engine gives them */
    int64_t encoding_bytes; /* about the most that it holds while it is encoded, with the result */
    bool slow;              /* too much work for an I/O thread */
} cvd_reply_cost;

/* A call's way to its shape, in a model whose requests choose the sizes. */
typedef struct {
    const cvd_shape *wanted; /* the sizes that it waits for, or NULL */
    int rows;
    bool has_shape;  /* its instance is the one for its sizes */
    cvd_text *early; /* by port: the tensors that came before that */
    int early_count;
    int refusals;       /* the turns in which --model-memory had no room for it */
    int64_t refused_ns; /* when the first was */
    uint64_t frees;     /* the registry's, when it was last built */
} cvd_call_sizing;

/* It starts zeroed, inside the transport's own record of the request. */
struct cvd_call {
    /* The transport sets these. */
    cvd_service *service;
    const cvd_codec *codec;
    cvd_connection *connection;
    cvd_registered_model *entry; /* NULL unless the request names one of our models */
    int64_t wanted_version;      /* or CVD_LATEST_VERSION */
    int64_t version;             /* under which the request is counted */
    char id[CVD_MAX_REQUEST_ID_BYTES + 1];
    char trace_id[33], parent_id[17]; /* empty without a traceparent */
    bool is_inference, asks_readiness;
    cvd_content_coding reply_coding;
    bool replied; /* a reply or a refusal has been handed to the network */

    /* The transport reads these. */
    cvd_outcome outcome; /* CVD_ANSWERED until the call is refused */
    cvd_error error;
    cvd_text reply;
    bool received;                      /* it was submitted or deferred, so `done` will be called */
    cvd_instance *instance;             /* from open until the reply is encoded */
    const cvd_call_header *header;      /* from open on; it is empty until begin */
    int64_t stages_ns[CVD_STAGE_COUNT]; /* all but the last are known once the reply is encoded */

    /* The rest is the call's own. */
    bool accepted, counted, decoded, encoded;
    atomic_bool cancelled;
    cvd_holding holding;
    cvd_work work;
    cvd_waiter waiter;
    cvd_call_header tensors;
    cvd_call_sizing sizing;
    cvd_region_claims claims;
    cvd_request *request; /* from begin until the reply is encoded */
    cvd_reply_cost cost;
    int bucket, files_begun;
    int64_t started_ns;
    int64_t waited_ns; /* for a thread to decode it, which counts against the timeout */
    int64_t result_ns; /* when its result began to wait for memory or a helper */
};

/* For every request. Functions that give false or NULL have refused the call. */

/* Keeps the caller's own id, which may be NULL, if it is safe in a header and a log. */
void cvd_call_choose_id(cvd_call *call, const char *given);
/* Keeps the ids of a W3C traceparent header for the log. One that is NULL or malformed is ignored.
 */
void cvd_call_note_trace(cvd_call *call, const char *traceparent);
/* Sets the entry and the versions. It only writes call->error if there is no such model. */
bool cvd_call_find_model(cvd_call *call, const char *name, int64_t version);
/* authorization is the header's value, or NULL. */
bool cvd_call_check_token(cvd_call *call, const char *authorization);
/* Ends the call with an error, and frees at once what it held. Gives false. */
bool cvd_call_refuse(cvd_call *call, cvd_outcome outcome, const char *format, ...) CVD_PRINTF(3);
/* The same for an error that is already in call->error. The second goes by its status. */
void cvd_call_fail_as(cvd_call *call, cvd_outcome outcome);
void cvd_call_fail(cvd_call *call);
bool cvd_call_check_health(cvd_call *call);
/* Whether that model takes requests, now or after a load. */
bool cvd_call_check_ready(cvd_call *call, cvd_registered_model *entry);
/* Sets call->instance, unless the model is still to be loaded. */
bool cvd_call_take_model(cvd_call *call);
/* For that case: has a thread call run(context) with the instance, as cvd_call_defer does. */
bool cvd_call_await_model(cvd_call *call, void (*run)(void *context), void *context);
/* Sets the call's share of the transfer memory. Shrinking always succeeds. */
bool cvd_call_hold(cvd_call *call, int64_t bytes);
/* Has the pool call run(context), which ends by calling the codec's `done`. */
bool cvd_call_defer(cvd_call *call, cvd_thread_pool *pool, void (*run)(void *context),
                    void *context);
/* Drops the call's work at the next chance; `done` is still called. Safe from any thread. A call
 * whose peer has closed the connection cancels itself. */
void cvd_call_cancel(cvd_call *call);
/* It fails with CVD_ECANCELED once the call is cancelled, and takes a system call to find out. */
cvd_checkpoint cvd_call_checkpoint(cvd_call *call);
void cvd_call_resume(cvd_call *call);
/* Counts the outcome. Call it before sending, so that a client finds its request in the metrics. */
void cvd_call_count(cvd_call *call);
/* Records how the call ended, and frees all that it holds. */
void cvd_call_close(cvd_call *call, bool delivered);

/* For inferences. */

static inline bool cvd_call_is_inferring(const cvd_call *call)
{
    return call->is_inference && call->outcome == CVD_ANSWERED;
}

/* From then on a stop waits for the call. It is for a transport that does not know the model yet.
 */
bool cvd_call_admit(cvd_call *call);
/* Admits the call and takes its model, before any of its tensors have been read. */
bool cvd_call_open(cvd_call *call);
/* Checks the tensors against the model and reserves their memory. After a failure, the codec
 * passes the status on or calls cvd_call_fail. */
cvd_status cvd_call_begin(cvd_call *call, const cvd_call_descriptor *descriptor, cvd_error *err);
/* For a message that goes on after its raw inputs. It takes the place of a descriptor that had the
 * same inputs, none of them files, and asked for all outputs. */
cvd_status cvd_call_amend(cvd_call *call, const cvd_call_descriptor *descriptor, cvd_error *err);
/* Takes the raw inputs' bytes, in the order described and in pieces of any size. */
void cvd_call_write(cvd_call *call, const void *bytes, size_t count);
/* Accounts for a piece of the message that the codec began to parse at since_ns, and for the
 * memory that the codec now holds. */
bool cvd_call_note_piece(cvd_call *call, int64_t since_ns, int64_t buffered_bytes);
/* For when the whole message has arrived. The arguments say what the codec's `decode` has to do:
 * files or a compressed message to unpack, and how many bytes of text to parse. */
bool cvd_call_submit(cvd_call *call, bool unpacks, int64_t unparsed_bytes);
/* Leaves the answer in call->reply, unless it refuses. */
void cvd_call_reply(cvd_call *call);

/* For a `decode` that reads files itself, in place of begin and write. It checks the deadline first
 * and passes the checkpoint before each file. Then it gives a header without inputs, which must
 * outlive the call, and fills *out. */
cvd_status cvd_call_check_deadline(const cvd_call *call, cvd_error *err);
cvd_checkpoint cvd_call_file_checkpoint(cvd_call *call);
/* If requests choose the sizes, this comes first. It makes call->instance the shape for the
 * sizes. If that is still to be prepared it fails, and `decode`, which must pass the status on and
 * keep the sizes, is called again afterwards. */
cvd_status cvd_call_need_shape(cvd_call *call, const cvd_shape *sizes, int rows, cvd_error *err);
cvd_status cvd_call_begin_decoded(cvd_call *call, const cvd_call_header *header, cvd_request **out,
                                  cvd_error *err);
