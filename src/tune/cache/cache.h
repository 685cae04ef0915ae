/* cache.h: transactions on one cache file, which may be missing, locked, damaged or foreign. A
 * failure logs one warning and returns false. One thread uses a cache; processes may share its
 * file. */
#pragma once

#include "base/error.h"
#include "tune/cache/sql.h"

typedef struct cvd_cache cvd_cache;

/* Touches no file: that waits for the first transaction. */
cvd_status cvd_cache_create(cvd_cache **out, const char *path, bool writable, cvd_error *err);
void cvd_cache_destroy(cvd_cache *cache); /* accepts NULL */

const char *cvd_cache_path(const cvd_cache *cache);

/* Returns whether it found or changed anything. It may be run again after a failure. */
typedef bool cvd_transaction(cvd_sql *sql, void *context);

/* True if the body ran, found something and met no failure. Creates nothing. */
bool cvd_cache_read(cvd_cache *cache, cvd_transaction *body, void *context);

/* Reads what it can of a cache that has proved damaged, and does nothing with a sound one. */
void cvd_cache_salvage(cvd_cache *cache, cvd_transaction *body, void *context);

/* True if it was committed and is on the disk. Creates the file and its folder. A damaged cache is
 * set aside, and the pins and bans that can still be read move to the new one. */
bool cvd_cache_write(cvd_cache *cache, cvd_transaction *body, void *context);

typedef enum { CVD_CACHE_READ, CVD_CACHE_CHANGE, CVD_CACHE_CREATE } cvd_cache_access;

/* One transaction for a command that is about the file itself. So trouble is an error, not
 * a warning, and nothing is set aside. Reading an empty file succeeds without running the body. */
cvd_status cvd_cache_use(const char *path, cvd_cache_access access, cvd_transaction *body,
                         void *context, cvd_error *err);

/* Gives the room of deleted rows back to the file system. */
cvd_status cvd_cache_compact(const char *path, cvd_error *err);

/* Whether the file's header is that of an export, of any schema version. */
bool cvd_cache_is_export(const char *path);

typedef enum { CVD_CACHE_READABLE, CVD_CACHE_UNREADABLE, CVD_CACHE_LOCKED } cvd_cache_trouble;

/* The worst that reads have met since the last call. A missing or empty file is readable. */
cvd_cache_trouble cvd_cache_take_trouble(cvd_cache *cache);

/* Whether the file proved damaged after something had been read from it or written to it. */
bool cvd_cache_lost_rows(const cvd_cache *cache);
