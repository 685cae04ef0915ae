/* file.h: whole files and their paths. Errors give the cause alone; callers add the path.
 * A missing file is CVD_ENOENT. */
#pragma once

#include "base/text.h"

#include <stdint.h>

/* Appends the file, or its first most_bytes, to *out, whose data is then never NULL. Pipes work.
 * A file that is written to meanwhile is CVD_EBUSY. */
cvd_status cvd_file_read(cvd_text *out, const char *path, size_t most_bytes, cvd_error *err);

/* A regular file that is read in parts. The parts are copied and never mapped, because touching a
 * mapping raises SIGBUS once another program has truncated the file. */
typedef struct {
    int descriptor;
    size_t length;
    uint64_t version;
} cvd_file;

/* On success the caller ends *out with cvd_file_close. */
cvd_status cvd_file_open(cvd_file *out, const char *path, cvd_error *err);
void cvd_file_close(cvd_file *file); /* accepts a zeroed one */

/* Reads a part that lies within the file's length. It is CVD_EBUSY if the file has been written to
 * since it was opened, so all parts that are read belong together. */
cvd_status cvd_file_read_at(const cvd_file *file, size_t offset, size_t bytes, void *out,
                            cvd_error *err);

/* A number that changes when the file is written to or replaced; 0 if it is no regular file. */
uint64_t cvd_file_version(const char *path);

/* Sets the error for a file that changed under its reader, and gives CVD_EBUSY. */
cvd_status cvd_file_changed(cvd_error *err);

/* Calls fsync on the file's folder, so that a rename survives a power cut. */
cvd_status cvd_file_sync_folder(const char *path, cvd_error *err);

/* Whether the path ends in the extension, such as ".json", in either case. */
bool cvd_path_has_extension(const char *path, const char *extension);

/* The caller frees what these two give; NULL means that memory ran out. */
char *cvd_path_stem(const char *path);                     /* "a/b.c.json" gives "b.c" */
char *cvd_path_beside(const char *file, const char *path); /* path, seen from the file's folder */
