/* Layer, instance and group normalisation. An item is one group of elements. */
#include "cpu/ops/lines.h"

typedef struct {
    double mean, gain;
} moments;

/* Sums are taken about the group's first element, so that a large mean costs no digits. */
static moments measure(const cvd_loop_args *norm, cvd_offsets origin)
{
    const cvd_loops *inner = &norm->coalesced.inner;
    const float *x = norm->d_operands[CVD_X];
    const double centre = x[origin.of[CVD_X]], count = (double)inner->items;
    double sum = 0, squares = 0;
    for (int64_t term = 0; term < inner->items; term += inner->sizes[0]) {
        const float *line = x + cvd_loops_seek(inner, term, origin).of[CVD_X];
        for (int64_t i = 0; i < inner->sizes[0]; i++) {
            const double deviation = line[i * inner->strides[0][CVD_X]] - centre;
            sum += deviation;
            squares += deviation * deviation;
        }
    }
    const double variance = (squares - sum * sum / count) / count;
    return (moments){centre + sum / count, 1 / sqrt(variance + norm->function.alpha)};
}

static void normalise_items(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const cvd_loop_args *norm = context;
    const cvd_loops *inner = &norm->coalesced.inner;
    const int64_t *strides = inner->strides[0];
    for (int64_t item = first; item < end; item++) {
        const cvd_offsets origin = cvd_coalesced_seek(&norm->coalesced, item);
        const moments group = measure(norm, origin);
        for (int64_t term = 0; term < inner->items; term += inner->sizes[0]) {
            const cvd_offsets at = cvd_loops_seek(inner, term, origin);
            const float *x = (const float *)norm->d_operands[CVD_X] + at.of[CVD_X];
            float *out = (float *)norm->d_output + at.of[CVD_OUT];
            for (int64_t i = 0; i < inner->sizes[0]; i++)
                out[i * strides[CVD_OUT]] =
                    (float)((x[i * strides[CVD_X]] - group.mean) * group.gain);
            cvd_line_activate(out, inner->sizes[0], strides[CVD_OUT], norm->activation);
        }
    }
}

typedef struct {
    const cvd_loop_args *norm;
    const cvd_kernels *kernels;
} vector_norm;

static bool is_dense(const cvd_loops *loops)
{
    return loops->strides[0][CVD_X] == 1 && loops->strides[0][CVD_OUT] == 1;
}

/* The rows are the items of one inner loop. */
static cvd_norm_rows rows_at(const cvd_loop_args *norm, int64_t item, int row_loop, int64_t columns)
{
    const cvd_loops *inner = &norm->coalesced.inner;
    const cvd_offsets at = cvd_coalesced_seek(&norm->coalesced, item);
    return (cvd_norm_rows){.x = (const float *)norm->d_operands[CVD_X] + at.of[CVD_X],
                           .out = (float *)norm->d_output + at.of[CVD_OUT],
                           .rows = row_loop < inner->count ? inner->sizes[row_loop] : 1,
                           .columns = columns,
                           .x_pitch = inner->strides[row_loop][CVD_X],
                           .out_pitch = inner->strides[row_loop][CVD_OUT],
                           .epsilon = norm->function.alpha,
                           .least = cvd_cpu_least(norm->activation)};
}

/* Layer and group normalisation: a group is a run of channels, in one pixel or in many. */
static void normalise_runs(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const vector_norm *job = context;
    for (int64_t item = first; item < end; item++) {
        const cvd_norm_rows rows = rows_at(job->norm, item, 1, job->norm->coalesced.inner.sizes[0]);
        job->kernels->normalise_whole(&rows);
    }
}

/* Instance normalisation: neighbouring channels are groups of their own. An item is a slab of them.
 */
static void normalise_slabs(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const vector_norm *job = context;
    const int64_t channels = job->norm->coalesced.outer.sizes[0];
    const int64_t slabs = cvd_ceil_div(channels, CVD_MAX_LANES);
    for (int64_t item = first; item < end; item++) {
        const int64_t c = item % slabs * CVD_MAX_LANES;
        const cvd_norm_rows rows = rows_at(job->norm, item / slabs * channels + c, 0,
                                           cvd_min(CVD_MAX_LANES, channels - c));
        job->kernels->normalise_columns(&rows);
    }
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const vector_norm job = {state, cvd_cpu_kernels(stream->device)};
    const cvd_loops *outer = &job.norm->coalesced.outer, *inner = &job.norm->coalesced.inner;
    if (is_dense(inner) && inner->count <= 2)
        cvd_cpu_loop(stream, outer->items, 4 * inner->items, normalise_runs, &job);
    else if (is_dense(outer) && inner->count == 1)
        cvd_cpu_loop(stream,
                     outer->items / outer->sizes[0] * cvd_ceil_div(outer->sizes[0], CVD_MAX_LANES),
                     4 * inner->items * CVD_MAX_LANES, normalise_slabs, &job);
    else
        cvd_cpu_loop(stream, outer->items, 4 * inner->items, normalise_items, state);
    return CVD_OK;
}

const cvd_algorithm cvd_cpu_normalise = {
    .name = "normalise",
    .revision = 2,
    .ops = 1U << CVD_OP_NORMALISE,
    CVD_CPU_PLAIN,
    .state_bytes = sizeof(cvd_loop_args),
    .bind = cvd_loop_args_bind,
    .run = run,
};
