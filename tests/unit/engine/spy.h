/* spy.h: the CPU device behind a backend that watches it, and can hold it up or make it fail.
 * A process has one at a time. */
#pragma once

#include "backend/device.h"

enum { SPY_MOST_STREAMS = 8 };

typedef struct {
    const cvd_stream *stream;
    unsigned forms_ingested; /* a bit (1 << (2 * type + channels_last)) for each */
    int runs, egresses, waits;
} spy_stream;

typedef struct {
    spy_stream streams[SPY_MOST_STREAMS];
    int stream_count; /* of those that have run something */
    int programs;
    int live_blocks;        /* of either kind of memory */
    int rows_unpinned;      /* given to ingest from outside pinned memory */
    int inputs_timed_zero;  /* elements of the last upload before a program was timed */
    int replays_last_timed; /* in the last call of program_time */
} spy_record;

cvd_device *spy_open(void);
spy_record spy_read(void);
void spy_forget_streams(void);

/* Every program is then timed the same, so that padding always pays. */
void spy_flatten_costs(void);

/* Allocation number `ordinal`, counted from 1 from now on, finds no memory. */
void spy_fail_allocation(int ordinal);
void spy_fail_next_run(void);

/* While the device is held, every program's run blocks. */
void spy_hold(void);
void spy_wait_for_held_runs(int count);
void spy_let_go(void);
