/* Resizing, padding, gathering and unusual pools: one axis is remade from a table of taps. */
#include "cpu/ops/lines.h"

/* `count` outputs that share a row of the table. They gather their taps in their own memory. */
static void resample_line(const cvd_loop_args *resample, cvd_offsets at, int64_t count)
{
    const int64_t *strides = resample->coalesced.outer.strides[0];
    const float *tap = resample->d_weights + 2 * at.of[CVD_Y] * resample->taps;
    const float *fill = resample->d_weights + resample->weight_count - 1;
    const cvd_fold fold = resample->fold;
    float *out = (float *)resample->d_output + at.of[CVD_OUT];
    for (int64_t i = 0; i < count; i++)
        out[i * strides[CVD_OUT]] = cvd_fold_nothing(fold).value;
    for (int t = 0; t < resample->taps; t++, tap += 2) {
        const float coefficient = tap[1], *x = fill;
        const int64_t stride = tap[0] < 0 ? 0 : strides[CVD_X];
        if (tap[0] >= 0)
            x = (const float *)resample->d_operands[CVD_X] + at.of[CVD_X] +
                (int64_t)tap[0] * resample->coalesced.tap_stride;
        for (int64_t i = 0; coefficient != 0 && i < count; i++)
            out[i * strides[CVD_OUT]] =
                cvd_tap_take(fold, out[i * strides[CVD_OUT]], x[i * stride], coefficient);
    }
    cvd_line_activate(out, count, strides[CVD_OUT], resample->activation);
}

static void resample_items(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const cvd_loop_args *resample = context;
    const cvd_loops *outer = &resample->coalesced.outer;
    for (int64_t item = first, length = 0; item < end; item += length) {
        length = outer->strides[0][CVD_Y] == 0 ? cvd_line_length(outer, item, end) : 1;
        resample_line(resample, cvd_coalesced_seek(&resample->coalesced, item), length);
    }
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const cvd_loop_args *resample = state;
    cvd_cpu_loop(stream, resample->coalesced.outer.items, resample->taps, resample_items, resample);
    return CVD_OK;
}

const cvd_algorithm cvd_cpu_resample = {
    .name = "resample",
    .revision = 1,
    .ops = 1U << CVD_OP_RESAMPLE,
    CVD_CPU_PLAIN,
    .state_bytes = sizeof(cvd_loop_args),
    .bind = cvd_loop_args_bind,
    .run = run,
};
