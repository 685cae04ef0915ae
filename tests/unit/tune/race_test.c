/* The race: who wins, who is excluded, and what becomes of the racing process. */
#include "rig.h"

#include "base/arith.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static const struct {
    const char *why;
    fake_script script;
    const char *layers, *plan;
    int races;
} winners[] = {
    {"time beats estimate",
     {{PLAIN, {"boastful", FAKE_CONV, .us = 50, .estimate_us = 1}, QUICK}},
     "c",
     "quick",
     1},
    {"the baseline may win",
     {{PLAIN, {"slow", FAKE_CONV, .us = 900, .estimate_us = 1}}},
     "c",
     "plain",
     1},
    {"the final undoes a lucky screening",
     {{PLAIN, {"lucky", FAKE_CONV, .us = 60, .lucky_us = 19}, QUICK}},
     "c",
     "quick",
     1},
    {"a final of lucky ones alone is followed by another",
     {{PLAIN,
       {"lucky", FAKE_CONV, .us = 60, .lucky_us = 10, .estimate_us = 1},
       {"luckier", FAKE_CONV, .us = 70, .lucky_us = 10, .estimate_us = 2},
       {"third", FAKE_CONV, .us = 40, .lucky_us = 19},
       QUICK}},
     "c",
     "quick",
     1},
    {"an algorithm's best races from outside the shortlist",
     {{PLAIN,
       {"many", FAKE_CONV, .us = 30, .extra_configs = 50},
       {"modest", FAKE_CONV, .us = 10, .estimate_us = 999}}},
     "c",
     "modest",
     1},
    {"a tie goes by name", {{PLAIN, QUICK, {"equal", FAKE_CONV, .us = 20}}}, "c", "equal", 1},
    {"runs of seconds",
     {{{"plain", .us = 9000000}, {"big", FAKE_CONV, .us = 2000000}}},
     "c",
     "big",
     1},
    {"identical layers race once", {{PLAIN, QUICK}}, "cdcd", "quick quick quick quick", 2},
    {"fused beats its parts",
     {{PLAIN, QUICK, {"fused", FAKE_FUSED, .us = 119}}},
     "cpd",
     "fused quick",
     4},
    {"fused loses to its parts",
     {{PLAIN, QUICK, {"fused", FAKE_FUSED, .us = 121}}},
     "cpd",
     "quick plain quick",
     4},
    {"fused is wrong",
     {{PLAIN, QUICK, {"fused", FAKE_FUSED, FAKE_WRONG, .us = 1}}},
     "cp",
     "quick plain",
     3},
    {"only fused can run the pool", {{QUICK, {"fused", FAKE_FUSED, .us = 500}}}, "cp", "fused", 2},
    {"a kernel's printing is not an answer",
     {{PLAIN, {"chatty", FAKE_CONV, FAKE_PRINTS, .us = 5}}},
     "c",
     "chatty",
     1},
    {"a kill from outside is tried again",
     {{PLAIN, {"victim", FAKE_CONV, FAKE_IS_KILLED_ONCE, .us = 5}}},
     "c",
     "victim",
     1},
};

START_TEST(the_best_wins_and_stays_locked)
{
    const setup how = {winners[_i].script, winners[_i].layers};
    const outcome cold = tune_to(&how, winners[_i].plan);
    ck_assert_msg((int)cold.counts.races == winners[_i].races, "%s: %d races", winners[_i].why,
                  (int)cold.counts.races);
    ck_assert(cold.counts.all_stored);
    ck_assert_uint_eq(cold.counts.cache_hits, 0);
    ck_assert_str_eq(cold.source, "race");

    const outcome warm = tune_to(&how, winners[_i].plan);
    ck_assert_uint_eq(warm.counts.races, 0);
    ck_assert_uint_eq(warm.hash, cold.hash);
    ck_assert_str_eq(warm.source, "cache");
}
END_TEST

static const struct {
    fake_habit habit;
    cvd_race_outcome outcome;
    const char *fault;
} culprits[] = {
    {FAKE_WRONG, CVD_OUTCOME_WRONG, "the output at"},
    {FAKE_WRONG_AT_ODD_DEPTH, CVD_OUTCOME_WRONG, "odd depth"},
    {FAKE_SPOILS_INPUT, CVD_OUTCOME_WRONG, ""},
    {FAKE_POISONS, CVD_OUTCOME_WRONG, "the output at"},
    {FAKE_CRASHES, CVD_OUTCOME_CRASHED, "signal 6"},
    {FAKE_CRASHES_IN_FINAL, CVD_OUTCOME_CRASHED, "signal 6"},
    {FAKE_EXITS, CVD_OUTCOME_CRASHED, "status 9"},
    {FAKE_FAILS_DEVICE, CVD_OUTCOME_CRASHED, "illegal fake access"},
    {FAKE_HANGS, CVD_OUTCOME_TIMED_OUT, "no answer within"},
};

START_TEST(only_the_culprit_is_excluded)
{
    const setup how = {{{PLAIN, {"bad", FAKE_CONV, culprits[_i].habit, .us = 19}, QUICK}},
                       .time.poll_speedup = culprits[_i].habit == FAKE_HANGS ? 10 : 1};
    for (int start = 0; start < 2; start++) { /* the second reads it all from the cache */
        const outcome run = tune_to(&how, "quick");
        ck_assert_int_eq(entry_of(&run, "bad")->outcome, culprits[_i].outcome);
        assert_contains(entry_of(&run, "bad")->fault, culprits[_i].fault);
        ck_assert_int_eq(entry_of(&run, "plain")->outcome, CVD_OUTCOME_OK);
        ck_assert_int_eq(run.warnings, start == 0);
        ck_assert(run.counts.all_stored);
    }
    ck_assert_msg(wait(NULL) < 0 && errno == ECHILD, "a racing process is left");
}
END_TEST

START_TEST(an_unchecked_vandal_gets_no_other_candidate_excluded)
{
    const setup how = {{{PLAIN,
                         QUICK,
                         {"vandal", FAKE_CONV, FAKE_SPOILS_INPUT, .us = 90, .estimate_us = 25},
                         {"best", FAKE_CONV, .us = 10, .estimate_us = 30}}}};
    const outcome run = tune_to(&how, "best");
    ck_assert_int_eq(entry_of(&run, "vandal")->outcome, CVD_OUTCOME_WRONG);
    ck_assert_int_eq(run.warnings, 1);
}
END_TEST

static const fake_habit passing_failures[] = {FAKE_LACKS_MEMORY, FAKE_IS_KILLED};

START_TEST(a_passing_failure_is_not_held_against_a_candidate)
{
    setup how = {{{PLAIN, {"unlucky", FAKE_CONV, passing_failures[_i], .us = 5}, QUICK}}};
    const outcome first = tune_to(&how, "quick");
    ck_assert_int_eq(entry_of(&first, "unlucky")->outcome, CVD_OUTCOME_NOT_RACED);
    ck_assert(!first.counts.all_stored);
    ck_assert_int_eq(query(CACHE, "SELECT count(*) FROM plans"), 0);

    how.script.algorithms[1].habit = FAKE_RIGHT;
    ck_assert(tune_to(&how, "unlucky").counts.all_stored);
}
END_TEST

START_TEST(a_layer_that_nothing_runs_is_an_error_and_no_lasting_one)
{
    setup how = {{{{"plain", FAKE_ANY_LAYER, FAKE_FAILS_DEVICE, .us = 100},
                   {"picky", FAKE_CONV, FAKE_REFUSES}}}};
    const outcome run = tune(&how);
    ck_assert_int_eq(run.status, CVD_EINVAL);
    assert_contains(run.err.text, "no algorithm can run layer net0");
    assert_contains(run.err.text, "plain: illegal fake access; picky: it does not care to");

    how.script.algorithms[0].habit = FAKE_RIGHT;
    tune_to(&how, "plain");
}
END_TEST

START_TEST(the_report_lists_everything)
{
    const setup how = {{{PLAIN,
                         {"many", FAKE_CONV, .us = 50, .estimate_us = 10, .extra_configs = 39},
                         {"best", FAKE_CONV, .us = 48, .estimate_us = 60},
                         {"hungry", FAKE_CONV, .us = 1, .workspace_bytes = 4096},
                         {"picky", FAKE_CONV, FAKE_REFUSES},
                         {"fused", FAKE_FUSED, .us = 200}}},
                       "cp"};
    const outcome run = tune_to(&how, "best plain");
    int counts[CVD_OUTCOME_NOT_RACED + 1] = {0}, finalists = 0;
    for (int i = 0; i < run.report.entry_count; i++) {
        counts[run.entries[i].outcome]++;
        finalists += run.entries[i].finalist;
    }
    ck_assert_int_eq(counts[CVD_OUTCOME_OK], 7 + 1); /* the contenders, and the baseline */
    ck_assert_int_eq(counts[CVD_OUTCOME_UNCHECKED], 32 + 2 - 8);
    ck_assert_int_eq(counts[CVD_OUTCOME_NOT_RACED], 40 - 32);
    ck_assert_int_eq(finalists, 3); /* 48, 50 and 51 us */
    ck_assert_int_eq(entry_of(&run, "hungry")->outcome, CVD_OUTCOME_OVER_LIMIT);

    ck_assert_int_eq(run.report.winner, 0);
    ck_assert_double_eq_tol(run.entries[0].seconds, 48e-6, 1e-12);
    ck_assert_ptr_eq(&run.entries[run.report.baseline], entry_of(&run, "plain"));
    ck_assert_ptr_eq(&run.entries[run.report.heuristic], entry_of(&run, "many"));
    ck_assert_int_eq(run.report.refusal_count, 2);
    ck_assert_str_eq(run.refusals[0].reason, "it does not care to");
    ck_assert_str_eq(run.report.rival->name, "fused");
    ck_assert_double_eq_tol(run.report.rival_seconds, 200e-6, 1e-12);
    ck_assert_double_eq_tol(run.report.rival_parts_seconds, 148e-6, 1e-12);
}
END_TEST

START_TEST(ten_launches_share_the_cost_of_a_replay)
{
    const setup how = {{{PLAIN, {"tiny", FAKE_CONV, .us = 4}}, .replay_us = 6}};
    const outcome run = tune_to(&how, "tiny");
    ck_assert_double_eq_tol(entry_of(&run, "tiny")->seconds, 4.6e-6, 1e-12);
}
END_TEST

START_TEST(a_fused_winner_reports_its_parts)
{
    const setup how = {{{PLAIN, QUICK, {"fused", FAKE_FUSED, .us = 30}}}, "cp"};
    ck_assert_double_eq_tol(tune_to(&how, "fused").report.parts_seconds, 120e-6, 1e-12);
}
END_TEST

static const struct {
    const char *argv[3], *cause;
} non_racers[] = {
    {{"./no-such-program"}, "No such file"},
    {{"false"}, "exited with status 1"},
    {{"seq", "1000"}, "not this build of convd"},
    {{NULL}, "no command"},
};

START_TEST(a_racer_that_cannot_start_is_an_error)
{
    const outcome run = tune(&(setup){{{PLAIN}}, .racer_argv = non_racers[_i].argv});
    ck_assert_int_ne(run.status, CVD_OK);
    assert_contains(run.err.text, "start the racing process");
    assert_contains(run.err.text, non_racers[_i].cause);
    ck_assert_int_ne(access(CACHE, F_OK), 0);
}
END_TEST

static atomic_bool interrupted;

static void note_interrupt(int number)
{
    (void)number;
    interrupted = true;
}

static void catch_ctrl_c(void)
{
    ck_assert_int_eq(setpgid(0, 0), 0);
    sigaction(SIGINT, &(struct sigaction){.sa_handler = note_interrupt}, NULL);
}

START_TEST(the_tuners_signals_are_not_the_racers)
{
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTERM);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    signal(SIGHUP, SIG_IGN);
    signal(SIGCHLD, SIG_IGN);
    catch_ctrl_c();
    const setup how = {{{PLAIN, {"during", FAKE_CONV, FAKE_PRESSES_CTRL_C, .us = 5}}}};
    ck_assert_int_eq(tune_to(&how, "during").warnings, 0);
    ck_assert(interrupted);
}
END_TEST

START_TEST(an_interrupted_problem_is_not_done_but_keeps_its_exclusions)
{
    catch_ctrl_c();
    setup how = {{{PLAIN,
                   {"bad", FAKE_CONV, FAKE_CRASHES, .us = 1},
                   QUICK,
                   {"during", FAKE_CONV, FAKE_PRESSES_CTRL_C, .us = 5, .estimate_us = 30}}},
                 .cancel = &interrupted};
    ck_assert_int_eq(tune(&how).status, CVD_ECANCELED);
    ck_assert_int_eq(query(CACHE, "SELECT count(*) FROM results"), 1);

    how.cancel = NULL;
    how.mode = CVD_TUNING_FROZEN;
    ck_assert_int_eq(tune(&how).status, CVD_ENOENT);
    how.mode = CVD_TUNING_RACE;
    ck_assert_int_eq(tune_to(&how, "during").warnings, 0);
}
END_TEST

START_TEST(a_killed_tuner_takes_its_racer_along_and_keeps_finished_problems)
{
    ck_assert_int_eq(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    setup how = {{{PLAIN, {"stuck", FAKE_CONV, FAKE_HANGS, .us = 5}}}, "pc"};
    const pid_t tuner = fork();
    if (tuner == 0)
        _exit(tune(&how).status);
    while (access("hanging", F_OK) != 0)
        usleep(1000);
    kill(tuner, SIGKILL);
    int status;
    ck_assert_int_eq(waitpid(tuner, &status, 0), tuner);
    ck_assert_int_gt(wait(&status), 0);
    ck_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);

    how.script.algorithms[1].habit = FAKE_RIGHT;
    const outcome resumed = tune_to(&how, "plain stuck");
    ck_assert_uint_eq(resumed.counts.races, 1);
    ck_assert_uint_eq(resumed.counts.cache_hits, 1);
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_best_wins_and_stays_locked, 0, CVD_COUNT(winners));
    tcase_add_loop_test(tests, only_the_culprit_is_excluded, 0, CVD_COUNT(culprits));
    tcase_add_loop_test(tests, a_passing_failure_is_not_held_against_a_candidate, 0,
                        CVD_COUNT(passing_failures));
    tcase_add_test(tests, an_unchecked_vandal_gets_no_other_candidate_excluded);
    tcase_add_test(tests, a_layer_that_nothing_runs_is_an_error_and_no_lasting_one);
    tcase_add_test(tests, the_report_lists_everything);
    tcase_add_test(tests, ten_launches_share_the_cost_of_a_replay);
    tcase_add_test(tests, a_fused_winner_reports_its_parts);
    tcase_add_loop_test(tests, a_racer_that_cannot_start_is_an_error, 0, CVD_COUNT(non_racers));
    tcase_add_test(tests, the_tuners_signals_are_not_the_racers);
    tcase_add_test(tests, an_interrupted_problem_is_not_done_but_keeps_its_exclusions);
    tcase_add_test(tests, a_killed_tuner_takes_its_racer_along_and_keeps_finished_problems);
}

int main(int argc, char **argv)
{
    return rig_main(argc, argv, "race", add_tests);
}
