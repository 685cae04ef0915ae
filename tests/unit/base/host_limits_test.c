#include "base/arith.h"
#include "base/host_limits.h"
#include "runner.h"

#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* clang-format off */
static const struct {
    const char *why, *cgroups;
    struct { const char *path, *text; } files[3];
    double cores;
} rows[] = {
    {"no quota", "0::/\n", {{"cpu.max", "max 100000\n"}}, INFINITY},
    {"no files", "0::/a/b\n", {{0}}, INFINITY},
    {"a container", "0::/\n", {{"cpu.max", "250000 100000\n"}}, 2.5},
    {"a tighter parent", "0::/a/b:c\n",
     {{"a/cpu.max", "100000 50000\n"}, {"a/b:c/cpu.max", "800000 100000\n"}}, 2},
    {"a tighter child", "0::/a/b\n",
     {{"a/cpu.max", "max 100000\n"}, {"a/b/cpu.max", "50000 100000"}}, 0.5},
    {"version 1, under the host's path", "5:cpuset:/x\n4:cpuacct,cpu:/docker/1\n0::/\n",
     {{"cpu/cpu.cfs_quota_us", "300000\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}, 3},
    {"version 1, no quota", "1:cpu:/\n",
     {{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}, INFINITY},
    {"another controller's path", "3:cpuset:/a\n1:cpu:/\n",
     {{"cpu/a/cpu.cfs_quota_us", "1000\n"}, {"cpu/a/cpu.cfs_period_us", "1000\n"}}, INFINITY},
    {"nonsense", "\nwhat\n0:\n0::/\n", {{"cpu.max", "100 0"}}, INFINITY},
};
/* clang-format on */

static void write_file(const char *root, const char *folder, const char *name, const char *text)
{
    char path[256];
    snprintf(path, sizeof path, "%s/%s/%s", root, folder, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    fputs(text, file);
    fclose(file);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

START_TEST(the_tightest_quota_counts)
{
    char root[] = "/tmp/convd-quota-XXXXXX";
    ck_assert_ptr_nonnull(mkdtemp(root));
    write_file(root, "proc/self", "cgroup", rows[_i].cgroups);
    for (int i = 0; rows[_i].files[i].path; i++)
        write_file(root, "sys/fs/cgroup", rows[_i].files[i].path, rows[_i].files[i].text);
    const double cores = cvd_quota_cores(root);
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    ck_assert_msg(cores == rows[_i].cores, "%s: %g cores", rows[_i].why, cores);
}
END_TEST

/* clang-format off */
static const struct {
    const char *why, *cgroups;
    struct { const char *path, *text; } files[3];
    double bytes;
} memory_rows[] = {
    {"the host alone", "0::/\n", {{"memory.max", "max\n"}}, 8192},
    {"a limit above the host's", "0::/\n", {{"memory.max", "9000\n"}}, 8192},
    {"cached files are as good as free", "0::/\n",
     {{"memory.max", "5000\n"}, {"memory.current", "4000\n"},
      {"memory.stat", "anon 1\nfile 999\ninactive_file 300\nactive_file 20\n"}}, 1320},
    {"a full parent", "0::/a/b\n",
     {{"a/memory.max", "5000\n"}, {"a/memory.current", "5001\n"}, {"a/b/memory.max", "4000\n"}}, 0},
    {"version 1", "3:memory:/docker/1\n",
     {{"memory/memory.limit_in_bytes", "5000\n"}, {"memory/memory.usage_in_bytes", "3000\n"},
      {"memory/memory.stat", "inactive_file 1\ntotal_inactive_file 500\n"}}, 2500},
};
/* clang-format on */

START_TEST(the_least_memory_that_is_left_counts)
{
    char root[] = "/tmp/convd-quota-XXXXXX";
    ck_assert_ptr_nonnull(mkdtemp(root));
    write_file(root, "proc", "meminfo", "MemFree: 1 kB\nMemAvailable:       8 kB\n");
    write_file(root, "proc/self", "cgroup", memory_rows[_i].cgroups);
    for (int i = 0; i < 3 && memory_rows[_i].files[i].path; i++)
        write_file(root, "sys/fs/cgroup", memory_rows[_i].files[i].path,
                   memory_rows[_i].files[i].text);
    const double bytes = cvd_available_memory_bytes(root);
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    ck_assert_msg(bytes == memory_rows[_i].bytes, "%s: %g bytes", memory_rows[_i].why, bytes);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("host limits");
    TCase *tests = tcase_create("quota");
    tcase_add_loop_test(tests, the_tightest_quota_counts, 0, CVD_COUNT(rows));
    tcase_add_loop_test(tests, the_least_memory_that_is_left_counts, 0, CVD_COUNT(memory_rows));
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
