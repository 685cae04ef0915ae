/* A busy device: provisional results, and tuners that share its lock. */
#include "rig.h"

#include "base/arith.h"
#include "tune/search/device_lock.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define PROVISIONAL_ROWS                                                                           \
    "SELECT (SELECT sum(provisional) FROM results) + sum(provisional) FROM plans"

/* On the busy device the wrong one seems faster. */
static const setup busy = {{{PLAIN, QUICK, {"other", FAKE_CONV, .us = 10}}, .busy = true}, "cd"};
static const setup idle = {{{PLAIN, QUICK, {"other", FAKE_CONV, .us = 40}}}, "cd", .renews = true};

START_TEST(only_a_later_tune_replaces_provisional_results)
{
    const outcome first = tune_to(&busy, "other other");
    ck_assert(first.provisional && first.counts.all_stored && first.warnings == 1);
    assert_contains(first.log, "busy or noisy");

    setup start = idle;
    start.renews = false;
    for (start.mode = CVD_TUNING_RACE; start.mode <= CVD_TUNING_FROZEN; start.mode++) {
        const outcome run = tune_to(&start, "other other");
        ck_assert(run.provisional && run.counts.races == 0 && run.hash == first.hash);
    }

    const outcome renewed = tune_to(&idle, "quick quick");
    ck_assert(!renewed.provisional && renewed.counts.races == 2 && renewed.warnings == 0);
    ck_assert_int_eq(query(CACHE, PROVISIONAL_ROWS), 0);
    ck_assert_int_eq(query(CACHE, "SELECT count(*) FROM plans"), 1);

    setup again = busy;
    again.renews = true;
    ck_assert_uint_eq(tune_to(&again, "quick quick").counts.races, 0);
}
END_TEST

START_TEST(a_plan_made_of_provisional_results_is_provisional)
{
    tune_to(&busy, "other other");
    setup how = idle;
    how.renews = false;
    how.layers = "c";
    ck_assert(tune_to(&how, "other").provisional);
}
END_TEST

static const struct {
    const char *why;
    int leader_us, us, paused_replay, stored_us;
} pauses[] = {
    {"in the first run", 500, 1000, 1, 1000},
    {"in the first run of a slow candidate", 100, 1000, 1, 1000},
    {"in the second run of a slow candidate", 100, 1000, 2, 1000},
    {"in a replay that uses up the budget", 50, 100, 2, 100},
    {"in a run that is too long to repeat", 100, 200000, 1, 220000},
};

START_TEST(one_pause_is_not_a_candidates_time)
{
    const setup how = {
        {{{"plain", .us = pauses[_i].leader_us},
          {"paused", FAKE_CONV, .us = pauses[_i].us, .paused_replay = pauses[_i].paused_replay}}}};
    const outcome run = tune_to(&how, "plain");
    const long us = lround(entry_of(&run, "paused")->seconds * 1e6);
    ck_assert_msg(us == pauses[_i].stored_us, "%s: %ld us", pauses[_i].why, us);
    ck_assert(!run.provisional);
}
END_TEST

static setup on_own_gpu(void)
{
    setup how = idle;
    snprintf(how.script.identity, sizeof how.script.identity, "test-%d", (int)getpid());
    return how;
}

/* A process that holds the device's lock until it is killed. */
static pid_t start_holder(const setup *how)
{
    int ready[2];
    ck_assert_int_eq(pipe(ready), 0);
    const pid_t holder = fork();
    if (holder == 0) {
        cvd_device_lock lock = {fake_device(&how->script), &(cvd_tuner_options){0}};
        cvd_error err;
        if (cvd_device_lock_acquire(&lock, &err) == CVD_OK && lock.held &&
            write(ready[1], "", 1) == 1)
            pause();
        _exit(1);
    }
    close(ready[1]);
    ck_assert_int_eq(read(ready[0], &(char){0}, 1), 1);
    close(ready[0]);
    return holder;
}

START_TEST(a_tuner_waits_for_the_lock_which_a_dead_process_gives_up)
{
    const setup how = on_own_gpu();
    const pid_t holder = start_holder(&how);
    const pid_t tuner = fork();
    if (tuner == 0) {
        const outcome run = tune(&how);
        _exit(run.status != CVD_OK || run.provisional);
    }
    usleep(300000);
    ck_assert_msg(access(CACHE, F_OK) != 0, "it raced without the lock");
    kill(holder, SIGKILL);
    int status;
    ck_assert_int_eq(waitpid(tuner, &status, 0), tuner);
    ck_assert_int_eq(status, 0);
}
END_TEST

START_TEST(a_lock_that_is_never_free_makes_results_provisional)
{
    setup how = on_own_gpu();
    const pid_t holder = start_holder(&how);
    how.time.skips_sleeps = true;
    const outcome run = tune_to(&how, "quick quick");
    ck_assert(run.provisional);
    assert_contains(run.log, "taking turns");

    how.script.identity[0] = 'T'; /* another GPU of the machine */
    ck_assert(!tune_to(&how, "quick quick").provisional);
    kill(holder, SIGKILL);
}
END_TEST

START_TEST(a_stopped_racer_neither_times_out_nor_slows_its_candidate)
{
    const setup how = {.script = {{{"plain", FAKE_ANY_LAYER, .us = 100, .estimate_us = 1},
                                   {"quick", FAKE_CONV, FAKE_IS_STOPPED_ONCE, .us = 20}}},
                       .time.poll_speedup = 20};
    const outcome run = tune_to(&how, "quick");
    ck_assert_double_eq_tol(entry_of(&run, "quick")->seconds, 20e-6, 1e-6);
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_test(tests, only_a_later_tune_replaces_provisional_results);
    tcase_add_test(tests, a_plan_made_of_provisional_results_is_provisional);
    tcase_add_loop_test(tests, one_pause_is_not_a_candidates_time, 0, CVD_COUNT(pauses));
    tcase_add_test(tests, a_stopped_racer_neither_times_out_nor_slows_its_candidate);
    tcase_add_test(tests, a_tuner_waits_for_the_lock_which_a_dead_process_gives_up);
    tcase_add_test(tests, a_lock_that_is_never_free_makes_results_provisional);
}

int main(int argc, char **argv)
{
    return rig_main(argc, argv, "noise", add_tests);
}
