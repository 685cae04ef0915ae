/* caller.h: a model whose answers are known exactly, and calls to it.
 * Of the inputs x and z it gives the outputs 2x + z and 3z. A UINT8 pixel p stands for p / 2 + 1.
 */
#pragma once

#include "engine/request.h"

#include <semaphore.h>

/* fixed_images is the first axis of a graph that is not batched, or 0 for a batched one. */
cvd_model *make_model(int fixed_images);

typedef struct {
    cvd_request *request;
    int images;
    cvd_type type; /* of x; z comes as fp32 in the other order */
    bool channels_last;
    uint64_t seed;
    sem_t done;
} call;

/* Creates the request and writes its inputs in uneven pieces. The seed picks their form too. */
void call_begin(call *c, cvd_instance *instance, int rows, uint64_t seed);
cvd_status call_submit(call *c);
const cvd_result *call_wait(call *c);
void call_end(call *c);

/* Waits, checks every output element, ends the call and returns its bucket. */
int call_finish(call *c);
