/* Softmax over each pixel's channels. Its results are never negative, so a ReLU changes nothing. */
#include "cpu/layer.h"

static void normalise_pixels(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const cvd_cpu_layer *layer = context;
    const cvd_conv *conv = &layer->conv;
    for (int64_t pixel = first; pixel < end; pixel++)
        layer->kernels->softmax(layer->x + pixel * conv->x_pitch,
                                layer->out.y + pixel * conv->y_pitch, conv->c);
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const cvd_conv *conv = &((const cvd_cpu_layer *)state)->conv;
    cvd_cpu_loop(stream, cvd_conv_pixels(conv), conv->c, normalise_pixels, state);
    return CVD_OK;
}

const cvd_algorithm cvd_cpu_softmax = {
    .name = "softmax",
    .revision = 2,
    .ops = 1U << CVD_OP_SOFTMAX,
    CVD_CPU_PLAIN,
    .state_bytes = sizeof(cvd_cpu_layer),
    .bind = cvd_cpu_layer_bind,
    .run = run,
};
