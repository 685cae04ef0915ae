#include "tune/cache/damage.h"

#include "base/file.h"
#include "base/log.h"
#include "tune/cache/schema.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LOCK_WAIT_MS = 5000, POLL_MS = 2, NAME_BYTES = PATH_MAX + 32 };

int cvd_folder_lock(sqlite3 *db, bool exclusive)
{
    char *name = cvd_path_beside(sqlite3_db_filename(db, "main"), "."); /* with links resolved */
    const int folder = name ? open(name, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : CVD_NO_LOCK;
    free(name);
    for (int waited_ms = 0; folder >= 0 && waited_ms < LOCK_WAIT_MS; waited_ms += POLL_MS) {
        if (flock(folder, (exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB) == 0)
            return folder;
        if (errno != EWOULDBLOCK)
            break;
        sqlite3_sleep(POLL_MS);
    }
    cvd_folder_unlock(folder);
    return CVD_NO_LOCK;
}

void cvd_folder_unlock(int lock)
{
    if (lock != CVD_NO_LOCK)
        close(lock);
}

cvd_sql cvd_damage_open(const char *path)
{
    cvd_sql sql = {0};
    sql.code = sqlite3_open_v2(path, &sql.db, SQLITE_OPEN_READONLY, NULL);
    /* This makes SQLite accept a file that has fewer pages than its header says. */
    cvd_sql_script(&sql, "PRAGMA writable_schema = ON");
    return sql;
}

/* Creates an empty file whose name is the path, the suffix and six random letters. */
static bool create_beside(char name[NAME_BYTES], const char *path, const char *suffix)
{
    snprintf(name, NAME_BYTES, "%s.%s-XXXXXX", path, suffix);
    const int file = mkostemp(name, O_CLOEXEC);
    if (file >= 0)
        close(file);
    return file >= 0;
}

#define RULE_COLUMNS "kind, device_key, problem_key, algorithm, config, note, date"

/* Makes an empty file a cache with the damaged one's rules, and gives how many; -1 on failure. */
static int64_t rescue_rules(const char *damaged, const char *fresh)
{
    cvd_sql from = cvd_damage_open(damaged), to = {0};
    to.code = sqlite3_open_v2(fresh, &to.db, SQLITE_OPEN_READWRITE, NULL);
    cvd_sql_script(&to, "PRAGMA synchronous = FULL; BEGIN");
    cvd_schema_create(&to);
    const int64_t count =
        cvd_sql_copy(&from, "SELECT " RULE_COLUMNS " FROM rules", &to,
                     "INSERT OR IGNORE INTO rules (" RULE_COLUMNS ") VALUES (?, ?, ?, ?, ?, ?, ?)");
    cvd_sql_script(&to, "COMMIT");
    sqlite3_close(from.db);
    sqlite3_close(to.db);
    return to.code == SQLITE_OK ? count : -1;
}

/* With a hard link the cache's name never goes missing. Without links, it renames. */
static bool keep_as(const char *path, const char *aside)
{
    return (unlink(aside) == 0 && link(path, aside) == 0) || rename(path, aside) == 0;
}

bool cvd_damage_set_aside(const char *path)
{
    char fresh[NAME_BYTES], aside[NAME_BYTES];
    struct stat about;
    if (stat(path, &about) != 0 || !create_beside(fresh, path, "partial"))
        return false;
    const int64_t rules = rescue_rules(path, fresh);
    const bool replaced = rules >= 0 && chmod(fresh, about.st_mode & 0777) == 0 &&
                          create_beside(aside, path, "corrupt") && keep_as(path, aside) &&
                          rename(fresh, path) == 0;
    if (!replaced) {
        unlink(fresh);
        return false;
    }
    cvd_error ignored; /* a failing disk fails the commit that follows too */
    cvd_file_sync_folder(path, &ignored);
    cvd_log_info("the damaged tuning cache is now %s; the new one has the %lld pins and bans that "
                 "could be read",
                 aside, (long long)rules);
    return true;
}
