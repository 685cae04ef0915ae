/* Tensors joined along their channels or their pixels. */
#include "cpu/ops/lines.h"

#include <string.h>

static void join_pixels(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const cvd_bound_concat *concat = context;
    for (int64_t pixel = first; pixel < end; pixel++) {
        float *out = (float *)concat->d_output + pixel * concat->pitch;
        for (int channel = 0, next = 0; channel < concat->channels; channel = next) {
            int64_t offset;
            const int input = cvd_concat_source(concat, pixel, channel, &offset);
            next = concat->run ? concat->channels : concat->ends[input];
            /* An input between two that are copied may already be in place. */
            memmove(out + channel, (const float *)concat->d_inputs[input] + offset,
                    (size_t)(next - channel) * sizeof *out);
        }
        cvd_line_activate(out, concat->channels, 1, concat->activation);
    }
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const cvd_bound_concat *concat = state;
    cvd_cpu_loop(stream, concat->pixels, concat->channels, join_pixels, concat);
    return CVD_OK;
}

const cvd_algorithm cvd_cpu_concat = {
    .name = "concat",
    .revision = 1,
    .ops = 1U << CVD_OP_CONCAT,
    CVD_CPU_PLAIN,
    .state_bytes = sizeof(cvd_bound_concat),
    .bind = cvd_concat_bind,
    .run = run,
};
