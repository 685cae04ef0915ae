/* reserve.h: the engine's large allocations, which models share. Plans are bound to addresses, so a
 * block never grows or moves. A model that fits no block gets a new one, and a block goes with its
 * last user. The caller supplies the lock. */
#pragma once

#include "backend/device.h"
#include "base/extents.h"

#include <sys/queue.h>

/* What a model needs of the memory that models share. */
typedef struct {
    size_t device_bytes;  /* on each worker: the arena, the workspace and the incoming rows */
    size_t output_bytes;  /* on each worker, pinned */
    size_t staging_bytes; /* pinned, for requests' inputs */
} cvd_needs;

/* Raises each figure to at least the other's. */
void cvd_needs_include(cvd_needs *needs, const cvd_needs *other);

typedef struct cvd_block {
    LIST_ENTRY(cvd_block) link;
    cvd_device *device;
    cvd_memory_kind kind;
    void *memory;
    size_t bytes;
    int users;
    /* In a block of staging, the scheduler's lock guards these. */
    cvd_extents extents;
    size_t uploading_bytes;
} cvd_block;

typedef LIST_HEAD(cvd_blocks, cvd_block) cvd_blocks;

typedef struct {
    cvd_device *device;
    cvd_memory_kind kind;
    size_t needed_bytes;
    size_t wanted_bytes;           /* of a new block, if that much can be had */
    const char *purpose, *options; /* for an error: what it is for, and the options that lower it */
} cvd_block_request;

/* Gives the smallest block that is large enough, or else a new one. The host's pages stay
 * untouched, so a block of the CPU's takes only as much memory as has been used. */
cvd_status cvd_block_claim(cvd_blocks *blocks, const cvd_block_request *request, cvd_block **out,
                           cvd_error *err);
void cvd_block_unclaim(cvd_block *block); /* accepts NULL */
size_t cvd_blocks_bytes(const cvd_blocks *blocks);
/* For blocks of ordinary memory that hold nothing: returns all but their first pages to the host.
 */
void cvd_blocks_trim(const cvd_blocks *blocks);
