#include "cpu/runtime/quota.h"

#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The file's first two numbers, with 0 for anything else: "max" too. */
static void read_numbers(const char *folder, const char *name, double numbers[2])
{
    char path[2 * PATH_MAX], line[64] = "", *rest = NULL;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (file && !fgets(line, sizeof line, file))
        line[0] = '\0';
    if (file)
        fclose(file);
    numbers[0] = strtod(line, &rest);
    numbers[1] = strtod(rest, NULL);
}

static double folder_cores(const char *folder, bool unified)
{
    double quota[2], period[2];
    read_numbers(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", quota);
    if (!unified) {
        read_numbers(folder, "cpu.cfs_period_us", period);
        quota[1] = period[0];
    }
    return quota[0] > 0 && quota[1] > 0 ? quota[0] / quota[1] : INFINITY;
}

/* A container may see its own cgroup at the top, under a path that is only the host's. */
static double path_cores(const char *root, char *path, bool unified)
{
    double cores = INFINITY;
    for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
        char folder[PATH_MAX + 64];
        *end = '\0';
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s%s", root, unified ? "" : "/cpu", path);
        cores = fmin(cores, folder_cores(folder, unified));
    }
    return cores;
}

static bool lists_cpu(char *controllers)
{
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0)
            return true;
    return false;
}

double cvd_quota_cores(const char *root)
{
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "re");
    double cores = INFINITY;
    while (file && fgets(line, sizeof line, file)) { /* number:controllers:path */
        line[strcspn(line, "\n")] = '\0';
        char *path = line;
        strsep(&path, ":");
        char *controllers = strsep(&path, ":");
        if (!path)
            continue;
        const bool unified = !*controllers;
        if (unified || lists_cpu(controllers))
            cores = fmin(cores, path_cores(root, path, unified));
    }
    if (file)
        fclose(file);
    return cores;
}
