/* What is a miss and what is not, and what each mode does about one. */
#include "rig.h"

#include "base/arith.h"

#include <unistd.h>

#define HUNGRY                                                                                     \
    {                                                                                              \
        "hungry", FAKE_CONV, .us = 10, .workspace_bytes = 1000                                     \
    }

static const char *const no_racer[] = {"./no-such-program", NULL};

/* Each row starts from a cache tuned like this, with the plan "quick quick". */
static const setup before = {{{PLAIN, {"quick", FAKE_CONV, .us = 20, .extra_configs = 1}}}, "cd"};

static const struct {
    const char *why;
    setup how;
    const char *plan;
    int races;
} changes[] = {
    {"other names", {{{PLAIN, QUICK}}, "cd", .name = "'); DROP TABLE plans;"}, "quick quick", 0},
    {"a new driver", {{{PLAIN, QUICK}, .driver = "2"}, "cd"}, "quick quick", 0},
    {"a new candidate", {{{PLAIN, QUICK, {"new", .us = 1}}}, "cd"}, "quick quick", 0},
    {"a new candidate and model", {{{PLAIN, QUICK, {"new", .us = 1}}}, "dc"}, "quick quick", 0},
    {"a loser's revision", {{{{"plain", .us = 1, .revision = 1}, QUICK}}, "cd"}, "quick quick", 0},
    {"another order of algorithms", {{{QUICK, PLAIN}}, "cd"}, "quick quick", 0},
    {"the winner is gone", {{{PLAIN}}, "cd"}, "plain plain", 0},
    {"the winner refuses", {{{PLAIN, {"quick", FAKE_CONV, FAKE_REFUSES}}}, "cd"}, "plain plain", 0},
    {"the winner outgrew the limit",
     {{{PLAIN, {"quick", FAKE_CONV, .us = 20, .workspace_bytes = 1}}}, "cd"},
     "plain plain",
     0},
    {"the winner's revision",
     {{{PLAIN, {"quick", FAKE_CONV, .us = 20, .revision = 1}}}, "cd"},
     "quick quick",
     2},
    {"a loser's library", {{{{"plain", .us = 1, .library = 2}, QUICK}}, "cd"}, "quick quick", 0},
    {"the winner's library",
     {{{PLAIN, {"quick", FAKE_CONV, .us = 20, .library = 2}}}, "cd"},
     "quick quick",
     2},
    {"another device", {{{PLAIN, QUICK}, .device_key = "other"}, "cd"}, "quick quick", 2},
    {"another precision", {{{PLAIN, QUICK}}, "cd", .precision = CVD_TF32}, "quick quick", 2},
    {"one more bucket", {{{PLAIN, QUICK}}, "cd", .batches = {1, 2}}, "quick quick", 2},
    {"one more layer", {{{PLAIN, QUICK}}, "cdp"}, "quick quick plain", 1},
};

START_TEST(only_a_miss_races_or_stops_a_frozen_start)
{
    const uint64_t first_hash = tune_to(&before, "quick quick").hash;
    const uint64_t file = file_hash(CACHE);

    setup how = changes[_i].how;
    how.mode = CVD_TUNING_FROZEN;
    const outcome frozen = tune(&how);
    ck_assert_msg(frozen.status == (changes[_i].races ? CVD_ENOENT : CVD_OK), "%s: frozen gave %d",
                  changes[_i].why, frozen.status);
    ck_assert_int_eq(count_of(frozen.log, "not in the tuning cache"), changes[_i].races);
    ck_assert_uint_eq(file_hash(CACHE), file);

    const outcome raced = tune_to(&changes[_i].how, changes[_i].plan);
    ck_assert_msg((int)raced.counts.races == changes[_i].races, "%s: %d races", changes[_i].why,
                  (int)raced.counts.races);
    ck_assert_uint_eq(tune(&how).hash, raced.hash);
    ck_assert_msg(tune(&before).hash == first_hash, "%s: going back changed bits", changes[_i].why);
}
END_TEST

START_TEST(a_warm_start_is_silent_starts_nothing_and_writes_nothing)
{
    setup how = {{{PLAIN, QUICK}}, "cdc", .batches = {1, 2, 4}};
    const outcome cold = tune_to(&how, "quick quick quick");
    assert_contains(cold.log, "tuning net on Fake: 6 problems to race\n");
    ck_assert_ptr_null(strchr(cold.log, '\r'));
    const uint64_t file = file_hash(CACHE);

    how.racer_argv = no_racer;
    const outcome warm = tune_to(&how, "quick quick quick");
    ck_assert_str_eq(warm.log, "");
    ck_assert_uint_eq(warm.counts.cache_hits, 6);
    ck_assert(warm.counts.all_stored);
    ck_assert_uint_eq(file_hash(CACHE), file);
}
END_TEST

START_TEST(a_lower_limit_chooses_again_without_racing)
{
    setup how = {{{PLAIN, QUICK, HUNGRY}}, .limit_bytes = SIZE_MAX};
    tune_to(&how, "hungry");
    how.racer_argv = no_racer;
    how.limit_bytes = 1000;
    tune_to(&how, "hungry");
    how.limit_bytes = 999;
    const outcome run = tune_to(&how, "quick");
    ck_assert_int_eq(entry_of(&run, "hungry")->outcome, CVD_OUTCOME_OVER_LIMIT);
    ck_assert_double_gt(entry_of(&run, "hungry")->seconds, 0);
}
END_TEST

START_TEST(an_earlier_final_counts_only_in_a_close_problem)
{
    setup how = {{{PLAIN, HUNGRY, {"second", FAKE_CONV, .us = 25, .workspace_bytes = 500}}}};
    tune_to(&how, "plain");
    how.limit_bytes = 1000;
    const outcome run = tune_to(&how, "hungry");
    ck_assert(entry_of(&run, "plain")->finalist && !entry_of(&run, "second")->finalist);
    ck_assert_ptr_eq(entry_of(&run, "second"), &run.entries[1]);

    how.mode = CVD_TUNING_FROZEN;
    how.limit_bytes = 500;
    tune_to(&how, "second");
    how.limit_bytes = 1000;
    ck_assert_int_eq(rule(&how, "-hungry", NULL), CVD_OK);
    tune_to(&how, "second");

    query(CACHE, "UPDATE results SET seconds = 27.1e-6 WHERE algorithm = 'plain'");
    tune_to(&how, "second");
    query(CACHE, "UPDATE results SET seconds = 26.9e-6 WHERE algorithm = 'plain'");
    tune_to(&how, "plain");
}
END_TEST

START_TEST(a_second_model_never_changes_the_first)
{
    setup how = {{{PLAIN, QUICK, HUNGRY}}};
    const uint64_t hash = tune_to(&how, "quick").hash;

    /* A higher limit races what it lets in, and times the old winner again, now as a poor one. */
    const setup second = {{{PLAIN,
                            {"quick", FAKE_CONV, .us = 500},
                            {"hungry", FAKE_CONV, .us = 20, .workspace_bytes = 1000}}},
                          "cd",
                          .limit_bytes = 1000};
    ck_assert_uint_eq(tune_to(&second, "hungry hungry").counts.races, 2);
    ck_assert_uint_eq(tune_to(&how, "quick").hash, hash);
    how.layers = "cc";
    tune_to(&how, "plain plain");
}
END_TEST

START_TEST(an_unchecked_time_never_wins)
{
    setup how = {{{PLAIN, QUICK, {"slow", FAKE_CONV, .us = 50, .extra_configs = 1}}}};
    tune_to(&how, "quick");
    query(CACHE, "DELETE FROM plans; UPDATE results SET seconds = 1e-6 WHERE status = 'unchecked'");
    how.mode = CVD_TUNING_FROZEN;
    tune_to(&how, "quick");

    how.mode = CVD_TUNING_RACE;
    how.script.algorithms[2].habit = FAKE_WRONG;
    assert_contains(tune_to(&how, "quick").log, "slow (n=1) is excluded");
    ck_assert_int_eq(query(CACHE, "SELECT count(*) FROM plan_steps WHERE config = 'n=1'"), 0);
}
END_TEST

static const struct {
    const char *why;
    fake_script script;
    const char *plan;
} guesses[] = {
    {"the lowest estimate",
     {{PLAIN, QUICK, {"boastful", FAKE_CONV, .us = 50, .estimate_us = 1}}},
     "boastful plain"},
    {"under the limit", {{PLAIN, QUICK, HUNGRY}}, "quick plain"},
    {"fused by estimate", {{PLAIN, {"fused", FAKE_FUSED, .us = 999, .estimate_us = 199}}}, "fused"},
    {"parts by estimate",
     {{PLAIN, {"fused", FAKE_FUSED, .us = 1, .estimate_us = 201}}},
     "plain plain"},
};

START_TEST(the_heuristic_races_and_stores_nothing)
{
    const setup how = {guesses[_i].script, "cp", .mode = CVD_TUNING_HEURISTIC,
                       .racer_argv = no_racer};
    const outcome run = tune_to(&how, guesses[_i].plan);
    ck_assert_str_eq(run.source, "heuristic");
    ck_assert_str_eq(run.log, "");
    ck_assert_int_ne(access(CACHE, F_OK), 0);
}
END_TEST

START_TEST(the_heuristic_guesses_only_on_a_miss)
{
    setup how = {{{PLAIN, QUICK, {"boastful", FAKE_CONV, .us = 50, .estimate_us = 1}}}};
    tune_to(&how, "quick");
    how.mode = CVD_TUNING_HEURISTIC;
    how.layers = "cc";
    ck_assert_str_eq(tune_to(&how, "quick quick").source, "cache");
    how.layers = "cd";
    ck_assert_str_eq(tune_to(&how, "quick boastful").source, "heuristic");
    ck_assert_int_eq(query(CACHE, "SELECT count(*) FROM plans"), 1);
}
END_TEST

START_TEST(frozen_lists_what_is_missing_and_creates_nothing)
{
    const outcome run = tune(&(setup){{{PLAIN}, "X1"},
                                      "cdc",
                                      .caches = {"shipped.db", "new/" CACHE},
                                      .mode = CVD_TUNING_FROZEN,
                                      .batches = {1, 2}});
    ck_assert_int_eq(run.status, CVD_ENOENT);
    assert_contains(run.err.text, "4 problems are missing");
    assert_contains(run.err.text, "(shipped.db, new/" CACHE ") for device \"fake X1\"");
    assert_contains(run.err.text, "layer net1 (conv 1x1 8x4x4>8x4x4) at batch 1");
    assert_contains(run.log, "layer net1 (conv 1x1 8x4x4>8x4x4) at batch 2");
    ck_assert_int_ne(access("new", F_OK), 0);
}
END_TEST

static const char *const spoiled_plans[] = {
    "UPDATE plan_steps SET config = 'n=7'",
    "UPDATE plan_steps SET algorithm = 'plain'",
    "UPDATE plan_steps SET layers = '0'",
    "UPDATE plan_steps SET layers = '99' WHERE position = 1",
    "UPDATE plan_steps SET layers = '-1' WHERE position = 1",
    "UPDATE plan_steps SET layers = '0 1 2 3 4 5'",
    "UPDATE plan_steps SET layers = 'x'",
    "UPDATE plan_steps SET layers = 1 - position",
    "DELETE FROM plan_steps WHERE position = 1",
    "UPDATE plans SET hash = '1'",
    "UPDATE plans SET options = 'from a later version'",
};

START_TEST(a_plan_that_fails_its_checks_is_made_again)
{
    const setup how = {{{PLAIN, QUICK}}, "cc"};
    const uint64_t hash = tune_to(&how, "quick quick").hash;
    query(CACHE, spoiled_plans[_i]);
    for (int start = 0; start < 2; start++) {
        ck_assert_uint_eq(tune_to(&how, "quick quick").hash, hash);
        ck_assert_msg(query(CACHE, "SELECT count(*) FROM plans") == 2, "%s", spoiled_plans[_i]);
    }
}
END_TEST

static const char *const spoiled_results[] = {
    "UPDATE results SET seconds = NULL",
    "UPDATE results SET seconds = -1",
    "UPDATE results SET seconds = 'fast'",
    "UPDATE results SET status = 'from a later version'",
    "UPDATE results SET config = 'older library' WHERE algorithm = 'quick'",
};

START_TEST(results_that_make_no_sense_are_raced_again)
{
    const setup how = {{{PLAIN, QUICK}}};
    tune_to(&how, "quick");
    query(CACHE, "DELETE FROM plans");
    query(CACHE, spoiled_results[_i]);
    ck_assert_msg(tune_to(&how, "quick").counts.races == 1, "%s", spoiled_results[_i]);
    ck_assert_uint_eq(tune_to(&how, "quick").counts.races, 0);
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, only_a_miss_races_or_stops_a_frozen_start, 0, CVD_COUNT(changes));
    tcase_add_test(tests, a_warm_start_is_silent_starts_nothing_and_writes_nothing);
    tcase_add_test(tests, a_lower_limit_chooses_again_without_racing);
    tcase_add_test(tests, an_earlier_final_counts_only_in_a_close_problem);
    tcase_add_test(tests, an_unchecked_time_never_wins);
    tcase_add_test(tests, a_second_model_never_changes_the_first);
    tcase_add_loop_test(tests, the_heuristic_races_and_stores_nothing, 0, CVD_COUNT(guesses));
    tcase_add_test(tests, the_heuristic_guesses_only_on_a_miss);
    tcase_add_test(tests, frozen_lists_what_is_missing_and_creates_nothing);
    tcase_add_loop_test(tests, a_plan_that_fails_its_checks_is_made_again, 0,
                        CVD_COUNT(spoiled_plans));
    tcase_add_loop_test(tests, results_that_make_no_sense_are_raced_again, 0,
                        CVD_COUNT(spoiled_results));
}

int main(int argc, char **argv)
{
    return rig_main(argc, argv, "miss", add_tests);
}
