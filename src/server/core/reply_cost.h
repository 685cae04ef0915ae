/* reply_cost.h: what a request's reply will take, judged from its envelope before it is written. */
#pragma once

#include "server/kserve/request_header.h"

typedef struct {
    int64_t result_bytes;   /* of the outputs as the engine gives them */
    int64_t encoding_bytes; /* about the most that it holds while it is encoded, with the result */
    bool slow;              /* too much work for an I/O thread */
} cvd_reply_cost;

cvd_reply_cost cvd_reply_cost_of(const cvd_graph *graph, const cvd_request_header *envelope,
                                 bool compressed);
