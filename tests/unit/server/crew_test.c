#include "server/crew.h"

#include "runner.h"

#include <semaphore.h>
#include <string.h>

static sem_t started, released;
static char order[8];

static void hold_the_thread(void *unused)
{
    (void)unused;
    sem_post(&started);
    sem_wait(&released);
}

static void record(void *name)
{
    strncat(order, name, 1);
}

START_TEST(lanes_take_turns_and_each_keeps_its_order)
{
    cvd_crew *crew;
    cvd_error err;
    cvd_lane lower = {0}, upper = {0};
    sem_init(&started, 0, 0);
    sem_init(&released, 0, 0);
    ck_assert_int_eq(cvd_crew_create(&crew, "test", 1, &err), CVD_OK);
    cvd_chore first = {.run = hold_the_thread}, chores[6];
    cvd_crew_post_in_lane(crew, &lower, &first);
    sem_wait(&started);
    char names[] = "abcdAB";
    for (int i = 0; i < 6; i++) {
        chores[i] = (cvd_chore){.run = record, .context = &names[i]};
        cvd_crew_post_in_lane(crew, names[i] >= 'a' ? &lower : &upper, &chores[i]);
    }
    sem_post(&released);
    cvd_crew_destroy(crew);
    ck_assert_str_eq(order, "AaBbcd");
}
END_TEST

int main(void)
{
    TCase *tests = tcase_create("crew");
    tcase_set_timeout(tests, 60);
    tcase_add_test(tests, lanes_take_turns_and_each_keeps_its_order);
    Suite *suite = suite_create("server crew");
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
