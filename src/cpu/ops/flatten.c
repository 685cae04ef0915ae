/* Flatten, which with channels last is a transposition of each image. */
#include "cpu/layer.h"

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const cvd_cpu_layer *layer = state;
    const cvd_conv *conv = &layer->conv;
    const cvd_view view = cvd_view_make(CVD_F32, conv->n, conv->c, conv->h, conv->w, conv->x_pitch);
    cvd_cpu_to_planes(stream, &view, layer->x, conv->n, layer->out.y, conv->y_pitch);
    if (conv->activation != CVD_ACTIVATION_NONE)
        layer->kernels->scale(layer->out.y, conv->y_pitch, conv->n, conv->k, NULL, NULL,
                              &layer->out);
    return CVD_OK;
}

const cvd_algorithm cvd_cpu_flatten = {
    .name = "flatten",
    .revision = 2,
    .ops = 1U << CVD_OP_FLATTEN,
    CVD_CPU_PLAIN,
    .state_bytes = sizeof(cvd_cpu_layer),
    .bind = cvd_cpu_layer_bind,
    .run = run,
};
