#include "server/gate.h"

#include "base/awake.h"
#include "base/wait.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

struct cvd_gate {
    pthread_mutex_t lock; /* guards the counts and the flags */
    pthread_cond_t emptied;
    int counts[CVD_PHASE_COUNT];
    bool admitting, suspending;
    int64_t memory_limit_bytes;
    _Atomic int64_t memory_bytes, exempt_bytes; /* the second is 0 while nobody is exempt */
};

cvd_status cvd_gate_create(cvd_gate **out, int64_t memory_limit_bytes, cvd_error *err)
{
    cvd_gate *gate = calloc(1, sizeof *gate);
    if (!gate)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    cvd_cond_init(&gate->emptied);
    pthread_mutex_init(&gate->lock, NULL);
    gate->admitting = true;
    gate->suspending = true;
    gate->memory_limit_bytes = memory_limit_bytes;
    *out = gate;
    return CVD_OK;
}

void cvd_gate_destroy(cvd_gate *gate)
{
    if (!gate)
        return;
    pthread_cond_destroy(&gate->emptied);
    pthread_mutex_destroy(&gate->lock);
    free(gate);
}

bool cvd_gate_accept(cvd_gate *gate)
{
    pthread_mutex_lock(&gate->lock);
    const bool admitted = gate->admitting;
    gate->counts[CVD_PHASE_ACCEPTED] += admitted;
    pthread_mutex_unlock(&gate->lock);
    return admitted;
}

bool cvd_gate_suspend(cvd_gate *gate)
{
    pthread_mutex_lock(&gate->lock);
    const bool admitted = gate->suspending;
    gate->counts[CVD_PHASE_RECEIVED] += admitted;
    gate->counts[CVD_PHASE_SUSPENDED] += admitted;
    pthread_mutex_unlock(&gate->lock);
    return admitted;
}

void cvd_gate_leave(cvd_gate *gate, cvd_phase phase)
{
    pthread_mutex_lock(&gate->lock);
    if (--gate->counts[phase] == 0)
        pthread_cond_signal(&gate->emptied);
    pthread_mutex_unlock(&gate->lock);
}

static bool grow(cvd_gate *gate, int64_t growth_bytes, bool past_limit)
{
    const int64_t total = atomic_fetch_add(&gate->memory_bytes, growth_bytes) + growth_bytes;
    if (growth_bytes <= 0 || total <= gate->memory_limit_bytes || past_limit)
        return true;
    gate->memory_bytes -= growth_bytes;
    return false;
}

bool cvd_gate_hold(cvd_gate *gate, cvd_holding *holding, int64_t bytes, cvd_hold_rule rule)
{
    if (holding->exempt) {
        holding->exempt = bytes >= holding->bytes || !grow(gate, bytes, false);
        gate->exempt_bytes = holding->exempt ? bytes : 0;
    } else if (!grow(gate, bytes - holding->bytes, rule == CVD_PAST_LIMIT)) {
        int64_t vacant = 0;
        if (rule != CVD_EXEMPT ||
            !atomic_compare_exchange_strong(&gate->exempt_bytes, &vacant, bytes))
            return false;
        holding->exempt = true;
        gate->memory_bytes -= holding->bytes;
    }
    holding->bytes = bytes;
    return true;
}

int64_t cvd_gate_held_bytes(const cvd_gate *gate)
{
    return gate->memory_bytes + gate->exempt_bytes;
}

int64_t cvd_gate_limit_bytes(const cvd_gate *gate)
{
    return gate->memory_limit_bytes;
}

int64_t cvd_gate_shortage_bytes(const cvd_gate *gate, int64_t growth_bytes)
{
    return gate->memory_bytes + growth_bytes - gate->memory_limit_bytes;
}

static void wait_until_empty(cvd_gate *gate, cvd_phase phase, int64_t deadline_ns)
{
    while (gate->counts[phase] > 0)
        if (!cvd_cond_wait_awake(&gate->emptied, &gate->lock, deadline_ns))
            return;
}

cvd_leftovers cvd_gate_drain(cvd_gate *gate, int64_t uploads_ns, int64_t total_ns)
{
    const int64_t start_ns = cvd_awake_ns();
    pthread_mutex_lock(&gate->lock);
    gate->admitting = false;
    wait_until_empty(gate, CVD_PHASE_ACCEPTED, start_ns + uploads_ns);
    gate->suspending = false;
    wait_until_empty(gate, CVD_PHASE_SUSPENDED, start_ns + total_ns);
    wait_until_empty(gate, CVD_PHASE_RECEIVED, start_ns + total_ns);
    const cvd_leftovers left = {gate->counts[CVD_PHASE_ACCEPTED],
                                gate->counts[CVD_PHASE_SUSPENDED]};
    pthread_mutex_unlock(&gate->lock);
    return left;
}
