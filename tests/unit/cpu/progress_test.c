/* The sign of life that the watchdog reads from a CPU's streams. */
#include "cpu/cpu.h"
#include "cpu/runtime/runtime.h"
#include "runner.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>

enum { RUNS = 4, FLOATS_IN_A_RUN = 1 << 20 };

static sem_t entered, may_leave;

static void wait_for_leave(const void *context, int64_t first, int64_t end, int slot)
{
    (void)context, (void)first, (void)end, (void)slot;
    sem_post(&entered);
    sem_wait(&may_leave);
}

static void *run_loop(void *stream)
{
    cvd_cpu_loop(stream, RUNS, FLOATS_IN_A_RUN, wait_for_leave, NULL);
    return NULL;
}

START_TEST(a_stream_advances_with_the_loop_that_it_waits_behind)
{
    const cvd_backend *cpu = &cvd_cpu_backend;
    cvd_error err;
    cvd_device *device;
    cvd_stream *running, *waiting, *elsewhere;
    assert_ok(cpu->open(&device, &(cvd_device_options){.threads = 1}, &err), &err);
    assert_ok(cpu->stream_create(&running, device, &err), &err);
    assert_ok(cpu->stream_create(&waiting, device, &err), &err);
    assert_ok(cpu->stream_create(&elsewhere, device, &err), &err);
    sem_init(&entered, 0, 0);
    sem_init(&may_leave, 0, 0);
    const uint64_t at_rest = cpu->progress(waiting);
    pthread_t first, second;
    ck_assert_int_eq(pthread_create(&first, NULL, run_loop, running), 0);
    sem_wait(&entered);
    ck_assert_int_eq(pthread_create(&second, NULL, run_loop, waiting), 0);
    while (cpu->progress(waiting) == at_rest)
        sched_yield();

    for (int run = 1; run < RUNS; run++) {
        const uint64_t own = cpu->progress(running), behind = cpu->progress(waiting);
        sched_yield();
        ck_assert_uint_eq(cpu->progress(running), own); /* a run that is stuck shows nothing */
        sem_post(&may_leave);
        sem_wait(&entered);
        ck_assert_uint_ne(cpu->progress(running), own);
        ck_assert_uint_ne(cpu->progress(waiting), behind);
        ck_assert_uint_eq(cpu->progress(elsewhere), at_rest);
    }
    for (int run = 0; run <= RUNS; run++)
        sem_post(&may_leave);
    pthread_join(first, NULL);
    pthread_join(second, NULL);
    cpu->stream_destroy(running);
    cpu->stream_destroy(waiting);
    cpu->stream_destroy(elsewhere);
    cvd_device_close(device);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("progress");
    TCase *tests = tcase_create("progress");
    tcase_set_timeout(tests, 60);
    tcase_add_test(tests, a_stream_advances_with_the_loop_that_it_waits_behind);
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
