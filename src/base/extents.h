/* extents.h: hands out parts of a range of bytes, lowest first. The caller supplies the lock. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    size_t offset, bytes;
} cvd_extent;

typedef struct {
    cvd_extent *gaps; /* the free parts in order; no two touch */
    size_t gap_count, capacity, taken_count;
    size_t total_bytes, free_bytes;
} cvd_extents;

bool cvd_extents_init(cvd_extents *extents, size_t bytes); /* false if the host has no memory */
void cvd_extents_free(cvd_extents *extents);               /* accepts a zeroed one */

/* False if no gap is large enough. An offset is as well aligned as all the sizes are. */
bool cvd_extents_take(cvd_extents *extents, size_t bytes, cvd_extent *out);
void cvd_extents_give_back(cvd_extents *extents, cvd_extent extent);
