/* Elements picked along one axis by a tensor of indices. */
#include "cpu/ops/lines.h"

static void gather_items(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const cvd_loop_args *a = context;
    const float *x = a->d_operands[CVD_X], *indices = a->d_operands[CVD_Y];
    const float extent = (float)a->extent;
    for (int64_t item = first; item < end; item++) {
        const cvd_offsets at = cvd_coalesced_seek(&a->coalesced, item);
        const float given = indices[at.of[CVD_Y]], index = given < 0 ? given + extent : given;
        float *out = (float *)a->d_output + at.of[CVD_OUT];
        *out = index >= 0 && index < extent
                   ? x[at.of[CVD_X] + (int64_t)index * a->coalesced.tap_stride]
                   : NAN;
        cvd_line_activate(out, 1, 1, a->activation);
    }
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const cvd_loop_args *gather = state;
    cvd_cpu_loop(stream, gather->coalesced.outer.items, 8, gather_items, gather);
    return CVD_OK;
}

const cvd_algorithm cvd_cpu_gather = {
    .name = "gather",
    .revision = 1,
    .ops = 1U << CVD_OP_GATHER,
    CVD_CPU_PLAIN,
    .state_bytes = sizeof(cvd_loop_args),
    .bind = cvd_loop_args_bind,
    .run = run,
};
