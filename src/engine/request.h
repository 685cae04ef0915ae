/* request.h: one inference on its way through an instance.
 * Create it, describe and write each input, submit it, and read the outputs once `done` has been
 * called. One thread at a time uses a request, and none between submit and done. */
#pragma once

#include "engine/instance.h"
#include "engine/output.h"

typedef struct cvd_request cvd_request;

/* rows is 1 to max_batch. The request holds a reference to the instance. Its inputs go straight
 * into the staging while its model and unfinished uploads hold no more than their shares of that.
 * Past those they go to ordinary memory, so that stalled clients and busy models starve nobody. */
cvd_status cvd_request_create(cvd_request **out, cvd_instance *instance, int rows, cvd_error *err);
void cvd_request_destroy(cvd_request *request); /* accepts NULL; not from the done callback */

/* Declares an input's type and layout: dense, CHW unless channels_last. It comes before the input's
 * first write. */
void cvd_request_set_input(cvd_request *request, int input, cvd_type type, bool channels_last);

/* Says that an output will not be read, which spares its copy. Its data is NULL in the result. */
void cvd_request_skip_output(cvd_request *request, int output);

/* Copies bytes to an offset in that input, counted over all its rows. They must lie inside it. */
void cvd_request_write(cvd_request *request, int input, size_t offset_bytes, const void *bytes,
                       size_t count);

/* For a UINT8 input of three channels that has been written whole: exchanges the first and the
 * last. A pixel's channels are `step` elements apart. */
void cvd_request_reverse_colours(cvd_request *request, int input, size_t step);

typedef struct {
    /* Called once, on one of the engine's threads, maybe before submit returns. All models share
     * those threads, so no callback may block. */
    void (*done)(void *context);
    /* Optional. Asked once there is a result, and again every few milliseconds until it says that
     * done may be called. Meanwhile the model starts no batch. */
    bool (*has_room)(void *context);
    /* Optional. Asked, on such a thread, before a request that has waited a while is run. */
    bool (*has_left)(void *context);
    void *context;
    uint64_t priority;   /* 1 goes first, then 2, ..., and last 0 */
    int64_t deadline_ns; /* of cvd_now_ns, by which a worker must have taken it; 0 for none */
} cvd_submission;

/* CVD_EBUSY if the queue has no room for its rows, and it may be submitted again; CVD_EINVAL if an
 * input was not written whole. After a failure, done is not called. */
cvd_status cvd_request_submit(cvd_request *request, const cvd_submission *submission,
                              cvd_error *err);

typedef struct {
    /* NULL on success. CVD_EBUSY if the deadline passed, CVD_ECANCELED if the caller left, and
     * CVD_EINVAL if the model refused the rows. */
    const cvd_error *error;
    /* For each of the graph's served outputs. Their data is the request's own ordinary memory, so a
     * slow reader holds no staging and no worker. */
    const cvd_output *outputs;
    int64_t queue_ns, compute_ns;
    int bucket;
    bool non_finite; /* an output holds NaN or an infinity */
} cvd_result;

const cvd_result *cvd_request_result(const cvd_request *request);

/* What to tell the user of a result that is non_finite. */
const char *cvd_non_finite_hint(cvd_precision precision);
