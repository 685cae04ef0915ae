#include "server/core/admission.h"

#include "base/awake.h"
#include "base/wait.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

struct cvd_admission {
    pthread_mutex_t lock; /* guards the counts and the flags */
    pthread_cond_t emptied;
    int counts[CVD_PHASE_COUNT];
    bool admitting, starting_runs;
    int64_t memory_limit_bytes;
    _Atomic int64_t memory_bytes, exempt_bytes; /* the second is 0 while nobody is exempt */
};

cvd_status cvd_admission_create(cvd_admission **out, int64_t memory_limit_bytes, cvd_error *err)
{
    cvd_admission *admission = calloc(1, sizeof *admission);
    if (!admission)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    cvd_cond_init(&admission->emptied);
    pthread_mutex_init(&admission->lock, NULL);
    admission->admitting = true;
    admission->starting_runs = true;
    admission->memory_limit_bytes = memory_limit_bytes;
    *out = admission;
    return CVD_OK;
}

void cvd_admission_destroy(cvd_admission *admission)
{
    if (!admission)
        return;
    pthread_cond_destroy(&admission->emptied);
    pthread_mutex_destroy(&admission->lock);
    free(admission);
}

bool cvd_admission_accept(cvd_admission *admission)
{
    pthread_mutex_lock(&admission->lock);
    const bool admitted = admission->admitting;
    admission->counts[CVD_PHASE_ACCEPTED] += admitted;
    pthread_mutex_unlock(&admission->lock);
    return admitted;
}

bool cvd_admission_run(cvd_admission *admission)
{
    pthread_mutex_lock(&admission->lock);
    const bool admitted = admission->starting_runs;
    admission->counts[CVD_PHASE_RECEIVED] += admitted;
    admission->counts[CVD_PHASE_RUNNING] += admitted;
    pthread_mutex_unlock(&admission->lock);
    return admitted;
}

void cvd_admission_leave(cvd_admission *admission, cvd_phase phase)
{
    pthread_mutex_lock(&admission->lock);
    if (--admission->counts[phase] == 0)
        pthread_cond_signal(&admission->emptied);
    pthread_mutex_unlock(&admission->lock);
}

static bool grow(cvd_admission *admission, int64_t growth_bytes, bool past_limit)
{
    const int64_t total = atomic_fetch_add(&admission->memory_bytes, growth_bytes) + growth_bytes;
    if (growth_bytes <= 0 || total <= admission->memory_limit_bytes || past_limit)
        return true;
    admission->memory_bytes -= growth_bytes;
    return false;
}

bool cvd_admission_hold(cvd_admission *admission, cvd_holding *holding, int64_t bytes,
                        cvd_hold_rule rule)
{
    if (holding->exempt) {
        holding->exempt = bytes >= holding->bytes || !grow(admission, bytes, false);
        admission->exempt_bytes = holding->exempt ? bytes : 0;
    } else if (!grow(admission, bytes - holding->bytes, rule == CVD_PAST_LIMIT)) {
        int64_t vacant = 0;
        if (rule != CVD_EXEMPT ||
            !atomic_compare_exchange_strong(&admission->exempt_bytes, &vacant, bytes))
            return false;
        holding->exempt = true;
        admission->memory_bytes -= holding->bytes;
    }
    holding->bytes = bytes;
    return true;
}

int64_t cvd_admission_held_bytes(const cvd_admission *admission)
{
    return admission->memory_bytes + admission->exempt_bytes;
}

int64_t cvd_admission_limit_bytes(const cvd_admission *admission)
{
    return admission->memory_limit_bytes;
}

int64_t cvd_admission_shortage_bytes(const cvd_admission *admission, int64_t growth_bytes)
{
    return admission->memory_bytes + growth_bytes - admission->memory_limit_bytes;
}

static void wait_until_empty(cvd_admission *admission, cvd_phase phase, int64_t deadline_ns)
{
    while (admission->counts[phase] > 0)
        if (!cvd_cond_wait_awake(&admission->emptied, &admission->lock, deadline_ns))
            return;
}

cvd_leftovers cvd_admission_drain(cvd_admission *admission, int64_t uploads_ns, int64_t total_ns)
{
    const int64_t start_ns = cvd_awake_ns();
    pthread_mutex_lock(&admission->lock);
    admission->admitting = false;
    wait_until_empty(admission, CVD_PHASE_ACCEPTED, start_ns + uploads_ns);
    admission->starting_runs = false;
    wait_until_empty(admission, CVD_PHASE_RUNNING, start_ns + total_ns);
    wait_until_empty(admission, CVD_PHASE_RECEIVED, start_ns + total_ns);
    const cvd_leftovers left = {admission->counts[CVD_PHASE_ACCEPTED],
                                admission->counts[CVD_PHASE_RUNNING]};
    pthread_mutex_unlock(&admission->lock);
    return left;
}
