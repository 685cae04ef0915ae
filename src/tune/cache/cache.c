/* cache.c: the file keeps SQLite's rollback journal, because a write-ahead log can be read neither
 * from a read-only folder nor over a network file system. */
#include "tune/cache/cache.h"

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "tune/cache/damage.h"
#include "tune/cache/schema.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LOCK_WAIT_MS = 5000, MOST_MOVES = 8 };

/* At a lower level, a power cut could bring back a commit's journal, and so undo the commit. */
static const char WAIT_FOR_DISK[] = "PRAGMA synchronous = EXTRA";

/* From SQLite's file format. */
enum { USER_VERSION_OFFSET = 60, APPLICATION_ID_OFFSET = 68, HEADER_BYTES = 72 };

struct cvd_cache {
    char *path;
    sqlite3 *db;      /* NULL until there is a file that may be opened */
    uint64_t version; /* of the file, when it was last looked at */
    cvd_cache_trouble trouble;
    bool writable;
    bool refused;       /* the file is another program's or schema version's */
    bool damaged;       /* it is ours, and waits to be set aside */
    bool busy;          /* the last wait for its lock ran out, so the next ones do not wait */
    bool exported;      /* as its header says */
    cvd_error *failure; /* if set, it takes the place of the warning */
    bool warned, used, lost_rows;
};

cvd_status cvd_cache_create(cvd_cache **out, const char *path, bool writable, cvd_error *err)
{
    /* SQLite gives these names a meaning of its own. */
    const bool special = path[0] == '\0' || path[0] == ':' || strncmp(path, "file:", 5) == 0;
    cvd_text plain = {0};
    cvd_text_printf(&plain, "%s%s", special ? "./" : "", path);
    cvd_cache *cache = plain.failed ? NULL : calloc(1, sizeof *cache);
    if (!cache) {
        cvd_text_free(&plain);
        return cvd_fail(err, CVD_ENOMEM, "open the cache: out of host memory");
    }
    cache->path = plain.data;
    cache->writable = writable;
    *out = cache;
    return CVD_OK;
}

static void disconnect(cvd_cache *cache)
{
    sqlite3_close(cache->db);
    cache->db = NULL;
}

void cvd_cache_destroy(cvd_cache *cache)
{
    if (!cache)
        return;
    disconnect(cache);
    free(cache->path);
    free(cache);
}

const char *cvd_cache_path(const cvd_cache *cache)
{
    return cache->path;
}

bool cvd_cache_lost_rows(const cvd_cache *cache)
{
    return cache->lost_rows;
}

cvd_cache_trouble cvd_cache_take_trouble(cvd_cache *cache)
{
    const cvd_cache_trouble trouble = cache->trouble;
    cache->trouble = CVD_CACHE_READABLE;
    return trouble;
}

static void note_trouble(cvd_cache *cache, cvd_cache_trouble trouble)
{
    if (trouble > cache->trouble)
        cache->trouble = trouble;
}

static void warn(cvd_cache *cache, const char *trouble, const char *cause)
{
    if (!cache->warned && cache->failure)
        cvd_error_set(cache->failure, CVD_EIO, "tuning cache %s %s (%s)", cache->path, trouble,
                      cause);
    else if (!cache->warned)
        cvd_log_warning("tuning cache %s %s (%s); %s", cache->path, trouble, cause,
                        !cache->writable || (cache->damaged && cache->exported)
                            ? "going on without it"
                        : cache->damaged ? "a race will set it aside and start a new one"
                                         : "new results are kept in memory only");
    cache->warned = true;
}

static bool refuse(cvd_cache *cache, const char *cause)
{
    cache->refused = true;
    warn(cache, "is left untouched", cause);
    return false;
}

static bool accept_stamp(cvd_cache *cache, int64_t application_id, int64_t version)
{
    cache->exported = application_id == CVD_EXPORT_APPLICATION_ID;
    if (application_id != CVD_CACHE_APPLICATION_ID && !cache->exported)
        return refuse(cache, "it is a database that convd did not write");
    if (version == CVD_CACHE_SCHEMA_VERSION)
        return true;
    char cause[96];
    snprintf(cause, sizeof cause, "its schema version is %lld, %s this convd's %d",
             (long long)version, version > CVD_CACHE_SCHEMA_VERSION ? "newer than" : "not",
             CVD_CACHE_SCHEMA_VERSION);
    return refuse(cache, cause);
}

static int64_t big_endian(const unsigned char *bytes)
{
    return (int64_t)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
}

/* Whether SQLite may open the file. Merely opening another program's database would replay its
 * journal, so this looks at the header first. An empty file is a cache about to be made. */
static bool inspect(cvd_cache *cache, bool creating)
{
    struct stat info;
    if (stat(cache->path, &info) == 0 && !S_ISREG(info.st_mode))
        return refuse(cache, "it is not a regular file");
    const int file = open(cache->path, O_RDONLY | O_CLOEXEC);
    if (file < 0 && errno == ENOENT && cache->writable && (creating || !cache->failure))
        return creating;
    unsigned char header[HEADER_BYTES];
    const ssize_t count = file < 0 ? -1 : read(file, header, sizeof header);
    if (count < 0)
        warn(cache, "cannot be read", strerror(errno));
    if (file >= 0)
        close(file);
    if (count <= 0)
        return count == 0;
    if (count < HEADER_BYTES || memcmp(header, "SQLite format 3", 16) != 0)
        return refuse(cache, "it is not a database");
    return accept_stamp(cache, big_endian(header + APPLICATION_ID_OFFSET),
                        big_endian(header + USER_VERSION_OFFSET));
}

static bool make_folders(cvd_cache *cache)
{
    for (char *slash = strchr(cache->path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        const bool made = access(cache->path, F_OK) != 0 && mkdir(cache->path, 0777) == 0;
        const int cause = errno;
        cvd_error ignored; /* a failing disk fails the commit too */
        if (made)
            cvd_file_sync_folder(cache->path, &ignored);
        const bool there = access(cache->path, F_OK) == 0;
        *slash = '/';
        if (!there) {
            warn(cache, "cannot be given a folder", strerror(cause));
            return false;
        }
    }
    return true;
}

static bool connect(cvd_cache *cache, bool creating)
{
    if (cache->refused || cache->damaged)
        return false;
    if (cache->db)
        return true;
    cache->exported = false;
    if (!inspect(cache, creating) || (creating && !make_folders(cache)))
        return false;
    /* Even a reader opens it for writing, so that it can roll back a killed writer's journal. */
    const int flags = !cache->writable || cache->exported
                          ? SQLITE_OPEN_READONLY
                          : SQLITE_OPEN_READWRITE | (creating ? SQLITE_OPEN_CREATE : 0);
    /* An export never changes, so it needs no locks, which some network file systems refuse. */
    const int code =
        sqlite3_open_v2(cache->path, &cache->db, flags, cache->exported ? "unix-none" : NULL);
    if (code != SQLITE_OK) {
        const int cause = cache->db ? sqlite3_system_errno(cache->db) : 0;
        /* After failing to create a file, SQLite tries to read it, and reports that failure. */
        warn(cache, creating ? "cannot be created" : "cannot be opened",
             cause == ENOENT && creating ? "its folder cannot be written"
             : cause                     ? strerror(cause)
                                         : sqlite3_errstr(code));
        disconnect(cache);
        return false;
    }
    sqlite3_extended_result_codes(cache->db, 1);
    sqlite3_db_config(cache->db, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
    /* Some builds of SQLite map the file, and would get SIGBUS if it were copied over. */
    sqlite3_file_control(cache->db, "main", SQLITE_FCNTL_MMAP_SIZE, &(sqlite3_int64){0});
    return true;
}

static bool has_moved(const cvd_cache *cache)
{
    int moved = 0;
    sqlite3_file_control(cache->db, "main", SQLITE_FCNTL_HAS_MOVED, &moved);
    return moved;
}

/* Forgets what was known of the file if another program has written or replaced it. That includes
 * the pages that SQLite holds, since it does not notice every file that is copied over this one. */
static void forget_if_changed(cvd_cache *cache)
{
    const uint64_t version = cvd_file_version(cache->path);
    if (version == cache->version)
        return;
    disconnect(cache);
    cache->refused = cache->damaged = false;
    cache->version = version;
}

/* Connects to the file that has the name now, and gives a lock that keeps it from being set aside.
 * The caller releases that after a success. */
static bool connect_in_place(cvd_cache *cache, bool creating, int *folder_lock)
{
    for (int tries = 0; tries < MOST_MOVES; tries++) {
        forget_if_changed(cache);
        if (!connect(cache, creating))
            return false;
        *folder_lock = cache->exported ? CVD_NO_LOCK : cvd_folder_lock(cache->db, false);
        if (!has_moved(cache))
            return true;
        cvd_folder_unlock(*folder_lock);
        disconnect(cache);
    }
    warn(cache, "cannot be opened", "it is replaced again and again");
    return false;
}

/* Another process that saw the damage may have got there first, and its new file must stay. */
static void set_aside(cvd_cache *cache)
{
    const int folder_lock = cvd_folder_lock(cache->db, true);
    cache->refused =
        !has_moved(cache) && !cvd_damage_set_aside(sqlite3_db_filename(cache->db, "main"));
    cache->warned = cache->refused; /* trouble with the new file gets its own warning */
    cache->damaged = false;
    cvd_folder_unlock(folder_lock);
    disconnect(cache);
}

/* SQLite notices missing pages, but reads the missing end of the last page as zeros. */
static void check_length(cvd_sql *sql)
{
    const int64_t page_bytes = cvd_sql_run(sql, "PRAGMA page_size", NULL, 0);
    sqlite3_file *file = NULL;
    sqlite3_int64 bytes = 0;
    sqlite3_file_control(sql->db, "main", SQLITE_FCNTL_FILE_POINTER, &file);
    if (page_bytes > 0 && file && file->pMethods &&
        file->pMethods->xFileSize(file, &bytes) == SQLITE_OK && bytes % page_bytes != 0)
        cvd_sql_fail(sql, SQLITE_CORRUPT, "it is cut short");
}

/* Inside a transaction, since another process may have made or upgraded the file meanwhile. */
static bool has_tables(cvd_cache *cache, cvd_sql *sql, bool creating)
{
    const int64_t application_id = cvd_sql_run(sql, "PRAGMA application_id", NULL, 0);
    const int64_t version = cvd_sql_run(sql, "PRAGMA user_version", NULL, 0);
    const int64_t objects = cvd_sql_run(sql, "SELECT count(*) FROM sqlite_master", NULL, 0);
    check_length(sql);
    if (sql->code != SQLITE_OK)
        return false;
    if (application_id != 0 || version != 0 || objects != 0)
        return accept_stamp(cache, application_id, version);
    if (creating)
        cvd_schema_create(sql);
    return creating;
}

static void note_failure(cvd_cache *cache, const cvd_sql *sql, bool writing)
{
    const int kind = sql->code & 0xff;
    if (!writing)
        note_trouble(cache, kind == SQLITE_BUSY ? CVD_CACHE_LOCKED : CVD_CACHE_UNREADABLE);
    /* SQLITE_ERROR: a table or column of this schema version is missing. */
    if (kind == SQLITE_CORRUPT || kind == SQLITE_NOTADB || kind == SQLITE_ERROR) {
        /* A file that was empty when it was opened may since have become another program's. */
        if (!has_moved(cache) && !inspect(cache, false))
            return;
        cache->damaged = true;
        cache->lost_rows |= cache->used;
        warn(cache, "is damaged", sql->message);
    } else {
        warn(cache, writing ? "cannot be written" : "cannot be read", sql->message);
    }
}

static bool run_transaction(cvd_cache *cache, bool writing, cvd_transaction *body, void *context)
{
    if (writing && cache->exported) {
        warn(cache, "cannot be written", "it is an export; give another --cache after it");
        return false;
    }
    cvd_sql sql = {.db = cache->db};
    sqlite3_busy_timeout(cache->db, cache->busy ? 0 : LOCK_WAIT_MS);
    if (writing)
        cvd_sql_script(&sql, WAIT_FOR_DISK);
    cvd_sql_script(&sql, writing ? "BEGIN IMMEDIATE" : "BEGIN");
    const bool ran = has_tables(cache, &sql, writing);
    const uint64_t version = cvd_file_version(cache->path);
    const bool found = ran && body(&sql, context);
    /* SQLite's locks keep other writers out, but not a program that copies over the file. */
    if (ran && !writing && cvd_file_version(cache->path) != version && !has_moved(cache))
        sql = (cvd_sql){cache->db, SQLITE_IOERR, "it changed while it was read"};
    if (ran)
        cvd_sql_script(&sql, "COMMIT");
    if (!sqlite3_get_autocommit(cache->db))
        sqlite3_exec(cache->db, "ROLLBACK", NULL, NULL, NULL);

    /* Reads get past another's write lock, so only a write shows that the lock is gone. */
    const bool busy = (sql.code & 0xff) == SQLITE_BUSY;
    cache->busy = busy || (cache->busy && !writing);
    if (sql.code != SQLITE_OK) {
        note_failure(cache, &sql, writing);
        return false;
    }
    cache->used |= found;
    return writing ? ran : found;
}

static bool transact(cvd_cache *cache, bool writing, cvd_transaction *body, void *context)
{
    int folder_lock;
    if (!connect_in_place(cache, writing, &folder_lock)) {
        if (!writing && cache->version != 0)
            note_trouble(cache, CVD_CACHE_UNREADABLE);
        return false;
    }
    const bool done = run_transaction(cache, writing, body, context);
    if (done && writing)
        cache->version = cvd_file_version(cache->path);
    cvd_folder_unlock(folder_lock);
    return done;
}

bool cvd_cache_read(cvd_cache *cache, cvd_transaction *body, void *context)
{
    return transact(cache, false, body, context);
}

void cvd_cache_salvage(cvd_cache *cache, cvd_transaction *body, void *context)
{
    if (!cache->damaged)
        return;
    const int folder_lock = cvd_folder_lock(cache->db, false);
    cvd_sql sql = cvd_damage_open(cache->path);
    body(&sql, context);
    sqlite3_close(sql.db);
    cvd_folder_unlock(folder_lock);
}

bool cvd_cache_write(cvd_cache *cache, cvd_transaction *body, void *context)
{
    if (transact(cache, true, body, context))
        return true;
    if (!cache->damaged || cache->exported)
        return false;
    set_aside(cache);
    return transact(cache, true, body, context);
}

static cvd_status open_strictly(cvd_cache **out, const char *path, cvd_error *err)
{
    CVD_TRY(cvd_cache_create(out, path, true, err));
    (*out)->failure = err;
    (*out)->version = cvd_file_version((*out)->path);
    return CVD_OK;
}

static cvd_status close_strictly(cvd_cache *cache)
{
    const cvd_status status = cache->warned ? CVD_EIO : CVD_OK;
    cvd_cache_destroy(cache);
    return status;
}

cvd_status cvd_cache_use(const char *path, cvd_cache_access access, cvd_transaction *body,
                         void *context, cvd_error *err)
{
    cvd_cache *cache;
    CVD_TRY(open_strictly(&cache, path, err));
    if (connect(cache, access == CVD_CACHE_CREATE))
        transact(cache, access != CVD_CACHE_READ, body, context);
    return close_strictly(cache);
}

cvd_status cvd_cache_compact(const char *path, cvd_error *err)
{
    cvd_cache *cache;
    CVD_TRY(open_strictly(&cache, path, err));
    if (connect(cache, false)) {
        cvd_sql sql = {.db = cache->db};
        sqlite3_busy_timeout(cache->db, LOCK_WAIT_MS);
        cvd_sql_script(&sql, WAIT_FOR_DISK);
        cvd_sql_script(&sql, "VACUUM");
        if (sql.code != SQLITE_OK)
            warn(cache, "cannot be compacted", sql.message);
    }
    return close_strictly(cache);
}

bool cvd_cache_is_export(const char *path)
{
    cvd_cache *cache;
    cvd_error ignored;
    if (open_strictly(&cache, path, &ignored))
        return false;
    inspect(cache, false);
    const bool exported = cache->exported;
    cvd_cache_destroy(cache);
    return exported;
}
