/* Reductions, and products of two matrices that are both computed. An item is one output. */
#include "cpu/ops/lines.h"

/* Four sums, so that each addition need not wait for the last. */
static float dot(const float *x, const float *y, const int64_t strides[CVD_ACCESSES], int64_t count)
{
    float sums[4] = {0};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4)
        for (int j = 0; j < 4; j++)
            sums[j] += x[(i + j) * strides[CVD_X]] * y[(i + j) * strides[CVD_Y]];
    for (; i < count; i++)
        sums[0] += x[i * strides[CVD_X]] * y[i * strides[CVD_Y]];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

static float fold_terms(const cvd_loop_args *reduce, cvd_offsets origin)
{
    static const float one = 1; /* an absent operand's strides are 0 */
    const cvd_loops *inner = &reduce->coalesced.inner;
    const int64_t *strides = inner->strides[0];
    const cvd_fold fold = reduce->fold;
    cvd_partial all = cvd_fold_nothing(fold);
    for (int64_t term = 0, length = 0; term < inner->items; term += length) {
        const cvd_offsets at = cvd_loops_seek(inner, term, origin);
        const float *x = (const float *)reduce->d_operands[CVD_X] + at.of[CVD_X];
        const float *y = reduce->d_operands[CVD_Y];
        y = y ? y + at.of[CVD_Y] : &one;
        length = cvd_short_line_length(inner, term);
        cvd_partial line = cvd_fold_nothing(fold);
        if (fold == CVD_FOLD_SUM || fold == CVD_FOLD_MEAN)
            line.value = dot(x, y, strides, length);
        else
            for (int64_t i = 0; i < length; i++)
                line = cvd_fold_take(fold, line, x[i * strides[CVD_X]] * y[i * strides[CVD_Y]],
                                     term + i);
        all = cvd_fold_merge(fold, all, line);
    }
    return cvd_fold_result(fold, all, inner->items);
}

static void reduce_items(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const cvd_loop_args *reduce = context;
    for (int64_t item = first; item < end; item++) {
        const cvd_offsets at = cvd_coalesced_seek(&reduce->coalesced, item);
        float *out = (float *)reduce->d_output + at.of[CVD_OUT];
        *out = fold_terms(reduce, at);
        cvd_line_activate(out, 1, 0, reduce->activation);
    }
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const cvd_coalesced *coalesced = &((const cvd_loop_args *)state)->coalesced;
    cvd_cpu_loop(stream, coalesced->outer.items, coalesced->inner.items, reduce_items, state);
    return CVD_OK;
}

const cvd_algorithm cvd_cpu_reduce = {
    .name = "reduce",
    .revision = 1,
    .ops = 1U << CVD_OP_REDUCE,
    CVD_CPU_PLAIN,
    .state_bytes = sizeof(cvd_loop_args),
    .bind = cvd_loop_args_bind,
    .run = run,
};
