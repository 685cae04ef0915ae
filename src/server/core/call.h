/* call.h: one infer or predict request, from its body through the engine to the body of its
 * reply. It knows no HTTP library. One thread at a time uses it, and none between submit and done.
 */
#pragma once

#include "engine/request.h"
#include "server/core/checkpoint.h"
#include "server/core/model_registry.h"
#include "server/core/reply_cost.h"
#include "server/core/shared_memory.h"

typedef struct cvd_inference cvd_inference;

/* It takes the reference to the instance, on failure too. Long work passes `caller`, which fails
 * with CVD_ECANCELED once the caller has left. json_length is the value of
 * CVD_JSON_LENGTH_HEADER, or NULL. So may the regions be. */
cvd_status cvd_inference_create(cvd_inference **out, cvd_registered_model *entry,
                                cvd_instance *instance, cvd_checkpoint caller, cvd_regions *regions,
                                const char *json_length, cvd_error *err);
/* Likewise for the predict route. top is the query's value, or NULL. */
cvd_status cvd_inference_create_for_files(cvd_inference **out, cvd_registered_model *entry,
                                          cvd_instance *instance, cvd_checkpoint caller,
                                          const char *top, cvd_error *err);
void cvd_inference_destroy(cvd_inference *inference); /* accepts NULL */

/* Whether the body so far has files, which cvd_inference_end_body decodes. They raise the limit. */
bool cvd_inference_has_files(const cvd_inference *inference);
int cvd_inference_max_queue(const cvd_inference *inference);
int64_t cvd_inference_body_limit_bytes(const cvd_inference *inference);
int64_t cvd_inference_held_bytes(const cvd_inference *inference);

/* Whether cvd_inference_end_body has much to do. */
bool cvd_inference_end_is_slow(const cvd_inference *inference);
/* From the end of the body until the reply is encoded. */
cvd_reply_cost cvd_inference_reply_cost(const cvd_inference *inference, bool compressed);

/* The last byte has come. Until it is submitted, all time from here on counts as decoding. */
void cvd_inference_note_arrival(cvd_inference *inference);
/* A decoder or a helper has come to it. The time since its arrival counts against its timeout. */
void cvd_inference_note_turn(cvd_inference *inference);

/* Call these in order, feed any number of times, and stop at the first failure. */
cvd_status cvd_inference_feed(cvd_inference *inference, const char *bytes, size_t count,
                              cvd_error *err);
/* CVD_EBUSY if its timeout has passed, and CVD_ECANCELED if its caller has left. */
cvd_status cvd_inference_end_body(cvd_inference *inference, cvd_error *err);
/* As cvd_request_submit; the priority and the deadline are filled in here. */
cvd_status cvd_inference_submit(cvd_inference *inference, cvd_submission submission,
                                cvd_error *err);
/* These three are for a request that is done. The second starts its wait for a helper. The third
 * fails as cvd_inference_end_body does. */
bool cvd_inference_has_failed(const cvd_inference *inference);
void cvd_inference_note_result(cvd_inference *inference);
cvd_status cvd_inference_check_result_wanted(const cvd_inference *inference, cvd_error *err);
/* Bytes of the body after *json_bytes are binary tensors. It fails as cvd_result does, with
 * CVD_EINVAL for shared memory, or with CVD_ECANCELED. */
cvd_status cvd_inference_reply(cvd_inference *inference, cvd_text *body, size_t *json_bytes,
                               cvd_error *err);
/* By cvd_stage. All but the last are known once the reply is encoded. */
const int64_t *cvd_inference_stages_ns(const cvd_inference *inference);
/* Records the times of a request whose reply has left, and gives its duration. */
int64_t cvd_inference_sent(cvd_inference *inference);
void cvd_inference_log_slow(const cvd_inference *inference, const char *request_id);
/* Whether the engine left it undone because its caller had gone. */
bool cvd_inference_was_dropped(const cvd_inference *inference);
