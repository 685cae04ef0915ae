/* A stand-in for the CUDA module: the CPU backend under a GPU's name, steered by files in the
 * folder $CONVD_TEST_GPU_FOLDER, so that tests of queues and faults depend on no device's speed.
 *   hold     while it exists, a batch does not end
 *   broken   while it exists, every batch fails
 *   full     while it exists, there is no memory
 *   room     if it exists, holds the most blocks of memory that may be in use at once
 *   crawl    while it exists, a batch that is held still shows progress, as a slow CPU's does
 *   slow     if it exists, holds the milliseconds that each run of a network takes
 *   alone    if it exists, one process at a time may use memory or streams, as in exclusive mode
 *   batches  gets a line "DEVICE ROWS" as each batch starts
 * A handle of shared memory is the name of a file there, padded with zeros to 64 bytes. */
#include "cpu/cpu.h"

#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

__attribute__((visibility("default"))) const cvd_backend *cvd_module_backend(void);

static cvd_backend fake;
static _Atomic long blocks_in_use;

typedef struct {
    char text[PATH_MAX];
} path;

static path path_of(const char *name)
{
    path result;
    const char *folder = getenv("CONVD_TEST_GPU_FOLDER");
    snprintf(result.text, sizeof result.text, "%s/%s", folder ? folder : ".", name);
    return result;
}

static bool is_set(const char *name)
{
    return access(path_of(name).text, F_OK) == 0;
}

static long read_number(const char *name, long otherwise)
{
    char digits[32];
    FILE *file = fopen(path_of(name).text, "re");
    if (!file)
        return otherwise;
    const bool has_line = fgets(digits, sizeof digits, file) != NULL;
    fclose(file);
    return has_line ? strtol(digits, NULL, 10) : otherwise;
}

static cvd_status open_device(cvd_device **out, const cvd_device_options *options, cvd_error *err)
{
    CVD_TRY(cvd_cpu_backend.open(out, &(cvd_device_options){.threads = 1}, err));
    (*out)->backend = &fake;
    (*out)->peak_flops_per_s[CVD_FP32] = 1e12;
    (*out)->peak_bytes_per_s = 1e11;
    snprintf((*out)->spec, sizeof(*out)->spec, "cuda:%d", options->ordinal);
    return CVD_OK;
}

/* Like a CUDA context, the lock lasts until the process ends. */
static cvd_status open_context(cvd_error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static int file = -1;
    pthread_mutex_lock(&lock);
    if (file < 0)
        file = open(path_of("alone").text, O_RDONLY | O_CLOEXEC);
    const bool refused = file >= 0 && flock(file, LOCK_EX | LOCK_NB) != 0;
    pthread_mutex_unlock(&lock);
    return refused ? cvd_fail(err, CVD_EDEVICE, "the fake GPU belongs to another process") : CVD_OK;
}

static cvd_status stream_create(cvd_stream **out, cvd_device *device, cvd_error *err)
{
    CVD_TRY(open_context(err));
    return cvd_cpu_backend.stream_create(out, device, err);
}

static cvd_status program_run(cvd_program *program, cvd_error *err)
{
    const long slow_ms = read_number("slow", 0);
    if (slow_ms > 0)
        usleep((useconds_t)slow_ms * 1000);
    return cvd_cpu_backend.program_run(program, err);
}

static cvd_status program_time(cvd_program *program, double *seconds, int count, cvd_error *err)
{
    CVD_TRY(cvd_cpu_backend.program_time(program, seconds, count, err));
    const long claimed_ms = read_number("slow", 0);
    for (int i = 0; claimed_ms > 0 && i < count; i++)
        seconds[i] = (double)claimed_ms * 1e-3;
    return CVD_OK;
}

static uint64_t progress(const cvd_stream *stream)
{
    static _Atomic uint64_t steps;
    (void)stream;
    return is_set("crawl") ? ++steps : steps;
}

static cvd_status alloc(cvd_device *device, cvd_memory_kind kind, size_t bytes, void **out,
                        cvd_error *err)
{
    CVD_TRY(open_context(err));
    if (is_set("full") || blocks_in_use >= read_number("room", LONG_MAX))
        return cvd_fail(err, CVD_ENOMEM, "the fake GPU is full");
    CVD_TRY(cvd_cpu_backend.alloc(device, kind, bytes, out, err));
    blocks_in_use++;
    return CVD_OK;
}

static void release(cvd_device *device, cvd_memory_kind kind, void *memory)
{
    blocks_in_use--;
    cvd_cpu_backend.release(device, kind, memory);
}

static cvd_status ingest(cvd_stream *stream, const cvd_ingest_target *target, const cvd_row *rows,
                         int count, cvd_error *err)
{
    FILE *batches = fopen(path_of("batches").text, "ae");
    if (batches) {
        fprintf(batches, "%s %d\n", stream->device->spec, count);
        fclose(batches);
    }
    return cvd_cpu_backend.ingest(stream, target, rows, count, err);
}

static cvd_status wait_for(cvd_stream *stream, cvd_error *err)
{
    while (is_set("hold"))
        usleep(1000);
    if (is_set("broken"))
        return cvd_fail(err, CVD_EDEVICE, "the fake GPU fell off the bus");
    return cvd_cpu_backend.wait(stream, err);
}

static bool read_gauges(cvd_device *device, cvd_device_reading *out)
{
    (void)device;
    for (int i = 0; i < CVD_GAUGE_COUNT; i++)
        out->gauges[i] = i == CVD_GAUGE_POWER_WATTS ? NAN : 0.5;
    return true;
}

enum {
    HANDLE_BYTES = 64,
    SHARED_BYTES = 1 << 20
}; /* the second is the most that a file may have */

static cvd_status open_shared(cvd_device *device, const void *handle, size_t handle_bytes,
                              size_t bytes, void **d_out, cvd_error *err)
{
    (void)device;
    if (handle_bytes != HANDLE_BYTES)
        return cvd_fail(err, CVD_EINVAL, "`raw_handle` has %zu bytes, expected 64", handle_bytes);
    char name[HANDLE_BYTES + 1] = "";
    memcpy(name, handle, HANDLE_BYTES);
    const int file = open(path_of(name).text, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return cvd_fail(err, CVD_EINVAL, "open `raw_handle`: there is no such memory");
    const size_t available = (size_t)lseek(file, 0, SEEK_END);
    void *memory = bytes <= available
                       ? mmap(NULL, SHARED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                       : MAP_FAILED;
    close(file);
    if (memory == MAP_FAILED)
        return cvd_fail(err, CVD_EINVAL, "`byte_size` is %zu, but the handle has %zu bytes", bytes,
                        available);
    *d_out = memory;
    return CVD_OK;
}

static void close_shared(cvd_device *device, void *d_memory)
{
    (void)device;
    munmap(d_memory, SHARED_BYTES);
}

const cvd_backend *cvd_module_backend(void)
{
    if (!fake.open) {
        fake = cvd_cpu_backend;
        fake.stages_rows = true;
        fake.open = open_device;
        fake.alloc = alloc;
        fake.release = release;
        fake.stream_create = stream_create;
        fake.program_run = program_run;
        fake.program_time = program_time;
        fake.progress = progress;
        fake.ingest = ingest;
        fake.wait = wait_for;
        fake.read_gauges = read_gauges;
        fake.open_shared = open_shared;
        fake.close_shared = close_shared;
    }
    return &fake;
}
