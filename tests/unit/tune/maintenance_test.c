/* Merging, exporting and pruning, and what an offline device makes of the outcome. */
#include "rig.h"

#include "base/arith.h"
#include "tune/cache/maintenance.h"

#include <sys/stat.h>
#include <unistd.h>

#define OTHER "other.db"
#define EXPORT "export.db"
#define REVISED                                                                                    \
    {                                                                                              \
        "quick", FAKE_CONV, .us = 20, .revision = 1                                                \
    }

static cvd_error err;
static cvd_row_counts counts;

static const struct {
    const char *why;
    fake_script ours, theirs;
    const char *old_plan, *new_plan; /* of the tuned network, and of another with its layer */
} conflicts[] = {
    {"the target counts, not the shorter time",
     {{PLAIN, QUICK}},
     {{{"plain", .us = 1}, QUICK}},
     "quick",
     "quick quick"},
    {"firm beats provisional",
     {{{"plain", .us = 10}, QUICK}, .busy = true},
     {{PLAIN, QUICK}},
     "quick",
     "quick quick"},
    {"also the other way",
     {{PLAIN, QUICK}},
     {{{"plain", .us = 10}, QUICK}, .busy = true},
     "quick",
     "quick quick"},
    {"a failure beats a time",
     {{PLAIN, QUICK}},
     {{PLAIN, {"quick", FAKE_CONV, FAKE_WRONG, .us = 20}}},
     "plain",
     "plain plain"},
};

START_TEST(a_merge_settles_conflicts_and_is_idempotent)
{
    ck_assert_int_eq(tune(&(setup){conflicts[_i].ours}).status, CVD_OK);
    ck_assert_int_eq(tune(&(setup){conflicts[_i].theirs, .caches = {OTHER}}).status, CVD_OK);
    assert_ok(cvd_cache_merge(CACHE, (const char *[]){OTHER}, 1, &counts, &err), &err);
    setup how = {{{PLAIN, QUICK}}, .mode = CVD_TUNING_FROZEN};
    tune_to(&how, conflicts[_i].old_plan);
    how.layers = "cc";
    tune_to(&how, conflicts[_i].new_plan);

    assert_ok(cvd_cache_merge(CACHE, (const char *[]){OTHER, CACHE}, 2, &counts, &err), &err);
    ck_assert_msg(counts.results + counts.plans + counts.rules == 0, "%s", conflicts[_i].why);
    ck_assert_int_eq(query(CACHE, "SELECT count(*) FROM pragma_foreign_key_check"), 0);
}
END_TEST

START_TEST(an_export_holds_several_devices_with_their_rules_and_never_changes)
{
    setup gpus[] = {{{{PLAIN, QUICK, {"rival", FAKE_CONV, .us = 22, .network_us = 9}}, "a"}, "cd"},
                    {{{PLAIN, QUICK}, "b"}, "dc", .caches = {OTHER}}};
    rule(&gpus[1], "+plain", "net0");
    const outcome tuned[] = {tune_to(&gpus[0], "rival rival"), tune_to(&gpus[1], "plain quick")};
    assert_ok(cvd_cache_export(EXPORT, (const char *[]){CACHE, OTHER}, 2, &counts, &err), &err);
    ck_assert(counts.plans == 2 && counts.rules == 1);
    ck_assert_int_eq(chmod(EXPORT, 0600), 0); /* so that it is convd that holds back */
    const uint64_t file = file_hash(EXPORT);

    for (int i = 0; i < 4; i++) {
        setup how = gpus[i % 2];
        how.caches[0] = EXPORT;
        how.mode = CVD_TUNING_FROZEN;
        how.recorded = i >= 2;
        const outcome run = tune_to(&how, tuned[i % 2].plan);
        ck_assert(run.hash == tuned[i % 2].hash && run.seconds == tuned[i % 2].seconds);
    }
    const setup more = {gpus[0].script, "p", .caches = {EXPORT}};
    assert_contains(tune_to(&more, "plain").log, "it is an export");
    ck_assert_int_eq(rule(&more, "-quick", NULL), CVD_EIO);
    ck_assert_int_eq(cvd_cache_prune(EXPORT, "", 0, &counts, &err), CVD_EIO);
    ck_assert_int_eq(cvd_cache_merge(EXPORT, (const char *[]){CACHE}, 1, &counts, &err), CVD_EIO);
    ck_assert_uint_eq(file_hash(EXPORT), file);

    ck_assert_int_eq(truncate(EXPORT, 5000), 0);
    const uint64_t damaged = file_hash(EXPORT);
    assert_contains(tune_to(&more, "plain").log, "is damaged");
    ck_assert_uint_eq(file_hash(EXPORT), damaged);
}
END_TEST

START_TEST(a_device_record_that_cannot_be_written_is_not_stored)
{
    setup how = {{{PLAIN, QUICK}}, .renews = true};
    tune_to(&how, "quick");
    if (_i)
        query(CACHE, "UPDATE builds SET version = '0'; UPDATE algorithms SET version = '0'");
    assert_ok(cvd_cache_export(EXPORT, (const char *[]){CACHE}, 1, &counts, &err), &err);
    how.caches[0] = EXPORT;
    const outcome run = tune_to(&how, "quick");
    ck_assert(run.counts.races == 0 && run.counts.all_stored == !_i && run.warnings == _i);
    how.caches[1] = OTHER;
    ck_assert(tune_to(&how, "quick").counts.all_stored);
}
END_TEST

START_TEST(a_merge_with_a_damaged_source_adds_nothing)
{
    tune_to(&(setup){{{PLAIN}}}, "plain");
    tune_to(&(setup){{{PLAIN}}, "d", .caches = {OTHER}}, "plain");
    tune_to(&(setup){{{PLAIN}}, "p", .caches = {"damaged.db"}}, "plain");
    query("damaged.db", "DROP TABLE plan_steps");
    const uint64_t file = file_hash(CACHE);
    ck_assert_int_eq(
        cvd_cache_merge(CACHE, (const char *[]){"damaged.db", OTHER}, 2, &counts, &err), CVD_EIO);
    assert_contains(err.text, "damaged.db is damaged");
    ck_assert_uint_eq(file_hash(CACHE), file);
}
END_TEST

/* The cache holds "cd" from before quick's revision, and "c" from after it. */
static void tune_across_a_revision(void)
{
    tune_to(&(setup){{{PLAIN, QUICK}}, "cd"}, "quick quick");
    tune_to(&(setup){{{PLAIN, REVISED}}, "c"}, "quick");
}

static const struct {
    const char *why;
    setup how;
    cvd_status status;
} starts[] = {
    {"its plan", {.layers = "c"}},
    {"results without a plan", {.layers = "cc"}},
    {"another limit", {.layers = "c", .limit_bytes = 7}},
    {"a plan and results of an older revision", {.layers = "cd"}, CVD_ENOENT},
    {"an unknown layer", {.layers = "cp"}, CVD_ENOENT},
    {"another bucket", {.layers = "c", .batches = {1, 2}}, CVD_ENOENT},
    {"another precision", {.layers = "c", .precision = CVD_TF32}, CVD_ENOENT},
};

START_TEST(a_record_answers_as_its_device_does_before_and_after_pruning)
{
    tune_across_a_revision();
    setup how = starts[_i].how;
    how.script = (fake_script){{PLAIN, REVISED}};
    how.mode = CVD_TUNING_FROZEN;
    const uint64_t hash = tune(&how).hash;
    for (int round = 0; round < 4; round++) {
        if (round == 2)
            assert_ok(cvd_cache_prune(CACHE, "", CVD_ANY_AGE, &counts, &err), &err);
        how.recorded = round % 2;
        const outcome run = tune(&how);
        ck_assert_msg(run.status == starts[_i].status && run.hash == hash, "%s: round %d",
                      starts[_i].why, round);
    }
    ck_assert(counts.plans == 1 && counts.results == 3);
    ck_assert_int_eq(query(CACHE, "SELECT count(*) FROM pragma_foreign_key_check"), 0);
}
END_TEST

START_TEST(pruning_by_age_keeps_to_its_device_and_keeps_rules)
{
    const setup a = {{{PLAIN, QUICK}, "a"}}, b = {{{PLAIN, QUICK}, "b"}};
    rule(&a, "+plain", "*");
    tune_to(&a, "plain");
    tune_to(&b, "quick");
    query(CACHE, "UPDATE results SET date = datetime('now', '-10 days');"
                 "UPDATE plans SET date = datetime('now', '-10 days')");
    assert_ok(cvd_cache_prune(CACHE, "", 11, &counts, &err), &err);
    ck_assert(counts.plans == 0 && counts.results == 0);
    assert_ok(cvd_cache_prune(CACHE, "FAKE A", 9, &counts, &err), &err);
    ck_assert(counts.plans == 1 && counts.results == 2);
    ck_assert_uint_eq(tune_to(&a, "plain").counts.races, 1);
    ck_assert_uint_eq(tune_to(&b, "quick").counts.races, 0);
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_merge_settles_conflicts_and_is_idempotent, 0,
                        CVD_COUNT(conflicts));
    tcase_add_test(tests, an_export_holds_several_devices_with_their_rules_and_never_changes);
    tcase_add_loop_test(tests, a_device_record_that_cannot_be_written_is_not_stored, 0, 2);
    tcase_add_test(tests, a_merge_with_a_damaged_source_adds_nothing);
    tcase_add_loop_test(tests, a_record_answers_as_its_device_does_before_and_after_pruning, 0,
                        CVD_COUNT(starts));
    tcase_add_test(tests, pruning_by_age_keeps_to_its_device_and_keeps_rules);
}

int main(int argc, char **argv)
{
    return rig_main(argc, argv, "maintenance", add_tests);
}
