/* fast_forward.h: shortens the tuner's waits, so that its real limits can be tested quickly. It
 * replaces poll, clock_gettime and SQLite's sleep in the test program. */
#pragma once

#include <stdbool.h>

typedef struct {
    bool skips_sleeps; /* a sleep returns at once, and moves the monotonic clock on instead */
    int poll_speedup;  /* waits for the racing process are this many times shorter; 0 for as is */
} fast_forward;

/* Holds for this process, until the next call. */
void set_fast_forward(fast_forward wanted);
