/* Pins and bans, on the device and as `cache check` sees them without it. */
#include "rig.h"

#include "base/arith.h"
#include "tune/cache/overrides.h"

#include <stdio.h>

/* Left alone, its plan is "fused quick". */
static const setup network = {{{PLAIN,
                                {"quick", FAKE_CONV, .us = 20, .extra_configs = 1},
                                {"slow", FAKE_CONV, .us = 60, .extra_configs = 40},
                                {"fused", FAKE_FUSED, .us = 110},
                                {"hungry", FAKE_CONV, .us = 1, .workspace_bytes = 1},
                                {"bad", FAKE_CONV, FAKE_WRONG, .us = 2}}},
                              "cpd"};

static const struct {
    const char *why, *rule, *layer, *plan;
    bool misses, keeps_bits;
} cases[] = {
    {"a ban of a loser", "-slow", NULL, "fused quick", .keeps_bits = true},
    {"a ban of the winner", "-quick", NULL, "fused slow"},
    {"a ban of one configuration", "-quick n=0", NULL, "fused quick"},
    {"a ban for another layer", "-quick", "net0", "fused quick", .keeps_bits = true},
    {"a ban of a fused step", "-fused", "net1", "quick plain quick"},
    {"the same by its joined name", "-fused", "net0+net1", "quick plain quick"},
    {"a pin by a joined name", "+fused", "net0+net1", "fused quick", .keeps_bits = true},
    {"a pin of the winner", "+quick", "net2", "fused quick", .keeps_bits = true},
    {"a pin of a loser", "+slow", "net2", "fused slow"},
    {"a pin breaks up a fused step", "+slow", "net0", "slow plain quick"},
    {"a pin for every layer", "+plain", "*", "plain plain plain"},
    {"a pin of an unchecked candidate", "+slow n=9", "net2", "fused slow", .misses = true},
    {"a pin from outside the shortlist", "+slow n=39", "net2", "fused slow", .misses = true},
    {"a pin does not lift the limit", "+hungry", "net2", "fused quick", .keeps_bits = true},
    {"nor let in a wrong kernel", "+bad", "net2", "fused quick", .keeps_bits = true},
};

/* A frozen start, which must end alike with the device and with its record. */
static outcome start_frozen(const char *why)
{
    setup how = network;
    how.mode = CVD_TUNING_FROZEN;
    const outcome real = tune(&how);
    how.recorded = true;
    const outcome recorded = tune(&how);
    ck_assert_msg(recorded.status == real.status && recorded.hash == real.hash,
                  "%s: the record gives %d \"%s\", the device %d \"%s\"", why, recorded.status,
                  recorded.plan, real.status, real.plan);
    return real;
}

START_TEST(a_rule_counts_at_once_and_undoing_it_brings_the_old_bits_back)
{
    const char *why = cases[_i].why;
    const uint64_t before = tune_to(&network, "fused quick").hash;
    ck_assert_int_eq(rule(&network, cases[_i].rule, cases[_i].layer), CVD_OK);

    const outcome frozen = start_frozen(why);
    ck_assert_msg(frozen.status == (cases[_i].misses ? CVD_ENOENT : CVD_OK), "%s", why);
    ck_assert_str_eq(frozen.plan, cases[_i].misses ? "" : cases[_i].plan);
    const outcome raced = tune_to(&network, cases[_i].plan);
    ck_assert_msg((raced.hash == before) == cases[_i].keeps_bits, "%s", why);
    const outcome locked = start_frozen(why);
    ck_assert_uint_eq(locked.hash, raced.hash);
    ck_assert_str_eq(locked.log, "");

    char undo[32];
    snprintf(undo, sizeof undo, "!%s", cases[_i].rule);
    ck_assert_int_eq(rule(&network, undo, cases[_i].layer), CVD_OK);
    ck_assert_uint_eq(start_frozen(why).hash, before);
    ck_assert_int_eq(rule(&network, undo, cases[_i].layer), CVD_ENOENT);
}
END_TEST

START_TEST(a_rule_from_before_the_first_race_leaves_no_trace)
{
    const setup how = {{{PLAIN, QUICK}}, "cd"};
    const char *layer = _i ? "*" : NULL;
    ck_assert_int_eq(rule(&how, _i ? "+plain" : "-quick", layer), CVD_OK);
    tune_to(&how, "plain plain");
    ck_assert_int_eq(rule(&how, _i ? "!+plain" : "!-quick", layer), CVD_OK);
    tune_to(&how, "quick quick");
}
END_TEST

START_TEST(a_banned_candidate_never_runs_and_is_never_guessed)
{
    setup how = {{{PLAIN, {"fatal", FAKE_CONV, FAKE_CRASHES, .us = 1}}},
                 .mode = CVD_TUNING_HEURISTIC};
    rule(&how, "-fatal", NULL);
    tune_to(&how, "plain");
    how.mode = CVD_TUNING_RACE;
    const outcome run = tune_to(&how, "plain");
    ck_assert_int_eq(entry_of(&run, "fatal")->outcome, CVD_OUTCOME_BANNED);
    ck_assert_int_eq(run.warnings, 0);

    rule(&how, "-plain", NULL);
    assert_contains(tune(&how).err.text, "plain: it is banned");
}
END_TEST

START_TEST(a_joined_name_stands_for_the_fused_step_alone)
{
    ck_assert_int_eq(rule(&network, "-quick", "net0+net1"), CVD_EINVAL);
    ck_assert_int_eq(rule(&network, "-fused", "net1+net2"), CVD_EINVAL);
}
END_TEST

START_TEST(a_library_update_ends_a_ban_of_one_configuration_only)
{
    setup how = {{{PLAIN, QUICK}}, .mode = CVD_TUNING_HEURISTIC};
    ck_assert_int_eq(rule(&how, _i ? "-quick n=0" : "-quick", "*"), CVD_OK);
    tune_to(&how, "plain");
    how.script.algorithms[1].library = 2;
    tune_to(&how, _i ? "quick" : "plain");
}
END_TEST

START_TEST(a_ban_beats_a_pin_and_a_later_pin_an_earlier_one)
{
    setup how = {{{PLAIN, QUICK, {"slow", FAKE_CONV, .us = 60}}}, .caches = {"shipped.db"}};
    rule(&how, "+plain", "*");
    rule(&how, "+slow", "*");
    tune_to(&how, "slow");
    how.caches[1] = CACHE;
    rule(&how, "+plain", "*");
    tune_to(&how, "plain");
    rule(&how, "-plain", NULL);
    assert_contains(tune_to(&how, "quick").log, "to plain is ignored");
}
END_TEST

static const struct {
    const char *rule, *offered;
    bool covers;
} updates[] = {
    {"whole=80x80 slices=1 cufft=11000", "whole=80x80 slices=1 cufft=12000", true},
    {"whole=80x80 slices=1 cufft=11000", "whole=80x80 slices=12 cufft=11000", false},
    {"cublaslt=120900 suggestion=1 room=2MiB", "cublaslt=130100 suggestion=1 room=2MiB", true},
    {"cublaslt=120900 suggestion=1 room=2MiB", "cublaslt=120900 suggestion=2 room=2MiB", false},
};

START_TEST(a_rule_outlives_an_update_of_a_library)
{
    cvd_candidate_name name = {.algorithm = "library"};
    cvd_candidate candidate = {.algorithm = &(cvd_algorithm){.name = "library"}};
    snprintf(name.config, sizeof name.config, "%s", updates[_i].rule);
    snprintf(candidate.config.text, sizeof candidate.config.text, "%s", updates[_i].offered);
    ck_assert_int_eq(cvd_name_covers(&name, &candidate), updates[_i].covers);
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_rule_outlives_an_update_of_a_library, 0, CVD_COUNT(updates));
    tcase_add_loop_test(tests, a_rule_counts_at_once_and_undoing_it_brings_the_old_bits_back, 0,
                        CVD_COUNT(cases));
    tcase_add_loop_test(tests, a_rule_from_before_the_first_race_leaves_no_trace, 0, 2);
    tcase_add_test(tests, a_banned_candidate_never_runs_and_is_never_guessed);
    tcase_add_test(tests, a_joined_name_stands_for_the_fused_step_alone);
    tcase_add_loop_test(tests, a_library_update_ends_a_ban_of_one_configuration_only, 0, 2);
    tcase_add_test(tests, a_ban_beats_a_pin_and_a_later_pin_an_earlier_one);
}

int main(int argc, char **argv)
{
    return rig_main(argc, argv, "overrides", add_tests);
}
