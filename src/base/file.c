#include "base/file.h"

#include "base/arith.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* The kernel dates writes by a clock that ticks at least this often. */
enum { TICK_NS = 10000000 };

static cvd_status fail_with(int code, cvd_error *err)
{
    if (code == ENOENT)
        return cvd_fail(err, CVD_ENOENT, "no such file");
    if (code == EISDIR)
        return cvd_fail(err, CVD_EINVAL, "this is a folder, not a file");
    return cvd_fail(err, CVD_EIO, "cannot read the file: %s", strerror(code));
}

cvd_status cvd_file_changed(cvd_error *err)
{
    return cvd_fail(err, CVD_EBUSY,
                    "the file changed while it was read; try again when it has been written");
}

/* The time of the last status change is left out, since renaming another file over this one changes
 * that, and does a reader no harm. */
static uint64_t version_of(const struct stat *about)
{
    if (!S_ISREG(about->st_mode))
        return 0;
    const uint64_t parts[] = {about->st_dev, about->st_ino, (uint64_t)about->st_size,
                              (uint64_t)about->st_mtim.tv_sec, (uint64_t)about->st_mtim.tv_nsec};
    uint64_t version = 0;
    for (size_t i = 0; i < CVD_COUNT(parts); i++) {
        version = (version ^ parts[i]) * UINT64_C(0x9e3779b97f4a7c15);
        version ^= version >> 32;
    }
    return version | 1;
}

uint64_t cvd_file_version(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 ? version_of(&about) : 0;
}

static bool has_version(int descriptor, uint64_t version)
{
    struct stat about;
    return fstat(descriptor, &about) == 0 && version_of(&about) == version;
}

/* A write in the same tick as the one before it would leave the file's time as it is. So a file
 * that has only just been written is not read until that tick is over. */
static void await_next_tick(const struct stat *about)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const double age_ns = difftime(now.tv_sec, about->st_mtim.tv_sec) * 1e9 +
                          (double)(now.tv_nsec - about->st_mtim.tv_nsec);
    if (about->st_size > 0 && age_ns >= 0 && age_ns < 2 * TICK_NS)
        nanosleep(&(struct timespec){.tv_nsec = (long)(2 * TICK_NS - age_ns)}, NULL);
}

cvd_status cvd_file_read(cvd_text *out, const char *path, size_t most_bytes, cvd_error *err)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return fail_with(errno, err);
    struct stat about = {0};
    if (fstat(fileno(file), &about) == 0)
        await_next_tick(&about);
    char block[16384];
    size_t count;
    do {
        count = fread(block, 1, most_bytes < sizeof block ? most_bytes : sizeof block, file);
        cvd_text_append(out, block, count);
        most_bytes -= count;
    } while (count == sizeof block && !out->failed);
    const int code = ferror(file) ? errno : 0;
    const bool changed = !has_version(fileno(file), version_of(&about));
    fclose(file);
    if (out->failed)
        return cvd_fail(err, CVD_ENOMEM, "out of memory for the file");
    return code ? fail_with(code, err) : changed ? cvd_file_changed(err) : CVD_OK;
}

static cvd_status check_regular(int descriptor, struct stat *about, cvd_error *err)
{
    if (fstat(descriptor, about) != 0)
        return fail_with(errno, err);
    if (S_ISDIR(about->st_mode))
        return fail_with(EISDIR, err);
    if (!S_ISREG(about->st_mode))
        return cvd_fail(err, CVD_EINVAL, "this is a pipe or a device, not a regular file");
    return CVD_OK;
}

cvd_status cvd_file_open(cvd_file *out, const char *path, cvd_error *err)
{
    /* Without O_NONBLOCK, opening a pipe would wait for its writer. */
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return fail_with(errno, err);
    struct stat about;
    const cvd_status status = check_regular(descriptor, &about, err);
    if (status != CVD_OK) {
        close(descriptor);
        return status;
    }
    await_next_tick(&about);
    *out = (cvd_file){descriptor, (size_t)about.st_size, version_of(&about)};
    return CVD_OK;
}

void cvd_file_close(cvd_file *file)
{
    if (file->version)
        close(file->descriptor);
    *file = (cvd_file){0};
}

cvd_status cvd_file_read_at(const cvd_file *file, size_t offset, size_t bytes, void *out,
                            cvd_error *err)
{
    for (size_t done = 0; done < bytes;) {
        const ssize_t count =
            pread(file->descriptor, (char *)out + done, bytes - done, (off_t)(offset + done));
        if (count == 0)
            return cvd_file_changed(err);
        if (count < 0 && errno != EINTR)
            return fail_with(errno, err);
        done += count > 0 ? (size_t)count : 0;
    }
    return has_version(file->descriptor, file->version) ? CVD_OK : cvd_file_changed(err);
}

cvd_status cvd_file_sync_folder(const char *path, cvd_error *err)
{
    char *name = cvd_path_beside(path, ".");
    const int folder = name ? open(name, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    /* Some file systems cannot sync a folder, and a folder may be writable without being readable.
     */
    const bool failed = folder >= 0 && fsync(folder) != 0 && errno != EINVAL;
    const int code = errno;
    if (folder >= 0)
        close(folder);
    free(name);
    return failed ? cvd_fail(err, CVD_EIO, "cannot sync its folder: %s", strerror(code)) : CVD_OK;
}

static const char *last_component(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool cvd_path_has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(last_component(path), '.');
    return dot && strcasecmp(dot, extension) == 0;
}

char *cvd_path_stem(const char *path)
{
    const char *name = last_component(path), *dot = strrchr(name, '.');
    return dot && dot > name ? strndup(name, (size_t)(dot - name)) : strdup(name);
}

char *cvd_path_beside(const char *file, const char *path)
{
    const int folder_bytes = path[0] == '/' ? 0 : (int)(last_component(file) - file);
    char *joined;
    return asprintf(&joined, "%.*s%s", folder_bytes, file, path) < 0 ? NULL : joined;
}
