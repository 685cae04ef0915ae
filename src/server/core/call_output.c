/* An inference's way from its result to its reply. A small one is encoded by the transport's own
 * thread. A large one waits for a helper, and counts against the transfer memory meanwhile. */
#include "server/core/call_internal.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/wait.h"

#include <inttypes.h>

/* Logs the 1st, the 10th, the 100th and so on. */
static void note_non_finite(const cvd_call *call)
{
    const uint64_t count =
        cvd_counters_note(call->entry->counters, call->version, CVD_NON_FINITE_REPLY);
    uint64_t leading = count;
    while (leading > 0 && leading % 10 == 0)
        leading /= 10;
    if (leading == 1)
        cvd_log_warning("model %s: NaN or an infinity in a reply (%" PRIu64 " so far); %s",
                        call->entry->name, count,
                        cvd_non_finite_hint(cvd_call_info(call)->options.precision));
}

/* A caller that has left may have put its memory to another use, so each write checks first. */
static cvd_status write_shared_outputs(cvd_call *call, const cvd_output *outputs, cvd_error *err)
{
    for (int i = 0; i < call->header->output_count; i++) {
        const cvd_wanted_output *output = &call->header->outputs[i];
        if (!output->place.region)
            continue;
        const cvd_port *port = &cvd_call_info(call)->model->graph->outputs[output->port];
        CVD_TRY(cvd_checkpoint_pass(cvd_call_checkpoint(call), err));
        const size_t bytes = cvd_output_bytes(&outputs[output->port]);
        if (cvd_check_place_size(&output->place, (int64_t)bytes, err) ||
            cvd_claims_write(&call->claims, &output->place, outputs[output->port].data, bytes, err))
            return cvd_wrap(err, "output \"%s\"", port->name);
    }
    cvd_claims_release(&call->claims);
    return CVD_OK;
}

static cvd_status encode(cvd_call *call, cvd_error *err)
{
    const cvd_result *result = cvd_request_result(call->request);
    if (result->error) {
        *err = *result->error;
        return cvd_wrap(err, "run %s", call->entry->name);
    }
    call->stages_ns[CVD_STAGE_QUEUE] += result->queue_ns;
    call->stages_ns[CVD_STAGE_COMPUTE] = result->compute_ns;
    call->bucket = result->bucket;
    if (result->non_finite)
        note_non_finite(call);
    CVD_TRY(write_shared_outputs(call, result->outputs, err));
    call->codec->encode(call, cvd_call_info(call)->model, result->outputs);
    /* A client that reads slowly must not keep a replaced model alive. */
    cvd_request_destroy(call->request);
    call->request = NULL;
    cvd_instance_release(call->instance);
    call->instance = NULL;
    if (call->reply.failed) { /* which is also how an encoder gives up on a caller that has left */
        CVD_TRY(cvd_checkpoint_pass(cvd_call_checkpoint(call), err));
        return cvd_fail(err, CVD_ENOMEM, "out of host memory for the reply");
    }
    if (call->reply_coding == CVD_IDENTITY)
        return CVD_OK;
    return cvd_text_compress(&call->reply, call->reply_coding, cvd_call_checkpoint(call), err);
}

void cvd_call_reply(cvd_call *call)
{
    if (!cvd_call_is_inferring(call) || call->encoded)
        return;
    call->encoded = true;
    const cvd_status status = encode(call, &call->error);
    if (status == CVD_OK) {
        cvd_budget_hold_reply(call);
    } else if (status == CVD_ECANCELED || status == CVD_EBUSY || status == CVD_EINVAL) {
        cvd_call_fail(call);
    } else {
        cvd_log_error("request %s: %s", call->id, call->error.text);
        cvd_call_fail_as(call, CVD_FAILED);
    }
}

/* Fails once the caller has left or the timeout has passed. */
static cvd_status check_result_wanted(cvd_call *call)
{
    CVD_TRY(cvd_checkpoint_pass(cvd_call_checkpoint(call), &call->error));
    const int64_t earlier_ns = call->waited_ns + cvd_request_result(call->request)->queue_ns;
    return cvd_call_check_timeout(call, earlier_ns + cvd_now_ns() - call->result_ns,
                                  "while the result waited to be written", &call->error);
}

static void pause_for_room(void)
{
    enum { PAUSE_NS = 10000000 };
    nanosleep(&(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
}

static void post(cvd_call *call, void (*run)(void *call))
{
    call->work = (cvd_work){.run = run, .context = call};
    cvd_thread_pool_post_in_lane(call->service->helpers, &call->entry->helper_lane, &call->work);
}

static void fail_on_helper(void *context)
{
    cvd_call *call = context;
    cvd_call_fail(call);
    call->codec->done(call);
}

static void encode_on_helper(void *context)
{
    cvd_call *call = context;
    const bool wanted = check_result_wanted(call) == CVD_OK;
    if (wanted && !cvd_budget_hold(call, call->cost.encoding_bytes, true)) {
        /* It goes to the back of the queue, since the memory may belong to a task behind it. */
        pause_for_room();
        post(call, encode_on_helper);
        return;
    }
    call->entry->unencoded_bytes -= call->cost.result_bytes;
    (wanted ? cvd_call_reply : cvd_call_fail)(call);
    call->codec->done(call);
}

static bool needs_room(const cvd_call *call)
{
    const bool counts = call->cost.slow || call->cost.result_bytes > CVD_ALWAYS_GRANTED_BYTES;
    return counts && !cvd_request_result(call->request)->error;
}

/* A computed result waits for memory instead of being refused, and its model computes no more
 * meanwhile. The wait also ends once the result is no longer wanted, which a result_ns of CVD_NEVER
 * records. */
bool cvd_call_has_room(void *context)
{
    cvd_call *call = context;
    if (!needs_room(call))
        return true;
    if (!call->result_ns)
        call->result_ns = cvd_now_ns();
    if (call->cost.slow ? cvd_budget_join_backlog(call)
                        : cvd_budget_hold(call, call->cost.result_bytes, false))
        return true;
    if (check_result_wanted(call) == CVD_OK)
        return false;
    call->result_ns = CVD_NEVER;
    return true;
}

void cvd_call_take_result(void *context)
{
    cvd_call *call = context;
    if (call->result_ns == CVD_NEVER)
        post(call, fail_on_helper); /* a worker may not free the request */
    else if (needs_room(call) && call->cost.slow)
        post(call, encode_on_helper);
    else
        call->codec->done(call);
}
