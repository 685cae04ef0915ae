/* threads.h: a pool that spreads a loop over the cores. Several callers take turns.
 */
#pragma once

#include "base/error.h"

#include <stdint.h>

typedef struct cvd_threads cvd_threads;

/* `count` includes the thread that runs a loop, so count - 1 are started. The caller owns *out. */
cvd_status cvd_threads_create(cvd_threads **out, int count, cvd_error *err);
void cvd_threads_destroy(cvd_threads *pool); /* accepts NULL; no loop may be running */

/* Does items [first, end). No two of a loop's calls that run at once have the same slot, which is
 * below the pool's count and so can index scratch memory. */
typedef void cvd_loop_body(const void *context, int64_t first, int64_t end, int slot);

/* A number that changes whenever a thread takes a run or a loop ends. Any thread may ask. */
uint64_t cvd_threads_progress(const cvd_threads *pool);

/* Between these two, a caller that has waited for its turn keeps it for as long as it waited. So a
 * small network's loops run together, instead of each waiting for a layer of a large one. The
 * caller must not wait for another meanwhile. */
void cvd_threads_begin_series(void);
void cvd_threads_end_series(cvd_threads *pool);

/* Does `count` items in runs of `grain`, and returns when all are done. Never allocates. */
void cvd_threads_run(cvd_threads *pool, int64_t count, int64_t grain, cvd_loop_body *body,
                     const void *context);
