/* shared_tensors.h: the inputs and outputs of a request that lie in shared memory. */
#pragma once

#include "engine/request.h"
#include "server/core/checkpoint.h"
#include "server/kserve/request_header.h"

/* Holds every region that the envelope names. */
cvd_status cvd_shared_tensors_claim(cvd_region_claims *claims, const cvd_request_header *envelope,
                                    cvd_error *err);
/* Checks that the outputs of this shape fit their places, so that a mistake costs no inference. */
cvd_status cvd_shared_outputs_check(const cvd_graph *graph, const cvd_request_header *envelope,
                                    cvd_error *err);

/* These two pass over tensors that travel in a body. */
cvd_status cvd_shared_input_read(const cvd_region_claims *claims, const cvd_sent_input *input,
                                 cvd_request *request, cvd_error *err);
/* The checkpoint is passed before each write, as a caller who has left may have put its memory to
 * another use. */
cvd_status cvd_shared_outputs_write(const cvd_region_claims *claims, const cvd_graph *graph,
                                    const cvd_request_header *envelope, const float *const *outputs,
                                    cvd_checkpoint caller, cvd_error *err);
