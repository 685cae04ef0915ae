/* policy.h: how many rows a batch takes, and when it starts. Plain arithmetic: the scheduler
 * supplies the clock and the lock. */
#pragma once

#include "planner/buckets.h"

/* The buckets, smallest first, and how long each takes with the device to itself. */
typedef struct {
    int count;
    int rows[CVD_MAX_BUCKETS];
    int64_t cost_ns[CVD_MAX_BUCKETS];
} cvd_buckets;

static inline int cvd_largest_bucket(const cvd_buckets *buckets)
{
    return buckets->rows[buckets->count - 1];
}

/* The index of the smallest bucket that holds the rows. */
int cvd_bucket_for(const cvd_buckets *buckets, int rows);

/* The most rows to take of those waiting: all that fit, padded, or else just the next smaller
 * bucket if that finishes more rows a second. The rest then join later arrivals. The first request
 * is never split, so the answer is at least first_rows. */
int cvd_batch_limit(const cvd_buckets *buckets, int waiting_rows, int first_rows);

/* What one model has in flight on one device. It starts zeroed.
 *
 * While one batch fills the device, starting another early would not finish it sooner, and would
 * leave it small. So the next batch gathers requests until there is just time to upload it before
 * the device becomes free. */
typedef struct {
    int64_t booked_ns;     /* the cost of those that fill the device */
    int64_t upload_ns;     /* of the latest batch, and so probably of the next */
    int64_t next_start_ns; /* on the monotonic clock */
} cvd_pace;

/* Returns the time booked for the batch, to be passed to cvd_pace_finish. */
int64_t cvd_pace_start(cvd_pace *pace, const cvd_buckets *buckets, int rows, size_t upload_bytes,
                       int64_t now_ns);
void cvd_pace_finish(cvd_pace *pace, int64_t booking_ns, int64_t now_ns);
