/* call_internal.h: what the files that implement a call share. */
#pragma once

#include "server/core/call.h"

static inline const cvd_instance_info *cvd_call_info(const cvd_call *call)
{
    return cvd_instance_describe(call->instance);
}

/* call.c */
bool cvd_call_start_run(cvd_call *call);
bool cvd_call_has_left(void *call);
/* CVD_EBUSY if that much time uses up the call's timeout. `when` ends the error's sentence. */
cvd_status cvd_call_check_timeout(const cvd_call *call, int64_t spent_ns, const char *when,
                                  cvd_error *err);
int64_t cvd_call_timeout_ns(const cvd_call *call); /* 0 for none */

/* call_files.c: BYTES tensors, whose elements are image or .npy files. */
/* For a call whose inputs are all files: the shape that suits each one's first file best. */
const cvd_model *cvd_files_choose_shape(const cvd_call_header *header);
/* Where requests choose the sizes, each input that is files gets its first file's. */
cvd_status cvd_files_choose_sizes(cvd_call_header *header, cvd_error *err);
cvd_status cvd_files_decode(cvd_call *call, const cvd_sent_input *input, cvd_error *err);

/* sizes/call_sizes.c */
/* Makes the shape for those sizes the call's instance, if there is one yet. */
bool cvd_call_find_shape(cvd_call *call, const cvd_shape *sizes, int rows);
/* For the sizes that are wanted. It takes milliseconds or more. If they are still wanted
 * afterwards, the call waits for room, and is to take another turn. */
cvd_status cvd_call_prepare_shape(cvd_call *call, cvd_error *err);
/* These make the buffers for early tensors, move those to the call's request, and free them. */
cvd_status cvd_call_keep_early(cvd_call *call, cvd_error *err);
cvd_status cvd_call_write_early(cvd_call *call, cvd_error *err);
void cvd_call_free_early(cvd_call *call);

/* call_output.c */
/* The engine's callbacks. */
bool cvd_call_has_room(void *call);
void cvd_call_take_result(void *call);

/* budget.c. Functions that give false have set call->error, and leave the refusal to the caller. */
/* The limit on connections bounds the sum of these. */
enum { CVD_ALWAYS_GRANTED_BYTES = 64 << 10 };
cvd_reply_cost cvd_budget_estimate(const cvd_call *call);
bool cvd_budget_hold(cvd_call *call, int64_t bytes, bool for_encoding);
/* The reply exists and its result had room, so what little it adds is counted but never refused. */
void cvd_budget_hold_reply(cvd_call *call);
/* The backlog is a model's results that wait for a helper. The first function says, before a
 * request is run, whether the backlog has room for its result at present. */
bool cvd_budget_expects_room(cvd_call *call);
bool cvd_budget_join_backlog(cvd_call *call);
