/* The race's last stage, inside the whole network. */
#include "rig.h"

#include "base/arith.h"

#define RIVAL(...)                                                                                 \
    {                                                                                              \
        "rival", FAKE_CONV, __VA_ARGS__                                                            \
    }

static const struct {
    const char *why;
    fake_script script;
    const char *layers, *plan;
    int network_us, first_us, warnings;
} cases[] = {
    {"the fastest alone stays", {{PLAIN, QUICK, RIVAL(.us = 24)}}, "cd", "quick quick", 40, 40},
    {"a rival wins in place, in all layers of its problem",
     {{PLAIN, QUICK, RIVAL(.us = 24, .network_us = 15)}},
     "cpcd",
     "rival plain rival rival",
     145,
     160},
    {"the best of several rivals",
     {{PLAIN,
       QUICK,
       RIVAL(.us = 22, .network_us = 18),
       {"late", FAKE_CONV, .us = 25, .network_us = 12}}},
     "cd",
     "late late",
     24,
     40},
    {"too slow alone to be tried",
     {{PLAIN, QUICK, RIVAL(.us = 30, .network_us = 1)}},
     "cd",
     "quick quick",
     40,
     40},
    {"a gain within the noise",
     {{{"plain", .us = 5000}, QUICK, RIVAL(.us = 22, .network_us = 19)}},
     "cp",
     "quick plain",
     5020,
     5020},
    {"one lucky figure is not confirmed",
     {{PLAIN, QUICK, RIVAL(.us = 22, .lucky_network_us = 1)}},
     "cp",
     "quick plain",
     120,
     120},
    {"a wrong rival is never tried",
     {{PLAIN, QUICK, RIVAL(FAKE_WRONG_AT_ODD_DEPTH, .us = 22, .network_us = 1)}},
     "cp",
     "quick plain",
     120,
     120,
     1},
    {"nor one over the workspace limit",
     {{PLAIN, QUICK, RIVAL(.us = 22, .network_us = 1, .workspace_bytes = 1)}},
     "cp",
     "quick plain",
     120,
     120},
    {"a narrow fusion is undone in place",
     {{PLAIN, QUICK, {"fused", FAKE_FUSED, .us = 115, .network_us = 130}}},
     "cpd",
     "quick plain quick",
     140,
     140},
    {"a narrow loser is fused in place",
     {{PLAIN, QUICK, {"fused", FAKE_FUSED, .us = 125, .network_us = 110}}},
     "cpd",
     "fused quick",
     130,
     130},
    {"a clear loser is not tried",
     {{PLAIN, QUICK, {"fused", FAKE_FUSED, .us = 160, .network_us = 1}}},
     "cpd",
     "quick plain quick",
     140,
     140},
    {"a crash in another cover leaves the first",
     {{PLAIN, QUICK, {"fused", FAKE_FUSED, FAKE_CRASHES_IN_NETWORK, .us = 125}}},
     "cpd",
     "quick plain quick",
     0,
     0,
     1},
    {"a lone step has no network",
     {{PLAIN, QUICK, RIVAL(.us = 22, .network_us = 1)}},
     "c",
     "quick"},
    {"a replay is too slow",
     {{{"plain", .us = 30000}, QUICK, RIVAL(.us = 22, .network_us = 1)}},
     "cp",
     "quick plain"},
    {"a crash keeps the gains before it",
     {{PLAIN,
       QUICK,
       RIVAL(.us = 22, .network_us = 10),
       {"bad", FAKE_CONV, FAKE_CRASHES_IN_NETWORK, .us = 23}}},
     "cp",
     "rival plain",
     0,
     0,
     1},
    {"a crash of the first plan keeps that",
     {{PLAIN, RIVAL(FAKE_CRASHES_IN_NETWORK, .us = 20)}},
     "cp",
     "rival plain",
     0,
     0,
     1},
    {"a hang",
     {{PLAIN, QUICK, RIVAL(FAKE_HANGS_IN_NETWORK, .us = 22)}},
     "cp",
     "quick plain",
     0,
     0,
     1},
};

START_TEST(the_network_decides_and_its_plan_is_locked)
{
    const bool hangs = cases[_i].script.algorithms[2].habit == FAKE_HANGS_IN_NETWORK;
    setup how = {cases[_i].script, cases[_i].layers, .time.poll_speedup = hangs ? 10 : 1};
    for (int start = 0; start < 2; start++) {
        const outcome run = tune_to(&how, cases[_i].plan);
        ck_assert_msg(run.warnings == (start ? 0 : cases[_i].warnings), "%s: %s", cases[_i].why,
                      run.log);
        ck_assert(run.counts.all_stored);
        ck_assert_double_eq_tol(run.seconds * 1e6, cases[_i].network_us, 1e-6);
        ck_assert_double_eq_tol(run.first_seconds * 1e6, cases[_i].first_us, 1e-6);
        ck_assert_int_eq(query(CACHE, "SELECT count(*) FROM plans"), 1);
        how.mode = CVD_TUNING_FROZEN;
    }
}
END_TEST

START_TEST(the_report_tells_the_winner_from_the_fastest_alone)
{
    const outcome run =
        tune_to(&(setup){{{PLAIN, QUICK, RIVAL(.us = 24, .network_us = 15)}}, "cp"}, "rival plain");
    ck_assert_ptr_eq(&run.entries[run.report.winner], entry_of(&run, "rival"));
    ck_assert_ptr_eq(&run.entries[run.report.fastest], entry_of(&run, "quick"));
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_network_decides_and_its_plan_is_locked, 0, CVD_COUNT(cases));
    tcase_add_test(tests, the_report_tells_the_winner_from_the_fastest_alone);
}

int main(int argc, char **argv)
{
    return rig_main(argc, argv, "network", add_tests);
}
