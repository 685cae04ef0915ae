/* attention.h: a step of the online softmax, with a query in each lane. */
#pragma once

#include "cpu/simd/functions.h"

#include "cpu/kernels.h"

/* e^x for x <= 0. What is too small to matter becomes 0, since subnormal numbers are slow. */
INLINE vec softmax_weight(vec x)
{
    const float negligible = -60;
    return blend(x < negligible, splat(0), exponential(at_least(x, splat(negligible))));
}

/* A NaN among a query's scores reaches its total. */
static void online_softmax(const cvd_online_softmax_args *args)
{
    const cvd_online_softmax_args job = *args;
    for (int64_t query = 0; query < job.queries; query += LANES) {
        float *scores = job.scores + query, *sums = job.sums + query;
        const vec before = load(job.most + query);
        vec most = before;
        for (int64_t key = 0; key < job.keys; key++)
            most = at_least(most, load(scores + key * job.queries));
        const vec shift = blend(most == -INFINITY, splat(0), most); /* all keys so far are hidden */
        const vec kept = softmax_weight(before - shift);
        vec total = {0};
        for (int64_t key = 0; key < job.keys; key++) {
            const vec weight = softmax_weight(load(scores + key * job.queries) - shift);
            store(scores + key * job.queries, weight);
            total += weight;
        }
        for (int64_t row = 0; row < job.sum_rows; row++)
            store(sums + row * job.queries, load(sums + row * job.queries) * kept);
        store(job.most + query, most);
        store(job.total + query, mul_add(load(job.total + query), kept, total));
    }
}
