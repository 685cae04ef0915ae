#include "cpu/runtime/threads.h"

#include "base/arith.h"
#include "base/clock.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A network's loops follow each other sooner than a sleeping thread wakes, so a thread that has
 * nothing to do keeps looking for this long before it sleeps. */
enum { SPIN_NS = 500000 };

/* A helper that has looked for this long gives way to any thread that wants its core, which on a
 * crowded machine may be the caller. */
enum { POLITE_NS = 10000 };

enum { LINE_BYTES = 64 };

/* Each thread starts on the same share of every loop, where the last loop left its data, and then
 * helps with the others' shares. */
typedef struct {
    _Alignas(LINE_BYTES) _Atomic int64_t next; /* the first run that nobody has taken */
    int64_t end;
    cvd_threads *pool;
    pthread_t thread; /* but for share 0, which is the caller's */
} share;

/* A number that threads wait on. */
typedef struct {
    _Alignas(LINE_BYTES) atomic_uint value;
    atomic_uint sleepers;
} beacon;

struct cvd_threads {
    /* Callers run their loops one at a time, in the order in which they came. */
    beacon turn;
    atomic_uint tickets;
    /* Odd while a loop is open. A helper reads the loop only after it has counted itself in and
     * then seen it open, and the caller returns only after closing it and then seeing none in. */
    beacon phase;
    beacon helpers;
    _Alignas(LINE_BYTES) cvd_loop_body *body;
    const void *context;
    int64_t count, grain;
    atomic_bool stopping;
    int started;
    share shares[];
};

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__("yield");
#endif
}

/* Gives the beacon's value once that is no longer `seen`. */
static unsigned await_change(beacon *b, unsigned seen, bool polite)
{
    const int64_t start_ns = cvd_now_ns();
    unsigned value;
    while ((value = b->value) == seen) {
        const int64_t waited_ns = cvd_now_ns() - start_ns;
        if (waited_ns < (polite ? POLITE_NS : SPIN_NS)) {
            relax();
        } else if (waited_ns < SPIN_NS) {
            sched_yield();
        } else {
            b->sleepers++;
            syscall(SYS_futex, &b->value, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
            b->sleepers--;
        }
    }
    return value;
}

static void wake_sleepers(beacon *b)
{
    if (b->sleepers > 0)
        syscall(SYS_futex, &b->value, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static void take_runs(cvd_threads *pool, int slot)
{
    for (int i = 0; i <= pool->started; i++) {
        share *s = &pool->shares[(slot + i) % (pool->started + 1)];
        for (int64_t run; s->next < s->end && (run = s->next++) < s->end;) {
            const int64_t first = run * pool->grain;
            pool->body(pool->context, first, cvd_min(first + pool->grain, pool->count), slot);
        }
    }
}

static void *serve(void *argument)
{
    share *own = argument;
    cvd_threads *pool = own->pool;
    for (unsigned phase = 0;;) {
        phase = await_change(&pool->phase, phase, true);
        if (pool->stopping)
            return NULL;
        if (phase % 2 == 0)
            continue;
        pool->helpers.value++;
        if (pool->phase.value == phase)
            take_runs(pool, (int)(own - pool->shares));
        if (--pool->helpers.value == 0)
            wake_sleepers(&pool->helpers);
    }
}

/* This thread's series of loops. While it holds the turn, it does so until `until_ns`. */
static _Thread_local struct {
    bool open, holds_turn;
    int64_t until_ns;
} series;

static void take_turn(cvd_threads *pool)
{
    if (series.holds_turn)
        return;
    series.holds_turn = true;
    series.until_ns = 0;
    const unsigned ticket = pool->tickets++;
    unsigned turn = pool->turn.value;
    if (turn == ticket)
        return;
    const int64_t start_ns = cvd_now_ns();
    while (turn != ticket)
        turn = await_change(&pool->turn, turn, true);
    series.until_ns = 2 * cvd_now_ns() - start_ns;
}

static void pass_turn_if_due(cvd_threads *pool)
{
    if (!series.holds_turn || (series.open && series.until_ns && cvd_now_ns() < series.until_ns))
        return;
    series.holds_turn = false;
    pool->turn.value++;
    wake_sleepers(&pool->turn);
}

void cvd_threads_begin_series(void)
{
    series.open = true;
}

void cvd_threads_end_series(cvd_threads *pool)
{
    series.open = false;
    pass_turn_if_due(pool);
}

void cvd_threads_run(cvd_threads *pool, int64_t count, int64_t grain, cvd_loop_body *body,
                     const void *context)
{
    if (count <= grain) { /* too little to wait a turn for */
        if (count > 0)
            body(context, 0, count, 0);
        pass_turn_if_due(pool);
        return;
    }
    take_turn(pool);
    pool->body = body;
    pool->context = context;
    pool->count = count;
    pool->grain = grain;
    const int64_t runs = cvd_ceil_div(count, grain), threads = pool->started + 1;
    for (int64_t i = 0; i < threads; i++) {
        atomic_store_explicit(&pool->shares[i].next, cvd_ceil_div(runs * i, threads),
                              memory_order_relaxed);
        pool->shares[i].end = cvd_ceil_div(runs * (i + 1), threads);
    }
    pool->phase.value++;
    wake_sleepers(&pool->phase);
    take_runs(pool, 0);
    pool->phase.value++;
    for (unsigned helpers = pool->helpers.value; helpers > 0;)
        helpers = await_change(&pool->helpers, helpers, false);
    pass_turn_if_due(pool);
}

uint64_t cvd_threads_progress(const cvd_threads *pool)
{
    uint64_t progress = (uint64_t)pool->phase.value << 32;
    for (int i = 0; i <= pool->started; i++)
        progress += (uint64_t)pool->shares[i].next;
    return progress;
}

/* Signals are blocked meanwhile, and so for good in the new threads. Gives an errno value. */
static int start_threads(cvd_threads *pool, int count)
{
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV); /* so that a fault can still be reported */
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    int failure = 0;
    while (!failure && pool->started < count) {
        share *own = &pool->shares[pool->started + 1];
        own->pool = pool;
        failure = pthread_create(&own->thread, NULL, serve, own);
        pool->started += !failure;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return failure;
}

cvd_status cvd_threads_create(cvd_threads **out, int count, cvd_error *err)
{
    const size_t bytes = sizeof(cvd_threads) + (size_t)count * sizeof(share);
    cvd_threads *pool = aligned_alloc(LINE_BYTES, bytes);
    if (!pool)
        return cvd_fail(err, CVD_ENOMEM, "start %d threads: out of host memory", count);
    memset(pool, 0, bytes);
    const int failure = start_threads(pool, count - 1);
    if (failure) {
        cvd_threads_destroy(pool);
        return cvd_fail(err, CVD_ENOMEM, "start %d threads: %s", count, strerror(failure));
    }
    *out = pool;
    return CVD_OK;
}

void cvd_threads_destroy(cvd_threads *pool)
{
    if (!pool)
        return;
    pool->stopping = true;
    pool->phase.value += 2;
    wake_sleepers(&pool->phase);
    for (int i = 1; i <= pool->started; i++)
        pthread_join(pool->shares[i].thread, NULL);
    free(pool);
}
