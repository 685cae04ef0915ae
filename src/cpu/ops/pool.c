/* Max and average pooling. */
#include "cpu/layer.h"

#include "base/arith.h"

/* The taps along one axis that lie in the image. */
typedef struct {
    int64_t first, count;
} tap_range;

static tap_range taps_inside(int64_t start, int64_t size, int64_t dilation, int64_t extent)
{
    const int64_t first = start < 0 ? cvd_ceil_div(-start, dilation) : 0;
    const bool whole = start + (size - 1) * dilation < extent;
    return (tap_range){first, (whole ? size : cvd_ceil_div(extent - start, dilation)) - first};
}

static void pool_pixels(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const cvd_cpu_layer *layer = context;
    const cvd_conv conv = layer->conv;
    cvd_cpu_pool_args job = {.down = (int64_t)conv.dilation_h * conv.w * conv.x_pitch,
                             .across = (int64_t)conv.dilation_w * conv.x_pitch,
                             .channels = conv.c,
                             .maximum = layer->op == CVD_OP_MAX_POOL,
                             .gain = 1,
                             .least = layer->out.least};
    cvd_cpu_window window = cvd_cpu_window_at(layer, first);
    for (int64_t pixel = first; pixel < end; pixel++, cvd_cpu_window_advance(&conv, &window)) {
        const tap_range rows = taps_inside(window.top, conv.r, conv.dilation_h, conv.h);
        const tap_range columns = taps_inside(window.left, conv.s, conv.dilation_w, conv.w);
        job.corner = cvd_cpu_window_tap(&conv, &window, rows.first, columns.first);
        job.rows = rows.count;
        job.columns = columns.count;
        if (!job.maximum)
            job.gain = 1 / (float)(layer->count_padding ? (int64_t)conv.r * conv.s
                                                        : job.rows * job.columns);
        job.y = layer->out.y + pixel * conv.y_pitch;
        layer->kernels->pool(&job);
    }
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const cvd_conv *conv = &((const cvd_cpu_layer *)state)->conv;
    cvd_cpu_loop(stream, cvd_conv_pixels(conv), (int64_t)conv->c * conv->r * conv->s, pool_pixels,
                 state);
    return CVD_OK;
}

const cvd_algorithm cvd_cpu_pool = {
    .name = "pool",
    .revision = 2,
    .ops = 1U << CVD_OP_MAX_POOL | 1U << CVD_OP_AVG_POOL,
    CVD_CPU_PLAIN,
    .state_bytes = sizeof(cvd_cpu_layer),
    .bind = cvd_cpu_layer_bind,
    .run = run,
};
