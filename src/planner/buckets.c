#include "planner/buckets.h"

#include <assert.h>

int cvd_bucket_sizes(const cvd_graph *graph, int max_batch, int out[CVD_MAX_BUCKETS])
{
    assert(max_batch >= 1 && max_batch <= CVD_MAX_BATCH);
    const int largest = graph->batched ? max_batch : 1;
    int count = 0;
    for (int batch = 1; batch < largest; batch *= 2)
        out[count++] = batch;
    out[count++] = largest;
    return count;
}
