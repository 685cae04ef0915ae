/* The cache as a file: where it lives, who shares it, and all that can be wrong with it. */
#include "rig.h"

#include "base/arith.h"
#include "base/file.h"
#include "tune/cache/cache.h"

#include <fcntl.h>
#include <glob.h>
#include <linux/capability.h>
#include <signal.h>
#include <sqlite3.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static const setup small = {{{PLAIN, QUICK}}, "c"};
static const setup large = {{{PLAIN, QUICK}}, "cd", .batches = {1, 2}};

static size_t count_files(const char *pattern)
{
    glob_t found;
    const size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}

static void write_at(const char *path, off_t offset, const char *text)
{
    const int file = open(path, O_WRONLY | O_CREAT, 0600);
    ck_assert_int_eq(pwrite(file, text, strlen(text), offset), strlen(text));
    close(file);
}

/* Makes file modes count for root too. */
static void drop_privileges(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[2] = {0};
    ck_assert_int_eq(syscall(SYS_capset, &header, none), 0);
}

static void assert_serves_with_one_warning(const setup *how, const char *cause)
{
    const outcome run = tune_to(how, "quick quick");
    ck_assert_msg(run.warnings == 1, "%d warnings: %.2000s", run.warnings, run.log);
    assert_contains(run.log, cause);
    ck_assert(!run.counts.all_stored);
}

static const char *const paths[] = {"new/folders/a.db", ":memory:", "file:a?mode=ro", "it's 100%"};

START_TEST(a_path_is_only_a_path)
{
    setup how = small;
    how.caches[0] = paths[_i];
    ck_assert(tune_to(&how, "quick").counts.all_stored);
    ck_assert_int_eq(access(paths[_i], F_OK), 0);
    ck_assert_uint_eq(tune_to(&how, "quick").counts.races, 0);
}
END_TEST

START_TEST(an_empty_file_becomes_a_cache_in_the_documented_format)
{
    write_at(CACHE, 0, "");
    const setup how = {{{PLAIN, {"bad", FAKE_CONV, FAKE_WRONG, .us = 1}}, .driver = "5.1"}};
    ck_assert(tune_to(&how, "plain").counts.all_stored);
    ck_assert_int_eq(query(CACHE, "PRAGMA application_id"), 0x636e7664);
    ck_assert_int_eq(query(CACHE, "PRAGMA user_version"), 1);
    ck_assert_int_eq(query(CACHE, "SELECT count(*) FROM results WHERE driver = '5.1' AND "
                                  "date LIKE '2___-__-__T__:__:__Z' AND "
                                  "(status = 'ok' AND round(seconds * 1e6) = 100 AND error < 1e-5 "
                                  "OR status = 'wrong' AND seconds IS NULL AND error > 0.1)"),
                     2);
    ck_assert_int_eq(query(CACHE, "SELECT count(*) FROM pragma_foreign_key_check"), 0);
    ck_assert_uint_eq(count_files("*"), 1);
}
END_TEST

static const struct {
    const char *text, *sql, *cause;
    bool tuned_first;
} strangers[] = {
    {.text = "notes\n", .cause = "not a database"},
    {.text = "A text that is longer than the header of a database, so that length is no excuse.\n",
     .cause = "not a database"},
    {.sql = "CREATE TABLE results (a)", .cause = "convd did not write"},
    {.sql = "PRAGMA journal_mode = WAL; CREATE TABLE t (a)", .cause = "convd did not write"},
    {.sql = "PRAGMA application_id = 7", .cause = "convd did not write"},
    {.sql = "PRAGMA user_version = 2", .cause = "version is 2, newer than", .tuned_first = true},
    {.text = "no header", .cause = "not a database", .tuned_first = true},
};

START_TEST(a_file_that_is_not_ours_is_left_as_it_is)
{
    if (strangers[_i].tuned_first)
        tune_to(&small, "quick");
    if (strangers[_i].text)
        write_at(CACHE, 0, strangers[_i].text);
    else
        query(CACHE, strangers[_i].sql);
    const uint64_t before = file_hash(CACHE);
    assert_serves_with_one_warning(&large, strangers[_i].cause);
    ck_assert_uint_eq(file_hash(CACHE), before);
    ck_assert_uint_eq(count_files("*"), 1);
}
END_TEST

static const struct {
    const char *path, *cause;
} dead_ends[] = {
    {"folder", "not a regular file"},           {"pipe", "not a regular file"},
    {"file/" CACHE, "Not a directory"},         {"folder/" CACHE, "cannot be created"},
    {"folder/new/" CACHE, "Permission denied"},
};

START_TEST(a_path_that_cannot_hold_a_cache_costs_a_warning)
{
    ck_assert(mkdir("folder", 0500) == 0 && mkfifo("pipe", 0600) == 0);
    write_at("file", 0, "");
    drop_privileges();
    setup how = large;
    how.caches[0] = dead_ends[_i].path;
    assert_serves_with_one_warning(&how, dead_ends[_i].cause);
}
END_TEST

static const struct {
    off_t cut_to, cut_by, scribble_at;
    const char *sql;
} damages[] = {
    {.cut_to = 100},
    {.cut_to = 8192},
    {.cut_by = 1},
    {.scribble_at = 100},
    {.sql = "DROP TABLE plans"},
};

START_TEST(a_damaged_cache_is_set_aside_by_a_race_only)
{
    tune_to(&small, "quick");
    struct stat info;
    ck_assert_int_eq(stat(CACHE, &info), 0);
    if (damages[_i].cut_by)
        ck_assert_int_eq(truncate(CACHE, info.st_size - damages[_i].cut_by), 0);
    else if (damages[_i].cut_to)
        ck_assert_int_eq(truncate(CACHE, damages[_i].cut_to), 0);
    else if (damages[_i].sql)
        query(CACHE, damages[_i].sql);
    else
        write_at(CACHE, damages[_i].scribble_at, "garbage where the first table should be");
    const uint64_t damaged = file_hash(CACHE);

    setup frozen = large;
    frozen.mode = CVD_TUNING_FROZEN;
    ck_assert_int_eq(tune(&frozen).status, CVD_ENOENT);
    ck_assert_uint_eq(file_hash(CACHE), damaged);

    const outcome run = tune_to(&large, "quick quick");
    ck_assert_int_eq(run.warnings, 1);
    assert_contains(run.log, "is damaged");
    ck_assert(run.counts.all_stored);
    glob_t aside;
    ck_assert_int_eq(glob(CACHE ".corrupt-*", 0, NULL, &aside), 0);
    ck_assert_uint_eq(file_hash(aside.gl_pathv[0]), damaged);
    globfree(&aside);
    ck_assert_str_eq(tune_to(&frozen, "quick quick").log, "");
}
END_TEST

START_TEST(pins_and_bans_outlive_damage_to_the_rest_of_the_file)
{
    setup how = large;
    how.script.algorithms[1].extra_configs = 30; /* so that the file ends in results */
    tune_to(&how, "quick quick");
    ck_assert_int_eq(rule(&how, "-quick", NULL), CVD_OK);
    struct stat info;
    ck_assert_int_eq(stat(CACHE, &info), 0);
    if (_i)
        ck_assert_int_eq(truncate(CACHE, info.st_size - 4097), 0);
    else
        query(CACHE, "DROP TABLE plans");

    how.mode = CVD_TUNING_HEURISTIC;
    assert_contains(tune_to(&how, "plain plain").log, "is damaged");
    how.mode = CVD_TUNING_RACE;
    tune_to(&how, "plain plain");
    ck_assert_uint_eq(count_files("*.corrupt-*"), 1);
    ck_assert_uint_eq(count_files("*"), 2);
    ck_assert_int_eq(query(CACHE, "SELECT count(*) FROM rules WHERE algorithm = 'quick'"), 1);
    ck_assert_str_eq(tune_to(&how, "plain plain").log, "");
}
END_TEST

START_TEST(a_plan_lapses_when_one_of_its_candidates_proves_wrong)
{
    tune_to(&small, "quick");
    query(CACHE, "UPDATE results SET status = 'wrong' WHERE algorithm = 'quick'");
    tune_to(&small, "plain");
}
END_TEST

static bool count_bans(cvd_sql *sql, void *count)
{
    *(int64_t *)count = cvd_sql_run(sql, "SELECT count(*) FROM rules WHERE kind = 'ban'", NULL, 0);
    return true;
}

/* As cp does it: the file is emptied and keeps its inode. */
static void copy_over(const char *to, const char *from, size_t most_bytes)
{
    cvd_text bytes = {0};
    cvd_error err;
    assert_ok(cvd_file_read(&bytes, from, most_bytes, &err), &err);
    const int file = open(to, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    ck_assert_int_eq(write(file, bytes.data, bytes.length), bytes.length);
    close(file);
    cvd_text_free(&bytes);
}

static bool copy_over_meanwhile(cvd_sql *sql, void *count)
{
    copy_over(CACHE, "pinned.db", 8192);
    return count_bans(sql, count);
}

START_TEST(a_cache_that_is_copied_over_is_read_anew)
{
    /* One commit each, so that their headers are the same. */
    ck_assert_int_eq(rule(&(setup){{{PLAIN, QUICK}}, .caches = {"pinned.db"}}, "+quick", "*"),
                     CVD_OK);
    ck_assert_int_eq(rule(&(setup){.caches = {"banned.db"}}, "-quick", NULL), CVD_OK);
    cvd_cache *cache;
    cvd_error err;
    int64_t bans = -1;
    assert_ok(cvd_cache_create(&cache, CACHE, true, &err), &err);
    copy_over(CACHE, "pinned.db", SIZE_MAX);
    ck_assert(cvd_cache_read(cache, count_bans, &bans) && bans == 0);
    copy_over(CACHE, "banned.db", SIZE_MAX);
    ck_assert(cvd_cache_read(cache, count_bans, &bans) && bans == 1);

    ck_assert(!cvd_cache_read(cache, copy_over_meanwhile, &bans));
    ck_assert_int_eq(cvd_cache_take_trouble(cache), CVD_CACHE_UNREADABLE);
    ck_assert(!cvd_cache_read(cache, count_bans, &bans));
    copy_over(CACHE, "banned.db", SIZE_MAX);
    ck_assert(cvd_cache_read(cache, count_bans, &bans) && bans == 1);
    cvd_cache_destroy(cache);
}
END_TEST

/* It also checks that nobody could set the file aside during the transaction. */
static bool read_sync_level(cvd_sql *sql, void *level)
{
    *(int64_t *)level = cvd_sql_run(sql, "PRAGMA synchronous", NULL, 0);
    const int folder = open(".", O_RDONLY);
    ck_assert_int_ne(flock(folder, LOCK_EX | LOCK_NB), 0);
    close(folder);
    return true;
}

START_TEST(every_commit_waits_for_the_disk)
{
    enum { EXTRA = 3 };
    cvd_cache *cache;
    cvd_error err;
    int64_t tuning = 0, command = 0;
    assert_ok(cvd_cache_create(&cache, CACHE, true, &err), &err);
    ck_assert(cvd_cache_write(cache, read_sync_level, &tuning));
    cvd_cache_destroy(cache);
    assert_ok(cvd_cache_use(CACHE, CVD_CACHE_CHANGE, read_sync_level, &command, &err), &err);
    ck_assert(tuning == EXTRA && command == EXTRA);
}
END_TEST

START_TEST(damage_found_late_means_that_not_all_is_stored)
{
    setup how = {{{PLAIN, QUICK}}, "cd"};
    tune_to(&how, "quick quick");
    query(CACHE, "ALTER TABLE results RENAME COLUMN spread TO lost");
    assert_serves_with_one_warning(&large, "is damaged"); /* batch 1's plan went with the file */
    ck_assert(tune_to(&large, "quick quick").counts.all_stored);
}
END_TEST

START_TEST(a_read_only_folder_is_read)
{
    tune_to(&small, "quick");
    const uint64_t before = file_hash(CACHE);
    ck_assert(chmod(CACHE, _i ? 0400 : 0600) == 0 && chmod(".", 0500) == 0);
    drop_privileges();
    const outcome warm = tune_to(&small, "quick");
    ck_assert(warm.counts.all_stored && warm.counts.races == 0 && warm.warnings == 0);
    assert_serves_with_one_warning(&large, "cannot be written");
    ck_assert_uint_eq(file_hash(CACHE), before);
    chmod(".", 0700);
}
END_TEST

START_TEST(a_cache_that_stays_locked_fails_a_start_in_every_mode)
{
    tune_to(&small, "quick");
    sqlite3 *holder;
    ck_assert_int_eq(sqlite3_open(CACHE, &holder), SQLITE_OK);
    ck_assert_int_eq(sqlite3_exec(holder, "BEGIN EXCLUSIVE", NULL, NULL, NULL), SQLITE_OK);
    const cvd_tuning_mode modes[] = {CVD_TUNING_RACE, CVD_TUNING_HEURISTIC, CVD_TUNING_FROZEN};
    setup how = small;
    how.time.skips_sleeps = true;
    for (size_t i = 0; i < sizeof modes / sizeof *modes; i++) {
        how.mode = modes[i];
        const outcome run = tune(&how);
        ck_assert_int_eq(run.status, CVD_EBUSY);
        assert_contains(run.err.text, CACHE " is still locked");
    }
    sqlite3_close(holder);
}
END_TEST

START_TEST(a_write_lock_costs_a_warning)
{
    tune_to(&small, "quick");
    sqlite3 *holder;
    ck_assert_int_eq(sqlite3_open(CACHE, &holder), SQLITE_OK);
    ck_assert_int_eq(sqlite3_exec(holder, "BEGIN IMMEDIATE", NULL, NULL, NULL), SQLITE_OK);
    setup how = large;
    how.time.skips_sleeps = true;
    assert_serves_with_one_warning(&how, "locked");
    sqlite3_close(holder);
    ck_assert_uint_eq(tune_to(&small, "quick").counts.races, 0);
}
END_TEST

START_TEST(a_cache_that_cannot_grow_keeps_what_it_has)
{
    tune_to(&small, "quick");
    struct stat info;
    ck_assert_int_eq(stat(CACHE, &info), 0);
    signal(SIGXFSZ, SIG_IGN);
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){info.st_size, info.st_size}), 0);
    setup how = large;
    how.script.algorithms[1].extra_configs = 30;
    assert_serves_with_one_warning(&how, "cannot be written");
    ck_assert_int_eq(query(CACHE, "SELECT integrity_check = 'ok' FROM pragma_integrity_check"), 1);
    ck_assert_uint_eq(tune_to(&small, "quick").counts.races, 0);
}
END_TEST

START_TEST(a_killed_writers_transaction_is_undone)
{
    tune_to(&small, "quick");
    const pid_t writer = fork();
    if (writer == 0) {
        sqlite3 *db;
        sqlite3_open(CACHE, &db);
        sqlite3_exec(db, "BEGIN; DELETE FROM plans; DELETE FROM results", NULL, NULL, NULL);
        sqlite3_db_cacheflush(db);
        raise(SIGKILL);
    }
    ck_assert_int_eq(waitpid(writer, NULL, 0), writer);
    ck_assert_int_eq(access(CACHE "-journal", F_OK), 0);
    setup how = small;
    how.mode = CVD_TUNING_FROZEN;
    ck_assert_int_eq(tune_to(&how, "quick").warnings, 0);
}
END_TEST

START_TEST(only_the_last_of_several_caches_is_written_and_it_counts_most)
{
    setup how = {{{PLAIN, QUICK}}, .caches = {"shipped.db"}};
    tune_to(&how, "quick");
    const uint64_t shipped = file_hash("shipped.db");

    how.caches[1] = CACHE;
    ck_assert_uint_eq(tune_to(&how, "quick").counts.races, 0);
    ck_assert_int_ne(access(CACHE, F_OK), 0);

    tune_to(&(setup){{{{"plain", .us = 1}, QUICK}}}, "plain");
    tune_to(&how, "plain");
    how.layers = "cd";
    ck_assert_uint_eq(tune_to(&how, "plain quick").counts.races, 1);
    ck_assert_uint_eq(file_hash("shipped.db"), shipped);

    how.caches[0] = "mistyped.db";
    const outcome run = tune_to(&how, "plain quick");
    ck_assert(run.warnings == 1 && run.counts.all_stored && count_files("mistyped*") == 0);
}
END_TEST

enum { TUNERS = 6 };

START_TEST(tuners_that_share_a_file_agree)
{
    if (_i) {
        tune_to(&small, "quick");
        ck_assert_int_eq(truncate(CACHE, 10000), 0);
    }
    int hashes[2];
    ck_assert_int_eq(pipe(hashes), 0);
    setup how = {{{PLAIN, QUICK, {"other", FAKE_CONV}}}, "cdp", .batches = {1, 2}};
    for (int i = 0; i < TUNERS; i++) {
        how.script.algorithms[2].us = i % 2 ? 10 : 30; /* left alone, they would differ */
        if (fork() == 0) {
            const outcome run = tune(&how);
            const uint64_t hash = run.counts.all_stored ? run.hash : 0;
            if (!hash)
                fputs(run.log, stderr);
            _exit(write(hashes[1], &hash, sizeof hash) != sizeof hash);
        }
    }
    close(hashes[1]);
    while (wait(NULL) > 0)
        continue;
    const outcome later = tune(&how);
    ck_assert_uint_eq(later.counts.races, 0);
    for (int i = 0; i < TUNERS; i++) {
        uint64_t hash = 0;
        ck_assert_int_eq(read(hashes[0], &hash, sizeof hash), sizeof hash);
        ck_assert_uint_eq(hash, later.hash);
    }
    ck_assert_int_eq(query(CACHE, "SELECT count(*) FROM plans"), 2);
    ck_assert_uint_eq(count_files("*.corrupt-*"), _i);
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_path_is_only_a_path, 0, CVD_COUNT(paths));
    tcase_add_test(tests, an_empty_file_becomes_a_cache_in_the_documented_format);
    tcase_add_loop_test(tests, a_file_that_is_not_ours_is_left_as_it_is, 0, CVD_COUNT(strangers));
    tcase_add_loop_test(tests, a_path_that_cannot_hold_a_cache_costs_a_warning, 0,
                        CVD_COUNT(dead_ends));
    tcase_add_loop_test(tests, a_damaged_cache_is_set_aside_by_a_race_only, 0, CVD_COUNT(damages));
    tcase_add_loop_test(tests, pins_and_bans_outlive_damage_to_the_rest_of_the_file, 0, 2);
    tcase_add_test(tests, a_plan_lapses_when_one_of_its_candidates_proves_wrong);
    tcase_add_test(tests, a_cache_that_is_copied_over_is_read_anew);
    tcase_add_test(tests, every_commit_waits_for_the_disk);
    tcase_add_test(tests, damage_found_late_means_that_not_all_is_stored);
    tcase_add_loop_test(tests, a_read_only_folder_is_read, 0, 2);
    tcase_add_test(tests, a_cache_that_stays_locked_fails_a_start_in_every_mode);
    tcase_add_test(tests, a_write_lock_costs_a_warning);
    tcase_add_test(tests, a_cache_that_cannot_grow_keeps_what_it_has);
    tcase_add_test(tests, a_killed_writers_transaction_is_undone);
    tcase_add_test(tests, only_the_last_of_several_caches_is_written_and_it_counts_most);
    tcase_add_loop_test(tests, tuners_that_share_a_file_agree, 0, 2);
}

int main(int argc, char **argv)
{
    return rig_main(argc, argv, "cache", add_tests);
}
