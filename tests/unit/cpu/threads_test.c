#include "base/arith.h"
#include "cpu/runtime/threads.h"
#include "runner.h"

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

enum { MAX_THREADS = 5, MAX_ITEMS = 1000, ROUNDS = 40, CALLERS = 3 };

static const struct {
    const char *why;
    int threads, count, grain;
} rows[] = {
    {"no items", 3, 0, 1},
    {"no helpers", 1, 100, 7},
    {"one run", 3, 5, 5},
    {"fewer items than threads", MAX_THREADS, 2, 1},
    {"a short last run", 3, MAX_ITEMS, 33},
    {"many runs", MAX_THREADS, MAX_ITEMS, 1},
};

typedef struct {
    cvd_threads *pool;
    int row;
    int visits[MAX_ITEMS]; /* not atomic, so that ThreadSanitizer sees any missing ordering */
    atomic_bool slot_in_use[MAX_THREADS], wrong;
} tally;

static void visit(const void *context, int64_t first, int64_t end, int slot)
{
    tally *counts = *(tally *const *)context;
    if (slot >= rows[counts->row].threads || end - first > rows[counts->row].grain ||
        atomic_exchange_explicit(&counts->slot_in_use[slot], true, memory_order_relaxed)) {
        counts->wrong = true;
        return;
    }
    for (int64_t i = first; i < end; i++)
        counts->visits[i]++;
    if (first % 64 == 0)
        sched_yield(); /* lets the other threads in, however few cores there are */
    atomic_store_explicit(&counts->slot_in_use[slot], false, memory_order_relaxed);
}

static void *run_rounds(void *argument)
{
    tally *counts = argument;
    const int count = rows[counts->row].count;
    for (int round = 1; round <= ROUNDS; round++) {
        cvd_threads_run(counts->pool, count, rows[counts->row].grain, visit, &counts);
        for (int i = 0; i < MAX_ITEMS; i++)
            if (counts->visits[i] != (i < count ? round : 0))
                counts->wrong = true;
    }
    return NULL;
}

START_TEST(callers_at_once_get_each_item_done_once)
{
    cvd_threads *pool = NULL;
    cvd_error err;
    assert_ok(cvd_threads_create(&pool, rows[_i].threads, &err), &err);
    tally counts[CALLERS];
    pthread_t callers[CALLERS];
    for (int i = 0; i < CALLERS; i++) {
        counts[i] = (tally){.pool = pool, .row = _i};
        ck_assert_int_eq(pthread_create(&callers[i], NULL, run_rounds, &counts[i]), 0);
    }
    for (int i = 0; i < CALLERS; i++) {
        pthread_join(callers[i], NULL);
        ck_assert_msg(!counts[i].wrong, "%s", rows[_i].why);
    }
    cvd_threads_destroy(pool);
}
END_TEST

static atomic_int bodies_at_once, most_at_once;

static void count_company(const void *context, int64_t first, int64_t end, int slot)
{
    (void)context, (void)first, (void)end, (void)slot;
    const int now = ++bodies_at_once;
    if (now > most_at_once)
        most_at_once = now;
    nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    bodies_at_once--;
}

static void *run_in_company(void *pool)
{
    cvd_threads_run(pool, ROUNDS, 1, count_company, NULL);
    return NULL;
}

START_TEST(callers_together_use_no_more_threads_than_the_pool_has)
{
    cvd_threads *pool = NULL;
    cvd_error err;
    assert_ok(cvd_threads_create(&pool, _i, &err), &err);
    pthread_t callers[CALLERS];
    for (int i = 0; i < CALLERS; i++)
        ck_assert_int_eq(pthread_create(&callers[i], NULL, run_in_company, pool), 0);
    for (int i = 0; i < CALLERS; i++)
        pthread_join(callers[i], NULL);
    ck_assert_int_le(most_at_once, _i);
    cvd_threads_destroy(pool);
}
END_TEST

/* Returns only once every thread of the pool is inside it. */
static void meet(const void *context, int64_t first, int64_t end, int slot)
{
    (void)first, (void)end;
    pthread_barrier_wait(*(pthread_barrier_t *const *)context);
    if (slot > 0) /* outlasts the caller's spinning */
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
}

START_TEST(sleeping_threads_wake_and_take_part)
{
    cvd_threads *pool = NULL;
    cvd_error err;
    assert_ok(cvd_threads_create(&pool, MAX_THREADS, &err), &err);
    pthread_barrier_t barrier, *context = &barrier;
    ck_assert_int_eq(pthread_barrier_init(&barrier, NULL, MAX_THREADS), 0);
    for (int round = 0; round < 3; round++) {
        nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL);
        cvd_threads_run(pool, MAX_THREADS, 1, meet, &context);
    }
    ck_assert_int_eq(pthread_barrier_destroy(&barrier), 0);
    cvd_threads_destroy(pool);
}
END_TEST

static void nothing(const void *context, int64_t first, int64_t end, int slot)
{
    (void)context, (void)first, (void)end, (void)slot;
}

static double processor_seconds(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

START_TEST(an_idle_pool_sleeps)
{
    cvd_threads *pool = NULL;
    cvd_error err;
    assert_ok(cvd_threads_create(&pool, MAX_THREADS, &err), &err);
    cvd_threads_run(pool, MAX_ITEMS, 1, nothing, NULL);
    const double before_s = processor_seconds();
    nanosleep(&(struct timespec){.tv_nsec = 300000000}, NULL);
    ck_assert_double_lt(processor_seconds() - before_s, 0.05); /* spinning would take 0.3 or more */
    cvd_threads_destroy(pool);
}
END_TEST

enum { LONG_LOOPS = 3, SHORT_LOOPS = 50 };

typedef struct {
    cvd_threads *pool;
    atomic_int long_loops_begun;
} rivalry;

static void take_long(const void *context, int64_t first, int64_t end, int slot)
{
    (void)end, (void)slot;
    if (first > 0)
        return;
    (*(rivalry *const *)context)->long_loops_begun++;
    nanosleep(&(struct timespec){.tv_nsec = 200000000}, NULL);
}

static void *run_long_loops(void *argument)
{
    rivalry *rivals = argument;
    for (int i = 0; i < LONG_LOOPS; i++)
        cvd_threads_run(rivals->pool, 2, 1, take_long, &rivals);
    return NULL;
}

START_TEST(a_series_of_short_loops_does_not_wait_before_each)
{
    rivalry rivals = {0};
    cvd_error err;
    assert_ok(cvd_threads_create(&rivals.pool, 1, &err), &err);
    pthread_t other;
    ck_assert_int_eq(pthread_create(&other, NULL, run_long_loops, &rivals), 0);
    while (rivals.long_loops_begun == 0)
        sched_yield();
    cvd_threads_begin_series();
    for (int i = 0; i < SHORT_LOOPS; i++)
        cvd_threads_run(rivals.pool, 2, 1, nothing, NULL);
    const int begun = rivals.long_loops_begun;
    cvd_threads_end_series(rivals.pool);
    pthread_join(other, NULL);
    ck_assert_int_lt(begun, LONG_LOOPS);
    cvd_threads_destroy(rivals.pool);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("threads");
    TCase *tests = tcase_create("threads");
    tcase_set_timeout(tests, 60);
    tcase_add_loop_test(tests, callers_at_once_get_each_item_done_once, 0, CVD_COUNT(rows));
    tcase_add_loop_test(tests, callers_together_use_no_more_threads_than_the_pool_has, 1, 3);
    tcase_add_test(tests, sleeping_threads_wake_and_take_part);
    tcase_add_test(tests, an_idle_pool_sleeps);
    tcase_add_test(tests, a_series_of_short_loops_does_not_wait_before_each);
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
