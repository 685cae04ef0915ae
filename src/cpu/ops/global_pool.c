/* Global average pooling. */
#include "cpu/layer.h"

#include "base/arith.h"

enum { SLAB = 64 };

/* An item is a slab of channels of one image. */
static void average_slabs(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const cvd_cpu_layer *layer = context;
    const cvd_conv *conv = &layer->conv;
    const int64_t slabs = cvd_ceil_div(conv->c, SLAB), area = (int64_t)conv->h * conv->w;
    for (int64_t item = first; item < end; item++) {
        const int64_t n = item / slabs, c = item % slabs * SLAB;
        layer->kernels->pool(&(cvd_cpu_pool_args){.corner = layer->x + n * area * conv->x_pitch + c,
                                                  .rows = conv->h,
                                                  .columns = conv->w,
                                                  .down = (int64_t)conv->w * conv->x_pitch,
                                                  .across = conv->x_pitch,
                                                  .channels = cvd_min(SLAB, conv->c - c),
                                                  .gain = 1 / (float)area,
                                                  .least = layer->out.least,
                                                  .y = layer->out.y + n * conv->y_pitch + c});
    }
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const cvd_conv *conv = &((const cvd_cpu_layer *)state)->conv;
    cvd_cpu_loop(stream, conv->n * cvd_ceil_div(conv->c, SLAB), (int64_t)conv->h * conv->w * SLAB,
                 average_slabs, state);
    return CVD_OK;
}

const cvd_algorithm cvd_cpu_global_pool = {
    .name = "global_pool",
    .revision = 2,
    .ops = 1U << CVD_OP_GLOBAL_AVG_POOL,
    CVD_CPU_PLAIN,
    .state_bytes = sizeof(cvd_cpu_layer),
    .bind = cvd_cpu_layer_bind,
    .run = run,
};
