#include "spy.h"

#include "cpu/cpu.h"
#include "runner.h"

#include <pthread.h>
#include <stdlib.h>

enum { MOST_PINNED_BLOCKS = 64 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards spy */
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

typedef struct {
    cvd_backend backend;
    spy_record record;
    struct {
        uintptr_t start, end;
    } pinned[MOST_PINNED_BLOCKS];
    int pinned_count, allocations_until_failure, held_runs, zeros_last_uploaded;
    bool holding, fail_next_run, flat_costs;
} spy_state;

static spy_state spy;

#define LOCKED(statement)                                                                          \
    do {                                                                                           \
        pthread_mutex_lock(&lock);                                                                 \
        statement;                                                                                 \
        pthread_cond_broadcast(&changed);                                                          \
        pthread_mutex_unlock(&lock);                                                               \
    } while (0)

static spy_stream *record_of(const cvd_stream *stream)
{
    spy_record *record = &spy.record;
    for (int i = 0; i < record->stream_count; i++)
        if (record->streams[i].stream == stream)
            return &record->streams[i];
    if (record->stream_count == SPY_MOST_STREAMS)
        abort();
    record->streams[record->stream_count].stream = stream;
    return &record->streams[record->stream_count++];
}

static void note_block(cvd_memory_kind kind, const void *memory, size_t bytes)
{
    spy.record.live_blocks++;
    if (kind == CVD_MEMORY_PINNED && spy.pinned_count < MOST_PINNED_BLOCKS) {
        spy.pinned[spy.pinned_count].start = (uintptr_t)memory;
        spy.pinned[spy.pinned_count++].end = (uintptr_t)memory + bytes;
    }
}

static cvd_status alloc(cvd_device *device, cvd_memory_kind kind, size_t bytes, void **out,
                        cvd_error *err)
{
    bool fails;
    LOCKED(fails = --spy.allocations_until_failure == 0);
    if (fails)
        return cvd_fail(err, CVD_ENOMEM, "the spy has no memory");
    CVD_TRY(cvd_cpu_backend.alloc(device, kind, bytes, out, err));
    LOCKED(note_block(kind, *out, bytes));
    return CVD_OK;
}

static void release(cvd_device *device, cvd_memory_kind kind, void *memory)
{
    LOCKED(spy.record.live_blocks--);
    cvd_cpu_backend.release(device, kind, memory);
}

static cvd_status upload(cvd_device *device, void *d_to, const void *from, size_t bytes,
                         cvd_error *err)
{
    int zeros = 0;
    for (size_t i = 0; i < bytes / sizeof(float); i++)
        zeros += ((const float *)from)[i] == 0;
    LOCKED(spy.zeros_last_uploaded = zeros);
    return cvd_cpu_backend.upload(device, d_to, from, bytes, err);
}

static cvd_status program_create(cvd_program **out, cvd_stream *stream, const cvd_launch *launches,
                                 size_t count, cvd_error *err)
{
    LOCKED(spy.record.programs++);
    return cvd_cpu_backend.program_create(out, stream, launches, count, err);
}

static cvd_status program_time(cvd_program *program, double *seconds, int count, cvd_error *err)
{
    LOCKED(spy.record.inputs_timed_zero += spy.zeros_last_uploaded;
           spy.record.replays_last_timed = count);
    CVD_TRY(cvd_cpu_backend.program_time(program, seconds, count, err));
    for (int i = 0; spy.flat_costs && i < count; i++)
        seconds[i] = 1e-9;
    return CVD_OK;
}

static void note_row(const cvd_stream *stream, const cvd_row *row)
{
    const unsigned type = row->type == CVD_TYPE_UINT8 ? 2 : row->type;
    record_of(stream)->forms_ingested |= 1U << (2 * type + row->channels_last);
    for (int i = 0; i < spy.pinned_count; i++)
        if ((uintptr_t)row->data >= spy.pinned[i].start && (uintptr_t)row->data < spy.pinned[i].end)
            return;
    spy.record.rows_unpinned++;
}

static cvd_status ingest(cvd_stream *stream, const cvd_ingest_target *target, const cvd_row *rows,
                         int count, cvd_error *err)
{
    for (int i = 0; i < count; i++)
        LOCKED(note_row(stream, &rows[i]));
    return cvd_cpu_backend.ingest(stream, target, rows, count, err);
}

static cvd_status program_run(cvd_program *program, cvd_error *err)
{
    pthread_mutex_lock(&lock);
    record_of(program->stream)->runs++;
    spy.held_runs++;
    pthread_cond_broadcast(&changed);
    while (spy.holding)
        pthread_cond_wait(&changed, &lock);
    spy.held_runs--;
    const bool fails = spy.fail_next_run;
    spy.fail_next_run = false;
    pthread_mutex_unlock(&lock);
    if (fails)
        return cvd_fail(err, CVD_EDEVICE, "the spy broke the device");
    return cvd_cpu_backend.program_run(program, err);
}

static cvd_status egress(cvd_stream *stream, const cvd_view *view, const void *d_data, int count,
                         cvd_type type, void *to, cvd_error *err)
{
    LOCKED(record_of(stream)->egresses++);
    return cvd_cpu_backend.egress(stream, view, d_data, count, type, to, err);
}

static cvd_status wait_for(cvd_stream *stream, cvd_error *err)
{
    LOCKED(record_of(stream)->waits++);
    return cvd_cpu_backend.wait(stream, err);
}

cvd_device *spy_open(void)
{
    spy = (spy_state){.backend = cvd_cpu_backend};
    spy.backend.stages_rows = true;
    spy.backend.alloc = alloc;
    spy.backend.release = release;
    spy.backend.upload = upload;
    spy.backend.program_create = program_create;
    spy.backend.program_time = program_time;
    spy.backend.ingest = ingest;
    spy.backend.program_run = program_run;
    spy.backend.egress = egress;
    spy.backend.wait = wait_for;

    cvd_device *device;
    cvd_error err;
    assert_ok(cvd_cpu_backend.open(&device, &(cvd_device_options){.threads = 1}, &err), &err);
    device->backend = &spy.backend;
    return device;
}

spy_record spy_read(void)
{
    spy_record record;
    LOCKED(record = spy.record);
    return record;
}

void spy_forget_streams(void)
{
    LOCKED(spy.record.stream_count = spy.record.programs = spy.pinned_count = 0);
}

void spy_fail_allocation(int ordinal)
{
    LOCKED(spy.allocations_until_failure = ordinal);
}

void spy_flatten_costs(void)
{
    LOCKED(spy.flat_costs = true);
}

void spy_fail_next_run(void)
{
    LOCKED(spy.fail_next_run = true);
}

void spy_hold(void)
{
    LOCKED(spy.holding = true);
}

void spy_wait_for_held_runs(int count)
{
    LOCKED(while (spy.held_runs < count) pthread_cond_wait(&changed, &lock));
}

void spy_let_go(void)
{
    LOCKED(spy.holding = false);
}
