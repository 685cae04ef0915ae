/* arena.h: lays buffers out in one arena, so that those with disjoint lifetimes share memory. */
#pragma once

#include "base/error.h"

#include <stddef.h>

typedef struct {
    size_t bytes;
    int first_step, last_step; /* it is in use during both, and between them */
    size_t offset_bytes;       /* the result: a multiple of CVD_ALIGNMENT */
} cvd_buffer;

/* The buffers come in order of first_step. Each takes the most recently freed room that fits, which
 * is the likeliest to be in the device's cache still. Time is O(count log count). */
cvd_status cvd_arena_place(cvd_buffer *buffers, int count, size_t *arena_bytes, cvd_error *err);
