#include "server/core/thread_pool.h"

#include "runner.h"

#include <semaphore.h>
#include <string.h>

static sem_t started, released, spare_released, recorded;
static char order[8];

static void hold_the_thread(void *release)
{
    sem_post(&started);
    sem_wait(release);
}

static void record(void *name)
{
    strncat(order, name, 1);
    sem_post(&recorded);
}

static void reset(void)
{
    order[0] = '\0';
    sem_init(&started, 0, 0);
    sem_init(&released, 0, 0);
    sem_init(&spare_released, 0, 0);
    sem_init(&recorded, 0, 0);
}

START_TEST(lanes_take_turns_and_each_keeps_its_order)
{
    cvd_thread_pool *pool;
    cvd_error err;
    cvd_lane lower = {0}, upper = {0};
    ck_assert_int_eq(cvd_thread_pool_create(&pool, "test", 1, &err), CVD_OK);
    cvd_work first = {.run = hold_the_thread, .context = &released};
    cvd_work second = {.run = hold_the_thread, .context = &spare_released}, works[6];
    cvd_thread_pool_post_in_lane(pool, &lower, &first);
    cvd_thread_pool_post(pool, &second);
    sem_wait(&started);
    sem_wait(&started);
    char names[] = "abcdAB";
    for (int i = 0; i < 6; i++) {
        works[i] = (cvd_work){.run = record, .context = &names[i]};
        cvd_thread_pool_post_in_lane(pool, names[i] >= 'a' ? &lower : &upper, &works[i]);
    }
    ck_assert_int_eq(cvd_thread_pool_waiting(pool), 6);
    sem_post(&released);
    for (int i = 0; i < 6; i++)
        sem_wait(&recorded);
    ck_assert_str_eq(order, "AaBbcd");
    sem_post(&spare_released);
    cvd_thread_pool_destroy(pool);
}
END_TEST

START_TEST(a_lane_of_long_works_leaves_a_thread_for_another)
{
    cvd_thread_pool *pool;
    cvd_error err;
    cvd_lane busy = {0}, other = {0};
    ck_assert_int_eq(cvd_thread_pool_create(&pool, "test", 2, &err), CVD_OK);
    cvd_work long_ones[4], quick = {.run = record, .context = "q"};
    for (int i = 0; i < 4; i++) {
        long_ones[i] = (cvd_work){.run = hold_the_thread, .context = &released};
        cvd_thread_pool_post_in_lane(pool, &busy, &long_ones[i]);
    }
    sem_wait(&started);
    sem_wait(&started);
    cvd_thread_pool_post_in_lane(pool, &other, &quick);
    sem_wait(&recorded);
    ck_assert_int_eq(cvd_thread_pool_waiting(pool), 2);
    for (int i = 0; i < 4; i++)
        sem_post(&released);
    cvd_thread_pool_destroy(pool);
    for (int i = 0; i < 2; i++)
        ck_assert_msg(sem_trywait(&started) == 0, "what was posted is finished");
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("thread pool");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, reset, NULL);
    tcase_add_test(tests, lanes_take_turns_and_each_keeps_its_order);
    tcase_add_test(tests, a_lane_of_long_works_leaves_a_thread_for_another);
    Suite *suite = suite_create("server thread pool");
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
