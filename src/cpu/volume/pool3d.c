/* Max and average pooling through volumes. */
#include "backend/volume.h"
#include "base/arith.h"
#include "cpu/layer.h"

enum { RUN_CHANNELS = 256, HELD_PLANES = 8 };

typedef struct {
    cvd_cpu_layer layer;
    cvd_pool_mode mode;
} volume_pool;

/* Pools each plane of the box, and then those results, which never leave L1. */
static void pool_box(const volume_pool *pool, const cvd_tap_box *box, int64_t channel, float *y)
{
    const cvd_cpu_layer *layer = &pool->layer;
    const cvd_conv *conv = &layer->conv;
    float held[HELD_PLANES][RUN_CHANNELS];
    cvd_cpu_pool_args plane = {.rows = box->rows.count,
                               .columns = box->columns.count,
                               .down = (int64_t)conv->dilation_h * conv->w * conv->x_pitch,
                               .across = (int64_t)conv->dilation_w * conv->x_pitch,
                               .channels = cvd_min(conv->c - channel, RUN_CHANNELS),
                               .maximum = pool->mode == CVD_POOL_MAX,
                               .gain = 1,
                               .least = -INFINITY};
    cvd_cpu_pool_args all = plane;
    all.corner = all.y = held[0];
    all.rows = 1;
    all.columns = 0;
    all.across = RUN_CHANNELS;
    for (int i = 0; i < box->planes.count; i++) {
        if (all.columns == HELD_PLANES) {
            layer->kernels->pool(&all);
            all.columns = 1;
        }
        plane.corner = layer->x + cvd_box_pixel(conv, box, i, 0) * conv->x_pitch + channel;
        plane.y = held[all.columns++];
        layer->kernels->pool(&plane);
    }
    all.gain = 1 / cvd_box_divisor(conv, box, pool->mode);
    all.least = layer->out.least;
    all.y = y + channel;
    layer->kernels->pool(&all);
}

static void pool_pixels(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const volume_pool *pool = context;
    const cvd_conv *conv = &pool->layer.conv;
    for (int64_t pixel = first; pixel < end; pixel++) {
        const cvd_tap_box box = cvd_box_at(conv, pixel);
        for (int64_t channel = 0; channel < conv->c; channel += RUN_CHANNELS)
            pool_box(pool, &box, channel, pool->layer.out.y + pixel * conv->y_pitch);
    }
}

static cvd_status bind(void *state, const cvd_step *step, const cvd_config *config,
                       const cvd_binding *binding, cvd_error *err)
{
    (void)config, (void)err;
    *(volume_pool *)state =
        (volume_pool){cvd_cpu_layer_at(step, 0, binding), step->nodes[0].operation.pool.mode};
    return CVD_OK;
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const cvd_conv *conv = &((const volume_pool *)state)->layer.conv;
    cvd_cpu_loop(stream, cvd_conv_pixels(conv), conv->c * cvd_conv_taps(conv), pool_pixels, state);
    return CVD_OK;
}

const cvd_algorithm cvd_cpu_pool3d = {
    .name = "pool3d",
    .revision = 1,
    .ops = 1U << CVD_OP_POOL3D,
    CVD_CPU_PLAIN,
    .state_bytes = sizeof(volume_pool),
    .bind = bind,
    .run = run,
};
