/* listing.h: what a cache file holds, for people. */
#pragma once

#include "tune/cache/sql.h"
#include "tune/search/problem_table.h"

/* Takes one row of the section "devices", "plans", "rules" or "excluded". Its columns are named as
 * docs/reference/commands.md has them. */
typedef void cvd_listing_reader(const char *section, sqlite3_stmt *row, void *context);

/* Keeps to the devices whose key holds device_part, in any case. */
cvd_status cvd_cache_list(const char *path, const char *device_part, cvd_listing_reader *reader,
                          void *context, cvd_error *err);

/* Whether the file has a result for the candidate. An empty config stands for any. */
bool cvd_cache_mentions(const char *path, const cvd_candidate_name *name);
