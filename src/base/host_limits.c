#include "base/host_limits.h"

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

/* The number after a name at the start of a line, or `otherwise`. */
static double read_field(const char *folder, const char *file_name, const char *name,
                         double otherwise)
{
    char path[2 * PATH_MAX], line[128];
    snprintf(path, sizeof path, "%s/%s", folder, file_name);
    FILE *file = fopen(path, "re");
    double value = otherwise;
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, name, strlen(name)) == 0)
            value = strtod(line + strlen(name), NULL);
    if (file)
        fclose(file);
    return value;
}

/* A group's usage includes cached files, which the kernel drops when memory is short. */
static double folder_memory_bytes(const char *folder, bool unified)
{
    double limit[2], used[2];
    read_numbers(folder, unified ? "memory.max" : "memory.limit_in_bytes", limit);
    if (limit[0] <= 0)
        return INFINITY;
    read_numbers(folder, unified ? "memory.current" : "memory.usage_in_bytes", used);
    const double cached =
        read_field(folder, "memory.stat", unified ? "active_file " : "total_active_file ", 0) +
        read_field(folder, "memory.stat", unified ? "inactive_file " : "total_inactive_file ", 0);
    return fmax(0, limit[0] - used[0] + cached);
}

typedef struct {
    const char *name;
    double (*read)(const char *folder, bool unified);
} controller;

/* A container may see its own cgroup at the top, under a path that is only the host's. */
static double least_on_path(const char *root, const controller *of, char *path, bool unified)
{
    double least = INFINITY;
    for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
        char folder[PATH_MAX + 64];
        *end = '\0';
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, unified ? "" : of->name,
                 path);
        least = fmin(least, of->read(folder, unified));
    }
    return least;
}

static bool lists(char *controllers, const controller *wanted)
{
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, wanted->name) == 0)
            return true;
    return false;
}

static double least_allowed(const char *root, const controller *of)
{
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "re");
    double least = INFINITY;
    while (file && fgets(line, sizeof line, file)) { /* number:controllers:path */
        line[strcspn(line, "\n")] = '\0';
        char *path = line;
        strsep(&path, ":");
        char *controllers = strsep(&path, ":");
        if (!path)
            continue;
        const bool unified = !*controllers;
        if (unified || lists(controllers, of))
            least = fmin(least, least_on_path(root, of, path, unified));
    }
    if (file)
        fclose(file);
    return least;
}

double cvd_quota_cores(const char *root)
{
    return least_allowed(root, &(controller){"cpu", folder_cores});
}

double cvd_available_memory_bytes(const char *root)
{
    const double host_kib = read_field(root, "proc/meminfo", "MemAvailable:", INFINITY);
    return fmin(host_kib * 1024, least_allowed(root, &(controller){"memory", folder_memory_bytes}));
}
