/* One thread loads. Another watches the waiting calls, so that a long load delays no timeout. */
#include "server/core/call_internal.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/wait.h"

#include <stdlib.h>
#include <string.h>

/* A caller's hang-up and a reload's changes are noticed this late at most. */
enum { ROUND_NS = 50000000 };

typedef TAILQ_HEAD(, cvd_call) call_list;

struct cvd_demand {
    cvd_service *service;
    pthread_t threads[2];
    int thread_count;
    pthread_mutex_t lock; /* guards the rest; taken before an entry's lock */
    pthread_cond_t arrived, wanted;
    call_list waiters;
    uint64_t turns;
    int64_t next_round_ns;
    bool ending;
};

static int64_t deadline_of(const cvd_call *call)
{
    return call->waiter.timeout_ns ? call->waiter.since_ns + call->waiter.timeout_ns : CVD_NEVER;
}

/* False once the call has its instance or has been refused. */
static bool must_wait(cvd_call *call, int64_t now_ns, bool checks_caller)
{
    if (checks_caller && cvd_checkpoint_pass(cvd_call_checkpoint(call), &call->error)) {
        cvd_call_fail(call);
        return false;
    }
    if (now_ns >= deadline_of(call))
        return cvd_call_refuse(call, CVD_TIMED_OUT,
                               "the timeout of %g ms passed while the model was being loaded",
                               (double)call->waiter.timeout_ns / 1e6);
    return cvd_call_check_health(call) && cvd_call_take_model(call) && !call->instance;
}

static void send_on(cvd_call *call)
{
    call->stages_ns[CVD_STAGE_QUEUE] = cvd_now_ns() - call->waiter.since_ns;
    call->work = call->waiter.next_work;
    if (call->instance)
        cvd_thread_pool_post_in_lane(call->service->decoders, &call->entry->decoder_lane,
                                     &call->work);
    else
        call->codec->done(call);
}

/* An entry that was removed while it had a turn still has it when it comes back, and by then the
 * loading thread may be asleep. */
static void ask_for_load(cvd_demand *demand, cvd_registered_model *entry)
{
    if (entry->phase != CVD_MODEL_ON_DEMAND)
        return;
    if (!entry->load_turn)
        entry->load_turn = ++demand->turns;
    pthread_cond_signal(&demand->wanted);
}

/* Ends the waits that are over, and those for `failed` with that failure. Gives the next deadline.
 */
static int64_t review(cvd_demand *demand, const cvd_registered_model *failed,
                      const cvd_error *failure)
{
    const int64_t now_ns = cvd_now_ns();
    const bool is_round = now_ns >= demand->next_round_ns;
    if (is_round)
        demand->next_round_ns = now_ns + ROUND_NS;
    int64_t due_ns = CVD_NEVER;
    for (cvd_call *call = TAILQ_FIRST(&demand->waiters), *next; call; call = next) {
        next = TAILQ_NEXT(call, waiter.link);
        cvd_registered_model *awaited = call->entry;
        const bool waits =
            failed && awaited == failed
                ? cvd_call_refuse(call, CVD_NOT_READY, "model \"%s\" could not be loaded: %s",
                                  awaited->name, failure->text)
                : must_wait(call, now_ns, is_round);
        if (waits)
            call->entry->waiters++;
        awaited->waiters--;
        if (waits) {
            ask_for_load(demand, call->entry);
            due_ns = cvd_min(due_ns, cvd_min(deadline_of(call), demand->next_round_ns));
        } else {
            TAILQ_REMOVE(&demand->waiters, call, waiter.link);
            send_on(call);
        }
    }
    return due_ns;
}

static void *watch_waiters(void *argument)
{
    cvd_demand *demand = argument;
    pthread_mutex_lock(&demand->lock);
    while (!demand->ending)
        cvd_cond_wait_until(&demand->arrived, &demand->lock, review(demand, NULL, NULL));
    pthread_mutex_unlock(&demand->lock);
    return NULL;
}

static cvd_registered_model *first_wanted(const cvd_demand *demand)
{
    cvd_registered_model *first = NULL;
    CVD_FOR_EACH_MODEL (entry, &demand->service->registry, NULL)
        if (entry->load_turn && (!first || entry->load_turn < first->load_turn))
            first = entry;
    return first;
}

/* A model is loaded even if its callers have given up, or a short timeout would never be met. Its
 * callers take it before the next load begins, which therefore cannot evict it under them. */
static void *load_models(void *argument)
{
    cvd_demand *demand = argument;
    const cvd_server_options *options = &demand->service->options;
    pthread_mutex_lock(&demand->lock);
    while (!demand->ending) {
        cvd_registered_model *entry = first_wanted(demand);
        if (!entry) {
            pthread_cond_wait(&demand->wanted, &demand->lock);
            continue;
        }
        cvd_error err;
        cvd_status status = CVD_OK;
        if (entry->waiters > 0 || !demand->service->draining) {
            pthread_mutex_unlock(&demand->lock);
            status = options->load_on_demand(options->context, entry, &err);
            pthread_mutex_lock(&demand->lock);
        }
        entry->load_turn = 0;
        review(demand, status ? entry : NULL, &err);
    }
    pthread_mutex_unlock(&demand->lock);
    return NULL;
}

/* Finding the request's own timeout may take a pass over its message, so this runs on a helper. */
static void join_waiters(void *context)
{
    cvd_call *call = context;
    cvd_demand *demand = call->service->demand;
    const uint64_t own_us = call->is_inference ? call->codec->peek_timeout_us(call) : 0;
    call->waiter.timeout_ns = own_us               ? (int64_t)(own_us >> 50 ? 0 : own_us * 1000)
                              : call->is_inference ? call->entry->timeout_ns
                                                   : 0;
    pthread_mutex_lock(&demand->lock);
    TAILQ_INSERT_TAIL(&demand->waiters, call, waiter.link);
    call->entry->waiters++;
    ask_for_load(demand, call->entry);
    pthread_cond_signal(&demand->arrived);
    pthread_mutex_unlock(&demand->lock);
}

void cvd_demand_await(cvd_call *call)
{
    call->waiter.since_ns = cvd_now_ns();
    call->waiter.next_work = call->work;
    call->work = (cvd_work){.run = join_waiters, .context = call};
    cvd_thread_pool_post_in_lane(call->service->helpers, &call->entry->helper_lane, &call->work);
}

cvd_status cvd_demand_start(cvd_demand **out, cvd_service *service, cvd_error *err)
{
    cvd_demand *demand = calloc(1, sizeof *demand);
    if (!demand)
        return cvd_fail(err, CVD_ENOMEM, "out of host memory");
    demand->service = service;
    pthread_mutex_init(&demand->lock, NULL);
    cvd_cond_init(&demand->arrived);
    cvd_cond_init(&demand->wanted);
    TAILQ_INIT(&demand->waiters);
    for (; demand->thread_count < (int)CVD_COUNT(demand->threads); demand->thread_count++) {
        pthread_t *thread = &demand->threads[demand->thread_count];
        const int code = pthread_create(thread, NULL,
                                        demand->thread_count ? load_models : watch_waiters, demand);
        if (code != 0) {
            cvd_demand_stop(demand);
            return cvd_fail(err, CVD_ENOMEM, "start a thread: %s", strerror(code));
        }
        pthread_setname_np(*thread, "convd-demand");
    }
    *out = demand;
    return CVD_OK;
}

void cvd_demand_stop(cvd_demand *demand)
{
    if (!demand)
        return;
    pthread_mutex_lock(&demand->lock);
    demand->ending = true;
    pthread_cond_signal(&demand->arrived);
    pthread_cond_signal(&demand->wanted);
    pthread_mutex_unlock(&demand->lock);
    for (int i = 0; i < demand->thread_count; i++)
        pthread_join(demand->threads[i], NULL);
    pthread_cond_destroy(&demand->arrived);
    pthread_cond_destroy(&demand->wanted);
    pthread_mutex_destroy(&demand->lock);
    free(demand);
}
