/* maintenance.h: merges, exports and prunes cache files, for `convd cache`. Any trouble with a file
 * is an error, and leaves it as it was. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    int64_t results, plans, rules;
} cvd_row_counts;

/* Adds what the sources hold and `target` lacks, all or nothing, creating it if need be. Where they
 * differ, the target counts, then later sources before earlier ones; but a failure beats a time,
 * and a firm time a provisional one. */
cvd_status cvd_cache_merge(const char *target, const char *const *sources, size_t count,
                           cvd_row_counts *added, cvd_error *err);

/* Merges the sources into a new read-only file, which appears whole or not at all. It replaces an
 * earlier export, though not with an empty one, and no other file. */
cvd_status cvd_cache_export(const char *target, const char *const *sources, size_t count,
                            cvd_row_counts *added, cvd_error *err);

enum { CVD_ANY_AGE = -1 };

/* Deletes the results and plans of revisions that this version of convd has left behind, and,
 * unless older_than_days is CVD_ANY_AGE, the problems and plans that were stored before then. It
 * keeps to the devices whose key holds device_part, in any case. Rules stay. */
cvd_status cvd_cache_prune(const char *path, const char *device_part, int older_than_days,
                           cvd_row_counts *deleted, cvd_error *err);
