/* reductions.h: pools, normalisations and softmax. Long sums are added in short runs, which limits
 * the rounding error. */
#pragma once

#include "cpu/simd/functions.h"

#include "cpu/kernels.h"

enum { POOL_VECTORS = 4, RUN_TERMS = 64 };

INLINE void pool_channels(const cvd_cpu_pool_args *job, int64_t c, const bool maximum,
                          const int vectors)
{
    const lane_mask whole = mask_for(LANES);
    const lane_mask last = mask_for(job->channels - c - (int64_t)(vectors - 1) * LANES);
    const vec nothing = splat(maximum ? -INFINITY : 0);
    vec all[POOL_VECTORS] = {nothing, nothing, nothing, nothing};
    for (int64_t row = 0; row < job->rows; row++) {
        vec line[POOL_VECTORS] = {nothing, nothing, nothing, nothing};
        for (int64_t column = 0; column < job->columns; column++) {
            const float *x = job->corner + row * job->down + column * job->across + c;
            UNROLL
            for (int v = 0; v < vectors; v++) {
                const vec tap = load_masked(x + (int64_t)v * LANES, v + 1 < vectors ? whole : last);
                if (maximum)
                    all[v] = larger(all[v], tap);
                else
                    line[v] += tap;
                __builtin_prefetch(x + (int64_t)v * LANES + 2 * job->down, 0, 2);
            }
        }
        UNROLL
        for (int v = 0; v < vectors; v++)
            all[v] = maximum ? all[v] : all[v] + line[v];
    }
    UNROLL
    for (int v = 0; v < vectors; v++)
        store_masked(job->y + c + (int64_t)v * LANES,
                     at_least(all[v] * job->gain, splat(job->least)),
                     v + 1 < vectors ? whole : last);
}

INLINE void pool_all(const cvd_cpu_pool_args *job, const bool maximum)
{
    int64_t c = 0;
    for (; job->channels - c > (int64_t)(POOL_VECTORS - 1) * LANES;
         c += (int64_t)POOL_VECTORS * LANES)
        pool_channels(job, c, maximum, POOL_VECTORS);
    for (; c < job->channels; c += LANES)
        pool_channels(job, c, maximum, 1);
}

static void pool(const cvd_cpu_pool_args *job)
{
    if (job->maximum)
        pool_all(job, true);
    else
        pool_all(job, false);
}

/* Deviations are taken from one element first and then from their own mean, so that neither a large
 * mean nor an outlying element costs digits. */
INLINE vec deviation(const float *x, lane_mask lanes, vec centre, vec shift)
{
    return load_masked(x, lanes) - centre - shift;
}

INLINE vec only_first(vec x, int64_t count)
{
    return count >= LANES ? x : blend(lane_numbers() < (int32_t)count, x, splat(0));
}

INLINE double whole_mean(const cvd_norm_rows *block, vec centre, vec shift, const bool squares)
{
    double total = 0;
    vec sum = {0};
    int terms = 0;
    for (int64_t row = 0; row < block->rows; row++) {
        for (int64_t i = 0; i < block->columns; i += LANES) {
            const int64_t left = block->columns - i;
            const float *x = block->x + row * block->x_pitch + i;
            const vec d = only_first(deviation(x, mask_for(left), centre, shift), left);
            sum = squares ? mul_add(d, d, sum) : sum + d;
            if (++terms % RUN_TERMS == 0) {
                total += lane_sum(sum);
                sum = splat(0);
                terms = 0;
            }
        }
    }
    return (total + lane_sum(sum)) / (double)(block->rows * block->columns);
}

static void normalise_whole(const cvd_norm_rows *job)
{
    const cvd_norm_rows block = *job;
    const vec centre = splat(block.x[0]);
    const vec shift = splat((float)whole_mean(&block, centre, splat(0), false));
    const float gain = 1 / sqrtf((float)whole_mean(&block, centre, shift, true) + block.epsilon);
    for (int64_t row = 0; row < block.rows; row++) {
        for (int64_t i = 0; i < block.columns; i += LANES) {
            const lane_mask lanes = mask_for(block.columns - i);
            const vec d = deviation(block.x + row * block.x_pitch + i, lanes, centre, shift);
            store_masked(block.out + row * block.out_pitch + i,
                         at_least(d * gain, splat(block.least)), lanes);
        }
    }
}

/* The runs are added by Kahan's method. */
INLINE vec column_means(const cvd_norm_rows *block, const float *x, lane_mask lanes, vec centre,
                        vec shift, const bool squares)
{
    vec total = {0}, lost = {0};
    for (int64_t first = 0; first < block->rows; first += RUN_TERMS) {
        vec sum = -lost;
        for (int64_t row = first; row < block->rows && row < first + RUN_TERMS; row++) {
            const vec d = deviation(x + row * block->x_pitch, lanes, centre, shift);
            sum = squares ? mul_add(d, d, sum) : sum + d;
        }
        lost = (total + sum) - total - sum;
        total += sum;
    }
    return total / (float)block->rows;
}

static void normalise_columns(const cvd_norm_rows *job)
{
    const cvd_norm_rows block = *job;
    for (int64_t i = 0; i < block.columns; i += LANES) {
        const lane_mask lanes = mask_for(block.columns - i);
        const float *x = block.x + i;
        const vec centre = load_masked(x, lanes);
        const vec shift = column_means(&block, x, lanes, centre, splat(0), false);
        vec gain = column_means(&block, x, lanes, centre, shift, true);
        for (int lane = 0; lane < LANES; lane++)
            gain[lane] = 1 / sqrtf(gain[lane] + block.epsilon);
        for (int64_t row = 0; row < block.rows; row++) {
            const vec d = deviation(x + row * block.x_pitch, lanes, centre, shift);
            store_masked(block.out + row * block.out_pitch + i,
                         at_least(d * gain, splat(block.least)), lanes);
        }
    }
}

/* A NaN reaches the sum, and through it every output. */
static void softmax(const float *x, float *y, int64_t count)
{
    float largest = x[0];
    for (int64_t i = 1; i < count; i++)
        largest = x[i] > largest ? x[i] : largest;
    double total = 0;
    for (int64_t i = 0; i < count; i += LANES) {
        const lane_mask lanes = mask_for(count - i);
        const vec e = exponential(load_masked(x + i, lanes) - largest);
        store_masked(y + i, e, lanes);
        total += lane_sum(only_first(e, count - i));
    }
    const float gain = (float)(1 / total);
    for (int64_t i = 0; i < count; i += LANES)
        store_masked(y + i, load_masked(y + i, mask_for(count - i)) * gain, mask_for(count - i));
}
