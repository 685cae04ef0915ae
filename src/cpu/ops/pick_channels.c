/* Each output channel taken from one channel of the same pixel. */
#include "backend/channel_pick.h"
#include "cpu/ops/lines.h"

/* A channel's row of the table is read once for this many pixels, which stay in the first cache. */
enum { PIXELS_AT_ONCE = 8 };

static void pick_pixels(const void *context, int64_t first, int64_t end, int slot)
{
    (void)slot;
    const cvd_channel_pick pick = *(const cvd_channel_pick *)context;
    const float *fill = pick.d_table + 2 * (int64_t)pick.channels, zero = 0;
    for (int64_t pixel = first; pixel < end; pixel += PIXELS_AT_ONCE) {
        const int64_t count = end - pixel < PIXELS_AT_ONCE ? end - pixel : PIXELS_AT_ONCE;
        const float *x = (const float *)pick.d_x + pixel * pick.x_pitch;
        float *y = (float *)pick.d_y + pixel * pick.y_pitch;
        for (int64_t c = 0; c < pick.channels; c++) {
            const float index = pick.d_table[2 * c], coefficient = pick.d_table[2 * c + 1];
            const bool reads = coefficient != 0 && index >= 0;
            const float *from = reads ? x + (int)index : coefficient != 0 ? fill : &zero;
            const int64_t stride = reads ? pick.x_pitch : 0;
            for (int64_t i = 0; i < count; i++)
                y[i * pick.y_pitch + c] = coefficient * from[i * stride];
        }
        for (int64_t i = 0; i < count; i++)
            cvd_line_activate(y + i * pick.y_pitch, pick.channels, 1, pick.activation);
    }
}

static cvd_status run(const void *state, cvd_stream *stream, cvd_error *err)
{
    (void)err;
    const cvd_channel_pick *pick = state;
    cvd_cpu_loop(stream, pick->pixels, pick->channels, pick_pixels, pick);
    return CVD_OK;
}

static const char *refusal(const cvd_step *step, const cvd_device *device)
{
    const char *reason = cvd_channel_pick_refusal(step, device);
    return reason ? reason : cvd_cpu_precision_refusal(step);
}

static size_t configs(const cvd_step *step, const cvd_device *device,
                      cvd_config out[CVD_MAX_CONFIGS])
{
    const size_t count = cvd_cpu_layer_configs(step, device, out);
    out[0].estimate_s *= 0.9; /* the general kernel has the same estimate, and is slower */
    return count;
}

const cvd_algorithm cvd_cpu_pick_channels = {
    .name = "pick_channels",
    .revision = 1,
    .ops = 1U << CVD_OP_RESAMPLE,
    .refusal = refusal,
    .configs = configs,
    .state_bytes = sizeof(cvd_channel_pick),
    .bind = cvd_channel_pick_bind,
    .run = run,
};
