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

int main(void)
{
    Suite *suite = suite_create("quota");
    TCase *tests = tcase_create("quota");
    tcase_add_loop_test(tests, the_tightest_quota_counts, 0, CVD_COUNT(rows));
    suite_add_tcase(suite, tests);
    return run_suite(suite);
}
