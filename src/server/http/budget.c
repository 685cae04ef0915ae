/* Who gets transfer memory when it runs short. docs/api.md states the rules. */
#include "server/http/http_request_internal.h"

/* All requests that name no model count as one more model. */
static _Atomic int64_t *model_total(const cvd_http_request *x)
{
    return x->entry ? &x->entry->held_bytes : &x->service->unmatched_held_bytes;
}

static bool is_within_reserve(const cvd_http_request *x, int64_t bytes)
{
    const cvd_service *service = x->service;
    const int64_t reserve_bytes =
        cvd_admission_limit_bytes(service->admission) / 8 / (int64_t)(service->registry.count + 1);
    return bytes <= CVD_ALWAYS_GRANTED_BYTES ||
           *model_total(x) + bytes - x->holding.bytes <= reserve_bytes;
}

static bool obtain(cvd_http_request *x, int64_t bytes, bool for_encoding)
{
    cvd_admission *admission = x->service->admission;
    cvd_holding *holding = &x->holding;
    if (cvd_admission_hold(admission, holding, bytes, CVD_WITHIN_LIMIT))
        return true;
    if (is_within_reserve(x, bytes))
        return cvd_admission_hold(admission, holding, bytes, CVD_PAST_LIMIT);
    if (bytes > cvd_admission_limit_bytes(admission) / 4 &&
        cvd_admission_hold(admission, holding, bytes, CVD_EXEMPT))
        return true;
    /* What the evicted hold is freed a moment later, by their own threads. */
    if (cvd_connections_free_memory(&x->service->links, x->link, admission, bytes - holding->bytes))
        return cvd_admission_hold(admission, holding, bytes, CVD_PAST_LIMIT);
    /* Results leave memory only by being encoded, so one encoder must always be able to go on. */
    return cvd_admission_hold(admission, holding, bytes,
                              for_encoding ? CVD_EXEMPT : CVD_WITHIN_LIMIT);
}

static void note_holding(cvd_http_request *x, int64_t growth)
{
    *model_total(x) += growth;
    cvd_connection_note_memory(x->link, x->holding.bytes);
}

static bool hold(cvd_http_request *x, int64_t bytes, bool for_encoding)
{
    const int64_t growth = bytes - x->holding.bytes;
    if (growth == 0)
        return true;
    if (!obtain(x, bytes, for_encoding)) {
        cvd_error_set(&x->error, CVD_ENOMEM,
                      "other requests' uploads, results and replies hold the limit of %g MiB "
                      "(--transfer-memory)",
                      (double)cvd_admission_limit_bytes(x->service->admission) / (1 << 20));
        return false;
    }
    note_holding(x, growth);
    return true;
}

bool cvd_budget_hold(cvd_http_request *x, int64_t bytes)
{
    return hold(x, bytes, false);
}

bool cvd_budget_hold_for_encoding(cvd_http_request *x, int64_t bytes)
{
    return hold(x, bytes, true);
}

void cvd_budget_hold_reply(cvd_http_request *x)
{
    const int64_t bytes = (int64_t)x->reply.length, growth = bytes - x->holding.bytes;
    cvd_admission_hold(x->service->admission, &x->holding, bytes, CVD_PAST_LIMIT);
    note_holding(x, growth);
}

/* One model's results leave a part of the memory free for the replies that they become. */
static bool backlog_takes(cvd_http_request *x, int64_t waiting_bytes, int64_t bytes)
{
    if (waiting_bytes == 0 ||
        waiting_bytes + bytes <= cvd_admission_limit_bytes(x->service->admission) / 4 * 3)
        return true;
    cvd_error_set(&x->error, CVD_ENOMEM,
                  "%.1f MiB of this model's results are waiting to be written (--transfer-memory), "
                  "so the request was not run; try again. Uncompressed binary outputs are "
                  "written fastest",
                  (double)waiting_bytes / (1 << 20));
    return false;
}

bool cvd_budget_expects_room(cvd_http_request *x)
{
    return !x->cost.slow || backlog_takes(x, x->entry->unencoded_bytes, x->cost.result_bytes);
}

bool cvd_budget_join_backlog(cvd_http_request *x)
{
    const int64_t bytes = x->cost.result_bytes;
    if (backlog_takes(x, atomic_fetch_add(&x->entry->unencoded_bytes, bytes), bytes) &&
        cvd_budget_hold(x, bytes))
        return true;
    x->entry->unencoded_bytes -= bytes;
    return false;
}

void cvd_budget_leave_backlog(cvd_http_request *x)
{
    x->entry->unencoded_bytes -= x->cost.result_bytes;
}
