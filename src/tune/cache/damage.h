/* damage.h: replaces a damaged cache, even while it is in use, and rescues its pins and bans. */
#pragma once

#include "tune/cache/sql.h"

enum { CVD_NO_LOCK = -1 };

/* Locks the folder of a database. Every transaction shares this lock, and setting a file aside
 * takes it alone. SQLite finds a journal by its name, so a transaction on a file that has been
 * renamed would take the new file's journal for its own, and roll it back and delete it. Gives
 * CVD_NO_LOCK where the folder cannot be locked, or after waiting for 5 s. */
int cvd_folder_lock(sqlite3 *db, bool exclusive);
void cvd_folder_unlock(int lock);

/* Opens a file to read what is left of it, even if it is cut short. The caller closes `db`. */
cvd_sql cvd_damage_open(const char *path);

/* Renames the file to PATH.corrupt-XXXXXX, and puts a cache with its pins and bans in its place.
 * The caller holds the folder's exclusive lock. False if the file stays where it is. */
bool cvd_damage_set_aside(const char *path);
