#include "engine/policy.h"

#include "base/arith.h"

/* These overestimate an upload's time, since starting early costs less than an idle device. */
enum { WAKE_NS = 50000, COPY_CALL_NS = 4000, BUS_BYTES_PER_NS = 25 };

int cvd_bucket_for(const cvd_buckets *buckets, int rows)
{
    int bucket = 0;
    while (buckets->rows[bucket] < rows)
        bucket++;
    return bucket;
}

int cvd_batch_limit(const cvd_buckets *buckets, int waiting_rows, int first_rows)
{
    const int rows = (int)cvd_min(waiting_rows, cvd_largest_bucket(buckets));
    const int padded = cvd_bucket_for(buckets, rows), smaller = padded - 1;
    if (buckets->rows[padded] == rows || buckets->rows[smaller] < first_rows)
        return rows;
    const bool padding_pays =
        rows * buckets->cost_ns[smaller] >= buckets->rows[smaller] * buckets->cost_ns[padded];
    return padding_pays ? rows : buckets->rows[smaller];
}

/* If a row costs over twice what it does in the largest bucket, the device is partly idle. */
static bool fills_device(const cvd_buckets *buckets, int bucket)
{
    const int last = buckets->count - 1;
    return buckets->cost_ns[bucket] * buckets->rows[last] <=
           2 * buckets->cost_ns[last] * buckets->rows[bucket];
}

int64_t cvd_pace_start(cvd_pace *pace, const cvd_buckets *buckets, int rows, size_t upload_bytes,
                       int64_t now_ns)
{
    const int bucket = cvd_bucket_for(buckets, rows);
    if (!fills_device(buckets, bucket))
        return 0;
    const int64_t cost_ns = buckets->cost_ns[bucket];
    pace->booked_ns += cost_ns;
    pace->upload_ns =
        WAKE_NS + (int64_t)rows * COPY_CALL_NS + (int64_t)(upload_bytes / BUS_BYTES_PER_NS);
    /* This batch's own upload comes first, and takes about half of the guess. */
    pace->next_start_ns = now_ns + pace->booked_ns - pace->upload_ns / 2;
    return cost_ns;
}

/* The next start is computed again after every batch, so errors in the costs do not add up. */
void cvd_pace_finish(cvd_pace *pace, int64_t booking_ns, int64_t now_ns)
{
    pace->booked_ns -= booking_ns;
    if (booking_ns > 0)
        pace->next_start_ns = now_ns + pace->booked_ns - pace->upload_ns;
}
