/* Who gets transfer memory when it runs short. A call that would pass the limit still gets it if:
 *  1. it is small, or its model holds less than its reserve, so no model can starve another;
 *  2. it is the only one that needs over a quarter of the limit, so no request is too large;
 *  3. evicting stalled clients frees enough; or
 *  4. it is the only one past the limit and encodes a result, which is how memory is freed. */
#include "server/core/call_internal.h"

#include "base/arith.h"

/* Work, in rough multiples of copying a byte. */
enum { RANK = 8, PRINT = 256, COMPRESS = 128, QUICK = 2 << 20 };
/* The longest numbers as text, and a class with a label of usual length. */
enum { FLOAT_BYTES = 16, INTEGER_BYTES = 21, CLASS_BYTES = 160 };

cvd_reply_cost cvd_budget_estimate(const cvd_call *call)
{
    const cvd_graph *graph = cvd_call_info(call)->model->graph;
    const cvd_call_header *header = call->header;
    const bool compressed = call->reply_coding != CVD_IDENTITY;
    int64_t work = 0, result_bytes = 0, reply_bytes = 0;
    for (int i = 0; i < header->output_count; i++) {
        const cvd_wanted_output *output = &header->outputs[i];
        const cvd_port *port = &graph->outputs[output->port];
        const int64_t elements = header->rows * cvd_shape_elements(&port->shape);
        const int64_t bytes = cvd_output_capacity_bytes(port, header->rows);
        result_bytes += bytes;
        if (output->classes > 0) {
            const int64_t classes =
                cvd_min(elements, cvd_min(elements, output->classes) * header->rows);
            work += elements * (int64_t)sizeof(float) * RANK + classes * 8 * PRINT;
            reply_bytes += classes * CLASS_BYTES;
        } else if (output->place.region) {
            work += bytes;
            reply_bytes += bytes;
        } else {
            /* Printing a narrow element takes as long as printing a float. */
            const int64_t printed = cvd_max(bytes, elements * (int64_t)sizeof(float));
            work +=
                (output->binary ? bytes : printed * PRINT) + (compressed ? bytes * COMPRESS : 0);
            /* Binary tensors are gathered apart, and then copied behind the JSON. */
            reply_bytes +=
                output->binary
                    ? 2 * bytes
                    : elements * (cvd_type_is_integer(port->type) ? INTEGER_BYTES : FLOAT_BYTES);
        }
    }
    return (cvd_reply_cost){
        .result_bytes = result_bytes,
        .encoding_bytes = result_bytes + reply_bytes + (compressed ? reply_bytes / 2 : 0),
        .slow = work > QUICK ||
                (call->claims.count > 0 && cvd_regions_use_device(call->claims.regions))};
}

/* All requests that name no model count as one more model. */
static _Atomic int64_t *model_total(const cvd_call *call)
{
    return call->entry ? &call->entry->held_bytes : &call->service->unmatched_held_bytes;
}

static bool is_within_reserve(const cvd_call *call, int64_t bytes)
{
    const cvd_service *service = call->service;
    const int64_t reserve_bytes =
        cvd_admission_limit_bytes(service->admission) / 8 / (int64_t)(service->registry.count + 1);
    return bytes <= CVD_ALWAYS_GRANTED_BYTES ||
           *model_total(call) + bytes - call->holding.bytes <= reserve_bytes;
}

static bool obtain(cvd_call *call, int64_t bytes, bool for_encoding)
{
    cvd_admission *admission = call->service->admission;
    cvd_holding *holding = &call->holding;
    if (cvd_admission_hold(admission, holding, bytes, CVD_WITHIN_LIMIT))
        return true;
    if (is_within_reserve(call, bytes))
        return cvd_admission_hold(admission, holding, bytes, CVD_PAST_LIMIT);
    if (bytes > cvd_admission_limit_bytes(admission) / 4 &&
        cvd_admission_hold(admission, holding, bytes, CVD_EXEMPT))
        return true;
    /* The memory of evicted clients is freed a moment later, by their own threads. */
    if (cvd_connections_free_memory(&call->service->connections, call->connection, admission,
                                    bytes - holding->bytes))
        return cvd_admission_hold(admission, holding, bytes, CVD_PAST_LIMIT);
    /* Results leave memory only by being encoded, so one encoder must always be able to go on. */
    return cvd_admission_hold(admission, holding, bytes,
                              for_encoding ? CVD_EXEMPT : CVD_WITHIN_LIMIT);
}

static void note_holding(cvd_call *call, int64_t growth)
{
    *model_total(call) += growth;
    cvd_connection_note_memory(call->connection, call->holding.bytes);
}

bool cvd_budget_hold(cvd_call *call, int64_t bytes, bool for_encoding)
{
    const int64_t growth = bytes - call->holding.bytes;
    if (growth == 0)
        return true;
    if (!obtain(call, bytes, for_encoding)) {
        cvd_error_set(&call->error, CVD_ENOMEM,
                      "other requests' uploads, results and replies hold the limit of %g MiB "
                      "(--transfer-memory)",
                      (double)cvd_admission_limit_bytes(call->service->admission) / (1 << 20));
        return false;
    }
    note_holding(call, growth);
    return true;
}

bool cvd_call_hold(cvd_call *call, int64_t bytes)
{
    if (cvd_budget_hold(call, bytes, false))
        return true;
    cvd_call_fail(call);
    return false;
}

void cvd_budget_hold_reply(cvd_call *call)
{
    const int64_t bytes = (int64_t)call->reply.length, growth = bytes - call->holding.bytes;
    cvd_admission_hold(call->service->admission, &call->holding, bytes, CVD_PAST_LIMIT);
    note_holding(call, growth);
}

/* One model's results leave a part of the memory free for the replies that they become. */
static bool backlog_takes(cvd_call *call, int64_t waiting_bytes, int64_t bytes)
{
    if (waiting_bytes == 0 ||
        waiting_bytes + bytes <= cvd_admission_limit_bytes(call->service->admission) / 4 * 3)
        return true;
    cvd_error_set(&call->error, CVD_ENOMEM,
                  "%.1f MiB of this model's results are waiting to be written (--transfer-memory), "
                  "so the request was not run; try again. Uncompressed binary outputs are "
                  "written fastest",
                  (double)waiting_bytes / (1 << 20));
    return false;
}

bool cvd_budget_expects_room(cvd_call *call)
{
    return !call->cost.slow ||
           backlog_takes(call, call->entry->unencoded_bytes, call->cost.result_bytes);
}

bool cvd_budget_join_backlog(cvd_call *call)
{
    const int64_t bytes = call->cost.result_bytes;
    if (backlog_takes(call, atomic_fetch_add(&call->entry->unencoded_bytes, bytes), bytes) &&
        cvd_budget_hold(call, bytes, false))
        return true;
    call->entry->unencoded_bytes -= bytes;
    return false;
}
